"""What the fit leaves unexplained, against what it predicts."""

from typing import TYPE_CHECKING

import numpy as np

from kit._model.families.discrete import Discrete
from kit._plots import style
from kit._plots.checks import VECTOR_POINTS
from kit._plots.style import BLUE, GREY, PLAIN, VERMILION
from kit._results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROWS_PER_BIN, MOST_BINS = 20, 12


def residuals(fit: Fit, *, ax: "Axes | None" = None) -> "Axes":
    """Each training row's residual against its prediction from the other rows, with the mean
    residual of rows that are predicted alike, and two standard errors around it.

    If the model suits the data, the means stay near zero and the points spread evenly. A bend
    points to a missing curve or to the scale of y, and a funnel to noise that grows with y. For a
    continuous y the residuals are in its units, for a row of weight 1. For a binary y they are
    differences of probabilities, and for counts they are in standard deviations of the family.
    """
    style.check_fit(fit)
    return draw_residuals(fit, fit.loo_predict(), ax)


def draw_residuals(fit: Fit, predicted: np.ndarray, ax: "Axes | None") -> "Axes":
    design, name = fit._record.design, style.response_name(fit)
    outcome = design.outcome
    values = design.response - predicted * (1 if outcome is None else outcome.trials)
    label, distribution = f"Residual of {name}", fit._stream.distribution()
    if outcome is None:
        values *= np.sqrt(design.problem.observed.precision * design.encoding.weight_scale)
    elif isinstance(distribution, Discrete) and not outcome.is_zero_or_one:
        typical = outcome.distribution(np.median(distribution.parameter))
        assert isinstance(typical, Discrete)
        values /= np.sqrt(typical.variance(typical.link_of(predicted))).clip(min=1e-12)
        label = "Pearson residual"

    ax, count = style.axes(ax, 5.0, 3.9), len(values)
    alpha = float(np.clip(10 / count**0.5, 0.05, 0.6))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.scatter(
        predicted, values, 14, BLUE, alpha=alpha, linewidths=0, rasterized=count > VECTOR_POINTS
    )
    bins = np.array_split(np.argsort(predicted), np.clip(count // ROWS_PER_BIN, 1, MOST_BINS))
    x, mean = (np.array([each[rows].mean() for rows in bins]) for each in (predicted, values))
    error = np.array([2 * values[rows].std(ddof=1) / len(rows) ** 0.5 for rows in bins])
    ax.vlines(x, mean - error, mean + error, color=VERMILION, linewidth=1.5)
    handles = ax.plot(x, mean, "o-", color=VERMILION, ms=4, label="mean, ± 2 standard errors")
    name = "probability" if "trials" in design.family.arguments else name
    if isinstance(distribution, Discrete) and predicted.max() > 30 * predicted.min() > 0:
        ax.set_xscale("linear" if name == "probability" else "log")
    ax.set_xlabel(style.folded(f"Predicted {name} (leave-one-out)", style.LINE_WIDTH), **PLAIN)
    ax.set_ylabel(style.folded(label), **PLAIN)
    style.legend_above(ax, handles)
    return ax
