# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["adelie==1.1.52"]
# ///
"""Three lassos for pairs, each tuned by its own five-fold cross-validation.

adelie needs NumPy 1, so this runs in an environment of its own: choices.py calls it with uv.
It reads the arrays X, y and new from an .npz file, and writes JSON: for each method, the selected
main effects and pairs by column number, and its predictions at `new`. Any further arguments name
the lassos to run.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import adelie as ad
import numpy as np

PENALTIES = np.geomspace(1, 0.01, 32)  # as shares of the smallest that selects nothing
FOLDS = 5
PAIRS_A_ROUND, STEPS_A_ROUND = 250, 8
MAIN = -1  # as a term's second column; it picks a column of ones


class Solution(NamedTuple):
    terms: np.ndarray  # two column numbers each
    coefficients: np.ndarray
    intercept: float

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.intercept + columns(X, self.terms) @ self.coefficients


class Lasso(NamedTuple):
    """The hierarchical one is Lim and Hastie's glinternet: a group for each feature, and the group
    (x_a, x_b, x_a·x_b) for each pair."""

    allowed: np.ndarray  # a mask of the pairs, above the diagonal
    hierarchical: bool = False

    def slopes(self, X: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """A pair stays at zero while the penalty is above its slope."""
        slopes = (X.T * (residual / len(X)) @ X) ** 2
        if self.hierarchical:
            mains = (residual @ X / len(X)) ** 2
            slopes = (slopes + mains + mains[:, None]) / 3
        return np.sqrt(slopes) * self.allowed

    def path(self, X: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> list[Solution]:
        """Solves with a growing set of pairs, until no pair outside it would enter. That is the
        solution with all pairs, in a small part of the time and memory."""
        solved: list[Solution] = []
        outside, slopes = self.allowed.copy(), self.slopes(X, y - y.mean())
        while len(solved) < len(penalties):
            count = min(PAIRS_A_ROUND, slopes.size)
            outside.flat[np.argpartition(slopes * outside, -count, axis=None)[-count:]] = False
            pairs = np.argwhere(self.allowed & ~outside)
            reach = penalties[: len(solved) + STEPS_A_ROUND]
            for solution in self.solve(X, y, pairs, reach)[len(solved) :]:
                slopes = self.slopes(X, y - solution.predict(X))
                if (slopes * outside).max() > penalties[len(solved)]:
                    break
                solved.append(solution)
        return solved

    def solve(
        self, X: np.ndarray, y: np.ndarray, pairs: np.ndarray, penalties: np.ndarray
    ) -> list[Solution]:
        d, size = X.shape[1], 3 if self.hierarchical else 1
        if self.hierarchical:
            (a, b), main = pairs.T, np.full(len(pairs), MAIN)
            pairs = np.column_stack([a, main, b, main, a, b]).reshape(-1, 2)
        terms = np.vstack([np.column_stack([np.arange(d), np.full(d, MAIN)]), pairs])
        found = ad.grpnet(
            columns(X, terms),
            ad.glm.gaussian(y),
            groups=np.append(np.arange(d), np.arange(d, len(terms), size)),
            lmda_path=penalties,
            early_exit=False,
            progress_bar=False,
            tol=1e-6,
        )
        if len(found.lmdas) < len(penalties):
            raise RuntimeError(f"adelie stopped early: {found.error}")
        # At the largest penalty, one coefficient is zero only up to rounding.
        return [
            Solution(terms[np.abs(each) > 1e-10], each[np.abs(each) > 1e-10], intercept)
            for each, intercept in zip(found.betas.toarray(), found.intercepts, strict=True)
        ]

    def tuned(self, X: np.ndarray, y: np.ndarray) -> dict[str, Solution]:
        """At the best penalty, and by the one-standard-error rule."""
        centred, errors = y - y.mean(), []
        largest = max(self.slopes(X, centred).max(), np.abs(centred @ X).max() / len(y))
        fold = np.random.default_rng(0).permutation(len(y)) % FOLDS
        for out in fold == np.arange(FOLDS)[:, None]:
            path = self.path(X[~out], y[~out], largest * PENALTIES)
            errors.append([np.mean((y[out] - each.predict(X[out])) ** 2) for each in path])
        mean, error = np.mean(errors, 0), np.std(errors, 0, ddof=1) / FOLDS**0.5
        best = mean.argmin()
        path = self.path(X, y, largest * PENALTIES[: best + 1])
        return {"best": path[best], "1 se": path[np.argmax(mean <= mean[best] + error[best])]}


def columns(X: np.ndarray, terms: np.ndarray) -> np.ndarray:
    padded = np.vstack([X.T, np.ones(len(X))])
    return (padded[terms[:, 0]] * padded[terms[:, 1]]).T


def fits(X: np.ndarray, y: np.ndarray, kinds: tuple[str, ...]) -> Iterator[tuple[str, Solution]]:
    every = np.triu(np.ones((X.shape[1],) * 2, bool), 1)
    # As it is usually run: the first stage sees all rows, so the second is tuned optimistically.
    kept = np.isin(np.arange(X.shape[1]), Lasso(every & False).tuned(X, y)["best"].terms[:, 0])
    for name, lasso in {
        "all-pairs": Lasso(every),
        "two-stage": Lasso(every & kept & kept[:, None]),
        "hierarchical": Lasso(every, hierarchical=True),
    }.items():
        if kinds and name not in kinds:
            continue
        for rule, solution in lasso.tuned(X, y).items():
            yield f"{name} lasso, {rule}", solution


def main(source: str, destination: str, *kinds: str) -> None:
    data, results = np.load(source), {}
    center, spread = data["X"].mean(0), data["X"].std(0)
    X, new = (np.asfortranarray((data[name] - center) / spread) for name in ("X", "new"))
    for name, solution in fits(X, data["y"], kinds):
        results[name] = {
            "terms": [[at for at in term if at != MAIN] for term in solution.terms.tolist()],
            "predicted": solution.predict(new).tolist(),
        }
    Path(destination).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
