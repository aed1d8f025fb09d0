"""Exchanging the scales of two correlated features, one of them on."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.metropolis import MoveState, Proposal, choose
from kit._mcmc.target import Target
from kit._search.scores import Scorer, largest
from kit._util.arrays import Array, chunks, padded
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
        history = evidence.history
        hubs = largest(history.flip_weight + history.inclusion_rate, config.SWAP_HUBS)
        near, correlation = _nearest(evidence.scorer, hubs)
        weights, width = correlation.ravel() ** config.SWAP_POWER + 1e-12, near.shape[1]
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


def _nearest(
    scorer: Scorer, hubs: Int[np.ndarray, " h"]
) -> tuple[Int[np.ndarray, "h w"], Float[np.ndarray, "h w"]]:
    """Each hub's most correlated columns, and the sizes of the correlations."""
    features, norms = scorer.problem.rows.features, np.sqrt(scorer.information)
    vectors, index = features[hubs] * scorer.problem.observed.precision, np.arange(len(features))
    near, sizes = np.zeros((len(hubs), 0), int), np.zeros((len(hubs), 0))
    for chunk in chunks(len(features), 8 * len(hubs)):  # small, since every chain does this
        own = np.abs(features.project(vectors, chunk)) / norms[chunk] / norms[hubs, None]
        own[hubs[:, None] == index[chunk]] = 0.0
        near = np.hstack([near, np.broadcast_to(index[chunk], own.shape)])
        sizes = np.hstack([sizes, own])
        best = np.stack([largest(row, config.SWAPS_PER_HUB) for row in sizes])
        near, sizes = np.take_along_axis(near, best, 1), np.take_along_axis(sizes, best, 1)
    return near, sizes
