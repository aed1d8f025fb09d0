"""The coordinates in which NUTS moves the globals and the head: the k largest local scales.

The other scales, the tail, keep s/τ₁, so the likelihood's cache for them holds for the whole
trajectory. Head scales stay above the largest of the tail (the cut) and are ordered by feature,
so the move never changes which scales it moves, or how. That makes it an exact conditional update.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from kit._model.parameters import Globals, along_sigma, log_half_cauchy
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Array
from kit._solvers.base import Cache, Density

GLOBALS = len(Globals._fields)


def select_head(local: Float[Array, " d"], slots: Bool[Array, " k"]) -> Int[Array, " k"]:
    """The features of the largest scales, one for each slot in use, padded with d."""
    d = len(local)
    # top_k is a hundred times faster in float32; spare candidates settle its ties in float64.
    _, candidates = lax.top_k(local.astype(jnp.float32), min(len(slots) + 4, d))
    ranked = candidates[jnp.argsort(-local[candidates])].astype(int)
    return jnp.sort(jnp.where(slots, ranked[: len(slots)], d))


class HeadSpace(NamedTuple):
    """The coordinates that NUTS moves, and their density given the tail.

    The data fix the sizes of effects, σ·s, better than they fix σ. So the coordinates are the logs
    of σ, στ₁, ρ/σ, q/σ, the slab's excess over its bound, and each λ's excess over the cut, times
    στ₁ if the feature is `anchored` by the data. All of that is a shear of the plain logs.
    """

    likelihood: Density
    prior: ScalePrior
    tail: Cache
    tail_local: Float[Array, " d"]  # zero at the head
    head: Int[Array, " k"]
    cut: Array
    anchored: Float[Array, " k"]

    @property
    def _used(self) -> Array:
        return self.head < len(self.tail_local)

    def encode(self, scales: Globals, head_local: Float[Array, " k"]) -> Array:
        sigma, tau = scales.sigma, scales.tau
        sheared = along_sigma(scales, 1 / sigma)
        shared = jnp.array(sheared._replace(sigma=sigma, slab=scales.slab - sigma * tau * self.cut))
        excess = self.prior.raw(head_local, scales) - self.prior.raw(self.cut, scales)
        excess = excess * (sigma * tau) ** self.anchored
        moving = jnp.concatenate([jnp.array(self.prior.free), self._used])
        return jnp.where(moving, jnp.log(jnp.concatenate([shared, excess]).clip(min=1e-300)), 0.0)

    def decode(self, position: Array) -> tuple[Globals, Array, Array]:
        """The globals, the head's local scales, and the log prior density of `position`."""
        prior, logs = self.prior, Globals(*position[:GLOBALS])
        values = Globals(*jnp.exp(position[:GLOBALS]))
        sigma = values.sigma if prior.free.sigma else prior.pinned.sigma
        scales = prior.with_pinned(along_sigma(values, sigma)._replace(sigma=sigma))
        tau = scales.tau
        if prior.free.slab:
            scales = scales._replace(slab=values.slab + sigma * tau * self.cut)

        log_excess = position[GLOBALS:] - self.anchored * jnp.log(sigma * tau)
        raw = prior.raw(self.cut, scales) + jnp.exp(log_excess)
        head_density = log_half_cauchy(raw) - jnp.log(raw) + log_excess
        log_prior = prior.log_density(scales) + jnp.where(self._used, head_density, 0.0).sum()
        if prior.regularized:
            log_prior += prior.log_local_density(self.tail_local, scales).sum()
            log_prior += logs.slab - jnp.log(scales.slab)
        return scales, jnp.where(self._used, prior.effective(raw, scales), 0.0), log_prior

    def potential(self, position: Array) -> Array:
        scales, head_local, log_prior = self.decode(position)
        return -log_prior - self.likelihood.head_log_density(
            self.tail, self.tail_local, self.head, head_local, scales
        )
