"""How well the fit predicts, and what it leaves unexplained."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._data.values import level_name
from kit._model.families.continuous import CensoredGaussian
from kit._model.families.discrete import Discrete
from kit._model.families.ordinal import Grades, Ordinal
from kit._model.families.survival import Survival
from kit._plots import style
from kit._plots.hazards import draw_calibration, hazard_link
from kit._plots.style import GREY, PLAIN, VERMILION, Axes
from kit._plots.surface import typical_family
from kit._results.analysis import Analysis
from kit._results.concordance import concordance
from kit._results.observed import Observed, has_trials
from kit._util.names import pluralise

NAMED_GRADES = 12  # on an axis
ROWS_PER_BIN, MOST_BINS = 20, 12  # of the residuals


def draw_predictions(
    analysis: Analysis, predicted: np.ndarray, ax: Axes | None, new: Observed | None = None
) -> Axes:
    """Of the training rows, unless `new` gives others."""
    observed, is_left_out = new or Observed.of_training(analysis.data.y), new is None
    distribution, is_binary = typical_family(analysis), analysis.data.y.event is not None
    if isinstance(distribution, Survival):
        return draw_calibration(analysis, distribution, predicted, observed, ax, is_left_out)
    values, count = observed.values, len(predicted)
    ax, step = style.axes(ax, 4.4, 4.2), float(is_binary)
    if isinstance(distribution, Ordinal):
        _name_grades(ax, distribution.grades)
        step = np.diff(distribution.grades.values).min()
    across = values + step * np.random.default_rng(0).uniform(-0.25, 0.25, count)
    style.cloud(ax, across, predicted, observed.censored, "x")
    if is_binary:
        ax.axhline(0.5, color=GREY, linewidth=0.8, zorder=0)
        ax.set_xticks([0, 1], _class_labels(analysis), **PLAIN)
        ax.set(xlim=(-0.5, 1.5), ylim=(-0.03, 1.03))
    else:
        ends = [min(values.min(), predicted.min()), max(values.max(), predicted.max())]
        ax.plot(ends, ends, color=GREY, linewidth=0.8, zorder=0)
    style.title(ax, [pluralise(count, "row"), *_scores(predicted, observed, is_binary)], ", ")
    detail = " per trial" * has_trials(analysis.data.y)
    detail += style.ARROW_NOTE * bool(observed.censored.any())
    label = _predicted(analysis) + "\n(leave-one-out)" * is_left_out
    style.label_axes(ax, f"Observed {style.response_name(analysis)}{detail}", label)
    return ax


def _scores(predicted: np.ndarray, observed: Observed, is_binary: bool) -> list[str]:
    # A limit has no error, and the measured rows alone would be a biased sample.
    if hidden := np.count_nonzero(observed.censored):
        agreement = concordance(predicted, observed)
        return [f"{hidden:,} censored", *[f"concordance {agreement:.2f}"] * (agreement >= 0)]
    values = observed.values
    mean = partial(np.average, weights=np.broadcast_to(observed.powers, values.shape))
    error = mean((values - predicted) ** 2)
    if is_binary:
        return [f"accuracy {mean((predicted > 0.5) == values):.0%}", f"Brier {error:.3f}"]
    scores = [f"RMSE {style.number(error**0.5)}"]
    if np.ptp(values) > 0:
        scores.append(f"R² {1 - error / mean((values - mean(values)) ** 2):.2f}".replace("-", "−"))
    return scores


def _class_labels(analysis: Analysis) -> list[str]:
    event = level_name(analysis.data.y.event)
    labels = analysis.data.y.non_event or f"not {event}", event
    return [style.wrapped(label, style.NAME_WIDTH // 2) for label in labels]


def _name_grades(ax: Axes, grades: Grades) -> None:
    every = -(-len(grades.names) // NAMED_GRADES)
    places, names = grades.values[::every], list(grades.names[::every])
    labels = style.shortened(names, style.NAME_WIDTH // 2)
    style.name_ticks(ax, places, labels)
    ax.set_yticks(places, labels, **PLAIN)


def _predicted(analysis: Analysis) -> str:
    """What `Fit.predict` gives."""
    family = analysis.data.family
    what = "probability" if "trials" in family.arguments else style.response_name(analysis)
    return f"Predicted {'relative hazard' if family.is_relative else what}"


class Residuals(NamedTuple):
    label: str
    values: Float[np.ndarray, " n"]  # with a mean of zero, if the model holds
    shown: Float[np.ndarray, " n"] | None = None  # if some rows have only a limit

    @classmethod
    def of(cls, analysis: Analysis, predicted: np.ndarray) -> "Residuals":
        y, label = analysis.data.y, f"Residual of {style.response_name(analysis)}"
        outcome, distribution = y.outcome, typical_family(analysis)
        if outcome is None or y.limits is not None:
            scale = np.sqrt(y.observed.precision / analysis.data.problem.counts * y.weight_scale)
            return cls(label, (y.values - predicted) * scale)
        if isinstance(distribution, Survival):
            score, _ = distribution.score_and_weight(y.values, hazard_link(analysis, predicted))
            return cls("Martingale residual\n(events, less those expected)", score)
        values = y.values - predicted * outcome.trials
        if isinstance(distribution, CensoredGaussian):
            sigma = distribution.sigma * y.spread
            score, _ = replace(distribution, sigma=sigma).score_and_weight(values, 0 * values)
            hidden = score * sigma**2 / outcome.weights  # the mean beyond the limit
            scale = np.sqrt(outcome.weights * y.weight_scale)
            return cls(label + style.ARROW_NOTE, hidden * scale, values * scale)
        if isinstance(distribution, Discrete) and not outcome.is_zero_or_one:
            sd = np.sqrt(distribution.variance(distribution.link_of(predicted)))
            return cls("Pearson residual", values / sd.clip(min=1e-12))
        return cls(label, values * np.sqrt(outcome.weights * y.weight_scale))


def draw_residuals(analysis: Analysis, predicted: np.ndarray, ax: Axes | None) -> Axes:
    label, values, shown = Residuals.of(analysis, predicted)
    ax, family, count = style.axes(ax, 5.0, 3.9), analysis.data.family, len(predicted)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    censored = Observed.of_training(analysis.data.y).censored * family.has_sigma
    style.cloud(ax, predicted, values if shown is None else shown, censored)
    bins = np.array_split(np.argsort(predicted), np.clip(count // ROWS_PER_BIN, 1, MOST_BINS))
    x, mean = (np.array([each[rows].mean() for rows in bins]) for each in (predicted, values))
    error = np.array([2 * values[rows].std(ddof=1) / len(rows) ** 0.5 for rows in bins])
    ax.vlines(x, mean - error, mean + error, color=VERMILION, linewidth=1.5)
    handles = ax.plot(x, mean, "o-", color=VERMILION, ms=4, label="mean, ± 2 standard errors")
    is_rate = issubclass(family, Discrete | Survival) and "trials" not in family.arguments
    if is_rate and predicted.max() > 30 * predicted.min() > 0:
        ax.set_xscale("log")
    style.label_axes(ax, f"{_predicted(analysis)} (leave-one-out)", label)
    style.legend_above(ax, handles)
    return ax
