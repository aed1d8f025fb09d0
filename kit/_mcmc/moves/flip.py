"""Switching one feature, or both features of a pair, between off and on."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.metropolis import MoveState, Proposal, choose, cumulative
from kit._mcmc.target import Target
from kit._model.parameters import log_half_cauchy
from kit._model.scale_prior import ScalePrior
from kit._search.scores import largest
from kit._util.arrays import PADDING, Array, padded
from kit._util.pytree import pytree


def flip_at(
    uniforms: Array, prior: ScalePrior, state: MoveState, index: Array, on: Array, log_mean: float
) -> Proposal:
    """Off goes to a Pareto draw above λ = `on`; on goes to the prior below it.

    Each is the other's reverse, so the ratio is prior over proposal, new against old.
    """
    scales, local = state.scales, state.local
    old, off_mass = prior.raw(local[index], scales), 2 / jnp.pi * jnp.arctan(on)
    up, down = on * (1 - uniforms) ** -log_mean, jnp.tan(jnp.pi / 2 * off_mass * (1 - uniforms))
    new = jnp.where(old < on, up, down)

    def log_weight(raw: Array) -> Array:  # both densities are of log λ
        birth = -jnp.log(log_mean) - jnp.log(raw / on) / log_mean
        return jnp.where(raw < on, jnp.log(off_mass), log_half_cauchy(raw) - birth)

    log_ratio = jnp.where(index != PADDING, log_weight(new) - log_weight(old), 0.0).sum()
    return Proposal(changed=index, new=prior.effective(new, scales), log_ratio=log_ratio)


@pytree
class Flip:
    count: Array
    cdf: Float[Array, " d"]
    threshold: Float[Array, " d"]

    @classmethod
    def tuned(cls, evidence: Evidence) -> "Flip":
        weight, even = evidence.history.flip_weight, evidence.shared.is_first
        share = config.EVEN_SHARE
        cdf = cumulative((1 - share) * weight / weight.sum() + share * even / even.sum())
        threshold = padded(evidence.threshold, len(cdf))
        return cls(count=np.float64(config.FLIPS), cdf=cdf, threshold=threshold)

    def propose(self, uniforms: Array, target: Target, state: MoveState) -> Proposal:
        index = choose(uniforms[0], self.cdf)[None]
        on = self.threshold[index] / state.scales.tau
        return flip_at(uniforms[1:2], target.prior, state, index, on, config.BIRTH_LOG_MEAN)


@pytree
class PairFlip:
    """A pair without main effects gains nothing from either feature alone."""

    count: Array
    pairs: Int[Array, "p 2"]
    cdf: Float[Array, " p"]
    threshold: Float[Array, "p 2"]

    @classmethod
    def tuned(cls, evidence: Evidence) -> "PairFlip":
        candidates, slots = evidence.candidate_pairs, config.PAIR_SLOTS
        pairs, weight = np.zeros((slots, 2), int), np.ones(slots)
        if candidates.size:
            z = evidence.scorer.terms(evidence.residual, candidates)
            ends = evidence.shared.start[candidates.factors]
            # A pair that is on has left no residual, but it needs this move to switch off and back.
            both_on = evidence.history.inclusion_rate[ends].prod(1)
            weight = np.exp((z**2 - z.max() ** 2) / 2) + both_on
            best = np.resize(largest(weight, slots), slots)
            pairs, weight = ends[best], weight[best] + config.LEAST_PAIR_WEIGHT
        return cls(
            count=np.float64(config.PAIR_FLIPS * (candidates.size > 0)),
            pairs=pairs,
            cdf=np.cumsum(weight),
            threshold=evidence.threshold[pairs],
        )

    def propose(self, uniforms: Array, target: Target, state: MoveState) -> Proposal:
        at = choose(uniforms[0], self.cdf)
        on = self.threshold[at] / state.scales.tau
        return flip_at(uniforms[1:], target.prior, state, self.pairs[at], on, config.BIRTH_LOG_MEAN)
