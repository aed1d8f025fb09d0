"""Bayesian discovery of pairwise interactions in high dimensions."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kit import datasets, linear, plots
    from kit._data.genotypes import Genotypes
    from kit._data.kinship import read_kinship
    from kit._data.plink import read_plink
    from kit._errors import ConvergenceWarning, InputError, Interrupted
    from kit._fit import fit
    from kit._many import fit_many
    from kit._model.priors import Horseshoe, RegularizedHorseshoe, Ridge, SpikeAndSlab
    from kit._model.requests import Between, Kinship, Random, Serial
    from kit._naming import Group
    from kit._result import Fit, load

__all__ = [
    "Between",
    "ConvergenceWarning",
    "Fit",
    "Genotypes",
    "Group",
    "Horseshoe",
    "InputError",
    "Interrupted",
    "Kinship",
    "Random",
    "RegularizedHorseshoe",
    "Ridge",
    "Serial",
    "SpikeAndSlab",
    "datasets",
    "fit",
    "fit_many",
    "linear",
    "load",
    "plots",
    "read_kinship",
    "read_plink",
]

# pandas and SciPy take seconds to import, which the command's help and first progress bar must not
# wait for. So each name loads on first use.
_HOMES = {
    "Between": "kit._model.requests",
    "ConvergenceWarning": "kit._errors",
    "Fit": "kit._result",
    "Genotypes": "kit._data.genotypes",
    "Group": "kit._naming",
    "Horseshoe": "kit._model.priors",
    "InputError": "kit._errors",
    "Interrupted": "kit._errors",
    "Kinship": "kit._model.requests",
    "Random": "kit._model.requests",
    "RegularizedHorseshoe": "kit._model.priors",
    "Ridge": "kit._model.priors",
    "Serial": "kit._model.requests",
    "SpikeAndSlab": "kit._model.priors",
    "fit": "kit._fit",
    "fit_many": "kit._many",
    "load": "kit._result",
    "read_kinship": "kit._data.kinship",
    "read_plink": "kit._data.plink",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'kit' has no attribute {name!r}")
        if name not in _HOMES:
            return import_module(f"kit.{name}")
        globals()[name] = getattr(import_module(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return list(__all__)
