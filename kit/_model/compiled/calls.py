"""From one column's packed calls to its standardised values."""

from typing import Any

import numpy as np

from kit._model.compiled.layout import MISSING, NO_CALL, PER_BYTE
from kit._util.arrays import PADDING
from kit._util.native import inner


@inner
def decode(
    column: Any, calls: np.ndarray, slots: np.ndarray, filled: np.ndarray, values: np.ndarray
) -> None:
    """`column` is of a `column_type`. `slots` is empty if the samples are the first, in order."""
    calls, n = calls[column.start :], len(values)
    levels, start = column.levels, column.filled
    if len(slots):
        for at in range(n):
            values[at] = levels[_call(calls, slots[at])]
    else:
        for byte in range(n // PER_BYTE):
            four = calls[byte]
            for slot in range(PER_BYTE):
                values[PER_BYTE * byte + slot] = levels[four >> 2 * slot & 3]
        for at in range(n - n % PER_BYTE, n):
            values[at] = levels[_call(calls, at)]
    if start != PADDING:
        for at in range(n):
            if _call(calls, slots[at] if len(slots) else at) == NO_CALL:
                if filled[start] != MISSING:
                    values[at] = (filled[start] - column.center) / column.spread
                start += 1


@inner
def _call(calls: np.ndarray, slot: int) -> int:
    return calls[slot // PER_BYTE] >> 2 * (slot % PER_BYTE) & 3
