"""The power sums of the local scales, kept on JAX's device from one draw to the next.

The `Interactions` must be on the device.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from kit._model.covariance.interactions import Interactions, PowerSums
from kit._util.arrays import PADDING, Array, padded, put
from kit._util.place import Place

# Each size of batch is a program. With few rows, one size is quickest. With many, a further pass
# over the sums costs as much as 100 columns do, so one batch should hold the whole change.
FEW_ROWS = 600
SIZES_FOR_FEW_ROWS, SIZES_FOR_MANY_ROWS = (64,), (32, 128, 192, 256, 320, 384, 512)


def empty_sums(interactions: Interactions) -> PowerSums:
    """When every local scale is zero."""
    return Place.DEVICE.run(Interactions.empty, interactions)


def moved_sums(
    interactions: Interactions,
    sums: PowerSums,
    old_local: Float[np.ndarray, " d"],
    new_local: Float[np.ndarray, " d"],
    reusing: bool = False,
) -> PowerSums:
    """From the sums at `old_local`, which stay valid unless `reusing` their memory, which is
    quicker. The scales need not be padded."""
    changed, rows = np.flatnonzero(old_local != new_local), interactions.right.shape[1]
    local = padded(old_local, len(interactions.left))
    for index in _batches(changed, SIZES_FOR_FEW_ROWS if rows <= FEW_ROWS else SIZES_FOR_MANY_ROWS):
        given = sums, interactions, local, index, new_local[index]
        sums, local = Place.DEVICE.run(_changed, *given, reusing=reusing)
    return sums


def _batches(columns: Int[np.ndarray, " k"], sizes: tuple[int, ...]) -> Iterator[np.ndarray]:
    for start in range(0, len(columns), sizes[-1]):
        batch = columns[start : start + sizes[-1]]
        yield padded(batch, next(size for size in sizes if size >= len(batch)), PADDING)


def _changed(
    sums: PowerSums, interactions: Interactions, local: Array, index: Array, new: Array
) -> tuple[PowerSums, Array]:
    return interactions.change(sums, local, index, new), put(local, index, new)
