"""The warnings about pairs that only make up for a wrong assumption."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kit
from kit._data.design import prepare
from kit._posterior.assumptions import _Refit, doubts
from kit._posterior.pooling import Pooled
from tests.posterior.cases import centred, noise, quick, selected

N = 200


def caveats(X, y, pairs, mains=(), **options):
    found = [Pooled((a,)) for a in mains] + [Pooled((a,), (b,)) for a, b in pairs]

    def name(pooled):
        return ":".join(f"x{side[0]}" for side in pooled if side)

    return doubts(prepare(X, y, **options).problem, found, name)


def curved_data():
    """x2 is curved, and x1 and x3 are its near copies. Only x4·x5 is a pair."""
    X = centred(N, 6)
    X[:, [1, 3]] = X[:, [2]] + 0.4 * X[:, [1, 3]]
    return X, X[:, 2] ** 2 + X[:, 4] * X[:, 5] + noise(N) / 2


def test_the_robust_t_is_that_of_refits_without_each_row():
    X, y = centred(30, 3), noise(30)
    whole = np.linalg.lstsq(X, y)[0]
    shifts = [np.linalg.lstsq(np.delete(X, r, 0), np.delete(y, r))[0] - whole for r in range(30)]
    assert_allclose(_Refit.of(X.T, y).robust_t, abs(whole) / np.linalg.norm(shifts, axis=0), 1e-5)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_curved_feature_is_named_though_it_is_in_no_finding(standardize):
    X, y = curved_data()
    (found,) = caveats(3 * X + 1, y, [(1, 3), (4, 5)], standardize=standardize)
    assert "'x1:x3' goes if the effect of 'x2'" in found and "x4" not in found


def test_pairs_from_the_scale_of_y_ask_for_a_transform():
    X = centred(N, 6)
    y = np.exp(X[:, :4].sum(1) / 4) + noise(N) / 10
    (found,) = caveats(X, y, [(0, 1), (2, 3)], range(4))
    assert "'x0:x1'" in found and "y transformed" in found


@pytest.mark.parametrize("rare", [False, True])
def test_a_pair_of_one_row_is_doubted(rare):
    X, y = centred(N, 6), noise(N)
    X[0, :2], y[0] = 4, 12
    if rare:  # only that row has both
        X[:, :2] = np.arange(N)[:, None] % [2, 4] == [0, 1]
        X[0, :2] = 1
    (found,) = caveats(X, y, [(0, 1)])
    assert "rests on a few rows" in found


def test_known_uneven_noise_is_no_cause_for_doubt():
    X = centred(N, 6)
    sd = 0.2 + 3 * (X[:, 0] * X[:, 1]) ** 2
    y = 1.5 * X[:, 0] * X[:, 1] + sd * noise(N)
    assert caveats(X, y, [(0, 1)]) and not caveats(X, y, [(0, 1)], precision_weights=sd**-2)


@pytest.mark.parametrize("binary", [False, True])
def test_a_real_pair_is_seldom_doubted(binary):
    doubted = 0
    for seed in range(100):
        X = centred(N, 6, seed)
        X = np.sign(X) if binary else X
        y = X[:, 0] + X[:, 1] + 0.4 * X[:, 0] * X[:, 1] + noise(N, seed)
        doubted += bool(caveats(X, y, [(0, 1)], [0, 1]))
    assert doubted <= 2


def test_a_fit_warns_of_a_curve_and_squares_cure_it():
    X, y = curved_data()
    plain = quick(X, y, method="map")
    assert selected(plain.interactions()) > {("x4", "x5")}
    assert "squares=True" in plain.diagnostics.problems[-1] and "squares=True" in str(plain)
    cured = kit.fit(X, y, method="map", squares=True, progress=False)
    assert selected(cured.interactions()) == {("x2", "x2"), ("x4", "x5")}
    assert len(cured.diagnostics.problems) == 1
