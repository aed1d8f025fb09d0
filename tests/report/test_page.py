"""The report says what the tables do, under the users' names, and needs nothing beside it."""

import base64
import re
import shutil
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import kit
from kit._report import findings
from kit._report.page import render
from kit._report.sentences import Estimate, Scale, Step
from tests.posterior import cases

SAVED = Path(__file__).parents[1] / "posterior" / "saved"
DOSE, TAG, RESPONSE = "dose $a^$", "<script>alert(1)</script>", "体重 {{ 7*7 }} & $b^$"
NUMBER = r"\+?(−?[\d.]*\d)"
ESTIMATE = rf"{NUMBER} \(99% interval {NUMBER} to {NUMBER}\)"


class Page(HTMLParser):
    """The tags, and the text of each section and each finding by its id."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.parts, self.part = [], {}, "head"
        self.feed(source)
        self.parts = {name: " ".join(text.split()) for name, text in self.parts.items()}

    def handle_starttag(self, tag, attributes):
        self.part = dict(attributes).get("id", self.part)
        self.tags.append((tag, self.part, dict(attributes)))
        self.handle_data(" " * (tag in ("td", "th")))

    def handle_data(self, data):
        self.parts[self.part] = self.parts.get(self.part, "") + data

    def finding(self, title):
        (name,) = (
            name
            for name, text in self.parts.items()
            if re.match(rf"\d+\. {re.escape(title)} (?!×)", text)
        )
        return name

    def plots(self, part):
        """The texts of each."""
        sources = (own["src"] for tag, at, own in self.tags if (tag, at) == ("img", part))
        drawn = (ElementTree.fromstring(base64.b64decode(s.partition(",")[2])) for s in sources)
        return [[each.text for each in svg.findall(".//{*}text")] for svg in drawn]


def numbers(pattern, text):
    return [float(each.replace("−", "-")) for each in re.search(pattern, text).groups()]


@cache
def study():
    """Per 100 grams y falls by 1. Site C adds 2, and B triples the slope of the dose."""
    rng, n = np.random.default_rng(0), 300
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=[DOSE, TAG, "bend"])
    X["grams"] = rng.normal(3000, 100, n)
    X["twin"] = X["grams"] + rng.normal(0, 0.5, n)
    X["sex"], X["site"] = rng.choice(["F", "M"], n), rng.choice(list("AABC"), n)
    male = (X["sex"] == "M") - 0.5
    y = X[DOSE] * (1 + 2 * (X["site"] == "B")) - X["grams"] / 100 + 2 * (X["site"] == "C") + male
    y += X["bend"] ** 2 + X[DOSE] * X[TAG] * (1 + 2 * male) + rng.normal(0, 0.5, n)
    options = {"prior": kit.SpikeAndSlab(), "triples": True, "curves": ["bend"], "chains": 1}
    return cases.quick(X, y.rename(RESPONSE), **options, warmup=40, draws=100)


@cache
def page():
    return Page(render(study()._analysis))


def text_of(title):
    return page().parts[page().finding(title)]


def row_of(*features):
    return study().findings().set_index("features").loc[[features]].iloc[0]


def test_the_verdict_comes_first_with_every_caveat_and_then_each_finding():
    parts, count = page().parts, study().findings()["selected"].sum()
    own = [f"finding-{at + 1}" for at in range(count)]
    assert list(parts) == ["head", "verdict", "findings", *own, "checks", "reach", "settings"]
    assert "has not converged" in parts["verdict"] and f"{count} findings" in parts["verdict"]
    for problem in study().diagnostics.problems:
        assert all(sentence in parts["verdict"] for sentence in problem.split(". "))
    assert "Triples are too many" in parts["reach"]
    assert all(page().plots(name) for name in own) and len(page().plots("checks")) == 2


def test_names_stay_text_and_nothing_is_fetched():
    tags = page().tags
    assert not {"script", "link", "iframe"} & {tag for tag, *_ in tags}
    links = [own[name] for *_, own in tags for name in ("src", "href") if name in own]
    assert all(each.startswith(("data:image/", "#")) for each in links)
    assert not re.search(r"url\(|@import", page().parts["head"])
    assert f"Findings for {RESPONSE}" in page().parts["head"]
    (texts,) = page().plots(page().finding(f"{DOSE} × {TAG}"))
    assert {DOSE, f"mean of {RESPONSE}"} <= set(texts) and TAG in "".join(texts)


def test_a_pooled_line_is_given_for_a_natural_step_and_names_its_stand_in():
    lead, other = next(m for (m, *_) in study().findings()["members"] if "twin" in m)
    text, row = text_of(f"{lead} (+1)"), row_of(lead)
    shown = numbers(rf"An increase of 100 in {lead} goes with a fall in .* of {ESTIMATE}", text)
    np.testing.assert_allclose(
        shown, -100 * row[["mean", "upper", "lower"]].astype(float), atol=0.01
    )
    assert abs(shown[0] - 1) < 0.1 and f"may be the cause: {other!r}" in text
    low, high = (float(x) for x in re.search(r"going from (\d+) to (\d+)", text).groups())
    (change,) = numbers(f"the change is {NUMBER}", text)  # which takes both to move together
    assert change / (high - low) == pytest.approx(row["mean"], rel=0.03)


def test_levels_curves_and_their_pairs_are_sized_by_comparisons():
    assert numbers(rf"A → C {NUMBER}", text_of("site"))[0] == pytest.approx(2, abs=0.3)
    assert numbers(rf"M rather than F goes with a rise .* {ESTIMATE}", text_of("sex"))[
        0
    ] == pytest.approx(1, abs=0.2)
    spans = re.findall(rf"{NUMBER} → {NUMBER} {NUMBER}", text_of("bend"))
    low, high, change = np.char.replace(np.array(spans), "−", "-").astype(float).T
    assert len(spans) == 3
    np.testing.assert_allclose(change, high**2 - low**2, atol=0.3)
    for site, slope in {"A": 1, "B": 3}.items():
        pattern = rf"{NUMBER} → {NUMBER} {site} {NUMBER}"
        low, high, change = numbers(pattern, text_of(f"{DOSE} × site"))
        assert change / (high - low) == pytest.approx(slope, abs=0.2)
    assert "See also" in text_of("site") and "See also" not in text_of("bend")


def test_a_triple_has_its_number_and_a_panel_for_each_level():
    title = f"{DOSE} × {TAG} × sex"
    (value, *_) = numbers(
        rf"M rather than F raises the interaction.* by {ESTIMATE}", text_of(title)
    )
    assert value == pytest.approx(row_of(DOSE, TAG, "sex")["mean"], abs=0.01)
    female, male = page().plots(page().finding(title))
    assert "sex: F" in female and "sex: M" in male
    for sex, expected in {"F": 0, "M": 2}.items():
        cells = re.findall(rf"{NUMBER} → {NUMBER} near {NUMBER} {sex} {NUMBER}", text_of(title))
        low, high, at, change = np.char.replace(np.array(cells), "−", "-").astype(float).T
        assert np.polyfit(at, change / (high - low), 1)[0] == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("name", "ratio"), [("binary", "an odds ratio"), ("counts", "a rate ratio")]
)
def test_a_family_s_effects_are_its_ratios(name, ratio):
    scale = Scale.of(kit.load(SAVED / f"format-3-{name}.nc")._analysis)
    estimate, steps = Estimate(-0.07, 0.01, -0.1, -0.04), [Step(10, "A"), Step(2, "B")]
    alone, pair = (scale.of_number(steps[:k], estimate) for k in (1, 2))
    expected = np.exp([-0.7, -1, -0.4])
    np.testing.assert_allclose(numbers(f"{ratio} of {ESTIMATE}", alone), expected, rtol=0.01)
    pattern = f"B multiplies the .* that goes with A by {ESTIMATE}"
    np.testing.assert_allclose(numbers(pattern, pair), expected**2, rtol=0.01)


@pytest.mark.parametrize(
    ("name", "part", "said"),
    [
        ("1-active", "reach", 'method="active" is approximate'),
        ("2-map", "verdict", "This is a quick approximation"),
        ("4-mixed", "checks", "Random effect of id"),
        ("5-counts", "findings", "No feature and no interaction is selected"),
    ],
)
def test_saved_fits_of_every_format_say_what_they_are(name, part, said, tmp_path, monkeypatch):
    fit = kit.load(SAVED / f"format-{name}.nc")
    monkeypatch.delattr(plt, "figure")  # which would open a window, or show in a notebook
    fit.report(tmp_path / "report.html")
    parts = Page((tmp_path / "report.html").read_text(encoding="utf-8")).parts
    assert said in parts[part]
    assert ("no approximation" in parts["reach"]) == fit.diagnostics.exact


def test_a_command_s_options_and_the_limit_on_plots(monkeypatch):
    monkeypatch.setattr(findings, "MOST_PLOTTED", 1)
    options = {"fdr": 0.2, "command": "kit fit <a>.csv y", "notes": ["Left out <2> totals."]}
    source = render(study()._analysis, **options)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert render(study()._analysis, **options) == source
        assert matplotlib.rcParams["text.usetex"]
    own = Page(source)
    assert "rate of 20%" in own.parts["verdict"]
    assert "kit fit <a>.csv y" in own.parts["settings"] and "<2> totals" in own.parts["head"]
    assert own.plots("finding-1") and not own.plots("finding-2") and own.parts["finding-2"]


def test_a_bad_path_is_refused_and_its_file_is_kept(tmp_path):
    shutil.copy(SAVED / "format-2-map.nc", saved := tmp_path / "fit.nc")
    fit = kit.load(saved)
    causes = {
        saved: r"End that in \.html",
        tmp_path: "is a folder",
        tmp_path / "a" / "b.html": "no folder",
        None: "a file's path",
    }
    for path, cause in causes.items():
        with pytest.raises(kit.InputError, match=cause):
            fit.report(path)
    assert saved.read_bytes() == (SAVED / "format-2-map.nc").read_bytes()


def test_the_summary_counts_a_category_once_where_it_lists_findings():
    X = cases.study_data()[["a", "b", "site", "y"]]
    fit = cases.quick(X, "y", prior=kit.SpikeAndSlab(), chains=1, warmup=2, draws=4)
    assert str(fit).startswith("Fit of y: 90 rows, 3 features, 3 pairs\n")
