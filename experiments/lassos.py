# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["adelie==1.1.52"]
# ///
"""Three lassos for pairs, each tuned by its own five-fold cross-validation.

adelie needs NumPy 1, so this runs in an environment of its own: choices.py calls it with uv.
It reads the arrays X, y and new from an .npz file, and writes JSON: for each method, the selected
main effects and pairs by column number, and its predictions at `new`.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import adelie as ad
import numpy as np

PATH = {"min_ratio": 0.005, "lmda_path_size": 40, "n_folds": 5, "seed": 0}
QUIET = {"progress_bar": False, "tol": 1e-6}
MAIN = -1  # as a term's second column; it picks a column of ones

Tuned = Iterator[tuple[str, np.ndarray, float]]


def tuned(matrix: Any, y: np.ndarray, **options: Any) -> Tuned:
    """The coefficients and intercept at the best penalty, and by the one-standard-error rule."""
    glm = ad.glm.gaussian(y)
    tried = ad.cv_grpnet(matrix, glm, **PATH, **QUIET, **options)
    best, losses = tried.best_idx, tried.avg_losses
    # adelie's loss leaves out y²/2, which differs between its folds.
    folds = np.array_split(np.random.RandomState(PATH["seed"]).permutation(len(y)), PATH["n_folds"])
    at_best = tried.losses[:, best] + [np.mean(y[fold] ** 2) / 2 for fold in folds]
    error = at_best.std(ddof=1) / len(folds) ** 0.5
    sparser = np.flatnonzero(losses <= losses[best] + error)[0]
    path = ad.grpnet(
        matrix, glm, lmda_path=tried.lmdas[: best + 1], early_exit=False, **QUIET, **options
    )
    for rule, at in (("best", best), ("1 se", sparser)):
        yield rule, path.betas[at].toarray().ravel(), path.intercepts[at]


def columns(X: np.ndarray, terms: np.ndarray) -> np.ndarray:
    padded = np.vstack([X.T, np.ones(len(X))])
    result = padded[terms[:, 0]]
    result *= padded[terms[:, 1]]
    return result.T


def mains_and_pairs(d: int, among: np.ndarray) -> np.ndarray:
    pairs = among[np.transpose(np.triu_indices(len(among), 1))]
    return np.vstack([np.column_stack([np.arange(d), np.full(d, MAIN)]), pairs])


def fits(X: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray, float]]:
    """Each method's name, terms, coefficients and intercept."""
    d = X.shape[1]
    every = mains_and_pairs(d, np.arange(d))
    for rule, *found in tuned(columns(X, every), y):
        yield f"all-pairs lasso, {rule}", every, *found

    # As it is usually run: the first stage sees all rows, so the second is tuned optimistically.
    _, first_stage, _ = next(tuned(X, y))
    kept = mains_and_pairs(d, np.flatnonzero(first_stage))
    for rule, *found in tuned(columns(X, kept), y):
        yield f"two-stage lasso, {rule}", kept, *found

    # Lim and Hastie's glinternet: a group for each feature, and (x_a, x_b, x_a·x_b) for each pair.
    products = ad.matrix.interaction(X, dict.fromkeys(range(d)))
    matrix = ad.matrix.concatenate([ad.matrix.dense(X), products], axis=1)
    pairs = every[d:]
    sizes = np.append(np.ones(d, int), np.full(len(pairs), 3))
    for rule, weights, intercept in tuned(matrix, y, groups=np.cumsum(sizes) - sizes):
        grouped = weights[d:].reshape(-1, 3)
        mains = weights[:d] + np.bincount(pairs.ravel(), grouped[:, :2].ravel(), d)
        yield f"hierarchical lasso, {rule}", every, np.append(mains, grouped[:, 2]), intercept


def main(source: str, destination: str) -> None:
    data, results = np.load(source), {}
    center, spread = data["X"].mean(0), data["X"].std(0)
    X, new = (np.asfortranarray((data[name] - center) / spread) for name in ("X", "new"))
    for name, terms, coefficients, intercept in fits(X, data["y"]):
        is_in = np.abs(coefficients) > 1e-10  # at the largest penalty, one is zero up to rounding
        terms, coefficients = terms[is_in], coefficients[is_in]
        results[name] = {
            "terms": [[at for at in term if at != MAIN] for term in terms.tolist()],
            "predicted": (intercept + columns(new, terms) @ coefficients).tolist(),
        }
    Path(destination).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
