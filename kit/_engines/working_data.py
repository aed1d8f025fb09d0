"""What the chains of the other families do with a linear predictor and its working data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from kit._engines.hamiltonian import trajectory
from kit._engines.horseshoe import config
from kit._engines.position import Position
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.families.base import Outcome
from kit._model.families.ordered import Ordered
from kit._model.parameters import Globals
from kit._model.problem import GaussianData
from kit._model.scale_prior import ScalePrior
from kit._solvers.latent import LatentState
from kit._util.arrays import Array


def first(
    rng: np.random.Generator, outcome: Outcome, observed: GaussianData, size: int
) -> LatentState:
    if outcome.levels is None:
        away: Array = rng.uniform(-0.3, 0.3)
    else:
        away = rng.standard_normal(len(outcome.parameter)) @ outcome.levels.root
    parameter = outcome.parameter * np.exp(away)
    return LatentState(observed=observed, parameter=parameter, latent=np.zeros(size))


def at_position(position: Position) -> LatentState:
    observed, parameter, latent = position.observed, position.parameter, position.latent
    assert observed is not None and parameter is not None and latent is not None
    return LatentState(observed=observed, parameter=parameter, latent=latent)


def move_parameter(
    rng: np.random.Generator, outcome: Outcome, working: LatentState, sigma: float
) -> LatentState:
    """Given η, with any precisions integrated out, as Cowles (1996) moves cut points."""
    if outcome.parameter_name is None:
        return working
    latent = working.at_rows
    if isinstance(own := outcome.distribution(), Ordered) and own.levels is not None:
        logs = trajectory(
            rng,
            np.log(working.parameter),
            own.parameter_posterior(outcome.values, outcome.shift + latent),
            own.levels.root,
            config.PARAMETER_STEPS,
            config.PARAMETER_STEP_SIZES,
        )
        return replace(working, parameter=np.exp(logs))

    def log_density(steps: np.ndarray) -> np.ndarray:
        distribution = outcome.distribution(working.parameter * np.exp(steps)[:, None], sigma)
        return outcome.log_likelihood(distribution, latent) + distribution.log_prior()[:, 0]

    step = grid_gibbs_step(rng, log_density, len(latent) ** -0.5, 1.0)
    return replace(working, parameter=working.parameter * np.exp(step))


def move_globals(
    rng: np.random.Generator,
    outcome: Outcome,
    prior: ScalePrior,
    working: LatentState,
    scales: Globals,
    unshrunk: Float[np.ndarray, " f"],
) -> tuple[Globals, float]:
    """Along the direction that the precisions would hold back: σ, or else the size of all the
    effects together. Also returns the factor by which the latent vector grows."""
    has_sigma = outcome.family.has_sigma
    if has_sigma and "sigma" not in prior.sampled:
        return scales, 1.0
    carried = scales.along_sigma if has_sigma else scales.along_effects
    latent = working.at_rows

    def log_density(steps: np.ndarray) -> np.ndarray:
        moved, by = carried(np.exp(steps)), np.exp(steps * (not has_sigma))
        parameter = _grown(outcome, working.parameter, by[:, None, None])
        distribution = outcome.distribution(parameter, moved.sigma[:, None])
        # The shrunk coefficients keep their ratio to their scales. The others have none.
        size = by**2 * (unshrunk @ unshrunk) / UNPENALISED_VARIANCE
        fit = outcome.log_likelihood(distribution, np.outer(by, latent)) + np.ravel(
            distribution.log_prior()
        )
        return fit + len(unshrunk) * np.log(by) - size / 2 + prior.log_density(moved)

    step = grid_gibbs_step(rng, log_density, 0.5 * len(latent) ** -0.5, 0.2)
    return carried(np.exp(step)), np.exp(step * (not has_sigma))


def stretched(outcome: Outcome, working: LatentState, by: float) -> LatentState:
    """After `move_globals`."""
    parameter = _grown(outcome, working.parameter, by)
    return replace(working, latent=by * working.latent, parameter=parameter)


def _grown(outcome: Outcome, parameter: Array, by: Array) -> Array:
    own = outcome.family.own_parameter
    return parameter * by if own and own.grows_with_effects else parameter


def augmented(
    rng: np.random.Generator, outcome: Outcome, working: LatentState, sigma: float
) -> GaussianData:
    distribution, shift = outcome.distribution(working.parameter, sigma), outcome.shift
    response, precision = distribution.augment(rng, outcome.values, shift + working.at_rows)
    return GaussianData(response - shift, precision)


def log_weights(
    outcome: Outcome, working: LatentState, latents: Float[np.ndarray, "m n+p"]
) -> Float[np.ndarray, " m"]:
    """The likelihood over that of the working data."""
    response, precision = working.observed
    at_rows = latents[:, : len(response)]
    fit = outcome.log_likelihood(outcome.distribution(working.parameter), at_rows)
    # Without the constant, which is vast where a row's precision is tiny.
    return fit + (at_rows * (at_rows / 2 - response)) @ precision


def rotated(
    rng: np.random.Generator,
    outcome: Outcome,
    working: LatentState,
    mean: np.ndarray,
    latent: np.ndarray,
    other: np.ndarray,
) -> tuple[float, np.ndarray]:
    """A turn towards an `other` centred draw keeps the Gaussian's density, so only the weights
    count. Returns the angle, and the new latent vector."""

    def turned(angles: Any) -> np.ndarray:
        return mean + np.outer(np.cos(angles), latent - mean) + np.outer(np.sin(angles), other)

    angle = grid_gibbs_step(
        rng, lambda each: log_weights(outcome, working, turned(each)), 0.05, 0.5
    )
    return angle, turned(angle)[0]


def sharpened(rng: np.random.Generator, outcome: Outcome, working: LatentState) -> GaussianData:
    """Noisy values of f, moved by the likelihood's slope: half of a Langevin step, of which
    conditioning on them makes the other half."""
    latent, precision = working.at_rows, config.SHARPNESS * working.observed.precision
    slope, _ = outcome.score_and_weight(outcome.distribution(working.parameter), latent)
    return GaussianData(latent + slope / precision + rng.normal(0, precision**-0.5), precision)


def averaged(outcome: Outcome, working: LatentState, sweep: int, warmup: int) -> LatentState:
    """With this sweep in its running means."""
    latent, distribution = working.at_rows, outcome.distribution(working.parameter)
    seen = np.array([latent, *outcome.score_and_weight(distribution, latent)])
    counts = outcome.values if outcome.levels is None else 1  # a time or a grade counts once
    most = (counts + outcome.trials).sum()  # more is a wild draw's
    seen[1:] = seen[1:].clip(-most, most)
    share = 1 / (5 + max(sweep - warmup / 2, 0))
    before = working.averages if working.averages.size else seen
    return replace(working, averages=(1 - share) * before + share * seen)


def matching(averages: Float[np.ndarray, "3 n"]) -> GaussianData:
    """The best Gaussian has the likelihood's mean slope and mean curvature. This one is a little
    flatter, since a chain stalls where the likelihood's tail is heavier than the proposal's."""
    center, slope, curvature = averages
    precision = curvature * (
        1 - min(config.FLATTENING / len(center) ** 0.5, config.MOST_FLATTENING)
    )
    return GaussianData(center + slope / precision, precision)


def averages_at_parameter(outcome: Outcome, working: LatentState) -> Float[np.ndarray, "3 n"]:
    """From those at the first fit's parameter. How far the mean slope and curvature lie from those
    at the mean of f hardly depends on the parameter, in units of the curvature."""
    center, mean_slope, mean_curvature = working.averages
    first_slope, first_curvature = outcome.score_and_weight(outcome.distribution(), center)
    slope, curvature = outcome.score_and_weight(outcome.distribution(working.parameter), center)
    by = curvature / first_curvature
    return np.array([center, slope + by * (mean_slope - first_slope), by * mean_curvature])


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
    return steps[choose(rng, log_density(steps))]


def choose(rng: np.random.Generator, log_weights: np.ndarray) -> int:
    return int(np.nanargmax(log_weights + rng.gumbel(size=len(log_weights))))
