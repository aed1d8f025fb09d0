"""Sampling weights, late entry and strata."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import norm
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import kit
from kit._adapt.choose import choose
from kit._adapt.draft import Draft
from kit._adapt.groups import identifiers
from kit._checks.audit import Audit
from kit._checks.evidence import Evidence
from kit._checks.refit import RefitTarget
from kit._checks.subject import Subject
from kit._checks.verdict import model_caveats
from kit._data.prepare import prepare
from kit._model.terms import Terms
from kit._posterior.pooling import GroupTerm
from kit._results.concordance import concordance
from kit._results.kaplan_meier import KaplanMeier
from kit._results.observed import Observed
from kit._search.pair_scan import QUIET
from tests.oracles import MAX_Z, slopes

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
RUN = {"chains": 1, "draws": 400, "n_jobs": 1, "progress": False}
SPIKE = {"prior": kit.SpikeAndSlab(), "adapt": False}
TIMES = {"family": "survival", "censored": "alive", "entry": "entry", "strata": "site"}


def survey(n=500):
    """Rows with a high y, or an `a` near its mean, are the likelier to be sampled."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(10 * n, 3)), columns=list("abc"))
    table["y"] = table.eval("a - b + 0.7 * a * b") + rng.normal(size=10 * n)
    chance = 0.1 + 0.9 * expit(table.eval("1.5 * y - 2 * a**2 + 1"))
    return table.assign(w=1 / chance)[rng.random(10 * n) < chance][:n].sort_values("w")


def cohort(n=900):
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=n)
    table = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n) + site})
    unit = rng.exponential(size=n) / np.exp(table.eval("0.8 * a + 0.7 * b"))
    time, entry = np.where(site, 4 * unit**0.5, unit), rng.random(n) * (table["a"] > 0)
    table = table.assign(y=time.clip(max=4), alive=time > 4, entry=entry)
    return table.assign(site=np.where(site, "south", "north"))[time > entry]


@pytest.fixture(scope="module")
def timed():
    return kit.fit(cohort(), "y", **TIMES, **SPIKE, **RUN, pairs=False)


@pytest.mark.parametrize("prior", [kit.SpikeAndSlab(), kit.Horseshoe()])
def test_a_survey_has_the_estimates_and_the_sandwich_of_weighted_least_squares(prior, tmp_path):
    table = survey()
    fit = kit.fit(table, "y", sampling_weights="w", prior=prior, adapt=False, **RUN)
    X = table[["a", "b", "c"]] - np.average(table[["a", "b", "c"]], 0, table["w"])
    columns = np.c_[X["a"], X["b"], X["a"] * X["b"], np.ones(len(X))]
    model = sm.WLS(table["y"], columns, table["w"])
    robust, size = model.fit(cov_type="HC3"), fit._analysis.data.y.powers.sum()
    naive = model.fit().bse.to_numpy() * np.sqrt(len(table) / size)
    assert robust.bse.iloc[0] > 1.2 * naive[0] and size < 0.75 * len(table)

    draws = fit.sample_effects(["a", "b", ("a", "b")]).to_numpy()[0]
    assert (abs(draws.mean(0) - robust.params[:3]) < 0.5 * robust.bse[:3]).all()
    assert_allclose(draws.std(0), robust.bse[:3], rtol=0.12)
    stream, data = fit._analysis.stream, fit._analysis.data
    mains = Terms.mains([0, 1])
    assert_allclose(stream.plain.terms(mains).sd * data.units(mains), naive[:2], rtol=0.12)
    assert fit.hyperparameters().loc["sigma", "mean"] == pytest.approx(1, abs=0.15)

    new = table[:2].assign(a=[2.0, -2.0], b=0.0, c=0.0)
    a, b = (new[name].to_numpy() - fit.centers[name] for name in "ab")
    sds = robust.t_test(np.c_[a, b, a * b, np.ones(2)]).sd
    assert_allclose(fit.predict(new)["sd"], sds, rtol=0.15)
    assert_allclose(fit.sample_predictions(new)[0].std("draw"), sds, rtol=0.15)
    # The averages are over the population, where the centred columns have a mean of zero.
    slope, means = fit.comparisons("a").iloc[0], fit.marginal_means("a").iloc[[0, -1]]
    assert slope["upper"] - slope["lower"] == pytest.approx(3.92 * robust.bse.iloc[0], rel=0.12)
    assert abs(slope["mean"] - draws[:, 0].mean()) < MAX_Z * robust.bse.iloc[0] / 400**0.5
    expected = robust.t_test(np.c_[means["a"] - fit.centers["a"], np.zeros((2, 2)), np.ones(2)])
    assert (abs(means["mean"] - expected.effect) < 0.5 * expected.sd).all()

    fit.save(tmp_path / "fit.nc")
    loaded = kit.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.main_effects(), fit.main_effects())
    assert loaded.options["sampling_weights"] == "w"
    assert f"500 rows count as {size:.0f}" in str(loaded)


def test_the_pilot_sees_no_flaw_in_a_survey_whatever_the_scale_of_its_weights():
    table = survey()
    one, other = (
        choose(table.assign(w=table["w"] * by), "y", {"sampling_weights": "w"}, QUIET)
        for by in (1, 1234.567)
    )
    assert not one.choices
    assert_array_equal(one.data.y.powers, other.data.y.powers)
    assert_array_equal(one.data.encoding.centers, other.data.encoding.centers)


def test_the_cases_of_a_rare_event_are_not_wasted():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    chosen = choose(rng.normal(size=(400, 3)), y, {"sampling_weights": 1 + 99 * (1 - y)}, QUIET)
    # Unweighted, the information on a log odds ratio is n/4. Kish's size would leave 2 of it.
    assert chosen.data.y.observed.precision.sum() == pytest.approx(100, rel=0.1)


def test_a_finding_that_rests_on_rows_of_large_weight_falls():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(400, 10)), np.where(np.arange(400) < 8, 12.0, 1.0)
    y = X[:, 0] + rng.normal(size=400)
    X[:8, 1], y[:8] = [3, -3] * 4, X[:8, 0] + [3, -3, 3, -3, 3, -3, -3, 3]
    data = prepare(X, y, sampling_weights=weights)
    subjects = [Subject.of_number(data.problem, GroupTerm((at,))) for at in (0, 1)]
    evidence = Evidence(data, subjects, RefitTarget(data.y.observed, powers=data.y.powers), 0.05)
    assert (evidence.t > evidence.bar).all()
    assert evidence.with_sampling_weights().tolist() == [False, True]


def weighted_outcome(family):
    table, rng = cohort(80), np.random.default_rng(1)
    options = TIMES if family == "survival" else {"family": family}
    y = {"binomial": table["y"] > 1, "ordinal": table["y"].round()}.get(family, table["y"])
    options = options | {"censored": "alive"} if family == "gaussian" else options
    weights = rng.uniform(0.2, 3, len(y))
    data = prepare(table, y.to_numpy() + 0, features=["a"], sampling_weights=weights, **options)
    return data.outcome, 0.5 * table["a"].to_numpy(), rng


@pytest.mark.parametrize("family", ["gaussian", "student_t", "binomial", "ordinal"])
def test_augmented_data_have_the_weighted_score_on_average(family):
    """Fisher's identity."""
    outcome, f, rng = weighted_outcome(family)
    law, eta = outcome.distribution(), outcome.shift + f
    draws = (law.augment(rng, outcome.values, eta) for _ in range(400))
    scores = np.array([precision * (response - eta) for response, precision in draws])
    expected = (
        outcome.powers * slopes(lambda at: law.log_density(outcome.values, at), eta).diagonal()
    )
    assert (abs(scores.mean(0) - expected) < 1e-4 + MAX_Z * scores.std(0) / 20).all()


@pytest.mark.parametrize("family", ["ordinal", "survival"])
def test_the_sums_over_rows_agree_with_their_densities(family):
    outcome, f, rng = weighted_outcome(family)
    law, eta = outcome.distribution(), outcome.shift + f

    def density(logs):
        own = replace(law, parameter=np.exp(logs))
        return outcome.powers @ own.log_density(outcome.values, eta) + own.log_prior()

    points = rng.normal(0, 0.3, (2, len(outcome.parameter)))
    (one, gradient), (other, _) = map(law.parameter_posterior(outcome.values, eta), points)
    assert one - other == pytest.approx(density(points[0]) - density(points[1]))
    assert_allclose(gradient, np.ravel(slopes(density, points[0])), rtol=1e-4, atol=1e-5)
    by_level = law.by_level(outcome.values, eta).times(outcome.powers)
    assert_allclose(by_level.score.sum(1), outcome.score_and_weight(law, f)[0], atol=1e-9)


def test_entry_and_strata_give_the_estimates_of_cox(timed):
    table = cohort()
    data = table["y"], table[["a", "b"]], ~table["alive"]
    cox = PHReg(*data, entry=table["entry"], strata=table["site"]).fit()
    assert (abs(PHReg(*data).fit().params - cox.params) > 3 * cox.bse).all()
    found = timed.main_effects(["a", "b"])
    assert (abs(found["mean"] - cox.params) < 0.3 * cox.bse).all()
    assert_allclose(found["sd"], cox.bse, rtol=0.15)
    assert not any("proportional" in each for each in timed.diagnostics.problems)


def test_a_new_row_has_the_baseline_of_its_stratum(timed, tmp_path):
    timed.save(tmp_path / "fit.nc")
    fit, times = kit.load(tmp_path / "fit.nc"), np.array([0.7, 2.0])
    new = pd.DataFrame({"a": 0.0, "b": 0.0, "site": ["south", "north"]})
    found, truth = fit.predict_survival(new, times, level=0.999), np.r_[(times / 4) ** 2, times]
    assert ((found["lower"] < np.exp(-truth)) & (np.exp(-truth) < found["upper"])).all()
    drawn = fit.sample_predictions(new, observed=True).to_numpy()[0]
    assert_allclose((drawn[..., None] > times).mean(0).ravel(), found["mean"], atol=0.1)
    with pytest.raises(kit.InputError, match="the strata 'east'"):
        fit.predict_survival(new.assign(site="east"), 1)
    assert "Strata of 'site'" in str(fit)


def test_a_marginal_chance_of_the_event_takes_each_rows_own_stratum(timed):
    table = cohort()
    time = np.quantile(table["y"][~table["alive"]], 0.5, method="inverted_cdf")
    for at, mean, lower, upper in timed.marginal_means("a")[6::6].itertuples(index=False):
        alive = timed.predict_survival(table.assign(a=at), time)["mean"].mean()
        assert abs(1 - alive - mean) < MAX_Z * (upper - lower) / 4 / 400**0.5


def test_clusters_that_are_sampled_by_their_effects_count_by_their_weights(tmp_path):
    rng = np.random.default_rng(0)
    x, v, shared = rng.normal(size=(3, 3_000))
    chance = np.where(x * shared > 0, 0.2, 0.02)
    g = np.repeat(np.flatnonzero(rng.random(len(x)) < chance), 4)
    table = pd.DataFrame({"g": g, "x": x[g], "v": v[g], "w": 1 / chance[g]})
    table["y"] = table["v"] + shared[g] + 0.4 * rng.normal(size=len(g))
    options = {"covariates": ["x"], "sampling_weights": "w", "random": "g"}
    fit = kit.fit(table, "y", **options, **SPIKE, **RUN)
    columns = sm.add_constant(table[["x", "v"]])
    robust = sm.WLS(table["y"], columns, table["w"]).fit(cov_type="cluster", cov_kwds={"groups": g})
    assert sm.OLS(table["y"], columns).fit().params["x"] > robust.params["x"] + 4 * robust.bse["x"]
    draws, errors = fit.sample_effects(["x", "v"]).to_numpy()[0], robust.bse[1:]
    assert_allclose((draws.mean(0) - robust.params[1:]) / errors, 0, atol=MAX_Z / 200**0.5)
    assert_allclose(draws.std(0), errors, rtol=MAX_Z / 400**0.5)
    assert fit.hyperparameters()["mean"]["sigma"] == pytest.approx(0.4, rel=0.15)

    fit.save(tmp_path / "fit.nc")
    found, weights = kit.load(tmp_path / "fit.nc"), table.groupby("g")["w"].first().to_numpy()
    predicted = found.predict(table)["mean"] - table["v"]
    for effects in found.random_effects("g")["mean"].to_numpy(), predicted.groupby(g).mean():
        for own in weights == 5, weights == 50:
            slope = np.polyfit(shared[np.unique(g)][own], effects[own], 1)[0]
            assert slope == pytest.approx(1, abs=0.3)


def test_clusters_in_which_few_were_sampled_count_for_no_more():
    rng = np.random.default_rng(0)
    x, v, shared = rng.normal(size=(3, 150))
    sampled = np.where(x * shared > 0, 12, 3)  # of each cluster's hundred
    g = np.arange(len(x)).repeat(sampled)
    table = pd.DataFrame({"g": g, "x": x[g], "v": v[g], "w": 100 / sampled[g]})
    table["y"] = table["v"] + shared[g] + 0.4 * rng.normal(size=len(g))
    fit = kit.fit(table, "y", covariates=["x"], sampling_weights="w", random="g", **SPIKE, **RUN)
    columns = sm.add_constant(table[["x", "v"]])
    robust = sm.WLS(table["y"], columns, table["w"]).fit(cov_type="cluster", cov_kwds={"groups": g})
    draws, errors = fit.sample_effects(["x", "v"]).to_numpy()[0], robust.bse[1:]
    assert_allclose((draws.mean(0) - robust.params[1:]) / errors, 0, atol=MAX_Z / 200**0.5)
    assert_allclose(draws.std(0), errors, rtol=MAX_Z / 400**0.5)


def test_settings_are_the_populations_and_a_filled_gap_is_none_of_them():
    table = survey(300)
    table["flag"] = (1.0 * (table["y"] > 0)).sample(frac=1, random_state=0).to_numpy()
    table["flag"], table["rare"] = table["flag"].mask(table["c"] > 1.2), table["c"].clip(lower=1)
    options = {"sampling_weights": "w", "missing": "impute", **SPIKE, **RUN | {"draws": 30}}
    fit = kit.fit(table, "y", **options)
    assert fit.comparisons("flag")["contrast"].tolist() == ["1 vs 0"]
    settings = fit.comparisons("b", by="a")["a"]
    shares = [np.average(table["a"] <= each, weights=table["w"]) for each in settings]
    assert_allclose(shares, [0.25, 0.5, 0.75], atol=0.02)
    assert len(fit.comparisons("b", by="rare")) == 2


def test_a_covariate_that_the_strata_absorb_is_left_out():
    table = cohort(200)
    table["beds"] = np.where(table["site"] == "south", 10, 90)
    with pytest.warns(UserWarning, match="'beds'.*within the strata"):
        data = prepare(table, "y", covariates=["beds", "site", "b"], **TIMES)
    assert data.encoding.covariate_columns == ["b"]
    with pytest.raises(kit.InputError, match="constant within the strata"):
        prepare(table, "y", covariates=[("a", "site")], **TIMES)


def test_a_finding_that_is_a_difference_between_the_strata_is_withheld():
    rng = np.random.default_rng(0)
    site, X = rng.integers(3, size=600) - 1, rng.normal(size=(5, 600))
    X[0], X[4] = X[0] + 2 * site, site
    y = rng.exponential(size=600) / np.exp(0.6 * X[1] * site + 0.5 * X[2] * X[3] + 0.5 * X[0])
    data = prepare(X.T, y, family="survival", strata=site)
    absorbed, stand_in = GroupTerm((4,)), GroupTerm((0,), (1,))
    found = GroupTerm((0,)), GroupTerm((2,), (3,)), absorbed, stand_in
    audit = Audit(
        data=data,
        subjects=[Subject.of_number(data.problem, each) for each in found],
        target=RefitTarget(data.y.observed, data.outcome, data.outcome.distribution()),
        latents=np.zeros((1, 600)),
    )
    assert [each.findings for each in model_caveats(audit) if each.label == "strata"] == [
        (absorbed,),
        (stand_in,),
    ]


def test_setting_the_column_of_the_strata_sets_the_baseline():
    table = cohort(400)
    table["ward"] = table["site"].mask((table["site"] == "north") & (table["b"] > 0), "east")
    options = TIMES | {"strata": "ward", "features": ["a", "ward", "site"], "pairs": False}
    fit = kit.fit(table, "y", **options, **SPIKE, **RUN | {"draws": 100, "warmup": 50})
    time = np.quantile(table["y"][~table["alive"]], 0.5, method="inverted_cdf")
    for ward, mean, *_ in fit.marginal_means("ward").itertuples(index=False):
        alive = fit.predict_survival(table.assign(ward=ward), time)["mean"].mean()
        assert mean == pytest.approx(1 - alive, abs=0.02)
    with pytest.raises(kit.InputError, match="constant within the strata"):
        fit.comparisons("site")


@pytest.mark.parametrize("recurs", [False, True])
def test_spells_of_follow_up_need_no_random_effect_unless_events_recur(recurs):
    table = cohort(100).assign(id=lambda t: "p" + t.index.astype(str))
    middle = (table["entry"] + table["y"]) / 2
    spells = pd.concat([table.assign(y=middle, alive=not recurs), table.assign(entry=middle)])
    change = identifiers(Draft(spells, "y", TIMES, {}))
    assert change.keywords == (
        {"random": (kit.Random("id"),)} if recurs else {"features": ["a", "b"]}
    )


def test_leave_one_out_has_one_scale_whatever_the_effective_size():
    """Or a model that counts the rows as fewer would seem to predict better."""
    table = survey(200)
    fit = kit.fit(table, "y", sampling_weights="w", **SPIKE, **RUN | {"draws": 100})
    logs = norm.logpdf(table.eval("y - a + b - 0.7 * a * b"))
    with warnings.catch_warnings(action="ignore"):  # of Pareto's k, in so few draws
        loo = fit.loo()
    assert loo.elpd == pytest.approx(200 * np.average(logs, weights=table["w"]), rel=0.06)
    assert loo.elpd == pytest.approx(float(loo.elpd_i.sum()))


def test_a_sampling_weight_does_not_change_the_noise_of_a_limited_mean():
    table = survey(200)
    table["y"] = table["y"].clip(lower=0)
    fit = kit.fit(table, "y", sampling_weights="w", censored="at_minimum", **SPIKE, **RUN)
    at, mean, *_ = fit.marginal_means("c").iloc[12]
    expected = np.average(fit.predict(table.assign(c=at))["mean"], weights=table["w"])
    assert mean == pytest.approx(expected, abs=0.003)


def test_rows_are_compared_only_while_both_are_at_risk():
    table = cohort(100)
    y, entry, a = (table[name].to_numpy() for name in ("y", "entry", "a"))
    site, is_event = (table["site"] == "south").to_numpy(int), ~table["alive"].to_numpy()
    rows = Observed(y, 1.0 * ~is_event, entry, site)
    is_pair = is_event[:, None] & (entry < y[:, None]) & (y[:, None] < y) & (site[:, None] == site)
    assert concordance(-a, rows) == pytest.approx((a[:, None] > a)[is_pair].mean())
    ours, known = KaplanMeier.of(rows), SurvfuncRight(y, is_event, entry=entry)
    assert_allclose(ours.at(known.surv_times), known.surv_prob)
    assert_allclose((ours.shares * np.sqrt(ours.variances))[1:], known.surv_prob_se)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("w", -1.0, "sampling_weights.* from 0 up"),
        ("w", np.nan, "missing .* sampling_weights"),
        ("w", 1e9, "so uneven"),
        ("entry", 5.0, "must come before"),
        ("entry", -1.0, "time from 0 up"),
        ("site", None, "missing .* strata"),
        ("site", "east", "no event in 'east'"),
    ],
)
def test_a_bad_value_is_refused(column, value, message):
    table = cohort(200).assign(w=1.0)
    table.loc[table["alive"].idxmax(), column] = value
    with pytest.raises(kit.InputError, match=message):
        prepare(table, "y", sampling_weights="w", **TIMES)


def test_rows_of_no_weight_are_left_out():
    table = survey(50)
    with pytest.warns(UserWarning, match="sampling weight of 0"):
        data = prepare(table.assign(w=table["w"] * (table["c"] > 0)), "y", sampling_weights="w")
    assert_array_equal(data.design.rows_used, table["c"] > 0)


def test_what_cannot_work_is_refused():
    with pytest.raises(kit.InputError, match="links them all"):
        prepare(survey(50), "y", sampling_weights="w", random=kit.Serial())
    with pytest.raises(kit.InputError, match="is for family"):
        prepare(survey(50), "y", strata="c")
