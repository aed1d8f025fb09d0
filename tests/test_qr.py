"""`qr=True`. With one scale for all of Q's coefficients it is Zellner's g-prior, in closed form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kit
from tests.posterior import cases

N, NAMES = 60, list("abcdef")
CENTRED = kit.datasets.simulate(N, 6, correlation=0.8)[0] * [1, 10, 0.1, 2, 5, 1]
X = pd.DataFrame(CENTRED + np.arange(6), columns=NAMES)
Y = 3 + CENTRED @ [2, 0, 10, 0, 0, 0] + cases.noise(N)
QR = {"pairs": False, "qr": True}


@pytest.mark.parametrize("method", ["auto", "kernel"])
def test_a_ridge_on_q_is_the_g_prior(method):
    prior, kept = kit.Ridge(tau1=0.2, sigma=0.5), N * 0.2**2 / (1 + N * 0.2**2)
    fit = cases.quick(X, Y, **QR, prior=prior, method=method, chains=1, warmup=0, draws=400)
    mean = kept * np.linalg.lstsq(CENTRED, Y)[0]
    covariance = kept * (0.5 * Y.std()) ** 2 * np.linalg.inv(CENTRED.T @ CENTRED)
    table = fit.main_effects(NAMES)
    assert_allclose(table["mean"], mean)
    assert_allclose(table["sd"], covariance.diagonal() ** 0.5)
    assert_allclose(fit.predict(X[:5])["mean"], Y.mean() + CENTRED[:5] @ mean)

    a, b, both = fit.sample_effects(["a", "b", kit.Group(["a", "b"])]).to_numpy()[0].T
    assert_allclose(both, a + b * X["b"].std() / X["a"].std(), atol=1e-4)
    expected = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    error = np.arctanh(np.corrcoef(a, b)[0, 1]) - np.arctanh(expected)
    assert abs(error) < 4 / len(a) ** 0.5


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_it_is_the_fit_of_q_in_the_units_of_x(family):
    y, options = Y if family == "gaussian" else Y > 3, {"family": family, "method": "map"}
    R = np.linalg.cholesky(CENTRED.T @ CENTRED / N).T
    Q, age = pd.DataFrame(CENTRED @ np.linalg.inv(R), columns=NAMES), cases.noise(N, 1)
    of_x = cases.quick(X.assign(age=age), y, **QR, covariates="age", **options)
    of_q = cases.quick(Q.assign(age=age), y, pairs=False, covariates="age", **options)
    theta = R @ of_x.main_effects(NAMES)["mean"]
    assert_allclose(theta, of_q.main_effects(NAMES)["mean"], atol=1e-4)
    for read in (kit.Fit.covariate_effects, kit.Fit.variance_explained):
        assert_allclose(read(of_x)["mean"], read(of_q)["mean"], atol=1e-4)
    assert_allclose(of_x.loo_predict(), of_q.loo_predict(), atol=1e-4)


def test_it_is_saved_and_extended_and_a_checkpoint_knows_it(tmp_path):
    path, short = tmp_path / "fit.nc", {"chains": 1, "warmup": 30}
    whole = cases.quick(X, Y, **QR, **short, draws=20)
    cases.quick(X, Y, **QR, **short, draws=10, checkpoint=path)
    with pytest.warns(kit.ConvergenceWarning):
        extended = kit.load(path).extend(10)
    cases.assert_identical(cases.results(extended, X), cases.results(whole, X))
    assert "qr=True" in repr(extended)
    with pytest.raises(kit.InputError, match="other qr="):
        cases.quick(X, Y, pairs=False, **short, draws=10, checkpoint=path)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (X, {"pairs": True}, "Pass pairs=False"),
        (X, {"pairs": kit.Between(["a"], ["b"])}, "Pass pairs=False"),
        (X, {"squares": True}, "no squares"),
        (X, {"method": "active", "prior": kit.Ridge()}, 'Use method="auto"'),
        (X, {"qr": "yes"}, 'qr="yes"'),
        (X.assign(total=X["a"] + X["b"]), {}, "'total' is a combination"),
        (cases.centred(N, N), {}, "more rows than features"),
        (cases.centred(N, 2_500), {}, "at most 2,500 terms"),
    ],
)
def test_what_cannot_work_is_refused(features, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.fit(features, Y, **QR | options)
