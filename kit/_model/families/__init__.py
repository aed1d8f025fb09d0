"""The distributions of y. Add a new one to `FAMILIES`."""

from kit._model.families.base import Family
from kit._model.families.continuous import CensoredGaussian, Gaussian, StudentT
from kit._model.families.discrete import Binomial, NegativeBinomial, Poisson
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import Survival

FAMILIES: dict[str, type[Family]] = {
    each.name: each
    for each in (Gaussian, StudentT, Binomial, Poisson, NegativeBinomial, Ordinal, Survival)
}


def family_named(name: str, is_censored: bool) -> type[Family]:
    """A Gaussian y needs latent values only if some of its rows are censored."""
    return CensoredGaussian if is_censored and name == Gaussian.name else FAMILIES[name]
