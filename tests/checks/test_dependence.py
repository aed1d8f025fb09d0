"""The test of whether rows share their residuals."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from kit._checks import dependence
from kit._checks.audit import Audit
from kit._checks.dependence import (
    NO_ROW,
    candidate_links,
    dependence_caveats,
    sharing,
    z_scores,
)
from kit._checks.refit import RefitTarget
from kit._data.prepare import prepare
from tests.oracles import MAX_Z, rows_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
N = 400


def kinds(X, residuals, y=None, refitted=None):
    """The caveats of a fit that leaves these residuals, by what relates the rows."""
    y = residuals if y is None else y
    data = prepare(X, y, pairs=False, standardize=False)
    target, latents = RefitTarget(data.problem.observed), (y - residuals)[None]
    audit = Audit(data=data, subjects=[], target=target, latents=latents)
    if refitted is not None:
        vars(audit)["refitted"] = y - refitted
    found = dependence_caveats(audit)
    return {"order" if "neighbouring" in each.cause else "likeness": each for each in found}


NOISES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "heavy": lambda rng, size: rng.standard_t(2, size),
    "rare events": lambda rng, size: (rng.random(size) < 0.1) - 0.1,
    "uneven": lambda rng, size: rng.normal(size=size) * np.geomspace(0.1, 10, size[-1]),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("size", [2, 16])
def test_independent_residuals_seldom_exceed_a_normal_quantile(noise, size):
    """Clusters of 16 make the plain sum far from normal."""
    n, count, tail = 96, 1500, 0.002
    mates = np.arange(n)[:, None] + np.arange(1, size)
    mates[mates // size != np.arange(n)[:, None] // size] = NO_ROW
    draws = NOISES[noise](np.random.default_rng(0), (count, 1, n))
    above = np.mean(
        [sharing(np.arange(n), mates, z_scores(each)).z > stats.norm.isf(tail) for each in draws]
    )
    assert above < tail + MAX_Z * np.sqrt(tail / count)


def test_the_correlation_is_that_of_the_linked_rows():
    residuals = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=N))
    following = np.append(np.arange(1, N), NO_ROW)[:, None]
    expected = np.corrcoef(residuals[1:], residuals[:-1])[0, 1]
    assert sharing(np.arange(N), following, z_scores(residuals[None])).correlation == pytest.approx(
        expected, abs=2 / N**0.5 / 10
    )


def test_the_nearest_rows_are_the_nearest():
    X = np.random.default_rng(0).normal(size=(60, 5))
    found, _ = candidate_links(rows_of(X.T * 9), X[:, 0], np.arange(0))
    distances = np.linalg.norm(stats.zscore(X)[:, None] - stats.zscore(X), axis=2)
    chosen = np.take_along_axis(distances[found.of], found.rows, 1)
    np.testing.assert_allclose(chosen, np.sort(distances)[found.of, 1:17], atol=1e-2)


def subjects(rng, size, own, varying, binary=False):
    """Shuffled rows, with `own` columns that are the subject's and `varying` that are not."""
    who = rng.permutation(N) // size
    fixed = rng.normal(size=(N, own))[who]
    X = np.hstack([fixed > 0 if binary else fixed, rng.normal(size=(N, varying))])
    return X, rng.normal(size=N)[who] + rng.normal(size=N)


@pytest.mark.parametrize(
    "layout", [(4, 10, 0), (2, 10, 1), (4, 1, 30), (4, 2000, 5), (40, 3, 10), (4, 12, 30, True)]
)
def test_subjects_are_found_in_any_order(layout):
    for rng in np.random.default_rng(0).spawn(3):
        assert set(kinds(*subjects(rng, *layout))) == {"likeness"}


def test_the_column_that_marks_a_subject_is_named():
    caveat = kinds(*subjects(np.random.default_rng(0), 4, 1, 30))["likeness"]
    assert caveat.columns == (0,) and "Rows with the same 'x0' share" in caveat.cause


def test_a_time_series_is_found_in_order_and_shuffled():
    rng = np.random.default_rng(0)
    Z = lfilter([1], [1, -0.9], rng.normal(size=(N, 11)), axis=0)
    assert "order" in kinds(Z[:, 1:], Z[:, 0])
    Z = rng.permutation(Z)
    assert set(kinds(Z[:, 1:], Z[:, 0])) == {"likeness"}


def test_subjects_that_the_posterior_absorbs_show_in_the_refit():
    rng = np.random.default_rng(0)
    X, shared = subjects(rng, 4, 500, 0)
    assert set(kinds(X, rng.normal(size=N), refitted=shared)) == {"likeness"}


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("groups", [1, 4])
def test_rows_sorted_by_y_are_not_related(is_binary, groups):
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(N, 3)) * 1.0, rng.normal(size=N)
    y = (y > 0) - 0.5 if is_binary else y
    order = np.lexsort((y, np.arange(N) % groups))
    assert not kinds(X[order], y[order])


def test_a_persistent_outcome_is_not_taken_for_a_sorted_one():
    rng = np.random.default_rng(0)
    X, y = lfilter([1], [1, -0.5], rng.normal(size=(N, 10)), axis=0), np.arange(N) // 20 % 2 - 0.5
    assert "order" in kinds(X, y)


def test_a_time_series_of_features_with_independent_noise_seldom_raises_an_alarm():
    alarms = 0
    for rng in np.random.default_rng(0).spawn(40):
        X, noise = lfilter([1], [1, -0.9], rng.normal(size=(N, 10)), axis=0), rng.normal(size=N)
        y = X[:, 0] + noise
        alarms += bool(kinds(X, noise, y, refitted=y - X[:, :4] @ np.linalg.lstsq(X[:, :4], y)[0]))
    assert alarms <= 2


def test_of_many_rows_a_sample_finds_the_subjects(monkeypatch):
    monkeypatch.setattr(dependence, "MAX_ROWS", 150)
    X, residuals = subjects(np.random.default_rng(0), 4, 10, 0)
    order = np.argsort(X[:, 0])
    assert len(kinds(X[order], residuals[order])) == 2
    found = candidate_links(rows_of(X.T), residuals, np.arange(0))
    assert max(len(each.of) for each in found) <= 200


def test_independent_rows_seldom_raise_an_alarm():
    alarms = 0
    for rng in np.random.default_rng(0).spawn(60):
        X = np.hstack([rng.integers(30, size=(200, 3)), rng.normal(size=(200, 3))])
        alarms += bool(kinds(X, rng.standard_t(4, 200)))
    assert alarms <= 2
