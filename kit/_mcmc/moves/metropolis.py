"""The Metropolis-Hastings step of the local moves. Each costs one likelihood, whatever D is.

Local scales are proposed as λ, whose prior is C⁺(1) under every prior that has them.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from kit._mcmc.point import Point
from kit._model.parameters import Globals
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Array
from kit._solvers.base import Cache, Density
from kit._solvers.gram_cache import GramCache
from kit._util.pytree import pytree


@pytree
class Target:
    """The density that a move keeps."""

    likelihood: Density
    prior: ScalePrior


@pytree
class MoveState:
    """Its cache is a copy, so that the moves' rounding errors end with them."""

    scales: Globals
    local: Float[Array, " d"]
    cache: Cache
    log_likelihood: Array
    gram_cache: GramCache | None = None  # of a surrogate; it outlives a rejection

    @classmethod
    def at(cls, point: Point, likelihood: Density, gram_cache: GramCache | None) -> "MoveState":
        cache = point.cache(likelihood)
        value, gram_cache = _log_density(likelihood, cache, point.scales, gram_cache)
        return cls(
            scales=point.scales,
            local=point.local,
            cache=cache,
            log_likelihood=value,
            gram_cache=gram_cache,
        )


class Proposal(NamedTuple):
    scales: Globals
    changed: Int[Array, " b"]  # past the end for padding
    new: Float[Array, " b"]
    log_ratio: Array  # everything in the acceptance ratio but the likelihood

    def padded(self, size: int, d: int) -> "Proposal":
        spare = (0, size - len(self.changed))
        changed = jnp.pad(self.changed, spare, constant_values=d)
        return self._replace(changed=changed, new=jnp.pad(self.new, spare))


def metropolis(
    uniform: Array, target: Target, state: MoveState, proposal: Proposal
) -> tuple[MoveState, Array]:
    """Also returns whether the proposal was accepted."""
    cache = target.likelihood.change(state.cache, state.local, proposal.changed, proposal.new)
    value, gram_cache = _log_density(target.likelihood, cache, proposal.scales, state.gram_cache)
    accept = jnp.log(uniform) < value - state.log_likelihood + proposal.log_ratio  # NaN rejects
    return replace(select(accept, state, proposal, cache, value), gram_cache=gram_cache), accept


def select(
    accept: Array, state: MoveState, proposal: Proposal, cache: Cache, log_likelihood: Array
) -> MoveState:
    """The proposal's state or the old one, without a pass over all the local scales."""
    either = partial(jax.tree.map, partial(jnp.where, accept))
    kept = either(proposal.new, state.local[proposal.changed])
    return MoveState(
        scales=either(proposal.scales, state.scales),
        local=state.local.at[proposal.changed].set(kept, mode="drop"),
        cache=either(cache, state.cache),
        log_likelihood=either(log_likelihood, state.log_likelihood),
    )


def choose(uniform: Array, cumulative_weights: Array) -> Array:
    return jnp.searchsorted(cumulative_weights, uniform * cumulative_weights[-1]).astype(int)


def _log_density(
    likelihood: Any, cache: Cache, scales: Globals, gram_cache: GramCache | None
) -> tuple[Array, GramCache | None]:
    if gram_cache is None:
        return likelihood.log_density(cache, scales), None
    return likelihood.with_cache(gram_cache).evaluate(cache, scales)
