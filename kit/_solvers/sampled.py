"""Effects and predictions from draws that hold the coefficients."""

import numpy as np
from scipy.sparse import csr_array

from kit._model.terms import Array, Problem, Rows, TermList
from kit._solvers.base import Draw, Moments
from kit._solvers.variance_components import TermParts


class SampledConditioner:
    """A `Conditioner` for draws that already hold the coefficients: nothing is left uncertain."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.all_terms = problem, problem.all_terms()

    def condition(self, draw: Draw) -> np.ndarray:
        return draw.coefficients

    def terms(self, terms: TermList, weights: csr_array | None = None) -> "SampledReader":
        picker = self.all_terms.picker(terms)
        return SampledReader(picker if weights is None else weights @ picker)

    def rows(self, rows: Rows) -> "SampledReader":
        return SampledReader(rows.columns(self.all_terms).T)

    def parts(self) -> TermParts:
        return TermParts(self.problem.rows, self.all_terms, self.terms(self.all_terms))


class SampledReader:
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def moments(self, conditional: np.ndarray) -> Moments:
        return Moments(self.matrix @ conditional, np.zeros(self.matrix.shape[0]))

    def sample(self, conditional: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.matrix @ conditional
