"""Whole fits of grades, times and censored values, beside statsmodels."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.miscmodels.ordinal_model import OrderedModel

import kit
from kit._checks.caveat import Topic
from tests.oracles import MAX_Z
from tests.ordered import ORACLES, example
from tests.posterior import cases

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
N = 400
X = pd.DataFrame(cases.centred(N, 4), columns=["a", "b", "c", "noise"])
SIGNAL, KNOWN = (X["a"] - 0.7 * X["b"]).to_numpy(), ["a", "b", "c"]
SHORT = {"prior": kit.SpikeAndSlab(), "chains": 1, "warmup": 40, "draws": 60}


def quick(X, y, **options):
    return cases.quick(X, y, **SHORT | options)


def caveats(fit):
    return {
        c.label: c.text
        for c in fit._analysis.verdict().caveats
        if c.topic in (Topic.DATA, Topic.MODEL)
    }


def selected(fit):
    return set(fit.findings().query("selected")["features"])


def follow_up(signal, shape=2.0):
    """Weibull times, and which of them are censored."""
    rng = np.random.default_rng(1)
    times, ends = rng.exponential(np.exp(-signal)) ** (1 / shape), rng.uniform(0, 3, len(signal))
    return np.minimum(times, ends), times > ends


def assert_agrees(fit, estimates, errors):
    """Within Monte Carlo error, and a tenth of a standard error for what sets a posterior's mean
    apart from the likelihood's peak."""
    ours, draws = fit.covariate_effects(), fit.sample_effects(KNOWN).to_numpy()[0].T
    lag = np.array([np.corrcoef(each[1:], each[:-1])[0, 1] for each in draws]).clip(min=0)
    tolerance = 0.1 + MAX_Z * np.sqrt((1 + lag) / (1 - lag) / draws.shape[1])
    assert (np.abs(ours["mean"] - estimates) < tolerance * errors).all()
    assert (np.abs(ours["sd"] / errors - 1) < tolerance).all()


@cache
def of_times():
    y, censored = follow_up(SIGNAL)
    return quick(X, y, family="survival", censored=censored, covariates=KNOWN, draws=600)


def test_hazard_ratios_are_coxs():
    y, censored = follow_up(SIGNAL)
    cox = sm.PHReg(y, X[KNOWN], status=~censored).fit()
    assert_agrees(of_times(), cox.params, cox.bse)
    assert not caveats(of_times()) and not selected(of_times())
    assert f"Events: {(~censored).sum()} in 400 rows; {censored.sum()} censored" in str(of_times())


def test_survival_curves_cover_the_truth_and_say_where_they_are_guesses():
    rows, times = X[:3].set_axis(list("pqr")), [0.0, 0.5, 1.0]
    table = of_times().predict_survival(rows, times, level=0.999)
    assert list(table) == ["row", "time", "mean", "lower", "upper"]
    assert list(table["row"]) == list("pppqqqrrr") and list(table["time"]) == times * 3
    true = np.exp(-np.outer(np.exp(SIGNAL[:3]), np.square(times))).ravel()
    assert pd.Series(true).between(table["lower"], table["upper"]).all()
    assert (table["upper"] - table["lower"]).max() < 0.4
    with pytest.warns(UserWarning, match="say nothing of survival at 50"):
        assert of_times().predict_survival(rows, 50)["mean"].max() < table["mean"].min()
    for bad in (-1, [np.nan], [], [[1, 2]]):
        with pytest.raises(kit.InputError, match="times must be"):
            of_times().predict_survival(rows, bad)


def test_the_relative_hazard_is_one_at_the_centres():
    fit = of_times()
    assert_allclose(fit.predict(fit.centers.to_frame().T).iloc[0], [1, 0, 1, 1], atol=1e-6)
    ratios = np.log(fit.loo_predict() / fit.predict(X)["mean"])
    assert abs(ratios.mean()) < 0.02 and ratios.std() < 0.05


def test_only_the_order_of_the_times_counts():
    y, censored = follow_up(SIGNAL)
    fits = (quick(X, each, family="survival", censored=censored) for each in (y, 1e4 * y**3))
    assert_frame_equal(*(each.main_effects() for each in fits))


def test_heavily_tied_times_give_the_effects_of_the_grouped_model():
    y, censored = follow_up(SIGNAL)
    visit = np.where(censored, np.floor(2 * y), np.ceil(2 * y))
    seen = visit > 0
    row, at = np.nonzero(np.arange(1, visit.max() + 1) <= visit[:, None])
    event = (at + 1 == visit[row]) & ~censored[row]
    has_events = np.isin(at, at[event])
    columns = np.hstack(
        [X[KNOWN].to_numpy()[row], np.eye(at.max() + 1)[at][:, np.unique(at[event])]]
    )
    link = sm.families.Binomial(sm.families.links.CLogLog())
    known = sm.GLM(1.0 * event[has_events], columns[has_events], family=link).fit()
    fit = quick(
        X[seen],
        visit[seen],
        family="survival",
        censored=censored[seen],
        covariates=KNOWN,
        draws=600,
    )
    assert_agrees(fit, known.params[:3], known.bse[:3])
    assert not caveats(fit)


@pytest.mark.parametrize("covariates", [(), ["c"]])
def test_a_hazard_ratio_that_fades_is_named(covariates):
    rng, treated = np.random.default_rng(1), X["c"] > 0
    early, late = (rng.exponential(np.exp(-X["a"] - each * treated)) for each in (2, 0))
    y = np.where(early < 0.15, early, 0.15 + late)
    fit = quick(X.assign(c=treated), y, family="survival", covariates=covariates)
    assert "the hazard ratio of 'c' changes with time" in caveats(fit)["changes with time"]


def of_uneven_spread(table, is_wide, signal, family, **options):
    """A fit of a y whose noise has three times the sd in the wide rows."""
    hidden = np.asarray(signal + np.random.default_rng(1).logistic(0, 1 + 2 * is_wide))
    if family == "ordinal":
        return quick(table, np.digitize(hidden, [-3, -1, 1, 3]), family=family, **options)
    return quick(table, np.exp(hidden.clip(max=0)), family=family, censored=hidden > 0, **options)


def marks(fit, finding):
    return next(line for line in str(fit).splitlines() if line.startswith(f"  {finding} "))


@pytest.mark.parametrize("is_covariate", [False, True])
@pytest.mark.parametrize("family", ["ordinal", "survival"])
def test_a_pair_with_a_feature_that_only_widens_the_spread_is_doubted(family, is_covariate):
    table = pd.DataFrame({"a": cases.centred(1_000, 1)[:, 0], "wide": np.arange(1_000) % 2})
    options = {"covariates": "wide", "pairs": kit.Between(["wide"], ["a"])} if is_covariate else {}
    fit = of_uneven_spread(table, table["wide"], 3 * table["a"], family, **options)
    label = "changes with grade" if family == "ordinal" else "changes with time"
    assert "ratio of 'wide'" in caveats(fit)[label]
    assert "changes with" in marks(fit, "a × wide")
    assert family == "survival" or ("wide",) not in selected(fit)


@pytest.mark.parametrize("contrasts", ["treatment", "sum"])
def test_so_is_one_with_a_category_whose_other_levels_shift_the_grades(contrasts):
    site = pd.Series(list("ABCD") * 600)
    table = pd.DataFrame({"a": cases.centred(len(site), 1)[:, 0], "site": site})
    signal = 3 * table["a"] + 2.5 * (site == "B") - 2.5 * (site == "D")
    fit = of_uneven_spread(table, site == "C", signal, "ordinal", contrasts=contrasts)
    assert "ratio of 'site'" in caveats(fit)["changes with grade"]
    assert "changes with grade" in marks(fit, "a × site")


@pytest.mark.parametrize("family", ["ordinal", "survival"])
def test_a_real_pair_with_a_covariate_is_not_doubted(family):
    rng, table = np.random.default_rng(1), X.assign(c=X["c"] > 0)
    signal = (table["a"] + 1.5 * table["a"] * table["c"]).to_numpy()
    y = rng.exponential(np.exp(-signal))
    y = y if family == "survival" else np.digitize(rng.logistic(signal), [-2, -0.5, 0, 1])
    fit = quick(table, y, family=family, covariates="c", pairs=kit.Between(["c"], ["a", "b"]))
    assert selected(fit) == {("a",), ("a", "c")} and not caveats(fit)


@pytest.mark.parametrize("random", [None, "site"])
def test_a_pair_from_the_scale_of_the_hazard_is_doubted(random):
    both = X["a"] + X["b"]
    y = np.random.default_rng(1).exponential(np.exp(-0.7 * both - 0.2 * both**2))
    table = X.assign(site=np.arange(N) % 20) if random else X
    found = caveats(quick(table, y, family="survival", random=random))
    assert "'a × b'" in found["scale"] and "log of the time" in found["scale"]


def test_odds_ratios_and_cut_points_are_those_of_statsmodels():
    y = np.digitize(np.random.default_rng(1).logistic(SIGNAL), [-2, -0.5, 0, 1])
    known = OrderedModel(y, X[KNOWN], distr="logit").fit(method="bfgs", disp=False)
    fit = quick(X, y, family="ordinal", covariates=KNOWN, draws=600)
    assert_agrees(fit, known.params[:3].to_numpy(), known.bse[:3].to_numpy())
    table = fit.hyperparameters()
    cuts = table.loc[[f"cut: {at} | {at + 1}" for at in range(4)]]
    thresholds = known.model.transform_threshold_params(known.params)[1:-1]
    assert_allclose(cuts["mean"] - table.loc["intercept", "mean"], thresholds, atol=0.05)
    with pytest.raises(kit.InputError, match='needs a fit of family="survival"'):
        fit.predict_survival(X, 1)


def test_unused_grades_get_next_to_no_probability():
    names = ["none", "low", "some", "mid", "high", "all"]
    codes = np.array([1, 3, 4])[np.digitize(np.random.default_rng(1).logistic(SIGNAL), [-1, 1])]
    fit = quick(X, pd.Categorical.from_codes(codes, names, True), family="ordinal")
    chances = fit.predict(X).filter(like="p_").mean()
    assert list(chances.index) == [f"p_{name}" for name in names]
    assert_allclose(chances, np.bincount(codes, minlength=6) / N, atol=0.02)
    assert selected(fit) == {("a",), ("b",)} and "none (0), low (" in str(fit)


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
@pytest.mark.parametrize("family", ["ordinal", "survival"])
def test_two_grades_or_one_event_time_need_no_parameter(family, tmp_path):
    is_high = np.random.default_rng(1).logistic(SIGNAL) > 0
    arguments = {"y": 2 - is_high, "censored": ~is_high} if family == "survival" else {"y": is_high}
    quick(X, family=family, **arguments).save(tmp_path / "fit.nc")
    fit = kit.load(tmp_path / "fit.nc").extend(1)
    assert selected(fit) == {("a",), ("b",)} and fit.predict(X)["mean"].corr(X["a"]) > 0.5


def test_a_limit_makes_a_false_pair_unless_it_is_named():
    y = np.random.default_rng(1).normal(2 * SIGNAL)
    limit = np.quantile(y, 0.4)
    plain = quick(X, y.clip(limit))
    assert ("a", "b") in selected(plain) and "censored=" in caveats(plain)["floor"]
    fit = quick(X, y.clip(limit), censored=np.where(y < limit, "left", "none"))
    assert selected(fit) == {("a",), ("b",)} and not caveats(fit)
    assert "160 below a limit and 0 above one" in str(fit)
    assert fit.predict(X)["mean"].min() < limit - 3


@pytest.mark.parametrize("method", ["map", "active"])
def test_an_approximation_does_not_take_censored_rows_for_a_lack_of_noise(method):
    y = np.random.default_rng(1).normal(3 * SIGNAL)
    fit = quick(X, y.clip(max=0), censored=y > 0, method=method, prior=None)
    assert fit.hyperparameters().loc["sigma", "mean"] == pytest.approx(1, abs=MAX_Z / N**0.5)
    assert any("holds sigma" in each for each in fit.diagnostics.problems)


@pytest.mark.parametrize("family", ["ordinal", "survival"])
def test_a_feature_that_ranks_the_rows_without_error_is_named(family):
    y = np.digitize(X["a"], [-1, 0, 1]) if family == "ordinal" else np.exp(X["a"])
    assert "no noise" in caveats(quick(X, y, family=family))


@pytest.mark.filterwarnings("ignore:.*(is approximate|Pareto|y is 9)")
@pytest.mark.parametrize("prior", [kit.SpikeAndSlab(), None], ids=["spike", "horseshoe"])
@pytest.mark.parametrize("name", ORACLES)
def test_curves_and_a_random_effect_are_found_together(name, prior):
    rng, site = np.random.default_rng(1), np.arange(N) % 20
    of_site = rng.normal(size=20)
    y, arguments = example(name, rng, (X["a"].abs() * 2 - 1.6 + X["b"] + of_site[site]).to_numpy())
    options = {"curves": ["a"], "random": "site", "prior": prior}
    fit = quick(X.assign(site=site), y, **arguments, **options)
    found = fit.findings().query("selected & share > 0.02").set_index("features")
    assert found["shape"].to_dict() == {("a",): "curve", ("b",): "line"}
    assert np.corrcoef(fit.random_effects("site")["mean"], of_site)[0, 1] > 0.75
    assert -np.inf < fit.loo("site").elpd < fit.loo().elpd


def test_a_checkpoint_of_other_censoring_is_refused(tmp_path):
    y, censored = follow_up(SIGNAL)
    options = {"family": "survival", "checkpoint": tmp_path / "fit.nc", "warmup": 4, "draws": 4}
    first = quick(X, y, censored=censored, **options)
    assert_frame_equal(quick(X, y, censored=censored, **options).predict(X), first.predict(X))
    with pytest.raises(kit.InputError, match="censored"):
        quick(X, y, censored=~censored, **options)
