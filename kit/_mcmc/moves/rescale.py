"""A symmetric step in log σ and log στ₁ that holds the sizes of the persistent features' effects.

τ₁ and the number of middling scales pin each other down, so they mix as fast as they alternate.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.head_nuts import HeadNuts
from kit._mcmc.moves.metropolis import MoveState, Proposal
from kit._mcmc.target import Target
from kit._model.parameters import Globals
from kit._util.arrays import PADDING, Array, put
from kit._util.pytree import pytree


@pytree
class Rescale:
    count: Array
    widths: Float[Array, " 2"]
    held: Int[Array, " b"]  # padded

    @classmethod
    def tuned(cls, evidence: Evidence, head: HeadNuts) -> "Rescale":
        variances = dict(zip(evidence.prior.sampled, head.inverse_mass, strict=False))
        sds = np.sqrt([variances.get(name, 0.0) for name in ("sigma", "tau1")])
        return cls(
            count=np.float64(config.RESCALES * sds.any()),
            widths=config.RESCALE_WIDTH * sds,
            held=evidence.largest_persistent(config.BLOCK_SLOTS),
        )

    def propose(self, uniforms: Array, target: Target, state: MoveState) -> Proposal:
        """In the logs of all scales this is a translation, so there is no Jacobian."""
        prior, old, local, index = target.prior, state.scales, state.local, self.held
        sigma_step, size_step = jnp.exp(self.widths * (2 * uniforms[:2] - 1))
        size_step = size_step if "tau1" in prior.sampled else sigma_step
        scales = old.along_sigma(sigma_step)
        scales = prior.with_fixed(scales.updated(tau1=scales.tau * size_step))
        new = local[index] / size_step

        def log_prior(scales: Globals, moved: Array) -> Array:
            own = prior.log_local_density(moved, scales) + jnp.log(moved)
            total = prior.log_density(scales) + jnp.where(index != PADDING, own, 0.0).sum()
            if prior.regularized:  # the other scales' density moves with their bound
                others = put(local * target.shared.is_first, index, 0.0)
                total += prior.log_local_density(others, scales).sum()
            return total

        log_ratio = log_prior(scales, new) - log_prior(old, local[index])
        return Proposal(scales=scales, changed=index, new=new, log_ratio=log_ratio)
