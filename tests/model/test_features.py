"""Features at a byte or two bits a value are the same features, and terms may have any order."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kit
from kit._data import columns
from kit._data.prepare import prepare
from kit._engines.horseshoe.surrogate_tuning import _neighbourhoods
from kit._model.packed import PackedCodes
from kit._model.terms import Terms
from kit._search import scores
from tests.oracles import quick, random_rows
from tests.posterior import cases


def genotypes(n=60, d=80):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.4, (n, d)).astype(float)
    y = 2 * X[:, 0] + 2 * (X[:, 0] - 0.8) * (X[:, 1] - 0.8) + 0.5 * rng.normal(size=n)
    X[:, 2] *= 60  # its square does not fit in a byte
    X[3, 5] = np.nan
    return X, y


def features_of(X, y):
    return prepare(X, y, missing="impute").problem.rows.features


@pytest.mark.parametrize(("shift", "kind"), [(0, PackedCodes), (5, np.ndarray)])
def test_compact_features_have_the_same_values_and_pad_with_zeros(shift, kind, monkeypatch):
    X, y = genotypes(21, 19)
    X[:, 3:] += shift
    plain = features_of(X, y)
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    compact = features_of(X, y)
    assert isinstance(stored := compact.storage[0], kind) and stored.nbytes <= X.size
    filled = np.where(np.isnan(X), np.nanmean(X, 0), X)
    assert_allclose(np.corrcoef(compact[:]), np.corrcoef(filled.T), atol=1e-12)
    assert_array_equal(compact[:], plain[:])
    assert_array_equal(compact.of_rows([3, 0])[[5, 2]], plain[:][[5, 2]][:, [3, 0]])
    assert_allclose(compact.project(y), plain[:] @ y)
    for each in (plain, compact):
        whole = each.with_padding()[:]
        assert_array_equal(whole, np.pad(plain[:], [(0, 32 - 19), (0, 26 - 21)]))


@pytest.mark.parametrize("value", [0.5, 128, -128])
def test_a_value_that_no_byte_holds_is_kept_whole(value, monkeypatch):
    X, y = genotypes(21, 19)
    X[7, -1] = value
    expected = features_of(X, y)[:]
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    assert_array_equal(features_of(X, y)[:], expected)


def test_a_few_measurements_and_their_curves_leave_the_rest_compact(monkeypatch):
    X, y = genotypes(21, 90)
    X[:, 40] = np.random.default_rng(1).normal(size=21)
    X[4, 40] = np.nan
    plain = prepare(X, y, missing="impute", curves=True).problem.rows.features[:]
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    compact = prepare(X, y, missing="impute", curves=True).problem.rows.features
    assert compact.storage[0].nbytes < X.size / 2 and len(compact) > 90
    assert_array_equal(compact[:], plain)
    assert_allclose(compact.project(y), plain @ y, atol=1e-12)
    for rows in ([4, 3, 0], slice(2, 9)):
        assert_array_equal(compact.of_rows(rows)[:], plain[:, rows])
    assert_array_equal(compact.of_columns(np.array([41, 5, 40]))[:], plain[[41, 5, 40]])
    whole = compact.with_padding()[:]
    assert_array_equal(whole[: len(plain), :21], plain)
    assert np.count_nonzero(whole) == np.count_nonzero(plain)


def test_a_fit_of_compact_features_is_the_same_and_stays_compact(monkeypatch, tmp_path):
    X, y = genotypes()
    X[:, 1] += np.random.default_rng(1).normal(size=len(y)) / 10  # which no byte holds
    options = {"missing": "impute", "chains": 1, "warmup": 3, "draws": 3}
    expected = cases.quick(X, y, **options).predict(X)
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    cases.quick(X, y, **options).save(tmp_path / "fit.nc")
    fit = kit.load(tmp_path / "fit.nc")
    assert isinstance(fit._analysis.stream.problem.rows.features.storage[0], PackedCodes)
    pd.testing.assert_frame_equal(fit.predict(X), expected, rtol=1e-4, atol=1e-4)


@quick
@given(seed=st.integers(0, 2**32))
def test_terms_of_any_order_are_found_and_multiplied_out(seed):
    rng = np.random.default_rng(seed)
    rows = random_rows(rng, 4, 6)
    listed = [[*combinations(range(6), order)] for order in (1, 2, 3, 4)]
    products = (Terms.products(*rng.permutation(np.transpose(each))) for each in listed[1:])
    terms, every = Terms.join(Terms.mains(range(6)), *products), [t for ts in listed for t in ts]
    assert list(terms.order) == list(map(len, every))
    assert_allclose(rows.columns(terms), [rows.features[list(term)].prod(0) for term in every])

    kept, wanted = rng.permutation(len(every))[:30], rng.integers(len(every), size=25)
    expected = [list(kept).index(at) if at in kept else -1 for at in wanted]
    assert list(terms.take(kept).locate(terms.take(wanted))) == expected
    assert terms.take(wanted).unique().size == len(set(wanted))
    assert list(terms.locate(Terms.products([1], [0]))) == [6]


def test_the_nearest_columns_are_the_same_when_sought_in_pieces(monkeypatch):
    X, y = genotypes()
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    monkeypatch.setattr("kit._util.arrays.ELEMENTS_PER_CHUNK", 200)
    X[10:, 3], X[4:, 41] = 2 - X[10:, 70], X[4:, 70]
    problem = prepare(X, y, missing="impute").problem
    near, signs = _neighbourhoods(scores.Scorer.build(problem), np.eye(X.shape[1])[70])
    assert_array_equal(near[0, :3], [70, 41, 3])
    assert_array_equal(signs[0, :3], [1, 1, -1])


def test_the_largest_of_very_many_values_are_found_in_pieces(monkeypatch):
    monkeypatch.setattr(scores, "RANKED_AT_ONCE", 8)
    values = np.random.default_rng(0).normal(size=1_000)
    for count in (0, 1, 7, 300, 2_000):
        assert_array_equal(scores.largest(values, count), np.argsort(-values)[:count])
