"""The sweep of the scales of a continuous prior, with the coefficients integrated out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from kit._engines.base import COMPILED_MOVES, Kept, Sweep, Warmup
from kit._engines.horseshoe import target
from kit._engines.horseshoe.adaptation import WINDOW, Window
from kit._engines.horseshoe.delayed_acceptance import Known, Proposed, propose
from kit._engines.horseshoe.head import HEAD_SLOTS, HeadInfo, HeadNuts
from kit._engines.horseshoe.surrogate import Surrogate
from kit._engines.horseshoe.surrogate_run import SurrogateRun
from kit._engines.horseshoe.surrogate_tuning import SurrogateTuning
from kit._engines.horseshoe.target import Point, Profile, Target
from kit._engines.latent import GaussianEngine, Move, Particles, Redraw
from kit._engines.position import Position
from kit._model.problem import GaussianData
from kit._model.scales import Globals
from kit._model.trace import Draw
from kit._search.scores import largest
from kit._solvers.basis import Basis, Statistics
from kit._solvers.function_space import FunctionSpace
from kit._solvers.latent import FunctionPrior, Latents, weight_latents
from kit._solvers.weight_space import WeightSpace
from kit._util.arrays import Array
from kit._util.jax_settings import own_settings
from kit._util.place import Place, Unsent
from kit._util.pytree import pytree

NUTS_ROWS = 300  # with k times as many rows, or slots, NUTS runs in one sweep of k²
NUTS_PERIOD = 3  # sweeps, at least, after warm-up: the compiled moves give more for their cost
REBUILD_INTERVAL = 256  # sweeps between fresh sums of the tail, which clear their rounding drift
# For a family:
CYCLES_BESIDE_REDRAWS = 2  # if the compiled moves redraw the working data too
CYCLE_OPERATIONS = 1e9  # for all new working data after one sweep: about what that costs
MAX_PARTICLES, PARTICLE_ELEMENTS = 64, 2**19  # in all, they cost about one factorisation
ROTATIONS = 2  # of the latent vector, a sweep


@pytree
class HorseshoeState:
    point: Point
    head: HeadNuts
    tuning: SurrogateTuning | None  # unless NUTS moves every scale
    inclusion_rate: Float[np.ndarray, " d"]
    known: Known = field(default_factory=Known)
    observed: GaussianData | None = None  # working data, in place of the problem's
    statistics: Statistics | None = None  # of those, in weight space

    @property
    def scales(self) -> Globals:
        return self.point.scales

    def position(self, key: np.ndarray, sweeps: int) -> Position:
        return Position(key=key, sweeps=sweeps, scales=self.scales, local=self.point.local)


class SweepInfo(NamedTuple):
    """Of the moves that a sweep made."""

    head: HeadInfo | None
    proposed: Proposed | None


@dataclass(frozen=True, kw_only=True)
class HorseshoeEngine(GaussianEngine):
    target: Target
    surrogate: Surrogate | None = None  # without one, NUTS moves every scale
    basis: Basis | None = None  # for a family in weight space
    _sent: Unsent = field(default_factory=Unsent, init=False)

    @property
    def device(self) -> Target:
        """The target, in JAX's arrays. The first call sends them."""
        if "target" not in self._sent:
            self._sent["target"] = Place.DEVICE.put(self.target)
        return self._sent["target"]

    def settings(self) -> AbstractContextManager:
        return own_settings()

    def point_at(
        self, scales: Globals, local: np.ndarray, head_size: int, earlier: Point | None = None
    ) -> Point:
        """With the largest scales in the head. Without an `earlier` point to update, its running
        sums are free of drift."""
        likelihood, shared = self.device.likelihood, self.target.shared
        tail, old = (
            (earlier.tail, earlier.tail_local) if earlier else (likelihood.empty(), 0 * local)
        )
        is_first = shared.is_first[: len(local)]
        members = shared.members(largest(local * is_first, min(head_size, is_first.sum())))
        new = Point(scales=scales, local=local, head=np.sort(members[members >= 0]), tail=tail)
        return replace(new, tail=likelihood.moved(tail, old, new.tail_local))

    def start(
        self, rng: np.random.Generator, warmup: Warmup, at: Position | None
    ) -> HorseshoeState:
        scales, local = self.first_scales(rng, at)
        window = Window(self, scales, local, self.selection.residual, warmup)
        head = HeadNuts.tuned(window, None, is_alone=self.surrogate is None)
        return HorseshoeState(
            point=self.point_at(scales, local, head.size),
            head=head,
            tuning=SurrogateTuning.tuned(window, None) if self.surrogate else None,
            inclusion_rate=window.inclusion_rate,
        )

    def compilations(self, sweep: Sweep, state: HorseshoeState) -> list[Callable[[], object]]:
        diverging = replace(state, head=replace(state.head, step_size=np.nan))  # at once
        moves = partial(self.compiled_moves, rounds=1.0), self.nuts
        return [own_settings()(partial(move, sweep, diverging)) for move in moves if self.surrogate]

    def sweep(
        self,
        sweep: Sweep,
        state: HorseshoeState,
        redraw: Redraw | None = None,
        is_backwards: bool = False,
    ) -> tuple[HorseshoeState, SweepInfo]:
        """Each move is reversible, so each order is the other's reverse."""
        if self.surrogate and sweep.number and sweep.number % REBUILD_INTERVAL == 0:
            point = self.point_at(state.scales, state.point.local, state.head.size)
            state = replace(state, point=point)
        head, is_due = None, self._nuts_is_due(sweep, state)
        if is_due and not is_backwards:
            state, head = self.nuts(sweep, state)
        # In weight space, new working data would need new inner products.
        state, proposed = self.compiled_moves(sweep, state, None if self.basis else redraw)
        if is_due and is_backwards:
            state, head = self.nuts(sweep, state)
        return state, SweepInfo(head, proposed)

    @property
    def _side(self) -> int:
        """Of the matrix that the exact likelihood factorises."""
        if isinstance(likelihood := self.target.likelihood, WeightSpace):
            return len(likelihood.statistics.gram)
        return self.problem.rows.size

    def _nuts_is_due(self, sweep: Sweep, state: HorseshoeState) -> bool:
        """With many rows it is the costly part, and runs less often while the compiled moves do
        the work. In weight space they leave the random terms to it, whatever it costs."""
        if self.surrogate is None or state.tuning is None:
            return True
        period = 0.0 if self.surrogate.holds_random_terms else (self._side / NUTS_ROWS) ** 2
        if not state.head.is_crowded:
            period *= (state.head.slots / HEAD_SLOTS[0]) ** 2
            period = max(period, NUTS_PERIOD * sweep.warmup.is_over)
        return (sweep.number + 1) % max(round(period * state.tuning.caution), 1) == 0

    def nuts(self, sweep: Sweep, state: HorseshoeState) -> tuple[HorseshoeState, HeadInfo]:
        device = _with_data(self.device, state)
        point, info = state.head.apply(sweep.rng, self.target, device, state.point)
        return replace(state, point=point, known=Known()), info

    def compiled_moves(
        self,
        sweep: Sweep,
        state: HorseshoeState,
        redraw: Redraw | None = None,
        rounds: float | None = None,
    ) -> tuple[HorseshoeState, Proposed | None]:
        surrogate, point, rng = self.surrogate, state.point, sweep.generator(COMPILED_MOVES)
        if surrogate is None or state.tuning is None:
            return state, None
        if state.observed is not None:
            surrogate = surrogate.with_data(state.observed, state.statistics)

        def profile_at(at: Point, observed: GaussianData) -> Profile:
            if isinstance(self.target.likelihood, WeightSpace):
                likelihood = cast(WeightSpace, _with_data(self.target, state).likelihood)
                return target.in_weight_space(likelihood, at)
            problem = replace(self.problem, observed=observed)
            slots, spare = state.head.slots, self._sent.setdefault("workspaces", [])
            return target.of_kernel(self.device, problem, at, slots, surrogate.noise, spare)

        moved_to = partial(self.point_at, head_size=state.head.size, earlier=point)
        rounds = rounds or state.tuning.rounds(self._side)
        try:
            with np.errstate(all="ignore"):
                run = SurrogateRun(surrogate, state.tuning, point.scales, point.local)
                if not run.has_room:  # then no run could end here either
                    return state, None
                end = propose(rng, run, rounds, point, state.known, profile_at, moved_to, redraw)
        except np.linalg.LinAlgError:  # rounding has left one end without a density
            return state, None
        if (sweep.warmup.is_led and end.log_odds > -np.inf) or rng.random() < end.chance:
            observed = state.observed and run.observed
            state = replace(state, point=end.point, known=end.known, observed=observed)
        return state, end

    def kept(
        self, sweep: Sweep, state: HorseshoeState, info: SweepInfo, latent: Array = None
    ) -> Kept:
        draw = Draw(scales=state.scales, local=state.point.local)
        if self.basis is not None:  # the coefficients are fewer than the rows
            draw = replace(draw, coefficients=latent[self.problem.rows.size :].copy())
        if info.head is None:
            return Kept(state, draw)
        if (transition := info.head.transition).diverging:
            state = replace(state, head=state.head.backed_off())
        return Kept(state, draw, transition.diverging, transition.steps)

    def adapted(self, state: HorseshoeState, info: SweepInfo, warmup: Warmup) -> HorseshoeState:
        point, head, tuning, proposed = state.point, state.head, state.tuning, info.proposed
        if info.head is not None:
            head = head.adapted(info.head, warmup, self.prior, self.problem.rows.size)
        if tuning is not None and proposed is not None:
            chance = 1.0 if warmup.is_led else proposed.chance
            tuning = tuning.adapted(proposed.run.counts(), chance, point.scales.tau, warmup)
        if warmup.sweep % WINDOW:
            return replace(state, head=head, tuning=tuning)
        residual = proposed.run.weighted_residual() if proposed else self.selection.residual
        rate, listed = state.inclusion_rate, proposed.run.size if proposed else 0
        window = Window(self, point.scales, point.local, residual, warmup, rate, listed)
        head = HeadNuts.tuned(window, head, is_alone=self.surrogate is None)
        return replace(
            state,
            point=self.point_at(point.scales, point.local, head.size, point),
            head=head,
            tuning=tuning and SurrogateTuning.tuned(window, tuning),
            inclusion_rate=window.inclusion_rate,
        )

    # What a family needs.

    @property
    def keeps_data(self) -> bool:
        return self.basis is None

    @property
    def cycles(self) -> float:
        if self.basis is None:
            return CYCLES_BESIDE_REDRAWS if self.surrogate else np.inf
        return CYCLE_OPERATIONS / self.problem.rows.size / len(self.basis.dense) ** 2

    def given(
        self, state: HorseshoeState, observed: GaussianData, scales: Globals
    ) -> HorseshoeState:
        point = replace(state.point, scales=scales)
        statistics = self.basis and self.basis.inner_products(observed)
        return replace(state, point=point, known=Known(), observed=observed, statistics=statistics)

    def conditional(
        self, state: HorseshoeState
    ) -> Callable[[np.random.Generator, HorseshoeState], np.ndarray]:
        latents = self._latents(state)
        return lambda rng, now: np.add(*latents(rng, now, 1))[0]

    def reversible_moves(self, sweep: Sweep, state: HorseshoeState) -> list[Move]:
        return [partial(self.sweep, sweep, is_backwards=sweep.rng.random() < 0.5)]

    def particles(
        self,
        rng: np.random.Generator,
        state: HorseshoeState,
        latent: np.ndarray,
        origin: HorseshoeState | None = None,
    ) -> Particles:
        """Many independent ones. They cost little beside a sweep, and mix better than one that
        keeps its normal numbers."""
        count = int(np.clip(PARTICLE_ELEMENTS // self.problem.rows.size, 4, MAX_PARTICLES))
        mean, noise = self._latents(state)(rng, state, count + ROTATIONS)
        drawn = mean + noise[:count]
        if origin is None and latent.size:
            drawn[0] = latent
        return Particles(drawn, lambda: Latents(mean, noise[count:]))

    def _latents(self, state: HorseshoeState) -> Callable[..., Latents]:
        """So many draws at a state that differs from this one only in its data, its σ and the size
        of all effects. One root of the kernel serves them all."""
        if (basis := self.basis) is not None:
            return lambda rng, now, count: weight_latents(
                rng, basis, now.statistics, now.point.local, now.scales, count
            )
        covariance = target.shrunk_covariance(self.device, state.point, state.head.slots)
        noise = state.scales.sigma**2 / self.problem.observed.precision.mean()
        prior = FunctionPrior.of(self.problem.rows.unpenalised, covariance, noise)

        def latents(rng: np.random.Generator, now: Any, count: int) -> Latents:
            by = now.scales.sigma * now.scales.tau / (state.scales.sigma * state.scales.tau)
            return prior.given(rng, now.observed, now.scales.sigma, by, count)

        return latents


def _with_data(of: Target, state: HorseshoeState) -> Target:
    if state.observed is None:
        return of
    if isinstance(of.likelihood, WeightSpace) and state.statistics is not None:
        return replace(of, likelihood=replace(of.likelihood, statistics=state.statistics))
    return replace(of, likelihood=cast(FunctionSpace, of.likelihood).with_data(state.observed))
