import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kit._model.covariance import prior_variances
from kit._model.covariance.interactions import Interactions
from kit._model.terms import Terms
from kit._util.arrays import PADDING
from tests.oracles import DESIGNS, Explicit, quick, random_rows, random_scales

pytestmark = pytest.mark.parametrize("design", DESIGNS)
shapes = {"seed": st.integers(0, 2**32), "n": st.integers(1, 12), "d": st.integers(1, 11)}


def kernel_of(model, left=None, is_diagonal=False):
    rows = model.rows
    return Interactions.between(model.problem.structure, left or rows, rows, is_diagonal)


def with_head(kernel, local, head):
    tail = np.where(np.isin(np.arange(len(local)), head), 0.0, local)
    sums = kernel.change(kernel.empty(), 0 * local, np.arange(len(local)), tail)
    return kernel.add_head(sums, tail, head, local[head])


def assert_parts_match(kernel, sums, model, left, scales, local):
    variances = model.prior_sd(scales, local) ** 2
    found = kernel.parts(sums, scales)
    for part, matrix in zip((1, 2), found, strict=True):
        expected = model.design(left) * (variances * (model.part == part)) @ model.matrix.T
        assert_allclose(matrix, expected, rtol=0, atol=1e-9 * (1 + np.abs(expected).max()))


@quick
@given(**shapes)
def test_the_structure_has_exactly_the_terms_of_the_layout(design, seed, n, d):
    rng = np.random.default_rng(seed)
    model = Explicit.random(rng, design, n, d, covariates=2)
    problem, (scales, local) = model.problem, random_scales(rng, d)

    assert sorted(problem.all_terms().factors.tolist()) == sorted(model.terms.factors.tolist())
    assert problem.term_count == model.terms.size
    exists = problem.structure.exists(np.arange(d)[:, None], np.arange(d))
    assert (exists == exists.T).all()
    assert set(map(tuple, np.argwhere(np.triu(exists)))) == set(model.layout.products())
    assert_allclose(problem.rows.columns(model.terms), model.matrix.T)
    assert_allclose(prior_variances(model.terms, local, scales), model.prior_sd(scales, local) ** 2)
    absent = Terms.products(*np.nonzero(~exists))
    assert (model.terms.locate(absent) == -1).all()


@quick
@given(**shapes)
def test_the_kernel_is_the_covariance_of_explicit_features(design, seed, n, d):
    rng = np.random.default_rng(seed)
    model, new = Explicit.random(rng, design, n, d), random_rows(rng, 5, d)
    scales, local = random_scales(rng, d)
    kernel = kernel_of(model, new)
    sums = kernel.change(kernel.empty(), np.zeros(d), np.arange(d), local)
    assert_parts_match(kernel, sums, model, new, scales, local)


@quick
@given(**shapes)
def test_the_diagonal_kernel_is_the_variance_of_explicit_features(design, seed, n, d):
    rng = np.random.default_rng(seed)
    model, (scales, local) = Explicit.random(rng, design, n, d), random_scales(rng, d)
    kernel = kernel_of(model, is_diagonal=True)
    found = sum(kernel.parts(with_head(kernel, local, np.argsort(-local)[:3]), scales))
    expected = model.matrix**2 @ (model.prior_sd(scales, local) ** 2 * (model.part > 0))
    assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@quick
@given(**shapes, head_size=st.integers(0, 4))
def test_changes_of_a_few_scales_keep_the_kernel_right(design, seed, n, d, head_size):
    rng = np.random.default_rng(seed)
    model, (scales, local) = Explicit.random(rng, design, n, d), random_scales(rng, d)
    kernel = kernel_of(model)
    sums = with_head(kernel, local, rng.permutation(d)[:head_size])
    for _ in range(6):
        index = rng.permutation(d)[: rng.integers(1, d + 1)]
        new = rng.uniform(0, 2, len(index)) * (rng.random(len(index)) < 0.8) / scales.tau
        sums = kernel.change(sums, local, np.append(index, PADDING), np.append(new, 7.0))
        local[index] = new
        assert_parts_match(kernel, sums, model, model.rows, scales, local)


@quick
@given(seed=st.integers(0, 2**32), d=st.integers(7, 11))
def test_a_dominant_scale_does_not_swamp_its_own_pairs(design, seed, d):
    """At s = 10⁶, a plain p₁∘p₁ − p₂ keeps only four digits."""
    rng = np.random.default_rng(seed)
    model = Explicit.random(rng, design, 6, d)
    scales, local = random_scales(rng, d, dominant=1e6)
    scales = scales.updated(q=1e-6)  # or its square would hide the pairs
    kernel = kernel_of(model)
    sums = with_head(kernel, local, np.argsort(-local)[:2])
    assert_parts_match(kernel, sums, model, model.rows, scales, local)


def test_a_dominant_scale_that_a_block_shares_does_not_either(design):
    rng = np.random.default_rng(0)
    model, (scales, local) = Explicit.random(rng, design, 6, 9), random_scales(rng, 9)
    block = np.flatnonzero(model.layout.block == 0)
    local[block], kernel, scales = 1e6 / scales.tau, kernel_of(model), scales.updated(q=1e-6)
    assert_parts_match(kernel, with_head(kernel, local, block), model, model.rows, scales, local)
