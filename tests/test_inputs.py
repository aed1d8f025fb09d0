"""Awkward inputs, through a whole fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import kit
from kit._data.prepare import prepare
from kit._search.forward_selection import forward_selection
from kit._search.scores import Scorer
from tests.posterior import cases

X, Y = cases.narrow_data()
DEFAULTS = {"chains": 4, "warmup": None, "draws": None}


def test_rescaling_and_shifting_only_rescale_the_effects():
    plain = cases.narrow()
    fit = cases.quick(X * [1e6, 1, 1, 1, 1, 1] + [0, 1e9, 0, 0, 0, 0], Y * 1e-6)
    assert cases.selected(fit.groups()) == cases.selected(plain.groups())
    before, after = (
        pd.concat([each.main_effects(["x0", "x2"]), each.interactions([("x0", "x1")])])
        for each in (plain, fit)
    )
    # Rounding sends the chains apart, so these are two estimates from 50 or more effective draws.
    error = 4 * np.sqrt(2 / 50) * before["sd"]
    for column in ("mean", "sd"):
        assert (np.abs(after[column] * [1e12, 1e6, 1e12] - before[column]) < error).all()


@pytest.mark.parametrize("shape", [(80, 6), (60, 80)], ids=["weight space", "kernel"])
def test_a_response_without_noise(shape):
    X = cases.centred(*shape)
    y = 2 * X[:, 0] + X[:, 0] * X[:, 1]
    fit = cases.quick(X, y, draws=40)
    table = fit.groups()
    assert cases.selected(table) == {"x0", ("x0", "x1")}
    np.testing.assert_allclose(sorted(table["mean"][:2]), [1, 2], rtol=0.01)
    for table in (fit.main_effects(), fit.interactions(), fit.predict(X), fit.variance_explained()):
        assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    np.testing.assert_allclose(fit.loo_predict(), y, atol=0.01)


@pytest.mark.long_run
def test_pure_noise_with_far_more_features_than_rows():
    fit = cases.quick(cases.centred(40, 5000), cases.noise(40), warmup=None, draws=150)
    assert not cases.selected(fit.groups()) and not fit.main_effects()["selected"].any()
    assert 0.7 < fit.hyperparameters().loc["sigma", "mean"] < 1.3


@pytest.mark.long_run
def test_a_pair_without_main_effects():
    X = cases.centred(200, 1000)
    fit = cases.quick(X, X[:, 3] * X[:, 7] + cases.noise(200), warmup=60, draws=120)
    assert cases.selected(fit.interactions()) == {("x3", "x7")}
    assert not fit.main_effects()["selected"].any()


def test_a_square_without_a_main_effect_is_a_start():
    X = cases.centred(200, 5000)
    problem = prepare(X, 0.7 * X[:, 9] ** 2 + cases.noise(200), pairs=False, squares=True).problem
    assert [9, 9] in forward_selection(Scorer.build(problem)).terms.factors.tolist()


@pytest.mark.parametrize("d", [1, 2, 3])
def test_very_few_features(d):
    X, y, truth = kit.datasets.simulate(200, d)
    fit = cases.quick(X, y, **DEFAULTS)
    assert fit.diagnostics.converged
    assert cases.selected(fit.groups()) == cases.selected(truth.assign(selected=True))
    assert len(fit.interactions()) == d * (d - 1) // 2
    assert ("tau2" in fit.hyperparameters().index) == (d > 1)


def test_with_very_many_rows_no_chain_is_left_behind_by_its_start():
    X, y, _ = kit.datasets.simulate(200_000, 6)
    fit = cases.quick(X, y, chains=8, warmup=None, draws=40)
    sigma = fit.to_datatree([])["posterior"]["sigma"].mean("draw")
    assert np.abs(sigma - 1).max() < 4.5 / np.sqrt(2 * len(y))
    steps = fit.to_datatree([])["sample_stats"]["n_steps"].mean("draw")
    assert steps.max() < 30  # 31 is the most, which a chain with a collapsed metric always takes


@pytest.mark.parametrize("kind", ["rare", "log-normal"])
def test_skewed_columns_select_nothing_in_unrelated_y(kind):
    rng = np.random.default_rng(0)
    three_ones = rng.permuted(np.tile(np.arange(500) < 3, (6, 1)), axis=1).T
    X = three_ones if kind == "rare" else rng.lognormal(size=(500, 6))
    fit = cases.quick(X, cases.noise(500), **DEFAULTS)
    assert fit.diagnostics.converged and not cases.selected(fit.groups())


def test_a_constant_column_is_left_out():
    frame = pd.DataFrame(X).add_prefix("x").assign(one=1.0)
    with pytest.warns(UserWarning, match="'one'") as caught:
        fit = cases.quick(frame, Y)
    assert len(caught) == 1 and "Left out as constant: 'one'" in str(fit)
    pd.testing.assert_frame_equal(fit.main_effects(), cases.narrow().main_effects())
    with pytest.raises(kit.InputError, match="constant"):
        fit.main_effects("one")


def test_sparse_and_polars_equal_dense():
    dense = np.round(cases.centred(80, 6))
    y = dense[:, 0] + cases.noise(80)
    expected = cases.results(cases.quick(dense, y, **cases.SHORT), dense)
    for table in (scipy.sparse.csr_array(dense), pl.DataFrame(dense, [f"x{i}" for i in range(6)])):
        fit = cases.quick(table, y[:, None], **cases.SHORT)
        cases.assert_identical(cases.results(fit, table), expected)


def test_a_category_has_indicators_and_no_pair_with_itself():
    fit, frame = cases.study(), cases.study_data().dropna()
    assert set(fit.main_effects()["feature"]) == {"a", "b", "c", "site=u", "site=v", "site=w"}
    draws = fit.sample_effects(["site=w", "site=u"]).to_numpy() @ [1, -1]
    assert abs(draws.mean() - 3) < 4 * draws.std() < 1.5
    pairs = fit.interactions(min_rows=100)[["feature_a", "feature_b"]]
    assert pairs.map(lambda name: name.startswith("site")).sum(axis=1).max() == 1
    for call in (lambda: fit.interactions([("site", "site")]), lambda: fit.main_effects("site=z")):
        with pytest.raises(kit.InputError):
            call()

    def mean(site, **options):
        return fit.predict(frame[:2].assign(site=site), offset="base", **options)["mean"]

    with pytest.raises(kit.InputError, match=r"'new'.*unseen="):
        mean("new")
    mix = sum(
        share * mean(site) for site, share in frame["site"].value_counts(normalize=True).items()
    )
    pd.testing.assert_series_equal(mean("new", unseen="average"), mix)


def test_predict_matches_columns_by_name_and_keeps_the_index():
    fit, frame = cases.study(), cases.study_data().dropna()[:5]
    expected = fit.predict(frame, offset="base")
    assert expected.index.equals(frame.index)
    for new in (frame.iloc[:, ::-1], frame.assign(note="?"), frame[::-1], frame[2:3], frame[:0]):
        pd.testing.assert_frame_equal(fit.predict(new, offset="base"), expected.loc[new.index])
    assert fit.sample_predictions(frame[:0], offset="base").sizes["row"] == 0
    with pytest.raises(kit.InputError, match="'dose'"):
        fit.predict(frame.drop(columns="dose"), offset="base")
