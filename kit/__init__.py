"""Bayesian discovery of pairwise interactions in high dimensions."""

from kit import datasets, linear, plots
from kit._data.genotypes import Genotypes
from kit._data.plink import read_plink
from kit._data.random import Kinship, Random
from kit._data.roles import Between
from kit._errors import ConvergenceWarning, InputError, Interrupted
from kit._fit import fit
from kit._model.priors import Horseshoe, RegularizedHorseshoe, Ridge, SpikeAndSlab
from kit._results.fit import Fit, load
from kit._results.naming import Group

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
    "SpikeAndSlab",
    "datasets",
    "fit",
    "linear",
    "load",
    "plots",
    "read_plink",
]
