"""The likelihood of a set of units, with all the coefficients integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg.lapack import dpotrf, dpotrs

from kit._model.covariance.slab import slab_variances
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.inclusion import InclusionPrior
from kit._model.parameters import Globals
from kit._model.problem import DesignMatrix, GaussianData
from kit._model.terms import Terms
from kit._solvers import linalg
from kit._solvers.remainder import Remainder, Whitener


def log_bayes_factors(score: np.ndarray, information: np.ndarray, variance: float) -> np.ndarray:
    """For one more column, from its products with the residual and with itself."""
    ratio = 1 + information * variance
    return (score * score * variance / ratio - np.log(ratio)) / 2


class Regression:
    """On whitened columns, whose coefficients are independent with these prior variances."""

    def __init__(
        self,
        columns: Float[np.ndarray, "k m"],
        response: Float[np.ndarray, " m"],
        variances: Float[np.ndarray, " k"],
        gram: Float[np.ndarray, "k k"] | None = None,
    ) -> None:
        self.columns, self.response, self.variances = columns, response, variances
        self.gram = columns @ columns.T if gram is None else gram
        precision = self.gram.copy()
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

    def without(self, at: Int[np.ndarray, " w"]) -> "Regression":
        is_kept = np.full(len(self.columns), True)
        is_kept[at] = False
        gram = self.gram[is_kept][:, is_kept]
        return Regression(self.columns[is_kept], self.response, self.variances[is_kept], gram)

    def joined(
        self, columns: Float[np.ndarray, "w m"], variances: Float[np.ndarray, " w"]
    ) -> "Regression":
        both, k = np.concatenate([self.columns, columns]), len(self.columns)
        gram = np.empty((len(both),) * 2)
        gram[:k, :k], gram[k:] = self.gram, columns @ both.T
        gram[:k, k:] = gram[k:, :k].T
        return Regression(both, self.response, np.append(self.variances, variances), gram)

    def fit(self, responses: Float[np.ndarray, "... m"]) -> Float[np.ndarray, "... k"]:
        return responses @ self.columns.T @ self.root.T @ self.root

    def gains(
        self, columns: Float[np.ndarray, "choices w m"], variances: Float[np.ndarray, " w"]
    ) -> Float[np.ndarray, " choices"]:
        """In log density, from adding the w columns of each choice."""
        flat = columns.reshape(-1, columns.shape[2])  # one product is far quicker than a stack
        shared = (flat @ self.columns.T @ self.root.T).reshape(*columns.shape[:2], -1)
        precision = columns @ columns.mT - shared @ shared.mT + np.diag(1 / variances)
        cross = (flat @ self.residual).reshape(len(columns), -1, 1)
        explained = (cross * np.linalg.solve(precision, cross)).sum((1, 2))
        return (explained - np.linalg.slogdet(precision)[1] - np.log(variances).sum()) / 2

    def loss(self, at: Int[np.ndarray, " w"]) -> float:
        """In log density, from dropping these columns: the Savage-Dickey ratio."""
        covariance, mean = self.root[:, at].T @ self.root[:, at], self.mean[at]
        volume = np.linalg.slogdet(covariance)[1] - np.log(self.variances[at]).sum()
        return (mean @ np.linalg.solve(covariance, mean) + volume) / 2


@dataclass(frozen=True, kw_only=True)
class Marginal:
    """At some scales, and for some Gaussian data."""

    rows: DesignMatrix
    prior: InclusionPrior
    remainder: Remainder
    observed: GaussianData
    scales: Globals
    whitener: Whitener

    def at(self, scales: Globals) -> "Marginal":
        return replace(self, scales=scales, whitener=self.whitener.at(scales))

    def given(self, observed: GaussianData, scales: Globals) -> "Marginal":
        whitener = self.remainder.whitener(scales, observed.precision)
        return replace(self, observed=observed, scales=scales, whitener=whitener)

    @cached_property
    def response(self) -> Float[np.ndarray, " m"]:
        return self.whitener.apply(self.observed.response)

    def white(self, terms: Terms) -> Float[np.ndarray, "t m"]:
        return self.whitener.apply(self.rows.columns(terms))

    def columns(self, terms: Terms) -> Float[np.ndarray, "k n"]:
        """The unpenalised ones, then those of the terms."""
        return np.concatenate([self.rows.unpenalised, self.rows.columns(terms)])

    def variances(self, terms: Terms) -> Float[np.ndarray, " k"]:
        """In the order of `columns`."""
        unpenalised = np.full(len(self.rows.unpenalised), UNPENALISED_VARIANCE)
        return np.concatenate([unpenalised, slab_variances(terms, self.scales)])

    def regression(self, units: Terms, columns: np.ndarray | None = None) -> Regression:
        """Their `columns`, if those are known."""
        terms = self.prior.terms(units)
        white = self.whitener.apply(self.columns(terms) if columns is None else columns)
        return Regression(white, self.response, self.variances(terms))

    def normals_needed(self, units: Terms) -> int:
        listed = len(self.rows.unpenalised) + int(self.prior.widths(units).sum())
        return self.rows.size + self.remainder.size + listed

    def latents(
        self, units: Terms, normals: Float[np.ndarray, "draws needed"]
    ) -> Float[np.ndarray, "draws n+q+k"]:
        """Posterior draws of the sum of all the terms at each row, of the random coefficients that
        are kept, and of those of `columns`. By Matheron's rule they are linear in the `normals`,
        which are those of the noise, of the remainder and of the columns, in that order."""
        (response, precision), scales = self.observed, self.scales
        n, columns = self.rows.size, self.columns(self.prior.terms(units))
        regression, sd = self.regression(units, columns), scales.sigma / np.sqrt(precision)
        of_rows, of_remainder = normals[:, :n], normals[:, n : n + self.remainder.size]
        from_prior = normals[:, n + self.remainder.size :] * np.sqrt(regression.variances)
        noisy = response - sd * of_rows
        white = self.whitener.apply(
            noisy - from_prior @ columns - self.remainder.prior_draws(scales, of_remainder)
        )
        correction = regression.fit(white)
        solved = self.whitener.solved(white - correction @ regression.columns)
        random = self.remainder.coefficients(scales, of_remainder, solved)
        return np.concatenate([noisy - sd**2 * solved, random, from_prior + correction], axis=1)
