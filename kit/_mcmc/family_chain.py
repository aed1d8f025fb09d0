"""Chains for the other families. Both run the Gaussian sweep on working data, and are exact."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from kit._mcmc import config
from kit._mcmc.chain import NO_COEFFICIENTS, ChainState, MarginalSampler
from kit._mcmc.point import Point, program, shrunk_covariance
from kit._mcmc.position import Position
from kit._mcmc.schedule import SweepInfo
from kit._mcmc.trace import Trace
from kit._model.families.base import Family, Outcome
from kit._model.parameters import DECLARED, Globals
from kit._model.scale_prior import ScalePrior, prior_variances
from kit._model.terms import UNPENALISED_VARIANCE, Array, Observed
from kit._solvers.base import Conditioner, Draw
from kit._solvers.kernel_likelihood import KernelLikelihood
from kit._solvers.latent import FunctionPrior, Gaussian, LatentState, WeightPrior, inner_products
from kit._solvers.sampled import SampledConditioner

GRID_POINTS = 12  # points that one move along a line chooses among
CYCLE_OPERATIONS = 1e9  # for all cycles of the latent values after one sweep
MAX_PARTICLES, PARTICLE_ELEMENTS, ROTATIONS = 64, 2**19, 2
# A kept draw's working data are this many times as precise as the likelihood. Effects read from
# them have the posterior's variance to within about 0.25%.
SHARPNESS = 100.0


@dataclass(frozen=True, kw_only=True)
class FamilySampler(MarginalSampler):
    """Its own `likelihood` has the first fit's working data, and each chain's state its own."""

    outcome: Outcome = field()
    columns: Float[np.ndarray, "p n"] | None  # of every term, in weight space

    def conditioner(self, trace: Trace) -> Conditioner:
        if self.columns is None:
            return super().conditioner(trace)
        return SampledConditioner(self.problem)

    def start(self, rng: np.random.Generator) -> ChainState:
        rows = self.problem.rows
        coefficients = len(rows.fixed if self.columns is None else self.columns)
        nuisance = self.outcome.nuisance * np.exp(rng.uniform(-0.3, 0.3))
        blank = LatentState(
            self.problem.observed, None, nuisance, np.zeros(rows.size + coefficients)
        )
        return replace(super().start(rng), working=self.with_data(blank, blank.observed))

    def restart(self, position: Position) -> ChainState:
        observed, nuisance, latent = position.observed, position.nuisance, position.latent
        assert observed is not None and nuisance is not None and latent is not None
        working = self.with_data(LatentState(observed, None, nuisance, latent), observed)
        return replace(super().restart(position), working=working)

    def draw(self, state: ChainState) -> Draw:
        """In weight space it keeps the coefficients, which are fewer than the rows."""
        working, (scales, local) = (
            _working(state),
            jax.device_get((state.point.scales, state.point.local)),
        )
        nuisance = working.nuisance if self.outcome.nuisance_name else None
        if self.columns is None:
            return Draw(scales, local, NO_COEFFICIENTS, self._kept_data(state), nuisance)
        return Draw(scales, local, working.latent[self._rows :].copy(), None, nuisance)

    def with_data(self, working: LatentState, observed: Observed) -> LatentState:
        if self.columns is None:
            return working._replace(observed=observed)
        terms = self.problem.all_terms() if working.products is None else working.products.terms
        products = inner_products(terms, self.columns, observed)
        return working._replace(observed=observed, products=products)

    @property
    def _rows(self) -> int:
        return self.problem.rows.size

    def _kept_data(self, state: ChainState) -> Observed:
        return _working(state).observed

    def _gaussian_sweep(
        self, state: ChainState, backwards: bool = False
    ) -> tuple[ChainState, SweepInfo]:
        working, likelihood = _working(state), cast(Any, self.likelihood)
        if working.products is None:
            likelihood = likelihood._replace(observed=jax.device_put(working.observed))
        else:
            likelihood = likelihood._replace(reduced=jax.device_put(working.products))
        surrogates = tuple(surrogate.with_data(likelihood) for surrogate in self.surrogates)
        return replace(self, likelihood=likelihood, surrogates=surrogates).move_scales(
            state, backwards
        )

    def _latent_prior(self, point: Point, working: LatentState) -> FunctionPrior | WeightPrior:
        fixed = self.problem.rows.fixed
        if self.columns is None or working.products is None:
            covariance = shrunk_covariance(cast(KernelLikelihood, self.likelihood), point)
            return FunctionPrior.of(fixed, np.asarray(covariance))
        scales, local = jax.device_get((point.scales, point.local))
        variances = prior_variances(working.products.terms, local, scales)
        return WeightPrior(self.columns, np.sqrt(variances), len(fixed))

    def _move_nuisance(
        self, rng: np.random.Generator, working: LatentState, sigma: float
    ) -> LatentState:
        if self.outcome.nuisance_name is None:
            return working

        def log_density(steps: np.ndarray) -> np.ndarray:
            law = self.outcome.law(working.nuisance * np.exp(steps)[:, None], sigma)
            fit = self.outcome.log_likelihood(law, working.latent[: self._rows])
            return fit + law.log_prior()[:, 0]

        step = grid_gibbs_step(rng, log_density, self._rows**-0.5, 1.0)
        return working._replace(nuisance=working.nuisance * np.exp(step))


class AugmentedSampler(FamilySampler):
    """For families that are Gaussian given a random precision for each row: Pólya-Gamma for the
    binomial, and gamma for Student's t."""

    def _move(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        state, info = self._gaussian_sweep(state)
        # An unchecked surrogate and fresh precisions would drive each other to ever denser fits.
        if self._is_exploring(state) and self._has_surrogate(state):
            return state, info
        rng, working = _generator(state, 1), _working(state)
        prior, scales = self._latent_prior(state.point, working), jax.device_get(state.point.scales)
        for _ in range(self._cycles):
            posterior = prior.given(working, float(scales.sigma))
            working = working._replace(latent=posterior.mean + posterior.noise(rng, 1)[0])
            # The precisions are integrated out of these moves, and so are drawn afresh after them.
            working = self._move_nuisance(rng, working, float(scales.sigma))
            if self.prior.free.tau:
                scales, by = self._move_globals(rng, working, scales)
                prior, working = prior.stretched(by), working._replace(latent=by * working.latent)
            law = self.outcome.law(working.nuisance, float(scales.sigma))
            working = self.with_data(working, self._augment(rng, law, working.latent[: self._rows]))
        point = replace(state.point, scales=jax.device_put(scales))
        return replace(state, point=point, working=working, log_likelihood=np.nan), info

    @property
    def _cycles(self) -> int:
        most = self.outcome.kind.augmentation_cycles
        if self.columns is None:
            return most
        return int(np.clip(CYCLE_OPERATIONS / self._rows / len(self.columns) ** 2, 1, most))

    def _move_globals(
        self, rng: np.random.Generator, working: LatentState, scales: Globals
    ) -> tuple[Globals, float]:
        """Along the direction that the precisions would hold back: σ, or else the size of all the
        effects together. Also returns the factor by which the latent vector grows."""
        free, is_stretch = self.prior.free, not self.outcome.kind.has_sigma
        if not (is_stretch or free.sigma):
            return scales, 1.0
        powers = [each.with_effects if is_stretch else each.with_sigma for each in DECLARED]
        direction = np.multiply(powers, free)
        latent, coefficients = np.split(working.latent, [self._rows])
        fixed = coefficients[: len(self.problem.rows.fixed)]

        def log_density(steps: np.ndarray) -> np.ndarray:
            moved = np.array(scales) * np.exp(np.outer(steps, direction))
            by = np.exp(steps * is_stretch)
            law = self.outcome.law(working.nuisance, Globals(*moved.T).sigma[:, None])
            # The shrunk coefficients keep their ratio to their scales. The fixed ones have none.
            of_fixed = len(fixed) * np.log(by) - by**2 * (fixed @ fixed) / (
                2 * UNPENALISED_VARIANCE
            )
            fit = self.outcome.log_likelihood(law, np.outer(by, latent))
            return fit + of_fixed + np.asarray(_log_priors(self.prior, moved))

        step = grid_gibbs_step(rng, log_density, 0.5 * self._rows**-0.5, 0.2)
        return Globals(*np.array(scales) * np.exp(step * direction)), np.exp(step * is_stretch)

    def _augment(self, rng: np.random.Generator, law: Family, latent: np.ndarray) -> Observed:
        shift = self.outcome.shift
        response, precision = law.augment(rng, self.outcome.values, shift + latent)
        return Observed(response - shift, precision)


class CorrectedSampler(FamilySampler):
    """For counts: an importance correction (Andrieu, Doucet and Holenstein, 2010). The working
    data are fixed after warm-up, and their Gaussian model only proposes.

    A reversible sweep proposes the scales, and each side gets a set of latent vectors from that
    model, the current side's including the current vector. The sets' mean weights, likelihood over
    Gaussian likelihood, then give the exact acceptance ratio.
    """

    def _move(self, state: ChainState) -> tuple[ChainState, SweepInfo]:
        rng, working = _generator(state, 1), _working(state)
        count = int(np.clip(PARTICLE_ELEMENTS // self._rows, 4, MAX_PARTICLES))

        def particles(point: Point) -> tuple[Gaussian, np.ndarray]:
            posterior = self._latent_prior(point, working).given(working, 1.0)
            return posterior, posterior.mean + posterior.noise(rng, count)

        moved, info = self._gaussian_sweep(state, backwards=rng.random() < 0.5)
        posterior, latents = particles(moved.point)
        weights = self._log_weights(working, latents)
        if state.sweeps > self.warmup // 10:  # until then, the Gaussian model leads the way
            old_posterior, rivals = particles(state.point)
            rivals[0] = working.latent
            old_weights = self._log_weights(working, rivals)
            if not np.log(rng.random()) < logsumexp(weights) - logsumexp(old_weights):
                moved = replace(state, surrogate_acceptance=moved.surrogate_acceptance)
                posterior, latents, weights = old_posterior, rivals, old_weights
        working = working._replace(latent=latents[_choose(rng, weights)].copy())
        for other in posterior.noise(rng, ROTATIONS):
            working = self._move_nuisance(rng, self._rotate(rng, working, posterior, other), 1.0)
        return replace(moved, working=working), info

    def _log_weights(self, working: LatentState, latents: Float[np.ndarray, "m n+p"]) -> np.ndarray:
        (response, precision), at_rows = working.observed, latents[:, : self._rows]
        fit = self.outcome.log_likelihood(self.outcome.law(working.nuisance), at_rows)
        # Without the constant, which is vast where a row's precision is tiny.
        return fit + (at_rows * (at_rows / 2 - response)) @ precision

    def _rotate(
        self, rng: np.random.Generator, working: LatentState, posterior: Gaussian, other: np.ndarray
    ) -> LatentState:
        """A turn towards another draw keeps the Gaussian's density, so only the weights count."""

        def turned(angles: Any) -> np.ndarray:
            own = np.outer(np.cos(angles), working.latent - posterior.mean)
            return posterior.mean + own + np.outer(np.sin(angles), other)

        angle = grid_gibbs_step(
            rng, lambda each: self._log_weights(working, turned(each)), 0.05, 0.5
        )
        return working._replace(latent=turned(angle)[0])

    def _kept_data(self, state: ChainState) -> Observed:
        """Noisy values of f, moved by the likelihood's slope: half of a Langevin step, of which
        conditioning on them makes the other half."""
        working = _working(state)
        latent, precision = working.latent[: self._rows], SHARPNESS * working.observed.precision
        slope, _ = self.outcome.slopes(self.outcome.law(working.nuisance), latent)
        noise = _generator(state, 2).normal(0, precision**-0.5)
        return Observed(latent + slope / precision + noise, precision)

    def _adapt(self, state: ChainState, info: SweepInfo) -> ChainState:
        """The best Gaussian has the likelihood's mean slope and mean curvature."""
        state = super()._adapt(state, info)
        if state.sweeps <= self.warmup // 10:
            return state
        working = _working(state)
        latent = working.latent[: self._rows]
        seen = np.array([latent, *self.outcome.slopes(self.outcome.law(working.nuisance), latent)])
        most = (self.outcome.values + self.outcome.trials).sum()  # more is a wild draw's
        seen[1:] = seen[1:].clip(-most, most)
        share = 1 / (5 + max(state.sweeps - self.warmup / 2, 0))
        before = working.averages if working.averages.size else seen
        center, slope, curvature = averages = (1 - share) * before + share * seen
        working = working._replace(averages=averages)
        if state.sweeps % config.WINDOW:
            return replace(state, working=working)
        working = self.with_data(working, Observed(center + slope / curvature, curvature))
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
    steps = spacing * (np.arange(GRID_POINTS) - rng.integers(GRID_POINTS))
    return steps[_choose(rng, log_density(steps))]


def _choose(rng: np.random.Generator, log_weights: np.ndarray) -> int:
    return int(np.nanargmax(log_weights + rng.gumbel(size=len(log_weights))))


def _generator(state: ChainState, purpose: int) -> np.random.Generator:
    return np.random.default_rng([*state.key, state.sweeps, purpose])


def _working(state: ChainState) -> LatentState:
    assert state.working is not None
    return state.working


@program
def _log_priors(prior: ScalePrior, scales: Float[Array, "k g"]) -> Float[Array, " k"]:
    return jnp.asarray(prior.log_density(Globals(*scales.T)))
