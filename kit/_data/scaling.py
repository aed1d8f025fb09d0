"""Standardising columns, a block at a time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from kit._data.columns import Columns
from kit._model.features import MISSING, Coding, Features, Uncoded
from kit._util.arrays import PADDING

COMPACT_VALUES = 2**22  # fewer take so little room that decoding them is not worth its time
UNCODED_SHARE = 1 / 8  # of the columns, which then take as much room as all the codes
Curves = dict[int, Callable[[np.ndarray], np.ndarray]]


def standardised(
    columns: Columns,
    centers: Float[np.ndarray, " k"],
    spreads: Float[np.ndarray, " k"],
    fills: Float[np.ndarray, " k"],
    rows: Bool[np.ndarray, " rows"] | None = None,
    curves: Curves | None = None,
) -> Features:
    """(column − center) / spread, with `fills` in place of values that are not finite.

    A large table of mostly small whole numbers, such as genotypes, is kept at one byte a value.
    `curves` gives, for some columns, a function of each that takes the place of those after it.
    """
    shape = len(columns), columns.table.shape[0] if rows is None else int(rows.sum())
    coding, curves = Coding(center=centers, spread=spreads, fill=fills), curves or {}
    if shape[0] * shape[1] >= COMPACT_VALUES:
        compact = _compact(columns, rows, shape, coding, curves)
        if compact is not None:
            return compact
    features, values = Features.blank(*shape)
    for run, block in columns.blocks(rows):
        values[run] = _scaled(block, coding, run)
    for at, function in curves.items():
        own = function(values[at])
        values[at + 1 : at + 1 + len(own)] = own
    return features


def _scaled(block: np.ndarray, coding: Coding, index: slice | np.ndarray) -> np.ndarray:
    """It may write to the block."""
    present = np.isfinite(block)
    if not present.all():
        block = np.where(present, block, coding.fill[index, None])
    block -= coding.center[index, None]
    block /= coding.spread[index, None]
    return block


def _compact(
    columns: Columns,
    rows: np.ndarray | None,
    shape: tuple[int, int],
    coding: Coding,
    curves: Curves,
) -> Features | None:
    """None if too many columns have a value that does not fit in a byte."""
    center, spread = coding.center.copy(), coding.spread.copy()
    features, codes = Features.blank(*shape, Coding(center=center, spread=spread, fill=coding.fill))
    uncoded: dict[int, np.ndarray] = {}
    for run, block in columns.blocks(rows):
        # Whatever a gap or too large a value is cast to, it no longer equals the value.
        with np.errstate(invalid="ignore"):
            whole = block.astype(np.int8)
        is_gap = ~np.isfinite(block)
        others = np.flatnonzero((((whole != block) | (whole == MISSING)) & ~is_gap).any(axis=1))
        whole[is_gap], whole[others] = MISSING, 0
        codes[run], index = whole, run.start + others
        uncoded |= zip(index.tolist(), _scaled(block[others], coding, index), strict=True)
        if len(uncoded) > UNCODED_SHARE * len(columns):
            return None
    for at, function in curves.items():
        uncoded |= enumerate(function(uncoded[at] if at in uncoded else features[at]), at + 1)
        if len(uncoded) > UNCODED_SHARE * len(columns):
            return None
    if not uncoded:
        return features
    place, index = np.full(len(columns), PADDING), np.array(list(uncoded))
    place[index], center[index], spread[index] = np.arange(len(index)), 0.0, 1.0
    return features.with_uncoded(Uncoded(place=place, values=np.array(list(uncoded.values()))))
