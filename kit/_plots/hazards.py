"""Times to an event: survival curves, and calibration, since censoring hides single rows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from kit._errors import InputError
from kit._model.families.survival import EventTimes, Survival
from kit._plots import style
from kit._plots.style import BLUE, GREY, Axes
from kit._posterior import predictive
from kit._results.analysis import Analysis
from kit._results.concordance import concordance
from kit._results.observed import Observed
from kit._results.prediction import draws_for_rows, mixtures_at
from kit._results.tables import USUAL_LEVEL
from kit._util.names import pluralise

RISKS = {1: ["all"], 2: ["low", "high"], 3: ["low", "middle", "high"]}
CURVE_POINTS, AVERAGED_ROWS, MOST_MARKS = 60, 200, 200  # the last two are for each group
ROWS_PER_GROUP, MOST_GROUPS = 40, 10  # of the calibration


def time_grid(analysis: Analysis) -> Float[np.ndarray, " m"]:
    """Evenly spaced, and closer where the events are many."""
    outcome = analysis.data.outcome
    if outcome is None or not isinstance(events := outcome.levels, EventTimes):
        raise InputError(
            'survival curves need a fit of family="survival", and this one has '
            f'family="{analysis.data.family.name}". Use kit.plots.predictions.'
        )
    shares = np.linspace(0, 1, CURVE_POINTS // 2)
    return np.union1d(events.end * shares, np.quantile(events.values, shares, method="nearest"))


def draw_new_rows(analysis: Analysis, table: pd.DataFrame, ax: Axes | None) -> Axes:
    """`table` is from `Fit.predict_survival`, at the times of `time_grid`."""
    times = time_grid(analysis)
    labels = style.shortened(table["row"].iloc[:: len(times)].tolist())
    curves = table[["mean", "lower", "upper"]].to_numpy().reshape(-1, len(times), 3).mT
    ax, handles = style.axes(ax, 5.6 + style.inches(labels), 3.9), []
    for heights, color in zip(curves, style.colors(len(labels)), strict=True):
        handles += style.band(ax, times, heights, color)
    _finish(analysis, ax, f"Chance of no event so far\nwith {USUAL_LEVEL:.0%} interval")
    style.legend_beside(ax, handles, labels, "Row")
    return ax


def draw_risk_groups(analysis: Analysis, ax: Axes | None) -> Axes:
    outcome, times = analysis.data.outcome, time_grid(analysis)
    assert outcome is not None
    eta = outcome.shift + analysis.stream.at_training_rows.mean
    groups = risk_groups(eta, max(RISKS))
    ax, handles, labels = style.axes(ax, 7.0, 3.9), [], []
    for own, risk, color in zip(groups, RISKS[len(groups)], style.colors(len(groups)), strict=True):
        y, is_censored = outcome.values[own], outcome.censored[own] != 0
        seen = kaplan_meier(y, is_censored)
        steps = [0, *seen.quantiles], [1, *seen.probabilities]
        handles += ax.plot(*steps, color=color, drawstyle="steps-post")
        marks = _spread(np.unique(y[is_censored]), MOST_MARKS)
        ax.plot(marks, seen.evaluate(marks), "|", color=color, ms=5, mew=0.7)
        ax.plot(times, _mean_curve(analysis, _spread(own, AVERAGED_ROWS), times), "--", color=color)
        events = pluralise(int((~is_censored).sum()), "event")
        labels.append(f"{risk}: {pluralise(len(own), 'row')},\n{events}")
    for dashes in ("-", "--"):
        handles += ax.plot([], [], dashes, color=GREY)
    _finish(analysis, ax, "Share with no event so far")
    style.legend_beside(ax, handles, [*labels, "Kaplan-Meier", "model"], "Fitted hazard")
    return ax


def _finish(analysis: Analysis, ax: Axes, label: str) -> None:
    ax.set(xlim=(0, 1.02 * time_grid(analysis)[-1]), ylim=(-0.02, 1.02))
    style.label_axes(ax, style.response_name(analysis), label)


def kaplan_meier(times: Float[np.ndarray, " n"], is_censored: Bool[np.ndarray, " n"]) -> Any:
    """SciPy's estimate of the survival function."""
    from scipy import stats

    return stats.ecdf(stats.CensoredData.right_censored(times, is_censored)).sf


def risk_groups(eta: Float[np.ndarray, " n"], count: int) -> list[Int[np.ndarray, " rows"]]:
    """The rows of each, in order of η. Rows that the model cannot tell apart stay together, so
    the groups may be uneven, or fewer."""
    _, level, counts = np.unique(eta.round(9), return_inverse=True, return_counts=True)
    middle = (counts.cumsum() - counts / 2) / len(eta)
    order = np.argsort(eta, kind="stable")
    group = (count * middle).astype(int)[level[order]]
    return [order[group == each] for each in np.unique(group)]


def _spread(values: np.ndarray, most: int) -> np.ndarray:
    """One from the middle of each of up to `most` equal runs."""
    count = min(len(values), most)
    return values[((np.arange(count) + 0.5) * len(values) / max(count, 1)).astype(int)]


def _mean_curve(
    analysis: Analysis, rows: Int[np.ndarray, " rows"], times: np.ndarray
) -> np.ndarray:
    stream, total = analysis.stream, np.zeros(len(times))
    outcome, distribution = stream.model.outcome, stream.distribution(draws_for_rows(stream))
    assert outcome is not None and isinstance(distribution, Survival)
    for chunk, link in mixtures_at(stream, len(rows), stream.problem.rows.take(rows).take):
        many, latent = predictive.points(distribution, link)
        risk = many.mean(latent + outcome.shift[rows[chunk], None, None])
        total += [np.exp(-many.cumulative_hazard(t) * risk).mean((1, 2)).sum() for t in times]
    return total / len(rows)


def hazard_link(analysis: Analysis, relative: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """η, from the relative hazard that `Fit.predict` gives."""
    return np.log(relative) + analysis.intercept


def draw_calibration(
    analysis: Analysis,
    distribution: Survival,
    relative: Float[np.ndarray, " n"],
    observed: Observed,
    ax: Axes | None,
    is_left_out: bool,
) -> Axes:
    """The chance of an event by the training rows' median event time, in groups of like hazard."""
    events, eta = distribution.times, hazard_link(analysis, relative)
    time = events.values[np.searchsorted(events.counts.cumsum(), events.counts.sum() / 2)]
    chance = -np.expm1(-distribution.cumulative_hazard(time) * distribution.mean(eta))
    groups = risk_groups(eta, int(np.clip(len(eta) // ROWS_PER_GROUP, 2, MOST_GROUPS)))
    predicted = [chance[rows].mean() for rows in groups]
    share, lower, upper = np.transpose([_share_by(time, observed.take(rows)) for rows in groups])

    ax = style.axes(ax, 4.4, 4.2)
    ax.hlines(predicted, lower, upper, color=BLUE, linewidth=1.2)
    ax.plot(share, predicted, "o", color=BLUE, ms=5)
    ends = [0, np.nanmax([predicted, share, upper])]
    ax.plot(ends, ends, color=GREY, linewidth=0.8, zorder=0)
    scores = [pluralise(len(eta), "row"), pluralise(int((observed.censored == 0).sum()), "event")]
    if np.isfinite(agreement := concordance(-relative, observed)):
        scores.append(f"concordance {agreement:.2f}")
    style.title(ax, scores, ", ")
    by = f"an event by {style.response_name(analysis)} = {time:,.6g}"
    method = f"\n(Kaplan-Meier, with {USUAL_LEVEL:.0%} interval)"
    label = "Predicted share" + "\n(leave-one-out)" * is_left_out
    style.label_axes(ax, f"Share with {by}{method}", label)
    return ax


def _share_by(time: float, group: Observed) -> Float[np.ndarray, "3"]:
    """With its interval. NaN if the group's follow-up ended too soon to tell."""
    seen = kaplan_meier(group.values, group.censored != 0)
    if group.values.max() < time and seen.evaluate(time) > 0:
        return np.full(3, np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a share of 0 or 1 has no interval
        bounds = seen.confidence_interval(USUAL_LEVEL, method="log-log")
    return 1 - np.array([each.evaluate(time) for each in (seen, bounds.high, bounds.low)])
