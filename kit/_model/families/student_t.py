"""Student's t noise, which resists outliers. It is Gaussian given a gamma precision a row."""

import numpy as np
from scipy.special import betaln, gammaincinv, ndtri

from kit._model.families.base import Advice, Family, FamilyParameter, Given, Outcome, Scaled
from kit._model.problem import GaussianData
from kit._util.arrays import Array
from kit._util.moments import summarise

NU_SHAPE, NU_RATE = 2.0, 0.1  # of the gamma prior on the degrees of freedom
FIRST_NU, SIMULATED_NU = 4.0, 3.0
OUTLYING = 4.0  # robust sds from the median, beyond which a y adds no more to the spread


class StudentT(Family):
    name, augmentation_cycles = "student_t", 3
    own_parameter = FamilyParameter("nu", bounds=(2.0, 100.0))  # a smaller ν can interpolate
    advice = Advice(
        instead_of_weights="It finds a precision for each row itself, so leave them out."
    )

    @classmethod
    def scaled(cls, given: Given, standardize: bool) -> Scaled:
        """Outliers set neither the centre nor the spread."""
        net = given.values - given.offset
        median = np.median(net)
        reach = OUTLYING * (np.median(np.abs(net - median)) / ndtri(0.75))
        clipped = net.clip(median - reach, median + reach) if reach else net
        size = summarise(clipped[None]).spread[0]
        center, spread = (float(median), float(size)) if standardize else (0.0, 1.0)
        ones = np.ones(len(net))
        outcome = Outcome(
            family=cls,
            values=(net - center) / spread,
            trials=ones,
            shift=0 * ones,
            parameter=FIRST_NU,
        )
        distribution = outcome.distribution(sigma=size / spread)
        observed = outcome.working_data(distribution, ones * (median - center) / spread)
        return Scaled(observed, center, spread, outcome=outcome)

    @classmethod
    def with_noise(cls, noise: float) -> Family:
        return cls(parameter=SIMULATED_NU, sigma=noise)

    @classmethod
    def can_augment(cls, outcome: Outcome) -> bool:
        return True

    @classmethod
    def describe_noise(cls, scales: dict[str, float]) -> list[str]:
        return [f"Noise scale: {scales['sigma']:.3g}, with {scales['nu']:.3g} degrees of freedom"]

    def augment(self, rng: np.random.Generator, y: Array, eta: Array) -> GaussianData:
        rate = (self.parameter + ((y - eta) / self.sigma) ** 2) / 2
        return GaussianData(y, rng.gamma((self.parameter + 1) / 2, 1 / rate))

    def noise_variance(self, ranks: Array) -> Array:
        precision = gammaincinv(self.parameter / 2, 1 - ranks) / (self.parameter / 2)
        return self.sigma**2 / precision.clip(min=1e-100)

    def log_density(self, y: Array, eta: Array) -> Array:
        nu, sigma = self.parameter, self.sigma
        misfit = (nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu)
        return -misfit - betaln(nu / 2, 0.5) - np.log(sigma * np.sqrt(nu))

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        nu, sigma, residual = self.parameter, self.sigma, y - eta
        slope = (nu + 1) * residual / (nu * sigma**2 + residual**2)
        return slope, np.ones_like(slope) / self.link_variance(y)  # an outlier's own is negative

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return eta + self.sigma * rng.standard_t(self.parameter, eta.shape)

    def link_variance(self, y: np.ndarray) -> Array:
        """One over the Fisher information, which unlike the variance is finite for every ν."""
        return self.sigma**2 * (self.parameter + 3) / (self.parameter + 1)

    def log_prior(self) -> Array:
        return NU_SHAPE * np.log(self.parameter) - NU_RATE * self.parameter
