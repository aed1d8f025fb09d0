"""A symmetric step in log λ, for large scales that the head has no room for."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.head_nuts import HeadNuts
from kit._mcmc.moves.metropolis import MoveState, Proposal, choose
from kit._model.parameters import log_half_cauchy
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Array
from kit._util.pytree import pytree


@pytree
class RandomWalk:
    count: Array
    cdf: Float[Array, " d"]

    @classmethod
    def tuned(cls, evidence: Evidence, head: HeadNuts) -> "RandomWalk":
        d, head_size = len(evidence.local), np.asarray(head.slots).sum()
        outside = evidence.is_persistent.sum() + config.SPARE_HEAD // 2 - head_size
        count = np.clip(outside, 0, config.MAX_WALKED) / config.SWEEPS_PER_WALK * (head_size < d)
        return cls(
            count=np.float64(count), cdf=np.cumsum(evidence.history.inclusion_rate + 0.01 / d)
        )

    def propose(self, uniforms: Array, prior: ScalePrior, state: MoveState) -> Proposal:
        index = choose(uniforms[0], self.cdf)[None]
        old = prior.raw(state.local[index], state.scales)
        new = old * jnp.exp(config.WALK_WIDTH * (uniforms[1] - 0.5))
        log_ratio = (log_half_cauchy(new) - log_half_cauchy(old)).sum()
        return Proposal(state.scales, index, prior.effective(new, state.scales), log_ratio)
