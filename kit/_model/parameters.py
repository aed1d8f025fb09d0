"""The global scales, each declared once: its prior, its start, and how moves carry it along."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np

from kit._model.terms import Array

if TYPE_CHECKING:
    from kit._model.scale_prior import ScalePrior

NOISE_FLOOR = 1e-3  # the half-normal fades out below this, so that a perfect fit has a posterior


class Globals(NamedTuple):
    """Something for each scale that all features share. A value that the model lacks stays at 1."""

    sigma: Array
    tau: Array  # τ₁
    rho: Array  # τ₂ / τ₁²
    square: Array  # q, which is to squares what ρ is to pairs
    slab: Array  # m


@dataclass(frozen=True, kw_only=True)
class Declaration:
    key: str  # in a saved file
    public_name: str
    tau_power: int = 0  # users see the value times this power of τ₁
    is_judged: bool = False  # by the verdict
    log_prior: Callable[["ScalePrior", Globals], Array]  # of its log, up to a constant
    start: Callable[["ScalePrior", float], float]  # given the noise that forward selection leaves
    start_spread: float  # of its log, between the chains
    curvature: Callable[
        [int, int], float
    ]  # a guess for its log, given the rows and the head's size
    # Its power of the factor by which σ grows while every effect keeps its size, and of the factor
    # by which every shrunk effect grows while σ does not.
    with_sigma: int
    with_effects: int


def log_half_cauchy(value: Array) -> Array:
    """The density of log x at x = value, for x ~ C⁺(1)."""
    return np.log(2 / np.pi) - jnp.log(value + 1 / value)


def _log_root_inverse_gamma(value: Array, shape: float, rate: float) -> Array:
    """The density of log x at x = value, for x² ~ IG(shape, rate), up to a constant."""
    return -2 * shape * jnp.log(value) - rate / value**2


def _noise_prior(prior: "ScalePrior", scales: Globals) -> Array:
    sigma = scales.sigma
    if prior.inverse_gamma_noise:
        return _log_root_inverse_gamma(sigma, 2.0, 2.0)
    return jnp.log(sigma) - sigma**2 / 2 - (NOISE_FLOOR / sigma) ** 2


def _tau_prior(prior: "ScalePrior", scales: Globals) -> Array:
    return log_half_cauchy(scales.tau / prior.tau0) - (scales.tau / prior.tau_ceiling) ** 2


def _slab_prior(prior: "ScalePrior", value: Array) -> Array:
    """Of the regularised horseshoe (Piironen and Vehtari, 2017)."""
    shape = prior.slab_df / 2
    return _log_root_inverse_gamma(value, shape, shape * prior.slab_scale**2)


def _product_scale(key: str, public_name: str, field: str, is_judged: bool) -> Declaration:
    """The scale of the pairs or of the squares, over τ₁²."""

    def log_prior(prior: "ScalePrior", scales: Globals) -> Array:
        ratio = getattr(scales, field)
        if prior.regularized:
            return _slab_prior(prior, ratio * scales.slab**2 / scales.sigma)  # ξ
        return log_half_cauchy(ratio * scales.tau ** (2 - prior.coupling))

    return Declaration(
        key=key,
        public_name=public_name,
        tau_power=2,
        is_judged=is_judged,
        log_prior=log_prior,
        start=lambda prior, noise: noise / prior.slab_scale if prior.regularized else 0.3,
        start_spread=1.5,
        curvature=lambda rows, head: 2.0,
        with_sigma=1,
        with_effects=-1,
    )


DECLARED = Globals(
    sigma=Declaration(
        key="sigma",
        public_name="sigma",
        is_judged=True,
        log_prior=_noise_prior,
        start=lambda prior, noise: noise,
        start_spread=0.2,
        curvature=lambda rows, head: 2.0 * rows,
        with_sigma=1,
        with_effects=0,
    ),
    tau=Declaration(
        key="tau1",
        public_name="tau1",
        is_judged=True,
        log_prior=_tau_prior,
        start=lambda prior, noise: prior.tau0,
        start_spread=1.5,
        curvature=lambda rows, head: 2.0 + head / 2,
        with_sigma=-1,
        with_effects=1,
    ),
    rho=_product_scale("rho", "tau2", "rho", is_judged=True),
    square=_product_scale("q", "tau_squares", "square", is_judged=False),
    slab=Declaration(
        key="slab",
        public_name="slab",
        log_prior=lambda prior, scales: _slab_prior(prior, scales.slab),
        start=lambda prior, noise: prior.slab_scale,
        start_spread=0.3,
        curvature=lambda rows, head: 16.0,
        with_sigma=0,
        with_effects=1,
    ),
)


def along_sigma(scales: Globals, factor: Array) -> Globals:
    """With σ multiplied by `factor`, and every effect's prior size as it was."""
    pairs = zip(DECLARED, scales, strict=True)
    return Globals(*(value * factor**each.with_sigma for each, value in pairs))
