"""The surrogate's likelihood of the scales, and its coefficients given them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.problem import GaussianData
from kit._solvers.ridge import Ridge
from kit._solvers.whitening import Whitening


class Coefficients(NamedTuple):
    listed: Float[np.ndarray, " t"]  # in the order of the listing
    random: Float[np.ndarray, " q"]  # over their sds in units of σ


class Marginal:
    """The surrogate's likelihood, with its coefficients integrated out."""

    def __init__(
        self,
        columns: Float[np.ndarray, "t m"],
        response: Float[np.ndarray, " m"],
        variances: Float[np.ndarray, " t"],
        observed: GaussianData,
        whitening: Whitening | None,
    ) -> None:
        """The columns and the response are weighted."""
        self._whitening, self._rows = whitening, len(observed.response)
        self._log_volume = -np.log(observed.precision).sum() / 2
        if whitening is not None:
            self._columns, self._response = columns / whitening.root, observed.response
            columns, response = whitening.apply(self._columns), whitening.apply(self._response)
            self._log_volume += whitening.log_determinant / 2
        self._ridge = Ridge(columns, response, variances)

    @property
    def noise(self) -> float:
        return self._ridge.noise(self._rows)

    def log_density(self, sigma: float) -> float:
        volume = self._log_volume + self._ridge.log_volume + self._rows * np.log(sigma)
        return -self._ridge.misfit / sigma**2 / 2 - volume

    def draw(self, rng: np.random.Generator, sigma: float) -> Coefficients:
        listed, whitening = self._ridge.draw(rng, sigma), self._whitening
        if whitening is None:
            return Coefficients(listed, np.zeros(0))
        from_prior = rng.normal(0, sigma, whitening.loadings.shape[0])  # Matheron's rule
        rest = self._response - listed @ self._columns - from_prior @ whitening.loadings
        effects = whitening.effects(whitening.apply(rest - rng.normal(0, sigma / whitening.root)))
        return Coefficients(listed, from_prior + effects)
