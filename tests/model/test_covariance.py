"""A new part of the covariance is one class and one declared scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kit
from kit._model import covariance, parameters
from kit._model.covariance.base import Component, products
from kit._util.pytree import pytree
from tests.oracles import MAX_Z

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")


@pytree
class FirstFeature(Component):
    """A further effect of feature 0, whose prior sd is σ times a half-Cauchy scale."""

    matrix: np.ndarray

    names = ("first",)

    @classmethod
    def between(cls, structure, left, right, is_diagonal):
        return cls(matrix=products(left.features[:1], right.features[:1], np.ones(1), is_diagonal))

    def parts(self, sums, scales):
        return ((scales.sigma * scales["first"]) ** 2 * self.matrix,)

    @classmethod
    def variances(cls, terms, local, scales):
        return (scales.sigma * scales["first"]) ** 2 * (terms.is_main & (terms.first == 0))

    @classmethod
    def masks(cls, terms, d):
        return (np.full(terms.size, False),)


@pytest.mark.parametrize("method", ["kernel", "auto"])
def test_a_new_component_reaches_the_sampler_and_the_results(method, monkeypatch):
    declaration = parameters.Declaration(
        public_name="first",
        exists=lambda structure, options: True,
        log_prior=lambda prior, scales: parameters.log_half_cauchy(scales["first"]),
        start=lambda prior, noise: 1.0,
        start_spread=1.0,
        curvature=lambda rows, head: 2.0,
        with_sigma=-1,
        with_effects=1,
    )
    monkeypatch.setattr(covariance, "COMPONENTS", [*covariance.COMPONENTS, FirstFeature])
    monkeypatch.setitem(parameters.DECLARED, "first", declaration)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 3))
    y = 0.6 * X[:, 0] + rng.normal(size=20)
    prior = kit.Ridge(tau1=1e-6, sigma=1.0)  # which leaves only the new component and the intercept
    options = {"pairs": False, "standardize": False, "n_jobs": 1, "progress": False}
    fit = kit.fit(X, y, prior=prior, method=method, chains=2, warmup=60, draws=400, **options)

    sds = np.tan(np.pi / 2 * (np.arange(2000) + 0.5) / 2000)  # quantiles of the half-Cauchy
    x, weight = X[:, 0], np.linalg.inv(np.eye(20) + 100)
    score, variances = x @ weight @ y, 1 / (x @ weight @ x + sds**-2)
    evidence = np.sqrt(variances) / sds * np.exp(score**2 * variances / 2)
    expected = np.average(score * variances, weights=evidence)
    error = np.sqrt(
        np.cov(score * variances, aweights=evidence) / fit.hyperparameters().ess["first"]
    )
    assert_allclose(fit.main_effects(["x0"])["mean"], expected, atol=MAX_Z * error)
    assert_allclose(np.diff(fit.predict(np.eye(3)[[1, 0]])["mean"]), expected, atol=MAX_Z * error)
    assert "first" in fit.variance_explained().index
