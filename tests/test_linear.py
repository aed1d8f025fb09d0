"""The closed forms, against the textbook formulas, quadrature and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kit
from kit import linear
from tests.oracles import MAX_Z, mean_z

X, Y, _ = kit.datasets.simulate(30, 4, correlation=0.7)


@pytest.mark.parametrize("rows", [3, 30])
def test_with_sigma_given_the_posterior_is_that_of_the_normal_equations(rows):
    local, A, y = np.array([3, 0.1, 1, 20]), X[:rows], Y[:rows]
    found = linear.conjugate_posterior(A, y, tau=0.2, local=local, sigma=1.5)
    inverse = np.linalg.inv(A.T @ A + np.diag((0.2 * local) ** -2))
    assert_allclose(found.mean, inverse @ A.T @ y)
    assert_allclose(found.covariance, 1.5**2 * inverse)
    assert found.df == np.inf


def test_with_a_prior_on_sigma_the_posterior_matches_quadrature():
    x, y = X[:8, 0], Y[:8]
    beta, variance = np.meshgrid(np.linspace(-60, 60, 2401), np.geomspace(0.05, 1e4, 400))
    sd = np.sqrt(variance)
    weights = stats.norm.pdf(y, beta[..., None] * x, sd[..., None]).prod(2) * variance
    weights *= stats.norm.pdf(beta, 0, 0.5 * sd) * stats.invgamma.pdf(variance, 2, scale=2)
    found = linear.conjugate_posterior(x[:, None], y, tau=0.5, sigma="inverse_gamma")
    errors = beta - found.mean
    first, second, fourth = (np.average(errors**k, weights=weights) for k in (1, 2, 4))
    assert_allclose([first, second], [0, found.sd[0] ** 2], atol=1e-4)
    assert_allclose(fourth / second**2, 3 + 6 / (found.df - 4), rtol=1e-2)
    assert_allclose(found.noise_variance, np.average(variance, weights=weights), rtol=1e-4)


def test_on_the_columns_of_q_the_mean_is_least_squares_shrunk_by_kappa():
    (Q, R), local = linear.qr(X), np.array([3, 0.1, 1, 0])
    assert_allclose(Q @ R, X)
    assert_allclose(Q.T @ Q, 30 * np.eye(4), atol=1e-12)
    assert (R.diagonal() > 0).all() and not np.tril(R, -1).any()
    kappa = linear.shrinkage_factor(30, 0.1, local, variance=4)
    found = linear.conjugate_posterior(2 * Q, Y, tau=0.1, local=local)
    assert_allclose(found.mean, (1 - kappa) * np.linalg.lstsq(2 * Q, Y)[0])


def test_the_global_scale_gives_the_expected_number_of_effects():
    local = np.abs(np.random.default_rng(0).standard_cauchy((20_000, 50)))
    counts = linear.effective_nonzeros(100, linear.global_scale(100, 50, 5), local)
    assert abs(mean_z(counts - 5)) < MAX_Z


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linear.conjugate_posterior(X, Y[1:]), "a y for each row"),
        (lambda: linear.conjugate_posterior(X, Y, local=[1, 2]), "local scale for each column"),
        (lambda: linear.conjugate_posterior(X, Y, sigma="half_normal"), "inverse_gamma"),
        (lambda: linear.conjugate_posterior(X, Y, tau=0), "above 0"),
        (lambda: linear.conjugate_posterior(X * np.nan, Y), "finite"),
        (lambda: linear.effective_nonzeros(9, np.ones(3), np.ones((3, 2))), r"tau\[:, None\]"),
        (lambda: linear.global_scale(9, 5, 5), "not below d=5"),
        (lambda: linear.qr(X[:, [0, 1, 0]]), "not linearly independent"),
        (lambda: linear.qr(X[:3]), "no more columns than rows"),
        (lambda: linear.qr(Y), "rows by columns"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(kit.InputError, match=message):
        call()
