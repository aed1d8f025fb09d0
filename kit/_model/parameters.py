"""The global scales, each declared once: its prior, its start, and how moves carry it along."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from kit._model.priors import PriorOptions
from kit._model.structure import TermStructure
from kit._util.arrays import Array, namespace
from kit._util.pytree import pytree

if TYPE_CHECKING:
    from kit._model.scale_prior import ScalePrior

NOISE_FLOOR = 1e-3  # the half-normal fades out below this, so that a perfect fit has a posterior
RANDOM_DF, RANDOM_SCALE = 3.0, 1.0  # of the half-t prior on a random term's sd (Gelman, 2006)
# Under spike and slab, the sd of an included term of each order, in units of σ.
SLABS = "slab_main_effects", "slab_pairs", "slab_triples"
SLAB_FLOOR = 3.0  # standard errors; a narrower slab could not be told from the spike
_RANDOM = "random_"


@pytree
class Globals:
    """The scales that all features share, by the names that `declared` knows. It holds only
    those that the model has, in no order. Any other reads as 1."""

    values: dict[str, Array]

    @classmethod
    def of(cls, **values: Array) -> "Globals":
        return cls(values=values)

    @classmethod
    def combined(
        cls, combine: Callable[[list[Array]], Array], each: Sequence["Globals"]
    ) -> "Globals":
        """Such as by `np.stack`."""
        return cls(values={name: combine([one[name] for one in each]) for name in each[0].values})

    def __getitem__(self, name: str) -> Array:
        return self.values.get(name, 1.0)

    @property
    def sigma(self) -> Array:
        return self["sigma"]

    @property
    def tau(self) -> Array:
        return self["tau1"]

    @property
    def rho(self) -> Array:
        """τ₂ / τ₁²."""
        return self["rho"]

    @property
    def square(self) -> Array:
        """q, which is to squares what ρ is to pairs."""
        return self["q"]

    @property
    def slab(self) -> Array:
        return self["slab"]

    @property
    def random_sds(self) -> Array:
        """Of the random terms, in their order. Unlike τ₁, they are not in units of σ."""
        sds = [self[name] for name in random_names(sum(map(is_random, self.values)))]
        return namespace(*sds).asarray(sds)

    def updated(self, **values: Array) -> "Globals":
        return Globals(values=self.values | values)

    def map(self, function: Callable[[Array], Array]) -> "Globals":
        return Globals(values={name: function(value) for name, value in self.values.items()})

    def with_noise(self, sigma: Array) -> "Globals":
        """With this σ, and every effect's prior size as it was in units of σ."""
        factor = sigma / self.sigma
        return self.along_sigma(factor).along_effects(factor).updated(sigma=sigma)

    def along_sigma(self, factor: Array) -> "Globals":
        """With σ multiplied by `factor`, and every effect's prior size as it was."""
        return self._carried(factor, lambda declaration: declaration.with_sigma)

    def along_effects(self, factor: Array) -> "Globals":
        """With every shrunk effect's prior size multiplied by `factor`, and σ as it was."""
        return self._carried(factor, lambda declaration: declaration.with_effects)

    def along_slab(self, factor: Array) -> "Globals":
        """With the slab multiplied by `factor`, and the products' own slabs, ξ, as they were."""
        return self._carried(factor, lambda declaration: declaration.with_slab)

    def _carried(self, factor: Array, power: Callable[["Declaration"], int]) -> "Globals":
        items = self.values.items()
        return Globals(values={name: old * factor ** power(declared(name)) for name, old in items})


@dataclass(frozen=True, kw_only=True)
class Declaration:
    public_name: str
    tau_power: int = 0  # users see the value times this power of τ₁
    is_judged: bool = False  # by the verdict
    exists: Callable[[TermStructure, PriorOptions], bool]  # in a model
    log_prior: Callable[["ScalePrior", Globals], Array]  # of its log, up to a constant
    start: Callable[
        ["ScalePrior", float], float
    ]  # given forward selection's noise, or its estimate
    start_spread: float  # of its log, between the chains
    # A guess for its log, given the rows and the head's size.
    curvature: Callable[[int, int], float]
    # Its power of the factor in `Globals.along_sigma`, `along_effects` and `along_slab`.
    with_sigma: int
    with_effects: int
    with_slab: int = 0


def log_half_cauchy(value: Array) -> Array:
    """The density of log x at x = value, for x ~ C⁺(1)."""
    return np.log(2 / np.pi) - namespace(value).log(value + 1 / value)


def _log_root_inverse_gamma(value: Array, shape: float, rate: float) -> Array:
    """The density of log x at x = value, for x² ~ IG(shape, rate), up to a constant."""
    return -2 * shape * namespace(value).log(value) - rate / value**2


def _noise_prior(prior: "ScalePrior", scales: Globals) -> Array:
    sigma = scales.sigma
    if prior.inverse_gamma_noise:
        return _log_root_inverse_gamma(sigma, 2.0, 2.0)
    return namespace(sigma).log(sigma) - sigma**2 / 2 - (NOISE_FLOOR / sigma) ** 2


def _tau_prior(prior: "ScalePrior", scales: Globals) -> Array:
    return log_half_cauchy(scales.tau / prior.tau0) - (scales.tau / prior.tau_ceiling) ** 2


def _slab_prior(prior: "ScalePrior", value: Array) -> Array:
    """Of the regularised horseshoe (Piironen and Vehtari, 2017)."""
    shape = prior.slab_df / 2
    return _log_root_inverse_gamma(value, shape, shape * prior.slab_scale**2)


def _product_scale(
    name: str, public_name: str, is_judged: bool, has_terms: Callable[[TermStructure], bool]
) -> Declaration:
    """The scale of the pairs or of the squares, over τ₁²."""

    def log_prior(prior: "ScalePrior", scales: Globals) -> Array:
        if prior.regularized:
            return _slab_prior(prior, scales[name] * scales.slab**2 / scales.sigma)  # ξ
        return log_half_cauchy(scales[name] * scales.tau ** (2 - prior.coupling))

    return Declaration(
        public_name=public_name,
        tau_power=2,
        is_judged=is_judged,
        exists=lambda structure, options: options.has_kernel and has_terms(structure),
        log_prior=log_prior,
        start=lambda prior, noise: noise / prior.slab_scale if prior.regularized else 0.3,
        start_spread=1.5,
        curvature=lambda rows, head: 2.0,
        with_sigma=1,
        with_effects=-1,
        with_slab=-2,
    )


def slab_floor(prior: "ScalePrior") -> float:
    return SLAB_FLOOR / prior.information**0.5


def _slab_of_order(name: str, has_terms: Callable[[TermStructure], bool]) -> Declaration:
    def log_prior(prior: "ScalePrior", scales: Globals) -> Array:
        """Pareto. Without a σ its tail is light, or one term could separate the classes."""
        value, has_sigma = scales[name], "sigma" in prior.sampled
        density = -np.log(value) - (0 if has_sigma else (value / prior.slab_scale) ** 2 / 2)
        return np.where(value >= slab_floor(prior), density, -np.inf)

    return Declaration(
        public_name=name,
        exists=lambda structure, options: options.has_slabs and has_terms(structure),
        log_prior=log_prior,
        start=lambda prior, noise: max(1 / noise, 2 * slab_floor(prior)),
        start_spread=0.3,
        curvature=lambda rows, head: 2.0,
        with_sigma=-1,
        with_effects=1,
    )


def random_names(count: int) -> list[str]:
    """Of the scales of this many random terms. They are part of the saved format."""
    return [f"{_RANDOM}{at}" for at in range(count)]


def is_random(name: str) -> bool:
    return name.startswith(_RANDOM)


def declared(name: str) -> Declaration:
    return _random_scale(name) if is_random(name) else DECLARED[name]


@cache
def _random_scale(name: str) -> Declaration:
    def log_prior(prior: "ScalePrior", scales: Globals) -> Array:
        sd, xp = scales[name], namespace(scales[name])
        return xp.log(sd) - (RANDOM_DF + 1) / 2 * xp.log1p((sd / RANDOM_SCALE) ** 2 / RANDOM_DF)

    return Declaration(
        public_name=name,  # until `TermNames.scale` gives it the user's words
        is_judged=True,
        exists=lambda structure, options: True,
        log_prior=log_prior,
        start=lambda prior, estimate: estimate,
        start_spread=0.3,
        curvature=lambda rows, head: rows**0.5,
        with_sigma=0,
        with_effects=1,
    )


# These names are part of the saved format.
DECLARED = {
    "sigma": Declaration(
        public_name="sigma",
        is_judged=True,
        exists=lambda structure, options: True,
        log_prior=_noise_prior,
        start=lambda prior, noise: noise,
        start_spread=0.2,
        curvature=lambda rows, head: 2.0 * rows,
        with_sigma=1,
        with_effects=0,
    ),
    "tau1": Declaration(
        public_name="tau1",
        is_judged=True,
        exists=lambda structure, options: options.has_kernel,
        log_prior=_tau_prior,
        start=lambda prior, noise: prior.tau0,
        start_spread=1.5,
        curvature=lambda rows, head: 2.0 + head / 2,
        with_sigma=-1,
        with_effects=1,
    ),
    "rho": _product_scale(
        "rho", "tau2", is_judged=True, has_terms=lambda each: each.pair_count > 0
    ),
    "q": _product_scale(
        "q", "tau_squares", is_judged=False, has_terms=lambda each: each.has_squares
    ),
    "slab": Declaration(
        public_name="slab",
        exists=lambda structure, options: options.regularized,
        log_prior=lambda prior, scales: _slab_prior(prior, scales.slab),
        start=lambda prior, noise: prior.slab_scale,
        start_spread=0.3,
        curvature=lambda rows, head: 16.0,
        with_sigma=0,
        with_effects=1,
        with_slab=1,
    ),
    SLABS[0]: _slab_of_order(SLABS[0], lambda each: any(each.has_main)),
    SLABS[1]: _slab_of_order(SLABS[1], lambda each: each.pair_count > 0 or each.has_squares),
    SLABS[2]: _slab_of_order(SLABS[2], lambda each: each.has_triples),
}
