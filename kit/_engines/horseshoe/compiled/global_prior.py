"""The prior of the global scales, as `ScalePrior.log_density` has it up to a constant."""

from math import log, log1p

import numpy as np

from kit._engines.horseshoe.compiled.flips import log_prior
from kit._engines.horseshoe.compiled.layout import RANDOM, RHO, SIGMA, SLAB, SQUARE, TAU, Record
from kit._util.native import inner


@inner
def _of_slab(prior: Record, value: float) -> float:
    return -prior.slab_df * (log(value) + (prior.slab_scale / value) ** 2 / 2)


@inner
def _of_product(prior: Record, scales: np.ndarray, value: float) -> float:
    if prior.regularized:
        return _of_slab(prior, value * scales[SLAB] ** 2 * scales[SIGMA])
    return log_prior(value * scales[TAU] ** (2 - prior.coupling))


@inner
def log_density(prior: Record, scales: np.ndarray) -> float:
    """Of their logs."""
    sigma, tau = scales[SIGMA], scales[TAU]
    total = log_prior(tau / prior.tau0) - (tau / prior.tau_ceiling) ** 2
    total += prior.unpenalised * log(sigma)  # since their wide prior is in units of σ here
    if prior.inverse_gamma_noise:
        total -= 4 * log(sigma) + 2 / sigma**2
    else:
        total += log(sigma) - sigma**2 / 2 - (prior.noise_floor / sigma) ** 2
    if prior.regularized:
        total += _of_slab(prior, scales[SLAB] * sigma)
    if prior.has_pairs:
        total += _of_product(prior, scales, scales[RHO])
    if prior.has_squares:
        total += _of_product(prior, scales, scales[SQUARE])
    for at in range(RANDOM, len(scales)):
        sd, df = scales[at] * sigma, prior.random_df
        total += log(sd) - (df + 1) / 2 * log1p((sd / prior.random_scale) ** 2 / df)
    return total
