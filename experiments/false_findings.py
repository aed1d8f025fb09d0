"""How many of the findings are false, where effects are curved or rows are related?

Each data set is fitted with the option that suits it, by one short chain, and scored by
`fit.findings()` at a false discovery rate of 5%. A finding is true if it holds a true feature or
pair, as a lead or as a stand-in. Coverage is that of the true curves by `fit.effect`'s 95% bands,
at 20 of the training rows.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from replicates import Scores, fit, run_study

import kit

ROWS, FEATURES, CORRELATION, FAMILY_SIZE = 150, 20, 0.6, 5
RUN = {"chains": 1, "warmup": 60, "draws": 150}
CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "x0": lambda x: np.sin(1.5 * x),
    "x4": lambda x: 0.5 * x**2,
    "x8": lambda x: np.tanh(2 * x),
}


class Data(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    truth: set[frozenset[str]]
    options: dict[str, Any]


def _named(values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values).add_prefix("x")


def _truth(*terms: str) -> set[frozenset[str]]:
    return {frozenset(term.split()) for term in terms}


def curved(rng: np.random.Generator, is_even: bool = True) -> Data:
    """Neighbours correlate. Three curves and a line, and a pair of a curve with that line."""
    apart = np.abs(np.subtract.outer(range(FEATURES), range(FEATURES)))
    X = _named(rng.multivariate_normal(np.zeros(FEATURES), CORRELATION**apart, ROWS))
    y = sum(curve(X[name]) for name, curve in CURVES.items()) + 0.7 * X["x16"]
    # Of centred factors, so that each curve is its feature's whole main effect.
    factors = CURVES["x0"](X["x0"]), X["x16"]
    y += 0.8 * np.prod([each - each.mean() for each in factors], axis=0)
    y += rng.normal(size=ROWS) * (1 if is_even else 0.3 + 0.7 * X["x8"].abs())
    return Data(X, y, _truth(*CURVES, "x16", "x0 x16"), {"curves": True})


def uneven(rng: np.random.Generator) -> Data:
    """The same, with noise that grows towards both ends of a feature, as the model's cannot."""
    return curved(rng, is_even=False)


def clustered(rng: np.random.Generator) -> Data:
    """Half the features are constant within a cluster. Clusters differ in the slope of x0."""
    level, half = np.arange(ROWS) // FAMILY_SIZE, FEATURES // 2
    shared = rng.normal(size=(level.max() + 1, half + 2))[level]
    X = _named(np.hstack([rng.normal(size=(ROWS, half)), shared[:, :half]]))
    y = X["x0"] * (1 + 0.6 * shared[:, -1]) + 0.7 * X["x1"] + X["x10"] + 0.6 * X["x1"] * X["x10"]
    y += shared[:, -2] + rng.normal(size=ROWS)
    options = {"random": kit.Random("id", slopes=["x0"])}
    return Data(X.assign(id=level), y, _truth("x0", "x1", "x10", "x1 x10"), options)


def related(rng: np.random.Generator) -> Data:
    """Full siblings, with three loci, a pair, and a polygenic effect as large as the noise."""
    family, markers = np.arange(ROWS) // FAMILY_SIZE, 3 * FEATURES
    alleles = rng.random((family.max() + 1, 2, markers, 2)) < 0.4  # family, parent, marker, copy
    passed_on = rng.integers(2, size=(ROWS, 2, markers, 1))
    X = _named(np.take_along_axis(alleles[family], passed_on, 3).sum((1, 3)))
    kinship = ((family[:, None] == family) + np.eye(ROWS)) / 2
    z = (X - X.mean()) / X.std()
    y = 0.8 * (z["x0"] + z["x1"] + z["x2"]) + 0.6 * z["x0"] * z["x1"]
    y += np.linalg.cholesky(kinship) @ rng.normal(size=ROWS) + rng.normal(size=ROWS)
    return Data(X, y, _truth("x0", "x1", "x2", "x0 x1"), {"random": kit.Kinship(kinship)})


def score(make: Callable[..., Data], rng: np.random.Generator, quick: bool) -> Scores:
    X, y, truth, options = make(rng)
    result = fit(X, y, rng, **options, **({"method": "map"} if quick else RUN))
    members = result.findings().query("selected")["members"]
    held = [{frozenset(term) for term in product(*each)} & truth for each in members]
    is_false = np.array([not each for each in held], bool)
    is_pair = np.array([len(each) == 2 for each in members], bool)
    scores = {
        "false discovery rate": is_false.sum() / max(len(held), 1),
        "false discovery rate of pairs": is_false[is_pair].sum() / max(is_pair.sum(), 1),
        "power": len(set().union(*held)) / len(truth),
    }
    if "curves" in options:
        covered = []
        for name, curve in CURVES.items():
            band = result.effect(name, at=X[name][:20])
            true = curve(band[name]) - curve(X[name]).mean()
            covered.append(true.between(band["lower"], band["upper"]).mean())
        scores["coverage of curves"] = np.mean(covered)
    return {"findings": scores}


SETTINGS = {make.__name__: partial(score, make) for make in (curved, uneven, clustered, related)}

if __name__ == "__main__":
    run_study(__doc__, "false_findings", SETTINGS, 20)
