"""A gap gets its conditional mean, given the columns that truly predict it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import kit
from kit._data import columns, predictors
from kit._data.prepare import prepare
from kit._io import schema
from tests.posterior import cases

COVARIANCE = np.array(
    [[1, 0.7, 0.5, 0.0], [0.7, 1, 0.4, 0.5], [0.5, 0.4, 1, 0.2], [0.0, 0.5, 0.2, 1]]
)


def normal(n, seed=0):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(4), COVARIANCE, n)


def masked(X, share, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def imputing(X, **options):
    return prepare(X, cases.noise(len(X)), missing="impute", **options)


def filled(data, new=None):
    """In the user's units."""
    rows = data.problem.rows if new is None else data.new_rows(new, unseen="average").rows
    own = slice(data.encoding.feature_count)
    return rows.features[:].T * data.encoding.spreads[own] + data.encoding.centers[own]


def linked(n, d, seed=0):
    """Counts of alleles, each copy of which is its neighbour's 9 times in 10."""
    flips = np.random.default_rng(seed).random((2, n, d)) < [0.5, *[0.1] * (d - 1)]
    return (flips.cumsum(2) % 2).sum(0).astype(float)


def test_every_pattern_of_gaps_gets_the_conditional_mean_of_the_true_gaussian():
    """The last column is unrelated to the first, except given the second."""
    n, shift, scale = 20_000, np.array([5, -300, 0, 1e6]), np.array([1, 40, 1e-3, 2])
    X = masked(normal(n), 0.25)
    data = imputing(X * scale + shift)
    found = (filled(data) - shift) / scale
    for row, values in zip(X[:400], found[:400], strict=True):
        has = np.isfinite(row)
        expected = COVARIANCE[:, has] @ np.linalg.solve(COVARIANCE[np.ix_(has, has)], row[has])
        assert_allclose(values, expected, atol=8 * (1 + np.linalg.norm(row[has])) / n**0.5)
    assert_allclose(filled(data, X[:50] * scale + shift), filled(data)[:50])
    assert_allclose(data.problem.rows.features[:].mean(1), 0, atol=1e-9)
    assert_allclose(data.problem.rows.features[:].std(1), 1)


@pytest.mark.parametrize("in_training", [True, False])
def test_the_fill_is_a_ridge_regression_even_if_a_predictor_decides_the_gaps(in_training):
    X = normal(600)
    is_gap = X[:, 1] > 0.5
    gappy = np.column_stack([np.where(is_gap, np.nan, X[:, 0]), X[:, 1:]])
    seen = X[~is_gap] if in_training else X
    scaled = (X[:, 1:] - seen[:, 1:].mean(0)) / seen[:, 1:].std(0)
    model = sm.OLS(seen[:, 0] - seen[:, 0].mean(), scaled[~is_gap] if in_training else scaled)
    ridge = model.fit_regularized(alpha=3 / len(seen), L1_wt=0)
    expected = (seen[:, 0].mean() + ridge.predict(scaled)).clip(*np.sort(seen[:, 0])[[0, -1]])
    data = imputing(gappy if in_training else X, covariates="x2", pairs=kit.Between("x2", "x0"))
    assert_allclose(filled(data, gappy)[is_gap, 0], expected[is_gap], atol=1e-5)


@pytest.mark.parametrize("contrasts", ["sum", "treatment"])
def test_a_category_gets_the_shares_of_its_levels(contrasts, monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK_VALUES", 1)  # which would part its indicators
    rng, n, levels = np.random.default_rng(0), 4_000, np.array(["u", "v", "w"])
    side = rng.integers(2, size=n)
    shares = np.array([[0.7, 0.3, 0.0], [0.1, 0.3, 0.6]])[side]
    codes = (rng.random((n, 1)) > shares.cumsum(1)[:, :2]).sum(1)
    is_gap = rng.random(n) < 0.3
    frame = pd.DataFrame({"k": pd.Series(levels[codes]).mask(is_gap), "side": side})
    data = imputing(frame, contrasts=contrasts)
    found = filled(data)[:, :-1]
    if contrasts == "treatment":
        found = np.column_stack([1 - found.sum(1), found])
    assert_allclose(found.sum(1), 1)
    assert found.min() > -1e-12
    assert_allclose(found[is_gap], shares[is_gap], atol=4 * 0.5 / (0.35 * n) ** 0.5)
    likeliest = np.where(is_gap, shares.argmax(1), codes)
    assert_array_equal(data.encoding.values_in(0, data.problem.rows), likeliest)
    unseen = filled(data, frame[:1].assign(k="other"))[0]
    assert_allclose(unseen[:-1], filled(data).mean(0)[:-1])


@pytest.mark.parametrize("gappy", [5, 20_000])
@pytest.mark.parametrize("kind", ["normal", "heavy tails", "rare alleles"])
def test_chance_correlations_are_not_used(kind, gappy):
    rng, shape = np.random.default_rng(0), (100, 20_000)
    if kind == "rare alleles":
        X = rng.binomial(2, 0.05, shape).astype(float)
        X[rng.integers(100, size=shape[1]), np.arange(shape[1])] = 1
    else:
        X = rng.standard_t(2 if kind == "heavy tails" else 1e9, shape)
    X[:3, :gappy] = np.nan
    X[3, np.nanstd(X, 0) == 0] = 1
    assert not len(imputing(X, pairs=False).encoding.imputation.regressions.lines)


def test_a_curve_at_a_gap_is_its_mean_over_what_the_value_might_be():
    X = normal(4_000)[:, :2]
    is_gap = np.arange(len(X)) < 1_500
    data = imputing(np.where(is_gap[:, None] & [True, False], np.nan, X), curves=["x0"])
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    each = [data.encoding.columns_at(0, 0.7 * X[is_gap, 1] + 0.51**0.5 * z)[1:] for z in nodes]
    expected = np.average(each, axis=0, weights=weights)
    at_mean = data.encoding.columns_at(0, 0.7 * X[is_gap, 1])[1:]
    error = data.problem.rows.features[1:6][:, is_gap] - expected
    assert np.linalg.norm(error) < 0.2 * np.linalg.norm(at_mean - expected)


def test_wide_genotypes_are_filled_from_their_neighbours_and_stay_packed(monkeypatch):
    monkeypatch.setattr(predictors, "MOST_PRODUCTS", 0)
    monkeypatch.setattr(predictors, "SAMPLED_VALUES", 2**14)
    calls = linked(1_200, 300)
    X = masked(calls, np.where(np.arange(300) == 7, 0.005, 0.1))
    plain = imputing(X)
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    data = imputing(X)
    stored, _, uncoded = data.problem.rows.features.storage
    assert stored.nbytes < 0.36 * X.size and uncoded is None
    assert_array_equal(filled(data), filled(plain))
    # Two neighbours at a correlation of 0.8 leave 0.22 of the variance, and one leaves 0.36.
    assert 0.2 < np.mean((filled(data) - calls)[np.isnan(X)] ** 2) / 0.5 < 0.28
    assert_allclose(filled(data)[np.isnan(X[:, 7]), 7], np.nanmean(X[:, 7]))  # as its gaps are few
    assert_array_equal(np.unique(data.encoding.values_in(9, data.problem.rows)), [0, 1, 2])


def test_filled_calls_are_saved_beside_the_packed_ones(monkeypatch):
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    monkeypatch.setattr("kit._data.genotypes.CALLS_PER_PASS", 2_000)
    X = masked(linked(301, 40), 0.1)
    X[:, 9], X[:, 20] = np.arange(301) % 100 - 50, np.random.default_rng(5).permutation(X[:, 20])
    features = imputing(X).problem.rows.features
    tree = schema._features_tree(features)
    assert tree["stored"] is None and len(tree["packed"]["fine"]["filled"]) < 0.13 * X.size
    assert_array_equal(schema._features(tree)[:], features[:])


def test_an_older_fit_still_fills_with_the_mean_and_the_commonest_level():
    frame = pd.DataFrame(normal(200)[:, :2], columns=["a", "b"])
    frame["k"] = np.where(frame["b"] > 0.5, "high", "low")
    data = imputing(frame)
    old = replace(data.encoding, imputation=None)
    data = replace(data, design=replace(data.design, encoding=old))
    by_hand = frame[:9].assign(a=frame["a"].mean(), k="low")
    assert_allclose(filled(data, frame[:9].assign(a=np.nan, k=None)), filled(data, by_hand))


@pytest.mark.filterwarnings("ignore:The leave-one-out prediction is rough")  # with so few draws
@pytest.mark.parametrize("prior", [kit.SpikeAndSlab(), kit.Horseshoe()])
def test_no_effect_passes_to_a_correlate_and_a_saved_fit_fills_alike(prior, tmp_path):
    X = np.column_stack([normal(1_000)[:, :2], cases.centred(1_000, 4, seed=2)])
    y = X[:, 0] + X[:, 0] * X[:, 2] + cases.noise(len(X))
    X[:300, 0] = np.nan
    fit = cases.quick(X, y, missing="impute", prior=prior, **cases.SHORT)
    assert cases.selected(fit.main_effects()) == {"x0"}
    assert cases.selected(fit.interactions()) == {("x0", "x2")}
    fit.save(tmp_path / "fit.nc")
    saved, new = kit.load(tmp_path / "fit.nc"), masked(X[290:330], 0.2)
    pd.testing.assert_frame_equal(saved.predict(new), fit.predict(new))
    # The noise has variance 1, and the filled rows lack 0.51 of each of the two terms'.
    assert np.mean((saved.loo_predict() - y) ** 2) == pytest.approx(1 + 0.3 * 2 * 0.51, abs=0.25)
