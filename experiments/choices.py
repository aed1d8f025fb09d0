"""What kit and its peers select from one data set, and what they predict for new rows."""

import itertools
import json
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

import kit

Term = tuple[int, ...]  # one column's number, or two


class Choice(NamedTuple):
    terms: set[Term]
    predicted: np.ndarray


def of_kit(fit: kit.Fit, new: np.ndarray, truth: Collection[Term] = ()) -> Choice:
    """Of a fit to an array. A finding counts as a term of the `truth` that its members hold, or
    else as the term of its leads."""
    terms = set()
    for members in fit.findings().query("selected")["members"]:
        sides = [[int(name.removeprefix("x")) for name in side] for side in members]
        held = [tuple(sorted(each)) for each in itertools.product(*sides)]
        terms.add(next((each for each in held if each in truth), held[0]))
    return Choice(terms, fit.predict(new)["mean"].to_numpy())


def of_lassos(X: np.ndarray, y: np.ndarray, new: np.ndarray, *kinds: str) -> dict[str, Choice]:
    with tempfile.TemporaryDirectory() as folder:
        data, result = Path(folder, "data.npz"), Path(folder, "result.json")
        np.savez(data, X=X, y=y, new=new)
        script = Path(__file__).with_name("lassos.py")
        command = ["uv", "run", "--quiet", "--script", script, data, result, *kinds]
        subprocess.run(command, check=True)
        return {
            name: Choice(set(map(tuple, found["terms"])), np.array(found["predicted"]))
            for name, found in json.loads(result.read_text()).items()
        }


def of_forward_selection(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> Choice:
    """Least squares, adding the best of all terms while it passes a t test at 5%, with Bonferroni's
    correction for the number of terms."""
    X, new, (n, d) = X - X.mean(0), new - X.mean(0), X.shape
    padded, terms = np.column_stack([X, np.ones(n)]), []  # the last column makes a main effect
    is_term = np.triu(np.ones((d, d + 1), bool), 1)
    basis = np.full((1, n), n**-0.5)
    norms = (X**2).T @ padded**2 - ((X.T * basis[0]) @ padded) ** 2
    while True:
        residual = y - y @ basis.T @ basis
        explained = ((X.T * residual) @ padded) ** 2 / norms.clip(min=1e-6) * is_term
        a, b = np.unravel_index(explained.argmax(), explained.shape)
        freedom = n - len(basis) - 1
        t = np.sqrt(explained[a, b] / (residual @ residual - explained[a, b]) * freedom)
        if 2 * stdtr(freedom, -t) > 0.05 / is_term.sum():
            break
        terms.append((int(a), int(b))[: 1 + (b < d)])
        column = X[:, a] * padded[:, b]
        column -= column @ basis.T @ basis
        basis = np.vstack([basis, column / np.linalg.norm(column)])
        norms -= ((X.T * basis[-1]) @ padded) ** 2

    def design(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([rows[:, list(term)].prod(1) for term in [(), *terms]])

    return Choice(set(terms), design(new) @ np.linalg.lstsq(design(X), y)[0])


class Susie(NamedTuple):
    terms: list[Term]
    probabilities: np.ndarray
    predicted: np.ndarray
    seconds: float


def run_susie(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> Susie:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "y": y, "new": new}.items():
            np.savetxt(Path(folder, f"{name}.csv"), values, delimiter=",")
        subprocess.run(["Rscript", Path(__file__).with_name("susie.R"), folder], check=True)
        table, predicted, seconds = (
            np.loadtxt(Path(folder, f"{name}.csv"), delimiter=",")
            for name in ("terms", "predicted", "seconds")
        )
    terms = [tuple(int(at) for at in row if at >= 0) for row in table[:, :2]]
    return Susie(terms, table[:, 2], predicted, float(seconds))


def of_susie(X: np.ndarray, y: np.ndarray, new: np.ndarray, fdr: float) -> Choice:
    """Selected as kit does: the longest lists of main effects and of pairs that keep to `fdr`."""
    found, selected = run_susie(X, y, new), set()
    p_false = pd.Series(1 - found.probabilities).sort_values()
    for _, own in p_false.groupby(lambda at: len(found.terms[at])):
        selected |= {
            found.terms[at] for at in own.index[(own.expanding().mean() <= fdr) & (own < 0.5)]
        }
    return Choice(selected, found.predicted)
