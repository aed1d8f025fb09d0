"""The warnings about pairs that only make up for a wrong assumption."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kit
from kit._data.design import prepare
from kit._posterior.assumptions import doubts
from kit._posterior.pooling import Pooled
from kit._posterior.refit import Refit
from tests.posterior.cases import centred, noise, quick, selected

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
N = 200


def caveats(X, y, pairs, mains=(), **options):
    """Each end of a pair is a column's number, or a tuple of them."""
    found = [Pooled(*(tuple(np.atleast_1d(end)) for end in pair)) for pair in pairs]
    found = doubts(prepare(X, y, **options).problem, [Pooled((a,)) for a in mains] + found)
    return found.caveats(lambda pooled: ":".join(f"x{side[0]}" for side in pooled if side))


def curved_data():
    """x2 is curved, and x1 and x3 are its near copies. Only x4·x5 is a pair."""
    X = centred(N, 6)
    X[:, [1, 3]] = X[:, [2]] + 0.4 * X[:, [1, 3]]
    return X, X[:, 2] ** 2 + X[:, 4] * X[:, 5] + noise(N) / 2


def test_the_t_is_the_textbook_one():
    x, y = noise(30, 1), noise(30)
    line = stats.linregress(x, y)
    found = Refit(np.vander(x, 3).T, y).t([1, 2])[0]
    assert found == pytest.approx(abs(line.slope) / line.stderr, 1e-5)


def test_the_robust_t_is_that_of_refits_without_each_row():
    X, y = centred(30, 3), noise(30)
    whole = np.linalg.lstsq(X, y)[0]
    shifts = [np.linalg.lstsq(np.delete(X, r, 0), np.delete(y, r))[0] - whole for r in range(30)]
    expected = abs(whole) / np.linalg.norm(shifts, axis=0)
    assert_allclose(Refit(X.T, y).robust_t([0, 1, 2]), expected, 1e-5)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-5, 0), (3, 1e4)])
@pytest.mark.parametrize("pair", [(1, 3), ((1, 2, 3), (1, 2, 3))])
def test_a_curved_feature_is_named_in_any_units(unit, origin, pair):
    X, y = curved_data()
    (found,) = caveats(unit * X + origin, unit * y + origin, [pair, (4, 5)], standardize=False)
    assert "curved effect of 'x2' can take the place of 'x1:" in found and "x4" not in found


def test_a_curved_covariate_is_a_rival():
    X, y = curved_data()
    (found,) = caveats(X, y, [(1, 2), (3, 4)], covariates=["x2"])  # numbered without it
    assert "curved effect of 'x6' can take the place of 'x1:x2'" in found


def test_pairs_from_the_scale_of_y_ask_for_a_transform():
    X = centred(N, 6)
    y = np.exp(X[:, :4].sum(1) / 4) + noise(N) / 10
    (found,) = caveats(X, y, [(0, 1), (2, 3)], range(4))
    assert "'x0:x1'" in found and "The scale of y" in found


@pytest.mark.parametrize("rare", [False, True])
def test_a_pair_of_one_row_is_doubted(rare):
    X, y = centred(N, 6), noise(N)
    X[0, :2], y[0] = 4, 12
    if rare:  # only that row has both
        X[:, :2] = np.arange(N)[:, None] % [2, 4] == [0, 1]
        X[0, :2] = 1
    (found,) = caveats(X, y, [(0, 1)])
    assert "rests on a few rows" in found


def test_markers_that_never_meet_have_no_pair_of_their_own():
    X = centred(N, 6)
    X[:, :2] = np.arange(N)[:, None] % 3 == [0, 1]
    (found,) = caveats(X, 2 * X[:, :2].sum(1) + noise(N), [(0, 1)])
    assert "Main effects of the same features" in found


def test_an_uncentred_pair_can_stand_in_for_a_main_effect():
    X = centred(N, 6) + 10 * (np.arange(6) == 1)
    (found,) = caveats(X, X[:, 0] + noise(N), [(0, 1)], standardize=False)
    assert "Main effects of the same features" in found


def test_an_outlier_in_one_feature_does_not_hide_the_curve_of_another():
    X, y = curved_data()
    X[0, 4:], y[0] = (10, 0), 12
    assert "curved effect of 'x2'" in "".join(caveats(X, y, [(1, 3), (4, 5)]))


def test_known_uneven_noise_is_no_cause_for_doubt():
    X = centred(N, 6)
    sd = 0.2 + 3 * (X[:, 0] * X[:, 1]) ** 2
    y = 1.5 * X[:, 0] * X[:, 1] + sd * noise(N)
    assert caveats(X, y, [(0, 1)]) and not caveats(X, y, [(0, 1)], precision_weights=sd**-2)


@pytest.mark.parametrize("kind", ["faint", "markers", "beside a curve", "pooled"])
def test_a_real_pair_is_seldom_doubted(kind):
    doubted = 0
    for seed in range(100):
        X = centred(N, 6, seed)
        X, pair = np.sign(X) if kind == "markers" else X, (0, 1)
        if kind == "pooled":  # led by a stand-in
            X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
            X[:, 2], pair = X[:, 1] + X[:, 2] / 2, (0, (2, 1))
        y = X[:, :2].sum(1) + (0.4 if kind == "faint" else 1) * X[:, :2].prod(1) + noise(N, seed)
        y += (kind == "beside a curve") * 1.5 * X[:, 0] ** 2
        doubted += bool(caveats(X, y, [pair], [0, 1]))
    assert doubted <= 5


def test_a_fit_warns_of_a_curve_and_squares_cure_it():
    X, y = curved_data()
    plain = quick(X, y, method="map")
    assert selected(plain.interactions()) > {("x4", "x5")}
    assert "squares=True" in plain.diagnostics.problems[-1] and "squares=True" in str(plain)
    cured = kit.fit(X, y, method="map", squares=True, progress=False)
    assert selected(cured.interactions()) == {("x2", "x2"), ("x4", "x5")}
    assert len(cured.diagnostics.problems) == 1
