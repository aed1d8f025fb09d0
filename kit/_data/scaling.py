"""Standardising columns, a block at a time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from kit._data.columns import Columns
from kit._model.features import MISSING, Coding, Features

COMPACT_VALUES = 2**22  # fewer take so little room that decoding them is not worth its time


def standardised(
    columns: Columns,
    centers: Float[np.ndarray, " k"],
    spreads: Float[np.ndarray, " k"],
    fills: Float[np.ndarray, " k"],
    rows: Bool[np.ndarray, " rows"] | None = None,
    curves: dict[int, Callable[[np.ndarray], np.ndarray]] | None = None,
) -> Features:
    """(column − center) / spread, with `fills` in place of values that are not finite.

    A large table of small whole numbers, such as genotypes, is kept at one byte a value.
    `curves` gives, for some columns, a function of each that takes the place of those after it.
    """
    shape = len(columns), columns.table.shape[0] if rows is None else int(rows.sum())
    if shape[0] * shape[1] >= COMPACT_VALUES and not curves:
        compact = _compact(columns, rows, shape, Coding(center=centers, spread=spreads, fill=fills))
        if compact is not None:
            return compact
    features, values = Features.blank(*shape)
    for run, block in columns.blocks(rows):
        present = np.isfinite(block)
        if not present.all():
            block = np.where(present, block, fills[run, None])
        block -= centers[run, None]
        np.divide(block, spreads[run, None], out=values[run])
    for at, function in (curves or {}).items():
        own = function(values[at])
        values[at + 1 : at + 1 + len(own)] = own
    return features


def _compact(
    columns: Columns, rows: np.ndarray | None, shape: tuple[int, int], coding: Coding
) -> Features | None:
    """None if a value does not fit in a byte."""
    features, codes = Features.blank(*shape, coding)
    for run, block in columns.blocks(rows):
        present = np.isfinite(block)
        whole = np.where(present, block, 0.0).clip(MISSING + 1, -MISSING - 1).astype(np.int8)
        if ((whole != block) & present).any():
            return None
        codes[run] = np.where(present, whole, MISSING)
    return features
