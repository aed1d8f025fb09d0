"""Arrays that JAX uses in place on a CPU.

It copies any other, and a chain hands it the features again every few seconds.
"""

import math
from typing import Any

import numpy as np

ALIGNMENT = 64  # bytes; NumPy promises 16


def aligned_empty(shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    result = aligned_empty(array.shape, array.dtype)
    result[...] = array
    return result
