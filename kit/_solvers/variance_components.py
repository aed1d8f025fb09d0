"""How much each kind of term varies over the rows, when the terms are few enough to list."""

from typing import Any

import numpy as np

from kit._model.covariance import part_masks
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._solvers.base import Sampleable
from kit._util.arrays import chunks


class TermVariances:
    """From draws of the coefficients, and the covariance of their columns."""

    def __init__(self, rows: DesignMatrix, terms: Terms, coefficients: Sampleable) -> None:
        self.coefficients = coefficients
        totals, products = np.zeros(terms.size), np.zeros((terms.size, terms.size))
        for chunk in chunks(rows.size, terms.size):
            columns = rows.take(chunk).columns(terms)
            totals += columns.sum(1)
            products += columns @ columns.T
        self.covariance = products / rows.size - np.outer(totals, totals) / rows.size**2
        self.masks = np.array([*part_masks(terms, len(rows.features)), np.full(terms.size, True)])

    def sample(self, conditional: Any, rng: np.random.Generator) -> np.ndarray:
        parts = self.masks * self.coefficients.sample(conditional, rng)
        return ((parts @ self.covariance) * parts).sum(1).clip(min=0)
