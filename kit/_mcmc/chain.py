"""One chain of the marginalised sampler, as a pure function of its state."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from kit._mcmc import config, schedule
from kit._mcmc.adaptation import Evidence, History, Progress
from kit._mcmc.initialise import initial_scales
from kit._mcmc.moves.head_nuts import GradientSums
from kit._mcmc.moves.metropolis import Target
from kit._mcmc.point import Point, fresh_point, moved, solve
from kit._mcmc.position import Position
from kit._mcmc.schedule import Moves, Plan, SweepInfo
from kit._mcmc.trace import Trace
from kit._model.families.base import Outcome
from kit._model.parameters import Globals
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Problem
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer
from kit._solvers.base import Conditioner, Draw, Likelihood
from kit._solvers.latent import LatentState
from kit._solvers.surrogate import Surrogate
from kit._util.jax_settings import own_settings
from kit._util.pytree import pytree

NO_COEFFICIENTS = np.zeros(0)


@pytree
class ChainState:
    """All that a chain needs to go on. Between two calls of `advance` its arrays are NumPy's."""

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
        position = Position(self.key, self.sweeps, self.point.scales, self.point.local)
        if (working := self.working) is None:
            return position
        return position._replace(
            observed=working.observed, nuisance=working.nuisance, latent=working.latent
        )


@dataclass(frozen=True, kw_only=True)
class MarginalSampler:
    """A `Sampler` of the scales, with the coefficients integrated out by `likelihood`."""

    likelihood: Likelihood
    prior: ScalePrior
    scorer: Scorer
    selection: Selection
    plan: Plan
    warmup: int
    surrogates: tuple[Surrogate, ...] = ()
    outcome: Outcome | None = None  # what the likelihood's data stand in for

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    def conditioner(self, trace: Trace) -> Conditioner:
        small = 1 / trace.globals.tau.max() if self.prior.has_locals else np.inf
        return self.likelihood.conditioner(self.problem, small)

    def start(self, rng: np.random.Generator) -> ChainState:
        share = rng.uniform(0.5, 1)
        return self._untuned(
            rng, *initial_scales(rng, self.prior, self.scorer, self.selection, share)
        )

    def restart(self, position: Position) -> ChainState:
        assert position.scales is not None
        return self._untuned(position.generator(), position.scales, position.local)

    def _untuned(self, rng: np.random.Generator, scales: Globals, local: np.ndarray) -> ChainState:
        evidence = self._evidence(scales, local, self.selection.residual, None, 0)
        gradients = GradientSums.blank(len(local))
        moves = Moves.tuned(self.plan, evidence, gradients, None)
        with own_settings():
            point = jax.device_get(fresh_point(self.likelihood, scales, local, moves.head.slots))
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        return ChainState(
            key=key,
            sweeps=0,
            point=point,
            moves=moves,
            history=evidence.history,
            gradients=gradients,
        )

    def compilations(self, state: ChainState) -> list[Callable[[], object]]:
        def first_use(move: schedule.Move) -> None:
            with own_settings():
                target, point, gram_cache = self._setting(state)
                schedule.run(
                    (move,), state.key, 0, target, point, state.moves.head.slots, gram_cache
                )

        head, local = state.moves.head, state.moves.local
        if local is None:  # there is only one program
            return []
        # The same programs, with next to no work: a step of NaN diverges at once.
        idle = replace(head, step_size=np.float64(np.nan)), replace(local, refreshes=np.int64(0))
        return [partial(first_use, move) for move in idle]

    def advance(
        self, state: ChainState, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[ChainState, Trace | None]:
        kept: list[Trace] = []
        with own_settings():
            device = self._on_device()
            point, moves = jax.device_put((state.point, state.moves))
            state = replace(
                state, point=point, moves=moves, gradients=jax.tree.map(np.copy, state.gradients)
            )
            for count in range(state.sweeps, state.sweeps + sweeps):
                before = np.asarray(state.point.local)
                state, info = device.step(state)
                if count < self.warmup:
                    state = self._adapt(state, info)
                    if state.sweeps % config.WINDOW == 0:
                        state = self._tune(state, device.likelihood)
                else:
                    one = Trace.of_draw(before, self.draw(state), info.diverging, info.steps)
                    kept.append(one._replace(before=NO_COEFFICIENTS) if kept else one)
                    if info.diverging:
                        moves = replace(state.moves, head=state.moves.head.backed_off())
                        state = replace(state, moves=moves)
                if pause():
                    break
            return jax.device_get(state), Trace.join(kept)

    def draw(self, state: ChainState) -> Draw:
        scales, local = jax.device_get((state.point.scales, state.point.local))
        return Draw(scales, local, NO_COEFFICIENTS)

    def step(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        """One sweep, with no adaptation."""
        state, info = self._move(state)
        point, sweeps = state.point, state.sweeps + 1
        if sweeps % config.REBUILD_INTERVAL == 0 and self.plan.local_moves:
            point = fresh_point(self.likelihood, point.scales, point.local, state.moves.head.slots)
        return replace(state, point=point, sweeps=sweeps), info

    def _move(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        return self.move_scales(state)

    def move_scales(
        self, state: ChainState, backwards: bool = False
    ) -> tuple[ChainState, SweepInfo]:
        """`backwards` makes the moves in the other order. Chosen by a coin, that is reversible."""
        if self._has_surrogate(state):
            return self._delayed_acceptance(state)
        moves = state.moves.sweep(draws=state.sweeps - self.warmup)
        point, info = self._run(moves[::-1] if backwards else moves, state)
        return replace(state, point=point), info

    def _delayed_acceptance(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        """Many moves under the surrogate, and one exact likelihood to accept or reject them all
        (Christen and Fox, 2005).

        The moves are reversible, so the exact gain less the surrogate's is the log acceptance
        ratio. While the chain is far from the posterior, the surrogate only leads there.
        """
        point, current = state.point, state.log_likelihood
        if np.isnan(current):
            current = float(solve(self.likelihood, point)[0])
        cycles = config.SURROGATE_CYCLES if state.sweeps >= self.warmup else 1
        end, info = self._run(state.moves.palindrome(cycles), state)
        proposed = moved(self.likelihood, point, end.scales, end.local, state.moves.head.slots)
        value = float(solve(self.likelihood, proposed)[0])
        gain = info.of_local[-1].log_likelihood_after - info.of_local[0].log_likelihood_before
        chance = np.exp(np.nan_to_num(np.minimum(value - current - gain, 0), nan=-np.inf))
        is_early = self._is_exploring(state) and np.isfinite(value)
        if is_early or np.random.default_rng([*state.key, state.sweeps]).random() < chance:
            point, current = proposed, value
        kept = 1.0 if is_early else config.SURROGATE_FORGETTING
        rate = float(kept * state.surrogate_acceptance + (1 - kept) * chance)
        return replace(state, point=point, surrogate_acceptance=rate, log_likelihood=current), info

    def _has_surrogate(self, state: ChainState) -> bool:
        return state.surrogate < len(self.surrogates)

    def _is_exploring(self, state: ChainState) -> bool:
        return Progress(state.sweeps, self.warmup).is_exploring

    def _run(self, moves: schedule.Schedule, state: ChainState) -> tuple[Point, SweepInfo]:
        target, point, gram_cache = self._setting(state)
        slots = state.moves.head.slots
        return schedule.run(moves, state.key, state.sweeps, target, point, slots, gram_cache)

    def _setting(self, state: ChainState) -> tuple[Target, Point, Any]:
        """The density that the moves see, the point with its cache, and a surrogate's own."""
        if not self._has_surrogate(state):
            return Target(likelihood=self.likelihood, prior=self.prior), state.point, None
        surrogate, point = self.surrogates[state.surrogate], state.point
        tail = surrogate.cache_without(np.asarray(point.local), np.asarray(point.head))
        point, gram_cache = jax.device_put((replace(point, tail=tail), surrogate.blank_cache()))
        return Target(likelihood=surrogate, prior=self.prior), point, gram_cache

    def _on_device(self) -> "MarginalSampler":
        """With one transfer of each array, though the surrogates and the likelihood share some."""
        parts = self.likelihood, self.prior, self.surrogates
        sent = {id(leaf): jax.device_put(leaf) for leaf in jax.tree.leaves(parts)}
        likelihood, prior, surrogates = jax.tree.map(lambda leaf: sent[id(leaf)], parts)
        return replace(self, likelihood=likelihood, prior=prior, surrogates=surrogates)

    def _adapt(self, state: ChainState, info: SweepInfo) -> ChainState:
        state.gradients.add(info.of_head[-1], state.moves.head, self.problem.rows.size)
        if state.surrogate_acceptance < config.MIN_SURROGATE_ACCEPTANCE:
            state = replace(state, surrogate=state.surrogate + 1, surrogate_acceptance=1.0)
        return replace(state, moves=state.moves.adapted(info, Progress(state.sweeps, self.warmup)))

    def _tune(self, state: ChainState, likelihood: Likelihood) -> ChainState:
        point = state.point
        residual = self.likelihood.residual(self.problem, np.asarray(solve(likelihood, point)[1]))
        earlier, scales, local = jax.device_get((state.moves, point.scales, point.local))
        evidence = self._evidence(scales, local, residual, state.history, state.sweeps)
        moves = jax.device_put(Moves.tuned(self.plan, evidence, state.gradients, earlier))
        if len(moves.head.slots) != len(point.head):
            point = fresh_point(likelihood, point.scales, point.local, moves.head.slots)
        elif not np.array_equal(moves.head.slots, earlier.head.slots):
            point = moved(likelihood, point, point.scales, point.local, moves.head.slots)
        return replace(
            state,
            point=point,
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
            progress=Progress(sweeps, self.warmup),
        )
