"""Times to an event: survival curves, and calibration, since censoring hides single rows."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from kit._errors import InputError
from kit._model.families.survival import EventTimes, Survival
from kit._plots import style
from kit._plots.style import BLUE, GREY, Axes
from kit._posterior import predictive
from kit._results.analysis import Analysis
from kit._results.concordance import concordance
from kit._results.kaplan_meier import KaplanMeier
from kit._results.observed import Observed
from kit._results.prediction import draws_for_rows, mixtures_at
from kit._results.tables import USUAL_LEVEL
from kit._util.arrays import TINY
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
    if np.ndim(outcome.stratum):  # their baselines differ too
        typical = cast(Survival, analysis.stream.distribution()).typical()
        eta = eta + np.log(typical.cumulative_hazard(typical.times.median) + TINY)
    groups = risk_groups(eta, max(RISKS))
    ax, handles, labels = style.axes(ax, 7.0, 3.9), [], []
    for own, risk, color in zip(groups, RISKS[len(groups)], style.colors(len(groups)), strict=True):
        y, is_censored = outcome.values[own], outcome.censored[own] != 0
        seen = KaplanMeier.of(Observed.of_training(analysis.data.y).take(own))
        steps = [0, *seen.times, y.max()], [*seen.shares, seen.shares[-1]]
        handles += ax.plot(*steps, color=color, drawstyle="steps-post")
        marks = _spread(np.unique(y[is_censored]), MOST_MARKS)
        ax.plot(marks, seen.at(marks), "|", color=color, ms=5, mew=0.7)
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
        own = outcome.take(np.s_[rows[chunk], None, None])
        many, risk = replace(many, stratum=own.stratum), many.mean(latent + own.shift)
        each = (np.exp(-many.cumulative_hazard(t) * risk).mean((1, 2)) for t in times)
        total += np.array(list(each)) @ stream.problem.counts[rows[chunk]]
    return total / stream.problem.counts[rows].sum()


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
    time, eta = distribution.times.median, hazard_link(analysis, relative)
    distribution = replace(distribution, stratum=observed.stratum)
    chance = -np.expm1(-distribution.cumulative_hazard(time) * distribution.mean(eta))
    groups = risk_groups(
        chance if distribution.times.strata else eta,
        int(np.clip(len(eta) // ROWS_PER_GROUP, 2, MOST_GROUPS)),
    )
    weights = np.broadcast_to(observed.powers, chance.shape)
    predicted = [np.average(chance[rows], weights=weights[rows]) for rows in groups]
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
    seen = KaplanMeier.of(group)
    if group.values.max() < time and seen.at(time) > 0:
        return np.full(3, np.nan)
    return 1 - np.array([seen.at(time), *seen.interval(time, USUAL_LEVEL)[::-1]])
