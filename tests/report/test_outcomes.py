"""What the page says of times to an event, of grades, and of values beyond a limit."""

import numpy as np
import pandas as pd
import pytest

from kit._report.page import render
from tests.posterior import cases
from tests.report.outcomes import GRADES, SHORT, grades, limits, table, times
from tests.report.test_page import ESTIMATE, Page, numbers
from tests.report.test_statements import parts_of


def ratio_of_dose(fit):
    return np.exp(fit.main_effects(["dose"])[["mean", "lower", "upper"]].to_numpy()[0])


def test_survival_has_hazard_ratios_its_events_and_its_own_checks():
    page = Page(render(times()._analysis))
    text, alive = " ".join(page.parts.values()), table()["alive"].sum()
    pattern = f"An increase of 1 in dose goes with a hazard ratio of {ESTIMATE} for the event"
    assert numbers(pattern, text) == pytest.approx(ratio_of_dose(times()), rel=0.02)
    assert f"Events: {150 - alive} in 150 rows; {alive} censored." in page.parts["head"]
    assert (
        "sooner, at lower values of days" in text
        and "variance of the log hazard of the event" in text
    )
    assert 'censored "alive"' in page.parts["settings"]
    curves, calibration, residuals = page.plots("checks")
    assert "Kaplan-Meier" in curves and "Martingale residual" in residuals
    assert any("concordance" in each for each in calibration)
    assert "funnel" not in text


def test_grades_have_odds_ratios_of_a_higher_one_and_stay_text():
    parts = parts_of(grades())
    pattern = f"dose goes with an odds ratio of {ESTIMATE} for a higher grade of pain"
    assert numbers(pattern, parts["all"]) == pytest.approx(ratio_of_dose(grades()), rel=0.02)
    counts = table()["pain"].value_counts()
    assert ", ".join(f"{name} ({counts[name]})" for name in GRADES) in parts["head"]
    assert "censored" not in parts["all"]


def test_limits_are_counted_and_their_weights_are_listed():
    parts, counts = parts_of(limits()), table()["side"].value_counts()
    assert f"{counts['left']} below a limit and {counts['right']} above one" in parts["head"]
    rise = numbers(f"dose goes with a rise in level of {ESTIMATE}", parts["all"])
    assert rise[0] == pytest.approx(15, abs=1.5) and "measured with no limit" in parts["all"]
    assert 'censored "side"' in parts["settings"] and 'precision_weights "w"' in parts["settings"]


def test_a_hazard_ratio_that_changes_with_time_is_doubted_beside_its_finding():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"surgery": np.repeat([0, 1], 150), "noise": rng.normal(size=300)})
    y = np.where(X["surgery"], 2 * rng.weibull(4, 300), 0.7 * rng.weibull(0.7, 300))
    parts = parts_of(cases.quick(X, y, family="survival", **SHORT))
    for name in ("verdict", "finding-1"):
        assert "the hazard ratio of 'surgery' changes with time" in parts[name]
