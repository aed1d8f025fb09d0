"""The priors that users choose between. They hold settings only; `scale_prior` has the maths."""

import math
from dataclasses import dataclass
from numbers import Real

from kit._errors import InputError, Option, as_python

NOISE_PRIORS = ("half_normal", "inverse_gamma")


@dataclass(frozen=True, repr=False)
class _Settings:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "sigma":
                is_valid = value in NOISE_PRIORS or _is_positive(value)
                wanted = "'half_normal', 'inverse_gamma', or a number above 0"
            elif name == "coupling":
                is_valid, wanted = value in (1, 2), "1 or 2"
            elif name == "background":
                is_valid, wanted = value in (True, False), "True or False"
            else:
                is_valid, wanted = value is None or _is_positive(value), "a number above 0"
                wanted += " and below the number of features" if name == "expected" else ""
            if not is_valid:
                raise InputError(f"{Option(name, value)} is not valid. Give {wanted}.")

    def __repr__(self) -> str:
        return as_python(self)


@dataclass(frozen=True, kw_only=True, repr=False)
class Horseshoe(_Settings):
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
        super().__post_init__()
        if self.expected is not None and self.tau1 is not None:
            raise InputError(
                f"{Option('expected')} sets the prior of tau1, and {Option('tau1')} fixes it. "
                "Give only one of the two."
            )


@dataclass(frozen=True, kw_only=True, repr=False)
class RegularizedHorseshoe(_Settings):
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


@dataclass(frozen=True, kw_only=True, repr=False)
class Ridge(_Settings):
    """No sparsity: one scale for all main effects, one for all pairs. Arguments as `Horseshoe`."""

    tau1: float | None = None
    sigma: str | float = "half_normal"
    coupling: int = 2


@dataclass(frozen=True, kw_only=True, repr=False)
class SpikeAndSlab(_Settings):
    """Each main effect and each pair is in the model or out of it. It finds faint pairs, and fast.

    Args:
        expected: How many main effects are expected; by default min(5, D/2).
        background: Beneath the terms that are in, every main effect and every pair has a small
            effect too, as in a polygenic trait.
    """

    expected: float | None = None
    background: bool = False


Prior = Horseshoe | RegularizedHorseshoe | Ridge | SpikeAndSlab


def _is_positive(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf
