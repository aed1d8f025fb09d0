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

from kit._model.terms import Array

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
        count, slots = len(keys), len(self.keys)
        order = jnp.argsort(self.keys)
        at = order[jnp.searchsorted(self.keys[order], keys).clip(max=slots - 1)]
        is_missing = self.keys[at] != keys
        idle = (self.idle + 1).at[jnp.where(is_missing, slots, at)].set(0.0, mode="drop")
        free = lax.top_k(idle.astype(jnp.float32), count)[1]
        at = jnp.where(is_missing, free[jnp.cumsum(is_missing) - 1], at)
        (missing,) = jnp.nonzero(is_missing, size=count + BATCH, fill_value=count)

        def add(batch: Array, known: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            columns, gram, cross = known
            which = lax.dynamic_slice(missing, (batch * BATCH,), (BATCH,))
            into, new = jnp.append(at, slots)[which], columns_of(which.clip(max=count - 1))
            columns = columns.at[into].set(new, mode="drop")
            products = columns @ lax.optimization_barrier(new.T)
            gram = gram.at[into].set(products.T, mode="drop").at[:, into].set(products, mode="drop")
            return columns, gram, cross.at[into].set(new @ response, mode="drop")

        known = lax.fori_loop(0, -(-is_missing.sum() // BATCH), add, self[2:])
        return GramCache(self.keys.at[at].set(keys), idle.at[at].set(0.0), *known), at
