"""What can be seen to be wrong before any sampling."""

from dataclasses import replace

import numpy as np

from kit._data.design import Design
from kit._diagnostics.caveat import Caveat, Kind
from kit._diagnostics.constant_sums import constant_sums
from kit._diagnostics.copies import count_copies
from kit._diagnostics.missing_codes import Code, find_code, may_have_code
from kit._diagnostics.response import tidy
from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._posterior.pooling import GroupTerm
from kit._util.arrays import chunks

MAX_SETS = 3  # of columns with a constant sum, that each get a caveat


def data_caveats(design: Design) -> list[Caveat]:
    y = tidy(design.response)
    caveats = _missing_codes(design) + _constant_sums(design)
    code = find_code(y) if may_have_code(y[None])[0] else None
    # A strong effect can put many counts at 0 or at the trials, far from the others.
    is_bounded = "trials" in design.family.arguments
    if code and (design.family.has_sigma or (code.has_usual_digits and not is_bounded)):
        caveats.append(Caveat(kind=Kind.MISSING_CODE_IN_Y, facts={"codes": [code]}))
    if copies := count_copies(design.problem.rows, y):
        caveats.append(Caveat(kind=Kind.IDENTICAL_ROWS, facts={"copies": copies, "rows": len(y)}))
    return caveats


def with_findings(caveat: Caveat, selected: list[GroupTerm]) -> Caveat:
    """A fault in some columns concerns their findings, and any other fault concerns all."""
    columns = {column for cause in caveat.causes for column in cause.features}
    concerned = (each for each in selected if not columns or columns.intersection(each.features))
    return replace(caveat, findings=tuple(concerned))


def _features_and_covariates(rows: DesignMatrix) -> list[tuple[int, Features]]:
    """Each after the number of its first column."""
    return [(0, rows.features), (len(rows.features) + 1, Features.of(rows.unpenalised[1:]))]


def _missing_codes(design: Design) -> list[Caveat]:
    rows, encoding = design.problem.rows, design.encoding
    found: dict[
        object, tuple[GroupTerm, Code]
    ] = {}  # by name, as a paired covariate is there twice
    for first, columns in _features_and_covariates(rows):
        for chunk in chunks(*columns.shape):
            index = first + np.arange(len(columns))[chunk]
            block = columns[chunk] * encoding.spreads[index, None] + encoding.centers[index, None]
            for at in np.flatnonzero(may_have_code(block)):
                if code := find_code(tidy(block[at])):
                    found.setdefault(
                        encoding.names[index[at]], (GroupTerm((int(index[at]),)), code)
                    )
    if not found:
        return []
    causes, codes = zip(*found.values(), strict=True)
    return [Caveat(kind=Kind.MISSING_CODE, causes=causes, facts={"codes": codes})]


def _constant_sums(design: Design) -> list[Caveat]:
    rows, encoding, caveats = design.problem.rows, design.encoding, []
    for first, columns in _features_and_covariates(rows):
        own = slice(first, first + len(columns))
        found = constant_sums(columns, encoding.spreads[own], encoding.means[own])
        for count, each in enumerate(found[:MAX_SETS], 1):
            members = [first + at for at in each.columns]
            names = {encoding.names[at] for at in members}
            categories = (category.names(label) for label, category in encoding.categories.items())
            facts = {
                "total": each.total,
                "other_sets": (len(found) - count) * (count == MAX_SETS),
                "reference": next((own[0] for own in categories if names <= set(own)), None),
            }
            causes = tuple(GroupTerm((at,)) for at in members)
            caveats.append(Caveat(kind=Kind.CONSTANT_SUM, causes=causes, facts=facts))
    return caveats
