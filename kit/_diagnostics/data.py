"""What can be seen to be wrong before any sampling."""

from dataclasses import replace

import numpy as np

from kit._data.design import Design
from kit._diagnostics.caveat import Caveat, Kind
from kit._diagnostics.constant_sums import constant_sums
from kit._diagnostics.copies import count_copies
from kit._diagnostics.missing_codes import Code, find_code, has_wide_gap
from kit._diagnostics.response import tidy
from kit._model.terms import slabs
from kit._posterior.pooling import Pooled

MAX_SETS = 3  # of columns with a constant sum, that each get a caveat


def data_caveats(design: Design) -> list[Caveat]:
    y = tidy(design.response)
    caveats = _missing_codes(design) + _constant_sums(design)
    if has_wide_gap(y[None])[0] and (code := find_code(y)):
        caveats.append(Caveat(kind=Kind.MISSING_CODE_IN_Y, facts={"codes": [code]}))
    if copies := count_copies(design.problem.rows, y):
        caveats.append(Caveat(kind=Kind.IDENTICAL_ROWS, facts={"copies": copies, "rows": len(y)}))
    return caveats


def with_findings(caveat: Caveat, selected: list[Pooled]) -> Caveat:
    """A fault in some columns concerns their findings, and any other fault concerns all."""
    columns = {column for cause in caveat.causes for column in cause.features}
    concerned = (each for each in selected if not columns or columns.intersection(each.features))
    return replace(caveat, findings=tuple(concerned))


def _missing_codes(design: Design) -> list[Caveat]:
    rows, encoding = design.problem.rows, design.encoding
    found: dict[object, tuple[Pooled, Code]] = {}  # by name, as a paired covariate is there twice
    for first, columns in ((0, rows.features), (len(rows.features) + 1, rows.fixed[1:])):
        for slab in slabs(*columns.shape):
            for at in slab.start + np.flatnonzero(has_wide_gap(columns[slab])):
                index = int(first + at)
                values = columns[at] * encoding.spreads[index] + encoding.centers[index]
                if code := find_code(tidy(values)):
                    found.setdefault(encoding.names[index], (Pooled((index,)), code))
    if not found:
        return []
    causes, codes = zip(*found.values(), strict=True)
    return [Caveat(kind=Kind.MISSING_CODE, causes=causes, facts={"codes": codes})]


def _constant_sums(design: Design) -> list[Caveat]:
    rows, encoding, caveats = design.problem.rows, design.encoding, []
    for first, columns in ((0, rows.features), (len(rows.features) + 1, rows.fixed[1:])):
        own = slice(first, first + len(columns))
        found = constant_sums(columns, encoding.spreads[own], encoding.means[own])
        shown = found[:MAX_SETS]
        caveats += [
            Caveat(
                kind=Kind.CONSTANT_SUM,
                causes=tuple(Pooled((first + at,)) for at in each.columns),
                facts={
                    "total": each.total,
                    "other_sets": (len(found) - len(shown)) * (each is shown[-1]),
                },
            )
            for each in shown
        ]
    return caveats
