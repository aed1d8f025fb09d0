"""The distributions of y, one module each. Add a new one to `FAMILIES`."""

from kit._model.families.base import Family
from kit._model.families.binomial import Binomial
from kit._model.families.gaussian import Gaussian
from kit._model.families.negative_binomial import NegativeBinomial
from kit._model.families.poisson import Poisson
from kit._model.families.student_t import StudentT

FAMILIES: dict[str, type[Family]] = {
    each.name: each for each in (Gaussian, StudentT, Binomial, Poisson, NegativeBinomial)
}
FAMILY_NAMES = tuple(FAMILIES)
