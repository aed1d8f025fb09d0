"""What `print(fit)` and a notebook show, and that names stay as they were given."""

import html
import io
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import kit
from kit._results.summary import rounded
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
    _, _, mean, lower, _, upper, *_ = line.split()
    row = fit.main_effects("x0").iloc[0]
    for name, shown in {"mean": mean, "lower": lower, "upper": upper}.items():
        assert abs(float(shown) - row[name]) < 0.1 * row["sd"]


def test_nothing_selected_and_approximations_are_said():
    fit = cases.quick(cases.centred(80, 6), cases.noise(80), **cases.SHORT)
    assert "Nothing is selected" in str(fit) and "NOT CONVERGED" in str(fit)
    assert "too narrow" in " ".join(str(cases.mode()).split())
    assert not cases.mode().diagnostics.exact and fit.diagnostics.exact


def test_the_summary_prints_under_any_encoding(monkeypatch):
    X, y = cases.narrow_data()
    fit = cases.quick(pd.DataFrame(X).rename(columns={0: "β"}), y, **cases.SHORT)
    assert "β × 1" in str(fit) and repr(cases.study()).replace("×", "").isascii()
    for encoding, shown in (("cp1252", r"\u03b2 × 1"), ("ascii", r"\u03b2 \xd7 1")):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
        print(fit, flush=True)
        assert shown in sys.stdout.buffer.getvalue().decode(encoding)


def test_imputed_values_and_reference_levels_are_said(tmp_path):
    X, y = cases.narrow_data()
    frame = pd.DataFrame(X[:, :5]).add_prefix("x").assign(arm=np.resize(["drug", "control"], 80))
    frame.loc[:2, "x3"], frame.loc[5, "arm"] = np.nan, None
    cases.quick(frame, y, missing="impute", **cases.SHORT).save(tmp_path / "fit.nc")
    text = " ".join(str(kit.load(tmp_path / "fit.nc")).split())
    assert "Imputed 4 missing values in 'x3', 'arm'" in text
    assert "reference level: 'arm=control'" in text
    assert "mputed" not in str(cases.quick(X, y, missing="impute", **cases.SHORT))


def test_no_number_prints_as_minus_zero():
    assert rounded(-1e-9, 0.01) == "0.000" and rounded(-0.0, 0.0) == "0.000e+00"
    assert (cases.wide().variance_explained().loc["covariates"].map(repr) == "0.0").all()
