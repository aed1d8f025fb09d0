"""Random walks on the logs of the slabs and of σ, given the coefficients.

Both change with the number of terms, and would hold it back if they moved only once a sweep.
"""

from math import exp, inf, log, sqrt

from numpy.random import Generator

from kit._engines.primitives import accepts, dot, log_noise_prior, pick
from kit._engines.spike.compiled.layout import STAYING, Chain
from kit._util.native import inner

STEP = 1.7  # over the root of the number of terms or rows: 2.4 posterior sds of the log


@inner
def move_scale(chain: Chain, rng: Generator) -> None:
    fitted, tally, order = chain.fitted, chain.fitted.tally, pick(rng, len(chain.space.is_moving))
    if not chain.space.is_moving[order]:
        return
    count, squares = 0, 0.0
    if order == 0:
        count, squares = tally.rows, tally.precision * dot(fitted.residual, fitted.residual)
    for seat in range(tally.top if order else 0):
        own = fitted.seats[seat]
        if own.status == STAYING and own.order == order:
            count, squares = count + 1, squares + own.coefficient**2 / tally.variances[order]
    # Its heavy tail lets a step cross from a poor start.
    step = STEP * rng.standard_normal() / sqrt((count + 1) * rng.random())
    factor, sigma, variance = exp(2 * step), tally.sigma, tally.variances[order]
    before = _log_prior(chain)
    if order:
        tally.variances[order] *= factor
    else:
        tally.sigma *= sqrt(factor)
    if accepts(rng, _log_prior(chain) - before - count * step - squares * (1 / factor - 1) / 2):
        tally.precision /= 1.0 if order else factor
    else:
        tally.sigma, tally.variances[order] = sigma, variance


@inner
def _log_prior(chain: Chain) -> float:
    """As `DECLARED` has it."""
    space, tally = chain.space, chain.fitted.tally
    total = log_noise_prior(tally.sigma)
    for order in range(1, 4):
        if space.is_moving[order]:
            slab = sqrt(tally.variances[order]) / tally.sigma
            total -= (
                inf if slab < space.slab_floor else log(slab) + (slab / space.slab_tail) ** 2 / 2
            )
    return total
