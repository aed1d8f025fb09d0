"""What long runs of a reference found, so that the tests need not repeat them.

`python -m tests.sampling.make_reference` makes `reference.json` again. That is needed only if the
model or a test's data change.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose

from tests.oracles import MAX_Z

PATH = Path(__file__).with_name("reference.json")
MIN_ESS = 100  # below this, a comparison could hardly fail


@cache
def stored(case):
    return {name: np.array(each) for name, each in json.loads(PATH.read_text())[case].items()}


def moments(draws, center=None):
    """Of each quantity's mean, and of its mean distance from the centre: the values, and their
    Monte Carlo errors. The draws are (quantity, chain, draw)."""
    center = np.median(draws, axis=(1, 2)) if center is None else center
    statistics = np.concatenate([draws, np.abs(draws - center[:, None, None])])
    ess = array_stats.ess(statistics, chain_axis=1, draw_axis=2, method="mean")
    assert ess.min() > MIN_ESS
    errors = statistics.std((1, 2)) / np.sqrt(ess)
    return {"center": center, "means": statistics.mean((1, 2)), "errors": errors}


def worst_z(draws, expected):
    """Against the `moments` of other draws."""
    found = moments(draws, expected["center"])
    errors = np.hypot(found["errors"], expected["errors"])
    return np.abs((found["means"] - expected["means"]) / errors).max()


def tolerance(fit, expected):
    """Of a difference of means, in posterior sds."""
    return MAX_Z * (1 / fit.diagnostics.min_ess + 1 / expected["min_ess"]) ** 0.5


def summary(name, draws):
    """Of draws along the first axis. Their percentiles stand in for them."""
    percentiles = np.quantile(draws, (np.arange(100) + 0.5) / 100, axis=0, method="inverted_cdf")
    return {f"{name} mean": draws.mean(0), f"{name} sd": draws.std(0), name: percentiles}


def assert_mean(found, expected, name, error):
    assert_allclose((found - expected[f"{name} mean"]) / expected[f"{name} sd"], 0, atol=error)


def assert_interval(table, percentiles, error, prefix=""):
    """Of 80%. The values may be whole numbers."""
    for bound, tail in (("lower", 0.1), ("upper", 0.9)):
        end = table[prefix + bound].to_numpy()
        assert ((percentiles < end).mean(0) < tail + 0.3 * error).all()
        assert ((percentiles <= end).mean(0) > tail - 0.3 * error).all()


def left_out(log_densities):
    """Leave-one-out by plain reweighting of (draw, row)."""
    weights = np.exp(-log_densities)
    return {"elpd": -np.log(weights.mean(0)), "spread": weights.std(0) / weights.mean(0)}


def assert_leave_one_out(fit, expected):
    """Returns the rows that count. At the others plain reweighting is no oracle, or the fit warns
    of its own weights."""
    loo = fit.loo()
    tame = (expected["spread"] < 1) & (loo.pareto_k.values <= loo.good_k)
    assert tame.mean() > 1 / 3
    difference = (loo.elpd_i.values - expected["elpd"]) / expected["spread"]
    assert_allclose(difference[tame], 0, atol=tolerance(fit, expected))
    return tame
