"""How often is a selection false, and how much is found, beside other methods?

Each data set has 200 rows, unit noise, five main effects and two pairs, all of one size. Every
method sees the same data sets. `--methods` takes any of horseshoe, spike_and_slab, lassos, forward
and susie, and each has files of its own. The lassos need uv, and SuSiE needs `Rscript` with susieR.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import choices
import numpy as np
import pandas as pd
from choices import Choice, Term
from replicates import RESULTS, Scores, fit, means, run_study, short_fit

import kit

N, HELD_OUT = 200, 500
FDR, USABLE_FDR = 0.05, 0.2
DRAWS = 600  # of the one chain under spike and slab
MAX_EXPLICIT_FEATURES = 100  # for the peer that needs a column for every pair
MAINS = [(0,), (10,), (20,), (30,), (40,)]  # far enough apart to correlate little
# By how many of a pair's features have a main effect: both, one or none.
HEREDITY = {
    "strong": [(0, 10), (20, 30)],
    "weak": [(0, 50), (20, 60)],
    "none": [(50, 60), (70, 80)],
}
CORRELATIONS = {"independent": 0.0, "ar": 0.8}
SIGNALS = {"loud": 1.0, "faint": 0.35}  # |z| is about 14 and 5 when the true terms alone are fitted


class Setting(NamedTuple):
    d: int
    correlation: float
    truth: list[Term]
    size: float


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    new: np.ndarray
    truth: list[Term]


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


def of_horseshoe(data: Data, rng: np.random.Generator, quick: bool) -> dict[str, Choice]:
    return {
        "horseshoe": choices.of_kit(short_fit(data.X, data.y, rng, quick), data.new, data.truth)
    }


def of_spike_and_slab(data: Data, rng: np.random.Generator, quick: bool) -> dict[str, Choice]:
    fitted = fit(
        data.X, data.y, rng, prior=kit.SpikeAndSlab(), chains=1, draws=10 if quick else DRAWS
    )
    return {"spike and slab": choices.of_kit(fitted, data.new, data.truth)}


METHODS: dict[str, Callable[[Data, np.random.Generator, bool], dict[str, Choice]]] = {
    "horseshoe": of_horseshoe,
    "spike_and_slab": of_spike_and_slab,
    "lassos": lambda data, rng, quick: choices.of_lassos(*data[:3]),
    "forward": lambda data, rng, quick: {
        "forward selection": choices.of_forward_selection(*data[:3])
    },
    "susie": lambda data, rng, quick: {"SuSiE, fdr": choices.of_susie(*data[:3], FDR)},
}


def compare(methods: str, setting: Setting, rng: np.random.Generator, quick: bool) -> Scores:
    shape, seed = (N + HELD_OUT, 81 if quick else setting.d), int(rng.integers(2**31))
    X, y, _ = kit.datasets.simulate(
        *shape, mains=0, pairs=(), correlation=setting.correlation, seed=seed
    )
    for term in setting.truth:
        y += setting.size * rng.choice([-1, 1]) * (X[:, term] - X[:N, term].mean(0)).prod(1)
    found = METHODS[methods](Data(X[:N], y[:N], X[N:], setting.truth), rng, quick)
    return {name: scores(choice, set(setting.truth), y[N:]) for name, choice in found.items()}


def with_pools(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds, for each D, the means over both kinds of features, and over all data with a signal."""
    both = rows.assign(setting=rows["setting"].str.replace("_(independent|ar)", "", regex=True))
    signal = both[~both["setting"].str.endswith("noise")]
    signal = signal.assign(setting=signal["setting"].str.replace("_.*", "_signal", regex=True))
    return means(pd.concat([rows, both, signal]))


def wins(folder: Path) -> pd.Series:
    """In how many settings each method has the best F1 for pairs, alone or with others, among those
    whose false discovery rate there is under `USABLE_FDR`."""
    paths = (folder / f"selection_{methods}.csv" for methods in METHODS)
    table = pd.concat(pd.read_csv(path) for path in paths if path.exists())
    table = table[table["setting"].isin(SETTINGS)]
    table = table.pivot(index=["setting", "method"], columns="measure", values="mean")
    f1 = table["F1 for pairs"][table["false discovery rate"] < USABLE_FDR].dropna()
    behind = f1.groupby("setting").transform("max") - f1
    return (behind < 1e-4).groupby("method").sum()  # the files keep five digits


SETTINGS = {}
for d, (features, correlation) in itertools.product((100, 1_000), CORRELATIONS.items()):
    SETTINGS[f"d{d}_{features}_noise"] = Setting(d, correlation, [], 0.0)
    for (heredity, pairs), (signal, size) in itertools.product(HEREDITY.items(), SIGNALS.items()):
        name = f"d{d}_{features}_{heredity}_{signal}"
        SETTINGS[name] = Setting(d, correlation, MAINS + pairs, size)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--out", type=Path, default=RESULTS)
    chosen, others = parser.parse_known_args()
    for methods in chosen.methods:
        replicates = {
            name: partial(compare, methods, setting)
            for name, setting in SETTINGS.items()
            if methods != "susie" or setting.d <= MAX_EXPLICIT_FEATURES
        }
        run_study(
            __doc__,
            f"selection_{methods}",
            replicates,
            20,
            with_pools,
            [*others, "--out", str(chosen.out)],
        )
    if "--quick" not in others:
        print(wins(chosen.out).to_string())
