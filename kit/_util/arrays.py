"""For algebra that is written once, and runs on JAX arrays in a program and on NumPy's outside."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Array = Any
T = TypeVar("T")

PADDING = -1  # in place of an index. It reads the last entry, so what it reads must be masked
TINY = 1e-300  # in place of a divisor that may be zero
ELEMENTS_PER_CHUNK = 2**22


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of these is JAX's, and otherwise `numpy`."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic | float | int):
            return array.__array_namespace__()
    return np


def put(array: Array, index: Array, values: Array) -> Array:
    """A copy with `values` at `index`, which may be padded."""
    xp = namespace(array, index, values)
    if xp is not np:
        return xp.asarray(array).at[xp.where(index < 0, len(array), index)].set(values, mode="drop")
    result = np.append(array, 0.0)  # the padding lands on the extra entry
    result[index] = values
    return result[:-1]


def plus_diagonal(matrix: Array, values: Array) -> Array:
    """NumPy's `matrix` is overwritten."""
    xp, n = namespace(matrix, values), len(matrix)
    if xp is np:
        matrix[np.diag_indices(n)] += values
        return matrix
    return matrix + xp.where(xp.arange(n)[:, None] == np.arange(n), values, 0.0)


def repeat(count: Array, step: Callable[[Array, T], T], start: T) -> T:
    """`step(0, start)`, then `step(1, ·)`, and so on."""
    if namespace(count) is not np:
        from jax import lax

        return lax.fori_loop(0, count, step, start)
    for at in range(count):
        start = step(at, start)
    return start


def materialised(array: Array) -> Array:
    """Keeps XLA from folding the making of `array` into a matrix product, which slows both."""
    if namespace(array) is np:
        return array
    from jax import lax

    return lax.optimization_barrier(array)


def padded(array: np.ndarray, length: int, fill: Any = 0) -> np.ndarray:
    """Along its last axis."""
    result = np.full((*array.shape[:-1], length), fill, array.dtype)
    result[..., : array.shape[-1]] = array
    return result


def chunks(count: int, width: int) -> list[slice]:
    """Slices that cut `count` rows of `width` numbers into pieces of a few tens of megabytes."""
    step = max(ELEMENTS_PER_CHUNK // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]
