import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kit._errors import InputError
from kit.datasets import simulate


def signal(X, truth):
    columns = {f"x{i}": column for i, column in enumerate(X.T)}
    return sum(
        effect * columns[a] * columns.get(b, 1) for a, b, effect in truth.itertuples(index=False)
    )


def test_truth_gives_y():
    X, y, truth = simulate(30, 9, mains=3, pairs=[(7, 3), (4, 4)], correlation=0.5, noise=0)
    assert X.shape == (30, 9)
    assert_allclose(X.mean(axis=0), 0, atol=1e-14)
    assert_allclose(y, signal(X, truth))
    assert list(truth.columns) == ["feature_a", "feature_b", "effect"]
    assert list(truth.feature_a) == ["x0", "x1", "x2", "x3", "x4"]
    assert list(truth.feature_b.fillna("")) == ["", "", "", "x7", "x4"]
    assert list(truth.effect[3:]) == [1, 1]


def test_main_effects_span_one_to_three():
    effects = simulate(3, 500, mains=500, pairs=())[2].effect
    assert 1 <= effects.min() < 1.1 and 2.9 < effects.max() <= 3


@pytest.mark.parametrize("correlation", [0, 0.8, -0.5, 1])
def test_covariance_and_noise(correlation):
    n = 40_000
    X, y, truth = simulate(n, 5, correlation=correlation, noise=2)
    lags = np.abs(np.subtract.outer(range(5), range(5)))
    error = np.sqrt(2 / n)  # the largest standard error of a covariance of unit normals
    assert_allclose(np.cov(X.T), correlation**lags, atol=4 * error)
    assert_allclose(np.var(y - signal(X, truth)), 4, rtol=4 * error)


def test_the_seed_decides_and_more_columns_only_add_decoys():
    X, y, _ = simulate(10, 6, seed=3)
    wider, same, _ = simulate(10, 60, seed=3)
    assert_array_equal(wider[:, :6], X)
    assert_allclose(same, y)
    assert not np.allclose(simulate(10, 6, seed=4)[1], y)


@pytest.mark.parametrize(("d", "effects"), [(1, 1), (2, 3), (4, 5), (5, 6), (6, 6)])
def test_defaults_fit_few_columns(d, effects):
    assert len(simulate(10, d)[2]) == effects


def test_pure_noise():
    _, y, truth = simulate(10, 3, mains=0, pairs=(), noise=0)
    assert truth.empty and not y.any()


@pytest.mark.parametrize(
    "options",
    [
        {"n": 0},
        {"d": 2.5},
        {"mains": -1},
        {"mains": 4},
        {"mains": 6},
        {"pairs": (0, 1)},
        {"pairs": [(0, 3)]},
        {"pairs": [(-1, 0)]},
        {"pairs": [(0, 1), (1, 0)]},
        {"pairs": None},
        {"correlation": 1.1},
        {"noise": -1},
        {"noise": np.nan},
        {"family": "poison"},
        {"seed": -1},
    ],
    ids=str,
)
def test_bad_arguments_are_named(options):
    with pytest.raises(InputError, match=f"^{next(iter(options))}[ =]"):
        simulate(**{"n": 10, "d": 3, **options})
