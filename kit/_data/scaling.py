"""The location and scale of columns, and standardising by them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from kit._aligned import aligned_empty
from kit._data.columns import Columns

# Values this close, relative to their size, differ by rounding alone: 0.1 + 0.2 and 0.3, say.
ROUNDING = 16 * np.finfo(float).eps


class Summary(NamedTuple):
    mean: Float[np.ndarray, " k"]
    spread: Float[np.ndarray, " k"]  # the standard deviation, dividing by n
    constant: Bool[np.ndarray, " k"]
    two_valued: Bool[np.ndarray, " k"]


def summarise(block: Float[np.ndarray, "k n"]) -> Summary:
    """Summarise each row of the array, as it is once its gaps are filled with its mean."""
    present = np.isfinite(block)
    complete = present.all()
    if not complete:
        block = np.where(present, block, np.nan)
    low, high = np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)
    constant = ~(high - low > ROUNDING * np.maximum(-low, high))
    two_valued = ~((block > low[:, None]) & (block < high[:, None])).any(axis=1)
    # On [0, 1], a large shift costs no digits, and squares neither overflow nor underflow.
    width = np.where(constant, 1.0, high - low)
    unit = block - low[:, None]
    unit /= width[:, None]
    if complete:
        middle = unit.mean(axis=1)
    else:
        middle = np.nansum(unit, axis=1) / np.maximum(present.sum(axis=1), 1)
        unit = np.where(present, unit, middle[:, None])
    unit -= middle[:, None]
    spread = width * np.sqrt(np.einsum("kn,kn->k", unit, unit) / block.shape[1])
    return Summary(low + width * middle, spread, constant, two_valued)


def standardised(
    columns: Columns,
    centers: Float[np.ndarray, " k"],
    spreads: Float[np.ndarray, " k"],
    fills: Float[np.ndarray, " k"],
    rows: Bool[np.ndarray, " rows"] | None = None,
) -> Float[np.ndarray, "k n"]:
    """(column − center) / spread, with `fills` in place of values that are not finite."""
    result = aligned_empty((len(columns), columns.table.shape[0] if rows is None else rows.sum()))
    for run, block in columns.blocks(rows):
        present = np.isfinite(block)
        if not present.all():
            block = np.where(present, block, fills[run, None])
        block -= centers[run, None]
        np.divide(block, spreads[run, None], out=result[run])
    return result
