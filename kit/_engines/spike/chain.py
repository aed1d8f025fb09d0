"""One chain of the spike-and-slab sampler, as a pure function of its state."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._engines.initialise import initial_globals, some_of
from kit._engines.position import Position
from kit._engines.spike import config
from kit._engines.spike.marginal import Marginal, Point
from kit._engines.spike.scale_moves import walk
from kit._engines.spike.term_moves import TermMoves
from kit._engines.spike.tuning import InclusionTuning, Window
from kit._engines.warmup import Warmup
from kit._model.inclusion import InclusionPrior
from kit._model.parameters import SLABS, Globals, declared
from kit._model.problem import Problem
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Terms
from kit._model.trace import Draw, Recorder, Trace
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer
from kit._solvers.latent import LatentState
from kit._solvers.remainder import DenseRemainder, Remainder
from kit._util.pytree import pytree

Move = Callable[[Point], Point]  # it is reversible for the posterior given the Gaussian data


@pytree
class InclusionState:
    """All that a chain needs to go on."""

    key: np.ndarray
    sweeps: int
    units: Terms
    scales: Globals
    tuning: InclusionTuning
    step_sizes: dict[str, float]  # of the scales that take a random walk
    visited: Int[np.ndarray, " v"]  # in this window of warm-up
    working: LatentState | None = None  # for a family
    normals: Float[np.ndarray, " needed"] | None = None  # for counts

    @property
    def position(self) -> Position:
        return Position(
            key=self.key,
            sweeps=self.sweeps,
            scales=self.scales,
            local=np.zeros(0),
            included=self.units,
        ).with_working_data(self.working)


class AfterSweep(NamedTuple):
    state: InclusionState
    marginal: Marginal
    latent: Float[np.ndarray, " n+q+k"]  # as in `Marginal.latents`


@dataclass(frozen=True, kw_only=True)
class InclusionSampler:
    """A `Sampler` of the units and the scales, for a Gaussian y."""

    prior: ScalePrior
    inclusion: InclusionPrior
    remainder: Remainder
    scorer: Scorer
    selection: Selection
    warmup: int

    runs = 1  # of the compiled moves, which share a sweep's steps

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    @property
    def draw_factor(self) -> int:
        return 1 if self._is_dense else config.DRAW_FACTOR

    @property
    def _is_dense(self) -> bool:
        return isinstance(self.remainder, DenseRemainder)

    @cached_property
    def term_moves(self) -> TermMoves:
        """Beside random terms or a background, a step of σ needs a new factorisation."""
        names = *SLABS, *["sigma"] * (not self.remainder.size)
        moving = [name for name in names if name in self.prior.sampled]
        return TermMoves(self.inclusion, self.prior, self.problem.rows.features, moving)

    def start(self, rng: np.random.Generator) -> InclusionState:
        kept = some_of(rng, self.problem.rows, self.selection, rng.uniform(0.5, 1))
        scales = initial_globals(rng, self.prior, self.problem.rows, self.selection, kept)
        units = self.inclusion.units(self.selection.terms.factors[kept]).unique()
        return self._untuned(rng, units.take(slice(self.inclusion.most)), scales, None)

    def restart(self, position: Position) -> InclusionState:
        assert position.scales is not None and position.included is not None
        return self._untuned(position.generator(), position.included, position.scales, position)

    def _untuned(
        self, rng: np.random.Generator, units: Terms, scales: Globals, position: Position | None
    ) -> InclusionState:
        working = self._first_working_data(rng, position)
        point = Point(units, self.marginal(scales, working))
        walking = (name for name in self.prior.sampled if name not in self.term_moves.moving)
        return InclusionState(
            key=rng.integers(2**32, size=2, dtype=np.uint32),
            sweeps=0,
            units=units,
            scales=scales,
            tuning=self._tuned(point, self.inclusion.keys(units), 1, None),
            step_sizes={
                name: 2 / declared(name).curvature(self.problem.rows.size, 0) ** 0.5
                for name in walking
            },
            visited=np.arange(0),
            working=working,
        )

    def _first_working_data(
        self, rng: np.random.Generator, position: Position | None
    ) -> LatentState | None:
        return None

    def compilations(self, state: InclusionState) -> list[Callable[[], object]]:
        return []

    def marginal(self, scales: Globals, working: LatentState | None) -> Marginal:
        observed = self.problem.observed if working is None else working.observed
        return Marginal(
            rows=self.problem.rows,
            prior=self.inclusion,
            remainder=self.remainder,
            observed=observed,
            scales=scales,
            whitener=self.remainder.whitener(scales, observed.precision),
        )

    def advance(
        self, state: InclusionState, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[InclusionState, Trace | None]:
        recorder, marginal = Recorder(), self.marginal(state.scales, state.working)
        local = np.full(len(self.inclusion.variable), 1.0 * self.inclusion.has_background)
        for count in range(state.sweeps, state.sweeps + sweeps):
            # Each sweep has random numbers of its own, so where a run is cut changes nothing.
            rng = np.random.default_rng([*state.key, count])
            acceptance: dict[str, float] = {}
            swept = self._sweep(rng, state, marginal, self._moves(rng, state, acceptance))
            if count >= self.warmup:
                recorder.add(self._draw(rng, swept, local), False, state.tuning.steps)
            else:
                swept = self._adapt(rng, swept, acceptance)
            state, marginal = replace(swept.state, sweeps=count + 1), swept.marginal
            if pause():
                break
        return state, recorder.trace()

    def _moves(
        self, rng: np.random.Generator, state: InclusionState, acceptance: dict[str, float]
    ) -> list[Move]:
        """Those of a sweep. The scales' walks leave their `acceptance`."""

        def scales(point: Point) -> Point:
            units, marginal = point
            marginal, latest = walk(rng, marginal, units, self.prior, state.step_sizes)
            acceptance.update(latest)
            return Point(units, marginal)

        tuning = state.tuning
        terms = partial(self.term_moves.moved, rng, tuning=tuning, steps=tuning.steps // self.runs)
        return [*[terms] * self.runs, *[scales] * bool(state.step_sizes)]

    def _sweep(
        self, rng: np.random.Generator, state: InclusionState, marginal: Marginal, moves: list[Move]
    ) -> AfterSweep:
        point = Point(state.units, marginal)
        for move in moves:
            point = move(point)
        state = replace(state, units=point.units, scales=point.marginal.scales)
        return AfterSweep(state, point.marginal, draw_latent(rng, point))

    def _draw(self, rng: np.random.Generator, swept: AfterSweep, local: np.ndarray) -> Draw:
        """With a background, every effect has a part in it, so no coefficient is kept."""
        state, rows = swept.state, self.problem.rows
        included = self.inclusion.terms(state.units)
        draw = Draw(scales=state.scales, local=local, included=included)
        if self.inclusion.has_background:
            return draw
        random, listed = np.split(
            swept.latent[rows.size :], [-len(rows.unpenalised) - included.size]
        )
        unpenalised, effects = np.split(listed, [len(rows.unpenalised)])
        return replace(draw, coefficients=np.append(unpenalised, random), effects=effects.copy())

    def _adapt(
        self, rng: np.random.Generator, swept: AfterSweep, acceptance: dict[str, float]
    ) -> AfterSweep:
        state, warmup = swept.state, Warmup(swept.state.sweeps + 1, self.warmup)
        step_sizes = {
            name: float(warmup.adapted(size, acceptance[name], config.SCALE_ACCEPTANCE))
            for name, size in state.step_sizes.items()
        }
        visited = np.append(state.visited, self.inclusion.keys(state.units))
        state = replace(state, step_sizes=step_sizes, visited=visited)
        if warmup.sweep % config.WINDOW == 0:
            point = Point(state.units, swept.marginal)
            tuning = self._tuned(point, visited, config.WINDOW, state.tuning)
            state = replace(state, tuning=tuning, visited=np.arange(0))
        return swept._replace(state=state)

    def _tuned(
        self,
        point: Point,
        visited: np.ndarray,
        sweeps: int,
        earlier: InclusionTuning | None,
    ) -> InclusionTuning:
        return Window(
            scorer=self.scorer,
            scanned=self.selection.candidates,
            point=point,
            visited=visited,
            sweeps=sweeps,
            earlier=earlier,
        ).tuning()


def draw_latent(rng: np.random.Generator, point: Point) -> Float[np.ndarray, " n+q+k"]:
    normals = rng.standard_normal((1, point.marginal.normals_needed(point.units)))
    return point.marginal.latents(point.units, normals)[0]
