"""The noise, which is part of the response's covariance but not of the linear predictor's."""

import numpy as np
from jaxtyping import Float

from kit._util.arrays import Array, namespace


def with_noise(
    covariance: Float[Array, "n n"], sigma: Array, precision: Float[Array, " n"]
) -> Float[Array, "n n"]:
    """A row of padding has no precision and no covariance. Variance 1 makes it count for nothing.

    NumPy's `covariance` is overwritten.
    """
    xp, rows = namespace(covariance, sigma, precision), np.arange(len(precision))
    is_row = precision > 0
    variance = xp.where(is_row, sigma**2 / xp.where(is_row, precision, 1.0), 1.0)
    if xp is np:
        covariance[rows, rows] += variance
        return covariance
    return covariance + xp.where(xp.arange(len(rows))[:, None] == rows, variance, 0.0)
