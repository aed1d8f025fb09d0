"""Whether each hazard ratio stays the same over time, and each odds ratio over the grades."""

from typing import cast

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from kit._checks.caveat import Caveat, Kind
from kit._checks.pairs import leading_members
from kit._checks.subjects import Subjects
from kit._model.families.base import Outcome
from kit._model.families.ordered import ByLevel, Ordered
from kit._model.terms import Terms
from kit._naming import TermNames
from kit._posterior.candidates import Finding
from kit._posterior.pooling import GroupTerm
from kit._util.arrays import chunks

FALSE_ALARMS = 0.005  # the chance of any, in a fit whose hazards or odds are proportional


def proportionality_caveats(
    namer: TermNames,
    outcome: Outcome,
    parameter: Float[np.ndarray, " k"],
    latent: Float[np.ndarray, " n"],
    subjects: Subjects,
) -> list[Caveat]:
    """For the findings, and for the covariates, since a treatment is often one of those.

    Also for the features of each pair. One that only changes the spread of y may have no main
    effect, and yet seems to weaken every other effect.
    """
    problem, blocks = namer.problem, subjects.blocks
    mains = {each: _main_columns(each, subjects, namer) for each in subjects.selected}
    covariates = problem.unpenalised_terms.first[1:].tolist()
    single = sorted({*covariates, *(at for own in mains.values() for at in own)})
    composite = [each for each in subjects.selected if each.second or each in blocks]
    if not single + composite or not parameter.size:
        return []
    of_composite = [
        blocks[each].fitted
        if each in blocks
        else problem.rows.columns(leading_members(problem, each).take(slice(1)))[0]
        for each in composite
    ]
    columns = np.vstack([problem.rows.columns(Terms.mains(single)), *of_composite])
    z = np.abs(trend_scores(columns, outcome, parameter, latent))
    tested: list[int | GroupTerm] = [*single, *composite]
    clear = [tested[at] for at in np.argsort(-z) if z[at] > -ndtri(FALSE_ALARMS / 2 / len(z))]
    whole = namer.encoding.variables.whole
    causes = (Finding(whole([each])) if isinstance(each, int) else each for each in clear)
    caveat = Caveat(
        kind=Kind.NOT_PROPORTIONAL,
        findings=tuple(each for each, own in mains.items() if {each, *own}.intersection(clear)),
        causes=tuple(dict.fromkeys(causes)),  # several levels of one category may fail
        facts={"z": z.max(), "family": outcome.family},
    )
    return [caveat] * bool(clear)


def _main_columns(finding: GroupTerm, subjects: Subjects, namer: TermNames) -> list[int]:
    """Those that it rests on. For a product, the line or every level of each leading variable."""
    block, variables = subjects.blocks.get(finding), namer.encoding.variables
    if not finding.second:
        return [] if block else [int(finding.first[0])]
    columns = variables.whole(side[0] for side in (block.lead if block else finding).sides)
    return [namer.main_column(at) for at in columns if not variables.is_curve[at]]


def trend_scores(
    columns: Float[np.ndarray, "m n"],
    outcome: Outcome,
    parameter: Float[np.ndarray, " k"],
    latent: Float[np.ndarray, " n"],
) -> Float[np.ndarray, " m"]:
    """For each column, the z of the score test that its effect changes steadily over the levels,
    beside all the columns' effects and a shift of each level (Grambsch and Therneau, 1994)."""
    m, columns = len(columns), columns - columns.mean(1, keepdims=True)
    score, information = np.zeros((2, 1))
    for chunk in chunks(len(latent), 8 * len(parameter)):
        part = outcome.take(chunk)
        own = cast(Ordered, part.distribution(parameter))
        added = _summed(columns[:, chunk], own.by_level(part.values, part.shift + latent[chunk]))
        score, information = score + added[0], information + added[1]
    shared, whole = information[:m, m:], information.diagonal()[:m]
    explained = shared @ np.linalg.pinv(information[m:, m:], 1e-12, hermitian=True)
    variance = (whole - np.sum(explained * shared, 1)).clip(min=1e-6 * whole + 1e-300)
    return (score[:m] - explained @ score[m:]) / np.sqrt(variance)


def _summed(columns: Float[np.ndarray, "m n"], levels: ByLevel) -> tuple[np.ndarray, np.ndarray]:
    """The score and the information: of the columns' trends, their effects, and the shifts."""
    contrasts = np.array([levels.position, np.ones_like(levels.position)])
    weights = [levels.information_times(each) for each in contrasts]
    own = np.block([[(columns * (w @ each)) @ columns.T for each in contrasts] for w in weights])
    with_shifts = np.vstack([columns @ each for each in weights])
    score = np.append(contrasts @ (columns @ levels.score).T, levels.score.sum(0))
    return score, np.block([[own, with_shifts], [with_shifts.T, levels.total_information]])
