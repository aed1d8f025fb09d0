"""How often is a selection false, and how much is found, beside three lassos? Needs uv.

Each data set has 200 rows, unit noise, five main effects and two pairs, all of one size.
"""

import itertools
from functools import partial

import choices
import numpy as np
import pandas as pd
from choices import Choice, Term
from replicates import Scores, means, run_study, short_fit

import kit

N, HELD_OUT = 200, 500
LENIENT_LFSR = 0.05  # ten times the default
MAINS = [(0,), (10,), (20,), (30,), (40,)]  # far enough apart to correlate little
# By how many of a pair's features have a main effect: both, one or none.
HEREDITY = {
    "strong": [(0, 10), (20, 30)],
    "weak": [(0, 50), (20, 60)],
    "none": [(50, 60), (70, 80)],
}
CORRELATIONS = {"independent": 0.0, "ar": 0.8}
SIGNALS = {"loud": 1.0, "faint": 0.35}  # |z| is about 14 and 5 when the true terms alone are fitted


def scores(choice: Choice, truth: set[Term], observed: np.ndarray) -> dict[str, float]:
    result = {
        "false discovery rate": len(choice.terms - truth) / max(len(choice.terms), 1),
        "anything selected": bool(choice.terms),
        "held-out MSE": np.mean((observed - choice.predicted) ** 2),
    }
    for kind, length in (("main effects", 1), ("pairs", 2)):
        found, true = ({t for t in terms if len(t) == length} for terms in (choice.terms, truth))
        result[f"false discovery rate for {kind}"] = len(found - true) / max(len(found), 1)
        if true:
            result[f"power for {kind}"] = len(found & true) / len(true)
            result[f"F1 for {kind}"] = 2 * len(found & true) / (len(found) + len(true))
    return result


def compare(
    d: int,
    correlation: float,
    truth: list[Term],
    size: float,
    rng: np.random.Generator,
    quick: bool,
) -> Scores:
    shape, seed = (N + HELD_OUT, 81 if quick else d), int(rng.integers(2**31))
    X, y, _ = kit.datasets.simulate(*shape, mains=0, pairs=(), correlation=correlation, seed=seed)
    for term in truth:
        y += size * rng.choice([-1, 1]) * (X[:, term] - X[:N, term].mean(0)).prod(1)
    fitted = short_fit(X[:N], y[:N], rng, quick)
    default = choices.of_kit(fitted, X[N:])
    lenient = default._replace(terms=choices.selected_terms(fitted, max_lfsr=LENIENT_LFSR))
    found = {"kit": default, "kit, lenient": lenient} | choices.of_lassos(X[:N], y[:N], X[N:])
    return {name: scores(choice, set(truth), y[N:]) for name, choice in found.items()}


def with_pools(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds, for each D, the means over both kinds of features, and over all data with a signal."""
    both = rows.assign(setting=rows["setting"].str.replace("_(independent|ar)", "", regex=True))
    signal = both[~both["setting"].str.endswith("noise")]
    signal = signal.assign(setting=signal["setting"].str.replace("_.*", "_signal", regex=True))
    return means(pd.concat([rows, both, signal]))


SETTINGS = {}
for d, (features, correlation) in itertools.product((100, 1_000), CORRELATIONS.items()):
    SETTINGS[f"d{d}_{features}_noise"] = partial(compare, d, correlation, [], 0.0)
    for (heredity, pairs), (signal, size) in itertools.product(HEREDITY.items(), SIGNALS.items()):
        name = f"d{d}_{features}_{heredity}_{signal}"
        SETTINGS[name] = partial(compare, d, correlation, MAINS + pairs, size)

if __name__ == "__main__":
    run_study(__doc__, "selection", SETTINGS, 20, with_pools)
