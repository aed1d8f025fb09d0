"""One sweep of the sampler, compiled once for each shape of problem."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax, random
from jaxtyping import Float, Int

from kit._compiled import compiled
from kit._model.kernel_likelihood import KernelLikelihood
from kit._model.likelihood import Cache, Density, Likelihood
from kit._model.parameters import Globals
from kit._model.terms import Array
from kit._sampling import moves
from kit._sampling.head import GLOBALS, HeadSpace, select_head
from kit._sampling.hunt import hunt
from kit._sampling.memo import Memo
from kit._sampling.nuts import Transition, nuts_transition

FEATURES_PER_UPDATE = 64
# Halves the time to compile, at no cost in speed. Later versions of XLA do not have the option.
QUICK_COMPILE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None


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


class Tuning(NamedTuple):
    step_size: Array
    block_budget: Array
    moves_head: Array = True


class Report(NamedTuple):
    """What warm-up learns from, and the trace keeps."""

    transition: Transition
    head: Int[Array, " k"]  # of that transition
    refreshed: Int[Array, " 2"]  # blocks accepted and tried
    log_densities: Float[Array, " 2"]  # before and after the moves of the local scales


@compiled(static_argnames="plan", compiler_options=QUICK_COMPILE)
def sweep(
    key: Array,
    count: Array,
    target: moves.Target,
    point: Point,
    tuning: Tuning,
    plan: Plan,
    memo: Memo | None = None,
) -> tuple[Point, Report, Memo | None]:
    """Hunt; refresh, flip and swap the local scales; then run NUTS on the new head.

    Each of the three is reversible, and the hints or the tuning can leave it out.
    """
    hunt_key, moves_key, nuts_key = random.split(random.fold_in(key, count), 3)
    likelihood: Any = target.likelihood
    scales, local, head, tail = point
    refreshed, log_densities, cut = jnp.zeros(2, int), jnp.zeros(2), jnp.zeros(())
    if plan.local_moves:
        # The moves work on a copy of the cache, so their rounding errors end with the sweep.
        cache = _with_head(likelihood, point)
        first, memo = moves.weigh(likelihood, cache, scales, memo)
        walker = moves.Walker(scales, local, cache, first, memo)
        if isinstance(likelihood, KernelLikelihood):
            hunts = partial(hunt, hunt_key, target)
            walker = lax.cond(target.hints.hunts > 0, hunts, lambda same: same, walker)
        (scales, local, _, last, memo), refreshed = _move_locals(moves_key, target, walker, tuning)
        log_densities = jnp.array([first, last])
        head, cut = select_head(local, target.hints.head_size, plan.slots)
        tail = _update(likelihood, tail, _split(point.local, point.head)[0], _split(local, head)[0])
    if memo is not None:
        target = target._replace(likelihood=likelihood.recalling(memo))

    point, zeros = Point(scales, local, head, tail), jnp.zeros(GLOBALS + plan.slots)
    at_rest = Transition(zeros, zeros, jnp.zeros(()), jnp.zeros((), int), jnp.array(False))
    scales, local, transition = lax.cond(
        tuning.moves_head,
        lambda: _move_head(nuts_key, target, point, cut, tuning, plan),
        lambda: (scales, local, at_rest),
    )
    report = Report(transition, head, refreshed, log_densities)
    return Point(scales, local, head, tail), report, memo


@compiled()
def evaluate(
    likelihood: Likelihood, old: Point, scales: Globals, local: Array, head: Array
) -> tuple[Point, Array, Array]:
    """The point with these scales, its log likelihood, and the solution for its residuals."""
    tail = _update(likelihood, old.tail, _split(old.local, old.head)[0], _split(local, head)[0])
    point = Point(scales, local, head, tail)
    return point, *likelihood.solve(_with_head(likelihood, point), scales)


@compiled()
def shrunk_covariance(likelihood: KernelLikelihood, point: Point) -> Float[Array, "n n"]:
    return likelihood.shrunk_covariance(_with_head(likelihood, point), point.scales)


def _move_locals(
    key: Array, target: moves.Target, walker: moves.Walker, tuning: Tuning
) -> tuple[moves.Walker, Array]:
    """Jumps and refreshes in turn, with jumps first and last."""

    def stage(at: Array, carry: tuple[moves.Walker, Array]) -> tuple[moves.Walker, Array]:
        jump_key, refresh_key = random.split(random.fold_in(key, at))
        walker = moves.jump(jump_key, target, carry[0])
        walker, counts = lax.cond(
            at < target.hints.refreshes,
            lambda: moves.refresh(refresh_key, target, walker, tuning.block_budget),
            lambda: (walker, jnp.zeros(2, int)),
        )
        return walker, carry[1] + counts

    return lax.fori_loop(0, target.hints.refreshes + 1, stage, (walker, jnp.zeros(2, int)))


def _move_head(
    key: Array, target: moves.Target, point: Point, cut: Array, tuning: Tuning, plan: Plan
) -> tuple[Globals, Array, Transition]:
    (likelihood, prior, hints), (scales, local, head, tail) = target, point
    tail_local, head_local = _split(local, head)
    space = HeadSpace(likelihood, prior, tail, tail_local, head, cut, hints.anchored[head])
    head_inverse_mass = hints.inverse_mass.at[head].get(mode="fill", fill_value=0.0)
    inverse_mass = jnp.concatenate([hints.global_inverse_mass, head_inverse_mass])
    position = space.encode(scales, head_local)
    transition = nuts_transition(
        key, space.potential, position, tuning.step_size, inverse_mass, plan.max_depth
    )
    scales, head_local, _ = space.decode(transition.position)
    # A fixed scale is weakly typed, and would make the next sweep compile all over again.
    scales = Globals(*(jnp.asarray(each, jnp.float64) for each in scales))
    return scales, local.at[head].set(head_local, mode="drop"), transition


def _with_head(likelihood: Density, point: Point) -> Cache:
    tail_local, head_local = _split(point.local, point.head)
    return likelihood.add_head(point.tail, tail_local, point.head, head_local)


@compiled()
def cache_tail(likelihood: Likelihood, local: Array, head: Array) -> Cache:
    """From scratch, which also clears the drift of running sums."""
    return _update(likelihood, likelihood.empty(), jnp.zeros_like(local), _split(local, head)[0])


def _split(local: Array, head: Array) -> tuple[Array, Array]:
    return local.at[head].set(0.0, mode="drop"), local.at[head].get(mode="fill", fill_value=0.0)


def _update(likelihood: Density, cache: Cache, old: Array, new: Array) -> Cache:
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
