"""Effects and predictions given one draw of the scales, from the coefficients' own posterior."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from kit._model.covariance import prior_variances
from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._solvers.base import Draw, Moments
from kit._solvers.factors import Statistics, WeightFactor
from kit._solvers.variance_components import TermVariances
from kit._solvers.weak_terms import WeakTerms
from kit._util.arrays import Array


class WeightConditional(NamedTuple):
    draw: Draw
    factor: WeightFactor


class WeightConditioner:
    """A `Conditioner` in weight space."""

    def __init__(
        self, problem: Problem, statistics: Statistics, weak_terms: WeakTerms | None
    ) -> None:
        self.problem, self.statistics, self.weak_terms = problem, statistics, weak_terms

    def condition(self, draw: Draw) -> WeightConditional:
        variances = prior_variances(self.statistics.terms, draw.local, draw.scales)
        return WeightConditional(draw, WeightFactor(self.statistics, variances, draw.scales.sigma))

    def terms(self, terms: Terms, weights: csr_array | None = None) -> "WeightFunctional":
        weights = eye_array(terms.size, format="csr") if weights is None else weights
        picker = self.statistics.terms.picker(terms)
        outside = np.flatnonzero(picker.sum(1) == 0)
        if self.weak_terms is None or not len(outside):
            matrix = weights @ picker
            is_dense = 10 * matrix.nnz > np.prod(matrix.shape)  # as under qr=True
            return WeightFunctional(matrix.toarray() if is_dense else matrix)
        wanted = terms.take(outside)
        known = self.weak_terms.terms.picker(wanted)
        information, score = known @ self.weak_terms.information, known @ self.weak_terms.score
        new = known.sum(1) == 0
        built = WeakTerms.build(self.problem, self.weak_terms.strong, wanted.take(new))
        information[new], score[new] = built.information, built.score
        weak = WeakTerms(self.weak_terms.strong, wanted, information, score)
        return WeightFunctional(weights @ picker, weak, weights[:, outside])

    def rows(self, rows: DesignMatrix) -> "WeightFunctional":
        """The weak terms are too weak to matter here, and too many to add up."""
        return WeightFunctional(rows.columns(self.statistics.terms).T)

    def variance_components(self) -> TermVariances:
        return TermVariances(
            self.problem.rows, self.statistics.terms, self.terms(self.statistics.terms)
        )


class WeightFunctional(NamedTuple):
    """It is `matrix @ coefficients + weak_weights @ (the weak terms' coefficients)`."""

    matrix: Array
    weak: WeakTerms | None = None
    weak_weights: Array = None

    def moments(self, conditional: WeightConditional) -> Moments:
        mean, variance = self.matrix @ conditional.factor.mean, np.zeros(self.matrix.shape[0])
        used = slice(None) if self.weak is None else np.flatnonzero(np.diff(self.matrix.indptr))
        spread = self.matrix[used] @ conditional.factor.root
        variance[used] = np.einsum("tp,tp->t", spread, spread)
        if self.weak is not None:
            weak = self.weak.moments(conditional.draw)
            mean += self.weak_weights @ weak.mean
            variance += self.weak_weights.power(2) @ weak.variance
        return Moments(mean, variance)

    def sample(self, conditional: WeightConditional, rng: np.random.Generator) -> np.ndarray:
        draw, factor = conditional.draw, conditional.factor
        values = self.matrix @ (factor.mean + factor.centred_draws(rng, 1)[0])
        if self.weak is not None:
            weak = self.weak.moments(draw)
            values += self.weak_weights @ rng.normal(weak.mean, np.sqrt(weak.variance))
        return values
