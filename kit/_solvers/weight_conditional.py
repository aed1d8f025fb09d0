"""Effects and predictions given one draw of the scales, from the coefficients' own posterior."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.base import Joint, LinearFunctional, Moments, Sampleable
from kit._solvers.basis import Basis, known_part
from kit._solvers.factors import Statistics, WeightFactor
from kit._solvers.mixed import MixedFactor, weight_factor
from kit._solvers.new_levels import with_new_levels
from kit._solvers.variance_components import part_variances
from kit._solvers.weak_terms import WeakTerms
from kit._util.arrays import Array


class WeightConditional(NamedTuple):
    draw: Draw
    whole: WeightFactor | MixedFactor

    @property
    def factor(self) -> WeightFactor:
        """Of the dense columns."""
        return self.whole.dense if isinstance(self.whole, MixedFactor) else self.whole


class WeightConditioner:
    """A `Conditioner` in weight space."""

    def __init__(
        self, problem: Problem, statistics: Statistics, weak_terms: WeakTerms | None
    ) -> None:
        self.problem, self.statistics, self.weak_terms = problem, statistics, weak_terms

    def condition(self, draw: Draw) -> WeightConditional:
        variances = draw.variances(self.statistics.terms)
        return WeightConditional(draw, weight_factor(self.statistics, variances, draw.scales))

    def terms(self, terms: Terms, weights: csr_array | None = None) -> "WeightFunctional":
        weights = eye_array(terms.size, format="csr") if weights is None else weights
        picker = self.statistics.terms.picker(terms)
        picker.resize(terms.size, len(self.statistics.gram))  # with the dense random columns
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

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        """The weak terms are too weak to matter here, and too many to add up."""
        basis = Basis.of(rows, self.statistics.terms)
        known = ClusteredRows(basis) if basis.absorbed else WeightFunctional(basis.dense.T)
        return with_new_levels(known, rows)

    def variance_components(self) -> Sampleable:
        return part_variances(self.problem.rows, self.statistics.terms, _Coefficients())


class _Coefficients:
    def sample(self, conditional: WeightConditional, rng: np.random.Generator) -> np.ndarray:
        return conditional.whole.mean + conditional.whole.centred_draws(rng, 1)[0]


class ClusteredRows(NamedTuple):
    """With t = T z for a row's loadings z, its absorbed terms add tᵀ(response − columns β + σε),
    in the symbols of `Absorption`."""

    basis: Basis

    def _parts(self, conditional: WeightConditional) -> tuple[Array, Array, Array]:
        """The mean, a root of the covariance that comes through β, and each σt."""
        whole, (level, _) = conditional.whole, known_part(self.basis.absorbed[0])
        assert isinstance(whole, MixedFactor)
        weights = [known_part(each)[1] for each in self.basis.absorbed]
        matrix, own = self.basis.dense.T, []
        for row, columns in zip(whole.absorption.transform, whole.absorption.columns, strict=True):
            own.append(np.sum([each[level] * weights[j] for j, each in enumerate(row)], 0))
            matrix = matrix - own[-1][:, None] * columns[level]
        return (
            self.basis.combine(whole.mean),
            whole.dense.spread(matrix),
            whole.sigma * np.array(own),
        )

    def mean(self, conditional: WeightConditional) -> np.ndarray:
        return self.basis.combine(conditional.whole.mean)

    def moments(self, conditional: WeightConditional) -> Moments:
        mean, root, own = self._parts(conditional)
        return Moments(mean, np.einsum("np,np->n", root, root) + (own**2).sum(0))

    def joint(self, conditional: WeightConditional) -> Joint:
        (mean, root, own), level = self._parts(conditional), self.basis.absorbed[0].level
        return Joint(mean, root @ root.T + (level[:, None] == level) * (own.T @ own))

    def sample(self, conditional: WeightConditional, rng: np.random.Generator) -> np.ndarray:
        return self.basis.combine(_Coefficients().sample(conditional, rng))


class WeightFunctional(NamedTuple):
    """It is `matrix @ coefficients + weak_weights @ (the weak terms' coefficients)`."""

    matrix: Array
    weak: WeakTerms | None = None
    weak_weights: Array = None

    def mean(self, conditional: WeightConditional) -> np.ndarray:
        mean = self.matrix @ conditional.factor.mean
        if self.weak is not None:
            mean += self.weak_weights @ self.weak.moments(conditional.draw).mean
        return mean

    def moments(self, conditional: WeightConditional) -> Moments:
        matrix, factor = self.matrix, conditional.factor
        if isinstance(matrix, csr_array) and np.diff(matrix.indptr).max(initial=0) <= 1:
            variance = matrix.power(2) @ factor.variances  # single terms need no covariance
        else:
            spread = factor.spread(matrix)
            variance = np.einsum("tp,tp->t", spread, spread)
        if self.weak is not None:
            variance += self.weak_weights.power(2) @ self.weak.moments(conditional.draw).variance
        return Moments(self.mean(conditional), variance)

    def joint(self, conditional: WeightConditional) -> Joint:
        mean, spread = self.matrix @ conditional.factor.mean, conditional.factor.spread(self.matrix)
        if self.weak is not None:
            weak = self.weak.moments(conditional.draw)
            mean = mean + self.weak_weights @ weak.mean
            spread = np.hstack([spread, self.weak_weights.toarray() * np.sqrt(weak.variance)])
        return Joint(mean, spread @ spread.T)

    def sample(self, conditional: WeightConditional, rng: np.random.Generator) -> np.ndarray:
        draw, factor = conditional.draw, conditional.factor
        values = self.matrix @ (factor.mean + factor.centred_draws(rng, 1)[0])
        if self.weak is not None:
            weak = self.weak.moments(draw)
            values += self.weak_weights @ rng.normal(weak.mean, np.sqrt(weak.variance))
        return values
