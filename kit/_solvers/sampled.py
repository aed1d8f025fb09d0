"""Effects and predictions from draws that hold the coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.base import LinearFunctional, Moments, Sampleable
from kit._solvers.basis import Basis
from kit._solvers.new_levels import with_new_levels
from kit._solvers.variance_components import part_variances


class Sampled(NamedTuple):
    draw: Draw


class SampledConditioner:
    """A `Conditioner` for draws that already hold the coefficients: nothing is left uncertain."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.all_terms = problem, problem.all_terms()

    def condition(self, draw: Draw) -> Sampled:
        return Sampled(draw)

    def terms(self, terms: Terms, weights: csr_array | None = None) -> "SampledFunctional":
        picker, count = self.all_terms.picker(terms), self.all_terms.size
        matrix = picker if weights is None else weights @ picker
        return SampledFunctional(lambda draw: matrix @ draw.coefficients[:count])

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        basis = Basis.of(rows, self.all_terms)
        return with_new_levels(
            SampledFunctional(lambda draw: basis.combine(draw.coefficients)), rows
        )

    def variance_components(self) -> Sampleable:
        coefficients = SampledFunctional(lambda draw: draw.coefficients)
        return part_variances(self.problem.rows, self.all_terms, coefficients)


class SampledFunctional(NamedTuple):
    of: Callable[[Draw], np.ndarray]

    def moments(self, conditional: Sampled) -> Moments:
        values = self.of(conditional.draw)
        return Moments(values, np.zeros(len(values)))

    def sample(self, conditional: Sampled, rng: np.random.Generator) -> np.ndarray:
        return self.of(conditional.draw)
