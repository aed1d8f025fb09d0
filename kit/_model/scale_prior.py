"""The prior over the scales, in the symbols of docs/model.md.

A feature's effective scale is s = τ₁·local. Its raw scale λ is half-Cauchy. The two differ only
under the regularised horseshoe, which bends `local` towards an upper bound.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from kit._errors import InputError, Option
from kit._model.families.base import Outcome
from kit._model.priors import Horseshoe, Prior, RegularizedHorseshoe, SpikeAndSlab
from kit._model.problem import Problem
from kit._model.scales import SLABS, Globals, is_random, random_names
from kit._model.structure import TermStructure
from kit._util.arrays import Array, namespace
from kit._util.pytree import pytree, static

SLAB_SCALE, SLAB_DF = 2.0, 8.0
NOISE_FLOOR = 1e-3  # the half-normal fades out below this, so that a perfect fit has a posterior
RANDOM_DF, RANDOM_SCALE = 3.0, 1.0  # of the half-t prior on a random term's sd (Gelman, 2006)
SLAB_FLOOR = 3.0  # standard errors; a narrower slab could not be told from the spike
EVENTS_PER_LARGE_EFFECT = 5
BACKGROUND_SHARE = 0.1  # the prior median of the variance of its main effects, over σ²


@pytree
class ScalePrior:
    """A prior, resolved for one problem."""

    tau0: float
    tau_ceiling: float  # τ₁'s half-Cauchy fades out above this
    information: float  # of a standardised column, times σ²: N for a continuous y
    slab_scale: float
    slab_df: float
    fixed: dict[str, float]  # σ and τ₁, if they are not sampled
    sampled: tuple[str, ...] = static()  # the other global scales, in the order of any vector
    inverse_gamma_noise: bool = static()
    coupling: int = static()
    has_locals: bool = static()
    regularized: bool = static()
    # The rows, less their effective number. A Gaussian likelihood has a factor 1/σ for each row,
    # and under sampling weights this gives so many of them back.
    surplus_rows: float = 0.0

    @classmethod
    def resolve(
        cls, prior: Prior, problem: Problem, outcome: Outcome | None = None
    ) -> "ScalePrior":
        structure, given = problem.structure, vars(prior)  # no prior has all the arguments
        d = len(structure.main_scales) or int(structure.scales.is_first.sum())
        expected = given.get("expected") or min(5, d / 2)
        if expected >= d:
            raise InputError(
                f"{Option('expected', expected)} is not below the number of features, {d}. "
                f"Give a number between 0 and {d}, or leave it out."
            )
        sigma, information = given.get("sigma", "half_normal"), float(problem.effective_size)
        if outcome is not None and not outcome.family.has_sigma:
            if not isinstance(sigma, str) and sigma != 1:
                raise InputError(
                    f"the prior fixes {Option('sigma', sigma)}, but "
                    f"{Option('family', outcome.family.name)} has no noise scale. Leave it out."
                )
            sigma, information = 1.0, float(problem.observed.precision.sum())
        fixed = {} if isinstance(sigma, str) else {"sigma": float(sigma)}
        fixed |= {} if given.get("tau1") is None else {"tau1": float(given["tau1"])}
        names = _scale_names(prior, structure) + random_names(len(problem.rows.random))
        tau0, ceiling = float(expected / (d - expected) / information**0.5), np.inf
        if isinstance(prior, SpikeAndSlab):
            tau0 = (BACKGROUND_SHARE / d) ** 0.5
        if isinstance(prior, RegularizedHorseshoe) and outcome is not None:
            ceiling = max(tau0, _tau_ceiling(outcome.family.cases(outcome), d))
        return cls(
            tau0=tau0,
            tau_ceiling=ceiling,
            information=information,
            slab_scale=float(given.get("slab_scale") or SLAB_SCALE),
            slab_df=float(given.get("slab_df") or SLAB_DF),
            fixed=fixed,
            sampled=tuple(name for name in names if name not in fixed),
            inverse_gamma_noise=sigma == "inverse_gamma",
            coupling=int(given.get("coupling", 2)),
            has_locals=isinstance(prior, Horseshoe | RegularizedHorseshoe),
            regularized=isinstance(prior, RegularizedHorseshoe),
            surplus_rows=float(problem.rows.size - problem.effective_size),
        )

    def holding_sigma(self, sigma: float) -> "ScalePrior":
        """At this value, unless it is fixed already."""
        sampled = tuple(name for name in self.sampled if name != "sigma")
        return replace(self, fixed={"sigma": sigma} | self.fixed, sampled=sampled)

    def log_density(self, scales: Globals) -> Array:
        """Of the logs of the sampled globals, up to a constant."""
        total = sum((self._log_prior(name, scales) for name in self.sampled), 0.0)
        if "sigma" in self.sampled:
            total += self.surplus_rows * namespace(scales.sigma).log(scales.sigma)
        return total

    def _log_prior(self, name: str, scales: Globals) -> Array:
        value, xp = scales[name], namespace(scales[name])
        match name:
            case "sigma" if self.inverse_gamma_noise:
                return _log_root_inverse_gamma(value, 2.0, 2.0)
            case "sigma":
                return xp.log(value) - value**2 / 2 - (NOISE_FLOOR / value) ** 2
            case "tau1":
                return log_half_cauchy(value / self.tau0) - (value / self.tau_ceiling) ** 2
            case "rho" | "q" if not self.regularized:
                return log_half_cauchy(value * scales.tau ** (2 - self.coupling))
            case "rho" | "q" | "slab":  # Piironen and Vehtari (2017); the products' slab is ξ
                slab = value if name == "slab" else value * scales.slab**2 / scales.sigma
                shape = self.slab_df / 2
                return _log_root_inverse_gamma(slab, shape, shape * self.slab_scale**2)
        if is_random(name):
            tail = xp.log1p((value / RANDOM_SCALE) ** 2 / RANDOM_DF)
            return xp.log(value) - (RANDOM_DF + 1) / 2 * tail
        # One of `SLABS` is Pareto. Without a σ its tail is light, or one term could separate y.
        tail = 0 if "sigma" in self.sampled else (value / self.slab_scale) ** 2 / 2
        return np.where(value >= slab_floor(self), -np.log(value) - tail, -np.inf)

    def start(self, name: str, estimate: float) -> float:
        """Where chains start, given a random term's estimated sd, and for any other the noise's."""
        if name in SLABS:
            return max(1 / estimate, 2 * slab_floor(self))
        if name in ("rho", "q"):
            return estimate / self.slab_scale if self.regularized else 0.3
        return {"tau1": self.tau0, "slab": self.slab_scale}.get(name, estimate)

    def with_fixed(self, scales: Globals) -> Globals:
        """With those that are not sampled back at their values."""
        return scales.updated(**self.fixed)

    def effective(self, raw: Array, scales: Globals) -> Array:
        """`local`, from λ."""
        if not self.regularized:
            return raw
        return raw / (1 + (raw * scales.sigma * scales.tau / scales.slab) ** 2) ** 0.5

    def raw(self, local: Array, scales: Globals) -> Array:
        """λ, from `local`."""
        return local / _headroom(local, scales) ** 0.5 if self.regularized else local

    def log_local_density(self, local: Float[Array, " d"], scales: Globals) -> Float[Array, " d"]:
        """Of each `local`, less log(2/π): 0 at zero, and NaN past the bound."""
        headroom = _headroom(local, scales) if self.regularized else 1.0
        return -namespace(local, headroom).log(headroom**0.5 * (headroom + local**2))


def _scale_names(prior: Prior, structure: TermStructure) -> list[str]:
    """Those that the model has, but for the random terms'."""
    has_slabs, has_pairs = isinstance(prior, SpikeAndSlab), structure.pair_count > 0
    has_kernel = not isinstance(prior, SpikeAndSlab) or prior.background
    exists = {
        "sigma": True,
        "tau1": has_kernel,
        "rho": has_kernel and has_pairs,
        "q": has_kernel and structure.has_squares,
        "slab": isinstance(prior, RegularizedHorseshoe),
        SLABS[0]: has_slabs and any(structure.has_main),
        SLABS[1]: has_slabs and (has_pairs or structure.has_squares),
        SLABS[2]: has_slabs and structure.has_triples,
    }
    return [name for name, is_in in exists.items() if is_in]


def slab_floor(prior: ScalePrior) -> float:
    return SLAB_FLOOR / prior.information**0.5


def log_half_cauchy(value: Array) -> Array:
    """The density of log x at x = value, for x ~ C⁺(1)."""
    return np.log(2 / np.pi) - namespace(value).log(value + 1 / value)


def _log_root_inverse_gamma(value: Array, shape: float, rate: float) -> Array:
    """The density of log x at x = value, for x² ~ IG(shape, rate), up to a constant."""
    return -2 * shape * namespace(value).log(value) - rate / value**2


def _tau_ceiling(cases: float, d: int) -> float:
    """The τ₁ at which one large effect is expected for every five of the rarer outcome.

    Far above it lies a second mode, in which very many large effects separate any labels.
    """
    share = cases / EVENTS_PER_LARGE_EFFECT / d
    return float(SLAB_SCALE * np.tan(np.pi / 2 * share)) if share < 1 else np.inf


def _headroom(local: Array, scales: Globals) -> Array:
    # Rounding can put a saturated scale on its bound, where λ would be infinite.
    return 1 + 1e-15 - (local * scales.sigma * scales.tau / scales.slab) ** 2
