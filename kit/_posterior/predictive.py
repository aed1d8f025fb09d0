"""From the posterior of the linear predictor to that of a family's response.

Each `distribution` has the family's parameter and σ of every draw, as arrays (chain, draw).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, ndtri, softmax

from kit._model.families.base import Family
from kit._model.families.continuous import Gaussian
from kit._model.families.discrete import Discrete
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import Survival
from kit._posterior.mixture import Mixture

POINTS = 1_000  # the fewest that stand for a posterior in the interval of a new observation
# The trapezoid rule converges faster than Gauss's on the logistic function of a wide Gaussian.
_NODES = np.linspace(-6, 6, 33)
_WEIGHTS = softmax(-(_NODES**2) / 2)
_STRETCHED_NODES, _REACH = 41, 7.0  # out to this many sds
F = TypeVar("F", bound=Family)


def expected(function: Callable[[np.ndarray], np.ndarray], link: Mixture) -> np.ndarray:
    """The mean of a function of η, in each component."""
    if not link.variances.any():
        return function(link.means)
    sds = np.sqrt(link.variances)
    terms = (w * function(link.means + x * sds) for x, w in zip(_NODES, _WEIGHTS, strict=True))
    return np.asarray(sum(terms))


def mean_and_sd(distribution: Family, link: Mixture) -> tuple[np.ndarray, np.ndarray]:
    mean = expected(distribution.mean, link).mean((1, 2), keepdims=True)
    variance = expected(lambda eta: (distribution.mean(eta) - mean) ** 2, link).mean((1, 2))
    return mean.ravel(), np.sqrt(variance)


def with_noise(distribution: Family, link: Mixture) -> Mixture:
    """The noise is Gaussian given a random variance, and each component gets one of those."""
    if isinstance(distribution, Gaussian):  # one variance, so the draws need not be repeated
        return Mixture(link.means, link.variances + distribution.sigma**2)
    distribution, (means, variances), ranks = _many(distribution, link)
    return Mixture(means, variances + distribution.noise_variance(1 - ranks))


def count_interval(
    distribution: Discrete, link: Mixture, trials: Float[np.ndarray, " t"], level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The counts at which the distribution function first reaches each tail's probability."""
    many, eta = points(distribution, link)
    distribution = replace(many, trials=trials[:, None, None])
    centers, tail = distribution.mean(eta) * distribution.trials, (1 - level) / 2
    sd = np.sqrt(centers.var((1, 2)) + distribution.variance(eta).mean((1, 2)))
    # By Cantelli's inequality, both ends lie within this distance of the mean.
    mean, reach = centers.mean((1, 2)), sd * np.sqrt((1 - tail) / tail)

    def quantile(probability: float) -> np.ndarray:
        low, high = np.maximum(np.floor(mean - reach), 0) - 1, np.ceil(mean + reach)
        while (at := np.flatnonzero(high - low > np.maximum(1, 1e-9 * high))).size:
            middle = np.floor(np.sqrt(low[at] + 2) * np.sqrt(high[at] + 2) - 2)
            middle = middle.clip(low[at] + 1, high[at] - 1)
            below = replace(distribution, trials=distribution.trials[at]).cdf(
                middle[:, None, None], eta[at]
            )
            reached = below.mean((1, 2)) >= probability
            high[at[reached]], low[at[~reached]] = middle[reached], middle[~reached]
        return high

    return quantile(tail), quantile(1 - tail)


def grade_probabilities(distribution: Ordinal, link: Mixture) -> Float[np.ndarray, "t grades"]:
    below = expected(distribution.cumulative, link).mean((1, 2))
    return np.diff(below, prepend=0, append=1)


def survival(
    distribution: Survival, link: Mixture, times: Float[np.ndarray, " m"], level: float
) -> Float[np.ndarray, "3 t m"]:
    """The mean and the interval of the probability that no event has happened by each time."""
    many, eta = points(distribution, link)
    risk, result = many.mean(eta), np.empty((3, len(eta), len(times)))
    for at, time in enumerate(times):
        values = np.exp(-many.cumulative_hazard(time) * risk)
        result[:, :, at] = values.mean((1, 2)), *interval(values, level)
    return result


def points(distribution: F, link: Mixture) -> tuple[F, Float[np.ndarray, "t chain draw"]]:
    """One value of η for each of many draws, for what depends on the parameter too."""
    many, (means, variances), ranks = _many(distribution, link)
    return many, means + np.sqrt(variances) * ndtri(ranks)


def interval(values: Float[np.ndarray, "t chain draw"], level: float) -> Float[np.ndarray, "2 t"]:
    return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=(1, 2))


def log_density(distribution: Family, y: np.ndarray, link: Mixture, peak: np.ndarray) -> np.ndarray:
    """Of y, averaged over each component. The nodes crowd around `peak`, a guess at where the
    product of the two densities is largest, since either may be much the narrower."""
    if not link.variances.any():
        return distribution.log_density(y, link.means)
    sds = np.sqrt(link.variances).clip(min=1e-9)
    width = 1 / np.sqrt(sds**-2 + distribution.score_and_weight(y, peak)[1])
    end = np.arcsinh((_REACH * sds + np.abs(peak - link.means)) / width)
    step, terms = 2 * end / (_STRETCHED_NODES - 1), []
    for place in np.linspace(-1, 1, _STRETCHED_NODES):
        eta = peak + width * np.sinh(place * end)
        own = np.log(np.cosh(place * end)) - ((eta - link.means) / sds) ** 2 / 2
        terms.append(distribution.log_density(y, eta) + own)
    return logsumexp(terms, axis=0) + np.log(step * width / sds / np.sqrt(2 * np.pi))


def _many(distribution: F, link: Mixture) -> tuple[F, Mixture, Float[np.ndarray, "chain draw"]]:
    """With the draws repeated up to `POINTS`, and for each one of as many evenly spaced ranks."""
    repeats, draws = -(-POINTS // distribution.sigma.size), distribution.sigma.shape[1]
    many = distribution.of_draws(np.s_[:, np.tile(np.arange(draws), repeats)])
    ranks = (np.random.default_rng(0).permutation(many.sigma.size) + 0.5) / many.sigma.size
    repeated = Mixture(*(np.tile(each, repeats) for each in link))
    return many, repeated, ranks.reshape(many.sigma.shape)
