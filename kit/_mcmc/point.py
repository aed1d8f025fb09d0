"""A chain's scales, split into the head and the tail that a density has cached."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from kit._model.parameters import Globals
from kit._model.structure import Blocks
from kit._search.scores import largest
from kit._solvers.base import Cache, Caching, updated
from kit._util.pytree import pytree


@pytree
class Point:
    scales: Globals
    local: Float[np.ndarray, " d"]  # columns that share a scale each hold its value
    head: Int[np.ndarray, " k"]  # the columns of the largest scales, in order
    tail: Cache

    @classmethod
    def fresh(
        cls, density: Caching, shared: Blocks, scales: Globals, local: np.ndarray, head_size: int
    ) -> "Point":
        """From scratch, which also clears the drift of running sums."""
        zero = cls(scales=scales, local=0 * local, head=np.arange(0), tail=density.empty())
        return zero.moved(density, shared, scales, local, head_size)

    @property
    def tail_local(self) -> Float[np.ndarray, " d"]:
        tail = self.local.copy()
        tail[self.head] = 0.0
        return tail

    def cache(self, density: Caching) -> Cache:
        """Of all the scales."""
        return density.add_head(self.tail, self.tail_local, self.head, self.local[self.head])

    def moved(
        self, density: Caching, shared: Blocks, scales: Globals, local: np.ndarray, head_size: int
    ) -> "Point":
        """With these scales, and with the largest of them in the head."""
        is_first = shared.is_first[: len(local)]
        members = shared.members(largest(local * is_first, min(head_size, is_first.sum())))
        new = Point(scales=scales, local=local, head=np.sort(members[members >= 0]), tail=self.tail)
        return replace(new, tail=updated(density, self.tail, self.tail_local, new.tail_local))
