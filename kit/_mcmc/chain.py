"""One chain of the marginalised sampler, as a pure function of its state."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import jax
import numpy as np

from kit._mcmc import config, schedule
from kit._mcmc.adaptation import Evidence, History
from kit._mcmc.initialise import initial_scales
from kit._mcmc.moves.head_nuts import GradientSums
from kit._mcmc.point import Point
from kit._mcmc.position import Position
from kit._mcmc.schedule import Moves, SweepConfig, SweepInfo
from kit._mcmc.surrogate import Surrogates
from kit._mcmc.target import Sweep, Target, on_host
from kit._mcmc.trace import Recorder, Trace
from kit._mcmc.warmup import Warmup
from kit._model.parameters import Globals
from kit._model.problem import Problem
from kit._model.scale_prior import ScalePrior
from kit._model.structure import Blocks
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer
from kit._solvers.base import Density, Draw, Factor, Likelihood
from kit._solvers.latent import LatentState
from kit._util.arrays import padded
from kit._util.jax_settings import own_settings
from kit._util.pytree import pytree

_DELAYED_ACCEPTANCE = 4  # keeps these random numbers apart from a sweep's others


@pytree
class ChainState:
    """All that a chain needs to go on."""

    key: np.ndarray
    sweeps: int
    point: Point
    moves: Moves
    history: History
    gradients: GradientSums
    surrogate: int = 0  # which one is in use; past the last, none is
    surrogate_acceptance: float = 1.0  # lately
    log_likelihood: float = np.nan  # of the point, while a surrogate is in use
    working: LatentState | None = None  # for a family that is sampled exactly

    @property
    def position(self) -> Position:
        point = self.point
        position = Position(
            key=self.key, sweeps=self.sweeps, scales=point.scales, local=point.local
        )
        return position.with_working_data(self.working)

    def generator(self, purpose: int = 0) -> np.random.Generator:
        """Each sweep has random numbers of its own, so where a run is cut changes nothing."""
        return np.random.default_rng([*self.key, self.sweeps, purpose])


@dataclass(frozen=True, kw_only=True)
class MarginalSampler:
    """A `Sampler` of the scales, with the coefficients integrated out by `likelihood`."""

    likelihood: Likelihood
    prior: ScalePrior
    shared: Blocks  # as in `Target`
    scorer: Scorer
    selection: Selection
    plan: SweepConfig
    warmup: int
    surrogates: Surrogates
    # JAX's copies of the arrays that every sweep uses, by identity, during one `advance`.
    sent: dict[int, Any] = field(default_factory=dict)

    gains_from_threads, draw_factor = True, 1

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    def start(self, rng: np.random.Generator) -> ChainState:
        share = rng.uniform(0.5, 1)
        return self._untuned(
            rng, *initial_scales(rng, self.prior, self.scorer, self.selection, share)
        )

    def restart(self, position: Position) -> ChainState:
        assert position.scales is not None
        return self._untuned(position.generator(), on_host(position.scales), position.local)

    def _untuned(self, rng: np.random.Generator, scales: Globals, local: np.ndarray) -> ChainState:
        evidence = self._evidence(scales, local, self.selection.residual, None, 0)
        gradients = GradientSums.blank(self.prior, len(local))
        moves = Moves.tuned(self.plan, evidence, gradients, None)
        return ChainState(
            key=rng.integers(2**32, size=2, dtype=np.uint32),
            sweeps=0,
            point=Point.fresh(self.likelihood, self.shared, scales, local, moves.head.size),
            moves=moves,
            history=evidence.history,
            gradients=gradients,
        )

    def compilations(self, state: ChainState) -> list[Callable[[], object]]:
        def first_use(move: schedule.Move) -> None:
            with own_settings():
                self._run((move,), state)

        head, local = state.moves.head, state.moves.local
        if local is None:  # there is only one program
            return []
        # The same programs, with next to no work: a step of NaN diverges at once.
        idle = replace(head, step_size=np.nan), replace(local, refreshes=0)
        return [partial(first_use, move) for move in idle]

    def advance(
        self, state: ChainState, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[ChainState, Trace | None]:
        recorder = Recorder()
        state = replace(state, gradients=jax.tree.map(np.copy, state.gradients))
        with own_settings():
            constants = jax.tree.leaves((self.likelihood, self.surrogates, self.prior, self.shared))
            sampler = replace(self, sent={id(each): jax.device_put(each) for each in constants})
            for count in range(state.sweeps, state.sweeps + sweeps):
                state, info = sampler.step(state)
                if count < self.warmup:
                    state = self._adapt(state, info)
                    if state.sweeps % config.WINDOW == 0:
                        state = self._tune(state)
                else:
                    recorder.add(self.draw(state), info.diverging, info.steps)
                    if info.diverging:
                        moves = replace(state.moves, head=state.moves.head.backed_off())
                        state = replace(state, moves=moves)
                if pause():
                    break
        return jax.device_get(state), recorder.trace()

    def draw(self, state: ChainState) -> Draw:
        return Draw(scales=state.point.scales, local=state.point.local)

    def step(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        """One sweep, with no adaptation."""
        state, info = self._move(state)
        point, sweeps, size = state.point, state.sweeps + 1, state.moves.head.size
        if sweeps % config.REBUILD_INTERVAL == 0 and self.plan.local_moves:
            point = Point.fresh(self.likelihood, self.shared, point.scales, point.local, size)
        return replace(state, point=point, sweeps=sweeps), info

    def _move(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        return self.move_scales(state)

    def move_scales(
        self, state: ChainState, coin: np.random.Generator | None = None
    ) -> tuple[ChainState, SweepInfo]:
        """With a `coin`, the sweep is reversible."""
        if self._has_surrogate(state):
            return self._delayed_acceptance(state)
        moves = state.moves.sweep(draws=state.sweeps - self.warmup)
        point, info = self._run(schedule.reversible(moves, coin) if coin else moves, state)
        return replace(state, point=point), info

    def _delayed_acceptance(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        """Many moves under the surrogate, and one exact likelihood to accept or reject them all
        (Christen and Fox, 2005).

        The moves are reversible, so the exact gain less the surrogate's is the log acceptance
        ratio. While the chain is far from the posterior, the surrogate only leads there.
        """
        point, current, size = state.point, state.log_likelihood, state.moves.head.size
        if np.isnan(current):
            current = self._log_likelihood(point)
        cycles = self.surrogates.cycles if state.sweeps >= self.warmup else 1
        rng = state.generator(_DELAYED_ACCEPTANCE)
        end, info = self._run(schedule.reversible(state.moves.cycles(cycles), rng), state)
        proposed = point.moved(self.likelihood, self.shared, end.scales, end.local, size)
        value = self._log_likelihood(proposed)
        chance = np.exp(np.nan_to_num(np.minimum(value - current - info.gain, 0), nan=-np.inf))
        is_early = self._is_exploring(state) and np.isfinite(value)
        if is_early or rng.random() < chance:
            point, current = proposed, value
        kept = 1.0 if is_early else config.SURROGATE_FORGETTING
        rate = float(kept * state.surrogate_acceptance + (1 - kept) * chance)
        return replace(state, point=point, surrogate_acceptance=rate, log_likelihood=current), info

    def _factor(self, point: Point) -> Factor | None:
        """None if rounding has left the matrix without one."""
        try:
            return self.likelihood.factor(point.cache(self.likelihood), point.scales)
        except np.linalg.LinAlgError:
            return None

    def _log_likelihood(self, point: Point) -> float:
        factor = self._factor(point)
        return np.nan if factor is None else float(factor.log_density)

    def _has_surrogate(self, state: ChainState) -> bool:
        return state.surrogate < len(self.surrogates.in_turn)

    def _is_exploring(self, state: ChainState) -> bool:
        return Warmup(state.sweeps, self.warmup).is_exploring

    def _run(self, moves: schedule.Schedule, state: ChainState) -> tuple[Point, SweepInfo]:
        """Under the surrogate, if one is in use. The point that it returns then has its cache."""
        point, size, density = state.point, state.moves.head.size, cast(Density, self.likelihood)
        if self._has_surrogate(state):
            density = self.surrogates.in_turn[state.surrogate]
            point = replace(point, tail=padded(point.tail_local, density.width))
        host = Target(likelihood=density, prior=self.prior, shared=self.shared)
        sweep = Sweep(
            rng=state.generator(),
            host=host,
            device=jax.tree.map(lambda each: self.sent.get(id(each), each), host),
            head_size=size,
            memo=density.blank_memo(),
        )
        return schedule.run(moves, sweep, point)

    def _adapt(self, state: ChainState, info: SweepInfo) -> ChainState:
        state.gradients.add(info.of_head[-1], state.moves.head, self.prior, self.problem.rows.size)
        if state.surrogate_acceptance < self.surrogates.least_acceptance:
            state = replace(
                state,
                surrogate=state.surrogate + 1,
                surrogate_acceptance=1.0,
                # A poor surrogate's gradients say little about the posterior's curvature.
                gradients=GradientSums.blank(self.prior, len(state.point.local)),
            )
        return replace(state, moves=state.moves.adapted(info, Warmup(state.sweeps, self.warmup)))

    def _tune(self, state: ChainState) -> ChainState:
        point, residual = state.point, self.selection.residual
        scales, local = point.scales, point.local
        if (factor := self._factor(point)) is not None:
            residual = self.likelihood.residual(self.problem, factor)
        evidence = self._evidence(scales, local, residual, state.history, state.sweeps)
        moves = Moves.tuned(self.plan, evidence, state.gradients, state.moves)
        return replace(
            state,
            point=point.moved(self.likelihood, self.shared, scales, local, moves.head.size),
            moves=moves,
            history=evidence.history,
            gradients=state.gradients.faded(),
        )

    def _evidence(
        self,
        scales: Globals,
        local: np.ndarray,
        residual: np.ndarray,
        earlier: History | None,
        sweeps: int,
    ) -> Evidence:
        return Evidence(
            scorer=self.scorer,
            prior=self.prior,
            candidate_pairs=self.selection.candidates,
            scales=scales,
            local=local,
            residual=residual,
            earlier=earlier,
            warmup=Warmup(sweeps, self.warmup),
        )
