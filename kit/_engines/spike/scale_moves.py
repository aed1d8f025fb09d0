"""The moves of the scales of a remainder, given the units."""

import numpy as np

from kit._engines.spike.marginal import Marginal
from kit._model.parameters import Globals, declared
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Terms


def walk(
    rng: np.random.Generator,
    marginal: Marginal,
    units: Terms,
    prior: ScalePrior,
    step_sizes: dict[str, float],
) -> tuple[Marginal, dict[str, float]]:
    """Random-walk Metropolis on the logs of these scales: a step of each, in random order.
    Also returns each one's acceptance probability."""
    columns = marginal.columns(marginal.prior.terms(units))

    def log_density(at: Marginal) -> float:
        likelihood = at.regression(units, columns).log_density - at.whitener.log_volume
        return likelihood + prior.log_density(at.scales)

    now, names, acceptance = log_density(marginal), sorted(step_sizes), {}
    for name in (names[at] for at in rng.permutation(len(names))):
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
