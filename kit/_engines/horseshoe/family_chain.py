"""Chains for the other families. Both run the Gaussian sweep on working data, and are exact."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.special import logsumexp

from kit._engines import working_data
from kit._engines.horseshoe import config, exact
from kit._engines.horseshoe.chain import ChainState, MarginalSampler, SweepInfo
from kit._engines.horseshoe.delayed_acceptance import Known, Redraw
from kit._engines.position import Position
from kit._model.families.base import Outcome
from kit._model.problem import GaussianData
from kit._model.trace import Draw
from kit._solvers.basis import Basis
from kit._solvers.latent import FunctionPrior, Latents, LatentState, WeightPrior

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
        self, state: ChainState, is_backwards: bool = False, redraw: Redraw | None = None
    ) -> tuple[ChainState, SweepInfo]:
        working, likelihood = _working(state), cast(Any, self.likelihood)
        if working.statistics is None:
            likelihood = likelihood.with_data(working.observed)
        else:
            likelihood = replace(likelihood, statistics=working.statistics)
        surrogate = self.surrogate and self.surrogate.with_data(
            working.observed, working.statistics
        )
        gaussian = replace(self, likelihood=likelihood, surrogate=surrogate)
        return gaussian.move_scales(state, is_backwards, redraw)

    def _latent_prior(self, state: ChainState) -> FunctionPrior | WeightPrior:
        point = state.point
        if self.basis is None:
            covariance = exact.shrunk_covariance(self.device, point, state.head.slots)
            noise = point.scales.sigma**2 / self.problem.observed.precision.mean()
            return FunctionPrior.of(self.problem.rows.unpenalised, covariance, noise)
        return WeightPrior(self.basis, point.local, point.scales)


class AugmentedSampler(FamilySampler):
    """For families that are Gaussian given random working data: Pólya-Gamma precisions for the
    binomial and for grades, gamma ones for Student's t, and the hidden values of a censored y."""

    def _move(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        state, info = self._gaussian_sweep(state, redraw=self._redraw(_working(state)))
        rng, working = state.generator(_LATENT_VALUES), _working(state)
        prior, scales = self._latent_prior(state), state.point.scales
        for _ in range(self._cycles):
            mean, noise = prior.given(rng, working, float(scales.sigma), 1)
            working = replace(working, latent=mean + noise[0])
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
        return replace(state, point=point, working=working, known=Known()), info

    def _redraw(self, working: LatentState) -> Redraw | None:
        """In weight space, new working data would need new inner products."""

        def redraw(rng: np.random.Generator, fitted: np.ndarray, sigma: float) -> GaussianData:
            return working_data.augmented(rng, self.outcome, replace(working, latent=fitted), sigma)

        return redraw if self.basis is None and self.surrogate else None

    @property
    def _cycles(self) -> int:
        if self.basis is None and self.surrogate:
            return config.CYCLES_BESIDE_REDRAWS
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

        def particles(at: ChainState) -> tuple[Latents, np.ndarray]:
            """Also returns further draws, to rotate towards."""
            mean, noise = self._latent_prior(at).given(rng, working, 1.0, count + config.ROTATIONS)
            return Latents(mean, noise[count:]), mean + noise[:count]

        moved, info = self._gaussian_sweep(state, is_backwards=rng.random() < 0.5)
        posterior, latents = particles(moved)
        weights = working_data.log_weights(self.outcome, working, latents)
        if state.sweeps >= self.warmup // 10:  # until then, the Gaussian model leads the way
            old_posterior, others = particles(state)
            others[0] = working.latent
            old_weights = working_data.log_weights(self.outcome, working, others)
            if not np.log(rng.random()) < logsumexp(weights) - logsumexp(old_weights):
                moved = state
                posterior, latents, weights = old_posterior, others, old_weights
        working = replace(working, latent=latents[working_data.choose(rng, weights)].copy())
        for other in posterior.noise:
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
        return replace(state, working=working, known=Known())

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
