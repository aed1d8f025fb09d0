"""What `print(fit)` and a notebook show, and that names stay as they were given."""

import html
from xml.etree import ElementTree

import pandas as pd
import pytest

import kit
from tests.posterior import cases

NAMES = {
    "text": ["body mass: kg", "café $5 $6", "<b>&x</b>", "a=b", "x/y", "intercept"],
    "integers": [7, 0, -3, 12, 5, 1],
    "mixed": [7, "7", 2.5, "b", 5, 1],
}


@pytest.mark.parametrize("kind", NAMES)
def test_names_are_kept(kind, tmp_path):
    (X, y), names = cases.narrow_data(), NAMES[kind]
    frame = pd.DataFrame(X, columns=pd.Index(names, object))
    cases.quick(frame, pd.Series(y, name="<i>y"), **cases.SHORT).save(tmp_path / "fit.nc")
    fit = kit.load(tmp_path / "fit.nc")
    a, b, c = names[:3]
    assert cases.selected(fit.groups()) == {a, c, (a, b)}
    assert list(map(repr, fit.main_effects(names)["feature"])) == list(map(repr, names))
    assert list(map(repr, fit.centers.index)) == list(map(repr, names))
    leads = fit.groups()["feature_b"].dropna()
    assert set(map(repr, leads)) <= set(map(repr, names))
    assert fit.interactions([(b, a)]).iloc[0, :2].tolist() == [a, b]
    assert list(fit.sample_effects([c, (a, b)])["term"]) == [f"{c}", f"{a}:{b}"]

    assert f"\n  {a} × {b} " in str(fit) and f"\n  {c} " in str(fit)
    page = ElementTree.fromstring(fit._repr_html_())
    assert {f"{c}", f"{a} × {b}"} <= {cell.text for cell in page.iter("td")}
    assert not [*page.iter("b"), *page.iter("i")] and html.escape("<i>y") in fit._repr_html_()


def test_findings_come_before_the_verdict():
    text = str(cases.study())
    order = ["89 rows", "Selected", "b × dose", "Covariates", "age", "Noise sd", "Dropped 1 row"]
    places = [text.index(part) for part in [*order, "2 chains of 120 draws"]]
    assert places == sorted(places)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_printed_numbers_are_the_table_s_to_a_tenth_of_an_sd(unit):
    X = cases.centred(80, 6)
    fit = cases.quick(X, unit * (2 * X[:, 0] + 0.002 * cases.noise(80)), **cases.SHORT)
    (line,) = [
        line for line in str(fit).splitlines() if line.split()[:1] == ["x0"] and "×" not in line
    ]
    _, mean, lower, _, upper, _ = line.split()
    row = fit.main_effects("x0").iloc[0]
    for name, shown in {"mean": mean, "lower": lower, "upper": upper}.items():
        assert abs(float(shown) - row[name]) < 0.1 * row["sd"]


def test_nothing_selected_and_approximations_are_said():
    fit = cases.quick(cases.centred(80, 6), cases.noise(80), **cases.SHORT)
    assert "Nothing is selected" in str(fit) and "NOT CONVERGED" in str(fit)
    assert "too narrow" in " ".join(str(cases.mode()).split())
    assert not cases.mode().diagnostics.exact and fit.diagnostics.exact
