"""Inner products of the columns that the surrogate has lately used.

A move changes few of the surrogate's terms, so nearly all of its Gram matrix is already known. What
the cache holds changes the cost of an evaluation, and its value only by rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from kit._util.arrays import Array, materialised

BATCH = 16  # new columns that share one pass over the known ones
SPARE = 80  # slots beyond those in use, so that a rejected move costs nothing to undo


class GramCache(NamedTuple):
    keys: Int[Array, " slots"]  # which term each slot holds, or -1
    idle: Float[Array, " slots"]  # lookups since it was last wanted
    columns: Float[Array, "slots n"]
    gram: Float[Array, "slots slots"]
    cross: Float[Array, " slots"]  # with the response

    @classmethod
    def blank(cls, terms: int, rows: int) -> "GramCache":
        slots = terms + SPARE
        arrays = (np.zeros(shape) for shape in (slots, (slots, rows), (slots, slots), slots))
        return cls(np.full(slots, -1), *arrays)

    def fetch(
        self, keys: Int[Array, " p"], columns_of: Callable[[Array], Array], response: Array
    ) -> tuple["GramCache", Int[Array, " p"]]:
        """The cache with these terms in place of the longest idle, and their slots.

        `columns_of` gives the columns of the terms at some positions in `keys`.
        """
        # Comparisons and gathers throughout, since XLA sorts and scatters slowly on a CPU.
        count, slots = len(keys), np.arange(len(self.keys))
        found = jnp.where(keys[:, None] == self.keys, slots, -1).max(1)
        is_missing, is_wanted = found < 0, (found[:, None] == slots).any(0)
        idle = jnp.where(is_wanted, 0.0, self.idle + 1)
        rank = jnp.cumsum(is_missing) - 1
        free = materialised(lax.top_k(idle.astype(jnp.float32), count)[1])

        def add(batch: Array, known: GramCache) -> GramCache:
            ranks = batch * BATCH + np.arange(BATCH)
            which = (rank < ranks[:, None]).sum(1)  # `count` if fewer are missing
            takes = (slots[:, None] == free[ranks.clip(max=count - 1)]) & (which < count)
            is_new, source, which = takes.any(1), takes.argmax(1), which.clip(max=count - 1)
            new = materialised(columns_of(which))
            columns = jnp.where(is_new[:, None], new[source], known.columns)
            products = columns @ materialised(new.T)
            gram = jnp.where(is_new, products[:, source], known.gram)
            return GramCache(
                keys=jnp.where(is_new, keys[which][source], known.keys),
                idle=known.idle * ~is_new,
                columns=columns,
                gram=jnp.where(is_new[:, None], materialised(products.T)[source], gram),
                cross=jnp.where(is_new, (new @ response)[source], known.cross),
            )

        known = lax.fori_loop(0, -(-is_missing.sum() // BATCH), add, self._replace(idle=idle))
        return known, jnp.where(is_missing, free[rank], found)
