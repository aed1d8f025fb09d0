"""Grouping columns and kinship matrices, as users keep them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import kit
from kit._data.prepare import prepare

N = 12
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": RNG.normal(size=N), "g": np.resize([*"uv"], N), "id": np.arange(N) // 3 * 5},
    index=np.arange(N) + 100,
).assign(y=RNG.normal(size=N))
ROOT = RNG.normal(size=(N, 20))
MATRIX = ROOT @ ROOT.T / np.mean((ROOT**2).sum(1))
LABELLED = pd.DataFrame(MATRIX, FRAME.index, FRAME.index)


def covariance(frame, random, **options):
    (term,) = prepare(frame, "y", random=random, **options).problem.rows.random
    return term.covariance(term, is_diagonal=False)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"id": float}),
        FRAME.astype({"id": str}),
        FRAME.astype({"id": pd.CategoricalDtype([15, 99, 10, 5, 0])}),
        FRAME.assign(id=pd.to_datetime(FRAME["id"], unit="D")),
        pl.from_pandas(FRAME),
    ],
)
def test_a_grouping_column_of_any_type_groups_alike_and_is_no_feature(frame):
    assert (covariance(frame, "id") == np.kron(np.eye(4), np.ones((3, 3)))).all()
    assert prepare(frame, "y", random="id").encoding.feature_columns == ["x", "g"]


def test_a_row_without_a_level_is_a_gap():
    frame = FRAME.assign(id=FRAME["id"].mask(FRAME.index == 101))
    with pytest.raises(kit.InputError, match="column 'id'; the first is in row 101"):
        prepare(frame, "y", random="id")
    with pytest.warns(UserWarning, match="Dropped 1 of 12"):
        data = prepare(frame, "y", random="id", missing="impute")
    assert data.encoding.random[0].levels == [0, 5, 10, 15]
    assert data.new_rows(FRAME[2:4].assign(id=["5", "new"])).levels[0].tolist() == [1, 4]
    with pytest.raises(kit.InputError, match="row 101 has no value in column 'id'"):
        data.new_rows(frame)
    with pytest.raises(kit.InputError, match="lacks 1 column that the fit uses: 'id'"):
        data.new_rows(FRAME.drop(columns="id"))


def from_a_file():
    return pd.read_csv(io.StringIO(LABELLED.to_csv(float_format="%.9f")), index_col=0)


@pytest.mark.parametrize(
    "matrix",
    [
        3 * MATRIX,
        MATRIX.tolist(),
        LABELLED.iloc[::-1, RNG.permutation(N)],
        from_a_file(),
        pl.from_pandas(from_a_file()),
    ],
)
def test_a_kinship_matrix_in_any_form_is_scaled_to_a_diagonal_of_one(matrix):
    assert_allclose(covariance(FRAME, kit.Kinship(matrix)), MATRIX, atol=1e-8)


def test_dropped_rows_leave_an_array_too():
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME.index == 100))
    with pytest.warns(UserWarning, match="Dropped 1"):
        found = covariance(frame, kit.Kinship(MATRIX), missing="drop")
    assert_allclose(found, MATRIX[1:, 1:] / MATRIX.diagonal()[1:].mean(), atol=1e-12)


def test_a_new_row_that_the_matrix_lacks_is_unrelated_and_says_so():
    data = prepare(FRAME, "y", random=kit.Kinship(LABELLED))
    with pytest.warns(UserWarning, match="lacks 1 new row. Each counts as unrelated"):
        (term,) = data.new_rows(FRAME[:2].set_axis([100, 7])).rows.random
    assert_allclose(term.covariance(term, False), np.diag([MATRIX[0, 0], 1]), atol=1e-12)


@pytest.mark.parametrize(
    ("random", "message"),
    [
        ("idd", "Did you mean 'id'"),
        (FRAME["id"], "it has a Series. Put the groups in a column"),
        (MATRIX, "a matrix in kit.Kinship"),
        (["id", kit.Random("id", "x")], "groups by 'id' twice"),
        ("x", "another level in every row"),
        ("y", "has another role too"),
        (kit.Random("id", "g"), "'g', which is a category"),
        (kit.Random("id", "y"), "neither a feature nor a covariate"),
        (kit.Kinship(np.triu(MATRIX)), r"not symmetric: it is .* at \(\d+, \d+\), and 0 at"),
        (
            kit.Kinship(1 - np.eye(N)),
            "not positive semidefinite: its eigenvalues run from -1 to 11",
        ),
        (kit.Kinship(MATRIX[1:, 1:]), "but X has 12 rows"),
        (kit.Kinship(LABELLED.reset_index()), "index_col=0"),
        (kit.Kinship(LABELLED.mask(np.tri(N) == 0)), r"missing .* first is at \(100, 101\)"),
        (kit.Kinship(LABELLED.reset_index(drop=True)), "labels of the kinship matrix do not match"),
        (kit.Kinship(LABELLED.iloc[1:, 1:]), "do not match X's index: it lacks 100"),
        (kit.Kinship(LABELLED, by="id"), "do not match column 'id': it lacks 0, 5"),
        (kit.Kinship(LABELLED.rename(index={100: 101})), "'101' more than once"),
        (kit.Kinship("id"), "name the column in random="),
        (kit.Kinship(np.broadcast_to(1.0, (10_001, 10_001))), "at most 10,000 individuals"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(random, message):
    with pytest.raises(kit.InputError, match=message):
        kit.fit(FRAME, "y", random=random, progress=False)


def test_new_rows_that_are_only_numbered_may_be_taken_for_others_and_say_so():
    frame = FRAME.reset_index(drop=True)
    data = prepare(frame, "y", random=kit.Kinship(pd.DataFrame(MATRIX)))
    assert data.new_rows(frame[8:]).levels[0].tolist() == [8, 9, 10, 11]
    with pytest.warns(UserWarning, match="just counts its rows from 0"):
        data.new_rows(frame[8:].reset_index(drop=True))


def test_an_array_has_no_labels_to_match():
    with pytest.raises(kit.InputError, match="its matrix is no frame"):
        kit.Kinship(MATRIX, by="id")
    with pytest.raises(kit.InputError, match="only a pandas frame has one"):
        prepare(pl.from_pandas(FRAME), "y", random=kit.Kinship(LABELLED))
