"""Chains for the other families. Both run the Gaussian sweep on working data, and are exact."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from kit._mcmc import config
from kit._mcmc.chain import ChainState, MarginalSampler
from kit._mcmc.point import Point
from kit._mcmc.position import Position
from kit._mcmc.schedule import SweepInfo
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.families.base import Family, Outcome
from kit._model.parameters import Globals
from kit._model.problem import GaussianData
from kit._solvers.base import Draw
from kit._solvers.basis import Basis
from kit._solvers.function_space import FunctionSpace
from kit._solvers.latent import FunctionPrior, LatentPosterior, LatentState, WeightPrior

_LATENT_VALUES, _KEPT_DATA = 1, 2  # keep these random numbers apart from a sweep's others


@dataclass(frozen=True, kw_only=True)
class FamilySampler(MarginalSampler):
    """Its own `likelihood` has the first fit's working data, and each chain's state its own."""

    outcome: Outcome
    basis: Basis | None  # in weight space

    def start(self, rng: np.random.Generator) -> ChainState:
        rows, observed = self.problem.rows, self.problem.observed
        coefficients = len(rows.unpenalised) if self.basis is None else self.basis.size
        parameter = self.outcome.parameter * np.exp(rng.uniform(-0.3, 0.3))
        blank = LatentState(
            observed=observed, parameter=parameter, latent=np.zeros(rows.size + coefficients)
        )
        return replace(super().start(rng), working=self.with_data(blank, observed))

    def restart(self, position: Position) -> ChainState:
        observed, parameter, latent = position.observed, position.parameter, position.latent
        assert observed is not None and parameter is not None and latent is not None
        working = LatentState(observed=observed, parameter=parameter, latent=latent)
        return replace(super().restart(position), working=self.with_data(working, observed))

    def draw(self, state: ChainState) -> Draw:
        """In weight space it keeps the coefficients, which are fewer than the rows."""
        working = _working(state)
        parameter = working.parameter if self.outcome.parameter_name else None
        draw = replace(super().draw(state), parameter=parameter)
        if self.basis is None:
            return replace(draw, observed=self._kept_data(state))
        return replace(draw, coefficients=working.latent[self._rows :].copy())

    def with_data(self, working: LatentState, observed: GaussianData) -> LatentState:
        statistics = None if self.basis is None else self.basis.inner_products(observed)
        return replace(working, observed=observed, statistics=statistics)

    @property
    def _rows(self) -> int:
        return self.problem.rows.size

    def _kept_data(self, state: ChainState) -> GaussianData:
        return _working(state).observed

    def _gaussian_sweep(
        self, state: ChainState, coin: np.random.Generator | None = None
    ) -> tuple[ChainState, SweepInfo]:
        working, likelihood = _working(state), cast(Any, self.likelihood)
        if working.statistics is None:
            likelihood = likelihood.with_data(working.observed)
        else:
            likelihood = replace(likelihood, statistics=working.statistics)
        surrogates = self.surrogates.with_data_of(likelihood)
        gaussian = replace(self, likelihood=likelihood, surrogates=surrogates)
        return gaussian.move_scales(state, coin)

    def _latent_prior(self, point: Point) -> FunctionPrior | WeightPrior:
        unpenalised, n = self.problem.rows.unpenalised, self._rows
        if self.basis is None:
            shrunk = cast(FunctionSpace, self.likelihood).covariance.shrunk()
            covariance = shrunk.matrix(point.cache(self.likelihood), point.scales)
            return FunctionPrior.of(unpenalised, covariance[:n, :n])
        return WeightPrior(self.basis, point.local, point.scales)

    def _move_parameter(
        self, rng: np.random.Generator, working: LatentState, sigma: float
    ) -> LatentState:
        if self.outcome.parameter_name is None:
            return working

        def log_density(steps: np.ndarray) -> np.ndarray:
            distribution = self.outcome.distribution(
                working.parameter * np.exp(steps)[:, None], sigma
            )
            fit = self.outcome.log_likelihood(distribution, working.latent[: self._rows])
            return fit + distribution.log_prior()[:, 0]

        step = grid_gibbs_step(rng, log_density, self._rows**-0.5, 1.0)
        return replace(working, parameter=working.parameter * np.exp(step))


class AugmentedSampler(FamilySampler):
    """For families that are Gaussian given a random precision for each row: Pólya-Gamma for the
    binomial, and gamma for Student's t."""

    def _move(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        state, info = self._gaussian_sweep(state)
        # An unchecked surrogate and fresh precisions would drive each other to ever denser fits.
        if self._is_exploring(state) and self._has_surrogate(state):
            return state, info
        rng, working = state.generator(_LATENT_VALUES), _working(state)
        prior, scales = self._latent_prior(state.point), state.point.scales
        for _ in range(self._cycles):
            posterior = prior.given(working, float(scales.sigma))
            working = replace(working, latent=posterior.mean + posterior.noise(rng, 1)[0])
            # The precisions are integrated out of these moves, and so are drawn afresh after them.
            working = self._move_parameter(rng, working, float(scales.sigma))
            if "tau1" in self.prior.sampled:
                scales, by = self._move_globals(rng, working, scales)
                prior, working = prior.stretched(by), replace(working, latent=by * working.latent)
            distribution = self.outcome.distribution(working.parameter, float(scales.sigma))
            working = self.with_data(
                working, self._augment(rng, distribution, working.latent[: self._rows])
            )
        point = replace(state.point, scales=scales)
        return replace(state, point=point, working=working, log_likelihood=np.nan), info

    @property
    def _cycles(self) -> int:
        most = self.outcome.family.augmentation_cycles
        if self.basis is None:
            return most
        return int(
            np.clip(config.CYCLE_OPERATIONS / self._rows / len(self.basis.dense) ** 2, 1, most)
        )

    def _move_globals(
        self, rng: np.random.Generator, working: LatentState, scales: Globals
    ) -> tuple[Globals, float]:
        """Along the direction that the precisions would hold back: σ, or else the size of all the
        effects together. Also returns the factor by which the latent vector grows."""
        has_sigma = self.outcome.family.has_sigma
        if has_sigma and "sigma" not in self.prior.sampled:
            return scales, 1.0
        carried = scales.along_sigma if has_sigma else scales.along_effects
        latent, coefficients = np.split(working.latent, [self._rows])
        unshrunk = coefficients[: len(self.problem.rows.unpenalised)]

        def log_density(steps: np.ndarray) -> np.ndarray:
            moved, by = carried(np.exp(steps)), np.exp(steps * (not has_sigma))
            distribution = self.outcome.distribution(working.parameter, moved.sigma[:, None])
            # The shrunk coefficients keep their ratio to their scales. The others have none.
            size = by**2 * (unshrunk @ unshrunk) / UNPENALISED_VARIANCE
            fit = self.outcome.log_likelihood(distribution, np.outer(by, latent))
            return fit + len(unshrunk) * np.log(by) - size / 2 + self.prior.log_density(moved)

        step = grid_gibbs_step(rng, log_density, 0.5 * self._rows**-0.5, 0.2)
        return carried(np.exp(step)), np.exp(step * (not has_sigma))

    def _augment(
        self, rng: np.random.Generator, distribution: Family, latent: np.ndarray
    ) -> GaussianData:
        shift = self.outcome.shift
        response, precision = distribution.augment(rng, self.outcome.values, shift + latent)
        return GaussianData(response - shift, precision)


class CorrectedSampler(FamilySampler):
    """For counts: an importance correction (Andrieu, Doucet and Holenstein, 2010). The working
    data are fixed after warm-up, and their Gaussian model only proposes.

    A reversible sweep proposes the scales, and each side gets a set of latent vectors from that
    model, the current side's including the current vector. The sets' mean weights, likelihood over
    Gaussian likelihood, then give the exact acceptance ratio.
    """

    def _move(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        rng, working = state.generator(_LATENT_VALUES), _working(state)
        count = int(np.clip(config.PARTICLE_ELEMENTS // self._rows, 4, config.MAX_PARTICLES))

        def particles(point: Point) -> tuple[LatentPosterior, np.ndarray]:
            posterior = self._latent_prior(point).given(working, 1.0)
            return posterior, posterior.mean + posterior.noise(rng, count)

        moved, info = self._gaussian_sweep(state, coin=rng)
        posterior, latents = particles(moved.point)
        weights = self._log_weights(working, latents)
        if state.sweeps >= self.warmup // 10:  # until then, the Gaussian model leads the way
            old_posterior, others = particles(state.point)
            others[0] = working.latent
            old_weights = self._log_weights(working, others)
            if not np.log(rng.random()) < logsumexp(weights) - logsumexp(old_weights):
                moved = replace(state, surrogate_acceptance=moved.surrogate_acceptance)
                posterior, latents, weights = old_posterior, others, old_weights
        working = replace(working, latent=latents[_choose(rng, weights)].copy())
        for other in posterior.noise(rng, config.ROTATIONS):
            working = self._move_parameter(rng, self._rotate(rng, working, posterior, other), 1.0)
        return replace(moved, working=working), info

    def _log_weights(self, working: LatentState, latents: Float[np.ndarray, "m n+p"]) -> np.ndarray:
        (response, precision), at_rows = working.observed, latents[:, : self._rows]
        fit = self.outcome.log_likelihood(self.outcome.distribution(working.parameter), at_rows)
        # Without the constant, which is vast where a row's precision is tiny.
        return fit + (at_rows * (at_rows / 2 - response)) @ precision

    def _rotate(
        self,
        rng: np.random.Generator,
        working: LatentState,
        posterior: LatentPosterior,
        other: np.ndarray,
    ) -> LatentState:
        """A turn towards another draw keeps the Gaussian's density, so only the weights count."""

        def turned(angles: Any) -> np.ndarray:
            own = np.outer(np.cos(angles), working.latent - posterior.mean)
            return posterior.mean + own + np.outer(np.sin(angles), other)

        angle = grid_gibbs_step(
            rng, lambda each: self._log_weights(working, turned(each)), 0.05, 0.5
        )
        return replace(working, latent=turned(angle)[0])

    def _kept_data(self, state: ChainState) -> GaussianData:
        """Noisy values of f, moved by the likelihood's slope: half of a Langevin step, of which
        conditioning on them makes the other half."""
        working = _working(state)
        distribution = self.outcome.distribution(working.parameter)
        latent = working.latent[: self._rows]
        precision = config.SHARPNESS * working.observed.precision
        slope, _ = self.outcome.score_and_weight(distribution, latent)
        noise = state.generator(_KEPT_DATA).normal(0, precision**-0.5)
        return GaussianData(latent + slope / precision + noise, precision)

    def _adapt(self, state: ChainState, info: SweepInfo) -> ChainState:
        """The best Gaussian has the likelihood's mean slope and mean curvature."""
        state = super()._adapt(state, info)
        if state.sweeps <= self.warmup // 10:
            return state
        working = _working(state)
        latent = working.latent[: self._rows]
        distribution = self.outcome.distribution(working.parameter)
        seen = np.array([latent, *self.outcome.score_and_weight(distribution, latent)])
        most = (self.outcome.values + self.outcome.trials).sum()  # more is a wild draw's
        seen[1:] = seen[1:].clip(-most, most)
        share = 1 / (5 + max(state.sweeps - self.warmup / 2, 0))
        before = working.averages if working.averages.size else seen
        center, slope, curvature = averages = (1 - share) * before + share * seen
        working = replace(working, averages=averages)
        if state.sweeps % config.WINDOW:
            return replace(state, working=working)
        working = self.with_data(working, GaussianData(center + slope / curvature, curvature))
        return replace(state, working=working, log_likelihood=np.nan)


def grid_gibbs_step(
    rng: np.random.Generator,
    log_density: Callable[[Float[np.ndarray, " k"]], Float[np.ndarray, " k"]],
    finest: float,
    coarsest: float,
) -> float:
    """A step that keeps a density on the line: lay evenly spaced points, with the current one at a
    random place among them, and choose one by its density."""
    spacing = finest * (coarsest / finest) ** rng.random()
    steps = spacing * (np.arange(config.GRID_POINTS) - rng.integers(config.GRID_POINTS))
    return steps[_choose(rng, log_density(steps))]


def _choose(rng: np.random.Generator, log_weights: np.ndarray) -> int:
    return int(np.nanargmax(log_weights + rng.gumbel(size=len(log_weights))))


def _working(state: ChainState) -> LatentState:
    assert state.working is not None
    return state.working
