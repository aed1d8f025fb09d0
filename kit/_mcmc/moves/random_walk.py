"""A symmetric step in log λ, for large scales that the head has no room for."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.head_nuts import HeadNuts
from kit._mcmc.moves.metropolis import MoveState, Proposal, choose, cumulative
from kit._mcmc.target import Target
from kit._model.parameters import log_half_cauchy
from kit._util.arrays import Array
from kit._util.pytree import pytree


@pytree
class RandomWalk:
    count: Array
    cdf: Float[Array, " d"]

    @classmethod
    def tuned(cls, evidence: Evidence, head: HeadNuts) -> "RandomWalk":
        d, head_size = evidence.shared.is_first.sum(), head.size
        outside = evidence.is_persistent.sum() + config.SPARE_HEAD // 2 - head_size
        count = np.clip(outside, 0, config.MAX_WALKED) / config.SWEEPS_PER_WALK * (head_size < d)
        return cls(
            count=np.float64(count),
            cdf=cumulative(evidence.history.inclusion_rate + 0.01 / d * evidence.shared.is_first),
        )

    def propose(self, uniforms: Array, target: Target, state: MoveState) -> Proposal:
        prior, index = target.prior, choose(uniforms[0], self.cdf)[None]
        old = prior.raw(state.local[index], state.scales)
        new = old * jnp.exp(config.WALK_WIDTH * (uniforms[1] - 0.5))
        log_ratio = (log_half_cauchy(new) - log_half_cauchy(old)).sum()
        return Proposal(
            scales=state.scales,
            changed=index,
            new=prior.effective(new, state.scales),
            log_ratio=log_ratio,
        )
