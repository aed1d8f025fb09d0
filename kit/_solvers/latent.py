"""Draws of the model's terms given Gaussian working data, for the families that need them.

A latent vector is the sum of the terms at each row, then some coefficients: the fixed columns' in
function space, and in weight space those of all the terms, of which the fixed columns come first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from kit._model.terms import UNPENALISED_VARIANCE, Observed, TermList, chunks
from kit._solvers.weight_conditional import GramStatistics

NO_AVERAGES = np.zeros((3, 0))


class LatentState(NamedTuple):
    """A family's part of a chain's state."""

    observed: Observed
    products: GramStatistics | None  # of `observed`, in weight space
    nuisance: float
    latent: Float[np.ndarray, " n+p"]
    averages: Float[np.ndarray, "3 n"] = NO_AVERAGES  # of f, slope and curvature, in warm-up


class Gaussian(NamedTuple):
    mean: Float[np.ndarray, " n+p"]
    noise: Callable[[np.random.Generator, int], Float[np.ndarray, "m n+p"]]  # centred draws


class FunctionPrior(NamedTuple):
    fixed: Float[np.ndarray, "f n"]
    covariance: Float[np.ndarray, "n n"]  # of the shrunk terms' sum
    root: Float[np.ndarray, "n r"]

    @classmethod
    def of(cls, fixed: np.ndarray, covariance: np.ndarray) -> "FunctionPrior":
        factor, order, rank, _ = lapack.dpstrf(covariance.T, lower=1)  # it may be singular
        return cls(fixed, covariance, np.tril(factor[:, :rank])[np.argsort(order)])

    def stretched(self, by: float) -> "FunctionPrior":
        return FunctionPrior(self.fixed, self.covariance * by**2, self.root * by)

    def given(self, working: LatentState, sigma: float) -> Gaussian:
        """Matheron's rule: draw from the prior, then take out what such data would reveal."""
        (response, precision), fixed = working.observed, self.fixed
        matrix = np.dot(fixed.T, UNPENALISED_VARIANCE * fixed)
        matrix += self.covariance
        matrix[np.diag_indices(len(response))] += sigma**2 / precision
        lower = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)

        def explained(data: Float[np.ndarray, "m n"]) -> np.ndarray:
            solution = cho_solve((lower, True), data.T, check_finite=False).T
            coefficients = UNPENALISED_VARIANCE * solution @ fixed.T
            return np.hstack([solution @ self.covariance + coefficients @ fixed, coefficients])

        def noise(rng: np.random.Generator, count: int) -> np.ndarray:
            coefficients = rng.normal(0, UNPENALISED_VARIANCE**0.5, (count, len(fixed)))
            shrunk = rng.standard_normal((count, self.root.shape[1])) @ self.root.T
            total = shrunk + coefficients @ fixed
            data = total + rng.standard_normal(total.shape) * (sigma / np.sqrt(precision))
            return np.hstack([total, coefficients]) - explained(data)

        return Gaussian(explained(response[None])[0], noise)


class WeightPrior(NamedTuple):
    columns: Float[np.ndarray, "p n"]
    sd: Float[np.ndarray, " p"]
    fixed_count: int

    def stretched(self, by: float) -> "WeightPrior":
        is_shrunk = np.arange(len(self.sd)) >= self.fixed_count
        return self._replace(sd=self.sd * by**is_shrunk)

    def given(self, working: LatentState, sigma: float) -> Gaussian:
        assert working.products is not None
        relative_sd, size = self.sd / sigma, len(self.sd)
        matrix = relative_sd[:, None] * working.products.gram * relative_sd + np.eye(size)
        lower = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        unit = cho_solve((lower, True), relative_sd * working.products.cross, check_finite=False)

        def with_rows(coefficients: np.ndarray) -> np.ndarray:
            return np.concatenate([coefficients @ self.columns, coefficients], axis=-1)

        def noise(rng: np.random.Generator, count: int) -> np.ndarray:
            white = rng.standard_normal((size, count))
            draws = solve_triangular(lower, white, lower=True, trans="T", check_finite=False)
            return with_rows(draws.T * self.sd)

        return Gaussian(with_rows(relative_sd * unit), noise)


def inner_products(
    terms: TermList, columns: Float[np.ndarray, "p n"], data: Observed
) -> GramStatistics:
    response, precision = data
    gram = np.zeros((terms.size, terms.size))
    for chunk in chunks(len(response), terms.size):
        weighted = columns[:, chunk] * np.sqrt(precision[chunk])
        gram += weighted @ weighted.T
    cross, total = columns @ (precision * response), precision @ response**2
    return GramStatistics(terms, gram, cross, total, np.int64(len(response)))
