"""The likelihoods of grades, times and censored values, and the test of proportionality."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

from kit._checks.response import trend_scores
from kit._data.prepare import prepare
from tests.oracles import MAX_Z, mean_z, slopes
from tests.ordered import ORACLES, example

N, SIGMA = 40, 0.7


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("kit._util.arrays.ELEMENTS_PER_CHUNK", 2_000)


def case(name, n=N):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    y, arguments = example(name, rng, X[:, 0])
    outcome = prepare(X, y, standardize=False, **arguments).outcome
    oracle = ORACLES[name](outcome)
    return outcome, oracle, oracle.parameters(rng, 3) ** 0.3, X


@pytest.mark.parametrize("name", ORACLES)
def test_density_slope_and_curvature(name):
    outcome, oracle, parameters, X = case(name)
    y, eta, ours = outcome.values, X[:, 1], outcome.distribution(parameters[0], SIGMA)

    def known(at):
        return oracle.log_density(y, at, parameters[0], SIGMA)

    assert_allclose(ours.log_density(y, eta), known(eta), rtol=1e-6)
    slope, curvature = ours.score_and_weight(y, eta)
    assert_allclose(slope, slopes(known, eta).diagonal(), rtol=1e-4, atol=1e-6)
    own = slopes(lambda at: ours.score_and_weight(y, at)[0], eta).diagonal()
    assert_allclose(curvature, -own, rtol=1e-5, atol=1e-8)
    far = np.resize([-300.0, 300.0], N)
    assert np.isfinite([ours.log_density(y, far), *ours.score_and_weight(y, far)]).all()


@pytest.mark.parametrize("name", ["ordinal", "survival"])
def test_draws_of_the_parameter_broadcast_against_rows(name):
    outcome, _, parameters, X = case(name)
    rows, eta = outcome.take(np.s_[:, None]), X[:, :1] * np.ones(3)
    together = rows.distribution(parameters).log_density(rows.values, eta)
    apart = [outcome.distribution(each).log_density(outcome.values, X[:, 0]) for each in parameters]
    assert_allclose(together, np.transpose(apart))


@pytest.mark.parametrize("name", ["ordinal", "survival"])
def test_the_parameters_posterior_is_the_likelihood_times_the_prior(name):
    outcome, oracle, parameters, X = case(name)
    median, sd = (4 / 3, 2) if name == "ordinal" else (1, 1)

    def known(logs):
        fit = oracle.log_density(outcome.values, X[:, 1], np.exp(logs)).sum()
        return fit + stats.norm.logpdf(logs, np.log(median), sd).sum()

    ours, logs = (
        outcome.distribution().parameter_posterior(outcome.values, X[:, 1]),
        np.log(parameters),
    )
    assert_allclose(np.diff([ours(each)[0] for each in logs]), np.diff(list(map(known, logs))))
    assert_allclose(ours(logs[0])[1], np.ravel(slopes(known, logs[0])), rtol=1e-4, atol=1e-5)
    priors = outcome.distribution(parameters).log_prior()
    assert_allclose(np.diff(priors), np.diff(stats.norm.logpdf(logs, np.log(median), sd).sum(1)))


def test_new_grades_and_their_mean_follow_the_distribution():
    outcome, oracle, parameters, _ = case("ordinal")
    ours, chances = (
        outcome.distribution(parameters[0]),
        oracle.chances(np.array(0.4), parameters[0]),
    )
    y = ours.sample(np.random.default_rng(0), np.full(20_000, 0.4))
    assert np.abs(mean_z((y[:, None] == oracle.values) - chances)).max() < MAX_Z
    assert ours.mean(0.4) == pytest.approx(chances @ oracle.values)


def test_new_times_and_the_cumulative_hazard_follow_the_distribution():
    outcome, oracle, parameters, _ = case("survival")
    ours, times = outcome.distribution(parameters[0]), outcome.levels.values
    known = oracle.hazards(parameters[0]).cumsum()
    assert_allclose([ours.cumulative_hazard(each) for each in times], known)
    y = ours.sample(np.random.default_rng(0), np.full(20_000, -0.4))
    later = stats.expon.sf(known * np.exp(-0.4))
    assert np.abs(mean_z((y[:, None] > times) - later)).max() < MAX_Z
    assert np.isinf(y[y > times[-1]]).all()
    end = outcome.levels.end
    assert ours.cumulative_hazard(end + 1) > ours.cumulative_hazard(end) == pytest.approx(known[-1])


def test_both_weights_of_a_time_have_fishers_information_as_their_mean():
    outcome, oracle, parameters, X = case("survival")
    y = oracle.sample(np.random.default_rng(0), np.tile(X[:, 0], (5_000, 1)), parameters[0])
    ours = replace(outcome.distribution(parameters[0]), censored=oracle.sides(y))
    score, curvature = ours.score_and_weight(y, X[:, 0])
    for weight in (curvature, ours.steady_weight(y, X[:, 0])):
        assert abs(mean_z((weight - score**2).sum(1, keepdims=True))) < MAX_Z


def test_the_information_on_the_baseline_is_the_curvature_when_most_times_are_tied():
    rng = np.random.default_rng(0)
    y = rng.geometric(0.7, 3_000).astype(float)
    given = {"family": "survival", "censored": y > 3, "standardize": False}
    outcome = prepare(rng.normal(size=(len(y), 2)), y.clip(max=3), **given).outcome

    def log_posterior(logs):
        own = outcome.distribution(np.exp(logs))
        return own.log_density(outcome.values, np.zeros(len(y))).sum() + np.sum(own.log_prior())

    curvature = -slopes(lambda at: slopes(log_posterior, at), np.log(outcome.parameter))
    assert_allclose(outcome.levels.information, curvature, rtol=0.02)


@pytest.mark.usefixtures("small_chunks")
def test_the_test_of_hazards_is_the_score_test_of_a_regression_on_person_periods():
    outcome, _, _, X = case("survival", 300)
    levels, y = outcome.levels, outcome.values
    row, at = np.nonzero(levels.values <= y[:, None])
    periods = pd.get_dummies(levels.period[at]).to_numpy(float)
    options = {
        "family": sm.families.Binomial(sm.families.links.CLogLog()),
        "offset": np.log(levels.hazards[at]),
    }
    event = (y[row] == levels.values[at]) & (outcome.censored[row] == 0)
    null = sm.GLM(1.0 * event, np.hstack([X[row], periods]), **options).fit(tol=1e-12)
    effects, rates = null.params[:2], null.params[2:]
    level = np.average(rates, weights=levels.centring_weights)
    ours = trend_scores(X.T, outcome, np.exp(np.diff(rates)), X @ effects + level - outcome.shift)
    events = levels.centring_weights
    passed = (events.cumsum() - events / 2)[levels.period[at]] / events.sum()
    known = [null.score_test(exog_extra=(each * passed)[:, None]).statistic for each in X[row].T]
    assert_allclose(ours**2, np.ravel(known), rtol=1e-4)


@pytest.mark.usefixtures("small_chunks")
def test_the_test_of_odds_is_the_score_test_of_a_multinomial_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = np.digitize(X[:, 0] + rng.logistic(size=300) * np.exp(0.2 * X[:, 1]), [-2.5, -1, 0, 0.5])
    null = OrderedModel(y, X, distr="logit").fit(method="newton", disp=False)
    cuts = null.model.transform_threshold_params(null.params)[1:-1]

    def statistic(column):
        def log_chances(at):
            *effects, trend = at[len(cuts) :]
            ends = at[: len(cuts)] - (X @ effects)[:, None] - trend * np.outer(column, cuts)
            return np.log(np.diff(stats.logistic.cdf(ends), prepend=0, append=1)).ravel()

        at = np.r_[cuts, null.params[:2], 0]
        of_grades = slopes(log_chances, at).reshape(len(at), -1)
        score = of_grades.reshape(len(at), len(y), -1)[:, np.arange(len(y)), y].sum(1)
        return score @ np.linalg.solve((of_grades * np.exp(log_chances(at))) @ of_grades.T, score)

    outcome, gaps = prepare(X, y, family="ordinal").outcome, np.diff(cuts)
    latent = X @ null.params[:2] + outcome.distribution(gaps).cuts[0] - cuts[0] - outcome.shift
    assert_allclose(
        trend_scores(X.T, outcome, gaps, latent) ** 2, list(map(statistic, X.T)), rtol=1e-3
    )
