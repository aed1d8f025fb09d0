"""A chain's scales, split into the head and the tail that a likelihood has cached."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from kit._model.parameters import Globals
from kit._model.structure import Blocks
from kit._search.scores import largest
from kit._solvers.base import Cache, Likelihood
from kit._util.pytree import pytree


@pytree
class Point:
    scales: Globals
    local: Float[np.ndarray, " d"]  # columns that share a scale each hold its value
    head: Int[np.ndarray, " k"]  # the columns of the largest scales, in order
    tail: Cache  # the kernel's stays on JAX's device

    @classmethod
    def fresh(
        cls, density: Likelihood, shared: Blocks, scales: Globals, local: np.ndarray, head_size: int
    ) -> "Point":
        """From scratch, which also clears the drift of running sums."""
        zero = cls(scales=scales, local=0 * local, head=np.arange(0), tail=density.empty())
        return zero.moved(density, shared, scales, local, head_size)

    @property
    def tail_local(self) -> Float[np.ndarray, " d"]:
        tail = self.local.copy()
        tail[self.head] = 0.0
        return tail

    def moved(
        self,
        density: Likelihood,
        shared: Blocks,
        scales: Globals,
        local: np.ndarray,
        head_size: int,
    ) -> "Point":
        """With these scales, and with the largest of them in the head."""
        is_first = shared.is_first[: len(local)]
        members = shared.members(largest(local * is_first, min(head_size, is_first.sum())))
        new = Point(scales=scales, local=local, head=np.sort(members[members >= 0]), tail=self.tail)
        return replace(new, tail=density.moved(self.tail, self.tail_local, new.tail_local))

    def __getstate__(self) -> dict[str, Any]:
        """JAX would unpickle its arrays in float32."""
        return vars(self) | {"tail": jax.device_get(self.tail)}
