"""Which terms `method="active"` treats exactly."""

import numpy as np

from kit._model.remainder import Remainder
from kit._model.terms import MAIN, TermList
from kit._model.weight_space import WeightSpaceLikelihood
from kit._sampling.scores import Scorer, largest
from kit._sampling.survey import Survey

ACTIVE_TERMS = 256  # one likelihood then costs what the kernel's does at 250 rows
HUBS = 12  # features whose pairs with every other feature are kept, active or not
STAND_INS = 48


def active_likelihood(scorer: Scorer, survey: Survey) -> WeightSpaceLikelihood:
    """Active are the survey's terms, their near copies and pairs, then the best of the rest."""
    problem, structure = scorer.problem, scorer.problem.structure
    strong = TermList.join(problem.fixed_terms, survey.terms)
    hubs, features = survey.terms.features[:HUBS], np.arange(len(structure.kind))
    hub, other = np.nonzero(structure.exists(hubs[:, None], features))
    squared = np.flatnonzero(structure.squared)
    terms = TermList.join(
        TermList.mains(structure.main_features),
        TermList.pairs(hubs[hub], other),
        TermList.pairs(squared, squared),
        survey.candidates,
    ).unique()
    rest = Remainder.build(problem, strong, terms)

    is_main = terms.second == MAIN
    overlap = is_main * (1 - rest.information / scorer.information[terms.first])
    stand_ins = largest(overlap, min(STAND_INS, int((overlap > 0.25).sum())))
    z = np.abs(rest.score) / np.sqrt(rest.information.clip(min=1e-300))
    with_hub = np.isin(terms.first, hubs) | np.isin(terms.second, hubs)
    # Mains and the hubs' pairs come first: the prior all but rules out any other pair.
    priority = z * np.where(is_main | with_hub, 1.0, 0.4)
    active = TermList.join(
        strong,
        TermList.mains(np.intersect1d(survey.terms.features, structure.main_features)),
        terms.take(stand_ins),
        structure.products_among(hubs),
        terms.take(largest(priority, ACTIVE_TERMS)),
    ).unique()
    active = active.take(slice(ACTIVE_TERMS + len(problem.rows.fixed)))
    weak = rest.take(~np.isin(terms.keys, active.keys))
    return WeightSpaceLikelihood.build(problem, active, weak)
