"""The marginal likelihood in weight space: P³ an evaluation for P terms, whatever N is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Float
from scipy.linalg import qr

from kit._model.parameters import Globals
from kit._model.scale_prior import prior_variances
from kit._model.terms import Array, Problem, TermList, chunks
from kit._solvers import linalg
from kit._solvers.weak_terms import WeakTerms
from kit._solvers.weight_conditional import GramStatistics, QRStatistics, WeightConditioner


def reduce_rows(problem: Problem, terms: TermList) -> QRStatistics:
    """One QR of the weighted columns and response, a chunk of rows at a time."""
    rows, (response, precision), _ = problem
    size = terms.size + 1
    triangle = np.zeros((size, size))
    for chunk in chunks(rows.size, size):
        block = (
            np.vstack([rows.take(chunk).columns(terms), response[chunk]]) * precision[chunk] ** 0.5
        )
        stacked = np.hstack([triangle.T, block]).T
        triangle = qr(stacked, mode="raw", overwrite_a=True, check_finite=False)[1]
    factor, projected = np.ascontiguousarray(triangle[:-1, :-1]), triangle[:-1, -1].copy()
    return QRStatistics(
        terms, factor, factor.T @ factor, projected, triangle[-1, -1] ** 2, rows.size
    )


class WeightSpaceLikelihood(NamedTuple):
    """A `Likelihood` whose cache is the local scales themselves.

    With prior sds σ·u, it factorises M = I + diag(u) ΦᵀWΦ diag(u). It is exact when `reduced` has
    every term; otherwise `weak_terms` stands in for the others.
    """

    reduced: QRStatistics | GramStatistics
    no_scales: Float[Array, " d"]
    weak_terms: WeakTerms | None

    @classmethod
    def build(
        cls, problem: Problem, terms: TermList, weak_terms: WeakTerms | None = None
    ) -> "WeightSpaceLikelihood":
        return cls(reduce_rows(problem, terms), np.zeros(len(problem.rows.features)), weak_terms)

    def empty(self) -> Array:
        return self.no_scales

    def change(self, cache: Array, local: Array, index: Array, new: Array) -> Array:
        return cache.at[index].set(new, mode="drop")

    def add_head(self, tail: Array, local: Array, index: Array, new: Array) -> Array:
        return self.change(tail, local, index, new)

    def log_density(self, cache: Array, scales: Globals) -> Array:
        return self.solve(cache, scales)[0]

    def solve(self, cache: Array, scales: Globals) -> tuple[Array, Array]:
        relative_sd = self._relative_sd(cache, scales)
        value, _, unit, _ = _fit(self.reduced, relative_sd, scales.sigma)
        return value + self._of_weak_terms(cache, scales), relative_sd * unit

    def head_log_density(
        self, tail: Array, local: Array, index: Array, new: Array, scales: Globals
    ) -> Array:
        cache = self.change(tail, local, index, new)
        relative_sd = self._relative_sd(cache, scales)
        value = weight_log_density(self.reduced, relative_sd, scales.sigma, with_gradient=True)
        return value + self._of_weak_terms(cache, scales)

    def residual(self, problem: Problem, solution: np.ndarray) -> np.ndarray:
        response, precision = problem.observed
        return precision * (response - problem.rows.combine(self.reduced.terms, solution))

    def conditioner(self, problem: Problem, small: float) -> WeightConditioner:
        return WeightConditioner(problem, self.reduced, self.weak_terms)

    def _relative_sd(self, local: Array, scales: Globals) -> Array:
        return jnp.sqrt(prior_variances(self.reduced.terms, local, scales)) / scales.sigma

    def _of_weak_terms(self, local: Array, scales: Globals) -> Array:
        if self.weak_terms is None:
            return 0.0
        assert isinstance(self.reduced, QRStatistics)
        return self.weak_terms.log_density(local, scales, self.reduced.rss, self.reduced.rows)


def weight_log_density(
    reduced: QRStatistics | GramStatistics,
    relative_sd: Float[Array, " p"],
    sigma: Array,
    with_gradient: bool,
) -> Array:
    """Up to a constant, for coefficients with prior sds `sigma * relative_sd`."""
    if not with_gradient:
        return _fit(reduced, relative_sd, sigma)[0]
    inputs = relative_sd, jnp.asarray(sigma)
    relative_sd, sigma = jax.lax.stop_gradient(inputs)
    value, lower, unit, misfit = _fit(reduced, relative_sd, sigma)
    inverse_diagonal = (linalg.invert_lower(lower) ** 2).sum(0)
    by_sd = ((unit / sigma) ** 2 + inverse_diagonal - 1) / relative_sd
    return linalg.with_gradient(value, inputs, (by_sd, (misfit - reduced.rows) / sigma))


def _fit(
    reduced: QRStatistics | GramStatistics, relative_sd: Array, sigma: Array
) -> tuple[Array, Array, Array, Array]:
    gram = reduced.gram
    lower = linalg.cholesky(relative_sd[:, None] * gram * relative_sd + jnp.eye(len(gram)))
    unit = cho_solve((lower, True), relative_sd * reduced.cross)
    # It is minimal at `unit`, so an error there counts only squared.
    misfit = (reduced.residual_sum(relative_sd * unit) + unit @ unit) / sigma**2
    value = -misfit / 2 - jnp.log(lower.diagonal()).sum() - reduced.rows * jnp.log(sigma)
    return value, lower, unit, misfit
