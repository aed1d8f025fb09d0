"""The families whose y is η plus noise of scale σ."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln, erfcx, gammaincinv, log_ndtr, ndtr, ndtri, ndtri_exp

from kit._model.families.base import Advice, Family, FamilyParameter, Given, Outcome, Scaled
from kit._model.problem import GaussianData
from kit._util.arrays import Array
from kit._util.moments import summarise

MAX_LOG_SPREAD = 6.0  # of a censored y's true values over the recorded ones
NU_SHAPE, NU_RATE = 2.0, 0.1  # of the gamma prior on the degrees of freedom
FIRST_NU, SIMULATED_NU = 4.0, 3.0
LEAST_GAMMA = 1e-14  # under a small power, a draw can underflow
OUTLYING = 4.0  # robust sds from the median, beyond which a y adds no more to the spread


class Gaussian(Family):
    """The noise's variance is σ² over a row's weight."""

    name, is_conjugate, arguments = "gaussian", True, ("precision_weights", "censored")
    noise_note = "Noise sd: {sigma:.3g}"

    @classmethod
    def scaled(cls, given: Given, standardize: bool) -> Scaled:
        net, weights = given.values - given.offset, given.weights
        summary = summarise(net[None])
        center, spread = (summary.mean[0], summary.spread[0]) if standardize else (0.0, 1.0)
        observed = GaussianData((net - center) / spread, given.counts * weights / weights.mean())
        return Scaled(observed, float(center), float(spread), float(weights.mean()))

    def log_density(self, y: Array, eta: Array) -> Array:
        return -(((y - eta) / self.sigma) ** 2 + np.log(2 * np.pi * self.sigma**2)) / 2

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return (y - eta) / self.sigma**2, np.ones_like(eta) / self.sigma**2

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return eta + self.sigma * rng.standard_normal(eta.shape)

    def link_variance(self, y: np.ndarray) -> Array:
        return self.sigma**2 * np.mean(1 / self.weights)


class CensoredGaussian(Gaussian):
    """Some values are known only to lie beyond a limit (Tobin, 1958)."""

    is_conjugate, augmentation_cycles = False, 3

    @classmethod
    def scaled(cls, given: Given, standardize: bool) -> Scaled:
        """The values as recorded vary less than the true ones. Were they to set the scale, the
        priors would hold σ and the effects down, so a fit with no terms sets it."""
        recorded = super().scaled(given, standardize)
        (values, precision), weights = recorded.observed, given.weights / recorded.weight_scale
        center, spread = cls._moments(values, given, weights) if standardize else (0, 1)
        values = (values - center) / spread
        outcome = Outcome(
            family=cls,
            values=values,
            trials=given.trials,
            censored=given.censored,
            weights=weights,
            shift=np.zeros(len(values)),
            parameter=1.0,
            powers=1.0 if given.powers is None else given.powers,
        )
        return recorded._replace(
            observed=GaussianData(values, precision),
            center=recorded.center + center * recorded.spread,
            spread=recorded.spread * spread,
            outcome=outcome,
        )

    @classmethod
    def _moments(cls, y: np.ndarray, given: Given, weights: np.ndarray) -> tuple[float, float]:
        """The mean and the sd of greatest likelihood, for a y that is standardised as recorded."""

        def loss(at: np.ndarray) -> float:
            law = cls(sigma=np.exp(at[1]), censored=given.censored, weights=weights)
            return -np.average(law.log_density(y, at[0]), weights=given.powers)

        found = minimize(loss, [0, 0], bounds=[(None, None), (0, MAX_LOG_SPREAD)], tol=1e-10).x
        center, log_spread = found.round(2)  # so that another processor has the same checkpoint
        return float(center), float(np.exp(log_spread))

    def augment(self, rng: np.random.Generator, y: Array, eta: Array) -> GaussianData:
        """Draws the hidden values (Chib, 1992), by inverting the tail on a log scale. A power
        applies to the row so completed, since that of a tail's probability has no such form."""
        tail = log_ndtr(self._beyond(y, eta)) - rng.standard_exponential(len(y))
        hidden = eta - self.censored * self._sd * ndtri_exp(tail)
        precision = self.powers * self.weights * np.ones(len(y))
        return GaussianData(np.where(self.censored, hidden, y), precision)

    def log_density(self, y: Array, eta: Array) -> Array:
        seen = Gaussian(sigma=self._sd).log_density(y, eta)
        return np.where(self.censored, log_ndtr(self._beyond(y, eta)), seen)

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        z, sd = self._beyond(y, eta), self._sd
        mills = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))  # the inverse of Mills's ratio
        slope = np.where(self.censored, self.censored * mills, (y - eta) / sd)
        return slope / sd, np.where(self.censored, (mills * (mills + z)).clip(0, 1), 1.0) / sd**2

    def _beyond(self, y: Array, eta: Array) -> Array:
        """How many sds η lies past the limit y, on the side of the hidden value."""
        return self.censored * (eta - y) / self._sd


def clipped_mean(mean: Array, sd: Array, lower: Array, upper: Array) -> Array:
    """Of a Gaussian value that is recorded as a limit wherever it would pass that."""

    def beyond(distance: Array) -> Array:
        z = np.maximum(distance / sd, -40.0)  # a limit may be infinite
        return sd * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))

    return (mean + beyond(lower - mean) - beyond(mean - upper)).clip(lower, upper)


class StudentT(Family):
    """It resists outliers, and is Gaussian given a gamma precision for each row."""

    name, augmentation_cycles = "student_t", 3
    own_parameter = FamilyParameter("nu", bounds=(2.0, 100.0))  # a smaller ν can interpolate
    noise_note = "Noise scale: {sigma:.3g}, with {nu:.3g} degrees of freedom"
    advice = Advice("It finds a precision for each row itself, so leave them out.")

    @classmethod
    def scaled(cls, given: Given, standardize: bool) -> Scaled:
        """Outliers set neither the centre nor the spread."""
        net = given.values - given.offset
        median = np.median(net)
        reach = OUTLYING * (np.median(np.abs(net - median)) / ndtri(0.75))
        clipped = net.clip(median - reach, median + reach) if reach else net
        size = summarise(clipped[None]).spread[0]
        center, spread = (float(median), float(size)) if standardize else (0.0, 1.0)
        ones, scale = np.ones(len(net)), float(given.weights.mean())
        outcome = Outcome(
            family=cls,
            values=(net - center) / spread,
            trials=ones,
            shift=0 * ones,
            parameter=FIRST_NU,
            weights=given.weights / scale if np.ptp(given.weights) else 1.0,
            powers=1.0 if given.powers is None else given.powers,
        )
        distribution = outcome.distribution(sigma=size / spread)
        observed = outcome.working_data(distribution, ones * (median - center) / spread)
        return Scaled(observed, center, spread, scale, outcome)

    @classmethod
    def simulated(cls, noise: float) -> Family:
        return cls(parameter=SIMULATED_NU, sigma=noise)

    def augment(self, rng: np.random.Generator, y: Array, eta: Array) -> GaussianData:
        rate = (self.parameter + ((y - eta) / self._sd) ** 2) / 2
        precision = rng.gamma(self.powers * (self.parameter + 1) / 2, 1 / rate)
        return GaussianData(y, self.weights * precision.clip(min=LEAST_GAMMA))

    def noise_variance(self, ranks: Array) -> Array:
        precision = gammaincinv(self.parameter / 2, 1 - ranks) / (self.parameter / 2)
        return self.sigma**2 / precision.clip(min=1e-100)

    def log_density(self, y: Array, eta: Array) -> Array:
        nu, sigma = self.parameter, self._sd
        misfit = (nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu)
        return -misfit - betaln(nu / 2, 0.5) - np.log(sigma * np.sqrt(nu))

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        nu, sigma, residual = self.parameter, self._sd, y - eta
        slope = (nu + 1) * residual / (nu * sigma**2 + residual**2)
        # Fisher's information, since an outlier's own is negative.
        return slope, np.ones_like(slope) / (sigma**2 * (nu + 3) / (nu + 1))

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        return eta + self.sigma * rng.standard_t(self.parameter, eta.shape)

    def link_variance(self, y: np.ndarray) -> Array:
        """One over the Fisher information, which unlike the variance is finite for every ν."""
        mean_square = self.sigma**2 * np.mean(1 / self.weights)
        return mean_square * (self.parameter + 3) / (self.parameter + 1)

    def log_prior(self) -> Array:
        return NU_SHAPE * np.log(self.parameter) - NU_RATE * self.parameter
