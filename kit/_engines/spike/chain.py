"""The sweep of spike and slab, which moves the units and the global scales."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Int

from kit._engines.base import Kept, Sweep, Warmup
from kit._engines.latent import FamilyState, GaussianEngine, Move, Particles, matching
from kit._engines.position import Position
from kit._engines.spike.compiled.layout import InclusionTuning
from kit._engines.spike.marginal import Marginal, Point
from kit._engines.spike.other_moves import move_coefficients, walk
from kit._engines.spike.term_moves import TermMoves
from kit._engines.spike.tuning import Window
from kit._model.families.base import Outcome
from kit._model.families.discrete import Binomial
from kit._model.inclusion import InclusionPrior
from kit._model.problem import GaussianData
from kit._model.scales import SLABS, Globals, declared
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.dense_whitening import DenseWhitener
from kit._solvers.latent import Latents
from kit._solvers.whitening import Whitener
from kit._util.arrays import Array
from kit._util.pytree import pytree

WINDOW = 15  # sweeps between two tunings, each of which costs two passes over the features
SCALE_ACCEPTANCE = 0.4  # about the best for a random walk in one dimension
DRAW_FACTOR = 2  # times the usual cap on the draws, unless a sweep costs N³
CORRECTED_RUNS = 3  # share a sweep's steps, since each is accepted or refused as a whole
ROTATIONS = 4  # of a family's latent vector, a sweep

Acceptance = dict[str, float]  # of each scale's random walk


@pytree
class SpikeState:
    units: Terms
    scales: Globals
    tuning: InclusionTuning
    step_sizes: dict[str, float]  # of the scales that take a random walk
    visited: Int[np.ndarray, " v"]  # in this window of warm-up
    observed: GaussianData | None = None  # working data, in place of the problem's
    marginal: Marginal | None = None  # at these scales and data, if that is known
    coefficients: np.ndarray | None = None  # if the last move drew them

    def position(self, key: np.ndarray, sweeps: int) -> Position:
        return Position(
            key=key, sweeps=sweeps, scales=self.scales, local=np.zeros(0), included=self.units
        )

    def at(self, point: Point, coefficients: np.ndarray | None = None) -> "SpikeState":
        units, marginal = point
        return replace(
            self, units=units, scales=marginal.scales, marginal=marginal, coefficients=coefficients
        )


@dataclass(frozen=True, kw_only=True)
class Spike(GaussianEngine):
    inclusion: InclusionPrior
    whitener: Whitener

    @property
    def keeps_data(self) -> bool:
        return isinstance(self.whitener, DenseWhitener)

    @property
    def draw_factor(self) -> int:
        return 1 if self.keeps_data else DRAW_FACTOR

    @cached_property
    def term_moves(self) -> TermMoves:
        """Beside random terms or a background, a step of σ needs a new factorisation. Nor do the
        compiled moves know of sampling weights."""
        names = *SLABS, *["sigma"] * (not self.whitener.size and not self.prior.surplus_rows)
        moving = [name for name in names if name in self.prior.sampled]
        return TermMoves(self.inclusion, self.prior, self.problem.rows.features, moving)

    def marginal(self, scales: Globals, observed: GaussianData | None) -> Marginal:
        observed = observed or self.problem.observed
        whitener = self.whitener.given(scales, observed.precision)
        return Marginal(self.problem.rows, self.inclusion, observed, scales, whitener)

    def point(self, state: SpikeState) -> Point:
        return Point(state.units, state.marginal or self.marginal(state.scales, state.observed))

    def released(self, state: SpikeState) -> SpikeState:
        return replace(state, marginal=None, coefficients=None)  # it may hold an N × N factor

    def start(self, rng: np.random.Generator, warmup: Warmup, at: Position | None) -> SpikeState:
        if at is None:
            kept, scales = self.first_terms(rng)
            units = self.inclusion.units(self.selection.terms.factors[kept]).unique()
            units = units.take(slice(self.inclusion.most))
        else:
            assert at.scales is not None and at.included is not None
            units, scales = at.included, at.scales
        point, rows = Point(units, self.marginal(scales, None)), self.problem.rows.size
        walking = (name for name in self.prior.sampled if name not in self.term_moves.moving)
        return SpikeState(
            units=units,
            scales=scales,
            tuning=self._tuned(point, self.inclusion.keys(units), 1, None),
            step_sizes={name: 2 / declared(name).curvature(rows, 0) ** 0.5 for name in walking},
            visited=np.arange(0),
        )

    def sweep(
        self, sweep: Sweep, state: SpikeState, redraw: object = None
    ) -> tuple[SpikeState, Acceptance]:
        for move in self.reversible_moves(sweep, state, runs=1):
            state, acceptance = move(state)
        return state, acceptance

    def reversible_moves(
        self, sweep: Sweep, state: SpikeState, runs: int = CORRECTED_RUNS
    ) -> list[Move]:
        def of_terms(now: SpikeState) -> tuple[SpikeState, Acceptance]:
            steps = now.tuning.steps // runs
            return now.at(*self.term_moves.moved(sweep.rng, self.point(now), now.tuning, steps)), {}

        def of_scales(now: SpikeState) -> tuple[SpikeState, Acceptance]:
            point, acceptance = walk(sweep.rng, self.point(now), self.prior, now.step_sizes)
            return now.at(point), acceptance

        return [*[of_terms] * runs, *[of_scales] * bool(state.step_sizes)]

    def kept(self, sweep: Sweep, state: SpikeState, info: Acceptance, latent: Array = None) -> Kept:
        """With a background, every effect has a part in it, so no coefficient is kept."""
        rows, included = self.problem.rows, self.inclusion.terms(state.units)
        draw = Draw(scales=state.scales, local=self._local, included=included)
        if latent is None and state.coefficients is not None and not self.whitener.size:
            own, count = state.coefficients, len(rows.unpenalised)
            draw = replace(draw, coefficients=own[:count], effects=own[count:])
        elif not self.inclusion.has_background:
            latent = self.draw_latent(sweep.rng, state) if latent is None else latent
            random_count = 0 if self.keeps_data else self.whitener.size
            ends = np.cumsum([rows.size, len(rows.unpenalised), included.size, random_count])
            _, unpenalised, effects, random, _ = np.split(latent, ends)
            draw = replace(
                draw, coefficients=np.append(unpenalised, random), effects=effects.copy()
            )
        return Kept(state, draw, steps=state.tuning.steps)

    @cached_property
    def _local(self) -> np.ndarray:
        return np.full(len(self.inclusion.variable), 1.0 * self.inclusion.has_background)

    def adapted(self, state: SpikeState, acceptance: Acceptance, warmup: Warmup) -> SpikeState:
        step_sizes = {
            name: float(warmup.adapted(size, acceptance[name], SCALE_ACCEPTANCE))
            for name, size in state.step_sizes.items()
        }
        tuning, visited = state.tuning, np.append(state.visited, self.inclusion.keys(state.units))
        if warmup.sweep % WINDOW == 0:
            tuning, visited = self._tuned(self.point(state), visited, WINDOW, tuning), np.arange(0)
        return replace(state, step_sizes=step_sizes, tuning=tuning, visited=visited)

    def _tuned(
        self, point: Point, visited: np.ndarray, sweeps: int, earlier: InclusionTuning | None
    ) -> InclusionTuning:
        return Window(
            scorer=self.scorer,
            scanned=self.selection.candidates,
            point=point,
            visited=visited,
            sweeps=sweeps,
            earlier=earlier,
        ).tuning()

    # What a family needs.

    def given(self, state: SpikeState, observed: GaussianData, scales: Globals) -> SpikeState:
        marginal = self.marginal(scales, observed)
        return replace(state, observed=observed, scales=scales, marginal=marginal)

    def conditional(self, state: SpikeState) -> Callable[..., np.ndarray]:
        return self.draw_latent

    def draw_latent(self, rng: np.random.Generator, state: SpikeState) -> np.ndarray:
        units, marginal = self.point(state)
        return marginal.latents(units, rng.standard_normal((1, marginal.normals_needed(units))))[0]

    def refined(
        self, rng: np.random.Generator, state: FamilyState, outcome: Outcome
    ) -> FamilyState:
        own, point = state.gaussian, self.point(state.gaussian)
        columns = point.marginal.columns(terms := self.inclusion.terms(own.units))
        listed, random = np.split(state.latent[self.problem.rows.size :], [len(columns)])
        rest = state.f - listed @ columns
        if outcome.family is Binomial:
            proposing = matching(*state.averages) if state.averages.size else self.problem.observed
            point, listed = self.term_moves.moved_as_binomial(
                rng, point, own.tuning, outcome, proposing, rest, listed
            )
            own = own.at(point)
            columns = point.marginal.columns(terms := self.inclusion.terms(own.units))
        distribution = outcome.distribution(state.parameter, own.scales.sigma)
        variances = point.marginal.variances(terms)
        listed = move_coefficients(rng, outcome, distribution, columns, variances, rest, listed)
        latent = np.concatenate([rest + listed @ columns, listed, random])
        return replace(state, gaussian=own, latent=latent)

    def particles(
        self,
        rng: np.random.Generator,
        state: SpikeState,
        latent: np.ndarray,
        origin: SpikeState | None = None,
    ) -> Particles:
        """Just one, which ends in the normal numbers that it is computed from. A move keeps those,
        as in Murray and Adams (2010), and so shifts f only as far as it must. Independent
        particles would stall beside a thousand random effects."""
        units, marginal = self.point(state)
        count = marginal.normals_needed(units)

        def latents(normals: np.ndarray) -> np.ndarray:
            return np.hstack([marginal.latents(units, normals), normals])

        def further() -> Latents:
            normals = np.vstack([np.zeros(count), rng.standard_normal((ROTATIONS, count))])
            mean, *ends = latents(normals)
            return Latents(mean, ends - mean)

        if origin is None:
            normals = latent[-count:] if latent.size else rng.standard_normal(count)
        else:  # a term that was out had a number too, which nothing depended on; it is drawn now
            old, new = self.inclusion.terms(origin.units), self.inclusion.terms(units)
            first, at = len(latent) - old.size, old.locate(new)
            of_terms = np.where(at >= 0, latent[first + at], rng.standard_normal(new.size))
            normals = np.append(latent[first - (count - new.size) : first], of_terms)
        return Particles(latents(normals[None]), further)
