"""When the model is wrong: how many false pairs follow, what cures them, and does kit warn?

Each data set has 100 rows, 50 features, five main effects of ±1, the pair x0·x10 of 0.7, and one
flaw.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from replicates import Scores, run_study, short_fit

import kit
from kit._posterior.assumptions import doubts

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


def scores(fitted: kit.Fit, squares: bool = False, family: str = "gaussian") -> dict[str, float]:
    """A pair of groups is true if it holds x0·x10. With `squares`, a group's own is a curve."""
    found = fitted._posterior.selected()
    pairs = {each for each in found if each.second and not (squares and each.first == each.second)}
    true = {each for each in pairs if any(0 in a and 10 in b for a, b in (each, each[::-1]))}
    result = {"false pairs": len(pairs - true), "true pair found": bool(true)}
    if family == "gaussian":
        doubted = doubts(fitted._stream.problem, found).causes.keys()
        result["false pairs without a warning"] = len(pairs - true - doubted)
        result["true pair doubted"] = bool(true & doubted)
    return result


def compare(
    flaw: Callable[..., Fits], correlation: float, rng: np.random.Generator, quick: bool
) -> Scores:
    X = kit.datasets.simulate(N, D, correlation=correlation, seed=int(rng.integers(2**31)))[0]
    signal = X[:, MAINS] @ rng.choice([-1, 1], len(MAINS)) + 0.7 * X[:, 0] * X[:, 10]
    return {
        method: scores(short_fit(columns, y, rng, quick, **options), **options)
        for method, (columns, y, options) in flaw(X, signal, rng).items()
    }


FLAWS = right, skewed_features, skewed_response, uneven_noise, many_small
SETTINGS = {flaw.__name__: partial(compare, flaw, 0.0) for flaw in FLAWS}
SETTINGS |= {f"{flaw.__name__}_ar": partial(compare, flaw, 0.8) for flaw in (right, curved)}

if __name__ == "__main__":
    run_study(__doc__, "wrong_model", SETTINGS, 30)
