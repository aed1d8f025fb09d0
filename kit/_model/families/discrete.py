"""The families of counts."""

from abc import abstractmethod

import numpy as np
from scipy.special import betainc, betaln, expit, gammaincc, gammaln, logit, logsumexp

from kit._model.families.base import (
    Advice,
    Family,
    FamilyParameter,
    Given,
    Linked,
    NullFit,
    Outcome,
    Simulation,
    softplus,
)
from kit._model.families.polya_gamma import polya_gamma
from kit._model.problem import GaussianData
from kit._util.arrays import Array

# With more trials a row, or more rows, the likelihood is close to a Gaussian one, and Pólya-Gamma
# draws cost more than they gain.
MAX_AUGMENTED_TRIALS, MAX_AUGMENTED_ROWS = 16, 5_000
MAX_LOG_MEAN = 150.0  # keeps a wild draw's mean, and its square, finite
LEAST_FIRST_DISPERSION = 0.01


class Discrete(Linked):
    @staticmethod
    @abstractmethod
    def link_of(mean: Array) -> Array:
        """The inverse of `mean`."""

    @abstractmethod
    def variance(self, eta: Array) -> Array: ...

    @abstractmethod
    def cdf(self, y: Array, eta: Array) -> Array: ...


class Binomial(Discrete):
    """Successes out of some trials."""

    name, link, arguments, augmentation_cycles = "binomial", "log-odds", ("trials", "event"), 12
    ratio = "odds ratio"
    advice = Advice(
        instead_of_weights="If a row stands for several trials, pass their number as {trials}.",
        for_fractions="For proportions, multiply them by the trials and round.",
    )
    # Larger effects would leave y nearly separated.
    simulation = Simulation(least_main=1.25, most_main=1.5, pair=1.5)

    @classmethod
    def null_fit(cls, given: Given) -> NullFit:
        trials = given.counts * given.trials
        share = (given.counts * given.values).sum() / trials.sum()
        return NullFit(float(logit(share) - np.average(given.offset, weights=trials)))

    @classmethod
    def can_augment(cls, outcome: Outcome) -> bool:
        trials = outcome.powers * outcome.trials
        return trials.mean() <= MAX_AUGMENTED_TRIALS and len(trials) <= MAX_AUGMENTED_ROWS

    @classmethod
    def cases(cls, outcome: Outcome) -> float:
        classes = outcome.values, outcome.trials - outcome.values
        return min((outcome.powers * each).sum() for each in classes)

    def augment(self, rng: np.random.Generator, y: Array, eta: Array) -> GaussianData:
        """Polson, Scott and Windle (2013)."""
        precision = polya_gamma(rng, self.powers * self.trials, eta)
        return GaussianData(self.powers * (y - self.trials / 2) / precision, precision)

    def mean(self, eta: Array) -> Array:
        return expit(eta)

    @staticmethod
    def link_of(mean: Array) -> Array:
        return logit(mean)

    def log_density(self, y: Array, eta: Array) -> Array:
        n = self.trials
        return y * eta - n * softplus(eta) - (betaln(y + 1, n - y + 1) + np.log1p(n))

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return y - self.trials * expit(eta), self.variance(eta)

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return rng.binomial(np.asarray(self.trials, int), expit(eta))

    def link_variance(self, y: np.ndarray) -> Array:
        return np.pi**2 / 3  # of the logistic noise that decides each trial

    def variance(self, eta: Array) -> Array:
        return self.trials * expit(eta) * expit(-eta)

    def cdf(self, y: Array, eta: Array) -> Array:
        below = betainc(np.maximum(self.trials - y, 1), y + 1, expit(-eta))
        return np.where(y < self.trials, below, 1.0)


class Poisson(Discrete):
    name, link, ratio = "poisson", "log mean", "rate ratio"
    advice = Advice(
        instead_of_weights="If the rows' exposures differ, pass their logs as {offset}.",
        for_fractions="For rates, pass the counts, with the log of the exposure as {offset}; "
        "otherwise {gaussian}.",
    )
    # Larger effects would leave the mean in the hands of a few rows.
    simulation = Simulation(least_main=0.3, most_main=0.5, pair=0.3, intercept=1.0)

    @classmethod
    def null_fit(cls, given: Given) -> NullFit:
        total = given.counts @ given.values
        return NullFit(float(np.log(total) - logsumexp(given.offset, b=given.powers)))

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, MAX_LOG_MEAN))

    @staticmethod
    def link_of(mean: Array) -> Array:
        return np.log(mean)

    def log_density(self, y: Array, eta: Array) -> Array:
        return y * eta - self.mean(eta) - gammaln(y + 1)

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return y - self.mean(eta), self.mean(eta)

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return _draw_counts(rng, self.mean(eta))

    def link_variance(self, y: np.ndarray) -> Array:
        """Of the log of a log-normal with y's mean, and this family's variance there."""
        return np.log1p(self.variance(np.log(y.mean())) / y.mean() ** 2)

    def variance(self, eta: Array) -> Array:
        return self.mean(eta)

    def cdf(self, y: Array, eta: Array) -> Array:
        return gammaincc(y + 1, self.mean(eta))


class NegativeBinomial(Poisson):
    """Mean μ and variance μ + αμ². The prior of √α, the dispersion's root, is N⁺(1)."""

    name, noise_note = "negative_binomial", "Dispersion: {dispersion:.3g}"
    own_parameter = FamilyParameter("dispersion", bounds=(1e-6, 1e3))

    @classmethod
    def null_fit(cls, given: Given) -> NullFit:
        """The dispersion is by the method of moments."""
        intercept = super().null_fit(given).intercept
        mean = np.exp(intercept + given.offset)
        excess = given.counts @ ((given.values - mean) ** 2 - mean) / (given.counts @ mean**2)
        return NullFit(intercept, float(max(excess, LEAST_FIRST_DISPERSION)))

    @classmethod
    def simulated(cls, noise: float) -> Family:
        return cls(parameter=max(noise**2 / 4, 1e-12))

    def log_density(self, y: Array, eta: Array) -> Array:
        size, odds = 1 / self.parameter, eta + np.log(self.parameter)
        return y * odds - (y + size) * softplus(odds) - (betaln(y + 1, size) + np.log(y + size))

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        total, odds = y + 1 / self.parameter, eta + np.log(self.parameter)
        return y - total * expit(odds), total * expit(odds) * expit(-odds)

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return _draw_counts(rng, rng.gamma(1 / self.parameter, self.parameter * self.mean(eta)))

    def log_prior(self) -> Array:
        return (np.log(self.parameter) - self.parameter) / 2

    def variance(self, eta: Array) -> Array:
        return self.mean(eta) * (1 + self.parameter * self.mean(eta))

    def cdf(self, y: Array, eta: Array) -> Array:
        return betainc(1 / self.parameter, y + 1, expit(-eta - np.log(self.parameter)))


def _draw_counts(rng: np.random.Generator, rate: Array) -> Array:
    """NumPy refuses a rate near the end of int64, where the noise is nothing beside the rate."""
    is_vast = rate > 1e18
    return np.where(is_vast, rate, rng.poisson(np.where(is_vast, 0.0, rate)))
