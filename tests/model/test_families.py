"""The families and the draws of their latent values, against SciPy and explicit features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from kit._model.families import FAMILIES
from kit._solvers.basis import Basis
from kit._solvers.latent import FunctionPrior, weight_latents
from kit._util.jax_settings import own_settings
from tests.oracles import MAX_Z, Explicit, distribution, mean_z, random_scales, slopes

DISCRETE = ["binomial", "poisson", "negative_binomial"]
NUMBERS = ["gaussian", "student_t", *DISCRETE]  # the others are in test_ordered
SETTINGS = {"trials": 12, "parameter": 2.5, "sigma": 0.7}


@pytest.mark.parametrize("family", NUMBERS)
def test_density_and_slope(family):
    y, eta = np.array([0.0, 1, 3, 12, 7]), np.array([-3, 0.2, 4, 1, -0.5])
    ours = FAMILIES[family](**SETTINGS)

    def oracle(eta):
        return distribution(family, eta, **SETTINGS).log_density(y)

    assert_allclose(ours.log_density(y, eta), oracle(eta))
    slope, curvature = ours.score_and_weight(y, eta)
    assert_allclose(slope, slopes(oracle, eta).diagonal(), rtol=1e-7)
    if family in DISCRETE:
        assert_allclose(
            curvature, -slopes(lambda at: ours.score_and_weight(y, at)[0], eta).diagonal()
        )
        known = distribution(family, eta, **SETTINGS).frozen
        assert_allclose(ours.cdf(y, eta), known.cdf(y))
        assert_allclose(ours.variance(eta), known.var())


@pytest.mark.parametrize("family", NUMBERS)
def test_draws_follow_the_distribution(family):
    y = FAMILIES[family](**SETTINGS).sample(np.random.default_rng(0), np.full(20_000, 0.8))
    known = distribution(family, 0.8, **SETTINGS).frozen
    cuts = known.ppf([0.05, 0.3, 0.6, 0.95])
    assert np.abs(mean_z((y[:, None] <= cuts) - known.cdf(cuts))).max() < MAX_Z


def test_a_vanishing_dispersion_gives_the_poisson():
    y, eta = np.array([0.0, 5, 10_000]), np.array([1, 1, 9.2])
    found = FAMILIES["negative_binomial"](parameter=1e-14).log_density(y, eta)
    assert_allclose(found, stats.poisson.logpmf(y, np.exp(eta)), atol=1e-6)


@pytest.mark.parametrize(("space", "n"), [("function", 9), ("function", 30), ("weight", 30)])
@own_settings()
def test_latent_draws_have_the_posterior_of_explicit_features(space, n):
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "plain", n, 4, covariates=1, weighted=True)
    (scales, local), fixed, columns = random_scales(rng, 4), model.rows.unpenalised, model.matrix.T
    half = model.prior_sd(scales, local) / np.where(model.part > 0, 2, 1)
    if space == "weight":
        basis, kept = Basis.of(model.rows, model.terms), len(columns)
        products = basis.inner_products(model.observed)
        found = weight_latents(rng, basis, products, local, scales, 20_000)
    else:
        root, kept = (columns * half[:, None])[len(fixed) :], len(fixed)
        prior = FunctionPrior.of(fixed, root.T @ root, scales.sigma**2)
        found = prior.given(rng, model.observed, scales.sigma, 2.0, 20_000)

    mean, covariance = model.posterior(scales, local)
    read = np.vstack([model.matrix, np.eye(len(columns))[:kept]])
    assert_allclose(found.mean, read @ mean, atol=1e-8)
    probes = np.vstack([np.eye(len(read)), rng.normal(size=(10, len(read)))])
    variances = np.diag(probes @ read @ covariance @ read.T @ probes.T)
    assert np.abs(mean_z((found.noise @ probes.T) ** 2 / variances - 1)).max() < MAX_Z
