"""How much each kind of term varies over the rows, when the terms are few enough to list."""

from typing import Any

import numpy as np

from kit._model.terms import Rows, TermList, chunks
from kit._solvers.base import Sampleable


class TermParts:
    """`Conditioner.parts`, from draws of the coefficients and the covariance of their columns."""

    def __init__(self, rows: Rows, terms: TermList, coefficients: Sampleable) -> None:
        self.coefficients = coefficients
        totals, products = np.zeros(terms.size), np.zeros((terms.size, terms.size))
        for chunk in chunks(rows.size, terms.size):
            columns = rows.take(chunk).columns(terms)
            totals += columns.sum(1)
            products += columns @ columns.T
        self.covariance = products / rows.size - np.outer(totals, totals) / rows.size**2
        is_fixed = terms.first >= len(rows.features)
        everything = np.full(terms.size, True)
        self.masks = np.array([is_fixed, terms.is_main & ~is_fixed, ~terms.is_main, everything])

    def sample(self, conditional: Any, rng: np.random.Generator) -> np.ndarray:
        parts = self.masks * self.coefficients.sample(conditional, rng)
        return ((parts @ self.covariance) * parts).sum(1).clip(min=0)
