"""When the model is wrong: how many false pairs follow, what cures them, and does kit warn?

There are three kinds of setting:

- `FLAW`: 100 rows, 50 features, five main effects of ±1, the pair x0·x10 of 0.7, and that flaw.
- `warns_FLAW`: is the cause named, or else is nothing false selected?
- `holds_DESIGN_FAMILY`: the model holds, so any warning about its assumptions is a false alarm.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import assumption_cases as cases
import numpy as np
import pandas as pd
from replicates import Scores, means, run_study, short_fit

import kit
from kit._checks.caveat import Caveat, Topic
from kit._model.families import FAMILIES
from kit._posterior.false_discovery import FDR
from kit._posterior.pooling import Finding

N, D = 100, 50
MAINS = [0, 10, 20, 30, 40]
SQUARES, STUDENT = {"squares": True}, {"family": "student_t"}
Fits = dict[str, tuple[np.ndarray, np.ndarray, dict[str, Any]]]  # X, y and options, by method


def right(X: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> Fits:
    return {"default": (X, rng.normal(signal), {})}


def skewed_features(X: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> Fits:
    """The columns are log-normal, and the effects are linear in their logarithms.
    With the columns transformed, this is `right`."""
    y, skewed = rng.normal(signal), np.exp(X)
    options = {"default": {}, "squares": SQUARES, "student_t": STUDENT}
    return {method: (skewed, y, each) for method, each in options.items()}


def skewed_response(X: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> Fits:
    """On this scale the main effects do interact. With y transformed, this is `right`."""
    y = np.exp(rng.normal(signal) / 3)
    return {"default": (X, y, {}), "student_t": (X, y, STUDENT)}


def curved(X: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> Fits:
    y = rng.normal(signal + X[:, 20] ** 2)
    return {"default": (X, y, {}), "squares": (X, y, SQUARES)}


def uneven_noise(X: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> Fits:
    y = rng.normal(signal, np.exp(X[:, 20] - 1))  # a mean variance of 1
    return {"default": (X, y, {}), "student_t": (X, y, STUDENT)}


def many_small(X: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> Fits:
    """Every feature has a small effect. Together they vary twice as much as the noise."""
    return {"default": (X, rng.normal(signal + X @ rng.normal(0, (2 / D) ** 0.5, D)), {})}


def alarms(fitted: kit.Fit) -> list[Caveat]:
    """Without the note on correlated pairs, which a true pair gets too."""
    found = (each for each in caveats_of(fitted) if each.topic in (Topic.DATA, Topic.MODEL))
    return [each for each in found if each.label != "correlated"]


def caveats_of(fitted: kit.Fit) -> list[Caveat]:
    return fitted._analysis.verdict().caveats


def selected_by(fitted: kit.Fit) -> list[Finding]:
    found = fitted._analysis.posterior.findings()
    return [found.listed[at] for at in found.ranked(FDR, further=0)]


def scores(fitted: kit.Fit) -> dict[str, float]:
    """A pair of groups is true if it holds x0·x10."""
    pairs = {each for each in selected_by(fitted) if each.second}
    true = {each for each in pairs if each.holds(Finding((0,), (10,)))}
    doubted = {finding for each in alarms(fitted) for finding in each.findings}
    return {
        "false pairs": len(pairs - true),
        "true pair found": bool(true),
        "false pairs without a warning": len(pairs - true - doubted - curves_allowed(fitted)),
        "true pair doubted": bool(true & doubted),
    }


def curves_allowed(fitted: kit.Fit) -> set:
    """The correlated pairs whose note says that a curve can take their place."""
    notes = (each for each in caveats_of(fitted) if each.label == "correlated")
    return {pair for each in notes if "take the place of" in each.cause for pair in each.findings}


def compare(
    flaw: Callable[..., Fits], correlation: float, rng: np.random.Generator, quick: bool
) -> Scores:
    X = kit.datasets.simulate(N, D, correlation=correlation, seed=int(rng.integers(2**31)))[0]
    signal = X[:, MAINS] @ rng.choice([-1, 1], len(MAINS)) + 0.7 * X[:, 0] * X[:, 10]
    return {
        method: scores(short_fit(columns, y, rng, quick, **options))
        for method, (columns, y, options) in flaw(X, signal, rng).items()
    }


class Flaw(NamedTuple):
    make: Callable[[np.random.Generator], cases.Case]
    signs: list[str]  # the cause is named if each matches a caveat's "label: cause"
    real: set[int] | None = None  # if given, it is right too to select only these main effects


def warns(flaw: Flaw, rng: np.random.Generator, quick: bool) -> Scores:
    X, y, options = flaw.make(rng)
    fitted = short_fit(X, y, rng, quick, **options)
    selected, caveats = selected_by(fitted), caveats_of(fitted)
    apt = [
        [each for each in caveats if re.search(sign, f"{each.label}: {each.cause}")]
        for sign in flaw.signs
    ]
    doubted = {finding for each in apt[0] for finding in each.findings}
    is_named = all(apt)
    if flaw.signs[0] == CURVE and curves_allowed(fitted):
        is_named, doubted = True, doubted | curves_allowed(fitted)
    is_right = is_named
    if flaw.real is not None:
        false = {each for each in selected if each.second or flaw.real.isdisjoint(each.first)}
        is_right = false <= doubted
    return {"default": {"cause named": is_named, "right outcome": is_right}}


def holds(design: Callable, family: str, rng: np.random.Generator, quick: bool) -> Scores:
    X, y, options = cases.model_holds(design, family, rng)
    fitted = short_fit(X, y, rng, quick, **options)
    labels, selected = {each.label or "other" for each in alarms(fitted)}, selected_by(fitted)
    result = {"false alarm": bool(labels), "pair selected": any(each.second for each in selected)}
    return {"default": result | {f"alarm: {label}": 1 for label in labels}}


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    """With a further setting, `holds`, of all the data sets where the model holds."""
    pooled = rows[rows["setting"].str.startswith("holds_")].assign(setting="holds")
    return means(pd.concat([rows, pooled]))


RELATED, CURVE, COLLAPSED = "^related rows:", "^curve:", "sigma has collapsed"
BY_FAMILY = {
    "repeated_measures": Flaw(cases.repeated_measures, [RELATED], {0}),
    "time_series": Flaw(cases.time_series, [RELATED], {0}),
    "curve": Flaw(cases.curve, [CURVE], {0, 1, 2}),
    "interacting_covariate": Flaw(cases.interacting_covariate, ["^other pair:"], {0, 9}),
}
WARNED = {
    f"{name}_{family}": flaw._replace(make=partial(flaw.make, family=family))
    for name, flaw in BY_FAMILY.items()
    for family in ("gaussian", "binomial", "poisson")
} | {
    "resampled_rows": Flaw(cases.resampled_rows, ["identical rows", COLLAPSED]),
    "no_noise": Flaw(cases.no_noise, [COLLAPSED]),
    "missing_code": Flaw(cases.missing_code, ["A repeated value lies far"]),
    "every_indicator": Flaw(cases.every_indicator, ["^constant sum:"]),
    "untyped_variant": Flaw(cases.untyped_variant, ["^correlated:"], {0, 1}),
    "ceiling": Flaw(cases.ceiling, ["^ceiling:"], {0, 1, 2}),
}
FLAWS = right, skewed_features, skewed_response, uneven_noise, many_small
SETTINGS = {flaw.__name__: partial(compare, flaw, 0.0) for flaw in FLAWS}
SETTINGS |= {f"{flaw.__name__}_ar": partial(compare, flaw, 0.8) for flaw in (right, curved)}
SETTINGS |= {f"warns_{name}": partial(warns, flaw) for name, flaw in WARNED.items()}
SETTINGS |= {
    f"holds_{design.__name__}_{family}": partial(holds, design, family)
    for design in cases.DESIGNS
    for family in FAMILIES
}

if __name__ == "__main__":
    run_study(__doc__, "wrong_model", SETTINGS, 10, summarise)
