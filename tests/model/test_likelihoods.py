"""Both marginal likelihoods, and their hand-written gradients, against explicit features."""

from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from kit._model import terms
from kit._model.parameters import Globals
from kit._solvers import kernel_likelihood, linalg
from kit._solvers.kernel_likelihood import ROUGH_SIGNAL, KernelLikelihood
from kit._solvers.weight_space import WeightSpaceLikelihood, reduce_rows
from tests.oracles import DESIGNS, Explicit, quick, random_scales, slopes

D, HEAD = 8, 4


@jax.jit
def evaluate(likelihood, scales, local, head, index, new, rough_signal):
    """What a sweep asks of a likelihood. `head` and `index` end in padding."""
    tail_local = local.at[head].set(0.0, mode="drop")
    head_local = local.at[head].get(mode="fill", fill_value=0.0)
    tail = likelihood.change(likelihood.empty(), jnp.zeros(D), jnp.arange(D), tail_local)
    cache = likelihood.add_head(tail, tail_local, head, head_local)

    def of_logs(logs):
        moved = head_local * jnp.exp(logs[4:])
        moved_scales = Globals(*(jnp.array(scales[:4]) * jnp.exp(logs[:4])), 1.0)
        with patch.object(kernel_likelihood, "ROUGH_SIGNAL", rough_signal):
            return likelihood.head_log_density(tail, tail_local, head, moved, moved_scales)

    return (
        *likelihood.solve(cache, scales),
        *jax.value_and_grad(of_logs)(jnp.zeros(4 + len(head))),
        likelihood.log_density(likelihood.change(cache, local, index, new), scales),
    )


@pytest.mark.parametrize(
    ("space", "design", "n"),
    [("kernel", design, 14) for design in DESIGNS]
    + [("weight", "squares", 60), ("weight", "study", 60), ("weight", "study", 14)],
)
@settings(quick, max_examples=8)
@given(seed=st.integers(0, 2**32), weighted=st.booleans(), dominant=st.sampled_from([None, 50]))
def test_density_and_gradient_match_explicit_features(space, design, n, seed, weighted, dominant):
    rng = np.random.default_rng(seed)
    model = Explicit.random(rng, design, n, D, 2 * (design in ("study", "between")), weighted)
    scales, local = random_scales(rng, D, dominant)
    model = model.given(model.simulate(rng, scales, local))
    problem, (response, precision) = model.problem, model.observed
    if space == "kernel":
        likelihood, constant = KernelLikelihood.build(problem), np.log(precision).sum() / 2
    else:
        likelihood, constant = WeightSpaceLikelihood.build(problem, problem.all_terms()), 0.0
    head, index = np.sort(np.argsort(-local)[:HEAD]), rng.permutation(D)[:3]
    changed = local.copy()
    changed[index] *= rng.uniform(0.5, 2, 3)

    with jax.enable_x64():
        padded = np.append(head, D), np.append(index, D), np.append(changed[index], 7.0)
        found = jax.device_get(evaluate(likelihood, scales, local, *padded, 0.0))
        rough_gradient = evaluate(likelihood, scales, local, *padded, ROUGH_SIGNAL)[3]
    value, solution, head_value, gradient, changed_value = found

    def explicit(logs):
        moved = local.copy()
        moved[head] *= np.exp(logs[4:])
        return model.log_likelihood(Globals(*(scales[:4] * np.exp(logs[:4])), 1.0), moved)

    close = {"rtol": 1e-8, "atol": 1e-8}
    assert_allclose([value, head_value], model.log_likelihood(scales, local) + constant, **close)
    assert_allclose(changed_value, model.log_likelihood(scales, changed) + constant, **close)
    expected = [*slopes(explicit, np.zeros(4 + HEAD)), 0.0]
    if dominant:
        # Rounding on either side reaches 4e-7. In the float32 inverse it spreads over all entries,
        # and reaches 0.0015 of the largest.
        assert_allclose(gradient, expected, rtol=1e-6, atol=1e-6)
        assert_allclose(rough_gradient, expected, atol=5e-3 * np.abs([1.0, *expected]).max())
    else:
        assert_allclose(gradient, expected, **close)
        assert_allclose(rough_gradient, expected, rtol=1e-3, atol=1e-3)
    residual = precision * (response - model.matrix @ model.posterior(scales, local)[0])
    found = likelihood.residual(problem, solution)
    assert_allclose(found / np.linalg.norm(found), residual / np.linalg.norm(residual), **close)


def test_the_blocked_inverse_gives_the_normal_gradient():
    n, rng = 5 * linalg.LEAF_SIZE + 3, np.random.default_rng(0)  # odd halves at every level
    root, response = rng.normal(size=(n, n)), rng.normal(size=n)
    covariance = root @ root.T / n + np.eye(n)
    with jax.enable_x64():
        found = jax.jit(linalg.normal_log_density_and_gradient)(covariance, response)
    inverse = np.linalg.inv(covariance)
    expected = multivariate_normal.logpdf(response, cov=covariance) + n / 2 * np.log(2 * np.pi)
    assert_allclose(found[0], expected, rtol=1e-12)
    solution = inverse @ response
    assert_allclose(found[1], (np.outer(solution, solution) - inverse) / 2, atol=1e-12)


def test_reducing_the_rows_in_slabs_keeps_every_sum_of_squares(monkeypatch):
    monkeypatch.setattr(terms, "ELEMENTS_PER_CHUNK", 200)
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "study", 90, D, covariates=1, weighted=True)
    reduced, (response, precision) = reduce_rows(model.problem, model.terms), model.observed
    for coefficients in rng.normal(size=(3, model.terms.size)):
        found = reduced.rss + np.sum((reduced.projected - reduced.factor @ coefficients) ** 2)
        assert_allclose(found, precision @ (response - model.matrix @ coefficients) ** 2)
