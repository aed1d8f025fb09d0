"""Does a plain call with `sampling_weights=` recover a population from an informative sample?

The population has ten features, of which four have main effects, and two pairs. The chance of being
sampled varies tenfold: it grows with y, with a feature that has no effect, and with their product,
so that an unweighted fit has biased effects and false findings. In `case_control` it depends only
on a rare y. In `clusters`, whole clusters of five rows are sampled, by their shared effect, and
half of the features are the clusters' own. The rows are sorted by their weights, as a survey's
often are by stratum.

Each fit is one short chain, with all other options at their defaults but for a named prior. The
bias is that of the six real effects, in the direction of each and as a share of its size.
"""

from functools import partial

import numpy as np
import pandas as pd
from case import frame
from replicates import Scores, run_study, short_fit
from scipy import special  # a bare ufunc of this script could not be sent to a worker

import kit

FEATURES, POOL = 10, 100_000
MAINS = {"x0": 0.8, "x1": -0.7, "x2": 0.6, "x3": 0.6}
PAIRS = {("x0", "x1"): 0.6, ("x2", "x3"): -0.6}
ROWS = {"gaussian": 600, "binary": 800, "case_control": 800, "count": 600, "survival": 800}
ROWS["clusters"], CLUSTER = 1_000, 5
SIZES = {"count": 0.4}  # of the effects
FOLLOW_UP = 0.2


def survey(kind: str, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, dict]:
    X, options = frame(rng.normal(size=(POOL, FEATURES))), {}
    if kind == "clusters":
        cluster = np.arange(POOL) // CLUSTER
        X.iloc[:, ::2], shared = X.to_numpy()[cluster, ::2], rng.normal(size=POOL)[cluster]
    eta = sum(size * X[name] for name, size in MAINS.items())
    eta += sum(size * X[a] * X[b] for (a, b), size in PAIRS.items())
    eta = SIZES.get(kind, 1.0) * eta.to_numpy()
    if kind == "gaussian":
        y = eta + rng.normal(size=POOL)
    elif kind == "clusters":
        y = eta + shared + rng.normal(size=POOL)
    elif kind == "count":
        y = rng.poisson(np.exp(eta))
    elif kind == "survival":
        y = (rng.exponential(size=POOL) / np.exp(eta)).clip(max=FOLLOW_UP)
    else:
        y = 1.0 * (rng.random(POOL) < special.expit(eta - (1 if kind == "binary" else 4)))
    z = 1.0 * (y < FOLLOW_UP) if kind == "survival" else shared if kind == "clusters" else y
    z, other = (z - z.mean()) / z.std(), X["x4"].to_numpy()
    chance = 0.1 + 0.9 * special.expit(1.5 * z + 0.5 * other + 0.7 * z * other - 1)
    if kind == "case_control":
        chance = np.where(y, 1.0, y.mean())
    luck = rng.random(POOL)
    if kind == "clusters":
        luck, X = luck[cluster], X.assign(cluster=cluster)
        options = {"random": "cluster"}
    rows = np.flatnonzero(luck < chance)[: ROWS[kind]]
    rows = rows[np.argsort(chance[rows], kind="stable")]
    if kind == "survival":
        options = {"family": "survival", "censored": y[rows] == FOLLOW_UP}
    return X.iloc[rows], y[rows], options | {"sampling_weights": 1 / chance[rows]}


def score(kind: str, rng: np.random.Generator, quick: bool, method: str) -> Scores:
    X, y, options = survey(kind, rng)
    if method == "unweighted":
        del options["sampling_weights"]
    if method != "default" and not quick:
        options["prior"] = kit.SpikeAndSlab()
    fit = short_fit(X, y, rng, quick, adapt=True, **options)

    effects = dict(MAINS)  # at the other features' centres
    for (a, b), size in PAIRS.items():
        effects[a] += size * fit.centers[b]
        effects[b] += size * fit.centers[a]
    truth = SIZES.get(kind, 1.0) * np.array([*effects.values(), *PAIRS.values()])
    mains = fit.main_effects(level=0.95).set_index("feature").loc[list(MAINS)]
    pairs = fit.interactions(list(PAIRS), level=0.95).set_index(["feature_a", "feature_b"])
    found = pd.concat([mains, pairs.loc[list(PAIRS)]])
    selected = {frozenset(each) for each in fit.findings().query("selected")["features"]}
    real = {*map(frozenset, PAIRS), *(frozenset([name]) for name in MAINS)}
    cures = ("curves", "noise", "random")
    scores = {
        "relative bias": np.mean(found["mean"] / truth - 1),
        "coverage": np.mean((found["lower"] <= truth) & (truth <= found["upper"])),
        "false discovery rate": len(selected - real) / max(len(selected), 1),
        "power": len(selected & real) / len(real),
        "a needless cure": any(fit.options[name] for name in cures if name not in options),
    }
    return {method: scores}


if __name__ == "__main__":
    settings = {kind: partial(score, kind) for kind in ROWS}
    run_study(__doc__, "survey", settings, 200, methods=("default", "spike_and_slab", "unweighted"))
