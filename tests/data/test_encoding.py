"""New rows, names, units and storage."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from kit._errors import InputError
from kit._model.requests import Between
from kit._model.terms import Terms
from tests.data.treatment import prepare
from tests.oracles import arrays_of

pytestmark = pytest.mark.filterwarnings("error")

N = 40
VALUES = np.random.default_rng(0).normal([5, -2, 40, 0], [2, 0.1, 9, 3], (N, 4))
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "age", "y"], index=np.arange(N) + 100).assign(
    colour=["red", "blue", "red", "green"] * 10, gears=pd.Categorical([3, 4, 5, 4, 4] * 8)
)
DATA = prepare(FRAME, "y", covariates=["age", "gears"], pairs=Between("age", ["a", "colour"]))
ENCODING, ROWS = DATA.encoding, DATA.problem.rows


def assert_same_rows(one, other):
    assert_equal(arrays_of(one), arrays_of(other))


@pytest.mark.parametrize("rows", [slice(None), [7], [], [9, 2, 2]])
def test_frames_are_matched_by_name_and_keep_their_index(rows):
    table = FRAME.iloc[rows, ::-1].drop(columns="y").assign(note=pd.Timestamp(0), gap=np.nan)
    new = DATA.new_rows(table)
    assert_same_rows(new.rows, ROWS.take(rows))
    assert new.index.equals(table.index)
    assert_array_equal(new.offset, np.zeros(len(table)), strict=True)


@pytest.mark.parametrize(
    "table",
    [
        FRAME.astype({"gears": float, "colour": "category", "a": object}),
        pl.DataFrame(FRAME.to_dict("list")),
        FRAME.drop(columns="y").to_numpy(),
    ],
)
def test_new_rows_may_be_kept_in_another_way(table):
    assert_same_rows(DATA.new_rows(table).rows, ROWS)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(VALUES[:, :3]),
        FRAME[["a", "b", "age"]],
        pd.DataFrame({"x2": VALUES[:, 2], "x0": VALUES[:, 0]}),
        scipy.sparse.csr_array(VALUES[:, :3]),
    ],
)
def test_after_an_array_fit_frames_match_by_its_names_or_by_order(table):
    data = prepare(VALUES[:, :3], VALUES[:, 3], features=["x0", "x2"])
    assert_same_rows(data.new_rows(table).rows, data.problem.rows)


def test_an_array_keeps_the_place_of_a_constant_column():
    X = np.column_stack([np.ones(N), VALUES[:, :3]])
    with pytest.warns(UserWarning, match="'x0'"):
        data = prepare(X, VALUES[:, 3])
    X[:, 0] = np.nan
    assert_same_rows(data.new_rows(X).rows, data.problem.rows)
    with pytest.raises(InputError, match=r"\(40, 3\), but the fit had 4 columns"):
        data.new_rows(X[:, 1:])
    with pytest.raises(InputError, match="'x0' was left out of the fit because it is constant"):
        data.encoding.features_named("x0")


def test_an_array_is_refused_when_its_order_is_unclear():
    data = prepare(FRAME, "y", features=["b", "a"])
    with pytest.raises(InputError, match="Pass a frame with the columns 'a', 'b'"):
        data.new_rows(FRAME[["b", "a"]].to_numpy())


@pytest.mark.parametrize("missing", ["raise", "impute"])
@pytest.mark.parametrize("standardize", [True, False])
def test_an_unseen_level_is_the_training_mix(standardize, missing):
    data = prepare(
        FRAME, "y", features="colour", covariates="gears", standardize=standardize, missing=missing
    )
    table = pd.DataFrame({"colour": ["pink", "red"], "gears": [6, 3]})
    new = data.new_rows(table, unseen="average").rows
    for found, trained in zip(arrays_of(new), arrays_of(data.problem.rows), strict=True):
        assert_allclose(found.T, [trained.mean(axis=1), trained[:, 0]], atol=1e-15)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (FRAME.rename(columns={"age": "Age"}), {}, "lacks 1 column .*'age'.*'Age'"),
        (FRAME.rename(columns={"y": "a"}), {}, "duplicate column names: 'a'"),
        (FRAME.assign(colour="pink"), {}, "'colour'.*'pink'.*'blue'.*unseen=\"average\""),
        (FRAME.assign(colour=None), {"unseen": "average"}, "40 missing.*'colour'"),
        (FRAME.assign(age=np.inf), {}, "40 missing.* column 'age'; the first is in row 100"),
        (FRAME.assign(b="?"), {}, "column 'b' is text"),
        (FRAME.iloc[0], {}, r"iloc\[\[row\]\]"),
        (FRAME, {"unseen": "avg"}, "avg.*Did you mean 'average'"),
        (FRAME, {"offset": "y"}, "the fit has none"),
    ],
)
def test_bad_new_rows(table, options, message):
    with pytest.raises(InputError, match=message):
        DATA.new_rows(table, **options)


@pytest.mark.parametrize("name", ["age", "gears"])
def test_a_covariate_is_never_filled(name):
    options = {"covariates": ["age", "gears"], "pairs": Between("a", name), "missing": "impute"}
    with pytest.raises(InputError, match=f"'{name}'.*never a covariate"):
        prepare(FRAME, "y", **options).new_rows(FRAME.assign(**{name: np.nan}))


def test_the_offset_is_asked_for_again():
    data = prepare(FRAME, "y", offset="b")
    assert_array_equal(data.new_rows(FRAME, offset="age").offset, FRAME.age)
    assert_array_equal(data.new_rows(FRAME[:2], offset=[1, 2]).offset, [1, 2])
    with pytest.raises(InputError, match="never reused"):
        data.new_rows(FRAME)
    with pytest.raises(InputError, match="in offset; the first is in row 101"):
        data.new_rows(FRAME[:2], offset=[1, None])


@pytest.mark.parametrize(
    ("name", "indices"),
    [("b", [1]), ("age", [2]), ("colour", [3, 4]), ("colour=red", [4]), ("gears", [7, 8])],
)
def test_features_named(name, indices):
    assert ENCODING.features_named(name) == indices


@pytest.mark.parametrize(
    ("name", "message"),
    [("color", "Did you mean 'colour'"), ("colour=blue", "reference level"), (["a"], "no feature")],
)
def test_unknown_features(name, message):
    with pytest.raises(InputError, match=message):
        ENCODING.features_named(name)


def test_a_column_may_be_called_intercept():
    encoding = prepare(
        FRAME.rename(columns={"b": "intercept"}), "y", covariates="intercept"
    ).encoding
    assert encoding.features_named("intercept") == [encoding.feature_count + 1]


def test_units_restore_the_equation():
    a, b, age = (VALUES[:, :3] - VALUES[:, :3].mean(axis=0)).T
    y = 7 + 2 * a - 3 * b + 0.5 * age + 4 * a * b + 0.25 * a**2
    data = prepare(VALUES[:, :3], y, covariates="x2", squares=True)
    terms = Terms.join(Terms.mains([2, 0, 1, 3]), Terms.products([0, 0], [1, 0]))
    columns = data.problem.rows.columns(terms)
    effects = np.linalg.lstsq(columns.T, data.problem.observed.response)[0]
    effects *= data.units(terms)
    assert_allclose(effects, [7 - data.y.center, 2, -3, 0.5, 4, 0.25])


@pytest.mark.parametrize("other", ["zürich", "Zürich ", "Zu\u0308rich", "Zürich."])
def test_levels_that_look_alike_are_named_but_genotypes_are_not(other):
    X = pd.DataFrame({"locus": ["AA", "Aa", "aa"] * 4, "site": ["Zürich", "Oslo", other] * 4})
    with pytest.warns(UserWarning, match="'site' has levels that differ only") as caught:
        prepare(X, np.arange(12.0))
    assert repr(other) in str(caught[0].message) and "Oslo" not in str(caught[0].message)
