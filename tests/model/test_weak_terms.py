import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard
from scipy.sparse import csr_array

from kit._model.problem import GaussianData
from kit._model.trace import Draw
from kit._solvers.weak_terms import WeakTerms
from kit._solvers.weight_conditioner import WeightConditioner
from kit._solvers.weight_space import WeightSpace
from kit._util.jax_settings import own_settings
from tests.oracles import (
    DESIGNS,
    MAX_Z,
    Explicit,
    Layout,
    mean_z,
    random_scales,
    rows_of,
    scales_of,
)


@pytest.mark.parametrize("design", DESIGNS)
def test_information_and_score_are_those_left_after_least_squares(design):
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, design, 40, 8, covariates=1, weighted=True)
    is_strong = (model.part == 0) | (rng.random(model.terms.size) < 0.2)
    strong, weak = model.terms.take(is_strong), model.terms.take(~is_strong)
    found = WeakTerms.build(model.problem, strong, weak)

    response, precision = model.observed
    white = np.column_stack([model.matrix, response]) * np.sqrt(precision)[:, None]
    basis = white[:, :-1][:, is_strong]
    left = white - basis @ np.linalg.lstsq(basis, white)[0]
    columns = left[:, :-1][:, ~is_strong]
    assert_allclose(found.information, (columns**2).sum(0))
    assert_allclose(found.score, left[:, -1] @ columns)


@pytest.fixture
def factorial():
    """A full factorial design, whose mains and pairs are all orthogonal."""
    rng = np.random.default_rng(0)
    features = hadamard(32)[[1, 2, 4, 8, 16]] * rng.uniform(0.5, 2, (5, 1))
    observed = GaussianData(rng.normal(size=32), np.full(32, 1.7))
    return Explicit(Layout.of("plain", 5), rows_of(features), observed)


def split(model, listed):
    """Terms 0 and 1 are strong, 0 to 3 active, and those up to `listed` weak."""
    strong, active, weak = (model.terms.take(slice(*at)) for at in [(2,), (4,), (4, listed)])
    weak_terms = WeakTerms.build(model.problem, strong, weak)
    return WeightSpace.build(model.problem, active, weak_terms)


def log_density(likelihood, local, scales):
    with own_settings():
        none = np.arange(0)
        return float(likelihood.head_gradient(local, local, none, 1.0 * none, scales).value)


def mains_only(features, response):
    n = len(response)
    observed = GaussianData(response, np.ones(n))
    return Explicit(Layout.of("mains", len(features)), rows_of(features), observed)


def test_the_likelihood_is_exact_for_few_orthogonal_columns():
    rng, features = np.random.default_rng(1), hadamard(1024)[1:9] * 1.0
    model = mains_only(features, 0.15 * features.sum(0) + rng.normal(size=1024))
    scales, local = scales_of(1.0, 0.15), rng.uniform(0.5, 2, 8)
    exact, without = (
        model.log_likelihood(scales, each) for each in (local, local * (np.arange(8) < 3))
    )
    # Five weak terms in 1,024 rows: the allowance for chance correlation is under 1% of their gain.
    error = log_density(split(model, listed=None), local, scales) - exact
    assert abs(error) < 0.01 * (exact - without)


@pytest.mark.parametrize("variance", [0.2, 1.0])  # each term is still far below one error
def test_very_many_tiny_terms_act_as_noise(variance):
    rng, n, d = np.random.default_rng(1), 100, 1500
    model = mains_only(rng.normal(size=(d, n)), rng.normal(size=n))
    scales = scales_of((1 + variance) ** -0.5, (variance / d) ** 0.5)
    found = log_density(split(model, listed=None), np.ones(d), scales)
    # The columns' chance correlations move the exact value by about n / √d.
    assert abs(found - model.log_likelihood(scales, np.ones(d))) < n / d**0.5


def test_copies_of_a_weak_term_cannot_explain_more_than_there_is():
    rng = np.random.default_rng(1)
    features = np.vstack([rng.normal(size=(3, 200)), np.tile(rng.normal(size=200), (30, 1))])
    likelihood = split(mains_only(features, features[-1] + rng.normal(size=200)), listed=None)
    at = [log_density(likelihood, np.ones(33), scales_of(s, 1.0)) for s in (1, 0.01)]
    assert at[1] < at[0]


@pytest.mark.parametrize("listed", [9, None])
def test_effects_are_exact_for_orthogonal_columns_listed_or_not(factorial, listed):
    rng, size = np.random.default_rng(1), factorial.terms.size
    likelihood = split(factorial, listed)
    conditioner = WeightConditioner(factorial.problem, likelihood.statistics, likelihood.weak_terms)
    scales, local = random_scales(rng, 5)
    draw = Draw(scales=scales, local=local)
    mean, covariance = factorial.posterior(scales, local)
    weights = np.vstack([np.eye(size), rng.normal(size=(3, size))])
    mean, variance = weights @ mean, (weights @ covariance @ weights.T).diagonal()

    reader = conditioner.terms(factorial.terms, csr_array(weights))
    assert_allclose(reader.moments(draw), (mean, variance), rtol=1e-8)
    draws = np.array([reader.sample(draw, rng) for _ in range(1000)])
    standard = (draws - mean) / np.sqrt(variance)
    assert np.abs(mean_z(np.hstack([standard, standard**2 - 1]))).max() < MAX_Z
