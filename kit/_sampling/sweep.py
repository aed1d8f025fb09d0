"""One sweep of the sampler, compiled once for each shape of problem."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax, random
from jaxtyping import Float, Int

from kit._model.hierarchy import Globals, Hierarchy
from kit._model.likelihood import Cache, Likelihood
from kit._model.terms import Array
from kit._sampling import moves
from kit._sampling.head import HeadSpace, select_head
from kit._sampling.hints import Hints
from kit._sampling.nuts import Transition, nuts_transition

FEATURES_PER_UPDATE = 64


class Plan(NamedTuple):
    """What fixes the compiled program, beyond the shapes."""

    slots: int  # the largest head
    max_depth: int
    local_moves: bool


class Point(NamedTuple):
    """The scales, split into the last head and the tail that the likelihood has cached."""

    scales: Globals
    local: Float[Array, " d"]
    head: Int[Array, " k"]
    tail: Cache


class Report(NamedTuple):
    """What warm-up learns from."""

    transition: Transition
    refreshed: Int[Array, " 2"]  # blocks accepted and tried
    solution: Array  # at the point where the sweep began


@partial(jax.jit, static_argnames="plan")
def sweep(
    key: Array,
    count: Array,
    likelihood: Likelihood,
    prior: Hierarchy,
    point: Point,
    hints: Hints,
    step_size: Array,
    block_budget: Array,
    plan: Plan,
) -> tuple[Point, Report]:
    """Refresh, flip and swap the local scales, then run NUTS on the new head."""
    refresh_key, jump_key, nuts_key = random.split(random.fold_in(key, count), 3)
    scales, local, head, tail = point
    tail_local, head_local = _split(local, head)
    cache = likelihood.add_head(tail, tail_local, head, head_local)
    log_likelihood, solution = likelihood.solve(cache, scales)
    refreshed, cut = jnp.zeros(2, int), jnp.zeros(())

    if plan.local_moves:
        # The moves work on a copy of the cache, so their rounding errors end with the sweep.
        target = moves.Target(likelihood, prior, hints)

        def refresh(which: Array, carry: tuple[moves.Walker, Array]) -> tuple[moves.Walker, Array]:
            key = random.fold_in(refresh_key, which)
            walker, counts = moves.refresh(key, target, carry[0], block_budget)
            return walker, carry[1] + counts

        walker = moves.Walker(scales, local, cache, log_likelihood)
        walker, refreshed = lax.fori_loop(0, hints.refreshes, refresh, (walker, refreshed))
        scales, local, *_ = moves.jump(jump_key, target, walker)
        head, cut = select_head(local, hints.head_size, plan.slots)
        old_tail_local, (tail_local, head_local) = tail_local, _split(local, head)
        tail = _update(likelihood, tail, old_tail_local, tail_local)

    space = HeadSpace(likelihood, prior, tail, tail_local, head, cut, hints.anchored[head])
    head_inverse_mass = hints.inverse_mass.at[head].get(mode="fill", fill_value=0.0)
    inverse_mass = jnp.concatenate([hints.global_inverse_mass, head_inverse_mass])
    position = space.encode(scales, head_local)
    transition = nuts_transition(
        nuts_key, space.potential, position, step_size, inverse_mass, plan.max_depth
    )
    scales, head_local, _ = space.decode(transition.position)
    point = Point(scales, local.at[head].set(head_local, mode="drop"), head, tail)
    return point, Report(transition, refreshed, solution)


@jax.jit
def cache_tail(likelihood: Likelihood, local: Array, head: Array) -> Cache:
    """From scratch, which also clears the drift of running sums."""
    return _update(likelihood, likelihood.empty(), jnp.zeros_like(local), _split(local, head)[0])


def _split(local: Array, head: Array) -> tuple[Array, Array]:
    return local.at[head].set(0.0, mode="drop"), local.at[head].get(mode="fill", fill_value=0.0)


def _update(likelihood: Likelihood, cache: Cache, old: Array, new: Array) -> Cache:
    """Bring a cache from the scales `old` to `new`, at a cost set by how many differ."""
    d = len(old)
    width = min(FEATURES_PER_UPDATE, d)
    (changed,) = jnp.nonzero(old != new, size=d + width, fill_value=d)

    def some(batch: Array, carry: tuple[Cache, Array]) -> tuple[Cache, Array]:
        cache, local = carry
        index = lax.dynamic_slice(changed, (batch * width,), (width,))
        cache = likelihood.change(cache, local, index, new[index])
        return cache, local.at[index].set(new[index], mode="drop")

    return lax.fori_loop(0, -(-(old != new).sum() // width), some, (cache, old))[0]
