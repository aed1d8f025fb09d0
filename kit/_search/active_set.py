"""Which terms `method="active"` reads together, and which it reads one by one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from kit._model.problem import Problem
from kit._model.terms import Terms
from kit._model.trace import Draw, Trace
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer, largest
from kit._solvers.weak_terms import WeakTerms
from kit._solvers.weight_space import WeightSpace
from kit._util.arrays import TINY

# Under a horseshoe the draws decide. A term's freedom is 1 − κ.
LOOKS, COLUMNS_PER_DRAW = 128, 200  # draws that are read, and the strongest columns of each
LEAST_FREEDOM, MOST_ACTIVE = 0.02, 1_500  # on average; with less, other terms hardly affect it
# Under the ridge, forward selection decides.
ACTIVE_TERMS = 256  # one likelihood then costs what the kernel's does at 250 rows
# Every pair of a hub is kept, active or not. There is room for this many hubs that pair with all
# features, or for this many pairs if that is more.
HUBS, HUB_PAIRS = 12, 2**13
STAND_INS = 48


class Split(NamedTuple):
    active: Terms
    weak: Terms


def active_likelihood(problem: Problem, strong: Terms, split: Split) -> WeightSpace:
    """The `strong` terms are projected out of the weak ones."""
    weak_terms = WeakTerms.build(problem, Terms.join(problem.unpenalised_terms, strong), split.weak)
    return WeightSpace.build(problem, split.active, weak_terms)


def split_by_draws(scorer: Scorer, traces: list[Trace]) -> tuple[Terms, Split]:
    """The strong terms, and a split in which all are active that the prior often leaves free."""
    problem, draws = scorer.problem, _some_draws(traces)
    information = problem.observed.precision.sum()
    mean_square, found, freedom = scorer.mean_square, [], []
    for draw in draws:
        top = largest(draw.local**2 * mean_square, COLUMNS_PER_DRAW)
        mains = Terms.mains(np.intersect1d(top, problem.structure.main_features))
        terms = Terms.join(mains, problem.structure.products_among(top))
        size = information * _row_variances(terms, draw, mean_square)
        best = largest(size, MOST_ACTIVE, above=LEAST_FREEDOM)
        found.append(terms.take(best))
        freedom.append(size[best] / (1 + size[best]) / len(draws))
    terms, mean = Terms.join(*found).totals(np.concatenate(freedom))
    active = terms.take(largest(mean, MOST_ACTIVE, above=LEAST_FREEDOM))
    strong = active.take(slice(min((mean > 0.5).sum(), problem.rows.size // 4)))
    return strong, Split(Terms.join(problem.unpenalised_terms, active), active.take(slice(0)))


def left_out_variance(scorer: Scorer, traces: list[Trace], active: Terms) -> float:
    """The prior variance that the other terms add to a row, over the noise's: its median."""
    structure, mean_square, found = scorer.problem.structure, scorer.mean_square, []
    shrunk, allowed = active.take(active.first < len(mean_square)), np.array(structure.pairs_with)
    for draw in _some_draws(traces):
        own = (draw.scales.tau * draw.local) ** 2 * mean_square
        by_role = np.bincount(structure.role, own, len(allowed))
        within_blocks = structure.blocks.totals(own) ** 2 @ allowed.diagonal()[structure.role]
        total = by_role @ structure.has_main + draw.scales.square**2 * own**2 @ structure.squared
        total += draw.scales.rho**2 * (by_role @ allowed @ by_role - within_blocks) / 2
        found.append(total - _row_variances(shrunk, draw, mean_square).sum())
    return max(float(np.median(found)), 0.0)


def _row_variances(terms: Terms, draw: Draw, mean_square: np.ndarray) -> np.ndarray:
    return draw.variances(terms) / draw.scales.sigma**2 * terms.product_of(mean_square)


def _some_draws(traces: list[Trace]) -> list[Draw]:
    every = -(-sum(trace.size for trace in traces) // LOOKS)
    draws = (draw for trace in traces for draw in trace.draws(every))
    return [replace(draw, local=draw.local.copy()) for draw in draws]


def split_terms(scorer: Scorer, selection: Selection) -> Split:
    """Active are forward selection's terms, their near copies and pairs, then the best of the rest.

    The rest are whole families of terms. Pairs picked for their scores would come without the
    many that score badly, and so would inflate τ₂.
    """
    problem, structure = scorer.problem, scorer.problem.structure
    strong = Terms.join(problem.unpenalised_terms, selection.terms)
    hubs, features = _hubs(scorer, selection), np.arange(len(structure.role))
    hub, other = np.nonzero(structure.exists(hubs[:, None], features))
    squared = np.flatnonzero(structure.squared)
    terms = Terms.join(
        Terms.mains(structure.main_features),
        Terms.products(hubs[hub], other),
        Terms.products(squared, squared),
    ).unique()
    rest = WeakTerms.build(problem, strong, terms)

    overlap = terms.is_main * (1 - rest.information / scorer.information[terms.first])
    stand_ins = largest(overlap, STAND_INS, above=0.25)
    z = np.abs(rest.score) / np.sqrt(rest.information.clip(min=TINY))
    found = selection.terms.features
    # Mains and the found features' pairs come first: the prior all but rules out any other pair.
    is_likely = terms.is_main | np.isin(terms.first, found) | np.isin(terms.second, found)
    active = Terms.join(
        strong,
        Terms.mains(np.intersect1d(found, structure.main_features)),
        terms.take(stand_ins),
        structure.products_among(found[:HUBS]),
        terms.take(largest(z * np.where(is_likely, 1.0, 0.4), ACTIVE_TERMS)),
    ).unique()
    # With nearly as many active terms as rows, nothing would be left for the weak ones to explain.
    room = min(ACTIVE_TERMS, problem.rows.size // 4) + len(problem.rows.unpenalised)
    active = active.take(slice(max(room, strong.size)))
    return Split(active, terms.take(active.locate(terms) < 0))


def _hubs(scorer: Scorer, selection: Selection) -> Int[np.ndarray, " h"]:
    """Forward selection's features, then those with the most partners and the best main effects."""
    structure = scorer.problem.structure
    partners = (np.array(structure.pairs_with) @ np.bincount(structure.role))[structure.role]
    z = scorer.features(selection.residual, np.arange(0))[0]
    order = Terms.mains(np.append(selection.terms.features, np.lexsort((-z, -partners)))).features
    order = order[partners[order] > 0]
    return order[np.cumsum(partners[order]) <= max(HUBS * len(partners), HUB_PAIRS)]
