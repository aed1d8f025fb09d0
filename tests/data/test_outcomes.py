"""Binary, count and heavy-tailed responses as users keep them, and those that are refused."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kit
from kit._data.prepare import prepare

X, EVENTS, _ = kit.datasets.simulate(30, 3, family="binomial")
WORDS = np.where(EVENTS, "case", "control")
COUNTS = kit.datasets.simulate(30, 3, family="poisson")[1]


def with_first(values, first):
    return [first, *values[1:]]


@pytest.mark.parametrize(
    ("y", "event", "reported"),
    [
        (EVENTS.astype(bool), None, True),
        (pd.Series(EVENTS).astype("boolean"), None, True),
        (pd.Series(EVENTS).astype("Int8"), None, 1),
        (EVENTS.astype(bool), 1, 1),
        (1 - EVENTS, 0, 0),
        (EVENTS + 1, np.int64(2), 2),
        (2 * EVENTS - 1, 1, 1),
        (WORDS, "case", "case"),
        (list(WORDS), np.str_("case"), "case"),
        (pd.Series(pd.Categorical(WORDS, ["unknown", "control", "case"])), "case", "case"),
        (pl.Series(WORDS).cast(pl.Categorical), "case", "case"),
    ],
)
def test_every_coding_of_a_binary_y_gives_the_same_problem(y, event, reported):
    found, clean = (
        prepare(X, y, family="binomial", event=event),
        prepare(X, EVENTS, family="binomial"),
    )
    jax.tree.map(assert_array_equal, (found.problem, found.outcome), (clean.problem, clean.outcome))
    assert found.y.event == reported and type(found.y.event) is type(reported)


def test_trials_are_a_name_values_or_one_number():
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=COUNTS, n=90)
    named = prepare(frame, "y", family="binomial", trials="n")
    assert named.encoding.feature_columns == list("abc")
    for trials in (90, np.full(30, 90.0)):
        other = prepare(X, COUNTS, family="binomial", trials=trials)
        jax.tree.map(assert_array_equal, other.outcome, named.outcome)


def test_rows_without_a_label_or_trials_can_be_dropped():
    with pytest.warns(UserWarning, match="Dropped 1 of 30"):
        data = prepare(X, with_first(WORDS, None), family="binomial", event="case", missing="drop")
    assert_array_equal(data.y.values, EVENTS[1:])
    with pytest.warns(UserWarning, match="in trials"):
        trials = with_first([90] * 30, np.nan)
        data = prepare(X, COUNTS, family="binomial", trials=trials, missing="impute")
    assert_array_equal(data.y.values, COUNTS[1:])


def test_an_outlier_does_not_set_the_scale_of_students_t():
    fits = [prepare(X, with_first(X.sum(1), each), family="student_t") for each in (1e3, 1e9)]
    assert_allclose(*(data.y.spread for data in fits))
    assert_allclose(fits[0].y.values, with_first(X.sum(1), 1e3))


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        (with_first(COUNTS, -2), {"family": "poisson"}, r'row 0 has -2.*family="gaussian"'),
        (COUNTS / 2, {"family": "negative_binomial"}, r"whole numbers.*\.5.*log of the exposure"),
        (0 * COUNTS, {"family": "poisson"}, "constant"),
        (COUNTS, {"family": "poisson", "offset": np.arange(30) * 100}, "logarithm"),
        (COUNTS, {"family": "poisson", "trials": 90}, 'trials= is for family="binomial"'),
        (COUNTS, {"family": "poison"}, "Did you mean 'poisson'"),
        (EVENTS, {"event": 1}, 'event= is for family="binomial"'),
        (COUNTS, {"family": "student_t", "precision_weights": 1 + COUNTS}, "leave them out"),
        (COUNTS, {}, "different values.*trials=.*negative_binomial"),
        (with_first(WORDS, "Case "), {"event": "case"}, "3 different values: 'Case '"),
        (WORDS, {}, "labels.*'case'.*event="),
        (EVENTS + 1, {}, "labels.*2.0.*event="),
        (WORDS, {"event": "Case"}, "Case. is not a label.*'case'"),
        (WORDS, {"event": ["case"]}, "not a label"),
        (["case"] * 30, {"event": "case"}, "one class"),
        (with_first(EVENTS, np.inf), {}, "missing or infinite"),
        (COUNTS, {"trials": 2}, "more than trials, but"),
        (COUNTS / 90, {"trials": 90}, "proportions"),
        (EVENTS, {"trials": with_first([2] * 30, 0)}, "trials must hold whole numbers from 1"),
        (EVENTS, {"trials": 2, "event": 1}, "Leave out event"),
        (EVENTS, {"precision_weights": 1 + COUNTS}, "as trials="),
        (EVENTS, {"prior": kit.Horseshoe(sigma=2)}, "no noise scale"),
    ],
)
def test_a_bad_response_is_refused(y, arguments, message):
    family = "gaussian" if arguments == {"event": 1} else "binomial"
    with pytest.raises(kit.InputError, match=message):
        kit.fit(X, y, **{"family": family} | arguments)
