"""A regression with unit noise on explicit columns, factorised on its shorter side."""

import numpy as np
from jaxtyping import Float

from kit._model.parameters import NOISE_FLOOR
from kit._solvers import linalg


class Ridge:
    """The coefficients are independent, with these prior variances."""

    def __init__(
        self,
        columns: Float[np.ndarray, "t m"],
        response: Float[np.ndarray, " m"],
        variances: Float[np.ndarray, " t"],
    ) -> None:
        """It overwrites the columns."""
        self._sds, self._response = np.sqrt(variances), response
        self._columns = scaled = np.multiply(columns, self._sds[:, None], out=columns)
        self._is_wide = len(scaled) > len(response)
        gram = scaled.T @ scaled if self._is_wide else scaled @ scaled.T
        gram.flat[:: len(gram) + 1] += 1
        self._lower = linalg.cholesky(gram)
        self.log_volume = np.log(self._lower.diagonal()).sum()
        mean = self._fit(response)
        residual = response - mean @ scaled
        self.misfit = residual @ residual + mean @ mean  # an error in the mean counts only squared

    def noise(self, rows: int) -> float:
        """The σ that it favours. Where the fit is perfect, that is where the prior fades out."""
        return np.sqrt((self.misfit + 2 * NOISE_FLOOR**2) / rows)

    def draw(self, rng: np.random.Generator, sigma: float) -> Float[np.ndarray, " t"]:
        """If the noise and the priors are `sigma` times as wide. By Matheron's rule."""
        from_prior = rng.normal(0, sigma, len(self._sds))
        rest = self._response - rng.normal(0, sigma, len(self._response))
        return self._sds * (from_prior + self._fit(rest - from_prior @ self._columns))

    def _fit(self, response: Float[np.ndarray, " m"]) -> Float[np.ndarray, " t"]:
        if self._is_wide:
            return self._columns @ self._solve(response)
        return self._solve(self._columns @ response)

    def _solve(self, vector: np.ndarray) -> np.ndarray:
        return linalg.solve_lower(self._lower, linalg.solve_lower(self._lower, vector), True)
