"""Groups of rows that all lie beyond a limit, or at one end of y. Any larger effect would fit them
as well, so the data bound it on one side only."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from kit._checks.audit import Audit
from kit._checks.caveat import Caveat, Topic
from kit._data.censoring import LEFT, RIGHT
from kit._data.data import Data
from kit._model.families.base import Outcome
from kit._util.moments import tidy
from kit._util.names import listing

LEAST_ROWS = 3
FEW_VALUES = 3  # of a number whose values are groups, as a genotype's are
CHANCE = 0.01  # of any such group, if the groups do not differ


def one_sided_caveats(audit: Audit) -> Iterator[Caveat]:
    """Among the levels of each covariate and each finding, and the cells of each pair."""
    data = audit.data
    if data.outcome is None or not (sides := _sides(data.outcome)).any():
        return
    starts = data.encoding.variables.starts
    own = {each.finding: tuple(starts(s[0] for s in each.lead.sides)) for each in audit.subjects}
    covariates = ((each,) for each in starts(data.encoding.covariates))
    planned = (tuple(starts(each)) for each in data.encoding.planned_products.factors)
    tried = sorted({*own.values(), *covariates, *planned})
    found = {variables: list(_groups(data, variables, sides)) for variables in tried}
    if not (groups := [each for some in found.values() for each in some]):
        return
    state = "censored on one side" if np.any(data.outcome.censored) else "at one end of y"
    yield Caveat(
        Topic.MODEL,
        f"All the rows of {listing(groups)} are {state}. Any larger effect would fit them as well, "
        "so its size comes from the prior.",
        "Report its direction, and the end of its interval that is nearer zero.",
        "one-sided",
        tuple(finding for finding, variables in own.items() if found[variables]),
    )


def _sides(outcome: Outcome) -> Int[np.ndarray, " n"]:
    """For each row, the way in which η could go for ever and still fit it, if there is one."""
    values, family = outcome.values, outcome.family
    if family.has_sigma or family.is_relative:
        return np.broadcast_to(outcome.censored, values.shape)
    if outcome.levels is not None:
        return np.select([values == values.min(), values == values.max()], [LEFT, RIGHT])
    is_full = (values == outcome.trials) & ("trials" in family.arguments)
    return np.select([values == 0, is_full], [LEFT, RIGHT])


def _groups(data: Data, variables: tuple[int, ...], sides: Int[np.ndarray, " n"]) -> Iterator[str]:
    encoding, names, codes = data.encoding, [], []
    for start in variables:
        values, code = np.unique(
            tidy(encoding.values_in(start, data.problem.rows)), return_inverse=True
        )
        name = encoding.variable_name(start)
        if encoding.variables.is_level[start]:
            names.append([f"{name}={encoding.categories[name].levels[int(at)]}" for at in values])
        elif len(values) <= FEW_VALUES:
            names.append([f"{name}={value:z.6g}" for value in values])
        else:
            return
        codes.append(code)
    shape = tuple(map(len, names))
    cells, cell = np.unique(np.ravel_multi_index(codes, shape), return_inverse=True)
    sizes = np.bincount(cell)
    for side in (LEFT, RIGHT):
        is_whole = (np.bincount(cell, sides == side) == sizes) & (sizes >= LEAST_ROWS)
        if not data.family.has_sigma or data.y.limits is not None:  # an end is then a usual value
            is_whole &= len(cells) * np.mean(sides == side) ** sizes < CHANCE
        for each in cells[is_whole]:
            at = np.unravel_index(each, shape)
            yield " and ".join(own[place] for own, place in zip(names, at, strict=True))
