"""Counts with mean μ and variance μ + αμ². The prior of √α, the dispersion's root, is N⁺(1)."""

import numpy as np
from scipy.special import betainc, betaln, expit

from kit._model.families.base import Family, FamilyParameter, Given
from kit._model.families.discrete import softplus
from kit._model.families.poisson import COUNT_ADVICE, Poisson, draw_counts
from kit._util.arrays import Array

LEAST_FIRST_DISPERSION = 0.01


class NegativeBinomial(Poisson):
    name, advice = "negative_binomial", COUNT_ADVICE
    own_parameter = FamilyParameter("dispersion", bounds=(1e-6, 1e3))

    @classmethod
    def first_parameter(cls, given: Given, intercept: float) -> float:
        """By the method of moments."""
        mean = np.exp(intercept + given.offset)
        excess = np.sum((given.values - mean) ** 2 - mean) / (mean @ mean)
        return float(max(excess, LEAST_FIRST_DISPERSION))

    @classmethod
    def with_noise(cls, noise: float) -> Family:
        return cls(parameter=max(noise**2 / 4, 1e-12))

    @classmethod
    def describe_noise(cls, scales: dict[str, float]) -> list[str]:
        return [f"Dispersion: {scales['dispersion']:.3g}"]

    def log_density(self, y: Array, eta: Array) -> Array:
        size, odds = 1 / self.parameter, eta + np.log(self.parameter)
        return y * odds - (y + size) * softplus(odds) - (betaln(y + 1, size) + np.log(y + size))

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        total, odds = y + 1 / self.parameter, eta + np.log(self.parameter)
        return y - total * expit(odds), total * expit(odds) * expit(-odds)

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return draw_counts(rng, rng.gamma(1 / self.parameter, self.parameter * self.mean(eta)))

    def log_prior(self) -> Array:
        return (np.log(self.parameter) - self.parameter) / 2

    def variance(self, eta: Array) -> Array:
        return self.mean(eta) * (1 + self.parameter * self.mean(eta))

    def cdf(self, y: Array, eta: Array) -> Array:
        return betainc(1 / self.parameter, y + 1, expit(-eta - np.log(self.parameter)))
