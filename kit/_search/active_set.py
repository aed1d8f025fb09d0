"""Which terms `method="active"` treats exactly."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from kit._model.problem import Problem
from kit._model.terms import Terms
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer, largest
from kit._solvers.weak_terms import WeakTerms
from kit._solvers.weight_space import WeightSpace

ACTIVE_TERMS = 256  # one likelihood then costs what the kernel's does at 250 rows
# Every pair of a hub is kept, active or not. There is room for this many hubs that pair with all
# features, or for this many pairs if that is more.
HUBS, HUB_PAIRS = 12, 2**13
STAND_INS = 48


class Split(NamedTuple):
    active: Terms
    weak: Terms


def active_likelihood(problem: Problem, selection: Selection, split: Split) -> WeightSpace:
    strong = Terms.join(problem.unpenalised_terms, selection.terms)
    weak_terms = WeakTerms.build(problem, strong, split.weak)
    return WeightSpace.build(problem, split.active, weak_terms)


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
    stand_ins = largest(overlap, min(STAND_INS, int((overlap > 0.25).sum())))
    z = np.abs(rest.score) / np.sqrt(rest.information.clip(min=1e-300))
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
