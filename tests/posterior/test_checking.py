"""Leave-one-out against real refits, and the variance shares against the truth."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm, poisson

import kit
from kit._posterior import loo
from tests.posterior import cases
from tests.posterior.oracle import Oracle


def test_with_every_scale_fixed_leave_one_out_equals_refitting():
    X, rng = cases.centred(30, 3), np.random.default_rng(1)
    weights, offset = rng.permutation(np.tile([0.5, 1, 1.5], 10)), rng.normal(size=30)
    y = X[:, 0] + offset + cases.noise(30)
    prior = kit.Ridge(tau1=0.5, sigma=1.2)

    def fit(rows):
        given = {"precision_weights": weights[rows], "offset": offset[rows]}
        options = {"prior": prior, "pairs": False, "standardize": False, "warmup": 0, "draws": 20}
        return cases.quick(X[rows], y[rows], **given, **options)

    whole = fit(np.arange(30))
    for row in np.flatnonzero(weights == 1)[:3]:  # so that the mean weight stays 1
        mean, sd = fit(np.arange(30) != row).predict(X[[row]], offset=offset[[row]]).iloc[0, :2]
        assert whole.loo_predict()[row] == pytest.approx(mean)
        density = norm.logpdf(y[row], mean, np.hypot(sd, 1.2))
        assert whole.loo().elpd_i[row] == pytest.approx(density)


def test_leave_one_out_is_within_monte_carlo_error_of_refitting():
    X, y = cases.narrow_data()
    whole = cases.quick(X, y, chains=4, draws=250)
    result, predicted, fitted = whole.loo(), whole.loo_predict(), whole.predict(X)["mean"]
    assert result.elpd == pytest.approx(float(result.elpd_i.sum()))
    # The rows that pull hardest on the fit, where leaving out matters most.
    for row in np.argsort(-np.abs(predicted - fitted))[:3]:
        rest = np.delete(X, row, 0), np.delete(y, row)
        oracle = Oracle(cases.quick(*rest, chains=4, draws=250), *rest)
        means, variances = (each.ravel() for each in oracle.joint(oracle.expand(X[[row]])))
        means += rest[1].mean()
        logs = norm.logpdf(y[row], means, np.sqrt(variances + oracle.noises))
        # Two estimates, each from at least 100 effective draws of the scales.
        error = 4 * np.sqrt(2 / 100)
        assert abs(predicted[row] - means.mean()) < error * means.std()
        assert abs(result.elpd_i[row] - logsumexp(logs, b=1 / len(logs))) < error * logs.std()
        assert abs(fitted[row] - means.mean()) > error * means.std()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_every_method_leaves_out_the_rows_used():
    result = cases.study().loo()
    assert list(result.elpd_i["row"]) == [row for row in range(90) if row != 4]
    errors = cases.study().loo_predict() - cases.study_data().dropna()["y"]
    assert 0.5 < errors.std() < 1.5  # the noise has sd 1 on average, and the offset 4
    exact = cases.narrow().loo_predict()
    moved = np.std(exact - cases.narrow().predict(cases.narrow_data()[0])["mean"])
    assert np.std(cases.mode().loo_predict() - exact) < 2 * moved
    assert abs(cases.explicit().loo().elpd - cases.narrow().loo().elpd) < cases.narrow().loo().se


def assert_shares(table, covariates, mains, pairs, noise):
    assert list(table.index) == ["covariates", "main_effects", "pairs", "noise"]
    assert list(table) == ["mean", "sd", "lower", "upper"]
    assert table["mean"].sum() == pytest.approx(1)
    parts = np.var([covariates, mains, pairs], axis=1)
    explained = 1 - noise / (np.var(covariates + mains + pairs) + noise)
    truth = [*explained * parts / parts.sum(), 1 - explained]
    assert (np.abs(table["mean"] - truth) <= 4 * table["sd"] + 1e-12).all()
    assert (table["sd"] < 0.06).all()


@pytest.mark.parametrize("name", ["narrow", "explicit", "mode"])
def test_variance_explained_in_weight_space(name):
    x = cases.centred(80, 6).T
    table = getattr(cases, name)().variance_explained()
    assert_shares(table, 0 * x[0], 2 * x[0] - 3 * x[2], 1.5 * x[0] * x[1], 1)


def test_variance_explained_from_the_kernel():
    x = cases.wide_data()[0].T
    pairs = 1.5 * x[0] * x[1] + 2 * x[30] * x[70]
    assert_shares(cases.wide().variance_explained(), 0 * x[0], 2 * (x[0] - x[2]), pairs, 0.25)


def test_variance_explained_with_covariates_and_weights():
    frame = cases.study_data().dropna()
    x = frame.drop(columns="site")
    x = x - x.mean()
    parts = 0.1 * x["age"], x["a"] + 3 * (frame["site"] == "w"), 0.5 * x["dose"] * x["b"]
    assert_shares(cases.study().variance_explained(), *parts, np.mean(4 / frame["w"]))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_effective_number_of_parameters_counts_the_coefficients(family):
    X, y = cases.narrow_data()
    y = y if family == "gaussian" else np.random.default_rng(0).poisson(np.exp(1 + (y - 50) / 8))
    fit = cases.narrow() if family == "gaussian" else cases.quick(X, y, family=family)
    means = fit.sample_predictions(X).to_numpy().reshape(-1, len(y))
    if family == "gaussian":
        logs = norm.logpdf(
            y, means, fit.to_datatree([])["posterior"]["sigma"].values.reshape(-1, 1)
        )
    else:
        logs = poisson.logpmf(y, means)
    expected = logsumexp(logs, axis=0, b=1 / len(logs)).sum() - fit.loo().elpd
    # The error of each row's mean density, from at least 50 effective draws, added as if alike.
    error = np.sqrt(logs.var(0).sum() / 50)
    assert expected > 3 and abs(fit.loo().p - expected) < 4 * error < expected / 2


def test_unreliable_rows_are_counted_in_plain_words():
    X, y = cases.narrow_data()
    fit = cases.quick(X, y + 40 * (np.arange(80) == 0))
    with pytest.warns(UserWarning) as caught:
        fit.loo_predict()
    (message,) = (str(each.message) for each in caught)
    with pytest.warns(UserWarning, match="Pareto"):
        result = fit.loo()
    is_rough = (result.pareto_k > result.good_k).to_numpy()
    assert is_rough[0] and f"rough for {is_rough.sum()} row" in message and "Pareto" not in message


def test_even_weights_are_not_smoothed_and_predict_as_if_they_were(monkeypatch):
    rng = np.random.default_rng(0)
    mean = rng.normal(size=(6, 4, 100))
    density = mean * np.array([0.0, 0.005, 0.01, 0.3, 1.0, 6.0])[:, None, None]
    left_out = loo.LeftOut(mean, density, 0.0, np.arange(6))
    found = left_out.prediction()
    # Weights of exp(−c·mean) shift a standard normal by −c.
    assert found.mean[:5] == pytest.approx([0.0, -0.005, -0.01, -0.3, -1.0], abs=4 * 1.7 / 20)
    monkeypatch.setattr(loo, "EVEN_WEIGHTS", -1.0)
    smoothed = left_out.prediction()
    assert found.mean == pytest.approx(smoothed.mean, abs=1e-3)
    assert np.all(found.mean[1:3] != smoothed.mean[1:3]) and "1 row of 6" in found.doubt
