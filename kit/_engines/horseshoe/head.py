"""The coordinates in which NUTS moves the globals and the head: the k largest local scales.

The other scales, the tail, keep s/τ₁, so the likelihood's cache for them holds for the whole
trajectory. Head scales stay above the largest of the tail (the cut) and are ordered by feature,
so the move never changes which scales it moves, or how. That makes it an exact conditional update.
"""

import jax
import numpy as np
from jaxtyping import Float, Int

from kit._engines.horseshoe.target import Target
from kit._model.parameters import Globals, log_half_cauchy
from kit._model.scale_prior import ScalePrior
from kit._solvers.base import Cache
from kit._util.arrays import PADDING, Array, namespace
from kit._util.pytree import pytree


@pytree
class HeadSpace:
    """The coordinates that NUTS moves, and their density given the tail.

    The data fix the sizes of effects, σ·s, better than they fix σ. So the coordinates are the logs
    of σ, στ₁, ρ/σ, q/σ, the slab's excess over its bound, and each λ's excess over the cut, times
    στ₁ if it is `centred`, which suits a clear effect (Papaspiliopoulos et al., 2007). A slab's
    prior fixes ρ·slab² and q·slab², so those two are taken times its square, or they would hold it
    still. All of that is a shear of the plain logs.
    """

    tail: Cache
    tail_local: Float[Array, " d"]  # zero at the head
    head: Int[Array, " k"]  # the first column of each scale, padded
    cut: Array
    centred: Float[Array, " k"]

    def encode(self, prior: ScalePrior, scales: Globals, head_local: np.ndarray) -> np.ndarray:
        size, is_used = scales.sigma * scales.tau, self.head != PADDING
        sheared = scales.along_sigma(1 / scales.sigma).along_slab(1 / scales.slab)
        sheared = sheared.updated(sigma=scales.sigma, slab=scales.slab - size * self.cut)
        excess = prior.raw(head_local * is_used, scales) - prior.raw(self.cut, scales)
        excess = np.where(is_used, excess * size**self.centred, 1.0)
        return np.log(np.append([sheared[name] for name in prior.sampled], excess).clip(min=1e-300))

    def decode(self, target: Target, position: Array) -> tuple[Globals, Array, Array]:
        """The globals, the head's local scales, and the log prior density of `position`."""
        prior, xp, is_used = target.prior, namespace(position), self.head != PADDING
        count = len(prior.sampled)
        sheared = Globals(values=dict(zip(prior.sampled, xp.exp(position[:count]), strict=True)))
        sigma = prior.with_fixed(sheared).sigma
        scales = prior.with_fixed(sheared.along_sigma(sigma).updated(sigma=sigma))
        size, log_prior = sigma * scales.tau, 0.0
        if prior.regularized:
            slab = sheared.slab + size * self.cut
            scales = scales.along_slab(slab).updated(slab=slab)
            own = self.tail_local * target.shared.is_first
            log_prior = prior.log_local_density(own, scales).sum()
            log_prior += xp.log(sheared.slab / scales.slab)

        log_excess = position[count:] - self.centred * xp.log(size)
        raw = prior.raw(self.cut, scales) + xp.exp(log_excess)
        head_density = log_half_cauchy(raw) - xp.log(raw) + log_excess
        log_prior += prior.log_density(scales) + xp.where(is_used, head_density, 0.0).sum()
        return scales, xp.where(is_used, prior.effective(raw, scales), 0.0), log_prior

    def potential(self, target: Target, position: Array) -> tuple[Array, Array]:
        """The negative log posterior density, and its gradient."""

        def decoded(position: Array) -> tuple[tuple, Array]:
            scales, head_local, log_prior = self.decode(target, position)
            columns, new = target.shared.spread(self.head, head_local)
            return (scales, new, log_prior), columns

        (scales, new, log_prior), pull_back, columns = jax.vjp(decoded, position, has_aux=True)
        fit = target.likelihood.head_gradient(self.tail, self.tail_local, columns, new, scales)
        (gradient,) = pull_back((fit.by_scales, fit.by_head, np.float64(1)))
        return -fit.value - log_prior, -gradient
