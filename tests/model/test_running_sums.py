import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kit._model.covariance.interactions import Interactions
from kit._model.covariance.outer_products import plus_own_products
from kit._solvers import function_space
from kit._solvers.function_space import moved_sums
from kit._util.jax_settings import own_settings
from kit._util.place import Place
from tests.oracles import Explicit, random_scales


def test_moved_sums_give_the_covariance_of_explicit_features(monkeypatch):
    monkeypatch.setattr(function_space, "SIZES_FOR_FEW_ROWS", (2, 4))
    rng, n, d = np.random.default_rng(0), 7, 16  # so the padding of an index reads a real column
    model = Explicit.random(rng, "study", n, d)
    problem, (scales, first) = model.problem.padded(), random_scales(rng, d)
    second = np.where(np.arange(d) % 3 == 0, random_scales(rng, d)[1], first)
    with own_settings():
        kernel = Interactions.between(problem.structure, problem.rows, problem.rows, False)
        kernel = jax.device_put(kernel)
        earlier = moved_sums(
            kernel, Place.DEVICE.run(Interactions.empty, kernel), np.zeros(d), first
        )
        later = moved_sums(kernel, earlier, first, second)
        for sums, local in ((later, second), (earlier, first)):
            assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(sums))
            variances = model.prior_sd(scales, local) ** 2 * (model.part > 0)
            expected = model.matrix * variances @ model.matrix.T
            found = sum(kernel.parts(sums, scales))[:n, :n]
            assert_allclose(found, expected, rtol=0, atol=1e-9 * expected.max())


@pytest.mark.parametrize("k", [3, 20, 70])
def test_a_symmetric_update_is_the_plain_product(k):
    rng, n = np.random.default_rng(0), 603  # which no tile divides
    matrix, columns = rng.normal(size=(n, n)), rng.normal(size=(k, n))
    weights = rng.normal(size=k) * (np.arange(k) > 0)
    expected = matrix + np.einsum("k,ka,kb->ab", weights, columns, columns)
    for place in Place:
        found = place.run(plus_own_products, matrix, columns, weights)
        assert_allclose(np.asarray(found), expected, rtol=0, atol=1e-11)
