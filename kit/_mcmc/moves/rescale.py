"""A symmetric step in log σ and log στ₁ that holds the sizes of the persistent features' effects.

τ₁ and the number of middling scales pin each other down, so they mix as fast as they alternate.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.head import GLOBALS
from kit._mcmc.moves.head_nuts import HeadNuts
from kit._mcmc.moves.metropolis import MoveState, Proposal
from kit._model.parameters import Globals, along_sigma
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Array
from kit._util.pytree import pytree


@pytree
class Rescale:
    count: Array
    widths: Float[Array, " 2"]
    held: Int[Array, " b"]  # padded with d

    @classmethod
    def tuned(cls, evidence: Evidence, head: HeadNuts) -> "Rescale":
        free, variances = evidence.prior.free, Globals(*np.asarray(head.inverse_mass)[:GLOBALS])
        return cls(
            count=np.float64(config.RESCALES * (free.sigma or free.tau)),
            widths=config.RESCALE_WIDTH * np.sqrt([variances.sigma, variances.tau]),
            held=evidence.largest_persistent(config.BLOCK_SLOTS),
        )

    def propose(self, uniforms: Array, prior: ScalePrior, state: MoveState) -> Proposal:
        """In the logs of all scales this is a translation, so there is no Jacobian."""
        old, local, index = state.scales, state.local, self.held
        sigma_step, size_step = jnp.exp(self.widths * (2 * uniforms[:2] - 1))
        size_step = size_step if prior.free.tau else sigma_step
        scales = along_sigma(old, sigma_step)
        scales = prior.with_pinned(scales._replace(tau=scales.tau * size_step))
        scales = Globals(*(jnp.asarray(each, jnp.float64) for each in scales))
        new = local[index] / size_step

        def log_prior(scales: Globals, moved: Array) -> Array:
            own = prior.log_local_density(moved, scales) + jnp.log(moved)
            total = prior.log_density(scales) + jnp.where(index < len(local), own, 0.0).sum()
            if prior.regularized:  # the other scales' density moves with their bound
                others = local.at[index].set(0.0, mode="drop")
                total += prior.log_local_density(others, scales).sum()
            return total

        return Proposal(scales, index, new, log_prior(scales, new) - log_prior(old, local[index]))
