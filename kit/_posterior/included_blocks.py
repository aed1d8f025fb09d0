"""The evidence for a block of terms under a point mass at zero.

That some term of a block is in does not show an effect: heredity alone can bring in the main effect
of a feature that has several pairs. So the block is measured along its mean shape, and gets the
`p_false` of that one number. This is at least the probability that none of its terms is in.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import block_diag, csr_array

from kit._model.terms import Terms
from kit._posterior.blocks import BLOCK_DRAWS, BlockTest, column_covariance, is_curved
from kit._posterior.inclusion import Inclusion
from kit._posterior.stream import Stream


def included_block_tests(
    stream: Stream, inclusion: Inclusion, blocks: list[Terms]
) -> list[BlockTest]:
    if not blocks:
        return []
    variables = stream.variables
    stream = replace(stream, variables=variables._replace(is_centred=variables.is_centred & False))
    seen = [each.take(_with_first(inclusion.probability(each) > 0)) for each in blocks]
    every, ends = Terms.join(*seen), np.cumsum([each.size for each in seen])
    draws = stream.mixture(lambda each: each.terms(every), BLOCK_DRAWS).means.reshape(
        every.size, -1
    )
    tests, directions = [], []
    for terms, own in zip(seen, np.split(draws, ends[:-1]), strict=True):
        is_in, is_bent = (
            inclusion.any_of(terms),
            inclusion.any_of(terms.take(is_curved(variables, terms))),
        )
        # A term that these few draws lack still counts, by its product with the mean shape.
        fitted = stream.problem.rows.combine(terms, own.mean(1))
        directions.append(stream.problem.rows.project(terms, fitted - fitted.mean()) / len(fitted))
        is_kept = _with_first(own.any(1))
        terms, own = terms.take(is_kept), own[is_kept]
        spread = column_covariance(stream.problem.rows, terms)
        tests.append(
            BlockTest(
                terms=terms,
                chain_p_false=1 - is_in.mean(1),
                is_curved=bool(is_bent.sum() > is_in.sum() / 2),
                mean=own.mean(1),
                direction=directions[-1][is_kept],
                variance=float(np.vdot(own, spread @ own) / own.shape[1]),
            )
        )
    weights = csr_array(block_diag([csr_array(each[None]) for each in directions]))
    p_false = stream.mixture(lambda each: each.terms(every, weights)).false_rates().chain_p_false
    return [test._replace(chain_p_false=own) for test, own in zip(tests, p_false, strict=True)]


def _with_first(is_kept: np.ndarray) -> np.ndarray:
    """A block's first term is that of its leads, which the checks of assumptions go by."""
    return np.append(True, is_kept[1:])
