import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard
from scipy.sparse import csr_array

from kit._model.likelihood import Draw
from kit._model.remainder import Remainder
from kit._model.terms import Observed, Rows
from kit._model.weight_space import WeightSpaceLikelihood
from tests.oracles import DESIGNS, MAX_Z, Explicit, Layout, mean_z, random_scales


@pytest.mark.parametrize("design", DESIGNS)
def test_information_and_score_are_those_left_after_least_squares(design):
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, design, 40, 8, covariates=1, weighted=True)
    is_strong = (model.part == 0) | (rng.random(model.terms.size) < 0.2)
    strong, weak = model.terms.take(is_strong), model.terms.take(~is_strong)
    found = Remainder.build(model.problem, strong, weak)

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
    observed = Observed(rng.normal(size=32), np.full(32, 1.7))
    return Explicit(Layout.of("plain", 5), Rows(features, np.ones((1, 32))), observed)


def split(model, listed):
    """Terms 0 and 1 are strong, 0 to 3 active, and those up to `listed` in the remainder."""
    strong, active, weak = (model.terms.take(slice(*at)) for at in [(2,), (4,), (4, listed)])
    remainder = Remainder.build(model.problem, strong, weak)
    return WeightSpaceLikelihood.build(model.problem, active, remainder)


def test_the_likelihood_is_exact_for_orthogonal_columns(factorial):
    rng, likelihood = np.random.default_rng(1), split(factorial, listed=None)
    log_density = jax.jit(WeightSpaceLikelihood.log_density)
    for _ in range(10):
        scales, local = random_scales(rng, 5)
        with jax.enable_x64():
            found = float(log_density(likelihood, local, scales))
        assert_allclose(found, factorial.log_likelihood(scales, local), rtol=1e-10)


@pytest.mark.parametrize("listed", [9, None])
def test_effects_are_exact_for_orthogonal_columns_listed_or_not(factorial, listed):
    rng, size = np.random.default_rng(1), factorial.terms.size
    conditioner = split(factorial, listed).conditioner(factorial.problem, np.inf)
    scales, local = random_scales(rng, 5)
    conditional = conditioner.condition(Draw(scales, local, np.zeros(0)))
    mean, covariance = factorial.posterior(scales, local)
    weights = np.vstack([np.eye(size), rng.normal(size=(3, size))])
    mean, variance = weights @ mean, (weights @ covariance @ weights.T).diagonal()

    reader = conditioner.terms(factorial.terms, csr_array(weights))
    assert_allclose(reader.moments(conditional), (mean, variance), rtol=1e-8)
    draws = np.array([reader.sample(conditional, rng) for _ in range(1000)])
    standard = (draws - mean) / np.sqrt(variance)
    assert np.abs(mean_z(np.hstack([standard, standard**2 - 1]))).max() < MAX_Z
