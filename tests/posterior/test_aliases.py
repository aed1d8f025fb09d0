"""Terms whose columns are equal, or nearly so, are one finding. Least squares on the design with
only one of them is the oracle."""

import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import circulant

import kit
from kit._command.outputs import findings_of
from kit._posterior import aliases
from kit._report.page import render
from tests.posterior import cases
from tests.report.test_page import NUMBER, Page, numbers

N = 48
SPIKE = {"prior": kit.SpikeAndSlab(), "draws": 200}


def design(**generators):
    """Three replicates of the full factorial in A to D, and further columns."""
    cube = [[1 - 2 * (run >> bit & 1) for bit in range(4)] for run in range(N)]
    return pd.DataFrame(cube, columns=[*"ABCD"]).eval("\n".join(map("=".join, generators.items())))


def pure_error():
    """It sums to zero over each run's replicates, so that no term has an effect by chance."""
    noise = cases.noise(N).reshape(3, -1)
    return (noise - noise.mean(0)).ravel()


def fraction():
    """A × B is −(C × E). The main effects favour the pair that has no effect."""
    X = design(E="-A * B * C", F="B * C * D")
    return X, 3 * X["A"] + 3 * X["B"] + 2 * X["C"] * X["E"] + pure_error()


def named(fit):
    """Each selected finding, under the set of all its terms."""
    rows = fit.findings().query("selected").itertuples()
    return {frozenset(map("".join, [row.features, *row.aliases])): row for row in rows}


def sets(*findings):
    return {frozenset(each.split("=")) for each in findings}


def assert_like_least_squares(row, X, y, mains):
    """With the lead alone of its aliases. A large effect is shrunk by less than its error."""
    lead = (X - X.mean())[list(row.features)].prod(axis=1)
    columns = np.column_stack([lead, np.ones(len(y)), X[list(mains)]])
    (effect, *_), (squares,), *_ = np.linalg.lstsq(columns, y)
    error = np.sqrt(squares / -np.diff(columns.shape)[0] * np.linalg.inv(columns.T @ columns)[0, 0])
    assert row.mean == pytest.approx(effect, abs=error)
    assert row.upper - row.lower == pytest.approx(2 * 2.58 * error, rel=0.3)


@cache
def under_spike():
    return cases.quick(*fraction(), **SPIKE | {"draws": 400})


@pytest.mark.parametrize("prior", ["horseshoe", "spike"])
def test_two_aliased_pairs_are_one_finding_which_converges(prior):
    X, y = fraction()
    fit = under_spike() if prior == "spike" else cases.quick(X, y, draws=400)
    found = named(fit)
    assert set(found) == sets("A", "B", "AB=CE")
    assert_like_least_squares(row := found[frozenset(["AB", "CE"])], X, y, "AB")
    assert row.caveat is None and row.shape == "line"
    group = fit.groups().query("selected and feature_b.notna()").iloc[0]
    assert group["aliases"] == row.aliases and group["mean"] == pytest.approx(row.mean)
    draws = fit.to_datatree()["posterior"]["effect"]
    (pooled,) = (each for each in draws["term"].to_numpy() if "(or " in each)
    assert draws.sel(term=pooled).mean() == pytest.approx(row.mean, abs=0.05)


def test_the_summary_the_files_and_the_plots_name_both():
    fit = pickle.loads(pickle.dumps(under_spike()))
    row = named(fit)[frozenset(["AB", "CE"])]
    lead, other = (" × ".join(each) for each in (row.features, *row.aliases))
    assert f"{lead} (or {other})" in repr(fit) and f"\n  - {lead} from {other}\n" in repr(fit)
    assert findings_of(fit, 0.05).set_index("features")["aliases"][lead] == other
    page = Page(render(fit._analysis))
    assert f"cannot tell {lead} from {other}" in page.parts[page.finding(lead)]
    (gap,) = numbers(f"differ by {NUMBER}", page.parts[page.finding(lead)])
    assert gap == pytest.approx(4 * abs(row.mean), rel=0.05)  # each factor goes from −1 to 1
    ax = kit.plots.pair(fit, *row.features)
    assert "selected with aliases" in ax.get_title("left")
    slopes = [np.diff(each.get_ydata())[0] / 2 for each in ax.lines if len(each.get_ydata()) == 2]
    assert np.ptp(slopes) / 2 == pytest.approx(abs(row.mean), rel=0.02)
    assert f"alias of {lead}" in kit.plots.pair(fit, *row.aliases[0]).get_title("left")
    assert f"{lead} (or {other})" in [
        at.get_text() for at in kit.plots.effects(fit).get_yticklabels()
    ]
    plt.close("all")


@pytest.mark.parametrize("coding", ["signs", "zero-one", "text", "lost runs", "jitter"])
def test_a_main_effect_leads_its_aliased_pairs_in_any_coding(coding):
    X = design(E="-A * B", F="A * C * D")
    y = 3 * X["A"] + 3 * X["B"] + 2 * X["A"] * X["B"] + 2 * X["C"] * X["D"] + pure_error()
    if coding in ("zero-one", "text"):
        X = (X + 1) // 2
    if coding == "lost runs":
        X, y = X[5:], y[5:]
    if coding == "jitter":
        X += 0.02 * cases.centred(N, 6)
    given = X.map({0: "no", 1: "yes"}.get) if coding == "text" else X
    found = named(cases.quick(given, y, **SPIKE))
    assert set(found) == sets("A=BE", "B=AE", "E=AB", "CD=AF")
    row = found[frozenset(["E", "AB"])]
    assert row.features == ("E",) and row.shape != "curve"
    if coding != "lost runs":  # where the main effect depends on which alias is centred
        assert_like_least_squares(row, X.assign(P=2 * X["C"] * X["D"]), y, "ABCDP")


@pytest.mark.parametrize("scanned", [aliases.SCANNED_IF_FEW_VALUES, 0])
def test_products_of_rare_columns_that_coincide(monkeypatch, scanned):
    monkeypatch.setattr(aliases, "SCANNED_IF_FEW_VALUES", scanned)
    group = np.arange(400) // 16  # the first has all of A to D, and four others one of them
    X = pd.DataFrame({name: np.isin(group, [0, at]) for at, name in enumerate("ABCD", 1)}) * 1.0
    X[["E", "F"]] = 1.0 * (cases.centred(400, 2) > 1)
    X.loc[np.isin(group, [5, 6]), "A"] = X.loc[np.isin(group, [7, 8]), "B"] = 1.0
    y = 2 * X["A"] + 2 * X["B"] + 4 * X["A"] * X["B"] + cases.noise(400)
    found = named(cases.quick(X, y, **SPIKE))
    (terms,) = (each for each in found if "AB" in each)
    assert terms == {"AB", "AC", "AD", "BC", "BD", "CD"}
    assert_like_least_squares(found[terms], X, y, "ABCD")


def test_a_pair_that_is_only_its_rare_feature_takes_nothing_from_it():
    X = pd.DataFrame(1.0 * (cases.centred(400, 6) > 0.3), columns=[*"ABCDEF"])
    X["A"] = 1.0 * ((X["B"] == 0) & (np.arange(400) < 12))
    y = 3 * X["A"] + 2 * X["B"] + cases.noise(400)
    found = {row.features: row for row in named(cases.quick(X, y, **SPIKE)).values()}
    assert set(found) == {("A",), ("B",)} and found["A",].aliases == (("A", "B"),)
    assert_like_least_squares(found["A",], X, y, "B")


def plackett_burman():
    """Its pairs correlate a third with other terms."""
    rows = np.vstack([circulant([1, 1, -1, 1, 1, 1, -1, -1, -1, 1, -1]), -np.ones(11)])
    return pd.DataFrame(np.tile(rows[:, :6], (4, 1)), columns=[*"ABCDEF"])


def full_factorial():
    return pd.DataFrame(2.0 * np.indices((2,) * 6).reshape(6, -1).T - 1, columns=[*"ABCDEF"])


@pytest.mark.parametrize("make", [plackett_burman, full_factorial])
def test_other_designs_have_no_aliases(make):
    X = make()
    fit = cases.quick(X, 3 * X["A"] + 2 * X["A"] * X["B"] + cases.noise(len(X)), **SPIKE)
    assert set(named(fit)) == sets("A", "AB") and not any(fit.findings()["aliases"])
    assert "aliases" not in fit.groups() and "(or" not in repr(fit)


def test_near_copies_that_the_data_tell_apart_are_not_pooled():
    X = design(E="A * B * C", F="B * C * D") + 0.1 * cases.centred(N, 6)
    signal = 3 * X["A"] + 3 * X["B"] + 2 * X["C"] * X["E"]
    assert frozenset(["AB", "CE"]) in named(cases.quick(X, signal + pure_error(), **SPIKE))
    assert frozenset(["CE"]) in named(cases.quick(X, signal + 0.1 * pure_error(), **SPIKE))
