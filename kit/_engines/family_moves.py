"""Moves under a family's own likelihood, given the sum of the model's terms at each row, f.

Any hidden variables of the rows are integrated out of them, as Cowles (1996) moves cut points.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from kit._model.covariance import UNPENALISED_VARIANCE
from kit._model.families.base import Outcome
from kit._model.families.ordered import Ordered
from kit._model.scale_prior import ScalePrior
from kit._model.scales import Globals
from kit._util.arrays import Array

GRID_POINTS = 12  # that a move along a line chooses among; one pass over the rows scores them all
PARAMETER_STEPS, PARAMETER_STEP_SIZES = 3, (0.2, 0.7)  # in posterior sds, if it is a vector


def move_parameter(
    rng: np.random.Generator, outcome: Outcome, parameter: Array, f: np.ndarray, sigma: float = 1.0
) -> Array:
    if outcome.parameter_name is None:
        return parameter
    if isinstance(own := outcome.distribution(), Ordered) and own.levels is not None:
        posterior = own.parameter_posterior(outcome.values, outcome.shift + f)
        lengths = PARAMETER_STEPS, PARAMETER_STEP_SIZES
        return np.exp(trajectory(rng, np.log(parameter), posterior, own.levels.root, *lengths))

    def log_density(steps: np.ndarray) -> np.ndarray:
        distribution = outcome.distribution(parameter * np.exp(steps)[:, None], sigma)
        return outcome.log_likelihood(distribution, f) + distribution.log_prior()[:, 0]

    return parameter * np.exp(grid_gibbs_step(rng, log_density, len(f) ** -0.5, 1.0))


def move_globals(
    rng: np.random.Generator,
    outcome: Outcome,
    prior: ScalePrior,
    scales: Globals,
    parameter: Array,
    f: Float[np.ndarray, " n"],
    unshrunk: Float[np.ndarray, " u"],
) -> tuple[Globals, float]:
    """Along the direction that the hidden variables would hold back: σ, or else the size of all
    the effects together. Also returns the factor by which the effects grow."""
    has_sigma = outcome.family.has_sigma
    if "tau1" in prior.fixed or (has_sigma and "sigma" not in prior.sampled):
        return scales, 1.0
    carried = scales.along_sigma if has_sigma else scales.along_effects

    def log_density(steps: np.ndarray) -> np.ndarray:
        moved, by = carried(np.exp(steps)), np.exp(steps * (not has_sigma))
        own = grown(outcome, parameter, by[:, None, None])
        distribution = outcome.distribution(own, moved.sigma[:, None])
        # The shrunk coefficients keep their ratio to their scales. The others have none.
        size = by**2 * (unshrunk @ unshrunk) / UNPENALISED_VARIANCE
        fit = outcome.log_likelihood(distribution, np.outer(by, f))
        fit += np.ravel(distribution.log_prior())
        fit -= prior.surplus_rows * np.log(moved.sigma)  # the family's likelihood has no surplus
        return fit + len(unshrunk) * np.log(by) - size / 2 + prior.log_density(moved)

    step = grid_gibbs_step(rng, log_density, 0.5 * len(f) ** -0.5, 0.2)
    return carried(np.exp(step)), np.exp(step * (not has_sigma))


def grown(outcome: Outcome, parameter: Array, by: Array) -> Array:
    """As the effects grow: cut points go with them."""
    own = outcome.family.own_parameter
    return parameter * by if own and own.grows_with_effects else parameter


def rotated(
    rng: np.random.Generator,
    log_weights: Callable[[Float[np.ndarray, "m k"]], Float[np.ndarray, " m"]],
    mean: Float[np.ndarray, " k"],
    now: Float[np.ndarray, " k"],
    other: Float[np.ndarray, " k"],
) -> Float[np.ndarray, " k"]:
    """A turn towards an `other` centred draw keeps a Gaussian's density, so only the weights
    count."""

    def turned(angles: Array) -> np.ndarray:
        return mean + np.outer(np.cos(angles), now - mean) + np.outer(np.sin(angles), other)

    return turned(grid_gibbs_step(rng, lambda each: log_weights(turned(each)), 0.05, 0.5))[0]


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
    return steps[choose(rng, log_density(steps))]


def choose(rng: np.random.Generator, log_weights: np.ndarray) -> int:
    return int(np.nanargmax(log_weights + rng.gumbel(size=len(log_weights))))


def trajectory(
    rng: np.random.Generator,
    now: Float[np.ndarray, " k"],
    density_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    root: Float[np.ndarray, "k k"],
    steps: int,
    sizes: tuple[float, float],
) -> Float[np.ndarray, " k"]:
    """The end of a Hamiltonian trajectory if Metropolis accepts that, or else `now`.

    Normal numbers times `root`, which must not depend on `now`, have about the target's
    covariance. The step size is uniform in `sizes`.
    """
    size, momentum = rng.uniform(*sizes), rng.standard_normal(len(now))
    density, gradient = density_and_gradient(now)
    before, end, kick = density - momentum @ momentum / 2, now, size / 2 * root @ gradient
    with np.errstate(all="ignore"):  # one that diverges ends in NaN, and is refused
        for _ in range(steps):
            end = end + size * (momentum := momentum + kick) @ root
            density, gradient = density_and_gradient(end)
            kick = size / 2 * root @ gradient
            momentum = momentum + kick
        return end if np.log(rng.random()) < density - momentum @ momentum / 2 - before else now
