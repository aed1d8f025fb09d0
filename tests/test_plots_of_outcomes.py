"""The plots of times to an event, of grades, and of values beyond a limit."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import truncnorm
from statsmodels.duration.survfunc import SurvfuncRight

import kit
from kit import plots
from kit._plots.hazards import risk_groups
from kit._results.concordance import concordance
from kit._results.observed import Observed
from tests.report.outcomes import GRADES, grades, limits, table, times

pytestmark = pytest.mark.filterwarnings("ignore:The leave-one-out prediction is rough")


def drawn(plot, *arguments, **options):
    return plot(*arguments, **options, ax=Figure().subplots())


def legend_of(ax):
    return [each.get_text() for each in ax.get_legend().get_texts()]


def test_each_third_has_its_kaplan_meier_curve_and_the_mean_of_the_model_s():
    fit, data = times(), table()
    ax = drawn(plots.survival, fit)
    link = fit.sample_predictions(data, scale="link", offset="base").mean(("chain", "draw"))
    for at, rows in enumerate(np.split(np.argsort(link.to_numpy()), 3)):
        own, (steps, ticks, model) = data.iloc[rows], ax.lines[3 * at : 3 * at + 3]
        seen = SurvfuncRight(own["days"], ~own["alive"])
        np.testing.assert_allclose(np.interp(seen.surv_times, *steps.get_data()), seen.surv_prob)
        assert set(ticks.get_xdata()) == set(own["days"][own["alive"]])
        curves = fit.predict_survival(own, model.get_xdata(), offset="base")
        np.testing.assert_allclose(model.get_ydata(), curves.groupby("time")["mean"].mean())
        assert legend_of(ax)[at].endswith(f"50 rows,\n{(~own['alive']).sum()} events")


def test_rows_of_one_hazard_stay_in_one_group():
    groups = risk_groups(np.array([1.0, 0, 0, 1, 0, 0, 1]), 3)
    assert [each.tolist() for each in groups] == [[1, 2, 4, 5], [0, 3, 6]]
    assert len(risk_groups(np.ones(9), 3)) == 1


def test_a_new_row_has_its_own_curve_and_band_under_its_label():
    new = table().head(2).set_axis(["_ann", "$b^$"])
    ax = drawn(plots.survival, times(), new, offset="base")
    ax.figure.draw_without_rendering()
    assert legend_of(ax) == ["_ann", "$b^$"]
    grid = ax.lines[1].get_xdata()
    assert (grid[0], grid[-1]) == (0, table()["days"].max())
    expected = times().predict_survival(new.tail(1), grid, offset="base")
    np.testing.assert_allclose(ax.lines[1].get_ydata(), expected["mean"])
    band = np.unique(ax.collections[1].get_paths()[0].vertices[:, 1].round(9))
    np.testing.assert_allclose(band, np.unique(expected[["lower", "upper"]].round(9)))


def test_the_concordance_counts_every_pair_whose_order_is_known():
    rng = np.random.default_rng(0)
    (y, predicted), sides = rng.integers(0, 9, (2, 60)), rng.choice([-1, 0, 0, 1], 60)
    weights = rng.uniform(size=60)
    most, least = np.where(sides == 1, np.inf, y), np.where(sides == -1, -np.inf, y)
    is_below = (most + sides / 10)[:, None] < least + sides / 10
    score = (predicted[:, None] < predicted) + (predicted[:, None] == predicted) / 2
    expected = np.average(score[is_below], weights=np.outer(weights, weights)[is_below])
    assert concordance(predicted, Observed(y, sides), weights) == pytest.approx(expected)
    assert np.isnan(concordance(predicted, Observed(y, np.ones(60))))


def test_predicted_shares_with_an_event_are_set_against_kaplan_meier():
    fit, data = times(), table().head(120)
    ax = drawn(plots.predictions, fit, data, offset="base", censored="alive")
    time = table().query("not alive")["days"].quantile(0.5, interpolation="lower")
    assert f"an event by days = {time:g}\n" in ax.get_xlabel()
    chance = 1 - fit.predict_survival(data, time, offset="base")["mean"].to_numpy()
    hazard = fit.predict(data, offset="base")["mean"].to_numpy()
    groups, bars = np.split(np.argsort(hazard), 3), ax.collections[0].get_segments()
    for rows, (share, predicted) in zip(groups, ax.lines[0].get_xydata(), strict=True):
        seen = SurvfuncRight(data["days"].iloc[rows], ~data["alive"].iloc[rows])
        assert 1 - share == pytest.approx(seen.surv_prob[seen.surv_times <= time].min(initial=1))
        assert predicted == pytest.approx(chance[rows].mean(), abs=0.03)
    assert bars[1][0, 0] < ax.lines[0].get_xdata()[1] < bars[1][1, 0]
    events, agreement = re.search(r"(\d+) events,\sconcordance (.+)", ax.get_title("left")).groups()
    assert int(events) == (~data["alive"]).sum() and float(agreement) > 0.75


def test_a_martingale_residual_is_the_event_less_the_cumulative_hazard():
    fit, data = times(), table()
    hazard, residual = np.transpose(drawn(plots.residuals, fit).collections[0].get_offsets().data)
    np.testing.assert_allclose(hazard, fit.loo_predict())
    average = fit.centers.to_frame().T.assign(arm="new", base=0.0)
    own = fit.predict(average, offset="base")["mean"].item()
    baseline = -np.log(fit.predict_survival(average, data["days"], offset="base")["mean"]) / own
    expected = ~data["alive"] - hazard * baseline
    # In long runs the two differ by 0.03, and this short one adds an sd of 0.008.
    assert np.median(np.abs(residual - expected)) < 0.03 + 4 * 0.008
    assert residual[data["alive"]].max() <= 0 < residual.max() < 1


def test_grades_are_named_in_order_and_new_ones_are_matched_by_name():
    fit, data = grades(), table()
    ax = drawn(plots.predictions, fit, data, data["pain"].astype(str))
    ax.figure.draw_without_rendering()
    assert [each.get_text() for each in ax.get_xticklabels()] == GRADES
    observed, predicted = ax.collections[0].get_offsets().T
    np.testing.assert_array_equal(observed.round(), data["pain"].cat.codes + 1)
    np.testing.assert_allclose(predicted, fit.predict(data)["mean"])


def arrows_of(ax, axis):
    """Where those start that point down the axis, and those that point up it."""
    found = {-1: [], 1: []}
    for each in ax.collections:
        if hasattr(each, "get_sizes") and len(each.get_sizes()) and not len(each.get_facecolor()):
            found[np.sign(each.get_paths()[0].vertices[1, axis])].append(each.get_offsets())
    return np.concatenate(found[-1]), np.concatenate(found[1])


def test_a_limit_is_an_arrow_towards_its_value_and_has_no_error():
    fit, counts = limits(), table()["side"].value_counts()
    ax = drawn(plots.predictions, fit)
    below, above = arrows_of(ax, 0)
    np.testing.assert_allclose(below[:, 0], [38] * counts["left"])
    np.testing.assert_allclose(above[:, 0], [65] * counts["right"])
    assert len(ax.collections[0].get_offsets()) == counts["none"]
    assert f"{150 - counts['none']} censored, concordance 0.9" in ax.get_title("left")
    in_pair = arrows_of(drawn(plots.pair, fit, "dose", "arm"), 1)
    assert list(map(len, in_pair)) == [counts["left"], counts["right"]]


def test_a_limit_enters_the_mean_residual_as_what_is_expected_beyond_it():
    fit, data = limits(), table()
    ax, predicted = drawn(plots.residuals, fit), fit.loo_predict()
    shown = ((data["level"] - predicted) * np.sqrt(data["w"])).to_numpy()
    np.testing.assert_allclose(arrows_of(ax, 1)[0][:, 1], shown[data["side"] == "left"])
    sigma = float(fit.to_datatree()["posterior"]["sigma"].median())
    expected = np.select(
        [data["side"] == "left", data["side"] == "right"],
        sigma
        * truncnorm.mean([0 * shown - np.inf, shown / sigma], [shown / sigma, 0 * shown + np.inf]),
        shown,
    )
    means = [expected[rows].mean() for rows in np.array_split(np.argsort(predicted), 7)]
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), means, atol=1e-6)


@pytest.mark.parametrize("fitted", [times, grades])
def test_partial_residuals_scatter_around_their_lines(fitted):
    ax = drawn(plots.pair, fitted(), "dose", "arm")
    clouds = [each.get_offsets() for each in ax.collections[::2]]
    away = np.concatenate(
        [
            y - np.interp(x, *line.get_data())
            for (x, y), line in zip(map(np.transpose, clouds), ax.lines, strict=True)
        ]
    )
    assert len(away) == 150 and 0.5 < away.std() < 3
    assert abs(away.mean()) < 3 * away.std() / 150**0.5


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.survival(grades()), 'this one has family="ordinal"'),
        (lambda: plots.survival(times(), table()), "1 to 14 rows, and X has 150"),
        (lambda: plots.survival(times(), offset="base"), "Pass X too"),
        (lambda: plots.predictions(limits(), table()), "say which of the new ones are"),
        (lambda: plots.predictions(grades(), table(), censored="alive"), "Leave it out"),
        (lambda: plots.predictions(grades(), table(), "arm"), "the fit's grades are 'none', "),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(draw, message):
    before = plt.get_fignums()
    with pytest.raises(kit.InputError, match=re.escape(message)):
        draw()
    assert plt.get_fignums() == before
