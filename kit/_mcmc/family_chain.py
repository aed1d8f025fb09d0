"""Chains for the other families. Both run the Gaussian sweep on working data, and are exact."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.special import logsumexp

from kit._mcmc import config, working_data
from kit._mcmc.chain import ChainState, MarginalSampler
from kit._mcmc.point import Point
from kit._mcmc.position import Position
from kit._mcmc.schedule import SweepInfo
from kit._mcmc.surrogate import excess_misfit
from kit._model.families.base import Outcome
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
        blank = working_data.first(rng, self.outcome, observed, rows.size + coefficients)
        return replace(super().start(rng), working=self.with_data(blank, observed))

    def restart(self, position: Position) -> ChainState:
        working = working_data.at_position(position)
        return replace(super().restart(position), working=self.with_data(working, working.observed))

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

    @property
    def _affordable_cycles(self) -> float:
        """How often the working data can change, for about the cost of a sweep."""
        if self.basis is None:
            return np.inf
        return config.CYCLE_OPERATIONS / self._rows / len(self.basis.dense) ** 2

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
        response, precision = self.problem.observed
        excess = excess_misfit(working.observed, response - self.selection.residual / precision)
        surrogates = self.surrogates.with_data_of(likelihood, excess)
        gaussian = replace(self, likelihood=likelihood, surrogates=surrogates)
        return gaussian.move_scales(state, coin)

    def _latent_prior(self, point: Point) -> FunctionPrior | WeightPrior:
        unpenalised, n = self.problem.rows.unpenalised, self._rows
        if self.basis is None:
            shrunk = cast(FunctionSpace, self.likelihood).covariance.shrunk()
            covariance = shrunk.matrix(point.cache(self.likelihood), point.scales)
            return FunctionPrior.of(unpenalised, covariance[:n, :n])
        return WeightPrior(self.basis, point.local, point.scales)


class AugmentedSampler(FamilySampler):
    """For families that are Gaussian given random working data: Pólya-Gamma precisions for the
    binomial and for grades, gamma ones for Student's t, and the hidden values of a censored y."""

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
            working = working_data.move_parameter(rng, self.outcome, working, float(scales.sigma))
            if "tau1" in self.prior.sampled:
                unshrunk = working.latent[self._rows :][: len(self.problem.rows.unpenalised)]
                scales, by = working_data.move_globals(
                    rng, self.outcome, self.prior, working, scales, unshrunk
                )
                prior = prior.stretched(by)
                working = working_data.stretched(self.outcome, working, by)
            observed = working_data.augmented(rng, self.outcome, working, float(scales.sigma))
            working = self.with_data(working, observed)
        point = replace(state.point, scales=scales)
        return replace(state, point=point, working=working, log_likelihood=np.nan), info

    @property
    def _cycles(self) -> int:
        return int(np.clip(self._affordable_cycles, 1, self.outcome.family.augmentation_cycles))


class CorrectedSampler(FamilySampler):
    """For counts and times: an importance correction (Andrieu, Doucet and Holenstein, 2010). The
    working data depend only on warm-up and the family's parameter, and their model only proposes.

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
        weights = working_data.log_weights(self.outcome, working, latents)
        if state.sweeps >= self.warmup // 10:  # until then, the Gaussian model leads the way
            old_posterior, others = particles(state.point)
            others[0] = working.latent
            old_weights = working_data.log_weights(self.outcome, working, others)
            if not np.log(rng.random()) < logsumexp(weights) - logsumexp(old_weights):
                moved = replace(state, surrogate_acceptance=moved.surrogate_acceptance)
                posterior, latents, weights = old_posterior, others, old_weights
        working = replace(working, latent=latents[working_data.choose(rng, weights)].copy())
        for other in posterior.noise(rng, config.ROTATIONS):
            _, latent = working_data.rotated(
                rng, self.outcome, working, posterior.mean, working.latent, other
            )
            working = replace(working, latent=latent)
        # The Gaussian may depend on the parameter, which so moves only after its last use.
        for _ in range(config.PARAMETER_MOVES):
            working = working_data.move_parameter(rng, self.outcome, working, 1.0)
        moved = replace(moved, working=working)
        return self.matched(moved) if self._follows_parameter else moved, info

    def matched(self, state: ChainState) -> ChainState:
        """With the Gaussian that best fits the likelihood, by what warm-up has seen so far."""
        working = _working(state)
        if not working.averages.size:
            return state
        averages = working.averages
        if self._follows_parameter:
            averages = working_data.averages_at_parameter(self.outcome, working)
        working = self.with_data(working, working_data.matching(averages))
        return replace(state, working=working, log_likelihood=np.nan)

    @property
    def _follows_parameter(self) -> bool:
        """A large dispersion asks for smaller effects, and a steep baseline hazard for larger ones,
        than one Gaussian would ever propose. The chain would stall there."""
        has_parameter = self.outcome.parameter_name and np.size(self.outcome.parameter)
        return bool(has_parameter) and self._affordable_cycles >= 1

    def _kept_data(self, state: ChainState) -> GaussianData:
        return working_data.sharpened(state.generator(_KEPT_DATA), self.outcome, _working(state))

    def _adapt(self, state: ChainState, info: SweepInfo) -> ChainState:
        state = super()._adapt(state, info)
        if state.sweeps <= self.warmup // 10:
            return state
        working = seen = _working(state)
        if self._follows_parameter:
            seen = replace(working, parameter=self.outcome.parameter)
        averages = working_data.averaged(self.outcome, seen, state.sweeps, self.warmup).averages
        state = replace(state, working=replace(working, averages=averages))
        return state if state.sweeps % config.WINDOW else self.matched(state)


def _working(state: ChainState) -> LatentState:
    assert state.working is not None
    return state.working
