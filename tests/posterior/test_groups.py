"""Pooling correlated stand-ins, and what convergence makes of it."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kit
from kit._model.trace import Recorder
from tests.posterior import cases
from tests.posterior.oracle import Oracle

NUMBERS = ["mean", "sd", "lower", "upper", "lfsr"]


def findings(table):
    table = table[table["selected"]]
    return {
        frozenset(frozenset(side) for side in sides if side)
        for sides in zip(table["members_a"], table["members_b"], strict=True)
    }


def finding(*sides):
    return frozenset(frozenset(side.split()) for side in sides)


def assert_well_formed(table, X, min_correlation):
    groups = {*table["members_a"], *table["members_b"]} - {()}
    members = [name for group in groups for name in group]
    assert len(members) == len(set(members))
    correlations = np.abs(np.corrcoef(X.T))
    for group in groups:
        at = [int(name[1:]) for name in group]
        assert correlations[np.ix_(at, at)].min() >= min_correlation - 1e-9
    for row in table.itertuples():
        assert row.feature_a == row.members_a[0]
        assert row.feature_b == row.members_b[0] if row.members_b else pd.isna(row.feature_b)
        assert not row.members_b or int(row.feature_a[1:]) <= int(row.feature_b[1:])
    assert not table.duplicated(["members_a", "members_b"]).any()


@pytest.mark.parametrize("factor", [1, -1, -20])
def test_a_copy_shares_the_effect_and_the_two_are_one_finding(factor):
    X = cases.centred(80, 6)
    X[:, 4] = factor * X[:, 0]
    fit = cases.quick(X, 2 * X[:, 0] + cases.noise(80), chains=4, warmup=None, draws=None)
    mains = fit.main_effects()
    assert cases.selected(mains) == {"x0"} and mains["lfsr"].min() > 0.02  # neither is sure alone
    assert findings(fit.groups()) == {finding("x0 x4")}
    row, (own, copy) = fit.groups().iloc[0], fit.main_effects(["x0", "x4"])["mean"]
    assert row["members_a"] == ("x0", "x4") and abs(row["mean"] - 2) < 4 * row["sd"] < 0.6
    assert row["mean"] == pytest.approx(own + factor * copy)
    assert fit.diagnostics.converged and "x0 (+1)" in repr(fit)


@pytest.mark.parametrize("contrasts", ["sum", "treatment"])
def test_a_category_of_two_levels_is_pooled_with_its_copy(contrasts):
    X = pd.DataFrame(cases.centred(80, 4)).add_prefix("x")
    X["k"] = X["copy"] = np.where(X.pop("x3") > 0, "b", "a")
    y = 6 * (X["k"] == "b") + cases.noise(80)
    table = cases.quick(X, y, prior=kit.SpikeAndSlab(), contrasts=contrasts, pairs=False).groups()
    (row,) = table.query("selected").itertuples()
    assert {"k=b", "copy=b"} <= set(row.members_a)
    difference = y[X["k"] == "b"].mean() - y[X["k"] == "a"].mean()
    assert abs(row.mean - difference) < row.sd < 0.5 and row.lfsr < 0.005


@pytest.mark.parametrize("options", [{"prior": kit.Ridge()}, {"method": "map"}], ids=str)
def test_copies_that_are_on_in_the_same_draw_are_pooled(options):
    X = cases.centred(80, 6)
    X[:, 4], X[:, 5] = X[:, 0], -X[:, 0]
    y = 2 * X[:, 0] + cases.noise(80)
    fit = cases.quick(X, y, **options)
    if "method" in options:
        fit = with_chains(fit, lambda _, local: np.where([1, 0, 0, 0, 1, 1], local.max(), local))
    assert finding("x0 x4 x5") in findings(fit.groups())


@pytest.fixture(scope="module")
def markers():
    """x0 and x1 have near copies. x2 and x3 correlate but both matter; x7 is x0's far cousin."""
    X = cases.centred(60, 80, seed=1)
    X[:, 5] = -3 * (X[:, 0] + 0.005 * X[:, 5])
    X[:, 6] = X[:, 1] + 0.005 * X[:, 6]
    X[:, 3] = 0.7 * X[:, 2] + 0.7 * X[:, 3]
    X[:, 7] = 0.7 * X[:, 0] + 0.7 * X[:, 7]
    y = 2 * (X[:, 0] + X[:, 0] * X[:, 1] + X[:, 2] + X[:, 3]) + 0.5 * cases.noise(60)
    return cases.quick(X, y, draws=250), X, y


def test_groups_are_the_smallest_that_make_a_finding(markers):
    table = markers[0].groups()
    expected = [["x0 x5"], ["x0 x5", "x1 x6"], ["x2"], ["x3"]]
    assert findings(table) == set(itertools.starmap(finding, expected))


@pytest.mark.parametrize("min_correlation", [0.05, 0.5, 0.9, 1])
def test_groups_are_disjoint_and_close(markers, min_correlation):
    fit, X, _ = markers
    table = fit.groups(min_correlation=min_correlation)
    assert_well_formed(table, X, min_correlation)
    assert (finding("x0 x5") in findings(table)) == (min_correlation < 1)


def test_a_pooled_effect_is_the_aligned_sum_per_unit_of_the_leads(markers):
    fit, X, y = markers
    oracle, correlations, sd = Oracle(fit, X, y), np.corrcoef(X.T), X.std(0)

    def per_lead(members):
        at = [int(name[1:]) for name in members]
        return {i: np.sign(correlations[at[0], i]) * sd[i] / sd[at[0]] for i in at}

    def weights(*sides):
        return {
            tuple(f"x{i}" for i in sorted(at)) if sides[1:] else f"x{at[0]}": np.prod(factors)
            for each in itertools.product(*(per_lead(side).items() for side in sides))
            for at, factors in [zip(*each, strict=True)]
        }

    table = fit.groups().head(4)
    sides = [filter(None, each) for each in table[["members_a", "members_b"]].to_numpy()]
    expected = oracle.table(oracle.weights(*itertools.starmap(weights, sides)), 0.99)
    np.testing.assert_allclose(table[NUMBERS], expected, atol=1e-5)

    one, other = ["x5", "x0"], ["x1", "x6"]
    terms = [kit.Group(one), (kit.Group(one), kit.Group(other)), ("x2", kit.Group(one)), "x0"]
    draws = fit.sample_effects(terms)
    assert list(draws["term"]) == ["x5 (+1)", "x1 (+1):x5 (+1)", "x2:x5 (+1)", "x0"]
    pooled = weights(one), weights(one, other), weights(["x2"], one), "x0"
    oracle.assert_draws_follow(draws.to_numpy(), oracle.weights(*pooled))


def with_chains(fit, edit):
    """The fit with each draw's local scales rewritten by `edit(chain, local)`."""
    traces = []
    for chain, trace in enumerate(fit._analysis.stream.traces):
        recorder = Recorder()
        for draw in trace.draws():
            recorder.add(replace(draw, local=edit(chain, draw.local.copy())), False, 1)
        traces.append(recorder.trace())
    return cases.with_traces(fit, traces)


@pytest.fixture(scope="module")
def converged():
    X = cases.centred(80, 6)
    X[:, 4] = X[:, 0]
    y = 2 * X[:, 0] + 0.5 * X[:, 2] + cases.noise(80)
    fit = cases.quick(X, y, chains=4, warmup=None, draws=None)
    assert fit.diagnostics.converged
    return fit


def test_chains_that_each_keep_to_another_copy_have_converged(converged):
    def keep_to_one(chain, local):
        local[[0, 4]] = np.roll([np.hypot(*local[[0, 4]]), 1e-6], chain)
        return local

    fit = with_chains(converged, keep_to_one)
    by_chain = fit.sample_effects(["x0"]).mean("draw").to_numpy().ravel()
    assert by_chain[::2].min() > 1 > 1e-3 > np.abs(by_chain[1::2]).max()
    assert finding("x0 x4") in findings(fit.groups())
    assert not [problem for problem in fit.diagnostics.problems if "x0" in problem]


@pytest.mark.parametrize("blind", [[3], [0, 1, 2]])
def test_chains_that_disagree_about_a_finding_have_not_converged(converged, blind):
    def miss(chain, local):
        local[2] = 1e-6 if chain in blind else 100.0
        return local

    fit = with_chains(converged, miss)
    assert "x2" not in cases.selected(fit.groups())
    assert not fit.diagnostics.converged and fit.diagnostics.max_r_hat > 1.1
    assert re.match("The chains disagree about .*'x2'", fit.diagnostics.problems[0])


def test_a_locus_that_one_chain_spreads_over_copies_is_judged():
    X = cases.centred(80, 6)
    X[:, 3:] = X[:, 2:3]
    fit = cases.quick(X, 2 * X[:, 0] + X[:, 2] + cases.noise(80), chains=4, draws=200)
    rng = np.random.default_rng(0)

    def spread(chain, local):
        local[2:] = 1e-6
        if chain == 0:
            local[rng.choice([2, 3, 4, 5], p=[0.5, 0.46, 0.02, 0.02])] = 100.0
        return local

    problems = with_chains(fit, spread).diagnostics.problems
    assert re.match(r"The chains disagree about .*'x2 \(\+3\)'", problems[0])


@pytest.mark.parametrize("share, is_problem", [(0.005, False), (0.02, True)])
def test_divergences(converged, share, is_problem):
    traces = converged._analysis.stream.traces
    diverging = np.arange(traces[0].size) < int(share * traces[0].size)
    traces = [replace(trace, diverging=diverging) for trace in traces]
    found = cases.with_traces(converged, traces).diagnostics
    assert found.divergences == 4 * diverging.sum() and found.converged != is_problem
    assert ("diverged" in "".join(found.problems)) == is_problem


def test_chains_that_disagree_about_a_scale_have_not_converged(converged):
    first, *rest = converged._analysis.stream.traces
    traces = [replace(first, scales=first.scales.updated(sigma=1.3 * first.scales.sigma)), *rest]
    found = cases.with_traces(converged, traces).diagnostics
    assert not found.converged and "disagree about 'sigma'" in "".join(found.problems)


def test_a_group_is_never_paired_with_itself_without_squares():
    for seed in range(4):
        X = cases.centred(80, 6, seed)
        X[:, :3] = X[:, [0]] + 0.05 * X[:, [3, 4, 5]]
        fit = cases.quick(X, 4 * X[:, 0] + X[:, 1] ** 2 + cases.noise(80, seed), **cases.SHORT)
        table = fit.groups()
        assert table["selected"].any() and (table["members_a"] != table["members_b"]).all()


def test_the_levels_of_a_category_are_no_group():
    fit = cases.study()
    for members in (["site"], ["a", "site"], ["site=u", "site=v", "site=w"]):
        with pytest.raises(kit.InputError, match=r"'site=v', 'site=w' are levels.*without Group"):
            fit.sample_effects([kit.Group(members)])
    X = cases.centred(80, 6)
    X[:, :3] = np.arange(80)[:, None] % 5 == [0, 1, 2]
    X[:, 3] = 1 - X[:, 0]
    fit = cases.quick(X, X[:, 0] + cases.noise(80), **cases.SHORT)
    with pytest.raises(kit.InputError, match="'x1', 'x2' are levels"):
        fit.sample_effects([("x5", kit.Group(["x1", "x2"]))])
    assert fit.sample_effects([kit.Group(["x0", "x3"])]).shape[2] == 1
