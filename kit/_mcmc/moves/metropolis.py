"""The Metropolis-Hastings step of the local moves. Each costs one likelihood, whatever D is.

Local scales are proposed as λ, whose prior is C⁺(1) under every prior that has them. A scale that
several columns share goes by the first of them.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from kit._mcmc.point import Point
from kit._mcmc.target import Sweep, Target
from kit._model.features import padded_columns
from kit._model.parameters import Globals
from kit._solvers.base import Cache
from kit._util.arrays import PADDING, Array, padded, put
from kit._util.pytree import pytree


@pytree
class MoveState:
    """Its cache is a copy, so that the moves' rounding errors end with them."""

    scales: Globals
    local: Float[Array, " d"]
    cache: Cache
    log_likelihood: Array
    memo: Any  # it outlives a rejection

    @classmethod
    def at(cls, sweep: Sweep, point: Point) -> "MoveState":
        """With a likelihood of 0, so that a proposal of no change is accepted, and supplies it."""
        return cls(
            scales=point.scales,
            local=sweep.padded(point.local),
            cache=point.cache(sweep.host.likelihood),
            log_likelihood=np.float64(-np.inf),
            memo=sweep.memo,
        )


@pytree
class Proposal:
    changed: Int[Array, " b"]  # padded
    new: Float[Array, " b"]
    log_ratio: Array  # everything in the acceptance ratio but the likelihood

    def padded(self, size: int) -> "Proposal":
        spare = (0, size - len(self.changed))
        changed = jnp.pad(self.changed, spare, constant_values=PADDING)
        return replace(self, changed=changed, new=jnp.pad(self.new, spare))

    def of_columns(self, target: Target) -> "Proposal":
        changed, new = target.shared.spread(self.changed, self.new)
        return replace(self, changed=changed, new=new)


def metropolis(
    uniform: Array, target: Target, state: MoveState, proposal: Proposal
) -> tuple[MoveState, Array]:
    """Also returns whether the proposal was accepted."""
    proposal = proposal.of_columns(target)
    cache = target.likelihood.change(state.cache, state.local, proposal.changed, proposal.new)
    value, memo = target.likelihood.log_density(cache, state.scales, state.memo)
    accept = jnp.log(uniform) < value - state.log_likelihood + proposal.log_ratio  # NaN rejects
    return replace(select(accept, state, proposal, cache, value), memo=memo), accept


def select(
    accept: Array, state: MoveState, proposal: Proposal, cache: Cache, log_likelihood: Array
) -> MoveState:
    """The proposal's state or the old one, without a pass over all the local scales."""
    either = partial(jax.tree.map, partial(jnp.where, accept))
    kept = either(proposal.new, state.local[proposal.changed])
    return MoveState(
        scales=state.scales,
        local=put(state.local, proposal.changed, kept),
        cache=either(cache, state.cache),
        log_likelihood=either(log_likelihood, state.log_likelihood),
        memo=state.memo,
    )


def cumulative(weights: Float[np.ndarray, " d"]) -> Float[np.ndarray, " padded"]:
    return padded(weights, padded_columns(len(weights))).cumsum()


def choose(uniform: Array, cumulative_weights: Array) -> Array:
    return (cumulative_weights <= uniform * cumulative_weights[-1]).sum()
