"""What kit chooses, over several data sets of each kind. Nothing here samples."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import binom

import kit
from kit._adapt.choose import choose
from kit._search.pair_scan import QUIET

ROWS, SETS = 240, 8


def chosen(X, y, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return choose(X, y, options, QUIET)


def additions(options):
    names = "censored", "curves", "noise", "random"
    return {name for name in names if getattr(options, name)} | {options.family}


def usually(outcomes, rate=0.95):
    """Whether as many are true as that rate leaves likely."""
    outcomes = list(outcomes)
    return sum(outcomes) >= binom.ppf(0.005, len(outcomes), rate)


def tables(count=SETS, columns=8):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        yield rng, pd.DataFrame(rng.normal(size=(ROWS, columns))).add_prefix("x")


def mean_of(X):
    return (0.7 * (X.x0 + X.x1) + 0.5 * X.x0 * X.x1).to_numpy(copy=True)


def drifting(rng, shape):
    return lfilter([0.19**0.5], [1, -0.9], rng.normal(size=shape), axis=0)


RESPONSES = {
    "gaussian": lambda rng, mean: rng.normal(mean),
    "binomial": lambda rng, mean: rng.binomial(1, expit(1.5 * mean)),
    "negative_binomial": lambda rng, mean: rng.poisson(np.exp(0.7 + 0.5 * mean)),
    "ordinal": lambda rng, mean: np.digitize(rng.logistic(2 * mean), [-3, -2, -1, 0]),
    "student_t": lambda rng, mean: mean + rng.standard_t(2, len(mean)),
}


@pytest.mark.parametrize("family", RESPONSES)
def test_where_a_plain_model_holds_it_is_chosen(family):
    found = [chosen(X, RESPONSES[family](rng, mean_of(X))).options for rng, X in tables(20)]
    assert usually((additions(each) == {family} for each in found), 0.9)


@pytest.mark.parametrize(
    "recorded",
    [
        lambda X, y: (X, (60 + 8 * y).round()),
        lambda X, y: (X.iloc[np.argsort(y)], np.sort(y)),
        lambda X, y: (X.sort_values("x0"), y[np.argsort(X.x0)]),
    ],
    ids=["whole numbers", "sorted by y", "sorted by a feature"],
)
def test_what_only_looks_like_a_flaw_changes_nothing(recorded):
    found = [chosen(*recorded(X, rng.normal(mean_of(X)))).options for rng, X in tables()]
    assert usually((additions(each) == {"gaussian"} for each in found), 0.9)


def test_a_warning_is_given_once_and_at_the_callers_line():
    rng, X = next(tables())
    with pytest.warns(UserWarning, match="constant column") as caught:
        choose(X.assign(x7=1), rng.normal(X.x0**2), {}, QUIET)
    assert [each.filename for each in caught] == [__file__]


def test_skewed_noise_is_not_given_a_t():
    found = [chosen(X, mean_of(X) + rng.lognormal(size=ROWS)).options for rng, X in tables()]
    assert usually(each.family == "gaussian" for each in found)


@pytest.mark.parametrize(
    ("values", "family", "event"),
    [
        (["no", "yes"], "binomial", "yes"),
        ([1, 2], "binomial", 2),
        ([False, True], "binomial", True),
        (pd.Categorical(["well", "ill"], ["well", "ill"]), "binomial", "ill"),
        (pd.Categorical(list("lmh"), list("lmh"), ordered=True), "ordinal", None),
    ],
)
def test_the_type_of_y_decides_its_family(values, family, event):
    rng, X = next(tables())
    y = pd.Series(values).sample(ROWS, replace=True, random_state=rng, ignore_index=True)
    data, options, choices = chosen(X, y)
    assert (options.family, data.y.event) == (family, event)
    assert family in choices[0].text and (event is None or repr(event) in choices[0].text)


def test_censoring_that_is_given_for_each_row_rules_out_a_t():
    rng, X = next(tables())
    y = mean_of(X) + rng.standard_t(2, ROWS)
    options = chosen(X, y.clip(min=-1), censored=np.where(y < -1, "left", "none")).options
    assert options.family == "gaussian" and not options.limited_ends


def test_a_pile_is_censored_and_a_bound_limits_predictions():
    for rng, X in tables(3):
        y = rng.normal(mean_of(X))
        data, options, _ = chosen(X, y.clip(max=1.0))
        assert options.censored == "at_maximum"
        np.testing.assert_array_equal(data.outcome.censored, y >= 1)
        data, options, _ = chosen(X, 100 * expit(2 * y))
        assert options.censored == "at_both_ends" and data.outcome is None


def test_a_bend_gets_a_curve_and_so_does_its_stand_in():
    def curves(rng, X):
        X["x4"] = 0.9 * X.x3 + 0.19**0.5 * X.x4
        return chosen(X, rng.normal(mean_of(X) + 0.7 * X.x3**2)).options.curves or ()

    assert usually(({"x3", "x4"} <= {*curves(*each)} for each in tables()), 0.9)


def test_dominance_gets_a_square_beside_another_features_spline():
    for rng, X in tables(3):
        X["x2"] = rng.binomial(2, 0.5, ROWS)
        data = chosen(X, rng.normal(2 * (X.x2 == 2) + 2 * np.sin(2 * X.x5))).data
        (marker,), (wave,) = map(data.encoding.features_named, ("x2", "x5"))
        assert data.design.structure.squared[marker] and data.encoding.variables.has_curves[wave]


def test_the_column_that_the_noise_grows_with_is_found():
    found = [chosen(X, rng.normal(mean_of(X), np.exp(0.6 * X.x5))).options for rng, X in tables()]
    assert usually((each.noise == ("x5",) for each in found), 0.9)


def test_a_covariate_that_changes_an_effect_gets_its_pairs_unless_pairs_is_given():
    rng, X = next(tables())
    y = rng.normal(mean_of(X) + X.x7 * X.x4)
    assert "x7" in chosen(X, y, covariates="x7").options.pairs.left
    assert chosen(X, y, covariates="x7", pairs=True).options.pairs is True


def groups_of(data):
    return [pd.factorize(each.level)[0].tolist() for each in data.problem.rows.random]


@pytest.mark.parametrize("shown_by", ["number", "text", "measurements", "markers", "near copies"])
def test_the_subjects_are_found(shown_by):
    def is_found(rng, X):
        subject = rng.permutation(ROWS) // 4
        if shown_by == "measurements":
            X[["x1", "x2", "x3"]] = X[["x1", "x2", "x3"]].to_numpy()[subject]
        elif shown_by == "markers":
            X = pd.DataFrame(rng.binomial(2, 0.4, (ROWS, 25))[subject]).add_prefix("x")
        elif shown_by == "near copies":
            X = X.iloc[subject].reset_index(drop=True) + 0.02 * rng.normal(size=X.shape)
        else:
            X["id"] = subject if shown_by == "number" else [f"p{each}" for each in subject]
        data = chosen(X, rng.normal(mean_of(X) + 1.5 * rng.normal(size=ROWS)[subject])).data
        is_id_a_feature = "id" in data.encoding.feature_columns
        is_x1_a_feature = "x1" in data.encoding.feature_columns
        is_grouped = pd.factorize(subject)[0].tolist() in groups_of(data)
        return is_grouped and is_x1_a_feature and not is_id_a_feature

    assert usually((is_found(*each) for each in tables(5)), 0.9)


def test_labels_that_restart_are_nested_and_a_varying_slope_is_random():
    school, room = np.arange(ROWS) // 24, np.arange(ROWS) // 8
    for rng, X in tables(3):
        X = X.assign(school=school, room=room % 3)
        shared = rng.normal(size=(2, ROWS))[:, room]
        random = chosen(
            X, rng.normal(mean_of(X) + 1.5 * shared[0] + shared[1] * X.x0)
        ).options.random
        assert any({*x.columns} == {"school", "room"} and "x0" in x.slopes for x in random)


def test_siblings_share_an_effect_and_unrelated_lines_do_not():
    family = np.arange(ROWS) // 6
    for rng, _ in tables(3):
        parents = rng.random((40, 2, 200, 2)) < 0.5
        passed_on = rng.integers(2, size=(ROWS, 2, 200, 1))
        X = np.take_along_axis(parents[family], passed_on, 3).sum((1, 3))
        y, order = rng.normal(X[:, 0] + 1.5 * rng.normal(size=40)[family]), rng.permutation(ROWS)
        assert {type(x) for x in chosen(X[order], y[order]).options.random} == {kit.Kinship}
        lines = (rng.random((ROWS, 200)) < 0.1).cumsum(1) % 2
        assert not chosen(lines, rng.normal(lines @ rng.normal(0, 0.2, 200))).options.random


@pytest.mark.parametrize("time", [None, "day"])
def test_a_drift_is_found_in_the_order_of_the_rows_or_of_a_time(time):
    def serial(rng, X):
        y = mean_of(X) + drifting(rng, ROWS) + 0.5 * rng.normal(size=ROWS)
        order = rng.permutation(ROWS) if time else np.arange(ROWS)
        X = X.assign(day=np.arange(ROWS)) if time else X
        return chosen(X.iloc[order], y[order]).options.random

    found = [serial(*each) for each in tables()]
    assert usually([(type(x), x.time) for x in each] == [(kit.Serial, time)] for each in found)
    correlations = [each[0].correlation for each in found if each]
    # An estimate from so short a series is biased down by about 4 / ROWS.
    error = np.std(correlations) / len(correlations) ** 0.5
    assert abs(np.mean(correlations) - 0.9) < 4 * error + 4 / ROWS


@pytest.mark.parametrize("has_effects", [False, True])
def test_rows_that_are_sorted_by_another_trait_are_no_drift(has_effects):
    def is_plain(rng, X):
        y = has_effects * mean_of(X) + rng.normal(size=ROWS)
        order = np.argsort(y + (0.3 * rng.normal(size=ROWS) if has_effects else X.x4.to_numpy()))
        return not chosen(X.iloc[order], y[order]).options.random

    assert usually((is_plain(*each) for each in tables()), 0.9)


@pytest.mark.parametrize("of_real_ones", [0, 0.4])
def test_a_trend_that_features_without_effects_absorb_is_a_drift(of_real_ones):
    def kinds(rng, X):
        time = np.linspace(-2, 2, ROWS)
        X += np.outer(time, [of_real_ones, of_real_ones, 0, 0, 1, 1, 0, 0])
        return list(map(type, chosen(X, rng.normal(mean_of(X) + time)).options.random or ()))

    assert usually(kinds(*each) == [kit.Serial] for each in tables())


def test_a_designs_factor_is_no_id_and_a_few_sites_are_groups():
    for rng, X in tables(3):
        X["dose"] = np.arange(ROWS) % 10
        options = chosen(X, rng.normal(mean_of(X) - 0.1 * (X.dose - 4.5) ** 2)).options
        assert "dose" in options.curves and not options.random
        X[["x4", "x5", "x6"]] = rng.normal(size=(6, 3))[site := np.arange(ROWS) % 6]
        assert groups_of(chosen(X, rng.normal(mean_of(X) + rng.normal(size=6)[site])).data) == [
            [*site]
        ]


def test_a_gap_in_the_columns_that_show_the_groups_loses_no_row():
    (rng, X), subject = next(tables()), np.arange(ROWS) // 6
    X[["x5", "x6", "x7"]] = X[["x5", "x6", "x7"]].to_numpy()[subject]
    y = rng.normal(mean_of(X) + 1.5 * rng.normal(size=ROWS)[subject])
    X.iloc[:, 5:] = X.iloc[:, 5:].mask(np.eye(ROWS, 3, dtype=bool))
    data = chosen(X, y, missing="impute").data
    (term,), (new,) = data.problem.rows.random, data.new_rows(X[:6]).rows.random
    assert data.design.rows_used.all() and term.size == 41
    assert (new.level >= term.size).sum() == 1


def test_a_few_gross_outliers_call_for_a_t_whatever_the_sign_of_y():
    outliers = 40 * (np.arange(ROWS) < 3)
    found = [chosen(X, rng.normal(8 + mean_of(X), 0.5) + outliers).options for rng, X in tables()]
    assert usually(each.family == "student_t" for each in found)


def test_new_rows_join_a_cluster_of_near_copies_but_no_series_without_a_time():
    (rng, X), subject = next(tables()), np.arange(ROWS) // 4
    X = X.iloc[subject].reset_index(drop=True) + 0.02 * rng.normal(size=X.shape)
    random = [kit.Kinship(clusters=0.99), kit.Serial(correlation=0.5)]
    data = chosen(X, rng.normal(size=ROWS), random=random).data
    clusters, drift = data.new_rows(pd.concat([X[:8] + 0.01, X[:1] + 5])).rows.random
    assert clusters.level[:8].tolist() == data.problem.rows.random[0].level[:8].tolist()
    assert clusters.unseen.weight.tolist() == [0] * 8 + [1]
    assert not drift.dense_loadings().any()


def test_filled_rows_are_noisier_and_gaps_that_predict_y_are_a_covariate():
    rng, X = next(tables())
    is_gap = rng.random(ROWS) < 0.3
    y = rng.normal(mean_of(X) + 2 * X.x0 + 3 * is_gap)
    options = chosen(X.assign(x0=X.x0.mask(is_gap)), y, missing="impute").options
    assert "missing(x0)" in options.noise and options.covariates == ("missing(x0)",)


def test_copies_and_rows_with_a_code_are_left_out():
    rng, X = next(tables())
    y, rows = rng.normal(mean_of(X)), np.append(np.arange(ROWS), np.arange(60))
    X.loc[100:103, "x0"] = -999
    data, _, choices = chosen(X.iloc[rows], y[rows])
    assert np.flatnonzero(~data.design.rows_used).tolist() == [*range(100, 104), *range(240, 300)]
    assert [each.dropped for each in choices] == [4, 60]


def test_past_a_fixed_size_the_prior_is_spike_and_slab():
    X = np.random.default_rng(0).normal(size=(1_501, 81))
    assert chosen(X[:, 1:], X[:, 0]).options.prior == kit.SpikeAndSlab()
    assert chosen(X[1:, 1:], X[1:, 0]).options.prior == kit.Horseshoe()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"gaussian", "curves", "noise", "random", "censored"}),
        ({"adapt": False}, {"gaussian"}),
        ({"curves": False, "random": False}, {"gaussian", "noise", "censored"}),
        (
            {"noise": False, "censored": False, "family": "gaussian"},
            {"gaussian", "curves", "random"},
        ),
        ({"qr": True, "pairs": False}, {"gaussian", "noise", "random", "censored"}),
    ],
)
def test_what_the_caller_gave_wins(given, expected):
    rng, X = next(tables())
    X["id"] = np.arange(ROWS) // 4
    y = rng.normal(X.x0**2 + 1.5 * rng.normal(size=ROWS)[X.id], np.exp(0.8 * X.x5)).clip(min=-1.5)
    first = chosen(X, y, **given)
    assert additions(first.options) == expected
    again = chosen(X, y, **first.options.arguments())
    assert again.options == first.options and not again.choices
    np.testing.assert_array_equal(again.data.y.observed.precision, first.data.y.observed.precision)
