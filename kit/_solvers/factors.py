"""The two factorisations, each made in one place for the sampler and the results alike."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._model.covariance.noise import with_noise
from kit._model.problem import GaussianData
from kit._model.terms import Terms
from kit._solvers import linalg
from kit._util.arrays import Array, namespace


class KernelFactor:
    """Function space: y ~ N(0, K), with K = the prior covariance + the noise's = lower lowerᵀ."""

    def __init__(self, covariance: Float[Array, "n n"], data: GaussianData, sigma: Array) -> None:
        """NumPy's `covariance` gains the noise in place."""
        self.data, self.sigma = data, sigma
        self.lower = linalg.cholesky(with_noise(covariance, sigma, data.precision))
        self._white = self.whiten(data.response)

    @property
    def log_density(self) -> Array:
        volume = namespace(self.lower).log(self.lower.diagonal()).sum()
        return -self._white @ self._white / 2 - volume

    @cached_property
    def solution(self) -> Float[Array, " n"]:
        """a = K⁻¹y."""
        return linalg.solve_lower(self.lower, self._white, transposed=True)

    def whiten(self, columns: Float[Array, "... n"]) -> Float[Array, "n ..."]:
        return linalg.solve_lower(self.lower, columns.T)

    def gradient(self, dtype: type) -> Float[Array, "n n"]:
        """Of the log density in K, (aaᵀ − K⁻¹)/2, with the inverse taken in this precision."""
        inverse = linalg.inverse_from(self.lower.astype(dtype))
        return (self.solution[:, None] * self.solution - inverse) / 2

    def correction(
        self, rng: np.random.Generator, from_prior: Float[np.ndarray, "... n"]
    ) -> Float[np.ndarray, "... n"]:
        """Matheron's rule, for prior draws of the linear predictor. Anything that was drawn with
        them becomes a centred posterior draw on adding this, times its covariance with them."""
        noise = rng.standard_normal(from_prior.shape) * (self.sigma / np.sqrt(self.data.precision))
        return -linalg.solve_lower(self.lower, self.whiten(from_prior + noise), transposed=True).T


class QRStatistics(NamedTuple):
    """All that the data say about these terms: ‖y − Φβ‖² = rss + ‖projected − triangle β‖²."""

    terms: Terms
    triangle: Float[Array, "p p"]
    gram: Float[Array, "p p"]
    projected: Float[Array, " p"]
    rss: Array
    rows: Array

    @property
    def random(self) -> None:
        return None

    @property
    def cross(self) -> Float[Array, " p"]:
        return self.projected @ self.triangle

    def residual_sum(self, coefficients: Float[Array, " p"]) -> Array:
        """A sum of squares, so it stays accurate when the fit is nearly perfect."""
        left_over = self.projected - self.triangle @ coefficients
        return self.rss + left_over @ left_over


class RandomStatistics(NamedTuple):
    """For the random terms of a `Basis`. The k that are absorbed have the loadings Z, and c
    clusters."""

    scale_of: Int[Array, " q"]
    gram: Float[Array, "k k c"]  # ZᵀWZ
    with_columns: Float[Array, "k c p"]  # ZᵀWΦ
    cross: Float[Array, "k c"]  # ZᵀWy


class GramStatistics(NamedTuple):
    """The same as inner products. They are quicker to make, but lose digits in a perfect fit."""

    terms: Terms
    gram: Float[Array, "p p"]  # ΦᵀWΦ
    cross: Float[Array, " p"]  # ΦᵀWy
    total: Array  # yᵀWy
    rows: Array
    random: RandomStatistics | None = None  # Φ then ends with the dense random columns

    def residual_sum(self, coefficients: Float[Array, " p"]) -> Array:
        return self.total + coefficients @ (self.gram @ coefficients - 2 * self.cross)


Statistics = QRStatistics | GramStatistics


class WeightFactor:
    """Weight space: with prior sds σu, M = I + diag(u) ΦᵀWΦ diag(u) = lower lowerᵀ."""

    def __init__(self, statistics: Statistics, variances: Float[Array, " p"], sigma: Array) -> None:
        self.statistics, self.sigma = statistics, sigma
        self._xp = xp = namespace(variances, sigma)
        self._u = u = xp.sqrt(variances) / sigma
        self.lower = linalg.cholesky(u[:, None] * statistics.gram * u + xp.eye(len(u)))
        white = linalg.solve_lower(self.lower, u * statistics.cross)
        self._unit = linalg.solve_lower(self.lower, white, transposed=True)
        self.mean = u * self._unit  # of the coefficients

    @cached_property
    def _misfit(self) -> Array:
        # It is minimal at the mean, so an error there counts only squared.
        return (self.statistics.residual_sum(self.mean) + self._unit @ self._unit) / self.sigma**2

    @property
    def log_density(self) -> Array:
        log = self._xp.log
        volume = log(self.lower.diagonal()).sum() + self.statistics.rows * log(self.sigma)
        return -self._misfit / 2 - volume

    @cached_property
    def variances(self) -> Float[np.ndarray, " p"]:
        inverse = linalg.invert_lower(self.lower)
        return (self.sigma * self._u) ** 2 * np.einsum("qp,qp->p", inverse, inverse)

    def spread(self, matrix: Float[Array, "t p"]) -> Float[np.ndarray, "t p"]:
        """A root of the covariance of `matrix @ coefficients`. The inverse costs p/3 solves."""
        if isinstance(matrix, np.ndarray) or 3 * matrix.shape[0] < len(self._u):
            dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
            return linalg.solve_lower(self.lower, (dense * (self.sigma * self._u)).T).T
        return (matrix * (self.sigma * self._u)) @ linalg.invert_lower(self.lower).T

    def gradient(self) -> tuple[Float[Array, " p"], Array]:
        """Of the log density: in the logs of the variances, and in σ while they stay."""
        inverse_diagonal = (linalg.invert_lower(self.lower) ** 2).sum(0)
        by_log_u = (self._unit / self.sigma) ** 2 + inverse_diagonal - 1
        return by_log_u / 2, (self._misfit - self.statistics.rows - by_log_u.sum()) / self.sigma

    def gradient_in_statistics(self) -> tuple[Array, Array, Array]:
        """In their `gram`, `cross` and `total`."""
        spread = self._u[:, None] * linalg.inverse_from(self.lower) * self._u
        scaled = self.mean / self.sigma**2
        return -(spread + scaled[:, None] * self.mean) / 2, scaled, -0.5 / self.sigma**2

    def centred_draws(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "count p"]:
        white = rng.standard_normal((len(self._u), count))
        return linalg.solve_lower(self.lower, white, transposed=True).T * (self.sigma * self._u)
