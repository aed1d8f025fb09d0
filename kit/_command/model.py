"""The command's options as the arguments of `kit.fit`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import pandas as pd

import kit
from kit._command.options import PRIORS
from kit._data.names import check_option
from kit._errors import InputError
from kit._fitting.time_limit import TimeLimit
from kit._model.families import FAMILIES
from kit._model.priors import Prior
from kit._options import Settings, check_jobs

AS_GIVEN = (
    *("family", "covariates", "trials", "offset", "precision_weights", "censored", "missing"),
    *("squares", "triples", "qr", "method", "chains", "warmup", "draws", "seed", "time_limit"),
)
_PRIOR_CLASSES = {choice: getattr(kit, name) for choice, name in PRIORS.items()}


def check_options(options: Namespace) -> None:
    """What can be refused before the data are read, and once for all responses."""
    check_option("family", options.family, FAMILIES)
    check_option("missing", options.missing, ("raise", "drop", "impute"))
    check_jobs(options.jobs)
    TimeLimit(options.time_limit)
    names = "method", "chains", "warmup", "draws", "seed"
    Settings(prior=prior_of(options), **{name: getattr(options, name) for name in names})
    if options.partners and not options.between:
        raise InputError("--and gives the other side of --between. Pass that too.")
    if options.min_maf and options.plink is None:
        raise InputError("--min-maf chooses among the markers of --plink. Pass that too.")


def fit_arguments(
    options: Namespace, features: Sequence[str], kinship: pd.DataFrame | None
) -> dict[str, Any]:
    """Those that all responses share. `kinship` is the matrix of a file, if one was given."""
    pairs: bool | kit.Between = not options.no_pairs
    if options.between:
        pairs = kit.Between(options.between, options.partners or features)
    slopes: dict[str, list[str]] = {group: [] for group in options.random}
    for group, *columns in options.slopes:
        slopes.setdefault(group, []).extend(columns)
    random: list[Any] = [kit.Random(group, columns) for group, columns in slopes.items()]
    if options.kinship:
        random.append(kit.Kinship() if kinship is None else kit.Kinship(kinship, options.id))
    needs_indicators = options.qr or options.method == "active"
    return {name: getattr(options, name) for name in AS_GIVEN} | {
        "prior": prior_of(options),
        "pairs": pairs,
        "curves": options.curves or options.curves is not None,
        "contrasts": options.contrasts or ("treatment" if needs_indicators else "sum"),
        "random": random or None,
        "standardize": not options.no_standardize,
    }


def prior_of(options: Namespace) -> Prior:
    chosen = _PRIOR_CLASSES.get(options.prior) or type(FAMILIES[options.family].default_prior)
    owners: dict[str, list[str]] = {}
    for choice, prior in _PRIOR_CLASSES.items():
        for setting in fields(prior):
            owners.setdefault(setting.name, []).append(choice)
    given = {name: value for name in owners if (value := getattr(options, name)) is not None}
    for name in sorted(given.keys() - {setting.name for setting in fields(chosen)}):
        raise InputError(
            f"--{name.replace('_', '-')} is a setting of --prior {' or '.join(owners[name])}. "
            "Pass such a prior, or leave the setting out."
        )
    return chosen(**given)
