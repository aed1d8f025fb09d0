"""The priors that users choose between. They hold settings only; `scale_prior` has the maths."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import NamedTuple, assert_never

from kit._errors import InputError

NOISE_PRIORS = ("half_normal", "inverse_gamma")


@dataclass(frozen=True, kw_only=True)
class Horseshoe:
    """The default for a continuous y: few features matter, and those are left unshrunk.

    Args:
        expected: How many features are expected to matter; by default min(5, D/2).
        tau1: A number fixes the global scale of the main effects.
        sigma: "half_normal", "inverse_gamma", or a number that fixes the standardised noise.
        coupling: 1 or 2; the global scale of the pairs is half-Cauchy with scale tau1**coupling.
    """

    expected: float | None = None
    tau1: float | None = None
    sigma: str | float = "half_normal"
    coupling: int = 2

    def __post_init__(self) -> None:
        _check_positive(self, "expected", "tau1")
        _check_noise_and_coupling(self)
        if self.expected is not None and self.tau1 is not None:
            raise InputError(
                "expected= sets the prior of tau1, and tau1= fixes it. Give only one of the two."
            )


@dataclass(frozen=True, kw_only=True)
class RegularizedHorseshoe:
    """A horseshoe whose large effects are held in by a Student-t slab.

    The default for binary and count outcomes. For the binomial, τ₁ also has a soft ceiling.

    Args:
        expected: How many features are expected to matter; by default min(5, D/2).
        slab_scale: The size of a large effect on the standardised scale; by default 2.
        slab_df: The slab's degrees of freedom; by default 8.
    """

    expected: float | None = None
    slab_scale: float | None = None
    slab_df: float | None = None

    def __post_init__(self) -> None:
        _check_positive(self, "expected", "slab_scale", "slab_df")


@dataclass(frozen=True, kw_only=True)
class Ridge:
    """No sparsity: one scale for all main effects, one for all pairs. Arguments as `Horseshoe`."""

    tau1: float | None = None
    sigma: str | float = "half_normal"
    coupling: int = 2

    def __post_init__(self) -> None:
        _check_positive(self, "tau1")
        _check_noise_and_coupling(self)


@dataclass(frozen=True, kw_only=True)
class SpikeAndSlab:
    """Each main effect and each pair is in the model or out of it. It finds faint pairs, and fast.

    Args:
        expected: How many main effects are expected; by default min(5, D/2).
        background: Beneath the terms that are in, every main effect and every pair has a small
            effect too, as in a polygenic trait.
    """

    expected: float | None = None
    background: bool = False

    def __post_init__(self) -> None:
        _check_positive(self, "expected")
        if self.background not in (True, False):
            raise InputError(f"background={self.background!r} is not valid. Give True or False.")


Prior = Horseshoe | RegularizedHorseshoe | Ridge | SpikeAndSlab


class PriorOptions(NamedTuple):
    """What any prior comes to. None stands for a default."""

    expected: float | None = None
    tau1: float | None = None
    sigma: str | float = "half_normal"
    coupling: int = 2
    slab_scale: float | None = None
    slab_df: float | None = None
    has_locals: bool = True
    regularized: bool = False
    has_kernel: bool = True  # of all main effects and pairs
    has_slabs: bool = False

    @classmethod
    def of(cls, prior: Prior) -> "PriorOptions":
        given = {name: value for name, value in asdict(prior).items() if name in cls._fields}
        match prior:
            case Horseshoe():
                return cls(**given)
            case RegularizedHorseshoe():
                return cls(**given, regularized=True)
            case Ridge():
                return cls(**given, has_locals=False)
            case SpikeAndSlab():
                return cls(
                    **given, has_locals=False, has_kernel=bool(prior.background), has_slabs=True
                )
        assert_never(prior)


def _is_positive(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _check_positive(prior: Prior, *names: str) -> None:
    for name in names:
        value = getattr(prior, name)
        if value is not None and not _is_positive(value):
            limit = " and below the number of features" if name == "expected" else ""
            raise InputError(f"{name}={value!r} is not valid. Give a number above 0{limit}.")


def _check_noise_and_coupling(prior: Horseshoe | Ridge) -> None:
    if prior.sigma not in NOISE_PRIORS and not _is_positive(prior.sigma):
        raise InputError(
            f"sigma={prior.sigma!r} is not valid. Give 'half_normal', 'inverse_gamma', "
            "or a number above 0."
        )
    if prior.coupling not in (1, 2):
        raise InputError(f"coupling={prior.coupling!r} is not valid. Give 1 or 2.")
