"""Standardising columns, a block at a time."""

import numpy as np
from jaxtyping import Bool, Float

from kit._data.columns import Columns
from kit._util.aligned import aligned_empty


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
