"""Codes and marks for a gap, and real values that resemble them."""

import numpy as np
import pandas as pd
import pytest

from kit._adapt.draft import Draft
from kit._adapt.rows import missing_codes
from kit._checks.data import data_caveats
from kit._data.prepare import prepare
from kit._data.values import read_feature, read_levels
from kit._errors import InputError

N = 300
COLUMNS = {
    "normal": lambda rng: rng.normal(0, 6, N).round(2),
    "whole": lambda rng: rng.normal(0, 8, N).round(),
    "weight": lambda rng: rng.normal(85, 15, N).round(1),
    "income": lambda rng: rng.lognormal(10.5, 1, N).round(),
    "grade": lambda rng: rng.integers(1, 6, N),
    "status": lambda rng: rng.integers(1, 3, N),
    "genotype": lambda rng: rng.binomial(2, 0.4, N),
}


def check(role, values, **options):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(N, 3)), columns=[*"yab"])
    return missing_codes(Draft(table.assign(**{role: values}), "y", options, {}))


def coded(kind, code, rows):
    values = COLUMNS[kind](np.random.default_rng(0)).astype(float)
    values[:rows] = code
    return values


@pytest.mark.parametrize("role", ["y", "a"])
@pytest.mark.parametrize(
    ("kind", "code", "rows"),
    [
        ("normal", -9, 75),
        ("normal", -9, 12),
        ("whole", -9, 90),
        ("weight", 99, 20),
        ("normal", -999, 60),
        ("normal", 1234, 60),
        ("grade", 9, 8),
        ("grade", 7, 8),
        ("income", 99999, 12),
        ("status", -9, 45),
        ("genotype", 9, 70),
    ],
)
def test_a_likely_code_is_refused_unless_it_is_said_to_be_real(kind, code, rows, role):
    values = coded(kind, code, rows)
    with pytest.raises(InputError, match=rf"'{role}' is {code} in .*NaN.*real_values=\[.{role}.\]"):
        check(role, values)
    assert check(role, values, real_values=[role]) is None


def test_a_few_far_codes_cost_their_rows_in_a_feature_but_are_refused_in_y():
    values = coded("normal", -999, 4)
    assert np.flatnonzero(check("a", values).left_out).tolist() == [0, 1, 2, 3]
    assert check("a", values, real_values=True) is None
    with pytest.raises(InputError, match="'y' is -999 in 4 rows"):
        check("y", values)
    data = prepare(pd.DataFrame({"a": values}), values[::-1])
    assert len(data_caveats(data)) == 2 and data_caveats(data, ("a", "y")) == []


def test_a_code_in_two_rows_is_found_among_values_that_never_recur():
    values = np.append([-999, -999], np.random.default_rng(0).normal(size=N - 2))
    assert check("a", values).left_out.sum() == 2


@pytest.mark.parametrize("role", ["y", "a"])
def test_zeros_limits_and_doses_are_real(role):
    rng = np.random.default_rng(0)
    weight = COLUMNS["weight"](rng)
    for values in (
        np.where(rng.random(N) < 0.05, 0, rng.normal(1000, 10, N)),
        weight.clip(max=100),
        weight.clip(max=99),
        weight.clip(min=77),
        np.log(np.maximum(rng.poisson(3, N), 0.5)),
        rng.choice([1, 3, 9], N),
        rng.choice([1, 2, 3, 4, 8], N),
        rng.choice([0, 1, 10, 100, 1000], N),
        np.resize([0, 1, 2, 3, 4, 5, 6, 7, 8, 1000], N),
        rng.integers(90, 101, N),
        np.repeat([0, 1, 2, 3, 4, 5, 6, 9, 10], [40, 75, 85, 50, 23, 12, 11, 3, 1]),
    ):
        assert check(role, values) is None


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("mark", ["-", "--", "?", ".", "./."])
def test_a_mark_among_levels_is_a_gap_unless_the_fit_knows_it(mark, dtype):
    column = pd.Series(["A", "H", mark, "B"] * 5, dtype=dtype)
    found = read_feature(column, "m")
    assert found.levels == [*"ABH"] and np.isnan(found.codes).sum() == 5
    assert read_levels(column, "m", known=[*"ABH"]).levels == [*"ABH"]
    assert mark in read_levels(column, "m", known=[*"ABH", mark]).levels
    with pytest.warns(UserWarning, match="for a gap in 'm'"), pytest.raises(InputError):
        prepare(pd.DataFrame({"m": column}), np.arange(20.0))


@pytest.mark.parametrize("plus", ["+", "++", "+/-"])
def test_a_dash_beside_a_plus_is_a_level(plus):
    assert read_feature(pd.Series([plus, "-", "?"] * 5), "m").levels == [plus, "-"]


@pytest.mark.parametrize("words", [("Y", "N"), ("censored", "event"), ("T", "F")])
def test_censoring_in_words_and_events_on_day_zero(words):
    X, days = pd.DataFrame({"a": [1.0, 3, 2, 5, 4, 7]}), np.array([0, 0, 3, 4, 9, 0])
    flags = [words[at] for at in (1, 1, 0, 1, 1, 0)]
    outcome = prepare(X, days, family="survival", censored=flags).outcome
    assert outcome.censored.tolist() == [0, 0, 1, 0, 0, 1]
    assert outcome.levels.values.tolist() == [0, 4, 9]
    with pytest.raises(InputError, match="Fill every cell") as error:
        prepare(X, days, family="survival", censored=[words[0], *[""] * 5])
    assert "drop" not in str(error.value)
