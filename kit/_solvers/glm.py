"""The mode of a family's likelihood under a ridge penalty, by Newton's method with step halving."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.families.base import Family, Outcome
from kit._solvers.regression import Regression
from kit._solvers.whitening import Whitening

MAX_STEPS = 100
STEP_SIZES = 0.5 ** np.arange(20)
DAMPING = 1e-12  # of a column's information, so that columns which repeat others have a factor


class Mode(NamedTuple):
    coefficients: Float[np.ndarray, " k"]
    latent: Float[np.ndarray, " n"]  # the sum of the columns and of any random terms
    distribution: Family
    log_density: float  # with the penalty, and the prior of the family's parameter
    score: Float[np.ndarray, " n"]
    weight: Float[np.ndarray, " n"]
    root: Float[np.ndarray, "k k"]  # Laplace's covariance of the coefficients is rootᵀ root


def find_mode(
    outcome: Outcome,
    distribution: Family,
    columns: Float[np.ndarray, "k n"],
    penalty: Float[np.ndarray, " k"],
    start: Float[np.ndarray, " k"],
    tolerance: float,
    random: Whitening | None = None,
    refitted: Callable[[Family, np.ndarray], Family] | None = None,
) -> Mode:
    """It stops once a step gains less log density than `tolerance`.

    `penalty` is each coefficient's prior precision, which must be positive. The loadings of the
    `random` terms have standard normal coefficients, which start at zero. `refitted` improves the
    family's own parameters after each step, given the latent values.
    """
    count = len(columns)
    at = start if random is None else np.append(start, np.zeros(random.loadings.shape[0]))
    precisions = np.append(penalty, np.ones(len(at) - count))

    def latent_at(point: np.ndarray) -> np.ndarray:
        fixed = point[:count] @ columns
        return fixed if random is None else fixed + point[count:] @ random.loadings

    def log_density(point: np.ndarray) -> float:
        fit = outcome.log_likelihood(distribution, latent_at(point))
        return fit + distribution.log_prior() - precisions @ point**2 / 2

    height, last, latent = log_density(at), -np.inf, latent_at(at)
    for steps in range(MAX_STEPS + 1):
        score, weight = outcome.score_and_weight(distribution, latent)
        laplace = _weighted_regression(columns, latent + score / weight, weight, penalty, random)
        if not height >= last + tolerance or steps == MAX_STEPS:
            break
        target = np.append(laplace.mean, laplace.residual[len(latent) :])
        last = height
        for size in STEP_SIZES:
            if (tried := log_density(point := at + size * (target - at))) >= height:
                at, height, latent = point, tried, latent_at(point)
                break
        if refitted is not None:
            distribution = refitted(distribution, latent)
            height = log_density(at)
    return Mode(at[:count], latent, distribution, height, score, weight, laplace.root)


def _weighted_regression(
    columns: np.ndarray,
    response: np.ndarray,
    weight: np.ndarray,
    penalty: np.ndarray,
    random: Whitening | None,
) -> Regression:
    """Its residual ends in the coefficients of the random terms."""
    stacked = np.vstack([columns, response])
    white = (
        stacked * np.sqrt(weight)
        if random is None
        else random.with_precision(weight).apply(stacked)
    )
    information = np.einsum("km,km->k", white[:-1], white[:-1])
    return Regression(white[:-1], white[-1], 1 / (penalty + DAMPING * information))
