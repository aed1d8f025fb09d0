"""The prior over the scales, in the symbols of docs/model.md.

A feature's effective scale is s = τ₁·local. Its raw scale λ is half-Cauchy. The two differ only
under the regularised horseshoe, which bends `local` towards an upper bound.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from kit._errors import InputError
from kit._model.families.base import Outcome
from kit._model.parameters import DECLARED, Globals
from kit._model.priors import Prior, RegularizedHorseshoe, Ridge
from kit._model.terms import MAIN, UNPENALISED_VARIANCE, Array, Problem, TermList

SLAB_SCALE, SLAB_DF = 2.0, 8.0
EVENTS_PER_LARGE_EFFECT = 5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScalePrior:
    """A prior, resolved for one problem."""

    tau0: float
    tau_ceiling: float  # τ₁'s half-Cauchy fades out above this
    information: float  # of a standardised column, times σ²: N for a continuous y
    slab_scale: float
    slab_df: float
    pinned: Globals  # the values of the globals that are not free
    free: Globals = field(metadata={"static": True})  # whether each is sampled
    inverse_gamma_noise: bool = field(metadata={"static": True})
    coupling: int = field(metadata={"static": True})
    has_locals: bool = field(metadata={"static": True})
    regularized: bool = field(metadata={"static": True})

    @classmethod
    def resolve(
        cls, prior: Prior, problem: Problem, outcome: Outcome | None = None
    ) -> "ScalePrior":
        structure = problem.structure
        d = len(structure.main_features) or len(structure.kind)
        expected = getattr(prior, "expected", None) or min(5, d / 2)
        if expected >= d:
            raise InputError(
                f"expected={expected} is not below the number of features, {d}. "
                f"Give a number between 0 and {d}, or leave it out."
            )
        regularized = isinstance(prior, RegularizedHorseshoe)
        sigma, tau = getattr(prior, "sigma", "half_normal"), getattr(prior, "tau1", None)
        information = float(problem.rows.size)
        if outcome is not None and not outcome.kind.has_sigma:
            if not isinstance(sigma, str) and sigma != 1:
                raise InputError(
                    f'the prior fixes sigma={sigma}, but family="{outcome.family}" has no noise '
                    "scale. Leave sigma out."
                )
            sigma, information = 1.0, float(problem.observed.precision.sum())
        free_sigma = isinstance(sigma, str)
        tau0, ceiling = float(expected / (d - expected) / information**0.5), np.inf
        if regularized and outcome is not None:
            ceiling = max(tau0, _tau_ceiling(outcome.kind.cases(outcome), d))
        return cls(
            tau0=tau0,
            tau_ceiling=ceiling,
            information=information,
            slab_scale=float(getattr(prior, "slab_scale", None) or SLAB_SCALE),
            slab_df=float(getattr(prior, "slab_df", None) or SLAB_DF),
            pinned=Globals(
                sigma=1.0 if free_sigma else float(sigma),
                tau=float(tau or 1),
                rho=1.0,
                square=1.0,
                slab=1.0,
            ),
            free=Globals(
                sigma=free_sigma,
                tau=tau is None,
                rho=structure.pair_count > 0,
                square=structure.has_squares,
                slab=regularized,
            ),
            inverse_gamma_noise=sigma == "inverse_gamma",
            coupling=int(getattr(prior, "coupling", 2)),
            has_locals=not isinstance(prior, Ridge),
            regularized=regularized,
        )

    def log_density(self, scales: Globals) -> Array:
        """Of the logs of the free globals, up to a constant."""
        declared = zip(DECLARED, self.free, strict=True)
        return sum(each.log_prior(self, scales) for each, is_free in declared if is_free)

    def with_pinned(self, scales: Globals) -> Globals:
        """With those that are not sampled back at their values."""
        choices = zip(self.free, scales, self.pinned, strict=True)
        return Globals(*(value if is_free else pinned for is_free, value, pinned in choices))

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
        return -jnp.log(jnp.sqrt(headroom) * (headroom + local**2))


def _tau_ceiling(cases: float, d: int) -> float:
    """The τ₁ at which one large effect is expected for every five of the rarer outcome.

    Far above it lies a second mode, in which very many large effects separate any labels.
    """
    share = cases / EVENTS_PER_LARGE_EFFECT / d
    return float(SLAB_SCALE * np.tan(np.pi / 2 * share)) if share < 1 else np.inf


def _headroom(local: Array, scales: Globals) -> Array:
    # Rounding can put a saturated scale on its bound, where λ would be infinite.
    return 1 + 1e-15 - (local * scales.sigma * scales.tau / scales.slab) ** 2


def prior_variances(
    terms: TermList, local: Float[Array, " d"], scales: Globals
) -> Float[Array, " t"]:
    """The prior variance of each term, given the scales."""
    where = jnp.where if isinstance(local, jax.Array) else np.where
    is_fixed = terms.first >= len(local)
    first = scales.tau * local[where(is_fixed, 0, terms.first)]
    second = scales.tau * local[terms.second]
    product = where(terms.first == terms.second, scales.square, scales.rho) * second
    shrunk = scales.sigma * first * where(terms.second == MAIN, 1.0, product)
    return where(is_fixed, UNPENALISED_VARIANCE, shrunk**2)
