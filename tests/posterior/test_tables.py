"""Tables, predictions and joint draws, against explicit columns."""

import itertools

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats

import kit
from tests.posterior import cases
from tests.posterior.oracle import Oracle

NUMBERS = ["mean", "sd", "lower", "upper", "lfsr"]


@pytest.fixture(scope="module", params=["narrow", "wide"])
def case(request):
    fit = getattr(cases, request.param)()
    return fit, Oracle(fit, *getattr(cases, f"{request.param}_data")())


def assert_close(found, expected):
    """The kernel gives a negligible term its prior variance, which is right to 1e-3."""
    error = np.abs(np.asarray(found) - expected)
    assert (error[:, :4] < 2e-3 * expected[:, 1:2]).all()
    assert (error[:, 4:] < 1e-4).all()


@pytest.mark.parametrize("level", [0.99, 0.8])
def test_main_effects(case, level):
    fit, oracle = case
    names = ["x4", "x0", "x2", "x1"]
    table = fit.main_effects(names, level=level)
    assert list(table["feature"]) == names
    assert_close(table[NUMBERS], oracle.table(oracle.weights(*names), level))


def test_any_pair_on_request(case):
    fit, oracle = case
    pairs = [("x0", "x1"), *[name for name in oracle.names if isinstance(name, tuple)][:-60:-5]]
    table = fit.interactions([pair[::-1] for pair in pairs])
    assert list(zip(table["feature_a"], table["feature_b"], strict=True))[:2] == pairs[:2]
    assert_close(table[NUMBERS], oracle.table(oracle.weights(*pairs), 0.99))


def test_predictions(case):
    fit, oracle = case
    new = oracle.X.mean(0) + oracle.X.std(0) * cases.centred(4, oracle.X.shape[1], seed=5)
    table = fit.predict(new, level=0.9)
    assert list(table) == ["mean", "sd", "lower", "upper", "obs_lower", "obs_upper"]
    expected = oracle.table(oracle.expand(new), 0.9)[:, :4]
    observed = oracle.table(oracle.expand(new), 0.9, observed=True)[:, 2:4]
    expected = np.hstack([expected, observed]) + oracle.y.mean() * np.array([1, 0, 1, 1, 1, 1])
    np.testing.assert_allclose(table, expected, atol=1e-5)


def test_joint_draws_of_effects(case):
    fit, oracle = case
    draws = fit.sample_effects(["x0", "x3", ("x1", "x0"), ("x4", "x5")])
    assert draws.sizes == {"chain": 2, "draw": 120, "term": 4}
    assert list(draws["term"]) == ["x0", "x3", "x0:x1", "x4:x5"]
    weights = oracle.weights("x0", "x3", ("x0", "x1"), ("x4", "x5"))
    oracle.assert_draws_follow(draws.to_numpy(), weights)


@pytest.mark.parametrize("observed", [False, True])
def test_joint_draws_of_predictions(case, observed):
    fit, oracle = case
    new = oracle.X[0] + [[0], [0.05], [1]] * oracle.X.std(0)  # two rows that nearly coincide
    draws = fit.sample_predictions(new, observed=observed)
    assert draws.dims == ("chain", "draw", "row")
    oracle.assert_draws_follow(draws.to_numpy() - oracle.y.mean(), oracle.expand(new), observed)


def test_draws_follow_their_seed_and_repeated_rows_agree(case):
    fit, oracle = case
    rows = oracle.X[[0, 0]]
    for sample, argument in [(fit.sample_effects, ["x0"]), (fit.sample_predictions, rows)]:
        first, again, other = (sample(argument, seed=seed) for seed in (1, 1, 2))
        assert first.equals(again) and (first != other).all()
    np.testing.assert_allclose(first[..., 0], first[..., 1], atol=1e-4)


def test_hyperparameters(case):
    fit, oracle = case
    table, (n, d) = fit.hyperparameters(level=0.9), oracle.X.shape
    assert list(table) == ["mean", "sd", "lower", "upper", "ess", "r_hat"]
    assert list(table.index) == ["intercept", "sigma", "tau1", "tau2", "m_eff"]
    intercept = oracle.table(oracle.weights("intercept"), 0.9)[0, :4]
    intercept += oracle.y.mean() * np.array([1, 0, 1, 1])
    np.testing.assert_allclose(table.iloc[0, :4], intercept, atol=1e-5)
    squares = np.array(oracle.priors)[:, 1 : d + 1] * oracle.X.var(0) / oracle.noises[:, None]
    scales = fit._analysis.stream.scales()
    for name, draws in {
        "sigma": np.sqrt(oracle.noises),
        "tau1": scales.tau,
        "tau2": scales.rho * scales.tau**2,
        "m_eff": (n * squares / (1 + n * squares)).sum(1),
    }.items():
        draws = draws.reshape(2, -1)
        mixing = array_stats.ess(draws), array_stats.rhat(draws)
        expected = [draws.mean(), draws.std(), *np.quantile(draws, [0.05, 0.95]), *mixing]
        np.testing.assert_allclose(table.loc[name], expected, rtol=2e-3)


@pytest.mark.parametrize("name", ["narrow", "wide", "study", "explicit", "mode"])
@pytest.mark.parametrize("options", [{}, {"fdr": 0.4, "level": 0.5}])
def test_columns_order_and_selection(name, options):
    fit, pair = getattr(cases, name)(), ["feature_a", "feature_b"]
    for table, labels in [
        (fit.main_effects(**options), ["feature"]),
        (fit.interactions(**options), pair),
        (fit.groups(**options), [*pair, "members_a", "members_b"]),
    ]:
        assert list(table) == [*labels, *NUMBERS, "p_false", "selected"]
        assert table.index.equals(pd.RangeIndex(len(table)))
        assert table["selected"].any() and table["selected"].is_monotonic_decreasing
        assert table.groupby("selected")["lfsr"].is_monotonic_increasing.all()
        tail = (1 - options.get("level", 0.99)) / 2
        assert (table["lfsr"] <= tail).equals(table["lower"] * table["upper"] > 0)
        in_table = {
            frozenset(name.partition("=")[0] for name in np.ravel(each))
            for each in cases.selected(table)
        }
        found = fit.findings(fdr=options.get("fdr", 0.05)).query("selected")["features"]
        orders = {1, 2} if "members_a" in table else {len(labels)}
        assert in_table >= {frozenset(each) for each in found if len(each) in orders}
        assert in_table <= set(map(frozenset, found))


@pytest.mark.parametrize("name", ["narrow", "explicit", "mode"])
def test_effects_are_per_unit_of_the_columns(name):
    fit = getattr(cases, name)()
    table = pd.concat([fit.main_effects(["x0", "x2"]), fit.interactions([("x0", "x1")])])
    assert table["selected"].all()
    assert (np.abs(table["mean"] - [1, -0.3, 1.5]) < 4 * table["sd"]).all()


def test_how_many_rows_the_tables_have():
    fit = cases.wide()
    assert len(fit.main_effects()) == 80
    assert [len(fit.interactions(**options)) for options in ({}, {"min_rows": 50})] == [20, 50]
    chosen = fit.interactions(min_rows=0)
    assert cases.selected(chosen) == {("x0", "x1"), ("x30", "x70")} and len(chosen) == 2
    pd.testing.assert_frame_equal(fit.interactions(chosen), chosen)
    assert len(cases.narrow().interactions()) == 15
    for table in (fit.main_effects([]), fit.interactions([]), fit.covariate_effects()):
        assert table.empty and "mean" in table
    assert fit.sample_effects([]).sizes["term"] == 0


def test_the_equation_reproduces_the_predictions():
    fit, frame = cases.study(), cases.study_data().dropna()
    columns = frame.assign(**{f"site={level}": frame["site"] == level for level in "uvw"})
    centred = columns[fit.centers.index].astype(float) - fit.centers
    np.testing.assert_allclose(centred.mean(), 0, atol=1e-12)
    total = frame["base"] + fit.hyperparameters().loc["intercept", "mean"]
    for row in itertools.chain(
        fit.main_effects().itertuples(), fit.covariate_effects().itertuples()
    ):
        total += row.mean * centred[row.feature]
    for row in fit.interactions(min_rows=100).itertuples():
        total += row.mean * centred[row.feature_a] * centred[row.feature_b]
    pd.testing.assert_series_equal(
        fit.predict(frame, offset="base")["mean"], total, check_names=False, rtol=1e-9
    )


def test_a_study_with_every_role():
    fit = cases.study()
    assert cases.selected(fit.groups()) == {"a", "site=u", "site=v", "site=w", ("b", "dose")}
    assert list(np.flatnonzero(~fit.rows_used)) == [4]
    covariates = fit.covariate_effects()
    assert list(covariates) == ["feature", *NUMBERS]
    assert list(covariates["feature"]) == ["age", "dose"]
    assert (np.abs(covariates["mean"] - [0.1, 0]) < 4 * covariates["sd"]).all()
    sigma = fit.hyperparameters().loc["sigma"]  # of a row of weight 1
    assert abs(sigma["mean"] - 2) < 4 * sigma["sd"] < 1
    assert list(fit.main_effects("site")["feature"]) == ["site=u", "site=v", "site=w"]
    assert len(fit.interactions([("a", "site"), ("a", "a")])) == 4

    new = cases.study_data().head(3)
    draws = fit.sample_effects(["dose", "intercept"]).stack(sample=["chain", "draw"])
    expected = covariates.iloc[1], fit.hyperparameters().iloc[0]
    for values, row in zip(draws.to_numpy(), expected, strict=True):
        assert abs(values.mean() - row["mean"]) < 4.5 * row["sd"] / np.sqrt(240)
    table = fit.predict(new, offset="base")
    sd = np.sqrt(table["sd"] ** 2 + sigma["mean"] ** 2 + sigma["sd"] ** 2)
    np.testing.assert_allclose(table["obs_upper"] - table["obs_lower"], 3.92 * sd, rtol=0.01)
    draws = fit.sample_predictions(new, offset="base", observed=True)
    assert list(draws["row"]) == [100, 101, 102]
    z = ((draws - table["mean"].to_numpy()) / sd.to_numpy()).to_numpy()
    assert abs(z.mean()) < 4.5 / np.sqrt(z.size) and abs(z.var() - 1) < 4.5 * np.sqrt(2 / z.size)


def test_datatree():
    fit, (_, y) = cases.narrow(), cases.narrow_data()
    tree = fit.to_datatree()
    assert isinstance(tree, xr.DataTree)
    assert set(tree["posterior"].data_vars) == {"sigma", "tau1", "tau2", "effect"}
    assert set(tree["posterior"]["term"].to_numpy()) == {"x0", "x2", "x0:x1"}
    assert tree["sample_stats"]["diverging"].sum() == fit.diagnostics.divergences
    np.testing.assert_allclose(tree["observed_data"]["y"], y)
    summary = arviz_stats.summary(tree, round_to="none")
    assert summary.loc["sigma", "mean"] == pytest.approx(fit.hyperparameters()["mean"]["sigma"])
    terms = ["x5", kit.Group(["x3", "x4"])]
    assert fit.to_datatree(terms)["posterior"]["effect"].equals(fit.sample_effects(terms))
    assert "effect" not in fit.to_datatree([])["posterior"]


NEW = cases.narrow_data()[0][:2]
BAD_CALLS = [
    ("main_effects", {"features": "x00"}, "Did you mean"),
    ("main_effects", {"features": [("x0", "x1")]}, "takes a column name"),
    ("main_effects", {"features": "intercept"}, "hyperparameters"),
    ("main_effects", {"level": 99}, "below 1"),
    ("main_effects", {"fdr": 1}, "below 1"),
    ("interactions", {"pairs": ("x0", "x1")}, "list of pairs"),
    ("interactions", {"pairs": True}, "takes a list"),
    ("interactions", {"pairs": [("x0", "x1", "x2")]}, "list of pairs"),
    ("interactions", {"pairs": [("x0", "x0")]}, "squares="),
    ("interactions", {"pairs": [("x0", "x9")]}, "no feature 'x9'"),
    ("interactions", {"min_rows": -1}, "from 0 up"),
    ("interactions", {"level": float("nan")}, "above 0"),
    ("groups", {"min_correlation": 2}, "up to 1"),
    ("groups", {"fdr": "0.1"}, "Give a number"),
    ("covariate_effects", {"level": 1}, "below 1"),
    ("hyperparameters", {"level": "0.9"}, "Give a number"),
    ("predict", {"X": NEW, "level": True}, "Give a number"),
    ("predict", {"X": NEW[:, :5]}, "6 columns"),
    ("predict", {"X": NEW, "unseen": "mean"}, "'average'"),
    ("predict", {"X": NEW, "offset": [1, 2]}, "Leave it out"),
    ("sample_effects", {"terms": ("x0", "x1")}, r"Write \[\(a, b\)\]"),
    ("sample_effects", {"terms": None}, "takes a list"),
    ("sample_effects", {"terms": [None]}, "Give a name"),
    ("sample_effects", {"terms": [("x0", ["x1", "x2"])]}, "kit.Group"),
    ("sample_effects", {"terms": [kit.Group(["x0", "x9"])]}, "no feature 'x9'"),
    ("sample_effects", {"terms": ["x0"], "seed": -1}, "from 0 up"),
    ("sample_effects", {"terms": ["x0"] * 2001}, "fewer at a time"),
    ("sample_predictions", {"X": NEW, "scale": "logit"}, "'link'"),
    ("sample_predictions", {"X": NEW, "observed": "yes"}, "True, False"),
    ("sample_predictions", {"X": np.zeros((2001, 6))}, "fewer at a time"),
    ("to_datatree", {"terms": ["sigma"]}, "The names are"),
    ("extend", {"draws": 0.5}, "whole number"),
    ("save", {"path": 3}, "path"),
]


@pytest.mark.parametrize("method, arguments, remedy", BAD_CALLS)
def test_bad_arguments(method, arguments, remedy):
    with pytest.raises(kit.InputError, match=remedy):
        getattr(cases.narrow(), method)(**arguments)


def test_what_a_model_lacks_is_refused():
    for call, remedy in [
        (lambda: cases.study().main_effects("age"), "covariate_effects"),
        (lambda: cases.study().interactions([("age", "a")]), "name it in pairs="),
        (lambda: cases.study().interactions([("a", "c")]), "pairs="),
        (lambda: cases.study().predict(cases.study_data().dropna()), "never reused"),
        (lambda: cases.mode().extend(10), 'method="auto"'),
        (lambda: cases.mode().loo(), "more draws"),
        (lambda: kit.Group([]), "one or more"),
    ]:
        with pytest.raises(kit.InputError, match=remedy):
            call()
