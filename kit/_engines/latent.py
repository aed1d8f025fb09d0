"""The two exact routes by which any family runs an engine's Gaussian sweep, on working data.

A latent vector is the sum of the model's terms at each row, f; then the coefficients of the
unpenalised columns; then whatever else its engine needs.
"""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._engines import family_moves
from kit._engines.base import FAMILY, KEPT_DATA, Engine, Info, Kept, Sampler, State, Sweep, Warmup
from kit._engines.initialise import GuidedEngine
from kit._engines.position import Position
from kit._model.families.base import Outcome
from kit._model.families.discrete import Binomial
from kit._model.problem import GaussianData, Problem
from kit._model.scales import Globals
from kit._setup import Model, Route
from kit._solvers.latent import Latents
from kit._util.arrays import Array
from kit._util.pytree import pytree

MATCHING_INTERVAL = 10  # sweeps of warm-up between two fits of the Gaussian to the likelihood
# The share of its curvature that the Gaussian gives up, times √N. With p effective parameters, that
# raises the weights' second moment by a factor of about exp(p/N) at most.
FLATTENING, MOST_FLATTENING = 1.5, 0.3
# A kept draw's working data are this many times as precise as the likelihood. Effects read from
# them have the posterior's variance to within about 0.25%.
SHARPNESS = 100.0
FURTHER_CYCLES = 2  # a sweep, of effects and a baseline hazard, which hold each other's size

Move = Callable[[State], tuple[State, Info]]
Redraw = Callable[[np.random.Generator, Float[np.ndarray, " n"], float], GaussianData]  # of f and σ


class Particles(NamedTuple):
    """Latent vectors from a Gaussian posterior."""

    drawn: Float[np.ndarray, "m size"]
    further: Callable[[], Latents]  # independent of those, to rotate towards


class GaussianEngine(GuidedEngine):
    """One that a family can wrap. Its states have `scales`, and working data, `observed`."""

    @property
    @abstractmethod
    def keeps_data(self) -> bool:
        """Whether a draw's effects are read from its working data."""

    @property
    def cycles(self) -> float:
        """How often it pays to change the working data after a sweep."""
        return 0

    @abstractmethod
    def sweep(self, sweep: Sweep, state: State, redraw: Redraw | None = None) -> tuple[State, Info]:
        """It may `redraw` the working data on the way."""

    @abstractmethod
    def kept(self, sweep: Sweep, state: State, info: Info, latent: Array = None) -> Kept: ...

    @abstractmethod
    def given(self, state: State, observed: GaussianData, scales: Globals) -> State: ...

    @abstractmethod
    def conditional(self, state: State) -> Callable[[np.random.Generator, State], np.ndarray]:
        """What draws a latent vector: at this state, or at one that a family has moved since."""

    def refined(
        self, rng: np.random.Generator, state: "FamilyState", outcome: Outcome
    ) -> "FamilyState":
        """After any moves of its own under the true likelihood."""
        return state

    @abstractmethod
    def reversible_moves(self, sweep: Sweep, state: State) -> list[Move]:
        """Together they are a sweep. The last one's `Info` is that of the sweep."""

    @abstractmethod
    def particles(
        self, rng: np.random.Generator, state: State, latent: np.ndarray, origin: State = None
    ) -> Particles:
        """The first is `latent`, unless that is empty. If it is of another state, the `origin`, the
        first may depend on it, by a coupling that is the same in either direction."""


@pytree
class FamilyState:
    gaussian: State
    parameter: Array
    latent: Float[np.ndarray, " size"]  # empty before the first sweep
    averages: Float[np.ndarray, "3 n"]  # of f, the score and the weight; empty until there are any

    @property
    def f(self) -> Float[np.ndarray, " n"]:
        return self.latent[: len(self.gaussian.observed.response)]

    def position(self, key: np.ndarray, sweeps: int) -> Position:
        own = self.gaussian.position(key, sweeps)
        return replace(own, observed=self.gaussian.observed, parameter=self.parameter)


def sampler_around(engine: GaussianEngine, model: Model) -> Sampler:
    if model.setup.route is Route.DIRECT:
        return Sampler(engine, model.setup.warmup)
    assert model.outcome is not None
    route = Augmented if model.setup.route is Route.AUGMENTED else Corrected
    return Sampler(route(engine, model.outcome), model.setup.warmup)


@dataclass(frozen=True)
class _Wrapper(Engine):
    gaussian: GaussianEngine
    outcome: Outcome

    @property
    def problem(self) -> Problem:
        return self.gaussian.problem

    @property
    def draw_factor(self) -> int:
        return self.gaussian.draw_factor

    def settings(self) -> AbstractContextManager:
        return self.gaussian.settings()

    def compilations(self, sweep: Sweep, state: FamilyState) -> list[Callable[[], object]]:
        return self.gaussian.compilations(sweep, state.gaussian)

    def released(self, state: FamilyState) -> FamilyState:
        return replace(state, gaussian=self.gaussian.released(state.gaussian))

    def start(self, rng: np.random.Generator, warmup: Warmup, at: Position | None) -> FamilyState:
        levels, parameter = self.outcome.levels, self.outcome.parameter
        if at is not None:
            parameter = at.parameter
        elif levels is None:
            parameter = parameter * np.exp(rng.uniform(-0.3, 0.3))
        else:
            parameter = parameter * np.exp(rng.standard_normal(len(parameter)) @ levels.root)
        own = self.gaussian.start(rng, warmup, at)
        own = self.gaussian.given(own, (at and at.observed) or self.problem.observed, own.scales)
        return FamilyState(
            gaussian=own, parameter=parameter, latent=np.zeros(0), averages=np.zeros((3, 0))
        )

    def kept(self, sweep: Sweep, state: FamilyState, info: Info) -> Kept:
        kept = self.gaussian.kept(sweep, state.gaussian, info, state.latent)
        draw = replace(
            kept.draw,
            parameter=state.parameter if self.outcome.parameter_name else None,
            observed=self._kept_data(sweep, state) if self.gaussian.keeps_data else None,
        )
        return kept._replace(state=replace(state, gaussian=kept.state), draw=draw)

    def _kept_data(self, sweep: Sweep, state: FamilyState) -> GaussianData:
        return state.gaussian.observed

    def _averaged(self, state: FamilyState, parameter: Array, warmup: Warmup) -> FamilyState:
        """With this sweep in its running means, as they would be at `parameter`."""
        outcome = self.outcome
        slope, weight = outcome.score_and_weight(outcome.distribution(parameter), state.f)
        counts = outcome.values if outcome.levels is None else 1  # a time or a grade counts once
        most = (outcome.powers * (counts + outcome.trials)).sum()  # more is a wild draw's
        seen = np.array([state.f, slope.clip(-most, most), weight.clip(max=most)])
        share = 1 / (5 + max(warmup.sweep - warmup.length / 2, 0))
        before = state.averages if state.averages.size else seen
        return replace(state, averages=(1 - share) * before + share * seen)


class Augmented(_Wrapper):
    """For families that are Gaussian given random working data: Pólya-Gamma precisions for the
    binomial and for grades, gamma ones for Student's t, and the hidden values of a censored y."""

    def sweep(self, sweep: Sweep, state: FamilyState) -> tuple[FamilyState, Info]:
        engine, outcome, rng = self.gaussian, self.outcome, sweep.generator(FAMILY)
        own, info = engine.sweep(sweep, state.gaussian, partial(self.augmented, state.parameter))
        state, draw_latent = replace(state, gaussian=own), engine.conditional(own)
        for _ in range(int(np.clip(engine.cycles, 1, outcome.family.augmentation_cycles))):
            state = replace(state, latent=draw_latent(rng, state.gaussian))
            state = self._redrawn(rng, engine.refined(rng, state, outcome))
        return state, info

    def _redrawn(self, rng: np.random.Generator, state: FamilyState) -> FamilyState:
        """The working data are integrated out of these moves, so they are then drawn afresh."""
        outcome, f, scales = self.outcome, state.f, state.gaussian.scales
        unshrunk = state.latent[len(f) :][: len(self.problem.rows.unpenalised)]
        parameter = family_moves.move_parameter(rng, outcome, state.parameter, f, scales.sigma)
        scales, by = family_moves.move_globals(
            rng, outcome, self.gaussian.prior, scales, parameter, f, unshrunk
        )
        parameter = family_moves.grown(outcome, parameter, by)
        observed = self.augmented(parameter, rng, by * f, scales.sigma)
        own = self.gaussian.given(state.gaussian, observed, scales)
        return replace(state, gaussian=own, parameter=parameter, latent=by * state.latent)

    def augmented(
        self, parameter: Array, rng: np.random.Generator, f: np.ndarray, sigma: float
    ) -> GaussianData:
        distribution, shift = self.outcome.distribution(parameter, sigma), self.outcome.shift
        response, precision = distribution.augment(rng, self.outcome.values, shift + f)
        return GaussianData(response - shift, precision)

    def adapted(self, state: FamilyState, info: Info, warmup: Warmup) -> FamilyState:
        state = replace(state, gaussian=self.gaussian.adapted(state.gaussian, info, warmup))
        if self.outcome.family is not Binomial:  # only its moves in `refined` read the averages
            return state
        return self._averaged(state, state.parameter, warmup)


class Corrected(_Wrapper):
    """For counts and times: an importance correction (Andrieu, Doucet and Holenstein, 2010). The
    working data depend only on warm-up and the family's parameter, and their model only proposes.

    Each end of a reversible move gets particles from that model, and the current latent vector is
    among those of its own end. Their mean weights then give the exact acceptance ratio.
    """

    def sweep(self, sweep: Sweep, state: FamilyState) -> tuple[FamilyState, Info]:
        engine, rng, own = self.gaussian, sweep.generator(FAMILY), state.gaussian
        particles = engine.particles(rng, own, state.latent)
        weights = self.log_weights(state, particles.drawn)
        for move in engine.reversible_moves(sweep, own):
            proposed, info = move(own)
            others = engine.particles(rng, proposed, particles.drawn[0], origin=own)
            their_weights = self.log_weights(state, others.drawn)
            log_odds = np.logaddexp.reduce(their_weights) - np.logaddexp.reduce(weights)
            if sweep.warmup.is_led or np.log(rng.random()) < log_odds:
                own, particles, weights = proposed, others, their_weights
        state = self._renewed(rng, replace(state, gaussian=own), particles, weights)
        if self.follows_parameter and self.outcome.levels is not None:
            for _ in range(int(min(engine.cycles, FURTHER_CYCLES))):
                particles = engine.particles(rng, state.gaussian, state.latent)
                weights = self.log_weights(state, particles.drawn)
                state = self._renewed(rng, state, particles, weights)
        return state, info

    def _renewed(
        self, rng: np.random.Generator, state: FamilyState, particles: Particles, logs: np.ndarray
    ) -> FamilyState:
        """With a particle that is chosen by the `logs` of the weights, and then rotated, so that
        the latent vector moves even if it is chosen again."""
        state = replace(state, latent=particles.drawn[family_moves.choose(rng, logs)])
        mean, others = particles.further()
        for other in others:
            weights = partial(self.log_weights, state)
            latent = family_moves.rotated(rng, weights, mean, state.latent, other)
            state = replace(state, latent=latent)
            if not self.follows_parameter:
                state = self._with_moved_parameter(rng, state)
        if not self.follows_parameter:
            return state
        for _ in others:  # the Gaussian depends on it, so it moves only after that one's last use
            state = self._with_moved_parameter(rng, state)
        return self.matched(state)

    def _with_moved_parameter(self, rng: np.random.Generator, state: FamilyState) -> FamilyState:
        parameter = family_moves.move_parameter(rng, self.outcome, state.parameter, state.f)
        return replace(state, parameter=parameter)

    def log_weights(
        self, state: FamilyState, latents: Float[np.ndarray, "m size"]
    ) -> Float[np.ndarray, " m"]:
        """The likelihood over that of the working data."""
        response, precision = state.gaussian.observed
        f = latents[:, : len(response)]
        fit = self.outcome.log_likelihood(self.outcome.distribution(state.parameter), f)
        # Without the constant, which is vast where a row's precision is tiny.
        return fit + (f * (f / 2 - response)) @ precision

    @property
    def follows_parameter(self) -> bool:
        """A large dispersion asks for smaller effects, and a steep baseline hazard for larger ones,
        than one Gaussian would ever propose. The chain would stall there."""
        has_parameter = self.outcome.parameter_name and np.size(self.outcome.parameter)
        return bool(has_parameter) and self.gaussian.cycles >= 1

    def matched(self, state: FamilyState) -> FamilyState:
        """With the Gaussian that best fits the likelihood, by what warm-up has seen so far."""
        if not state.averages.size:
            return state
        outcome, own, (center, slope, weight) = self.outcome, state.gaussian, state.averages
        if self.follows_parameter:
            # The averages are at the initial fit's parameter. How far they lie from the values at
            # the mean of f hardly depends on the parameter, in units of the weight.
            first_slope, first_weight = outcome.score_and_weight(outcome.distribution(), center)
            now = outcome.distribution(state.parameter)
            new_slope, new_weight = outcome.score_and_weight(now, center)
            by = new_weight / first_weight
            slope, weight = new_slope + by * (slope - first_slope), by * weight
        observed = matching(center, slope, weight, outcome.family.most_working_residual)
        return replace(state, gaussian=self.gaussian.given(own, observed, own.scales))

    def adapted(self, state: FamilyState, info: Info, warmup: Warmup) -> FamilyState:
        state = replace(state, gaussian=self.gaussian.adapted(state.gaussian, info, warmup))
        if warmup.is_led:
            return state
        parameter = self.outcome.parameter if self.follows_parameter else state.parameter
        state = self._averaged(state, parameter, warmup)
        return state if warmup.sweep % MATCHING_INTERVAL else self.matched(state)

    def _kept_data(self, sweep: Sweep, state: FamilyState) -> GaussianData:
        """Noisy values of f, moved by the likelihood's slope: half of a Langevin step, of which
        conditioning on them makes the other half."""
        outcome, precision = self.outcome, SHARPNESS * state.gaussian.observed.precision
        slope, _ = outcome.score_and_weight(outcome.distribution(state.parameter), state.f)
        noise = sweep.generator(KEPT_DATA).normal(0, precision**-0.5)
        return GaussianData(state.f + slope / precision + noise, precision)


def matching(
    center: np.ndarray, slope: np.ndarray, weight: np.ndarray, most_residual: float = np.inf
) -> GaussianData:
    """The best Gaussian has the likelihood's mean slope and mean curvature. This one is a little
    flatter, since a chain stalls where the likelihood's tail is heavier than the proposal's."""
    precision = np.maximum(weight, np.abs(slope) / most_residual)
    precision *= weight.sum() / precision.sum()
    precision *= 1 - min(FLATTENING / len(center) ** 0.5, MOST_FLATTENING)
    return GaussianData(center + slope / precision, precision)
