"""Metropolis moves. Each proposal costs one likelihood, whatever the number of features.

Each is reversible, as the screened sweep needs. Local scales are proposed as λ, whose prior is
C⁺(1) under every hierarchy.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax, random
from jaxtyping import Float, Int

from kit._model.hierarchy import Hierarchy
from kit._model.likelihood import Cache, Density
from kit._model.parameters import Globals, along_sigma, log_half_cauchy
from kit._model.terms import Array
from kit._sampling.hints import BLOCK_SLOTS, Hints
from kit._sampling.memo import Memo

REFRESH_SLOTS = 128  # scales that one refresh can exchange
REFRESH_REACH = 56  # a refresh looks at scales above the prior's 56th largest, old or new
RESCALE_WIDTH = 3.0  # conditional sds; about the best for a random walk in two dimensions
MAX_BLOCKS = 40
SLAB_MEAN = 1.5  # of log(s / on) when a flip turns a scale on: wide enough for any effect
UNLIT_SWAP = 1e-6  # keeps the swap's weights positive when nothing is on


class Target(NamedTuple):
    """What stays fixed while the moves run."""

    likelihood: Density
    prior: Hierarchy
    hints: Hints


class Walker(NamedTuple):
    scales: Globals
    local: Float[Array, " d"]
    cache: Cache
    log_likelihood: Array
    memo: Memo | None = None  # of a screen; it outlives a rejection


class Proposal(NamedTuple):
    scales: Globals
    index: Int[Array, " b"]  # past the end for padding
    new: Float[Array, " b"]
    log_ratio: Array  # everything in the acceptance ratio but the likelihood


def weigh(likelihood: Any, cache: Cache, scales: Globals, memo: Memo | None) -> tuple[Array, Any]:
    """The log density, and the memo afterwards."""
    if memo is None:
        return likelihood.log_density(cache, scales), None
    return likelihood.recalling(memo).weigh(cache, scales)


def metropolis(
    uniform: Array, target: Target, walker: Walker, proposal: Proposal
) -> tuple[Walker, Array]:
    scales, index, new, log_ratio = proposal
    cache = target.likelihood.change(walker.cache, walker.local, index, new)
    log_likelihood, memo = weigh(target.likelihood, cache, scales, walker.memo)
    accept = jnp.log(uniform) < log_likelihood - walker.log_likelihood + log_ratio  # NaN rejects
    after = settle(accept, walker, index, Walker(scales, new, cache, log_likelihood))
    return after._replace(memo=memo), accept


def settle(accept: Array, walker: Walker, index: Array, proposed: Walker) -> Walker:
    """`proposed.local` holds only the scales at `index`."""
    before = walker._replace(local=walker.local[index], memo=None)
    after = jax.tree.map(partial(jnp.where, accept), proposed, before)
    return after._replace(local=walker.local.at[index].set(after.local, mode="drop"))


def refresh(key: Array, target: Target, walker: Walker, budget: Array) -> tuple[Walker, Array]:
    """Exchange middling scales with fresh draws from the prior, block by block.

    Also returns how many blocks were accepted, and how many tried.

    Which scales take part, and in which block, depends only on max(old, fresh). An exchange leaves
    that unchanged, so the proposal is symmetric and the likelihood ratio alone decides.
    """
    prior, scales, local = target.prior, walker.scales, walker.local
    d = len(local)
    uniforms = random.uniform(key, (2 * d + MAX_BLOCKS + 1,))
    upper_tail, priority, spare = jnp.split(uniforms, [d, 2 * d])
    reach = min(REFRESH_REACH / d, 1.0)
    eligible = (upper_tail < reach) | (local > prior.effective(_cauchy_isf(reach), scales))
    priority = jnp.where(eligible, priority, -1.0).astype(jnp.float32)
    index = lax.top_k(priority, min(REFRESH_SLOTS, d))[1].astype(int)

    fresh = _cauchy_isf(upper_tail[index])
    larger = (
        jnp.maximum(prior.raw(local[index], scales), fresh) * scales.tau / target.hints.on[index]
    )
    takes_part = eligible[index] & (larger < target.hints.ceiling[index])
    # Roughly the variance that this exchange adds to the log likelihood; `on` is two errors.
    disturbance = (1 - 1 / (1 + 4 * larger**2)) ** 2
    cost = takes_part * (disturbance / budget).clip(1 / (BLOCK_SLOTS - 1), 1.0)
    block = jnp.where(takes_part, jnp.floor(jnp.cumsum(cost) - cost), -1).astype(int)
    fresh = prior.effective(fresh, scales)

    blocks = jnp.minimum(block.max() + 1, MAX_BLOCKS)

    def step(count: Array, carry: tuple[Walker, Array]) -> tuple[Walker, Array]:
        which = jnp.where(spare[-1] < 0.5, count, blocks - 1 - count)  # either way: reversible
        (at,) = jnp.nonzero(block == which, size=BLOCK_SLOTS, fill_value=-1)
        proposal = Proposal(scales, jnp.where(at >= 0, index[at], d), fresh[at], jnp.zeros(()))
        walker, accept = metropolis(spare[which], target, carry[0], proposal)
        return walker, carry[1] + accept

    walker, accepted = lax.fori_loop(0, blocks, step, (walker, 0))
    return walker, jnp.array([accepted, blocks])


def rescale(uniforms: Array, target: Target, walker: Walker) -> Proposal:
    """A symmetric step in log σ and log στ₁ that holds the sizes of the steady features' effects.

    τ₁ and the number of middling scales pin each other down, so they mix as fast as they
    alternate. In the logs of all scales this is a translation, so there is no Jacobian.
    """
    prior, old, local, index = target.prior, walker.scales, walker.local, target.hints.steady
    free, is_real = prior.free, index < len(local)
    inverse_mass = Globals(*target.hints.global_inverse_mass)
    widths = RESCALE_WIDTH * jnp.sqrt(jnp.array([inverse_mass.sigma, inverse_mass.tau]))
    sigma_step, size_step = jnp.exp(widths * (2 * uniforms[:2] - 1))
    size_step = size_step if free.tau else sigma_step
    scales = along_sigma(old, sigma_step)
    scales = prior.with_pinned(scales._replace(tau=scales.tau * size_step))
    scales = Globals(*(jnp.asarray(each, old.sigma.dtype) for each in scales))
    new = local[index] / size_step

    def log_prior(scales: Globals, moved: Array) -> Array:
        own = prior.log_local_density(moved, scales) + jnp.log(moved)
        total = prior.log_density(scales) + jnp.where(is_real, own, 0.0).sum()
        if prior.regularized:  # the other scales' density moves with their bound
            total += prior.log_local_density(local.at[index].set(0.0, mode="drop"), scales).sum()
        return total

    return Proposal(scales, index, new, log_prior(scales, new) - log_prior(old, local[index]))


def flip_at(
    uniforms: Array, prior: Hierarchy, walker: Walker, index: Array, on: Array, slab_mean: float
) -> Proposal:
    """Off goes to a heavy-tailed slab above λ = `on`; on goes to the prior below it.

    Each is the other's reverse, so the ratio is prior over proposal, new against old.
    """
    scales, local = walker.scales, walker.local
    old, off_mass = prior.raw(local[index], scales), 2 / jnp.pi * jnp.arctan(on)
    up, down = on * (1 - uniforms) ** -slab_mean, jnp.tan(jnp.pi / 2 * off_mass * (1 - uniforms))
    new = jnp.where(old < on, up, down)

    def log_weight(raw: Array) -> Array:  # both densities are of log λ
        slab = -jnp.log(slab_mean) - jnp.log(raw / on) / slab_mean
        return jnp.where(raw < on, jnp.log(off_mass), log_half_cauchy(raw) - slab)

    log_ratio = jnp.where(index < len(local), log_weight(new) - log_weight(old), 0.0).sum()
    return Proposal(scales, index, prior.effective(new, scales), log_ratio)


def flip(uniforms: Array, target: Target, walker: Walker, index: Int[Array, " 2"]) -> Proposal:
    on = target.hints.on[index] / walker.scales.tau
    return flip_at(uniforms, target.prior, walker, index, on, SLAB_MEAN)


def flip_one(uniforms: Array, target: Target, walker: Walker) -> Proposal:
    feature = choose(uniforms[0], target.hints.feature_odds)
    return flip(uniforms[1:], target, walker, jnp.array([feature, len(walker.local)]))


def flip_pair(uniforms: Array, target: Target, walker: Walker) -> Proposal:
    """Two features at once: a pair without main effects gains nothing from either alone."""
    pair = target.hints.pairs[choose(uniforms[0], target.hints.pair_odds)]
    return flip(uniforms[1:], target, walker, pair)


def swap(uniforms: Array, target: Target, walker: Walker) -> Proposal:
    """Exchange the scales of two correlated features, one of them on.

    The chosen couple has the same weight afterwards, so only the weights' total enters the ratio.
    """
    twins, closeness = target.hints.twins, target.hints.closeness
    local, threshold = walker.local, target.hints.typical_on / walker.scales.tau

    def weights(features: Array) -> Array:
        return closeness * jnp.where((local[features] > threshold).any(1), 1.0, UNLIT_SWAP)

    before = weights(twins)
    index = twins[choose(uniforms[0], jnp.cumsum(before))]
    i, j = index
    after = weights(jnp.where(twins == i, j, jnp.where(twins == j, i, twins)))
    return Proposal(walker.scales, index, local[index[::-1]], jnp.log(before.sum() / after.sum()))


def nudge(uniforms: Array, target: Target, walker: Walker) -> Proposal:
    """A symmetric step in log λ, for large scales that the head has no room for."""
    feature = choose(uniforms[0], target.hints.on_odds)
    old = target.prior.raw(walker.local[feature], walker.scales)
    new = old * jnp.exp(4 * (uniforms[1] - 0.5))
    return Proposal(
        walker.scales,
        jnp.array([feature, len(walker.local)]),
        jnp.full(2, target.prior.effective(new, walker.scales)),
        log_half_cauchy(new) - log_half_cauchy(old),
    )


JUMPS = (flip_one, flip_pair, swap, nudge, rescale)  # in the order of `Hints.jumps`


def jump(key: Array, target: Target, walker: Walker) -> Walker:
    """Make jumps of randomly chosen kinds, on average as many of each as the hints say."""
    ends = jnp.cumsum(target.hints.jumps)

    def padded(propose: Callable, uniforms: Array, walker: Walker) -> Proposal:
        scales, index, new, log_ratio = propose(uniforms, target, walker)
        spare = (0, BLOCK_SLOTS - len(index))
        index = jnp.pad(index, spare, constant_values=len(walker.local))
        return Proposal(scales, index, jnp.pad(new, spare), log_ratio)

    def one(count: Array, walker: Walker) -> Walker:
        uniforms = random.uniform(random.fold_in(key, count), (5,))
        proposers = [partial(padded, propose, uniforms[2:], walker) for propose in JUMPS]
        proposal = lax.switch((uniforms[1] * ends[-1] >= ends).sum(), proposers)
        return metropolis(uniforms[0], target, walker, proposal)[0]

    return lax.fori_loop(0, jnp.ceil(ends[-1]).astype(int), one, walker)


def _cauchy_isf(upper_tail: Array) -> Array:
    return 1 / jnp.tan(jnp.pi / 2 * upper_tail)


def choose(uniform: Array, cumulative_weights: Array) -> Array:
    return jnp.searchsorted(cumulative_weights, uniform * cumulative_weights[-1]).astype(int)
