"""Marginal means and comparisons, against explicit algebra, statsmodels, and changed rows."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import kit
from kit._results import averaging, marginal
from kit._util import place
from tests.posterior import cases
from tests.posterior.oracle import Oracle

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SAVED = Path(__file__).with_name("saved")
NUMBERS = ["mean", "lower", "upper"]
SHORT = {"prior": kit.SpikeAndSlab(), "chains": 1, "warmup": 20, "draws": 40}


@cache
def saved(name):
    return kit.load(SAVED / f"format-{name}.nc")


def training_rows(fit):
    """Of a fit of numbers alone."""
    data = fit._analysis.data
    names = enumerate(data.encoding.feature_columns)
    return pd.DataFrame({x: data.encoding.values_in(at, data.problem.rows) for at, x in names})


def assert_close(table, mean, sd, lower, upper, samples=4_000):
    """A 2.5% quantile has 2.7 times the Monte Carlo error of a mean."""
    errors = (table[NUMBERS].to_numpy() - np.transpose([mean, lower, upper])) / np.c_[sd]
    assert np.abs(errors / [1, 2.7, 2.7]).max() < 4.5 / np.sqrt(samples)


@pytest.mark.parametrize(
    ("name", "host_rows"), [("3-map", 600), ("1-kernel", 600), ("1-kernel", 0)]
)
def test_a_gaussian_fit_gives_the_posterior_of_the_averaged_columns(name, host_rows, monkeypatch):
    monkeypatch.setattr(place, "MOST_HOST_ROWS", host_rows)
    fit = kit.load(SAVED / f"format-{name}.nc")
    X, y = training_rows(fit), fit._analysis.data.y.values
    oracle = Oracle(fit, X.to_numpy(), y)

    def averaged(**values):
        return oracle.expand(X.assign(**values).to_numpy()).mean(0)

    means = fit.marginal_means(["x0", "x1"])[::17]
    weights = np.array([averaged(x0=a, x1=b) for a, b in means[["x0", "x1"]].to_numpy()])
    expected = oracle.table(weights, 0.95)[:, :4] + y.mean() * np.array([1, 0, 1, 1])
    assert_close(means, *expected.T)

    slopes = fit.comparisons("x0", by="x1")
    np.testing.assert_allclose(slopes["x1"], X["x1"].quantile([0.25, 0.5, 0.75]))
    weights = np.array([averaged(x0=1, x1=b) - averaged(x0=0, x1=b) for b in slopes["x1"]])
    assert_close(slopes, *oracle.table(weights, 0.95)[:, :4].T)


@pytest.mark.parametrize("name", ["2-qr", "3-binary", "4-kinship", "5-background", "6-ordinal"])
def test_saved_fits_give_the_means_of_their_predictions(name):
    fit = saved(name)
    X, table = training_rows(fit), fit.comparisons("x0", values=(-1, 1.5))
    if name == "4-kinship":  # each row keeps its own breeding value, and so the line is all
        expected = 2.5 * fit.main_effects(["x0"])["mean"].item()
    else:
        low, high = (fit.predict(X.assign(x0=at))["mean"].mean() for at in (-1, 1.5))
        expected = high - low
    (contrast, mean, lower, upper) = table.iloc[0]
    assert contrast == "1.5 vs -1" and abs(mean - expected) < 4.5 * (upper - lower) / 4 / 4_000**0.5


def test_survival_is_the_chance_of_an_event_by_the_median_event_time():
    fit = saved("6-survival")
    outcome, table = fit._analysis.data.outcome, fit.marginal_means("x0")[::8]
    time = np.quantile(outcome.values[outcome.censored == 0], 0.5, method="inverted_cdf")
    assert table.attrs["scale"] == f"chance of an event by y = {time:.6g}"
    for at, mean, lower, upper in table.itertuples(index=False):
        alive = fit.predict_survival(training_rows(fit).assign(x0=at), time)["mean"].mean()
        assert abs(1 - alive - mean) < 4.5 * (upper - lower) / 4 / 1_000**0.5


@cache
def clinics():
    """Every part that a linear predictor can have, with the coefficients among the draws."""
    rng, n = np.random.default_rng(0), 240
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=["dose", "bend", "age", "base"])
    X["arm"], X["id"] = rng.choice(list("abc"), n), np.arange(n) % 12
    own = rng.normal(0, 0.4, (2, 12))[:, X["id"]]
    eta = own[0] + X["dose"] * (own[1] + (X["arm"] == "b")) - X["bend"] ** 2 / 2
    X["y"] = rng.poisson(np.exp(1 + eta + X["age"] * X["dose"] / 3 + X["base"] / 2))
    X["base"] /= 2
    options = {"family": "poisson", "offset": "base", "covariates": ["age"], "curves": ["bend"]}
    options |= {"pairs": kit.Between(["dose"], ["age", "arm", "bend"])}
    return X, cases.quick(X, "y", random=kit.Random("id", slopes=["dose"]), **options, **SHORT)


def brute_force(**values):
    X, fit = clinics()
    return fit.sample_predictions(X.assign(**values), offset="base").to_numpy().mean(2).ravel()


def summarised(draws):
    return [[each.mean(), *np.quantile(each, [0.025, 0.975])] for each in draws]


def test_sampled_coefficients_give_exactly_the_draws_of_the_changed_rows():
    X, fit = clinics()
    table = fit.marginal_means(["arm", "bend"])[::7]
    draws = [brute_force(arm=a, bend=b) for a, b in table[["arm", "bend"]].to_numpy()]
    np.testing.assert_allclose(table[NUMBERS], summarised(draws), rtol=1e-8)

    table = fit.comparisons("dose", by="age", values=[1, -1])
    draws = [brute_force(dose=-1, age=at) - brute_force(dose=1, age=at) for at in table["age"]]
    np.testing.assert_allclose(table[NUMBERS], summarised(draws), rtol=1e-8)

    table = fit.comparisons("dose", by="arm")
    assert list(table) == ["contrast", "arm", *NUMBERS] and set(table["contrast"]) == {"per unit"}
    steps = X["dose"] + 5e-5, X["dose"] - 5e-5
    draws = [1e4 * np.subtract(*(brute_force(dose=x, arm=at) for x in steps)) for at in "abc"]
    np.testing.assert_allclose(table[NUMBERS], summarised(draws), rtol=1e-4)

    table = fit.comparisons("arm")
    assert table["contrast"].tolist() == ["b vs a", "c vs a"]
    draws = [brute_force(arm=at) - brute_force(arm="a") for at in "bc"]
    np.testing.assert_allclose(table[NUMBERS], summarised(draws), rtol=1e-8)


def test_each_cluster_keeps_its_own_slope_in_function_space():
    X = pd.DataFrame(cases.centred(60, 2), columns=["a", "b"]).assign(id=np.arange(60) // 4 % 12)
    y = X["a"] * np.where(X["id"] < 3, 4, -1) + 0.3 * cases.noise(60)  # the large ones rise
    options = SHORT | {"prior": kit.SpikeAndSlab(background=True)}
    fit = cases.quick(X, y, random=kit.Random("id", slopes=["a"]), **options)
    ((_, mean, lower, upper),) = fit.comparisons("a", values=(0, 1)).to_numpy()
    low, high = (fit.predict(X.assign(a=at))["mean"].mean() for at in (0, 1))
    assert fit._analysis.stream.uses_kernel and upper - lower < 0.5 and lower < 1 < upper
    assert abs(high - low - mean) < 4.5 * (upper - lower) / 4 / 4_000**0.5


def test_a_y_that_cannot_pass_a_limit_is_averaged_as_it_is_recorded():
    X = pd.DataFrame(cases.centred(120, 2), columns=["a", "b"])
    y = np.maximum(3 * X["a"] + X["b"] + 2 * cases.noise(120), 0)
    fit = cases.quick(X, y, censored="at_minimum", **SHORT)
    table = fit.marginal_means("a")[::8]
    draws = [fit.sample_predictions(X.assign(a=at)).to_numpy().mean(2) for at in table["a"]]
    np.testing.assert_allclose(table[NUMBERS], summarised(draws), rtol=1e-8, atol=1e-12)


@cache
def trial():
    """The cases are grouped, and the groups are of very different sizes."""
    rng, n = np.random.default_rng(0), 300
    X = pd.DataFrame({"drug": rng.integers(0, 2, n), "age": rng.normal(50, 10, n)})
    X["noise"], X["cases"] = rng.normal(size=n), 1 + 6 * (X["age"] > 55)
    X["ill"] = rng.binomial(X["cases"], 1 / (1 + np.exp(X["drug"] - (X["age"] - 62) / 8)))
    options = {"family": "binomial", "trials": "cases", "covariates": ["drug", "age"]}
    return X, cases.quick(X, "ill", **options, **SHORT | {"draws": 300})


def test_a_risk_difference_and_a_slope_are_those_of_maximum_likelihood():
    X, fit = trial()
    each = X.loc[X.index.repeat(X["cases"])]
    each["ill"] = 1 * (each.groupby(level=0).cumcount() < each["ill"])
    found = smf.logit("ill ~ drug + age", each).fit(disp=False).get_margeff(dummy=True)
    table = pd.concat([fit.comparisons("drug"), fit.comparisons("age")])
    assert table["contrast"].tolist() == ["1 vs 0", "per unit"]
    assert_close(table, found.margeff, found.margeff_se, *found.conf_int().T, samples=200)


def test_many_rows_are_taken_in_groups_which_says_so_and_changes_little(monkeypatch):
    fit = trial()[1]

    def tables():
        return pd.concat([fit.marginal_means("drug"), fit.comparisons("age", by="drug")])

    exact = tables()
    monkeypatch.setattr(averaging, "MOST_CELLS", 50)
    with pytest.warns(UserWarning, match="300 rows are taken in 50 groups"):
        errors = (tables()[NUMBERS] - exact[NUMBERS]).to_numpy()
    assert 0 < np.abs(errors / np.c_[exact["upper"] - exact["lower"]]).max() < 0.01


def test_many_pairs_are_cut_short_which_says_so_and_changes_little(monkeypatch):
    fit = saved("1-kernel")
    exact = fit.comparisons("x0", by="x1")
    monkeypatch.setattr(marginal, "MOST_TERMS", 5)
    with pytest.warns(UserWarning, match="only the 5 least shrunk"):
        table = fit.comparisons("x0", by="x1")
    mean, lower, upper = exact[NUMBERS].to_numpy().T
    assert_close(table, mean, (upper - lower) / 4, lower, upper, samples=2_000)


def test_a_weak_feature_of_the_active_method_keeps_its_doubt():
    fit = saved("7-active")
    weakest = fit.main_effects(level=0.95).iloc[-1]
    table = fit.comparisons(weakest["feature"])
    assert table["lower"].item() < weakest["lower"] / 2 < 0 < weakest["upper"] / 2
    assert weakest["upper"] / 2 < table["upper"].item()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"feature": "dosis"}, "no feature 'dosis'"),
        ({"feature": "intercept"}, "not the intercept"),
        ({"feature": "arm=b"}, "Name its category, 'arm'"),
        ({"feature": "dose", "by": "dose"}, "'dose' is named twice"),
        ({"feature": "dose", "by": ["age", "arm"]}, "by takes the name of a column"),
        ({"feature": "dose", "values": 1}, "two different values"),
        ({"feature": "dose", "values": (1, np.nan)}, "values has a missing value"),
        ({"feature": "arm", "values": ("a", "z")}, "values has 'z'"),
        ({"feature": "arm", "level": 95}, "level"),
        ({"by": ["dose", "age", "arm"]}, "one name or a list of two"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    fit = clinics()[1]
    with pytest.raises(kit.InputError, match=cause):
        (fit.comparisons if "feature" in arguments else fit.marginal_means)(**arguments)
