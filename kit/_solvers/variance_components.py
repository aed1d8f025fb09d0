"""How much each kind of term varies over the rows, when the terms are few enough to list."""

from typing import Any

import numpy as np

from kit._model.covariance import part_masks
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._solvers.base import Sampleable
from kit._solvers.basis import Basis
from kit._util.arrays import chunks, padded


def part_variances(rows: DesignMatrix, terms: Terms, coefficients: Sampleable) -> Sampleable:
    """`coefficients` draws all those of the `Basis` of these terms."""
    return (MixedVariances if rows.random else TermVariances)(rows, terms, coefficients)


class MixedVariances:
    """From each part's values at the rows, since the random terms have too many columns."""

    def __init__(self, rows: DesignMatrix, terms: Terms, coefficients: Sampleable) -> None:
        self.coefficients, self.basis = coefficients, Basis.of(rows, terms)
        count = len(rows.random)
        owner = np.repeat(np.arange(-1, count), [terms.size, *(each.size for each in rows.random)])
        of_terms = padded(np.array(part_masks(terms, len(rows.features))), len(owner))
        self.masks = np.vstack([of_terms, owner == np.arange(count)[:, None]])

    def sample(self, conditional: Any, rng: np.random.Generator) -> np.ndarray:
        parts = self.basis.combine(self.masks * self.coefficients.sample(conditional, rng))
        return np.append(parts.var(1), parts.sum(0).var())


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
