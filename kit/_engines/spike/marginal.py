"""The likelihood of a set of units, with all the coefficients integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.covariance import UNPENALISED_VARIANCE, slab_variances
from kit._model.inclusion import InclusionPrior
from kit._model.problem import DesignMatrix, GaussianData
from kit._model.scales import Globals
from kit._model.terms import Terms
from kit._solvers.dense_whitening import DenseWhitener
from kit._solvers.regression import Regression
from kit._solvers.whitening import Whitener


@dataclass(frozen=True)
class Marginal:
    """At some scales, and for some Gaussian data."""

    rows: DesignMatrix
    prior: InclusionPrior
    observed: GaussianData
    scales: Globals
    whitener: Whitener  # by the remainder: the covariance of all but the units

    def at(self, scales: Globals) -> "Marginal":
        return replace(self, scales=scales, whitener=self.whitener.at(scales))

    def with_moved(self, moved: dict[str, float]) -> "Marginal":
        """The slabs are no part of the remainder, so they need no new whitener."""
        scales = self.scales.updated(**moved)
        return self.at(scales) if "sigma" in moved else replace(self, scales=scales)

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
        return self.rows.size + self.whitener.size + listed

    def latents(
        self, units: Terms, normals: Float[np.ndarray, "draws needed"]
    ) -> Float[np.ndarray, "draws n+k+q"]:
        """Posterior draws of the terms' sum at each row, of the coefficients of `columns`,
        and of the random ones that are kept. By Matheron's rule they are linear in the `normals`,
        which are those of the noise, of the remainder and of the columns, in that order."""
        n, size = self.rows.size, self.whitener.size
        at_rows, solved, listed = self._conditioned(units, normals)
        random = self.whitener.coefficients(normals[:, n : n + size], solved)
        return np.concatenate([at_rows, listed, random], axis=1)

    def unheld_response(self, rng: np.random.Generator, units: Terms) -> Float[np.ndarray, " n"]:
        """Less a posterior draw of the part of the remainder that its `Woodbury` leaves out."""
        if not isinstance(whitener := self.whitener, DenseWhitener):
            return self.observed.response
        n, normals = self.rows.size, rng.standard_normal((1, self.normals_needed(units)))
        _, solved, _ = self._conditioned(units, normals)
        held = whitener.held(normals[0, n : n + self.whitener.size], solved[0])
        return self.observed.response - held

    def _conditioned(self, units: Terms, normals: np.ndarray) -> tuple[np.ndarray, ...]:
        """The sums at the rows, the weighted residuals, and the listed coefficients."""
        (response, precision), scales = self.observed, self.scales
        n, columns = self.rows.size, self.columns(self.prior.terms(units))
        regression, sd = self.regression(units, columns), scales.sigma / np.sqrt(precision)
        of_rows, of_remainder = normals[:, :n], normals[:, n : n + self.whitener.size]
        from_prior = normals[:, n + self.whitener.size :] * np.sqrt(regression.variances)
        noisy = response - sd * of_rows
        white = self.whitener.apply(
            noisy - from_prior @ columns - self.whitener.prior_draws(of_remainder)
        )
        correction = regression.fit(white)
        solved = self.whitener.solved(white - correction @ regression.columns)
        return noisy - sd**2 * solved, solved, from_prior + correction


class Point(NamedTuple):
    """What a move changes."""

    units: Terms
    marginal: Marginal
