"""What the figures share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")
MARKERS = "os^Dv"
WIDTH = 9.0  # inches
RC = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "legend.fontsize": "small",
}


def figure(height: float) -> Figure:
    return Figure((WIDTH, height), layout="constrained")


def series(at: int) -> dict[str, Any]:
    return {"color": COLORS[at], "marker": MARKERS[at]}


def intervals(ax: Axes, tables: dict[str, pd.DataFrame], truth: np.ndarray) -> None:
    """Each table's `mean`, `lower` and `upper` side by side, over a dash at the truth."""
    places = np.arange(len(truth))
    ax.hlines(truth, places - 0.45, places + 0.45, "black", linewidth=1, label="truth", zorder=3)
    for at, (label, table) in enumerate(tables.items()):
        shifted = places + 0.75 * (at - (len(tables) - 1) / 2) / len(tables)
        ax.vlines(shifted, table["lower"], table["upper"], COLORS[at], linewidth=1)
        ax.plot(shifted, table["mean"], linestyle="", markersize=3, label=label, **series(at))
    ax.set_xlim(-1, len(truth))


def effect_panels(panels: dict[str, dict[str, pd.DataFrame]], truth: np.ndarray) -> Figure:
    """A panel of main effects for each title, with each estimate's error in the legend."""
    drawn = figure(0.5 + 2.3 * len(panels))
    axes = drawn.subplots(len(panels), sharex=True, sharey=True, squeeze=False)[:, 0]
    for ax, (title, tables) in zip(axes, panels.items(), strict=True):
        effect_panel(ax, tables, truth)
        ax.set_title(title)
        ax.label_outer()
    return drawn


def effect_panel(ax: Axes, tables: dict[str, pd.DataFrame], truth: np.ndarray) -> None:
    errors = {name: np.mean((each["mean"] - truth) ** 2) ** 0.5 for name, each in tables.items()}
    intervals(ax, {f"{name}: RMSE {errors[name]:.3f}": tables[name] for name in tables}, truth)
    ax.set(xlabel="Feature", ylabel="Effect β")
    ax.legend(loc="upper right", ncols=1 + (len(tables) > 2))


def histograms(
    ax: Axes, draws: dict[str, np.ndarray], label: str, truth: float | None = None
) -> None:
    edges = np.histogram_bin_edges(np.concatenate(list(draws.values())), 24)
    for color, dashes, (name, values) in zip(COLORS, ["-", "--", ":"], draws.items(), strict=False):
        ax.hist(values, edges, density=True, histtype="step", color=color, ls=dashes, label=name)
    if truth is not None:
        ax.axvline(truth, color="black", linewidth=1)
    ax.set(xlabel=label, ylabel="Density")
