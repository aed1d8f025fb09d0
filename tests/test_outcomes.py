"""What a fit of a binary, count or heavy-tailed response shows. `method="map"` keeps it quick."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kit
from kit._model.families import FAMILIES

N, D = 2_000, 5
QUICK = {"method": "map", "progress": False}


@cache
def simulated(family):
    X, y, truth = kit.datasets.simulate(N, D, mains=3, family=family)
    return X, y, truth, kit.fit(X, y, family=family, **QUICK)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "gaussian"])
def test_the_simulated_effects_are_the_ones_estimated(family):
    _, _, truth, fit = simulated(family)
    found = pd.concat([fit.main_effects(["x0", "x1", "x2"]), fit.interactions([("x0", "x1")])])
    assert_allclose((found["mean"].values - truth["effect"]) / found["sd"].values, 0, atol=4)
    assert fit.groups()["selected"].sum() == 4
    assert not fit.diagnostics.exact and "first fit" in fit.diagnostics.problems[1]
    assert len(fit.diagnostics.problems) == 2


@pytest.mark.parametrize(
    ("family", "own"),
    [
        ("student_t", {"sigma": 1, "nu": 3, "intercept": 0}),
        ("binomial", {"intercept": 0}),
        ("poisson", {"intercept": 1}),
        ("negative_binomial", {"intercept": 1, "dispersion": 0.25}),
    ],
)
def test_the_hyperparameters_are_the_familys_own(family, own):
    table = simulated(family)[3].hyperparameters()
    found = table["mean"].drop(["tau1", "tau2", "m_eff", "slab"], errors="ignore").to_dict()
    assert found == pytest.approx(own, rel=0.2, abs=0.15)


def test_the_shares_of_a_binary_response_are_on_the_link_scale():
    _, _, truth, fit = simulated("binomial")
    parts = np.array([0, *np.add.reduceat(truth["effect"].values ** 2, [0, 3]), np.pi**2 / 3])
    shares = fit.variance_explained()
    assert (np.abs(shares["mean"] - parts / parts.sum()) < 4 * shares["sd"] + 1e-9).all()


def test_overdispersed_counts_are_pointed_out():
    X, y, _, _ = simulated("negative_binomial")
    problems = kit.fit(X, y, family="poisson", **QUICK).diagnostics.problems
    assert 'use family="negative_binomial"' in problems[-1]


def test_the_event_sets_the_sign_and_is_named_everywhere(tmp_path):
    X, y, _, plain = simulated("binomial")
    labels = pd.Series(np.where(y, "ill", "$well$"), name="state")
    arguments = {"family": "binomial", "checkpoint": tmp_path / "fit.nc", **QUICK}
    kit.fit(X, labels, event="$well$", **arguments)
    fit = kit.load(tmp_path / "fit.nc")
    assert (fit.event, plain.event, simulated("poisson")[3].event) == ("$well$", 1, None)
    assert_allclose(fit.predict(X[:5])["mean"], 1 - plain.predict(X[:5])["mean"], atol=1e-3)
    assert "log-odds that state is '$well$'" in repr(fit) and "Noise" not in repr(fit)
    assert "log-odds of state = $well$" in kit.plots.effects(fit).get_xlabel()
    accuracy = np.mean((plain.predict(X)["mean"] > 0.5) == y)
    assert f"accuracy {accuracy:.0%}" in kit.plots.predictions(fit, X, labels).get_title("left")
    plt.close("all")
    with pytest.raises(kit.InputError, match="other event="):
        kit.fit(X, labels, event="ill", **arguments)


def test_an_exposure_and_trials_scale_the_predictions():
    X, y, _, _ = simulated("poisson")
    fit = kit.fit(X, y, family="poisson", offset=np.full(N, 3.0), **QUICK)
    expected = simulated("poisson")[3].predict(X[:3])["mean"]
    assert_allclose(fit.predict(X[:3], offset=np.full(3, 4.0))["mean"], np.e * expected, rtol=1e-3)
    with pytest.raises(kit.InputError, match="trials= was given"):
        fit.predict(X[:3], offset=np.zeros(3), trials=5)
    with pytest.raises(kit.InputError, match="no link scale"):
        fit.sample_predictions(X[:3], offset=np.zeros(3), observed=True, scale="link")

    binary = simulated("binomial")[3]
    table = binary.predict(X[:3], trials=10**7)
    assert_allclose(table[["obs_lower", "obs_upper"]] / 1e7, table[["lower", "upper"]], atol=3e-3)
    counts = binary.sample_predictions(X[:3], trials=[10**7] * 3, observed=True)
    assert_allclose(counts / 1e7, binary.sample_predictions(X[:3]), atol=1e-3)


@pytest.mark.parametrize("family", ["binomial", "poisson", "student_t"])
def test_the_pair_plot_follows_the_true_surface_on_the_link_scale(family):
    _, _, truth, fit = simulated(family)
    ax = kit.plots.pair(fit, "x0", "x1")
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in ax.lines]
    levels = np.array([-0.967, 0, 0.967])  # the middles of a normal's thirds
    assert_allclose(slopes, truth["effect"][0] + truth["effect"][3] * levels, rtol=0.2, atol=0.2)
    plt.close(ax.figure)


@pytest.mark.parametrize("size", [10, 1_000])
def test_a_large_effect_of_a_few_rows_is_not_taken_for_outliers(size):
    rng, X = np.random.default_rng(0), simulated("student_t")[0][:100].copy()
    X[:, 0] = np.arange(100) < 12
    fit = kit.fit(X, size * X[:, 0] + rng.normal(size=100), family="student_t", **QUICK)
    assert fit.main_effects(["x0"])["mean"].item() == pytest.approx(size, abs=1.5)


def test_vast_counts_need_no_standardising():
    X = simulated("poisson")[0]
    y = np.random.default_rng(0).poisson(3e7 * np.exp(0.3 * X[:, 0]))
    fit = kit.fit(X, y, family="poisson", standardize=False, **QUICK)
    assert fit.main_effects(["x0"])["mean"].item() == pytest.approx(0.3, abs=1e-4)
