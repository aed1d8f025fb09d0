"""One chain of the marginalised sampler, as a pure function of its state."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from kit._engines.horseshoe import config, exact
from kit._engines.horseshoe.adaptation import Evidence
from kit._engines.horseshoe.delayed_acceptance import DelayedAcceptance, Known, Proposed, Redraw
from kit._engines.horseshoe.head_nuts import GradientSums, HeadInfo, HeadNuts
from kit._engines.horseshoe.point import Point
from kit._engines.horseshoe.surrogate import Surrogate
from kit._engines.horseshoe.surrogate_run import Run
from kit._engines.horseshoe.surrogate_tuning import SurrogateTuning
from kit._engines.horseshoe.target import Target, on_host
from kit._engines.initialise import initial_scales
from kit._engines.position import Position
from kit._engines.warmup import Warmup
from kit._model.parameters import Globals
from kit._model.problem import GaussianData, Problem
from kit._model.scale_prior import ScalePrior
from kit._model.structure import Blocks
from kit._model.trace import Draw, Recorder, Trace
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer
from kit._solvers.base import Likelihood
from kit._solvers.latent import LatentState
from kit._solvers.weight_space import WeightSpace
from kit._util.jax_settings import own_settings
from kit._util.place import Unsent
from kit._util.pytree import pytree

_COMPILED_MOVES = 4  # keeps these random numbers apart from a sweep's others


@pytree
class ChainState:
    """All that a chain needs to go on."""

    key: np.ndarray
    sweeps: int
    point: Point
    head: HeadNuts
    tuning: SurrogateTuning | None  # unless NUTS moves every scale
    inclusion_rate: Float[np.ndarray, " d"]
    gradients: GradientSums
    known: Known = field(default_factory=Known)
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


class SweepInfo(NamedTuple):
    """Of the moves that a sweep made."""

    head: HeadInfo | None = None
    proposed: Proposed | None = None


@dataclass(frozen=True, kw_only=True)
class MarginalSampler:
    """A `Sampler` of the scales, with the coefficients integrated out by `likelihood`."""

    likelihood: Likelihood
    prior: ScalePrior
    shared: Blocks  # as in `Target`
    scorer: Scorer
    selection: Selection
    warmup: int
    surrogate: Surrogate | None  # without one, NUTS moves every scale
    sent: Unsent = field(default_factory=Unsent)  # JAX's copies of its arrays, by their identity

    draw_factor = 1

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    @property
    def host(self) -> Target:
        return Target(likelihood=self.likelihood, prior=self.prior, shared=self.shared)

    @property
    def device(self) -> Target:
        """The first call sends the arrays. Those of later working data stay with NumPy."""
        if not self.sent:
            leaves = {id(each): each for each in jax.tree.leaves(self.host)}
            self.sent.update({at: (each, jax.device_put(each)) for at, each in leaves.items()})
        return jax.tree.map(lambda each: self.sent.get(id(each), (each,))[-1], self.host)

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
        head = HeadNuts.tuned(evidence, gradients, None, is_alone=self.surrogate is None)
        with own_settings():
            point = Point.fresh(self.device.likelihood, self.shared, scales, local, head.size)
        return ChainState(
            key=rng.integers(2**32, size=2, dtype=np.uint32),
            sweeps=0,
            point=point,
            head=head,
            tuning=SurrogateTuning.tuned(evidence, None) if self.surrogate else None,
            inclusion_rate=evidence.inclusion_rate,
            gradients=gradients,
        )

    def compilations(self, state: ChainState) -> list[Callable[[], object]]:
        def first_use(move: Any) -> None:
            with own_settings():  # a step of NaN diverges at once
                move(replace(state, head=replace(state.head, step_size=np.nan)))

        moves = [partial(self._compiled_moves, rounds=1.0), self._nuts] if self.surrogate else []
        return [partial(first_use, move) for move in moves]

    def advance(
        self, state: ChainState, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[ChainState, Trace | None]:
        recorder = Recorder()
        state = replace(state, gradients=jax.tree.map(np.copy, state.gradients))
        with own_settings():
            for count in range(state.sweeps, state.sweeps + sweeps):
                state, info = self.step(state)
                if count < self.warmup:
                    state = self._adapt(state, info)
                else:
                    transition = info.head and info.head.transition
                    diverging = bool(transition and transition.diverging)
                    recorder.add(self.draw(state), diverging, transition.steps if transition else 0)
                    state = replace(state, head=state.head.backed_off()) if diverging else state
                if pause():
                    break
        return state, recorder.trace()

    def draw(self, state: ChainState) -> Draw:
        return Draw(scales=state.point.scales, local=state.point.local)

    def step(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        """One sweep, with no adaptation."""
        state, info = self._move(state)
        point, sweeps, size = state.point, state.sweeps + 1, state.head.size
        if sweeps % config.REBUILD_INTERVAL == 0 and self.surrogate:
            point = Point.fresh(
                self.device.likelihood, self.shared, point.scales, point.local, size
            )
        return replace(state, point=point, sweeps=sweeps), info

    def _move(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        return self.move_scales(state)

    def move_scales(
        self, state: ChainState, is_backwards: bool = False, redraw: Redraw | None = None
    ) -> tuple[ChainState, SweepInfo]:
        """Each move is reversible, so each order is the other's reverse. With a `redraw`,
        the state's working data move too, and NUTS must come first."""
        head = proposed = None
        if not is_backwards:
            state, head = self._nuts(state, self._nuts_is_due(state))
        if self.surrogate is not None:
            state, proposed = self._compiled_moves(state, redraw)
        if is_backwards:
            state, head = self._nuts(state, self._nuts_is_due(state))
        return state, SweepInfo(head, proposed)

    @property
    def _side(self) -> int:
        """Of the matrix that the exact likelihood factorises."""
        if isinstance(self.likelihood, WeightSpace):
            return len(self.likelihood.statistics.gram)
        return self.problem.rows.size

    def _nuts_is_due(self, state: ChainState) -> bool:
        """With many rows it is the costly part, and runs less often while the compiled moves do
        the work. In weight space they leave the random terms to it."""
        if state.tuning is None or (self.surrogate and self.surrogate.holds_random_terms):
            return True
        period = (self._side / config.NUTS_ROWS * state.head.slots / config.HEAD_SLOTS[0]) ** 2
        if state.sweeps >= self.warmup:
            period = max(period, config.NUTS_PERIOD)
        period *= state.tuning.caution
        return (state.sweeps + 1) % max(round(period), 1) == 0

    def _nuts(self, state: ChainState, is_due: bool = True) -> tuple[ChainState, HeadInfo | None]:
        if not is_due:
            return state, None
        point, info = state.head.apply(state.generator(), self.host, self.device, state.point)
        return replace(state, point=point, known=Known()), info

    def _compiled_moves(
        self, state: ChainState, redraw: Redraw | None = None, rounds: float | None = None
    ) -> tuple[ChainState, Proposed | None]:
        assert self.surrogate is not None and state.tuning is not None
        device, size, rng = self.device, state.head.size, state.generator(_COMPILED_MOVES)
        noise = self.surrogate.noise

        def profile(point: Point, observed: GaussianData) -> exact.Profile:
            if isinstance(self.likelihood, WeightSpace):
                return exact.in_weight_space(self.likelihood, point)
            problem = replace(self.problem, observed=observed)
            return exact.of_kernel(device, problem, point, state.head.slots, noise)

        def moved(point: Point, scales: Globals, local: np.ndarray) -> Point:
            return point.moved(device.likelihood, self.shared, scales, local, size)

        move = DelayedAcceptance(
            surrogate=self.surrogate,
            tuning=state.tuning,
            profile=profile,
            moved=moved,
            redraw=redraw,
        )
        rounds = rounds or state.tuning.rounds(self._side)
        try:
            with np.errstate(all="ignore"):
                proposed = move.propose(rng, state.point, state.known, rounds)
        except np.linalg.LinAlgError:  # rounding has left one end without a density
            proposed = None
        if proposed is None:
            return state, None
        # From a poor start, the surrogate only leads to the posterior.
        is_led = Warmup(state.sweeps, self.warmup).is_led and proposed.log_odds > -np.inf
        if not (is_led or rng.random() < proposed.chance):
            return state, proposed
        working = state.working and replace(state.working, observed=proposed.observed)
        return replace(state, point=proposed.point, known=proposed.known, working=working), proposed

    def _adapt(self, state: ChainState, info: SweepInfo) -> ChainState:
        head, tuning, warmup = state.head, state.tuning, Warmup(state.sweeps, self.warmup)
        if info.head is not None:
            state.gradients.add(info.head, head, self.prior, self.problem.rows.size)
            head = head.adapted(info.head, warmup)
        if tuning is not None and (proposed := info.proposed) is not None:
            chance = 1.0 if warmup.is_led else proposed.chance
            tuning = tuning.adapted(proposed.run.counts(), chance, state.point.scales.tau, warmup)
        state = replace(state, head=head, tuning=tuning)
        if state.sweeps % config.WINDOW:
            return state
        return self._tune(state, info.proposed.run if info.proposed else None)

    def _tune(self, state: ChainState, run: Run | None) -> ChainState:
        scales, local = state.point.scales, state.point.local
        residual = self.selection.residual if run is None else run.weighted_residual()
        evidence = self._evidence(scales, local, residual, state.inclusion_rate, state.sweeps)
        head = HeadNuts.tuned(evidence, state.gradients, state.head, self.surrogate is None)
        return replace(
            state,
            point=state.point.moved(self.device.likelihood, self.shared, scales, local, head.size),
            head=head,
            tuning=state.tuning and SurrogateTuning.tuned(evidence, state.tuning),
            inclusion_rate=evidence.inclusion_rate,
            gradients=state.gradients.faded(),
        )

    def _evidence(
        self,
        scales: Globals,
        local: np.ndarray,
        residual: np.ndarray,
        earlier_rate: np.ndarray | None,
        sweeps: int,
    ) -> Evidence:
        return Evidence(
            scorer=self.scorer,
            prior=self.prior,
            candidate_pairs=self.selection.candidates,
            scales=scales,
            local=local,
            residual=residual,
            earlier_rate=earlier_rate,
            warmup=Warmup(sweeps, self.warmup),
        )
