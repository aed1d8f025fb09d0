"""What it takes to repeat a fit, read back from the fit itself."""

import platform
from importlib.metadata import version

import numpy as np

from kit._data.design import Design
from kit._data.groupings import Grouping, RandomEffect
from kit._data.names import listing
from kit._fitting.record import Record

NAMED = 50  # columns in one setting
DISTRIBUTIONS = {
    "kit": "kernel-interaction-trick",
    "NumPy": "numpy",
    "SciPy": "scipy",
    "pandas": "pandas",
    "JAX": "jax",
    "NumPyro": "numpyro",
}


def options(record: Record) -> dict[str, str]:
    """By the names of `kit.fit`'s arguments. Those that were not used are left out."""
    design, settings = record.design, record.settings
    encoding, structure, outcome = design.encoding, design.problem.structure, design.outcome
    curved = [] if encoding.curves is None else encoding.curves.variables.tolist()
    weights = design.problem.observed.precision if outcome is None else outcome.weights
    given = "given for each row"
    found = {
        "y": repr(encoding.response_name),
        "features": listing(encoding.feature_columns, NAMED),
        "covariates": listing(encoding.covariate_columns, NAMED),
        "family": repr(design.family.name),
        "event": encoding.event is not None and repr(encoding.event),
        "censored": outcome is not None and np.any(outcome.censored) and given,
        "trials": outcome is not None and outcome.trials.max() > 1 and given,
        "offset": encoding.has_offset and given,
        "precision_weights": (np.ptp(weights) > 0 or encoding.weight_scale != 1) and given,
        "prior": f"kit.{settings.prior!r}",
        "pairs": pairs_of(design),
        "squares": structure.has_squares,
        "triples": structure.has_triples,
        "curves": listing([encoding.variable_names[at] for at in curved], NAMED),
        "contrasts": bool(encoding.categories) and repr(encoding.contrasts),
        "random": ", ".join(map(_random, encoding.random)),
        "missing": _missing(design),
        "standardize": not encoding.is_standardised and "False",
        "qr": design.inverse_r is not None,
        "method": repr(settings.method),
    }
    if not settings.chosen_method.finds_mode:
        reached = f"None (it stopped at {record.run.common_draws:,} a chain)"
        found["chains"], found["warmup"] = str(settings.chains), str(record.setup.warmup)
        found["draws"] = reached if settings.draws is None else str(settings.draws)
    found["seed"] = str(settings.seed)
    return {name: str(value) for name, value in found.items() if value}


def versions() -> str:
    found = (f"{name} {version(distribution)}" for name, distribution in DISTRIBUTIONS.items())
    return f"{', '.join(found)} and Python {platform.python_version()}"


def pairs_of(design: Design) -> str:
    structure, encoding = design.problem.structure, design.encoding
    allowed = np.array(structure.pairs_with)
    if allowed.all() or not allowed.any():
        return str(allowed.all())
    # A column that is on one side only has just the other side as its partners.
    one = allowed[np.where(allowed.any(1), allowed.sum(1), len(allowed) + 1).argmin()]
    sides = allowed[one].all(0), one
    names = (
        list(
            map(
                encoding.variable_name,
                encoding.variables.starts(np.flatnonzero(side[structure.role])),
            )
        )
        for side in sides
    )
    return f"kit.Between({', '.join(f'[{listing(each, NAMED)}]' for each in names)})"


def _missing(design: Design) -> str:
    if design.encoding.imputes:
        return "'impute'"
    if design.rows_used.all():
        return ""
    # A sample that y lacks is left out whatever was passed.
    return "'drop'" if design.encoding.markers is None else "not recorded (the default or 'drop')"


def _random(effect: RandomEffect) -> str:
    if isinstance(effect, Grouping):
        return f"kit.Random({effect.by!r}, slopes={[slope.name for slope in effect.slopes]!r})"
    by = "" if effect.by is None else f", by={effect.by!r}"
    return "kit.Kinship()" if effect.root is None else f"kit.Kinship(matrix{by})"
