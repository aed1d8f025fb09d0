"""One tile of Xᵀ diag(r) X, reduced where it is made, in the fastest type that the device has."""

import threading
import time
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._util.arrays import Array, namespace
from kit._util.place import Place

BYTE = 127  # a column's largest value, in int8
MOST_INT8_ROWS = 2**17  # more could overflow a sum in int32
WIDTH_COST = 1.04  # for each byte of a type: a whole tile outgrows the cache, unlike a timed one
_choosing = threading.Lock()  # or two threads would spoil each other's timings


class Tiling(NamedTuple):
    """A task converts `held` columns once, and streams a `run` of others past them. A tile is
    `height` of those by `width` of these."""

    held: int
    width: int
    height: int
    run: int

    @classmethod
    def of(cls, rows: int, place: Place) -> "Tiling":
        """On a processor, the held columns take at most 128 MB, and a task a few seconds."""

        def fitting(values: int, most: int) -> int:
            return int(np.clip(2 ** ((values // rows).bit_length() - 1), 128, most))

        height = fitting(2**24, 1024)
        if place is Place.HOST:
            held = fitting(2**24, 2048)
            return cls(held, min(held, 512), min(height, held), 2**30)
        if not _is_on_processor():  # where a task's time goes to sending the columns
            held = fitting(2**30, 2**20)
            return cls(held, min(held, 2**15), height, 2**30)
        held = fitting(2**27 // max(number_like(rows, place).itemsize, 2), 2**14)
        return cls(held, min(held, 2048), height, max(fitting(2**37 // held, 2**20), 2**13))


class Operand(NamedTuple):
    values: Array
    step: Float[Array, " k"] | None  # of each column, in int8


class Seats(NamedTuple):
    """Of columns that are on both sides of a scan, so that each pair must be counted once."""

    place: Int[Array, " k"]
    block: Int[Array, " k"]


def as_streamed(columns: Float[Array, "k n"], like: Array, dither: Any = 0) -> Operand:
    if like.dtype != np.int8:
        return Operand(columns.astype(like.dtype, copy=False), None)
    xp = namespace(columns)
    step = xp.maximum(xp.abs(columns).max(1), 1e-30) / BYTE
    return Operand(xp.round(columns / step[:, None] + dither).astype(np.int8), step)


def as_held(columns: Float[Array, "k n"], like: Array) -> Operand:
    """XLA has its fast kernels for low precision only in this layout.

    Rows are dithered, since rounding errors would otherwise add up: the small residuals of a rare
    outcome's controls would all become 0, and any two linked markers would match the cases.
    """
    dither = np.random.default_rng(0).uniform(-0.499, 0.499, columns.shape[1]).astype(np.float32)
    values, step = as_streamed(columns, like, dither)
    return Operand(values.T, step)


def scores(streamed: Operand, held: Operand, seats: tuple[Seats, Seats] | None) -> Array:
    xp = namespace(streamed.values)
    if xp is np:
        tile = streamed.values @ held.values
        np.abs(tile, out=tile)
    else:
        total = np.float32 if held.step is None else np.int32
        tile = xp.abs(xp.matmul(streamed.values, held.values, preferred_element_type=total))
    if streamed.step is not None:
        tile = tile * streamed.step[:, None] * held.step
    if seats is not None:
        down, across = seats
        tile *= (down.place[:, None] > across.place) & (down.block[:, None] != across.block)
    return tile


def best_scores(streamed: Operand, held: Operand, seats: tuple[Seats, Seats] | None) -> Array:
    """Of each held column. To find where it is as well would take several times as long."""
    return scores(streamed, held, seats).max(0)


def number_like(rows: int, place: Place) -> np.ndarray:
    """An empty array of the type to multiply in."""
    if place is Place.HOST:
        return np.zeros(0, np.float32)
    with _choosing:
        usable = (each for each in _by_speed() if each != np.int8 or rows <= MOST_INT8_ROWS)
        return np.zeros(0, next(usable))


@cache
def _by_speed() -> list[Any]:
    """No flag says which types XLA has fast kernels for, so each is timed. They take turns, so that
    a busy moment slows them all."""
    import jax

    columns = np.ones((1024 if _is_on_processor() else 4096,) * 2, np.float32)
    operands = {
        dtype: [
            Place.DEVICE.run(side, columns, np.zeros(0, dtype)) for side in (as_streamed, as_held)
        ]
        for dtype in (np.float32, jax.numpy.bfloat16, np.int8)
    }
    seconds = dict.fromkeys(operands, np.inf)
    for dtype in [*operands] * 4:
        began = time.perf_counter()
        np.asarray(Place.DEVICE.run(best_scores, *operands[dtype], None))
        seconds[dtype] = min(seconds[dtype], time.perf_counter() - began)
    return sorted(
        seconds, key=lambda dtype: seconds[dtype] * WIDTH_COST ** np.dtype(dtype).itemsize
    )


def _is_on_processor() -> bool:
    import jax

    return jax.device_put(np.zeros(0, np.float32)).device.platform == "cpu"
