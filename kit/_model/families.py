"""The distributions of y other than the Gaussian, given the linear predictor η."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import betainc, betaln, expit, gammaincc, gammaln

from kit._model.terms import Array, Observed

NU_SHAPE, NU_RATE = 2.0, 0.1  # of the gamma prior on Student's degrees of freedom
MAX_LOG_MEAN = 150.0  # keeps a wild draw's mean, and its square, finite
LEAST_PRECISION = 1e-8  # of a row that is fitted beyond all doubt


@dataclass(frozen=True)
class Family(ABC):
    """The fields broadcast against η. A family ignores those that it does not have."""

    trials: Array = 1.0
    nuisance: Array = 1.0
    sigma: Array = 1.0

    nuisance_name: ClassVar[str | None] = None
    has_sigma: ClassVar[bool] = False  # otherwise σ is 1
    link: ClassVar[str] = ""  # what η is of y, in words

    @staticmethod
    def mean(eta: Array) -> Array:
        """The expected response, for one trial."""
        return eta

    @abstractmethod
    def log_density(self, y: Array, eta: Array) -> Array: ...

    @abstractmethod
    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The log density's slope in η, and a positive measure of its curvature."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, eta: Array) -> Array: ...

    @abstractmethod
    def link_variance(self, y: Float[np.ndarray, " n"]) -> Array:
        """What counts as the noise beside the variance of η."""

    def log_prior(self) -> Array:
        """Of the log of the nuisance, up to a constant."""
        return 0.0


class StudentT(Family):
    nuisance_name, has_sigma = "nu", True

    def log_density(self, y: Array, eta: Array) -> Array:
        nu, sigma = self.nuisance, self.sigma
        misfit = (nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu)
        return -misfit - betaln(nu / 2, 0.5) - np.log(sigma * np.sqrt(nu))

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        nu, sigma, residual = self.nuisance, self.sigma, y - eta
        slope = (nu + 1) * residual / (nu * sigma**2 + residual**2)
        return slope, np.ones_like(slope) / self.link_variance(y)  # an outlier's own is negative

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return eta + self.sigma * rng.standard_t(self.nuisance, eta.shape)

    def link_variance(self, y: np.ndarray) -> Array:
        """One over the Fisher information, which unlike the variance is finite for every ν."""
        return self.sigma**2 * (self.nuisance + 3) / (self.nuisance + 1)

    def log_prior(self) -> Array:
        return NU_SHAPE * np.log(self.nuisance) - NU_RATE * self.nuisance


class Discrete(Family):
    @abstractmethod
    def variance(self, eta: Array) -> Array: ...

    @abstractmethod
    def cdf(self, y: Array, eta: Array) -> Array: ...


class Binomial(Discrete):
    link = "log-odds"

    @staticmethod
    def mean(eta: Array) -> Array:
        return expit(eta)

    def log_density(self, y: Array, eta: Array) -> Array:
        n = self.trials
        return y * eta - n * _softplus(eta) - (betaln(y + 1, n - y + 1) + np.log1p(n))

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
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
    link = "log mean"

    @staticmethod
    def mean(eta: Array) -> Array:
        return np.exp(np.minimum(eta, MAX_LOG_MEAN))

    def log_density(self, y: Array, eta: Array) -> Array:
        return y * eta - self.mean(eta) - gammaln(y + 1)

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return y - self.mean(eta), self.mean(eta)

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return _counts(rng, self.mean(eta))

    def link_variance(self, y: np.ndarray) -> Array:
        """Of the log of a log-normal with y's mean, and this family's variance there."""
        return np.log1p(self.variance(np.log(y.mean())) / y.mean() ** 2)

    def variance(self, eta: Array) -> Array:
        return self.mean(eta)

    def cdf(self, y: Array, eta: Array) -> Array:
        return gammaincc(y + 1, self.mean(eta))


class NegativeBinomial(Poisson):
    """With mean μ and dispersion α, the variance is μ + αμ². The prior of √α is N⁺(1)."""

    nuisance_name = "dispersion"

    def log_density(self, y: Array, eta: Array) -> Array:
        size, odds = 1 / self.nuisance, eta + np.log(self.nuisance)
        return y * odds - (y + size) * _softplus(odds) - (betaln(y + 1, size) + np.log(y + size))

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        total, odds = y + 1 / self.nuisance, eta + np.log(self.nuisance)
        return y - total * expit(odds), total * expit(odds) * expit(-odds)

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return _counts(rng, rng.gamma(1 / self.nuisance, self.nuisance * self.mean(eta)))

    def log_prior(self) -> Array:
        return (np.log(self.nuisance) - self.nuisance) / 2

    def variance(self, eta: Array) -> Array:
        return self.mean(eta) * (1 + self.nuisance * self.mean(eta))

    def cdf(self, y: Array, eta: Array) -> Array:
        return betainc(1 / self.nuisance, y + 1, expit(-eta - np.log(self.nuisance)))


FAMILIES: dict[str, type[Family]] = {
    "student_t": StudentT,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}
FAMILY_NAMES = ("gaussian", *FAMILIES)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outcome:
    """A response that is not Gaussian. With f the sum of the model's terms, η = `shift` + f."""

    family: str = field(metadata={"static": True})
    values: Float[Array, " n"]  # standardised for Student's t, and otherwise counts
    trials: Float[Array, " n"]
    shift: Float[Array, " n"]
    nuisance: float  # an estimate, for wherever it is not sampled

    @property
    def kind(self) -> type[Family]:
        return FAMILIES[self.family]

    @property
    def is_zero_or_one(self) -> bool:
        """Whether each row says only if an event happened, as a binary y does."""
        return not self.kind.has_sigma and self.values.max() <= 1 and self.trials.max() <= 1

    def law(self, nuisance: Array = None, sigma: Array = 1.0) -> Family:
        return self.kind(self.trials, self.nuisance if nuisance is None else nuisance, sigma)

    def log_likelihood(self, law: Family, latent: Float[np.ndarray, "... n"]) -> Array:
        return law.log_density(self.values, self.shift + latent).sum(-1)

    def slopes(self, law: Family, latent: Float[np.ndarray, " n"]) -> tuple[Array, Array]:
        slope, curvature = law.slopes(self.values, self.shift + latent)
        return slope, curvature.clip(min=LEAST_PRECISION / law.sigma**2)

    def expanded(self, law: Family, latent: Float[np.ndarray, " n"]) -> Observed:
        """The Gaussian data whose log likelihood has the same slope and curvature at `latent`."""
        slope, curvature = self.slopes(law, latent)
        return Observed(latent + slope / curvature, curvature * law.sigma**2)


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))  # several times quicker than logaddexp


def _counts(rng: np.random.Generator, rate: Array) -> Array:
    """NumPy refuses a rate near the end of int64, where the noise is nothing beside the rate."""
    is_vast = rate > 1e18
    return np.where(is_vast, rate, rng.poisson(np.where(is_vast, 0.0, rate)))
