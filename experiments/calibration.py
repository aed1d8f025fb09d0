"""Are the posteriors right? Simulation-based calibration, and coverage at a fixed truth.

With the truth drawn from the prior, its rank among a right sampler's draws is uniform (Talts et
al., 2018). The priors are written out here, so that they share no code with the library.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from replicates import Scores, fit, means, run_study, short_fit
from scipy import special, stats  # a ufunc imported into __main__ would not unpickle in a worker

import kit
from kit._engines.base import Warmup
from kit._engines.horseshoe import surrogate_tuning

N, D = 30, 100  # the head holds at most 32 of the scales
RANKS = 20  # the truth among 19 draws
THINNING = {"gaussian": 25, "binomial": 12}  # sweeps between them; too few would fail the test
BINS = 10
EXPECTED = 5


def gaussian_prior(rng: np.random.Generator) -> tuple[dict[str, float], np.ndarray]:
    """The default horseshoe's global scales, and s. It fades σ out below 0.001."""
    sigma = abs(rng.normal())
    while rng.random() > np.exp(-((1e-3 / sigma) ** 2)):
        sigma = abs(rng.normal())
    tau1 = EXPECTED / (D - EXPECTED) / N**0.5 * abs(rng.standard_cauchy())
    scales = {"sigma": sigma, "tau1": tau1, "tau2": tau1**2 * abs(rng.standard_cauchy())}
    return scales, tau1 * np.abs(rng.standard_cauchy(D))


def binomial_prior(rng: np.random.Generator) -> tuple[dict[str, float], np.ndarray]:
    """The regularised horseshoe's, for a y of which half are events. It fades τ₁ out."""
    ceiling, tau1 = 2 / stats.halfcauchy.isf(N / 2 / 5 / D), np.inf
    while rng.random() >= np.exp(-((tau1 / ceiling) ** 2)):
        tau1 = EXPECTED / (D - EXPECTED) / (N / 4) ** 0.5 * abs(rng.standard_cauchy())
    slab, xi = np.sqrt(16 / rng.gamma(4, size=2))
    s = tau1 * np.abs(rng.standard_cauchy(D))
    return {"tau1": tau1, "tau2": tau1**2 * xi / slab**2}, s / np.hypot(1, s / slab)


def from_prior(rng: np.random.Generator, X: np.ndarray, family: str) -> tuple:
    """The global scales, the main effects, the pairs' effects (above the diagonal), and y.

    A binomial prior depends on the number of events, so only data sets with N/2 are kept. A choice
    that looks at y alone leaves the ranks uniform.
    """
    while True:
        scales, s = (gaussian_prior if family == "gaussian" else binomial_prior)(rng)
        sigma, rho = scales.get("sigma", 1.0), scales["tau2"] / scales["tau1"] ** 2
        mains = sigma * s * rng.standard_normal(D)
        pairs = np.triu(sigma * rho * np.outer(s, s) * rng.standard_normal((D, D)), 1)
        eta = rng.normal(0, 10) + X @ mains + ((X @ pairs) * X).sum(1)
        if family == "gaussian":
            return scales, mains, pairs, rng.normal(eta, sigma)
        if (y := rng.random(N) < special.expit(eta)).sum() == N // 2:
            return scales, mains, pairs, y


def ranks(family: str, rng: np.random.Generator, quick: bool) -> Scores:
    X, thinning = rng.standard_normal((N, D)), 1 if quick else THINNING[family]
    truth, mains, pairs, y = from_prior(rng, X, family)
    # Most terms stay at their prior. Those that match y best are the harder test.
    centred = y - y.mean()
    main = np.abs(centred @ X).argmax()
    a, b = np.unravel_index(np.triu(np.abs(X.T * centred @ X), 1).argmax(), (D, D))
    terms = {
        "first main effect": ("x0", mains[0]),
        "best main effect": (f"x{main}", mains[main]),
        "first pair": (("x0", "x1"), pairs[0, 1]),
        "best pair": ((f"x{a}", f"x{b}"), pairs[a, b]),
    }
    chain = {"chains": 1, "draws": (RANKS - 1) * thinning} | ({"warmup": 20} if quick else {})
    fitted = fit(X, y, rng, family=family, standardize=False, **chain)
    posterior = fitted.to_datatree([term for term, _ in terms.values()])["posterior"]
    draws = {name: posterior[name][0] for name in truth}
    draws |= dict(zip(terms, posterior["effect"][0].T, strict=True))
    truth |= {name: value for name, (_, value) in terms.items()}
    below = {name: draws[name][thinning - 1 :: thinning] < truth[name] for name in truth}
    return {"rank": {name: each.sum().item() for name, each in below.items()}}


def coarse_ranks(is_checked: bool, rng: np.random.Generator, quick: bool) -> Scores:
    """With a surrogate so coarse that the ranks are uniform only if the exact step is made."""
    coarse = patch.multiple(surrogate_tuning, LEAST_SIZE=3.0, LEAST_MEMBERS=4, MOST_MEMBERS=4)
    with coarse, patch.object(Warmup, "is_led", Warmup.is_led if is_checked else True):
        return ranks("gaussian", rng, quick)


def coverage(rng: np.random.Generator, quick: bool) -> Scores:
    """The talk's signal at 200 rows and 100 features."""
    X, y, truth = kit.datasets.simulate(400, D, seed=int(rng.integers(2**31)))
    fitted = short_fit(X[:200], y[:200], rng, quick)
    # A main effect is the slope at the training means, where the pair adds to those of x0 and x1.
    effects = truth["effect"].to_numpy() + np.append(X[:200, [1, 0]].mean(0), np.zeros(4))
    mains = fitted.main_effects(truth["feature_a"][:5], level=0.95)
    found = pd.concat([mains, fitted.interactions([("x0", "x1")], level=0.95)])
    new = fitted.predict(X[200:])
    scores = {
        "strong effects": np.mean((found["lower"] <= effects) & (effects <= found["upper"])),
        "new observations": np.mean((new["obs_lower"] <= y[200:]) & (y[200:] <= new["obs_upper"])),
    }
    return {"share": scores}


def with_uniformity(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the p-value of a χ² test that the ranks are uniform."""

    def p_value(values: pd.Series) -> float:
        return stats.chisquare(np.histogram(values, BINS, (0, RANKS))[0]).pvalue

    table = means(rows)
    table["uniform_p"] = (
        rows.query("method == 'rank'").groupby(table.index.names)["value"].agg(p_value)
    )
    return table


SETTINGS = {family: partial(ranks, family) for family in THINNING}
SETTINGS |= {"coarse": partial(coarse_ranks, True), "unchecked": partial(coarse_ranks, False)}
SETTINGS["coverage"] = coverage

if __name__ == "__main__":
    run_study(__doc__, "calibration", SETTINGS, 300, with_uniformity)
