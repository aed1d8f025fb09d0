"""How sparse the fit is, and how well it predicts."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kit._data.counts import read_events, read_trials
from kit._data.names import pluralise
from kit._data.table import read_table, read_vector
from kit._data.values import level_name, read_numbers
from kit._errors import InputError
from kit._plots import style
from kit._plots.style import BLUE, GREY, PLAIN, VERMILION
from kit._results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMED_FEATURES, ALL_NAMED = 10, 20  # the first few are named, or all if there are no more
CURVE_POINTS = 300
M_EFF_LEVEL = 0.95  # as in `Fit.hyperparameters`
VECTOR_POINTS = 5_000  # more are drawn as pixels, to keep a PDF small


def shrinkage(fit: Fit, *, ax: "Axes | None" = None) -> "Axes":
    """Each main effect's mean shrinkage factor κ, least shrunk first, and m_eff = Σ (1 − κ).

    κ is 0 for an effect that the prior leaves alone, and 1 for one that it removes. So m_eff counts
    the features in use, and is drawn across the ranks, with its 95% interval. Of many features,
    the first ten are named, and the rest make a curve on a logarithmic scale.
    """
    style.check_fit(fit)
    kappa, m_eff = fit._posterior.shrinkage
    count = len(kappa)
    if not count:
        return style.notice(ax, "The model shrinks no main effects.")
    order = np.argsort(kappa, kind="stable")
    named = count if count <= ALL_NAMED else NAMED_FEATURES
    ranks = np.arange(1, named + 1)
    labels = style.shortened(fit._namer.of_scales(fit._namer.structure.main_scales[order[:named]]))

    ax = style.axes(ax, 4.8 + style.inches(labels), 1.4 + 0.24 * named + 1.0 * (named < count))
    ax.plot(kappa[order[:named]], ranks, "o", color=BLUE, markersize=5, zorder=3)
    bottom, ticks = count + 0.6, ranks.tolist()
    if named < count:
        rest = np.unique(np.geomspace(named, count, CURVE_POINTS).round().astype(int))
        ax.plot(kappa[order[rest - 1]], rest, color=BLUE, zorder=3)
        decades = np.log10(count / named)
        ax.set_yscale("symlog", linthresh=named, linscale=2 * decades)
        between = np.geomspace(named, count, 4)[1:-1]
        further = [*(int(float(f"{rank:.1g}")) for rank in between if decades > 1), count]
        ticks, labels = ticks + further, labels + [f"rank {rank:,}" for rank in further]
        bottom = count * 10 ** (0.1 * decades)
    lower, upper = np.quantile(m_eff, [(1 - M_EFF_LEVEL) / 2, (1 + M_EFF_LEVEL) / 2])
    label = f"effective number, m_eff: {m_eff.mean():,.1f}"
    if upper > lower:
        ax.axhspan(lower, upper, color=VERMILION, alpha=0.12, linewidth=0)
        label += f" ({M_EFF_LEVEL:.0%}: {lower:,.1f} to {upper:,.1f})"
    line = ax.axhline(m_eff.mean(), color=VERMILION, linestyle="--", linewidth=1.2, label=label)
    ax.set_yticks(ticks, labels, **PLAIN)
    ax.set_yticks([], minor=True)
    ax.grid(axis="y", color="0.92", linewidth=0.6)
    ax.set(xlim=(-0.03, 1.03), ylim=(bottom, 0), axisbelow=True)
    ax.set_xlabel("Shrinkage factor κ (0: kept, 1: removed)", **PLAIN)
    ax.set_ylabel(
        "Feature" if fit._stream.rotation is None else "Column of Q, by its feature", **PLAIN
    )
    style.legend_above(ax, [line])
    return ax


def predictions(
    fit: Fit,
    X: Any = None,
    y: Any = None,
    *,
    offset: Any = None,
    trials: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Predicted against observed, with the root mean squared error and R².

    A binomial y is drawn as a proportion. A binary one gets the accuracy and the Brier score.

    Args:
        fit: The result of `kit.fit`.
        X: New rows, as in `Fit.predict`. By default, each training row is predicted from the
            others, as in `Fit.loo_predict`.
        y: The response of the new rows: values, or a column's name, by default that of the fit's
            response. Rows without one are left out.
        offset: That of the new rows, if the fit has one.
        trials: Those of the new rows, if the fit has trials.
        ax: Where to draw; by default, on a new figure.
    """
    style.check_fit(fit)
    if X is not None:
        observed = _new_response(fit, X, y, trials)
        predicted = fit.predict(X, offset=offset, trials=trials)["mean"].to_numpy()
        is_known = np.isfinite(observed)
        return draw_predictions(fit, predicted[is_known], ax, observed[is_known])
    if y is not None or offset is not None or trials is not None:
        raise InputError("y, offset and trials describe new rows. Pass X too, or leave them out.")
    return draw_predictions(fit, fit.loo_predict(), ax)


def draw_predictions(
    fit: Fit, predicted: np.ndarray, ax: "Axes | None", observed: np.ndarray | None = None
) -> "Axes":
    """Of the training rows, unless `observed` gives new ones."""
    design, is_binary, is_left_out = fit._record.design, fit.event is not None, observed is None
    if observed is None:
        observed = design.response / (1 if design.outcome is None else design.outcome.trials)
    ax, count = style.axes(ax, 4.4, 4.2), len(observed)
    alpha = float(np.clip(12 / count**0.5, 0.05, 0.7))
    across = observed + is_binary * np.random.default_rng(0).uniform(-0.25, 0.25, count)
    ax.scatter(
        across, predicted, 16, BLUE, alpha=alpha, linewidths=0, rasterized=count > VECTOR_POINTS
    )
    error, scores = np.mean((observed - predicted) ** 2), [pluralise(count, "row")]
    if is_binary:
        ax.axhline(0.5, color=GREY, linewidth=0.8, zorder=0)
        ax.set_xticks([0, 1], _class_labels(fit), **PLAIN)
        ax.set(xlim=(-0.5, 1.5), ylim=(-0.03, 1.03))
        scores += [f"accuracy {np.mean((predicted > 0.5) == observed):.0%}", f"Brier {error:.3f}"]
    else:
        ends = [min(observed.min(), predicted.min()), max(observed.max(), predicted.max())]
        ax.plot(ends, ends, color=GREY, linewidth=0.8, zorder=0)
        scores.append(f"RMSE {style.number(error**0.5)}")
        if np.ptp(observed) > 0:
            scores.append(f"R² {1 - error / observed.var():.2f}".replace("-", "−"))
    style.title(ax, scores, ", ")
    name = style.response_name(fit)
    ax.set_xlabel(style.folded(f"Observed {name}" + " per trial" * _has_trials(fit)), **PLAIN)
    name = "probability" if "trials" in design.family.arguments else name
    ax.set_ylabel(style.folded(f"Predicted {name}" + "\n(leave-one-out)" * is_left_out), **PLAIN)
    return ax


def _class_labels(fit: Fit) -> list[str]:
    labels = fit._encoding.non_event or f"not {level_name(fit.event)}", level_name(fit.event)
    return [style.wrapped(label, style.NAME_WIDTH // 2) for label in labels]


def _has_trials(fit: Fit) -> bool:
    return "trials" in fit._record.design.family.arguments and fit.event is None


def _new_response(fit: Fit, X: Any, y: Any, trials: Any) -> np.ndarray:
    table, name = read_table(X), fit._encoding.response_name
    if y is None and name not in table.position_of:
        raise InputError(f"X has no column {name!r}. Pass y, the observed response of its rows.")
    if trials is None and _has_trials(fit):
        raise InputError("the fit has trials, so new counts need them too. Pass trials=.")
    column = read_vector("y", name if y is None else y, table)
    observed = (
        read_numbers(column, "y") if fit.event is None else read_events(column, "y", fit.event)[0]
    )
    if trials is not None:
        observed = observed / read_trials(trials, table)
    if not np.isfinite(observed).any():
        raise InputError("y has no value to compare a prediction with. Pass rows that have one.")
    return observed
