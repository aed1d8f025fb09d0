import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kit._solvers import lapack

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.parametrize("n", [0, 1, 7])
def test_triangles_are_solved_and_inverted_in_any_layout(layout, dtype, atol, n):
    rng = np.random.default_rng(0)
    lower = layout(np.tril(rng.random((n, n)) + 2 * np.eye(n)).astype(dtype))
    before = lower.copy()
    assert_allclose(lapack.invert(lower) @ lower, np.eye(n), atol=atol)
    for shape in [(n,), (n, 0), (n, 3)]:
        right = layout(rng.random(shape).astype(dtype))
        for matrix, transposed in ((lower, False), (lower.T, True)):
            found = lapack.solve(lower, right, transposed)
            assert found.dtype == dtype
            assert_allclose(matrix @ found, right, atol=atol)
    assert_array_equal(lower, before)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("n", [0, 1, 7])
def test_a_factor_is_numpys_in_any_layout(layout, n):
    root = np.random.default_rng(0).normal(size=(n, n + 2))
    expected = np.linalg.cholesky(root @ root.T)
    assert_allclose(lapack.factorise(layout(root @ root.T)), expected, rtol=1e-12)
    with pytest.raises(np.linalg.LinAlgError):
        lapack.factorise(layout(np.diag([1.0] * n + [-1.0])))


def test_a_wrong_shape_never_reaches_fortran():
    with pytest.raises(ValueError, match="no Cholesky factor"):
        lapack.factorise(np.ones((2, 3)))
    with pytest.raises(ValueError, match="cannot solve"):
        lapack.solve(np.eye(3), np.ones((2, 5)), False)
