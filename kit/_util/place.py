"""Where algebra that is written once runs: in NumPy, or compiled on JAX's device."""

from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any, TypeVar

import numpy as np

from kit._util.compiled import compiled, quick_compile
from kit._util.jax_settings import own_settings

# Up to this many rows, a pass over the draws gains less from JAX than it takes to compile.
MOST_HOST_ROWS = 600
T = TypeVar("T")


class Place(Enum):
    """Outside `run`, an array on the device may only be passed on, or given to `np.asarray`."""

    HOST, DEVICE = "host", "device"

    @classmethod
    def for_rows(cls, rows: int) -> "Place":
        return cls.HOST if rows <= MOST_HOST_ROWS else cls.DEVICE

    def put(self, tree: T) -> T:
        """An array that the tree has twice is sent once."""
        if self is Place.HOST:
            return tree
        import jax

        with own_settings():
            sent = jax.device_put({id(leaf): leaf for leaf in jax.tree.leaves(tree)})
            return jax.tree.map(lambda leaf: sent[id(leaf)], tree)

    def run(self, function: Callable[..., T], *arguments: Any, reusing: bool = False) -> T:
        """If `reusing`, the result may take the memory of the first argument, which is then lost.
        That saves a fifth of a factorisation's time, since new pages are slow."""
        if self is Place.HOST:
            return function(*arguments)
        with own_settings():
            return _program(function, reusing)(*arguments)

    def ready(self, tree: T) -> T:
        """`run` does not wait, so the arguments of many calls could be in memory at once."""
        if self is Place.HOST:
            return tree
        import jax

        return jax.block_until_ready(tree)

    def padded(self, array: np.ndarray) -> np.ndarray:
        """With zeros along its first axis, so that programs see few lengths."""
        if self is Place.HOST:
            return array
        count = len(array)
        further = -count % max(32, 2 ** (count.bit_length() - 3))
        return np.concatenate([array, np.zeros((further, *array.shape[1:]), array.dtype)])


class Unsent(dict):
    """A cache that is empty once pickled: JAX would read its arrays back as float32."""

    def __reduce__(self) -> tuple:
        return Unsent, ()


@cache
def _program(function: Callable[..., T], reusing: bool) -> Callable[..., T]:
    options = {"donate_argnums": (0,) * reusing, "keep_unused": reusing}
    return compiled(compiler_options=quick_compile(), **options)(function)
