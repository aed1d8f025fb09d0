"""Metropolis moves on the local scales, at fixed globals. Each costs one likelihood.

Proposals are made for λ, whose prior is C⁺(1) under every hierarchy.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax, random
from jaxtyping import Float, Int

from kit._model.hierarchy import Globals, Hierarchy, log_half_cauchy
from kit._model.likelihood import Cache, Likelihood
from kit._model.terms import Array
from kit._sampling.hints import Hints

REFRESH_SLOTS = 128  # scales that one refresh can exchange
REFRESH_REACH = 56  # a refresh looks at scales above the prior's 56th largest, old or new
BLOCK_SLOTS = 16  # scales that share one likelihood
MAX_BLOCKS = 40
SLAB_MEAN = 1.5  # of log(s / on) when a flip turns a scale on: wide enough for any effect
UNLIT_SWAP = 1e-6  # keeps the swap's weights positive when nothing is on


class Target(NamedTuple):
    """What stays fixed while the moves run."""

    likelihood: Likelihood
    prior: Hierarchy
    scales: Globals
    hints: Hints

    def on(self, index: Array) -> Array:
        """The λ above which these features count as on."""
        return self.hints.on[index] / self.scales.tau


class Walker(NamedTuple):
    local: Float[Array, " d"]
    cache: Cache
    log_likelihood: Array


class Proposal(NamedTuple):
    index: Int[Array, " b"]  # past the end for padding
    new: Float[Array, " b"]
    log_ratio: Array  # everything in the acceptance ratio but the likelihood


def metropolis(
    log_uniform: Array, target: Target, walker: Walker, proposal: Proposal
) -> tuple[Walker, Array]:
    index, new, log_ratio = proposal
    cache = target.likelihood.change(walker.cache, walker.local, index, new)
    log_likelihood = target.likelihood.log_density(cache, target.scales)
    accept = log_uniform < log_likelihood - walker.log_likelihood + log_ratio  # NaN rejects
    new, cache, log_likelihood = jax.tree.map(
        partial(jnp.where, accept),
        (new, cache, log_likelihood),
        (walker.local[index], walker.cache, walker.log_likelihood),
    )
    return Walker(walker.local.at[index].set(new, mode="drop"), cache, log_likelihood), accept


def refresh(key: Array, target: Target, walker: Walker, budget: Array) -> tuple[Walker, Array]:
    """Exchange middling scales with fresh draws from the prior; returns (accepted, tried) blocks.

    Which scales take part, and in which block, depends only on max(old, fresh). An exchange leaves
    that unchanged, so the proposal is symmetric and the likelihood ratio alone decides.
    """
    prior, scales, local = target.prior, target.scales, walker.local
    d = len(local)
    uniforms = random.uniform(key, (2 * d + MAX_BLOCKS,))
    upper_tail, priority, thresholds = jnp.split(uniforms, [d, 2 * d])
    reach = min(REFRESH_REACH / d, 1.0)
    eligible = (upper_tail < reach) | (local > prior.effective(_cauchy_isf(reach), scales))
    priority = jnp.where(eligible, priority, -1.0).astype(jnp.float32)
    _, index = lax.top_k(priority, min(REFRESH_SLOTS, d))

    fresh = _cauchy_isf(upper_tail[index])
    larger = jnp.maximum(prior.raw(local[index], scales), fresh) / target.on(index)
    takes_part = eligible[index] & (larger < target.hints.ceiling[index])
    # Roughly the variance that this exchange adds to the log likelihood; `on` is two errors.
    disturbance = (1 - 1 / (1 + 4 * larger**2)) ** 2
    cost = takes_part * (disturbance / budget).clip(1 / (BLOCK_SLOTS - 1), 1.0)
    block = jnp.where(takes_part, jnp.floor(jnp.cumsum(cost) - cost), -1).astype(int)
    fresh = prior.effective(fresh, scales)

    def exchange(which: Array, carry: tuple[Walker, Array]) -> tuple[Walker, Array]:
        walker, accepted = carry
        (members,) = jnp.nonzero(block == which, size=BLOCK_SLOTS, fill_value=-1)
        proposal = Proposal(jnp.where(members >= 0, index[members], d), fresh[members], 0.0)
        walker, accept = metropolis(jnp.log(thresholds[which]), target, walker, proposal)
        return walker, accepted + accept

    blocks = jnp.minimum(block.max() + 1, MAX_BLOCKS)
    walker, accepted = lax.fori_loop(0, blocks, exchange, (walker, 0))
    return walker, jnp.array([accepted, blocks])


def flip(uniforms: Array, target: Target, local: Array, index: Int[Array, " 2"]) -> Proposal:
    """Off goes to a heavy-tailed slab above `on`; on goes to the prior below it.

    Each is the other's reverse, so the ratio is prior over proposal, new against old.
    """
    on, old = target.on(index), target.prior.raw(local[index], target.scales)
    off_mass = 2 / jnp.pi * jnp.arctan(on)
    up, down = on * (1 - uniforms) ** -SLAB_MEAN, jnp.tan(jnp.pi / 2 * off_mass * (1 - uniforms))
    new = jnp.where(old < on, up, down)

    def log_weight(raw: Array) -> Array:  # both densities are of log λ
        slab = -jnp.log(SLAB_MEAN) - jnp.log(raw / on) / SLAB_MEAN
        return jnp.where(raw < on, jnp.log(off_mass), log_half_cauchy(raw) - slab)

    log_ratio = jnp.where(index < len(local), log_weight(new) - log_weight(old), 0.0).sum()
    return Proposal(index, target.prior.effective(new, target.scales), log_ratio)


def flip_one(uniforms: Array, target: Target, local: Array) -> Proposal:
    feature = _choose(uniforms[0], target.hints.feature_odds)
    return flip(uniforms[1:], target, local, jnp.array([feature, len(local)]))


def flip_pair(uniforms: Array, target: Target, local: Array) -> Proposal:
    """Two features at once: a pair without main effects gains nothing from either alone."""
    pair = target.hints.pairs[_choose(uniforms[0], target.hints.pair_odds)]
    return flip(uniforms[1:], target, local, pair)


def swap(uniforms: Array, target: Target, local: Array) -> Proposal:
    """Exchange the scales of two correlated features, one of them on.

    The chosen couple has the same weight afterwards, so only the weights' total enters the ratio.
    """
    twins, closeness = target.hints.twins, target.hints.closeness
    threshold = target.hints.typical_on / target.scales.tau

    def weights(features: Array) -> Array:
        return closeness * jnp.where((local[features] > threshold).any(1), 1.0, UNLIT_SWAP)

    before = weights(twins)
    index = twins[_choose(uniforms[0], jnp.cumsum(before))]
    i, j = index
    after = weights(jnp.where(twins == i, j, jnp.where(twins == j, i, twins)))
    return Proposal(index, local[index[::-1]], jnp.log(before.sum() / after.sum()))


def nudge(uniforms: Array, target: Target, local: Array) -> Proposal:
    """A symmetric step in log λ, for large scales that the head has no room for."""
    feature = _choose(uniforms[0], target.hints.on_odds)
    old = target.prior.raw(local[feature], target.scales)
    new = old * jnp.exp(4 * (uniforms[1] - 0.5))
    return Proposal(
        jnp.array([feature, len(local)]),
        jnp.full(2, target.prior.effective(new, target.scales)),
        log_half_cauchy(new) - log_half_cauchy(old),
    )


JUMPS = (flip_one, flip_pair, swap, nudge)  # in the order of `Hints.jumps`


def jump(key: Array, target: Target, walker: Walker) -> Walker:
    """Run each kind of jump as often as the hints say."""
    ends = jnp.cumsum(target.hints.jumps)

    def one(count: Array, walker: Walker) -> Walker:
        uniforms = random.uniform(random.fold_in(key, count), (4,))
        proposers = [partial(propose, target=target, local=walker.local) for propose in JUMPS]
        proposal = lax.switch((count >= ends).sum(), proposers, uniforms[1:])
        return metropolis(jnp.log(uniforms[0]), target, walker, proposal)[0]

    return lax.fori_loop(0, ends[-1], one, walker)


def _cauchy_isf(upper_tail: Array) -> Array:
    return 1 / jnp.tan(jnp.pi / 2 * upper_tail)


def _choose(uniform: Array, cumulative_weights: Array) -> Array:
    return jnp.searchsorted(cumulative_weights, uniform * cumulative_weights[-1]).astype(int)
