"""A Gaussian regression with unit noise, on explicit columns that are already whitened."""

from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dpotrf, dpotrs

from kit._solvers import linalg


class Regression:
    """The coefficients are independent, with these prior variances."""

    def __init__(
        self,
        columns: Float[np.ndarray, "k m"],
        response: Float[np.ndarray, " m"],
        variances: Float[np.ndarray, " k"],
    ) -> None:
        self.columns, self.variances, precision = columns, variances, columns @ columns.T
        precision.flat[:: len(columns) + 1] += 1 / variances
        lower, has_failed = dpotrf(precision, lower=1)  # NumPy's checks take longer than this
        if has_failed:
            raise np.linalg.LinAlgError("rounding has left the terms' precision without a factor")
        self._lower, self.mean = lower, dpotrs(lower, columns @ response, lower=1)[0]
        self.residual = response - self.mean @ columns
        misfit = self.residual @ self.residual + self.mean @ (self.mean / variances)
        self.log_density = -misfit / 2 - np.log(lower.diagonal() * np.sqrt(variances)).sum()

    @cached_property
    def root(self) -> Float[np.ndarray, "k k"]:
        """The coefficients' covariance is rootᵀ root."""
        return linalg.invert_lower(self._lower)

    def fit(self, responses: Float[np.ndarray, "... m"]) -> Float[np.ndarray, "... k"]:
        """The `mean` for other responses."""
        return responses @ self.columns.T @ self.root.T @ self.root
