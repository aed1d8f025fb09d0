"""Effects and predictions from draws that hold the coefficients."""

import numpy as np
from scipy.sparse import csr_array

from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._solvers.base import Draw, Moments
from kit._solvers.variance_components import TermVariances
from kit._util.arrays import Array


class SampledConditioner:
    """A `Conditioner` for draws that already hold the coefficients: nothing is left uncertain."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.all_terms = problem, problem.all_terms()

    def condition(self, draw: Draw) -> np.ndarray:
        return draw.coefficients

    def terms(self, terms: Terms, weights: csr_array | None = None) -> "SampledFunctional":
        picker = self.all_terms.picker(terms)
        return SampledFunctional(picker if weights is None else weights @ picker)

    def rows(self, rows: DesignMatrix) -> "SampledFunctional":
        return SampledFunctional(rows.columns(self.all_terms).T)

    def variance_components(self) -> TermVariances:
        return TermVariances(self.problem.rows, self.all_terms, self.terms(self.all_terms))


class SampledFunctional:
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def moments(self, conditional: np.ndarray) -> Moments:
        return Moments(self.matrix @ conditional, np.zeros(self.matrix.shape[0]))

    def sample(self, conditional: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.matrix @ conditional
