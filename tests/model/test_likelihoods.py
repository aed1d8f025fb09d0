"""Both marginal likelihoods, and their hand-written gradients, against explicit features."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from kit._engines.horseshoe.head import ROUGH_SIGNAL
from kit._engines.horseshoe.target import Point, Target, in_weight_space, of_kernel
from kit._model.problem import GaussianData
from kit._solvers import linalg
from kit._solvers.function_space import FunctionSpace, KernelFactor
from kit._solvers.weight_space import WeightSpace, reduce_rows
from kit._util import arrays
from kit._util.arrays import PADDING, padded
from kit._util.jax_settings import own_settings
from tests.oracles import (
    Explicit,
    Layout,
    cache_of,
    quick,
    random_scales,
    rows_of,
    scales_of,
    slopes,
    values_of,
)

D, HEAD = 8, 4


@jax.jit
def in_a_program(likelihood, scales, tail, local, head):
    """What NUTS asks of a likelihood. `head` ends in padding."""
    given = tail, arrays.put(local, head, 0.0), head, local[head], scales
    return likelihood.head_gradient(*given), likelihood.roughly().head_gradient(*given)


def along_sigma(likelihood, problem, scales, local, head, tail):
    """As the exact step has it, from a point with another σ."""
    point = Point(scales=scales.with_noise(3.0), local=local, head=head, tail=tail)
    if isinstance(likelihood, WeightSpace):
        return in_weight_space(likelihood, point).log_density(scales.sigma)
    target = Target(likelihood=likelihood, prior=None, shared=problem.structure.scales)
    with own_settings():
        return of_kernel(target, problem, point, HEAD + 1, 2.0, []).log_density(scales.sigma)


@pytest.mark.parametrize(
    ("space", "design", "n"),
    # Each is a program. A study has squares and factors, and `test_kernel` has every design.
    [("kernel", design, 14) for design in ("plain", "mains", "between", "study")]
    + [("weight", "study", 60), ("weight", "study", 14)],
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
        likelihood, constant = FunctionSpace.build(problem), np.log(precision).sum() / 2
    else:
        likelihood, constant = WeightSpace.build(problem, problem.all_terms()), 0.0
    head = np.sort(np.argsort(-local)[:HEAD])
    tail_local = np.where(np.isin(np.arange(D), head), 0.0, local)
    tail = cache_of(likelihood, tail_local)
    with own_settings():
        given = tail, padded(local, likelihood.width), np.append(head, PADDING)
        exact, rough = jax.device_get(in_a_program(likelihood, scales, *given))
    values = np.array(values_of(scales)[:4])
    gradient, rough_gradient = (
        np.append(values * values_of(each.by_scales)[:4], each.by_head * np.append(local[head], 1))
        for each in (exact, rough)
    )
    if np.mean(precision * response**2) > ROUGH_SIGNAL * scales.sigma**2:  # it is then not used
        rough_gradient = gradient

    def explicit(logs):
        moved = local.copy()
        moved[head] *= np.exp(logs[4:])
        return model.log_likelihood(scales_of(*values * np.exp(logs[:4])), moved)

    close = {"rtol": 1e-8, "atol": 1e-8}
    found = exact.value, rough.value, along_sigma(likelihood, problem, scales, local, head, tail)
    assert_allclose(found, model.log_likelihood(scales, local) + constant, **close)
    expected = [*slopes(explicit, np.zeros(4 + HEAD)), 0.0]
    if dominant:
        # Rounding on either side reaches 4e-7. In the float32 inverse it spreads over all entries,
        # and reaches 0.0015 of the largest.
        assert_allclose(gradient, expected, rtol=1e-6, atol=1e-6)
        assert_allclose(rough_gradient, expected, atol=5e-3 * np.abs([1.0, *expected]).max())
    else:
        assert_allclose(gradient, expected, **close)
        assert_allclose(rough_gradient, expected, rtol=1e-3, atol=1e-3)


def test_a_categorys_root_gives_the_density_and_the_slope_in_its_scale():
    """Two categories, then curves and a number. The second category is in the tail."""
    rng, n, block = np.random.default_rng(0), 27, np.repeat(range(4), [4, 3, 2, 1])
    indicators = np.vstack([np.arange(k)[:, None] == rng.integers(k, size=n) for k in (4, 3)])
    features = np.vstack([indicators - indicators.mean(1)[:, None], rng.normal(size=(3, n))])
    layout = Layout.of("plain", len(block))._replace(block=block, scale=block)
    model = Explicit(layout, rows_of(features), Explicit.random(rng, "plain", n, 1).observed)
    likelihood, scales = FunctionSpace.build(model.problem), scales_of(0.5, 0.5)
    assert (likelihood.covariance.interactions.roots.place >= 0).sum() == 7
    head = np.flatnonzero(block != 1)
    for own in [3.0, 0.4, 1.0, 2.0], [1.5, 0.4, 1.0, 2.0]:  # the largest is held out of the sums
        local = np.array(own)[block]
        tail = cache_of(likelihood, local * (block == 1))
        with own_settings():
            given = tail, padded(local, likelihood.width), np.append(head, PADDING)
            found, _ = jax.device_get(in_a_program(likelihood, scales, *given))

        def explicit(logs, local=local):
            return model.log_likelihood(scales, local * np.exp(logs[block] * (block != 1)))

        assert_allclose(found.value, explicit(np.zeros(4)), rtol=1e-9)
        by_scale = np.bincount(block[head], found.by_head[:-1] * local[head])
        assert_allclose(by_scale, slopes(explicit, np.zeros(4)), atol=1e-7)


def test_the_blocked_inverse_gives_the_normal_gradient():
    n, rng = 5 * linalg.LEAF_SIZE + 3, np.random.default_rng(0)  # odd halves at every level
    root, response = rng.normal(size=(n, n)), rng.normal(size=n)
    covariance = root @ root.T / n + np.eye(n)

    def density_and_gradient(shrunk):
        factor = KernelFactor(shrunk, GaussianData(response, np.ones(n)), 1.0)
        return factor.log_density, factor.gradient(np.float64)

    with own_settings():
        found = jax.jit(density_and_gradient)(covariance - np.eye(n))
    inverse = np.linalg.inv(covariance)
    expected = multivariate_normal.logpdf(response, cov=covariance) + n / 2 * np.log(2 * np.pi)
    assert_allclose(found[0], expected, rtol=1e-12)
    solution = inverse @ response
    assert_allclose(found[1], (np.outer(solution, solution) - inverse) / 2, atol=1e-12)


def test_reducing_the_rows_in_chunks_keeps_every_sum_of_squares(monkeypatch):
    monkeypatch.setattr(arrays, "ELEMENTS_PER_CHUNK", 200)
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "study", 90, D, covariates=1, weighted=True)
    reduced, (response, precision) = reduce_rows(model.problem, model.terms), model.observed
    for coefficients in rng.normal(size=(3, model.terms.size)):
        found = reduced.rss + np.sum((reduced.projected - reduced.triangle @ coefficients) ** 2)
        assert_allclose(found, precision @ (response - model.matrix @ coefficients) ** 2)
