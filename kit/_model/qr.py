"""The model on Q of X = QR: the sampler sees Q and its coefficients θ, and users see β = R⁻¹θ."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.features import Features
from kit._model.problem import DesignMatrix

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
