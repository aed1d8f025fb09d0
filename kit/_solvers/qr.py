"""The model on Q of X = QR: the sampler sees Q and its coefficients θ, and users see β = R⁻¹θ."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import block_diag, csr_array, eye_array

from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.base import Conditioner, LinearFunctional, Sampleable

DEPENDENT = 1e-7  # of a column's length; with less of its own, R⁻¹ would be mostly rounding


def scaled_qr(X: Float[np.ndarray, "n d"]) -> tuple[np.ndarray, np.ndarray]:
    """With QᵀQ = nI, and no negative number on R's diagonal. It needs n ≥ d."""
    Q, R = np.linalg.qr(X)
    factors = np.where(R.diagonal() < 0, -1, 1) * len(X) ** 0.5
    return Q * factors, R / factors[:, None]


def first_dependent(R: Float[np.ndarray, "d d"]) -> int | None:
    """The first column of X that is a combination of those before it."""
    found = np.flatnonzero(R.diagonal() <= DEPENDENT * np.linalg.norm(R, axis=0))
    return int(found[0]) if len(found) else None


class Rotation(NamedTuple):
    original: DesignMatrix  # the training rows of X
    inverse: Float[np.ndarray, "d d"]  # of R

    def apply(self, rows: DesignMatrix) -> DesignMatrix:
        return replace(rows, features=Features.of(self.inverse.T @ rows.features[:]))


class RotatedConditioner(NamedTuple):
    """A `Conditioner` that takes terms and rows of X, around one that knows only Q."""

    inner: Conditioner
    rotation: Rotation

    def condition(self, draw: Draw) -> Any:
        return self.inner.condition(draw)

    def terms(self, terms: Terms, weights: csr_array | None = None) -> LinearFunctional:
        unpenalised = eye_array(len(self.rotation.original.unpenalised))
        to_effects = csr_array(block_diag([csr_array(self.rotation.inverse), unpenalised]))
        wanted = to_effects[terms.first]
        every = Terms.mains(np.arange(to_effects.shape[1]))
        return self.inner.terms(every, wanted if weights is None else weights @ wanted)

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        return self.inner.rows(self.rotation.apply(rows))

    def variance_components(self) -> Sampleable:
        return self.inner.variance_components()
