"""A Gaussian regression with unit noise, on explicit columns that are already whitened."""

from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dpotrs

from kit._model.scale_prior import NOISE_FLOOR
from kit._solvers import linalg
from kit._util.arrays import plus_diagonal


class Regression:
    """The coefficients are independent, with these prior variances. It factorises the shorter side
    of the columns, in units of the prior sds, and raises `LinAlgError` if that fails."""

    def __init__(
        self,
        columns: Float[np.ndarray, "k m"],
        response: Float[np.ndarray, " m"],
        variances: Float[np.ndarray, " k"],
    ) -> None:
        self.columns, self.response, self.variances = columns, response, variances
        self._sds, self._is_wide = np.sqrt(variances), len(columns) > len(response)
        self._lower = self._factor(self._is_wide)
        unit = self._unit_fit(response)
        self.mean = self._sds * unit
        self.residual = response - self.mean @ columns
        self.misfit = self.residual @ self.residual + unit @ unit  # an error counts only squared
        self.log_volume = np.log(self._lower.diagonal()).sum()

    @property
    def log_density(self) -> float:
        return -self.misfit / 2 - self.log_volume

    @cached_property
    def root(self) -> Float[np.ndarray, "k k"]:
        """The coefficients' covariance is rootᵀ root."""
        lower = self._factor(is_wide=False) if self._is_wide else self._lower
        return linalg.invert_lower(lower) * self._sds

    def fit(self, responses: Float[np.ndarray, "... m"]) -> Float[np.ndarray, "... k"]:
        """The `mean` for another response, or for several."""
        return self._sds * self._unit_fit(responses)

    def noise(self, rows: int) -> float:
        """The σ that it favours. Where the fit is perfect, that is where the prior fades out."""
        return np.sqrt((self.misfit + 2 * NOISE_FLOOR**2) / rows)

    def draw(self, rng: np.random.Generator, sigma: float) -> Float[np.ndarray, " k"]:
        """If the noise and the priors are `sigma` times as wide. By Matheron's rule."""
        from_prior = self._sds * rng.normal(0, sigma, len(self._sds))
        rest = self.response - rng.normal(0, sigma, len(self.response))
        return from_prior + self.fit(rest - from_prior @ self.columns)

    def _factor(self, is_wide: bool) -> np.ndarray:
        if is_wide:
            scaled = self.columns * self._sds[:, None]
            gram = scaled.T @ scaled
        else:
            gram = self.columns @ self.columns.T
            gram *= self._sds
            gram *= self._sds[:, None]
        return linalg.cholesky(plus_diagonal(gram, 1.0))

    def _unit_fit(self, responses: Float[np.ndarray, "... m"]) -> Float[np.ndarray, "... k"]:
        if self._is_wide:
            return dpotrs(self._lower, responses.T, lower=True)[0].T @ self.columns.T * self._sds
        return dpotrs(self._lower, (responses @ self.columns.T * self._sds).T, lower=True)[0].T
