"""One feature's or one pair's contribution, whatever its shape."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kit._plots import style
from kit._plots.style import GREY, PLAIN
from kit._posterior.false_discovery import FDR
from kit._posterior.pooling import GroupTerm
from kit._results.contribution import Axis, Contribution
from kit._results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = 0.95  # as in `Fit.effect`
MOST_POINTS, MOST_LINES = 1_000, 4  # with more levels on both sides, a pair is drawn as a map


def effect(fit: Fit, features: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """What a feature or a pair adds to the linear predictor, as in `Fit.effect`.

    A number gets a curve with its 95% band, above a mark for each training row. A category gets a
    point for each level. A pair is drawn without its two main effects: as a line for each level of
    one feature, or as a map. `pair` draws a pair with its main effects.

    Args:
        fit: The result of `kit.fit`.
        features: A name, or a pair of names. By default, the first row of `Fit.findings`.
        ax: Where to draw; by default, on a new figure.
    """
    style.check_fit(fit)
    if features is None:
        features = next(each for each in fit.findings()["features"] if len(each) < 3)
    own = Contribution.of(fit._stream, fit._namer, features)
    if len(own.axes) == 2:  # a number, or else the category with more levels, runs across
        own.axes.sort(key=lambda axis: (axis.is_discrete, -len(axis.grid(2))))
    first, *others = own.axes
    points = own.points(None)
    estimates = own.at(points, LEVEL)
    slanted = style.inches(_labels(first)) if first.is_discrete else 0
    ax = style.axes(ax, 5.0 + 1.2 * len(others), 3.8 + 0.7 * max(slanted - 0.5, 0))
    what = style.folded(f"{'Pair' if others else 'Feature'}'s effect on {style.link_name(fit)}")
    if others and (
        not others[0].is_discrete or (first.is_discrete and len(others[0].grid(2)) > MOST_LINES)
    ):
        _map(ax, own.axes, estimates, what)
    else:
        _lines(ax, own.axes, points, estimates)
        ax.set_ylabel(f"{what}\nwith {LEVEL:.0%} interval", **PLAIN)
    ax.set_xlabel(style.wrapped(first.name), **PLAIN)
    starts = (axis.start for axis in own.axes)
    style.title(ax, verdict(fit, GroupTerm(*((start,) for start in starts))), " ")
    return ax


def verdict(fit: Fit, term: GroupTerm) -> list[str]:
    """What `Fit.findings` says of the finding that holds the term."""
    found = fit._posterior.findings()
    at = next((at for at, each in enumerate(found.listed) if each.holds(term)), None)
    if term.first[0] > fit._encoding.feature_count:
        return ["A covariate, which is never shrunk"]
    if at is None:
        return ["Not selected"]
    p_false, is_selected = found.p_false[at], found.is_selected(FDR)[at]
    parts = ["Selected" if is_selected else "Not selected"]
    if any(len(fit._namer.members(side)) > 1 for side in found.listed[at]):
        parts.append("with stand-ins that are not drawn")
    return [*parts, "(p_false < 0.001)" if p_false < 0.001 else f"(p_false {p_false:.3f})"]


def _labels(axis: Axis) -> list[str]:
    return style.shortened(axis.levels or [f"{value:g}" for value in axis.grid(2)])


def _ticks(ax: "Axes", axis: Axis, places: np.ndarray) -> None:
    labels = _labels(axis)
    is_crowded = len("".join(labels)) > style.LINE_WIDTH
    ax.set_xticks(places, labels, **(style.SLANTED if is_crowded else {}), **PLAIN)


def _some_rows(axis: Axis) -> np.ndarray:
    count = len(axis.values)
    return np.random.default_rng(0).choice(count, min(count, MOST_POINTS), replace=False)


def _lines(ax: "Axes", axes: list[Axis], points: list[np.ndarray], estimates: np.ndarray) -> None:
    first, second = axes[0], axes[1] if axes[1:] else None
    levels = np.zeros(1) if second is None else second.grid(2)
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    handles = []
    for at, (level, color) in enumerate(zip(levels, style.colors(len(levels)), strict=True)):
        on = np.full(len(points[0]), True) if second is None else points[1] == level
        x, (mean, lower, upper) = points[0][on], estimates[:, on]
        if first.is_discrete:
            x = x + (at - (len(levels) - 1) / 2) * 0.5 * np.diff(x).min() / len(levels)
            ax.vlines(x, lower, upper, color=color, linewidth=2)
            handles += ax.plot(x, mean, "o", color=color)
            continue
        # A level's line goes only as far as its own rows do.
        own = first.values if second is None else first.values[second.values == level]
        step = x[1] - x[0]
        near = (x > own.min() - step) & (x < own.max() + step)
        ax.fill_between(x[near], lower[near], upper[near], color=color, alpha=0.2, linewidth=0)
        handles += ax.plot(x[near], mean[near], color=color)
    if first.is_discrete:
        _ticks(ax, first, first.grid(2))
        ax.margins(x=0.1)
    else:
        marks = first.values[_some_rows(first)]
        along = ax.get_xaxis_transform()
        ax.vlines(marks, 0, 0.025, transform=along, color=GREY, alpha=0.4, linewidth=0.6)
    if second is not None:
        style.legend_beside(ax, handles, _labels(second), str(second.name))


def _map(ax: "Axes", axes: list[Axis], estimates: np.ndarray, label: str) -> None:
    first, second = axes
    x, y = (axis.grid(round(estimates.shape[1] ** 0.5)) for axis in axes)
    mean, lower, upper = estimates.reshape(3, len(x), len(y)).mT
    # Reaching to the ends of the intervals keeps a map of mere noise pale.
    limit = max(np.abs(mean).max(), np.median(upper - lower) / 2, 1e-300)
    colors: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    if first.is_discrete:
        x, y = np.arange(len(x)), np.arange(len(y))
        mesh: Any = ax.pcolormesh(x, y, mean, edgecolor="white", linewidth=1.5, **colors)
        row, column = np.nonzero(lower * upper > 0)
        text = f"{LEVEL:.0%} interval leaves out 0"
        handles = ax.plot(column, row, "o", mfc="white", color="black", label=text)
        _ticks(ax, first, x)
        ax.set_yticks(y, _labels(second), **PLAIN)
    else:
        mesh = ax.contourf(x, y, mean, np.linspace(-limit, limit, 22), **colors)
        rows = _some_rows(first)
        across, up = first.values[rows], second.values[rows]
        handles = ax.plot(across, up, ".", color="black", alpha=0.4, ms=3, label="training rows")
        ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    ax.set_ylabel(style.wrapped(second.name, style.UPRIGHT_WIDTH), **PLAIN)
    from matplotlib.ticker import MaxNLocator

    ax.figure.colorbar(mesh, ax=ax, ticks=MaxNLocator(6)).set_label(label, **PLAIN)
    legend = ax.legend(
        handles=handles,
        loc="upper right",
        bbox_to_anchor=(1, -0.16),
        frameon=False,
        fontsize="small",
    )
    legend.get_texts()[0].set(**PLAIN)
