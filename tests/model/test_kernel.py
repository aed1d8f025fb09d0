import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kit._model.kernel import Kernel, own_products
from kit._model.scale_prior import prior_variances
from kit._model.terms import TermList
from tests.oracles import DESIGNS, Explicit, quick, random_rows, random_scales

pytestmark = pytest.mark.parametrize("design", DESIGNS)
shapes = {"seed": st.integers(0, 2**32), "n": st.integers(1, 12), "d": st.integers(1, 11)}


def assert_parts_match(kernel, sums, model, left, scales, local):
    variances = model.prior_sd(scales, local) ** 2
    found = kernel.mains_and_products(sums, scales)
    for part, matrix in zip((1, 2), found, strict=True):
        expected = model.design(left) * (variances * (model.part == part)) @ model.matrix.T
        assert_allclose(matrix, expected, rtol=0, atol=1e-9 * (1 + np.abs(expected).max()))
    assert_allclose(kernel.matrix(sums, scales), sum(found), rtol=1e-9, atol=1e-9)


@quick
@given(**shapes)
def test_the_structure_has_exactly_the_terms_of_the_layout(design, seed, n, d):
    rng = np.random.default_rng(seed)
    model = Explicit.random(rng, design, n, d, covariates=2)
    problem, (scales, local) = model.problem, random_scales(rng, d)

    assert sorted(zip(*problem.all_terms(), strict=True)) == sorted(zip(*model.terms, strict=True))
    assert problem.term_count == model.terms.size
    exists = problem.structure.exists(np.arange(d)[:, None], np.arange(d))
    assert (exists == exists.T).all()
    assert set(map(tuple, np.argwhere(np.triu(exists)))) == set(model.layout.products())
    assert_allclose(problem.rows.columns(model.terms), model.matrix.T)
    assert_allclose(prior_variances(model.terms, local, scales), model.prior_sd(scales, local) ** 2)
    absent = TermList.pairs(*np.nonzero(~exists))
    assert (model.terms.locate(absent) == -1).all()


@quick
@given(**shapes)
def test_the_kernel_is_the_covariance_of_explicit_features(design, seed, n, d):
    rng = np.random.default_rng(seed)
    model, new = Explicit.random(rng, design, n, d), random_rows(rng, 5, d)
    scales, local = random_scales(rng, d)
    kernel = Kernel(model.problem.structure, new.features, model.rows.features)
    sums = kernel.change(kernel.empty(), np.zeros(d), np.arange(d), local)
    assert_parts_match(kernel, sums, model, new, scales, local)


@quick
@given(**shapes)
def test_the_diagonal_kernel_is_the_variance_of_explicit_features(design, seed, n, d):
    rng = np.random.default_rng(seed)
    model, (scales, local) = Explicit.random(rng, design, n, d), random_scales(rng, d)
    features = model.rows.features
    kernel = Kernel(model.problem.structure, features, features, own_products)
    empty = kernel.empty()._replace(lead=local.argmax())
    found = kernel.matrix(kernel.change(empty, np.zeros(d), np.arange(d), local), scales)
    expected = model.matrix**2 @ (model.prior_sd(scales, local) ** 2 * (model.part > 0))
    assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@quick
@given(**shapes, has_lead=st.booleans())
def test_changes_of_a_few_scales_keep_the_kernel_right(design, seed, n, d, has_lead):
    rng = np.random.default_rng(seed)
    model, local = Explicit.random(rng, design, n, d), np.zeros(d)
    kernel = Kernel(model.problem.structure, model.rows.features, model.rows.features)
    sums = kernel.empty()._replace(lead=rng.integers(d)) if has_lead else kernel.empty()
    scales, _ = random_scales(rng, d)
    for _ in range(6):
        index = rng.permutation(d)[: rng.integers(1, d + 1)]
        new = rng.uniform(0, 2, len(index)) * (rng.random(len(index)) < 0.8) / scales.tau
        sums = kernel.change(sums, local, index, new)
        local[index] = new
        assert_parts_match(kernel, sums, model, model.rows, scales, local)


@quick
@given(seed=st.integers(0, 2**32), d=st.integers(7, 11))
def test_a_dominant_scale_does_not_swamp_its_own_pairs(design, seed, d):
    """At s = 10⁶, a plain A∘A − B keeps only four digits."""
    rng = np.random.default_rng(seed)
    model = Explicit.random(rng, design, 6, d)
    scales, local = random_scales(rng, d, dominant=1e6)
    scales = scales._replace(square=1e-6)  # or its square would hide the pairs
    kernel = Kernel(model.problem.structure, model.rows.features, model.rows.features)
    empty = kernel.empty()._replace(lead=local.argmax())
    sums = kernel.change(empty, np.zeros(d), np.arange(d), local)
    assert_parts_match(kernel, sums, model, model.rows, scales, local)
