"""Features that read their calls from the genotypes, and so hold no copy of them."""

import numpy as np
from jaxtyping import Int

from kit._data.columns import Columns, CurvesByLine, is_large, scaled, with_uncoded
from kit._data.genotypes import hard_calls
from kit._data.imputation import Regressions
from kit._model.compiled.layout import FINE_CODES, MISSING
from kit._model.features import Coding, Features
from kit._model.packed import packed_width
from kit._util.arrays import PADDING

LEAST_USED = 1 / 4  # of the calls; fewer are copied, so that a fit does not keep the rest alive
MOST_OTHERS = 1 / 32  # of the columns, which then take as much room as all the calls


def sharing_calls(
    lines: Columns,
    chosen: Int[np.ndarray, " d"],
    rows: np.ndarray | None,
    regressions: Regressions | None,
    coding: Coding,
    curves: CurvesByLine,
) -> Features | None:
    """As `standardised`, or None unless the chosen lines are mostly the markers of large genotypes.
    It reads only the other columns, and the markers that a regression fills."""
    if (calls := hard_calls(lines.table.data)) is None:
        return None
    is_marker = (positions := lines.positions[chosen]) < len(calls.markers)
    if (~is_marker).sum() >= MOST_OTHERS * len(chosen):
        return None
    # Any other column repeats a marker that is used, since a file will hold those calls.
    calls = calls.of_markers(np.where(is_marker, positions, positions.min()))
    calls = calls.of_samples(slice(None) if rows is None else rows)
    d, n = calls.codes.shape
    if not is_large(d, n) or calls.is_flipped[is_marker].any():
        return None
    if d * packed_width(n) < LEAST_USED * calls.packed.size:
        calls = calls.compact()
    codes = calls.codes

    is_fine = np.full(d, False)
    if regressions is not None:
        is_fine = is_marker & (regressions.find(chosen) != PADDING)
    read, filled = np.flatnonzero(is_fine | ~is_marker), [np.zeros(0, np.int8)]
    uncoded: dict[int, np.ndarray] = {}
    blocks = lines.take(chosen[read]).blocks(rows)
    if regressions is not None:
        blocks = regressions.filled(lines, chosen[read], rows)
    for run, block in blocks:
        own = is_fine[read[run]]
        fine, others = read[run][own], read[run][~own]
        is_gap = codes[fine] == MISSING
        is_fine[fine] = is_gap.any(axis=1)
        filled.append(np.rint(FINE_CODES * block[own][is_gap]).astype(np.int8))
        uncoded |= zip(others.tolist(), scaled(block[~own], coding, others), strict=True)
    unit = np.where(is_fine, FINE_CODES, 1)
    coding = Coding(
        center=coding.center * unit, spread=coding.spread * unit, fill=coding.fill * unit
    )
    codes = codes.with_filled(is_fine, np.concatenate(filled))
    return with_uncoded(Features.of(codes, coding), uncoded, curves)
