"""Dispersed starting points, around what forward selection found."""

import numpy as np
from jaxtyping import Bool

from kit._engines.horseshoe import config
from kit._model.parameters import NOISE_FLOOR, Globals, declared, random_names
from kit._model.problem import DesignMatrix
from kit._model.scale_prior import ScalePrior
from kit._model.terms import NO_FACTOR
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer


def some_of(
    rng: np.random.Generator, rows: DesignMatrix, found: Selection, share: float
) -> Bool[np.ndarray, " t"]:
    """A random `share` of the terms that were found."""
    is_beyond_doubt = np.abs(found.effects) * rows.size**0.5 > config.SURE_Z * found.noise
    return (rng.random(found.terms.size) < share) | is_beyond_doubt


def initial_globals(
    rng: np.random.Generator,
    prior: ScalePrior,
    rows: DesignMatrix,
    found: Selection,
    kept: Bool[np.ndarray, " t"],
) -> Globals:
    left_out = rows.combine(found.terms, found.effects * ~kept)
    noise = np.sqrt(found.noise**2 + left_out.var() + NOISE_FLOOR**2)
    sds = dict(zip(random_names(len(rows.random)), found.random_sds, strict=True))

    def scattered(name: str) -> float:
        declaration = declared(name)
        factor = np.exp(rng.uniform(-1, 1) * declaration.start_spread)
        return factor * declaration.start(prior, sds.get(name, noise))

    scales = prior.with_fixed(Globals(values={name: scattered(name) for name in prior.sampled}))
    return scales.map(np.float64)


def initial_scales(
    rng: np.random.Generator, prior: ScalePrior, scorer: Scorer, found: Selection, share: float
) -> tuple[Globals, np.ndarray]:
    """With some of the terms that were found, at scattered sizes."""
    rows, information = scorer.problem.rows, scorer.information
    kept, shared = some_of(rng, rows, found, share), scorer.problem.structure.scales
    scales = initial_globals(rng, prior, rows, found, kept)
    if not prior.has_locals:
        return scales, np.ones(len(information))

    on = config.THRESHOLD_Z / np.sqrt(information) / scales.tau
    raw = np.tan(np.arctan(on) * (1 - rng.random(len(on))))  # the prior below `on`
    first, second = found.terms.take(kept).factors.T
    size = np.abs(found.effects[kept]) / scales.sigma * np.exp(rng.uniform(-1, 1, len(first)))
    is_product = second != NO_FACTOR
    ratio = np.where(first == second, scales.square, scales.rho)
    size[is_product] = np.sqrt(size / ratio)[is_product]
    np.maximum.at(raw, shared.start[first], size / scales.tau)
    np.maximum.at(raw, shared.start[second[is_product]], size[is_product] / scales.tau)
    return scales, prior.effective(raw[shared.start], scales)
