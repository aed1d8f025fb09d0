"""The estimators keep scikit-learn's contract, and give the answers of kit.fit."""

import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import kit
from kit.sklearn import KITClassifier, KITRegressor
from tests.report import outcomes

# These compile fastest. Most tests also share one shape, 60 rows by 3 features.
QUICK = {"method": "map", "prior": kit.Ridge()}


@pytest.fixture
def arrays():
    return kit.datasets.simulate(60, 3, noise=0.1)[:2]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=60), "site": pd.Categorical(list("aabc") * 15)})
    y = X["dose"] * (1 + (X["site"] == "b")) + 3 * (X["site"] == "c") + rng.normal(0, 0.1, 60)
    return X, y.rename("yield")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("estimator", [KITRegressor, KITClassifier])
def test_every_check_of_scikit_learn_passes(estimator, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check is skipped
    results = check_estimator(estimator(**QUICK), on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"} == {}


@pytest.mark.parametrize(
    ("estimator", "absent"),
    [
        (KITRegressor, ["event"]),
        (KITClassifier, ["family", "precision_weights", "trials", "censored", "entry", "strata"]),
    ],
)
def test_it_has_the_options_of_fit_with_their_defaults(estimator, absent):
    expected = {
        name: parameter.default
        for name, parameter in inspect.signature(kit.fit).parameters.items()
        if name not in ("X", "y", "seed", "checkpoint", "read_with", *absent)
    }
    own = {"random_state": None, "n_jobs": None, "progress": False}
    own |= {} if "family" in absent else {"family": "gaussian"}  # which it never chooses
    assert estimator().get_params() == expected | own
    with pytest.raises(TypeError, match=rf"{estimator.__name__}.* argument 'chain'"):
        estimator(chain=2)


@pytest.mark.parametrize("event", [None, "ill"])
def test_the_probabilities_follow_the_classes_whichever_is_the_event(arrays, event):
    X, labels = arrays[0], np.where(arrays[1] > 1, "ill", "well")
    model = KITClassifier(event=event, random_state=0, **QUICK).fit(X, labels)
    well = kit.fit(X, labels == "well", family="binomial", **QUICK).predict(X)["mean"]
    assert list(model.classes_) == ["ill", "well"] and model.result_.event == (event or "well")
    np.testing.assert_allclose(model.predict_proba(X), np.column_stack([1 - well, well]), atol=5e-3)
    assert model.score(X, labels) > 0.8


def test_with_trials_the_regressor_predicts_counts(arrays):
    frame = pd.DataFrame(arrays[0], columns=list("abc")).assign(n=np.resize([100, 1000], 60))
    counts = (frame["n"] / (1 + np.exp(-frame["a"]))).round()
    model = KITRegressor(family="binomial", trials="n", **QUICK).fit(frame, counts)
    np.testing.assert_allclose(model.predict(frame), counts, atol=2)


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
def test_random_state_is_the_seed_of_the_sampler(arrays):
    X, y = arrays
    options = {"prior": kit.Ridge(), "chains": 1, "warmup": 10, "draws": 10}

    def predicted(random_state):
        return KITRegressor(random_state=random_state, **options).fit(X, y).predict(X)

    expected = kit.fit(X, y, seed=3, progress=False, **options).predict(X)["mean"]
    np.testing.assert_array_equal(predicted(3), expected)
    assert (predicted(4) != expected).any()
    np.testing.assert_array_equal(*(predicted(np.random.RandomState(0)) for _ in range(2)))


def test_cross_validating_a_pipeline_shows_the_worth_of_the_pair():
    X, y, _ = kit.datasets.simulate(80, 3, mains=0, noise=0.1)

    def scores(pairs):
        pipeline = make_pipeline(StandardScaler(), KITRegressor(pairs=pairs, **QUICK))
        return cross_val_score(pipeline, X, y, cv=4, error_score="raise")

    assert scores(True).min() > 0.9
    assert scores(False).max() < 0.5


def test_a_sparse_matrix_gives_the_dense_result(arrays):
    X, y = arrays
    sparse = scipy.sparse.coo_array(X)
    np.testing.assert_allclose(
        KITRegressor(random_state=0, **QUICK).fit(sparse, y).predict(sparse),
        KITRegressor(random_state=0, **QUICK).fit(X, y).predict(X),
    )


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas], ids=["pandas", "polars"])
def test_a_frame_keeps_its_names_and_categories(frame, convert):
    X, y = frame
    model = KITRegressor(**QUICK).fit(convert(X), y)
    assert model.feature_names_in_.tolist() == ["dose", "site"]
    assert str(model.result_).startswith("Fit of yield")
    best = model.result_.interactions().iloc[0]
    assert (best["feature_a"], best["feature_b"]) == ("dose", "site=b")
    assert model.score(convert(X), y) > 0.99


def test_an_unseen_category_is_the_training_mix(frame):
    model = KITRegressor(**QUICK).fit(*frame)
    *known, unseen = model.predict(pd.DataFrame({"dose": 1.0, "site": list("abcz")}))
    assert unseen == pytest.approx(np.dot(known, [0.5, 0.25, 0.25]))


def test_rows_are_matched_by_position(frame):
    X, y = frame
    assert KITRegressor(**QUICK).fit(X, y.set_axis(y.index[::-1])).score(X, y) > 0.99


def test_an_offset_column_follows_the_rows(frame):
    X, y = frame
    X = X.assign(baseline=np.arange(60.0))
    model = KITRegressor(offset="baseline", **QUICK).fit(X, y + X["baseline"])
    shifted = model.predict(X.assign(baseline=X["baseline"] + 5))
    np.testing.assert_allclose(shifted - model.predict(X), 5)
    with pytest.raises(kit.InputError, match="offset must name a column"):
        KITRegressor(offset=np.zeros(60)).fit(X, y)


def test_gaps_in_an_array_follow_the_missing_option(arrays):
    X, y = arrays
    X[0, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        KITRegressor(**QUICK).fit(X, y)
    model = KITRegressor(missing="impute", **QUICK).fit(X, y)
    filled = np.nan_to_num(X[:1], nan=np.nanmean(X[:, 2]))
    assert model.predict(X[:1]) == pytest.approx(model.predict(filled))


def test_a_copy_of_y_is_a_warning_in_an_array_and_an_error_in_a_frame(arrays):
    X, _ = arrays
    with pytest.warns(UserWarning, match="identical to y"):
        assert KITRegressor(**QUICK).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.99
    with pytest.raises(kit.InputError, match="'a' is identical to y"):
        KITRegressor(**QUICK).fit(pd.DataFrame(X, columns=list("abc")), X[:, 0])


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
@pytest.mark.parametrize(
    "convert",
    [lambda y: y, lambda y: pl.Series(y.astype(str)).cast(pl.Enum(outcomes.GRADES))],
    ids=["pandas", "polars"],
)
def test_named_grades_keep_their_order_and_are_scored_by_their_numbers(convert):
    X, y = outcomes.table()[outcomes.FEATURES], outcomes.table()["pain"]
    model = KITRegressor(family="ordinal", random_state=0, **outcomes.SHORT).fit(X, convert(y))
    expected = outcomes.grades().predict(X)["mean"]
    np.testing.assert_allclose(model.predict(X), expected)
    assert model.score(X, convert(y)) == pytest.approx(r2_score(y.cat.codes + 1, expected))
    with pytest.raises(kit.InputError, match="needs whole numbers or an ordered category"):
        model.fit(X, y.astype(str))


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
def test_censoring_follows_the_rows_and_survival_is_scored_by_concordance():
    X, y = outcomes.table()[["dose", "base", "alive"]], outcomes.table()["days"].to_numpy()
    model = KITRegressor(family="survival", censored="alive", random_state=0, **outcomes.SHORT)
    new, times = X[100:], y[100:, None]
    hazard, alive = model.fit(X[:100], y[:100]).predict(new), new["alive"].to_numpy()
    np.testing.assert_allclose(hazard, model.result_.predict(new)["mean"])
    assert list(model.result_.centers.index) == ["dose", "base"]
    is_earlier = ~alive[:, None] & ((times < times.T) | (times == times.T) & alive)
    expected = (hazard[:, None] > hazard)[is_earlier].mean()
    assert model.score(new, y[100:]) == pytest.approx(expected) and expected > 0.7
    with pytest.raises(kit.InputError, match="censored must name a column"):
        model.set_params(censored=X["alive"]).fit(X, y)


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
def test_a_limit_is_not_scored_as_a_measurement():
    X, y = outcomes.table()[["dose", "arm", "side"]], outcomes.table()["level"]
    model = KITRegressor(censored="side", random_state=0, **outcomes.SHORT).fit(X, y)
    assert model.score(X, y) == model.score(X, y.where(X["side"] != "left", 0)) > 0.8


def test_kit_imports_without_scikit_learn_or_pyplot():
    code = (
        "import sys; sys.modules['sklearn'] = None; import kit; "
        "print('matplotlib.pyplot' in sys.modules); import kit.sklearn"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "False\n"
    assert "kernel-interaction-trick[sklearn]" in result.stderr.splitlines()[-1]
