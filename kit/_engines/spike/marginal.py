"""The likelihood of a set of units, with all the coefficients integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dpotrf, dpotrs

from kit._model.covariance.slab import slab_variances
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.inclusion import InclusionPrior
from kit._model.parameters import Globals
from kit._model.problem import DesignMatrix, GaussianData
from kit._model.terms import Terms
from kit._solvers import linalg
from kit._solvers.remainder import DenseWhitener, Remainder, Whitener


class Regression:
    """On whitened columns, whose coefficients are independent with these prior variances."""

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
        return responses @ self.columns.T @ self.root.T @ self.root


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

    def with_moved(self, moved: dict[str, float]) -> "Marginal":
        """The slabs are no part of the remainder, so they need no new whitener."""
        scales = self.scales.updated(**moved)
        return self.at(scales) if "sigma" in moved else replace(self, scales=scales)

    def given(self, observed: GaussianData, scales: Globals) -> "Marginal":
        whitener = self.remainder.whitener(scales, observed.precision)
        return replace(self, observed=observed, scales=scales, whitener=whitener)

    @cached_property
    def response(self) -> Float[np.ndarray, " m"]:
        return self.whitener.apply(self.observed.response)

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
        n, size = self.rows.size, self.remainder.size
        at_rows, solved, listed = self._conditioned(units, normals)
        random = self.remainder.coefficients(self.scales, normals[:, n : n + size], solved)
        return np.concatenate([at_rows, random, listed], axis=1)

    def unheld_response(self, rng: np.random.Generator, units: Terms) -> Float[np.ndarray, " n"]:
        """Less a posterior draw of the part of the remainder that its `Woodbury` leaves out."""
        if not isinstance(whitener := self.whitener, DenseWhitener):
            return self.observed.response
        n, normals = self.rows.size, rng.standard_normal((1, self.normals_needed(units)))
        _, solved, _ = self._conditioned(units, normals)
        held = whitener.held(normals[0, n : n + self.remainder.size], solved[0])
        return self.observed.response - held

    def _conditioned(self, units: Terms, normals: np.ndarray) -> tuple[np.ndarray, ...]:
        """The sums at the rows, the weighted residuals, and the listed coefficients."""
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
        return noisy - sd**2 * solved, solved, from_prior + correction


class Point(NamedTuple):
    """What a move changes."""

    units: Terms
    marginal: Marginal
