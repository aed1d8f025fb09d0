"""A chain's scales, split into the head and the tail that the likelihood has cached."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from kit._mcmc import config
from kit._mcmc.head import select_head
from kit._model.parameters import Globals
from kit._model.terms import Array
from kit._solvers.base import Cache, Density, Likelihood
from kit._solvers.kernel_likelihood import KernelLikelihood
from kit._util.compiled import compiled
from kit._util.pytree import pytree

program = compiled(compiler_options=config.QUICK_COMPILE)


@pytree
class Point:
    scales: Globals
    local: Float[Array, " d"]
    head: Int[Array, " k"]  # padded with d
    tail: Cache

    @property
    def tail_local(self) -> Float[Array, " d"]:
        return self.local.at[self.head].set(0.0, mode="drop")

    @property
    def head_local(self) -> Float[Array, " k"]:
        return self.local.at[self.head].get(mode="fill", fill_value=0.0)

    def cache(self, likelihood: Density) -> Cache:
        """Of all the scales."""
        return likelihood.add_head(self.tail, self.tail_local, self.head, self.head_local)


@program
def moved(
    likelihood: Density, old: Point, scales: Globals, local: Array, slots: Bool[Array, " k"]
) -> Point:
    """The point with these scales, and with their largest in the head's `slots` that are true."""
    new = Point(scales=scales, local=local, head=select_head(local, slots), tail=old.tail)
    return replace(new, tail=_update(likelihood, old.tail, old.tail_local, new.tail_local))


def fresh_point(
    likelihood: Likelihood, scales: Globals, local: Array, slots: Bool[Array, " k"]
) -> Point:
    """From scratch, which also clears the drift of running sums."""
    head = np.full(len(slots), len(local))
    nothing = Point(scales=scales, local=np.zeros(len(local)), head=head, tail=_empty(likelihood))
    return moved(likelihood, nothing, scales, local, slots)


@program
def cache_of(likelihood: Likelihood, local: Float[Array, " d"]) -> Cache:
    return _update(likelihood, likelihood.empty(), jnp.zeros_like(local), local)


@program
def solve(likelihood: Likelihood, point: Point) -> tuple[Array, Array]:
    """The log likelihood, and the solution for its residuals."""
    return likelihood.solve(point.cache(likelihood), point.scales)


@program
def shrunk_covariance(likelihood: KernelLikelihood, point: Point) -> Float[Array, "n n"]:
    return likelihood.shrunk_covariance(point.cache(likelihood), point.scales)


@program
def _empty(likelihood: Likelihood) -> Cache:
    return likelihood.empty()


def _update(likelihood: Density, cache: Cache, old: Array, new: Array) -> Cache:
    """Bring a cache from the scales `old` to `new`, at a cost set by how many differ."""
    d = len(old)
    width = min(config.FEATURES_PER_UPDATE, d)
    (changed,) = jnp.nonzero(old != new, size=d + width, fill_value=d)

    def some(batch: Array, carry: tuple[Cache, Array]) -> tuple[Cache, Array]:
        cache, local = carry
        index = lax.dynamic_slice(changed, (batch * width,), (width,))
        cache = likelihood.change(cache, local, index, new[index])
        return cache, local.at[index].set(new[index], mode="drop")

    return lax.fori_loop(0, -(-(old != new).sum() // width), some, (cache, old))[0]
