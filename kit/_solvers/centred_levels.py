"""Sum contrasts: each level's effect is reported as its distance from the mean of the levels'.

The centred indicators of all levels add up to zero, so the data say nothing of that mean.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kit._model.problem import DesignMatrix
from kit._model.terms import NO_FACTOR, Terms
from kit._model.trace import Draw
from kit._model.variables import Variables
from kit._solvers.base import Conditioner, LinearFunctional, Sampleable


class CentredConditioner(NamedTuple):
    """A `Conditioner` around one that knows each level's own coefficient."""

    inner: Conditioner
    variables: Variables

    def condition(self, draw: Draw) -> Any:
        return self.inner.condition(draw)

    def terms(self, terms: Terms, weights: csr_array | None = None) -> LinearFunctional:
        for side in range(terms.factors.shape[1]):
            factor = terms.factors[:, side]
            at = np.flatnonzero((factor != NO_FACTOR) & self.variables.is_centred[factor])
            if len(at):
                terms, centring = self._centring(terms, side, at)
                weights = centring if weights is None else weights @ centring
        return self.inner.terms(terms, weights)

    def _centring(self, terms: Terms, side: int, at: np.ndarray) -> tuple[Terms, csr_array]:
        """Each of the terms `at`, less its mean over the levels of this factor."""
        columns = terms.factors[at, side]
        widths = self.variables.width[columns]
        owner = np.repeat(at, widths)
        within = np.arange(len(owner)) - np.repeat(widths.cumsum() - widths, widths)
        factors = terms.factors[owner]
        factors[:, side] = np.repeat(self.variables.start[columns], widths) + within
        listed = Terms.join(terms, Terms(factors=factors))
        every = listed.unique()
        values = np.append(np.ones(terms.size), -1 / np.repeat(widths, widths))
        places = np.append(np.arange(terms.size), owner), every.locate(listed)
        return every, csr_array((values, places), (terms.size, every.size))

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        return self.inner.rows(rows)

    def variance_components(self) -> Sampleable:
        return self.inner.variance_components()
