"""The moves of the global scales, given the units."""

from dataclasses import replace

import numpy as np
from scipy.special import gammainc, gammaincinv

from kit._mcmc.inclusion.marginal import Marginal
from kit._model.parameters import SLABS, Globals, declared, slab_floor
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Terms


def draw_slabs(
    rng: np.random.Generator, marginal: Marginal, units: Terms, prior: ScalePrior
) -> Marginal:
    """Given a draw of the coefficients, 1/slab² is a truncated gamma but for any light tail, which
    a Metropolis step then accounts for."""
    regression, scales = marginal.regression(units), marginal.scales
    drawn = regression.mean + rng.standard_normal(len(regression.mean)) @ regression.root
    squares = (drawn[len(marginal.rows.unpenalised) :] / scales.sigma) ** 2
    orders, most = marginal.prior.terms(units).order, slab_floor(prior) ** -2
    for order, name in enumerate(SLABS, 1):
        if name not in prior.sampled:
            continue
        own, rank = squares[orders == order], 1 - rng.random()
        shape, rate = (1 + len(own)) / 2, own.sum() / 2
        below = gammainc(shape, rate * most)
        precision = gammaincinv(shape, rank * below) / rate if below else most * rank ** (1 / shape)
        proposed = scales.updated(**{name: min(precision, most) ** -0.5 * (1 + 1e-12)})
        tail = [declared(name).log_prior(prior, at) + np.log(at[name]) for at in (scales, proposed)]
        if np.log(rng.random()) < tail[1] - tail[0]:
            scales = proposed
    return replace(marginal, scales=scales)


def walk(
    rng: np.random.Generator,
    marginal: Marginal,
    units: Terms,
    prior: ScalePrior,
    step_sizes: dict[str, float],
    steps: int,
) -> tuple[Marginal, dict[str, float]]:
    """Random-walk Metropolis on the logs of these scales: so many steps of each, in random order.
    Also returns each one's last acceptance probability."""
    columns = marginal.columns(marginal.prior.terms(units))

    def log_density(at: Marginal) -> float:
        likelihood = at.regression(units, columns).log_density - at.whitener.log_volume
        return likelihood + prior.log_density(at.scales)

    now, names, acceptance = log_density(marginal), sorted(step_sizes), {}
    for name in (names[at] for at in rng.permutation(steps * len(names)) % len(names)):
        factor, threshold = np.exp(step_sizes[name] * rng.standard_normal()), rng.random()
        try:
            proposed = marginal.at(_stretched(marginal.scales, name, factor))
            after = log_density(proposed)
        except np.linalg.LinAlgError:  # rounding has left so wild a matrix without a factor
            after = -np.inf
        acceptance[name] = float(np.exp(min(after - now, 0)))
        if threshold < acceptance[name]:
            marginal, now = proposed, after
    return marginal, acceptance


def _stretched(scales: Globals, name: str, factor: float) -> Globals:
    """With every other part of the covariance as it was, which is a shear of the logs."""
    if name == "sigma":
        return scales.along_sigma(factor)
    held = {
        other: value / factor ** (declared(other).tau_power * (name == "tau1"))
        for other, value in scales.values.items()
    }
    return Globals(values=held | {name: scales[name] * factor})
