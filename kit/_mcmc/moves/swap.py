"""Exchanging the scales of two correlated features, one of them on."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.metropolis import MoveState, Proposal, choose
from kit._mcmc.target import Target
from kit._search.scores import largest
from kit._util.arrays import Array, padded
from kit._util.pytree import pytree


@pytree
class Swap:
    count: Array
    pairs: Int[Array, "t 2"]
    weights: Float[Array, " t"]
    threshold: Array  # one for all features, so that an exchange leaves one of the two on

    @classmethod
    def tuned(cls, evidence: Evidence) -> "Swap":
        """The nearest columns to each important one."""
        scorer, history = evidence.scorer, evidence.history
        features, precision = scorer.problem.rows.features, scorer.problem.observed.precision
        norms = np.sqrt(scorer.information)
        hubs = largest(history.flip_weight + history.inclusion_rate, config.SWAP_HUBS)
        correlation = np.abs(features.project(features[hubs] * precision))
        correlation /= norms
        correlation /= norms[hubs, None]
        correlation[np.arange(len(hubs)), hubs] = 0.0
        width = min(config.SWAPS_PER_HUB, len(features))
        near = np.stack([largest(row, width) for row in correlation])
        weights = np.take_along_axis(correlation, near, 1).ravel() ** config.SWAP_POWER + 1e-12
        pairs = evidence.shared.start[np.stack([np.repeat(hubs, width), near.ravel()])]
        weights *= pairs[0] != pairs[1]
        copies = weights @ history.inclusion_rate[pairs[0]]
        room = config.SWAP_HUBS * config.SWAPS_PER_HUB
        return cls(
            count=np.float64(min(config.MAX_SWAPS, config.SWAPS_PER_COPY * copies)),
            pairs=padded(pairs, room).T.copy(),
            weights=padded(weights, room),
            threshold=np.median(evidence.threshold),
        )

    def propose(self, uniforms: Array, target: Target, state: MoveState) -> Proposal:
        """The chosen pair keeps its weight, so only the weights' total enters the ratio."""
        pairs, local, threshold = self.pairs, state.local, self.threshold / state.scales.tau

        def weights(features: Array) -> Array:
            is_on = (local[features] > threshold).any(1)
            return self.weights * jnp.where(is_on, 1.0, config.OFF_SWAP_WEIGHT)

        before = weights(pairs)
        index = pairs[choose(uniforms[0], jnp.cumsum(before))]
        i, j = index
        after = weights(jnp.where(pairs == i, j, jnp.where(pairs == j, i, pairs)))
        log_ratio = jnp.log(before.sum() / after.sum())
        return Proposal(changed=index, new=local[index[::-1]], log_ratio=log_ratio)
