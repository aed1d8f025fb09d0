"""The effects that users see, as weighted sums of the model's coefficients.

Under sum contrasts, a level's effect is its distance from the mean of the levels'. The centred
indicators add up to zero, so the data say nothing of that mean. Under `qr=True`, the model has the
coefficients θ of Q, and the effects are β = R⁻¹θ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array

from kit._model.problem import DesignMatrix
from kit._model.qr import Rotation
from kit._model.terms import NO_FACTOR, Terms
from kit._model.trace import Draw
from kit._model.variables import Variables
from kit._solvers.base import Conditioner, Functional
from kit._solvers.joint_draws import Drawer


@dataclass(frozen=True)
class Contrasts(Conditioner):
    """It takes the user's terms and rows, and asks the `inner` one for the model's."""

    inner: Conditioner
    variables: Variables
    rotation: Rotation | None = None

    def terms(self, terms: Terms, weights: csr_array | None = None) -> Functional:
        if self.rotation is not None:
            unpenalised = eye_array(len(self.rotation.original.unpenalised))
            to_effects = csr_array(block_diag([csr_array(self.rotation.inverse), unpenalised]))
            weights = _product(weights, to_effects[terms.first])
            terms = Terms.mains(np.arange(to_effects.shape[1]))
        for side in range(terms.factors.shape[1]):
            factor = terms.factors[:, side]
            if len(at := np.flatnonzero((factor != NO_FACTOR) & self.variables.is_centred[factor])):
                terms, centring = self._centring(terms, side, at)
                weights = _product(weights, centring)
        return self.inner.terms(terms, weights)

    def rows(self, rows: DesignMatrix) -> Functional:
        return self.inner.rows(rows if self.rotation is None else self.rotation.apply(rows))

    def drawer(self, wanted: Terms, slopes: list[int]) -> Drawer:
        """Of the model's own coefficients."""
        return self.inner.drawer(wanted, slopes)

    def part_variances(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return self.inner.part_variances(draw, rng)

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


def _product(weights: csr_array | None, further: csr_array) -> csr_array:
    return further if weights is None else weights @ further
