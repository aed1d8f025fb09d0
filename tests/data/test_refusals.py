"""Bad training input: the message names the place, what was found, and a remedy."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kit._data.prepare import prepare
from kit._errors import InputError, check_option
from kit._model.requests import Between

pytestmark = pytest.mark.filterwarnings("error")

N = 30
VALUES = np.random.default_rng(0).normal(size=(N, 3))
X, Y = VALUES[:, :2], VALUES[:, 2]
FRAME = pd.DataFrame(VALUES, columns=["weight", "power", "mpg"])


def refused(fragments, *args, **options):
    with pytest.raises(InputError) as caught:
        prepare(*args, **options)
    assert [part for part in fragments if part not in str(caught.value)] == [], caught.value


def with_value(values, row, value):
    return [value if i == row else old for i, old in enumerate(values)]


@pytest.mark.parametrize(
    ("column", "fragments"),
    [
        (with_value(Y, 4, np.nan), ["1 missing", "row 4", 'missing="drop"']),
        (with_value(Y, 4, -np.inf), ["inf", "row 4", "missing="]),
        (with_value(["a", "b"] * 15, 4, None), ["row 4", "missing="]),
        (with_value(map(str, Y), 7, "?"), ["1 of its 30", "'?'", "row 7", "to_numeric"]),
        (with_value([1, 2] * 15, 7, "n/a"), ["'n/a'", "row 7"]),
        (["?"] * 26 + ["1", "2", "3", "4"], ["26 of its 30", "'?'"]),
        (["1,5", "2,5"] * 15, ["'1,5'", "decimal="]),
        (["$1,200", "15%"] * 15, ["'$1,200'", "units"]),
        (["(1.5)", "2.50-"] * 15, ["'(1.5)', '2.50-'", "not numbers"]),
        (["1", "2"] * 15, ["stored as text", "to_numeric", "category"]),
        ([f"id{i % 27}" for i in range(N)], ["27 different", "identifier"]),
        (pd.Categorical(range(N)), ["identifier"]),
        (pd.date_range("2020", periods=N), ["dates", "Convert"]),
        (pd.date_range("2020", periods=N, tz="UTC"), ["dates"]),
        (pd.period_range("2020", periods=N, freq="M"), ["dates"]),
        (pd.to_timedelta(range(N), "D"), ["times"]),
        ([datetime.date(2020, 1, 1), None] * 15, ["dates"]),
        (["2020-01-31", "2021-01-31"] * 15, ["dates as text", "category"]),
        (Y + 1j, ["complex"]),
        ([[1, 2]] * N, ["lists"]),
        ([b"a", b"b"] * 15, ["bytes"]),
        (Y, ["identical to y ('mpg')"]),
    ],
)
def test_columns(column, fragments):
    refused(["column 'bad'", *fragments], FRAME.assign(bad=column), "mpg")
    assert len(prepare(FRAME.assign(bad=column), "mpg", features="power").encoding.names) == 2


@pytest.mark.parametrize(
    "form",
    [
        *("{} Jan 2024", "0{}-JAN-24", "0{}jan2024", "{}-Jan", "{}th of March, 2024", "Jan-2{}"),
        *("January {}, 2024", "Sept. {}th 2024", "Wednesday, {} January 2024", "Jan 202{}"),
        *("1/{}/24", "0{}.01.24", "{}. 1. 2024", "2024.01.0{}", "2024-Jan-0{}", " 2024-01-0{} "),
        *("2024-0{}", "0{}/2024", "2024-W0{}", "2024010{}T1030", "2024-01-0{}T10:30:00+01:00"),
        *("1/{}/2024 3:05 PM", "Wed Jan  {} 10:30:00 2024", "0{}JAN2024:10:30:00"),
        *("{}. März 2024", "{} janv. 2024", "{} de enero de 2024", "2024年1月{}日"),
    ],
)
def test_dates_as_text(form):
    dates = [form.format(day) for day in (4, 5, 6)] * 10
    refused(["column 'bad' holds dates as text"], FRAME.assign(bad=dates), "mpg")


@pytest.mark.parametrize(
    "labels",
    ["Jan,May", "Mon,Sun", "1-5,6-10", "18-24,25-34", "SEPT2,MARCH1", "1/2,3/4", "2 marks,3 marks"],
)
def test_labels_that_resemble_dates_are_levels(labels):
    data = prepare(FRAME.assign(label=labels.split(",") * 15), "mpg")
    assert data.encoding.categories["label"].levels == sorted(labels.split(","))


@pytest.mark.parametrize(
    ("table", "y", "fragments"),
    [
        (X, Y[1:], ["(30, 2)", "(29,)"]),
        (X.T, Y, ["(2, 30)", "(30,)", "X.T"]),
        (X, X, ["y has shape (30, 2)", "single column"]),
        (X, None, ["y must be", "None"]),
        (X[:, 0], Y, ["(30,)", "reshape"]),
        (X[:, :, None], Y, ["(30, 2, 1)"]),
        ("cars.csv", Y, ["type str"]),
        (pl.LazyFrame(X), Y, ["collect()"]),
        ([[1, 2], [3], [4, 5]], [1, 2, 3], ["equally long"]),
        (X + 1j, Y, ["'x0'", "'x1'", "complex"]),
        (X.astype(str), Y, ["'x0'", "stored as text"]),
        (np.arange(N).astype("M8[D]")[:, None], Y, ["'x0'", "dates"]),
        (pl.DataFrame({"t": range(N)}).cast(pl.Date), Y, ["'t'", "dates"]),
        (FRAME[["power"]], FRAME.mpg[::-1], ["indexes", "position 0", "has 29"]),
        (FRAME.set_axis(["a", "a", "mpg"], axis=1), "mpg", ["duplicate", "'a'"]),
        (FRAME.set_axis(["a", "mpg", "mpg"], axis=1), "mpg", ["duplicate", "'mpg'"]),
        (FRAME.set_axis([("a", 1), ("a", 2), ("b", 1)], axis=1), -Y, ["('a', 1)", "Rename"]),
        (FRAME.assign(k=["a", "b"] * 15, **{"k=b": -Y}), "mpg", ["'k=b'", "Rename"]),
        (FRAME, FRAME.mpg, ["'mpg' is identical"]),
        (FRAME, "MPG", ["'MPG'", "Did you mean 'mpg'?"]),
        (X, np.full(N, 0.1), ["y is constant"]),
        (X, ["yes", "no"] * 15, ["y is text", "'yes'"]),
        (X, with_value(Y, 3, None), ["in y;", "row 3", "missing="]),
        (X, pd.date_range("2020", periods=N), ["y holds dates"]),
        (X[:2], Y[:2], ["at least 3 rows", "2 rows"]),
        (FRAME[:0], "mpg", ["at least 3 rows"]),
        (np.ones((N, 2)), Y, ["no usable column", "constant: 'x0', 'x1'"]),
        (FRAME[["mpg"]], "mpg", ["no usable column"]),
        (np.empty((N, 0)), Y, ["no usable column"]),
    ],
)
def test_tables_and_responses(table, y, fragments):
    refused(fragments, table, y)


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"missing": "drp"}, ['missing="drp"', "'impute'", "Did you mean 'drop'?"]),
        ({"standardize": "no"}, ['standardize="no"', "True, False"]),
        ({"squares": ["power"]}, ['squares=["power"]']),
        ({"pairs": ("weight", "power")}, ["pairs must be", "[('a', 'b')]"]),
        ({"features": ["wieght"]}, ["features", "Did you mean 'weight'?"]),
        ({"features": [True, False]}, ["features", "True"]),
        ({"features": []}, ["no usable column"]),
        ({"features": ["power", "mpg"]}, ["'mpg' is identical"]),
        ({"covariates": "zzz"}, ["covariates", "'weight', 'power', 'mpg'"]),
        ({"pairs": Between("power", "wait")}, ["Between", "'wait'"]),
        ({"pairs": Between("power", "mpg")}, ["'mpg'", "features="]),
        ({"precision_weights": with_value(Y**2, 2, 0)}, ["positive", "row 2 has 0"]),
        ({"precision_weights": with_value(Y**2, 2, np.inf), "missing": "drop"}, ["finite"]),
        ({"precision_weights": with_value(Y**2, 2, np.nan)}, ["precision_weights", "row 2"]),
        ({"precision_weights": FRAME.mpg[::-1] ** 2}, ["precision_weights", "indexes"]),
        ({"offset": Y[:5]}, ["offset has shape (5,)"]),
        ({"offset": 1.5}, ["offset=1.5", "each row"]),
        ({"offset": Y - 1e-4}, ["minus the offset is constant"]),
        ({"offset": np.full(N, np.nan), "missing": "drop"}, ["3 rows", "offset leave 0"]),
    ],
)
def test_options(options, fragments):
    refused(fragments, FRAME, "mpg", **options)


def test_gaps_are_counted_and_placed_by_the_index():
    table = FRAME.set_axis([f"car{i}" for i in range(N)])
    table.iloc[[8, 9], 0] = table.iloc[6, 1:] = np.nan
    refused(["4 missing", "'weight', 'power' and y ('mpg')", "row 'car6'"], table, "mpg")


@pytest.mark.parametrize("sides", [([], "a"), ("a", "a"), (None, "a"), ([("a", "b")], "c")])
def test_between_needs_names_that_form_a_pair(sides):
    with pytest.raises(InputError, match="Between"):
        Between(*sides)


def test_check_option():
    check_option("coupling", np.int64(2), (1, 2))
    with pytest.raises(InputError, match="method=… is not one of 'auto', None"):
        check_option("method", np.array([1, 2]), ["auto", None])
