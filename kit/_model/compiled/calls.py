"""From one column's packed calls to its standardised values."""

import numpy as np

from kit._model.compiled.layout import FINE_CODES, MISSING, NO_CALL, PER_BYTE
from kit._util.arrays import PADDING
from kit._util.native import inner, vectorised


@vectorised
def decode(
    calls: np.ndarray,
    slots: np.ndarray,
    filled: np.ndarray,
    start: int,
    coding: tuple[float, float, float],
    values: np.ndarray,
) -> None:
    """`slots` is empty if the samples are the first, in order. `start` is the column's in `filled`,
    and `coding` is its center, spread and fill."""
    (center, spread, fill), n, number = coding, len(values), values.dtype.type
    unit = 1 if start == PADDING else FINE_CODES
    levels = (
        number((0 - center) / spread),
        number((unit - center) / spread),
        number((2 * unit - center) / spread),
        number((fill - center) / spread),
    )
    if len(slots):
        # In two loops, since a choice among the levels is quick only in one that is vectorised.
        for at in range(n):
            values[at] = _call(calls, slots[at])
        for at in range(n):
            values[at] = _level(levels, np.int32(values[at]))
    else:
        for byte in range(n // PER_BYTE):
            for slot in range(PER_BYTE):
                values[PER_BYTE * byte + slot] = _level(levels, calls[byte] >> 2 * slot)
        for at in range(n - n % PER_BYTE, n):
            values[at] = _level(levels, _call(calls, at))
    if start != PADDING:
        for at in range(n):
            if _call(calls, slots[at] if len(slots) else at) == NO_CALL:
                if filled[start] != MISSING:
                    values[at] = (filled[start] - center) / spread
                start += 1


@inner
def _call(calls: np.ndarray, slot: int) -> int:
    return calls[slot // PER_BYTE] >> 2 * (slot % PER_BYTE) & 3


@inner
def _level(levels: tuple[float, float, float, float], bits: int) -> float:
    """By the two lowest."""
    low = levels[1] if bits & 1 else levels[0]
    high = levels[3] if bits & 1 else levels[2]
    return high if bits & 2 else low
