"""The evidence for a block of terms under a point mass at zero.

That some term of a block is in does not show an effect: heredity alone can bring in the main effect
of a feature that has several pairs. So in the draws that include the block, it must also pass the
test of `blocks`. Its `p_false` is therefore at least the probability that none of its terms is in.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
from jaxtyping import Bool, Float

from kit._model.terms import Terms
from kit._posterior.blocks import (
    BLOCK_DRAWS,
    BlockTest,
    column_covariance,
    is_curved,
    noise_ratios,
    tail,
)
from kit._posterior.inclusion import Inclusion
from kit._posterior.stream import Stream
from kit._solvers.base import Conditioner, GaussianFunctional

TESTED_FROM = 0.2  # the inclusion probability below which the further test could change little
TEST_DRAWS = 200


def included_block_tests(
    stream: Stream, inclusion: Inclusion, blocks: list[Terms], is_wanted: Bool[np.ndarray, " b"]
) -> list[BlockTest]:
    """Only those whose `p_false` `is_wanted` get the further test."""
    if not blocks:
        return []
    variables = stream.variables
    stream = replace(stream, variables=variables._replace(is_centred=variables.is_centred & False))
    seen = [each.take(_with_first(inclusion.probability(each) > 0)) for each in blocks]
    every, ends = Terms.join(*seen), np.cumsum([each.size for each in seen])
    draws = stream.mixture(lambda each: each.terms(every), BLOCK_DRAWS).means
    rates = np.array([inclusion.any_of(each).mean(1) for each in seen])
    tested, doubts = (
        np.flatnonzero(is_wanted & (rates.max(1) >= TESTED_FROM)),
        np.zeros(rates.shape),
    )
    doubts[tested] = _doubts_if_included(stream, [seen[at] for at in tested])
    tests = []
    for at, own in enumerate(np.split(draws.reshape(every.size, -1), ends[:-1])):
        is_bent = inclusion.any_of(seen[at].take(is_curved(variables, seen[at])))
        is_kept = _with_first(own.any(1))
        terms, own = seen[at].take(is_kept), own[is_kept]
        spread = column_covariance(stream.problem.rows, terms)
        tests.append(
            BlockTest(
                terms=terms,
                chain_p_false=1 - rates[at] * (1 - doubts[at]),
                is_curved=bool(is_bent.mean() > rates[at].mean() / 2),
                mean=own.mean(1),
                direction=spread @ own.mean(1),
                variance=float(np.vdot(own, spread @ own) / own.shape[1]),
            )
        )
    return tests


def _doubts_if_included(stream: Stream, blocks: list[Terms]) -> Float[np.ndarray, "b chain"]:
    if not blocks:
        return np.zeros((0, len(stream.traces)))
    stream = stream.gaussian
    noises = noise_ratios(stream, blocks)

    def reader(conditioner: Conditioner) -> Callable[[int, Any], list[float]]:
        def one(terms: Terms, noise: np.ndarray, conditional: Any) -> float:
            at = terms.locate(conditional.draw.included)
            if not len(at := at[at >= 0]):
                return np.nan
            joint = cast(GaussianFunctional, conditioner.terms(terms.take(at))).joint(conditional)
            return tail(joint, conditional.draw.variances(terms.take(at)), noise[at], at >= 0)[0]

        return lambda _, at: [one(*each, at) for each in zip(blocks, noises, strict=True)]

    doubts = np.transpose(stream.read(reader, TEST_DRAWS), (2, 0, 1))
    return np.nansum(doubts, 2) / np.isfinite(doubts).sum(2).clip(min=1)


def _with_first(is_kept: Any) -> np.ndarray:
    """A block's first term is that of its leads, which the checks of assumptions go by."""
    return np.append(True, is_kept[1:])
