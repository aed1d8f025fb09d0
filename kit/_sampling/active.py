"""Which terms `method="active"` treats exactly."""

import numpy as np
from jaxtyping import Int

from kit._model.remainder import Remainder
from kit._model.terms import TermList
from kit._model.weight_space import WeightSpaceLikelihood
from kit._sampling.scores import Scorer, largest
from kit._sampling.survey import Survey

ACTIVE_TERMS = 256  # one likelihood then costs what the kernel's does at 250 rows
HUBS = 12  # features whose pairs with every other feature are kept, active or not
HUB_PAIRS = 2**13  # with few features there are more hubs, until they have about this many pairs
STAND_INS = 48


def active_likelihood(scorer: Scorer, survey: Survey) -> WeightSpaceLikelihood:
    """Active are the survey's terms, their near copies and pairs, then the best of the rest.

    The rest are whole families of terms. Pairs picked for their scores would come without the
    many that score badly, and so would inflate τ₂.
    """
    problem, structure = scorer.problem, scorer.problem.structure
    strong = TermList.join(problem.fixed_terms, survey.terms)
    hubs, features = _hubs(scorer, survey), np.arange(len(structure.kind))
    hub, other = np.nonzero(structure.exists(hubs[:, None], features))
    squared = np.flatnonzero(structure.squared)
    terms = TermList.join(
        TermList.mains(structure.main_features),
        TermList.pairs(hubs[hub], other),
        TermList.pairs(squared, squared),
    ).unique()
    rest = Remainder.build(problem, strong, terms)

    overlap = terms.is_main * (1 - rest.information / scorer.information[terms.first])
    stand_ins = largest(overlap, min(STAND_INS, int((overlap > 0.25).sum())))
    z = np.abs(rest.score) / np.sqrt(rest.information.clip(min=1e-300))
    found = survey.terms.features
    # Mains and the found features' pairs come first: the prior all but rules out any other pair.
    is_likely = terms.is_main | np.isin(terms.first, found) | np.isin(terms.second, found)
    active = TermList.join(
        strong,
        TermList.mains(np.intersect1d(found, structure.main_features)),
        terms.take(stand_ins),
        structure.products_among(found[:HUBS]),
        terms.take(largest(z * np.where(is_likely, 1.0, 0.4), ACTIVE_TERMS)),
    ).unique()
    active = active.take(slice(ACTIVE_TERMS + len(problem.rows.fixed)))
    weak = rest.take(~np.isin(terms.keys, active.keys))
    return WeightSpaceLikelihood.build(problem, active, weak)


def _hubs(scorer: Scorer, survey: Survey) -> Int[np.ndarray, " h"]:
    """The survey's features, then those with the most partners and the best main effects."""
    structure = scorer.problem.structure
    partners = (np.array(structure.pairs_with) @ np.bincount(structure.kind))[structure.kind]
    z = scorer.features(survey.residual, np.arange(0))[0]
    order = TermList.mains(np.append(survey.terms.features, np.lexsort((-z, -partners)))).features
    return order[partners[order] > 0][: max(HUBS, HUB_PAIRS // len(order))]
