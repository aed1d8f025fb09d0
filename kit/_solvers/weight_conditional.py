"""Effects and predictions given one draw of the scales, from the coefficients' own posterior."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.sparse import csr_array, eye_array

from kit._model.scale_prior import prior_variances
from kit._model.terms import Array, Problem, Rows, TermList
from kit._solvers.base import Draw, Moments
from kit._solvers.variance_components import TermParts
from kit._solvers.weak_terms import WeakTerms


class QRStatistics(NamedTuple):
    """All that the data say about these terms: ‖y − Φβ‖² = rss + ‖projected − factor β‖²."""

    terms: TermList
    factor: Float[Array, "p p"]
    gram: Float[Array, "p p"]
    projected: Float[Array, " p"]
    rss: Array
    rows: Array

    @property
    def cross(self) -> Float[Array, " p"]:
        return self.projected @ self.factor

    def residual_sum(self, coefficients: Float[Array, " p"]) -> Array:
        """A sum of squares, so it stays accurate when the fit is nearly perfect."""
        left_over = self.projected - self.factor @ coefficients
        return self.rss + left_over @ left_over


class GramStatistics(NamedTuple):
    """The same as inner products. They are quicker to make, but lose digits in a perfect fit."""

    terms: TermList
    gram: Float[Array, "p p"]  # ΦᵀWΦ
    cross: Float[Array, " p"]  # ΦᵀWy
    total: Array  # yᵀWy
    rows: Array

    def residual_sum(self, coefficients: Float[Array, " p"]) -> Array:
        return self.total + coefficients @ (self.gram @ coefficients - 2 * self.cross)


class WeightConditional(NamedTuple):
    draw: Draw
    mean: Float[np.ndarray, " p"]
    root: Float[np.ndarray, "p p"]  # the covariance is root rootᵀ


class WeightConditioner:
    """A `Conditioner` in weight space."""

    def __init__(
        self, problem: Problem, reduced: QRStatistics | GramStatistics, weak_terms: WeakTerms | None
    ) -> None:
        self.problem, self.reduced, self.weak_terms = problem, reduced, weak_terms

    def condition(self, draw: Draw) -> WeightConditional:
        terms, gram, cross = self.reduced.terms, self.reduced.gram, self.reduced.cross
        sd = np.sqrt(prior_variances(terms, draw.local, draw.scales))
        relative_sd = sd / draw.scales.sigma
        matrix = relative_sd[:, None] * gram * relative_sd
        matrix[np.diag_indices(terms.size)] += 1
        lower = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        unit = cho_solve((lower, True), relative_sd * cross, check_finite=False)
        inverse = lapack.dtrtri(lower, lower=1, overwrite_c=1)[0]
        return WeightConditional(draw, relative_sd * unit, sd[:, None] * inverse.T)

    def terms(self, terms: TermList, weights: csr_array | None = None) -> "WeightReader":
        weights = eye_array(terms.size, format="csr") if weights is None else weights
        picker = self.reduced.terms.picker(terms)
        outside = np.flatnonzero(picker.sum(1) == 0)
        if self.weak_terms is None or not len(outside):
            matrix = weights @ picker
            is_dense = 10 * matrix.nnz > np.prod(matrix.shape)  # as under qr=True
            return WeightReader(matrix.toarray() if is_dense else matrix)
        wanted = terms.take(outside)
        known = self.weak_terms.terms.picker(wanted)
        information, score = known @ self.weak_terms.information, known @ self.weak_terms.score
        new = known.sum(1) == 0
        *_, information[new], score[new] = WeakTerms.build(
            self.problem, self.weak_terms.strong, wanted.take(new)
        )
        weak = WeakTerms(self.weak_terms.strong, wanted, information, score)
        return WeightReader(weights @ picker, weak, weights[:, outside])

    def rows(self, rows: Rows) -> "WeightReader":
        """The weak terms are too weak to matter here, and too many to add up."""
        return WeightReader(rows.columns(self.reduced.terms).T)

    def parts(self) -> TermParts:
        return TermParts(self.problem.rows, self.reduced.terms, self.terms(self.reduced.terms))


class WeightReader(NamedTuple):
    """Reads `matrix @ coefficients + weak_weights @ (the weak terms' coefficients)`."""

    matrix: Array
    weak: WeakTerms | None = None
    weak_weights: Array = None

    def moments(self, conditional: WeightConditional) -> Moments:
        mean, variance = self.matrix @ conditional.mean, np.zeros(self.matrix.shape[0])
        used = slice(None) if self.weak is None else np.flatnonzero(np.diff(self.matrix.indptr))
        spread = self.matrix[used] @ conditional.root
        variance[used] = np.einsum("tp,tp->t", spread, spread)
        if self.weak is not None:
            weak = self.weak.moments(conditional.draw)
            mean += self.weak_weights @ weak.mean
            variance += self.weak_weights.power(2) @ weak.variance
        return Moments(mean, variance)

    def sample(self, conditional: WeightConditional, rng: np.random.Generator) -> np.ndarray:
        draw, mean, root = conditional
        values = self.matrix @ (mean + root @ rng.standard_normal(len(mean)))
        if self.weak is not None:
            weak = self.weak.moments(draw)
            values += self.weak_weights @ rng.normal(weak.mean, np.sqrt(weak.variance))
        return values
