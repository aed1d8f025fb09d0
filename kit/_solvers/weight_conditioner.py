"""Effects and predictions in weight space: from the coefficients' posterior given one draw of the
scales, or from draws that hold the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array, eye_array, hstack

from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._model.trace import Draw, Trace
from kit._solvers.base import Conditioner, Functional, Joint, Moments, variances_of
from kit._solvers.basis import Basis, Statistics, known_part
from kit._solvers.joint_draws import BasisReader, Drawer, Drawn
from kit._solvers.weak_terms import WeakTerms
from kit._solvers.weight_factor import WeightFactor
from kit._util.arrays import Array, chunks


class WeightConditioner(Conditioner):
    """Any term that the statistics lack is weak, or else has no effect."""

    def __init__(
        self, problem: Problem, statistics: Statistics, weak_terms: WeakTerms | None = None
    ) -> None:
        self.problem, self.statistics, self.weak_terms = problem, statistics, weak_terms
        self._parts = _Parts(problem, statistics.terms)
        self._last: tuple[Draw, WeightFactor] | None = None

    def factor(self, draw: Draw) -> WeightFactor:
        if self._last is None or self._last[0] is not draw:
            variances = draw.variances(self.statistics.terms)
            self._last = draw, WeightFactor.of(self.statistics, variances, draw.scales)
        return self._last[1]

    def terms(self, terms: Terms, weights: csr_array | None = None) -> Functional:
        weights = eye_array(terms.size, format="csr") if weights is None else weights
        picker = self.statistics.terms.picker(terms)
        picker.resize(terms.size, len(self.statistics.gram))  # with the dense random columns
        matrix, outside = weights @ picker, np.flatnonzero(picker.sum(1) == 0)
        is_dense = 10 * matrix.nnz > np.prod(matrix.shape)  # as under qr=True
        listed = _Sums(self, matrix.toarray() if is_dense else matrix)
        if self.weak_terms is None or not len(outside):
            return listed
        weak = self.weak_terms.of(self.problem, terms.take(outside))
        return _WithIndependent(listed, weights[:, outside], weak.moments)

    def rows(self, rows: DesignMatrix) -> Functional:
        """The weak terms are too weak to matter here, and too many to add up."""
        basis = Basis.of(rows, self.statistics.terms)
        known = _ClusteredRows(self, basis) if basis.absorbed else _Sums(self, basis.dense.T)
        return _with_new_levels(known, rows)

    def drawer(self, wanted: Terms, slopes: list[int]) -> Drawer:
        listed = self.statistics.terms
        read, outside = BasisReader(self.problem.rows, listed, slopes), listed.locate(wanted) < 0
        weak = self.weak_terms and self.weak_terms.of(self.problem, wanted.take(outside))
        terms = listed if weak is None else Terms.join(listed, weak.terms)

        def drawn(draw: Draw, rng: np.random.Generator, count: int) -> Drawn:
            factor = self.factor(draw)
            own = read(factor.mean + factor.centred_draws(rng, count))
            if weak is None:
                return own
            mean, variance = weak.moments(draw)
            further = rng.normal(mean, np.sqrt(variance), (count, len(mean)))
            return own._replace(terms=terms, effects=np.hstack([own.effects, further]))

        return drawn

    def part_variances(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return self._parts.variances(self.factor(draw).draw(rng))


class _Sums(Functional):
    """`matrix @` the coefficients of the dense columns."""

    def __init__(self, conditioner: WeightConditioner, matrix: Array) -> None:
        self.factor, self.matrix = conditioner.factor, matrix
        are_single = isinstance(matrix, csr_array) and np.diff(matrix.indptr).max(initial=0) <= 1
        self._squares = matrix.power(2) if are_single else None  # those need no covariance

    def mean(self, draw: Draw) -> np.ndarray:
        return self.matrix @ self.factor(draw).dense_mean

    def moments(self, draw: Draw) -> Moments:
        if self._squares is not None:
            return Moments(self.mean(draw), self._squares @ self.factor(draw).variances)
        root = self.factor(draw).spread(self.matrix)
        return Moments(self.mean(draw), np.einsum("tp,tp->t", root, root))

    def joint(self, draw: Draw) -> Joint:
        root = self.factor(draw).spread(self.matrix)
        return Joint(self.mean(draw), root @ root.T)

    def sample(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        factor = self.factor(draw)
        return self.matrix @ (factor.dense_mean + factor.dense_draws(rng, 1)[0])


class _ClusteredRows(Functional):
    """With t = T z for a row's loadings z, its absorbed terms add tᵀ(response − columns β + σε),
    in the symbols of `Absorption`."""

    def __init__(self, conditioner: WeightConditioner, basis: Basis) -> None:
        self.factor, self.basis = conditioner.factor, basis

    def mean(self, draw: Draw) -> np.ndarray:
        return self.basis.combine(self.factor(draw).mean)

    def moments(self, draw: Draw) -> Moments:
        root, own = self._roots(draw)
        return Moments(self.mean(draw), np.einsum("np,np->n", root, root) + (own**2).sum(0))

    def joint(self, draw: Draw) -> Joint:
        (root, own), level = self._roots(draw), self.basis.absorbed[0].level
        return Joint(self.mean(draw), root @ root.T + (level[:, None] == level) * (own.T @ own))

    def sample(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return self.basis.combine(self.factor(draw).draw(rng))

    def _roots(self, draw: Draw) -> tuple[Float[np.ndarray, "n p"], Float[np.ndarray, "k n"]]:
        """That of the covariance which comes through β, and each σt."""
        factor, (level, _) = self.factor(draw), known_part(self.basis.absorbed[0])
        absorption = factor.absorption
        assert absorption is not None
        weights = [known_part(each)[1] for each in self.basis.absorbed]
        matrix, own = self.basis.dense.T, []
        for row, columns in zip(absorption.transform, absorption.columns, strict=True):
            own.append(np.sum([each[level] * weights[j] for j, each in enumerate(row)], 0))
            matrix = matrix - own[-1][:, None] * columns[level]
        return factor.spread(matrix), factor.sigma * np.array(own)


@dataclass(frozen=True)
class _WithIndependent(Functional):
    """`known`, plus `weights @` some Gaussians that are independent of it and of each other."""

    known: Functional
    weights: csr_array
    others: Callable[[Draw], Moments]

    @cached_property
    def _squares(self) -> csr_array:
        return self.weights.power(2)

    def mean(self, draw: Draw) -> np.ndarray:
        return self.known.mean(draw) + self.weights @ self.others(draw).mean

    def moments(self, draw: Draw) -> Moments:
        known, others = self.known.moments(draw), self.others(draw)
        variance = known.variance + self._squares @ others.variance
        return Moments(known.mean + self.weights @ others.mean, variance)

    def joint(self, draw: Draw) -> Joint:
        known, others = self.known.joint(draw), self.others(draw)
        root = self.weights.toarray() * np.sqrt(others.variance)
        return Joint(known.mean + self.weights @ others.mean, known.covariance + root @ root.T)

    def sample(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        known, others = self.known.sample(draw, rng), self.others(draw)
        return known + self.weights @ rng.normal(others.mean, np.sqrt(others.variance))


def _with_new_levels(known: Functional, rows: DesignMatrix) -> Functional:
    """For a level that has no coefficient, the prior is all there is."""
    unseen = [each.unseen for each in rows.random]
    if not any(each.weight.any() for each in unseen):
        return known
    loadings = [
        csr_array((each.weight, (range(rows.size), np.unique(each.level, return_inverse=True)[1])))
        for each in unseen
    ]

    def prior(draw: Draw) -> Moments:
        variances = np.repeat(draw.scales.random_sds**2, [each.shape[1] for each in loadings])
        return Moments(np.zeros(len(variances)), variances)

    return _WithIndependent(known, hstack(loadings, format="csr"), prior)


class IntegratedConditioner(Conditioner):
    """For spike and slab: at each draw, a `WeightConditioner` of the terms that it includes."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._last: tuple[Draw, WeightConditioner] | None = None

    def terms(self, terms: Terms, weights: csr_array | None = None) -> Functional:
        return _AtEachDraw(lambda draw: self._at(draw).terms(terms, weights))

    def rows(self, rows: DesignMatrix) -> Functional:
        return _AtEachDraw(lambda draw: self._at(draw).rows(rows))

    def drawer(self, wanted: Terms, slopes: list[int]) -> Drawer:
        return lambda draw, rng, count: self._at(draw).drawer(wanted, slopes)(draw, rng, count)

    def part_variances(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return self._at(draw).part_variances(draw, rng)

    def _at(self, draw: Draw) -> WeightConditioner:
        if self._last is None or self._last[0] is not draw:
            assert draw.included is not None
            problem = self.problem
            basis = Basis.of(problem.rows, Terms.join(problem.unpenalised_terms, draw.included))
            self._last = draw, WeightConditioner(problem, basis.inner_products(problem.observed))
        return self._last[1]


@dataclass(frozen=True)
class _AtEachDraw(Functional):
    made: Callable[[Draw], Functional]

    def moments(self, draw: Draw) -> Moments:
        return self.made(draw).moments(draw)

    def joint(self, draw: Draw) -> Joint:
        return self.made(draw).joint(draw)


class SampledConditioner(Conditioner):
    """For draws that hold the coefficients: those of a `Basis`, and those of any included terms.

    They do not hold the effects of relatives, so whatever needs those is left to a `kernel`.
    """

    def __init__(self, problem: Problem, trace: Trace, kernel: Conditioner | None = None) -> None:
        self.trace, self.kernel = trace, kernel
        self.listed = problem.all_terms() if trace.included is None else problem.unpenalised_terms
        self._parts = _Parts(problem, self.listed)

    def terms(self, terms: Terms, weights: csr_array | None = None) -> Functional:
        weights = eye_array(terms.size, format="csr") if weights is None else weights
        matrix, count = weights @ self.listed.picker(terms), self.listed.size
        if self.trace.included is None:
            return _Known(lambda draw: matrix @ draw.coefficients[:count])
        seen, effects = self._effects
        values = (effects @ (weights @ seen.picker(terms)).T).toarray()
        values += self.trace.coefficients[:, :count] @ matrix.T
        return _Known(lambda draw: values[draw.number])

    def rows(self, rows: DesignMatrix) -> Functional:
        if self.kernel is not None:
            return self.kernel.rows(rows)
        basis = Basis.of(rows, self.listed)

        def total(draw: Draw) -> np.ndarray:
            included = 0.0 if draw.included is None else rows.combine(draw.included, draw.effects)
            return basis.combine(draw.coefficients) + included

        return _with_new_levels(_Known(total), rows)

    def drawer(self, wanted: Terms, slopes: list[int]) -> Drawer:
        if self.kernel is not None:
            return self.kernel.drawer(wanted, slopes)
        read = BasisReader(self._parts.problem.rows, self.listed, slopes)

        def drawn(draw: Draw, rng: np.random.Generator, count: int) -> Drawn:
            own = read(draw.coefficients[None])
            if draw.included is None:
                return own
            effects = np.append(own.effects, draw.effects)[None]
            return own._replace(terms=Terms.join(own.terms, draw.included), effects=effects)

        return drawn

    def part_variances(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        if self.kernel is not None:
            return self.kernel.part_variances(draw, rng)
        if draw.included is None:
            return self._parts.variances(draw.coefficients)
        parts = self._parts.at_rows(draw.coefficients)
        by_order = (draw.included.order == np.arange(len(parts))[:, None]) * draw.effects
        return variances_of(parts + by_order @ self._parts.problem.rows.columns(draw.included))

    @cached_property
    def _effects(self) -> tuple[Terms, csr_array]:
        """The terms that are ever included, and a row of their coefficients for each draw."""
        included = self.trace.included
        assert included is not None
        seen = included.terms.unique()
        rows = included.effects, seen.locate(included.terms), included.starts
        return seen, csr_array(rows, (self.trace.size, seen.size))


@dataclass(frozen=True)
class _Known(Functional):
    values: Callable[[Draw], np.ndarray]

    def moments(self, draw: Draw) -> Moments:
        values = self.values(draw)
        return Moments(values, np.zeros(len(values)))

    def joint(self, draw: Draw) -> Joint:
        values, zeros = self.moments(draw)
        return Joint(values, np.diag(zeros))

    def sample(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return self.values(draw)


@dataclass(frozen=True)
class _Parts:
    """Of the linear predictor, given all the coefficients of the `Basis` of these terms: the
    unpenalised columns', those of the terms of each order, and each random term's."""

    problem: Problem
    terms: Terms

    def at_rows(self, coefficients: np.ndarray) -> Float[np.ndarray, "parts n"]:
        return self._basis.combine(self._masks * coefficients)

    def variances(self, coefficients: np.ndarray) -> Float[np.ndarray, " parts+1"]:
        if self.problem.rows.random:  # they have too many columns for a covariance
            return variances_of(self.at_rows(coefficients))
        parts = np.vstack([self._masks * coefficients, coefficients])
        return ((parts @ self._covariance) * parts).sum(1).clip(min=0)

    @cached_property
    def _masks(self) -> np.ndarray:
        rows, fixed = self.problem.rows, 3 + self.problem.structure.has_triples
        of_terms = self.terms.order * (self.terms.first < len(rows.features))
        of_random = np.repeat(np.arange(len(rows.random)), [each.size for each in rows.random])
        part = np.append(of_terms, fixed + of_random)
        return part == np.arange(fixed + len(rows.random))[:, None]

    @cached_property
    def _basis(self) -> Basis:
        return Basis.of(self.problem.rows, self.terms)

    @cached_property
    def _covariance(self) -> Float[np.ndarray, "t t"]:
        """Of the terms' columns, so that a draw costs nothing in N."""
        rows, size = self.problem.rows, self.terms.size
        totals, products = np.zeros(size), np.zeros((size, size))
        for chunk in chunks(rows.size, size):
            columns = rows.take(chunk).columns(self.terms)
            totals += columns.sum(1)
            products += columns @ columns.T
        return products / rows.size - np.outer(totals, totals) / rows.size**2
