"""The priors of the scales' logs, as `ScalePrior` has them up to a constant."""

from math import log, log1p, pi

import numpy as np

from kit._engines.horseshoe.compiled.layout import RANDOM, RHO, SIGMA, SLAB, SQUARE, TAU, Prior
from kit._engines.primitives import log_noise_prior
from kit._model.scale_prior import RANDOM_DF, RANDOM_SCALE
from kit._util.native import inner


@inner
def half_cauchy(value: float) -> float:
    return log(2 / pi * value / (1 + value * value))


@inner
def _of_slab(prior: Prior, value: float) -> float:
    return -prior.slab_df * (log(value) + (prior.slab_scale / value) ** 2 / 2)


@inner
def of_globals(prior: Prior, scales: np.ndarray) -> float:
    sigma, tau = scales[SIGMA], scales[TAU]
    total = half_cauchy(tau / prior.tau0) - (tau / prior.tau_ceiling) ** 2
    total += prior.unpenalised * log(sigma)  # since their wide prior is in units of σ here
    total += -4 * log(sigma) - 2 / sigma**2 if prior.inverse_gamma_noise else log_noise_prior(sigma)
    if prior.regularized:
        total += _of_slab(prior, scales[SLAB] * sigma)
    for at in range(RHO, SQUARE + 1):
        if prior.is_sampled[at] and prior.regularized:
            total += _of_slab(prior, scales[at] * scales[SLAB] ** 2 * sigma)
        elif prior.is_sampled[at]:
            total += half_cauchy(scales[at] * tau ** (2.0 - prior.coupling))
    for at in range(RANDOM, len(scales)):
        sd = scales[at] * sigma
        total += log(sd) - (RANDOM_DF + 1) / 2 * log1p((sd / RANDOM_SCALE) ** 2 / RANDOM_DF)
    return total
