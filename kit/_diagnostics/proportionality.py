"""Whether each hazard ratio stays the same over time, and each odds ratio over the grades."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from kit._diagnostics.caveat import Caveat, Kind
from kit._diagnostics.pairs import leading_members
from kit._diagnostics.subjects import Subjects
from kit._model.families.base import Outcome
from kit._model.families.ordered import ByLevel, Ordered
from kit._model.problem import Problem
from kit._posterior.pooling import GroupTerm

FALSE_ALARMS = 0.005  # the chance of any, in a fit whose hazards or odds are proportional


def proportionality_caveats(
    problem: Problem,
    outcome: Outcome,
    distribution: Ordered,
    latent: Float[np.ndarray, " n"],
    subjects: Subjects,
) -> list[Caveat]:
    """For the findings, and for the covariates, since a treatment is often one of those.

    Also for the features of each pair. One that only changes the spread of y may have no main
    effect, and yet seems to weaken every other effect.
    """
    rows, first = problem.rows, len(problem.rows.features)
    covariates = [GroupTerm((first + at,)) for at in range(1, len(rows.unpenalised))]
    parents = {each: _parents(each, subjects) for each in subjects.selected if each.second}
    features = [each for own in parents.values() for each in own]
    tested = list(dict.fromkeys(subjects.selected + features))
    if not tested + covariates or not distribution.parameter.size:
        return []
    of_tested = [
        subjects.blocks[each].fitted
        if each in subjects.blocks
        else rows.columns(leading_members(problem, each).take(slice(1)))[0]
        for each in tested
    ]
    columns = np.vstack([*of_tested, rows.unpenalised[1:]])
    z = trend_scores(columns, distribution.by_level(outcome.values, outcome.shift + latent))
    is_clear = np.abs(z) > -ndtri(FALSE_ALARMS / 2 / len(z))
    clear = [each for each, flag in zip(tested + covariates, is_clear, strict=True) if flag]
    doubted = (each for each in subjects.selected if {each, *parents.get(each, ())} & set(clear))
    caveat = Caveat(
        kind=Kind.NOT_PROPORTIONAL,
        findings=tuple(doubted),
        causes=tuple(clear),
        facts={"z": np.abs(z).max(), "family": outcome.family},
    )
    return [caveat] * bool(clear)


def _parents(product: GroupTerm, subjects: Subjects) -> list[GroupTerm]:
    """The main effect of each of its leading columns, as the finding that holds it if any does."""
    lead = subjects.blocks[product].lead if product in subjects.blocks else product
    mains = (GroupTerm(side[:1]) for side in lead.sides)
    return [next((each for each in subjects.selected if each.holds(own)), own) for own in mains]


def trend_scores(columns: Float[np.ndarray, "m n"], levels: ByLevel) -> Float[np.ndarray, " m"]:
    """For each column, the z of the score test that its effect changes steadily over the levels,
    beside a shift of each level and all the columns' effects (Grambsch and Therneau, 1994)."""
    columns = columns - columns.mean(1, keepdims=True)
    total = levels.total_information
    trend = levels.position - levels.position @ total.sum(0) / total.sum()
    contrasts = np.array([np.ones_like(trend), trend])
    weights = np.array([levels.information_times(each) for each in contrasts])
    with_levels = columns @ weights
    by_levels = with_levels @ np.linalg.pinv(total, hermitian=True)
    of_effects, of_trends = contrasts @ (columns @ levels.score).T - by_levels @ levels.score.sum(0)

    def information(one: int, other: int) -> np.ndarray:
        whole = (columns * (weights[one] @ contrasts[other])) @ columns.T
        return whole - by_levels[one] @ with_levels[other].T

    shared = information(1, 0)
    explained = shared @ np.linalg.pinv(information(0, 0), hermitian=True)
    variance = np.diag(information(1, 1) - explained @ shared.T)
    least = 1e-6 * (trend @ total @ trend) * columns.var(1) + 1e-300
    return (of_trends - explained @ of_effects) / np.sqrt(variance.clip(min=least))
