"""Random walks on the logs of the slabs and of σ, given the coefficients.

Both change with the number of terms, and would hold it back if they moved only once a sweep. Their
priors are those that `DECLARED` gives them.
"""

import math

import numpy as np

from kit._engines.spike.compiled.chance import below, normal, uniform
from kit._engines.spike.compiled.columns import dot
from kit._engines.spike.compiled.regression import STAYING, Fitted
from kit._engines.spike.compiled.units import Record
from kit._util.native import inner

STEP = 1.7  # over the root of the number of terms or rows: 2.4 posterior sds of the log

SCALES = np.dtype(
    [
        ("moves", "i8", (4,)),  # whether σ does, and the slab of each order
        ("sigma", "f8"),
        ("noise_floor", "f8"),
        ("slab_floor", "f8"),  # these two are in units of σ
        ("slab_tail", "f8"),
    ]
)


@inner
def move_scale(stream: np.ndarray, scales: Record, fitted: Fitted) -> None:
    tally, order = fitted.tally, below(stream, 4)
    if not scales.moves[order]:
        return
    count, squares = 0, 0.0
    if order == 0:
        count, squares = tally.rows, tally.precision * dot(fitted.residual, fitted.residual)
    for seat in range(tally.top if order else 0):
        own = fitted.seats[seat]
        if own.status == STAYING and own.order == order:
            count, squares = count + 1, squares + own.coefficient**2 / tally.variances[order]
    # Its heavy tail lets a step cross from a poor start.
    step = STEP * normal(stream) / math.sqrt((count + 1) * uniform(stream))
    factor, sigma, variance = math.exp(2 * step), scales.sigma, tally.variances[order]
    before = _log_prior(scales, tally.variances)
    if order:
        tally.variances[order] *= factor
    else:
        scales.sigma *= math.sqrt(factor)
    ratio = _log_prior(scales, tally.variances) - before
    if math.log(uniform(stream)) < ratio - count * step - squares * (1 / factor - 1) / 2:
        tally.precision /= 1.0 if order else factor
    else:
        scales.sigma, tally.variances[order] = sigma, variance


@inner
def _log_prior(scales: Record, variances: np.ndarray) -> float:
    sigma = scales.sigma
    total = math.log(sigma) - sigma**2 / 2 - (scales.noise_floor / sigma) ** 2
    for order in range(1, 4):
        if scales.moves[order]:
            slab = math.sqrt(variances[order]) / sigma
            total -= math.log(slab) + (slab / scales.slab_tail) ** 2 / 2
            total -= math.inf if slab < scales.slab_floor else 0.0
    return total
