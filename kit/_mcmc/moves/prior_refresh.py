"""Exchanging middling scales with fresh draws from the prior, block by block."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jaxtyping import Float

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence, Progress
from kit._mcmc.moves.metropolis import MoveState, Proposal, Target, metropolis
from kit._model.terms import Array
from kit._util.pytree import pytree


@pytree
class PriorRefresh:
    """Which scales take part, and in which block, depends only on max(old, fresh). An exchange
    leaves that unchanged, so the proposal is symmetric and the likelihood ratio alone decides."""

    threshold: Float[Array, " d"]
    ceiling: Float[Array, " d"]  # it leaves alone scales above this many thresholds
    budget: Array  # the variance that one block may add to the log likelihood

    @classmethod
    def tuned(cls, evidence: Evidence, earlier: "PriorRefresh | None") -> "PriorRefresh":
        return cls(
            threshold=evidence.threshold,
            ceiling=np.where(evidence.is_persistent, config.PERSISTENT_CEILING, config.CEILING),
            budget=np.float64(1.0) if earlier is None else earlier.budget,
        )

    def adapted(self, accepted: int, tried: int, progress: Progress) -> "PriorRefresh":
        if not tried:
            return self
        budget = progress.adapted(float(self.budget), accepted / tried, config.REFRESH_ACCEPTANCE)
        return replace(self, budget=budget.clip(*config.BUDGET_RANGE))

    def apply(self, key: Array, target: Target, state: MoveState) -> tuple[MoveState, Array]:
        """Also returns how many blocks were accepted, and how many tried."""
        prior, scales, local = target.prior, state.scales, state.local
        d = len(local)
        uniforms = random.uniform(key, (2 * d + config.MAX_BLOCKS + 1,))
        upper_tail, priority, spare = jnp.split(uniforms, [d, 2 * d])
        reach = min(config.REFRESH_REACH / d, 1.0)
        eligible = (upper_tail < reach) | (local > prior.effective(_cauchy_isf(reach), scales))
        priority = jnp.where(eligible, priority, -1.0).astype(jnp.float32)
        index = lax.top_k(priority, min(config.REFRESH_SLOTS, d))[1].astype(int)

        fresh = _cauchy_isf(upper_tail[index])
        larger = (
            jnp.maximum(prior.raw(local[index], scales), fresh) * scales.tau / self.threshold[index]
        )
        takes_part = eligible[index] & (larger < self.ceiling[index])
        # Roughly the variance that this exchange adds to the log likelihood.
        disturbance = (1 - 1 / (1 + (config.THRESHOLD_Z * larger) ** 2)) ** 2
        cost = takes_part * (disturbance / self.budget).clip(1 / (config.BLOCK_SLOTS - 1), 1.0)
        block = jnp.where(takes_part, jnp.floor(jnp.cumsum(cost) - cost), -1).astype(int)
        fresh, blocks = (
            prior.effective(fresh, scales),
            jnp.minimum(block.max() + 1, config.MAX_BLOCKS),
        )

        def step(count: Array, carry: tuple[MoveState, Array]) -> tuple[MoveState, Array]:
            which = jnp.where(spare[-1] < 0.5, count, blocks - 1 - count)  # either way: reversible
            (at,) = jnp.nonzero(block == which, size=config.BLOCK_SLOTS, fill_value=-1)
            proposal = Proposal(scales, jnp.where(at >= 0, index[at], d), fresh[at], jnp.zeros(()))
            state, accept = metropolis(spare[which], target, carry[0], proposal)
            return state, carry[1] + accept

        state, accepted = lax.fori_loop(0, blocks, step, (state, 0))
        return state, jnp.array([accepted, blocks])


def _cauchy_isf(upper_tail: Array) -> Array:
    return 1 / jnp.tan(jnp.pi / 2 * upper_tail)
