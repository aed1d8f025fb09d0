"""The location and scale of columns, without loss of digits."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

# Values this close, relative to their size, differ by rounding alone: 0.1 + 0.2 and 0.3, say.
ROUNDING = 16 * np.finfo(float).eps


class ColumnSummary(NamedTuple):
    mean: Float[np.ndarray, " k"]
    spread: Float[np.ndarray, " k"]  # the standard deviation, dividing by n
    constant: Bool[np.ndarray, " k"]
    two_valued: Bool[np.ndarray, " k"]


def summarise(block: Float[np.ndarray, "k n"]) -> ColumnSummary:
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
    return ColumnSummary(low + width * middle, spread, constant, two_valued)


def summarise_counts(block: Float[np.ndarray, "k n"]) -> ColumnSummary:
    """The same, far sooner, for values of 0, 1, 2 and NaN. It overwrites the gaps."""
    (k, n), gaps = block.shape, np.flatnonzero(np.isnan(block))
    block.flat[gaps] = 0
    known, total = n - np.bincount(gaps // n, minlength=k), block @ np.ones(n)
    twos = (np.vecdot(block, block) - total) / 2
    tallies = np.array([known - total + twos, total - 2 * twos, twos])
    mean, levels = total / known.clip(min=1), np.count_nonzero(tallies, axis=0)
    spread = np.sqrt((tallies * (np.arange(3)[:, None] - mean) ** 2).sum(0) / n)
    return ColumnSummary(mean, spread, levels < 2, levels < 3)


def tidy(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Without the rounding errors of standardising and its reverse."""
    return values.round(12 - int(np.ceil(np.log10(np.abs(values).max())))) + 0.0
