"""Whether the levels of a random effect need slopes as well as intercepts.

If a feature's slope differs between levels, and the model has no room for that, the feature's pairs
with anything that is constant within a level take up the differences (Schielzeth and Forstmeier,
2009).
"""

import numpy as np
from jaxtyping import Float, Int

from kit._checks.caveat import Caveat, Kind
from kit._checks.subjects import Subjects
from kit._data.design import Design
from kit._data.groupings import Grouping, levels_of
from kit._model.terms import Terms

WITHIN_SHARE = 0.05  # of a column's variance, from which it varies within the levels
SLOPE_Z = 4.0


def slope_caveats(
    design: Design, residuals: Float[np.ndarray, "draws n"], subjects: Subjects
) -> list[Caveat]:
    """The residuals are those of draws from the posterior."""
    encoding, rows, caveats = design.encoding, design.problem.rows, []
    selected = subjects.selected
    leads = list(dict.fromkeys(side[0] for each in selected for side in each if side))
    columns = dict(zip(leads, rows.columns(Terms.mains(leads)), strict=True))
    for effect, level in zip(encoding.random, levels_of(rows, encoding.random), strict=True):
        if not isinstance(effect, Grouping):
            continue
        within = {at: x - _level_means(x, level)[level] for at, x in columns.items()}
        varies = {at for at, x in within.items() if x.var() > WITHIN_SHARE * columns[at].var()}
        ends = [{side[0] for side in each.sides} for each in selected if each.second]
        has_slope = [slope.name for slope in effect.slopes]
        lacking = [
            at
            for at in leads
            if at in varies and encoding.variable_name(at) not in has_slope
            if any(pair & varies == {at} for pair in ends)
            or _slope_z(residuals * within[at], level) > SLOPE_Z
        ]
        if lacking:
            findings = tuple(each for each in selected if set(lacking) & set(each.features))
            names = list(dict.fromkeys(map(encoding.variable_name, lacking)))
            facts = {"by": effect.by, "lacking": names, "slopes": has_slope + names}
            facts["has_category"] = bool(encoding.variables.is_level[lacking].any())
            caveats.append(Caveat(kind=Kind.MISSING_SLOPE, findings=findings, facts=facts))
        bent = {
            pair: encoding.variable_name(at)
            for pair, block in subjects.blocks.items()
            for at in block.curved
            if pair.second and {side[0] for side in pair.sides} & varies == {at}
            if encoding.variable_name(at) in has_slope
        }
        if bent:
            facts = {"by": effect.by, "lacking": list(dict.fromkeys(bent.values()))}
            caveats.append(Caveat(kind=Kind.MISSING_CURVE, findings=tuple(bent), facts=facts))
    return caveats


def _level_means(values: Float[np.ndarray, " n"], level: Int[np.ndarray, " n"]) -> np.ndarray:
    return np.bincount(level, values) / np.bincount(level)


def _slope_z(scores: Float[np.ndarray, "draws n"], level: Int[np.ndarray, " n"]) -> float:
    """The score test for a variance component (Lin, 1997): do a level's rows agree on its slope?"""

    def z(own: np.ndarray) -> float:
        first, second, fourth = (np.bincount(level, own**power) for power in (1, 2, 4))
        return (first**2 - second).sum() / np.sqrt(max(2 * (second**2 - fourth).sum(), 1e-300))

    return float(np.mean([z(each) for each in scores]))
