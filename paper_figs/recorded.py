"""The figures after Agrawal et al., from the CSV files that `experiments/` wrote."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paper_figs import style

RESULTS = Path(__file__).parents[1] / "experiments" / "results"
SAMPLERS = ("kit", "kernel NUTS", "explicit", "Woodbury")
COSTS = {"seconds": "Seconds for 1,000 iterations", "peak_gb": "Peak memory (GB)"}
SWEEPS = {"d": "Features D, at N = 200", "n": "Rows N, at D = 50"}
LASSOS = ("all-pairs lasso", "two-stage lasso", "hierarchical lasso")
STUDIES = ("spike_and_slab", "horseshoe", "forward", "lassos")
SELECTORS = {
    "spike and slab": "spike and slab",
    "horseshoe": "horseshoe",
    "forward selection": "forward selection",
}
SIGNALS = {
    f"{heredity}_{signal}": f"{heredity}\n{signal}"
    for signal in ("loud", "faint")
    for heredity in ("strong", "weak", "none")
}
SELECTION = {
    "false discovery rate": "False discovery rate",
    "F1 for pairs": "F1 for pairs",
    "held-out MSE": "Held-out MSE",
}
CARS = {
    "real terms": "Real terms selected",
    "terms with noise": "Noise terms selected",
    "held-out RMSE": "Held-out RMSE (mpg)",
}


def scaling(quick: bool) -> Figure:
    table, figure = pd.read_csv(RESULTS / "scaling.csv"), style.figure(6.0)
    panels = figure.subplots(2, len(SWEEPS), sharex="col", sharey="row")
    for row, (measure, y_label) in zip(panels, COSTS.items(), strict=True):
        for ax, (case, x_label) in zip(row, SWEEPS.items(), strict=True):
            for at, name in enumerate(SAMPLERS):
                runs = table[(table["case"] == case) & (table["sampler"] == name)]
                ax.plot(runs[case], runs[measure], label=name, **style.series(at))
                hollow = runs[runs["extrapolated"] & (measure == "seconds")]
                ax.plot(hollow[case], hollow[measure], ls="", mfc="white", **style.series(at))
            ax.set(xscale="log", yscale="log" if measure == "seconds" else "linear")
            ax.set(xlabel=x_label, ylabel=y_label)
            ax.label_outer()
    panels[1, 0].set_ylim(bottom=0)
    handles, labels = panels[0, 0].get_legend_handles_labels()
    title = "Hollow markers are extrapolated"
    figure.legend(handles, labels, loc="outside upper center", ncols=4, title=title)
    return figure


def selection(quick: bool) -> Figure:
    figure, table = style.figure(7.0), _summary(*(f"selection_{name}" for name in STUDIES))
    panels = figure.subplots(len(SELECTION), 2, sharex=True, sharey="row")
    for row, (measure, y_label) in zip(panels, SELECTION.items(), strict=True):
        for ax, d in zip(row, (100, 1_000), strict=True):
            settings = {f"d{d}_{name}": label for name, label in SIGNALS.items()}
            methods = SELECTORS | {LASSOS[-1]: _tuned(LASSOS[-1], measure)}
            _side_by_side(ax, table, settings, measure, methods)
            ax.set(xlabel=f"Heredity and signal, at D = {d:,}", ylabel=y_label)
            ax.label_outer()
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def noise_columns(quick: bool) -> Figure:
    figure, settings = style.figure(3.2), {f"noise{count}": str(count) for count in (100, 200)}
    table = _summary("noise_columns")
    for ax, (measure, y_label) in zip(figure.subplots(1, len(CARS)), CARS.items(), strict=True):
        methods = {"kit": "kit"} | {name: _tuned(name, measure) for name in LASSOS}
        _side_by_side(ax, table, settings, measure, methods)
        ax.set(xlabel="Columns of noise", ylabel=y_label)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _summary(*studies: str) -> pd.DataFrame:
    table = pd.concat(pd.read_csv(RESULTS / f"{study}.csv") for study in studies)
    return table.set_index(["measure", "method", "setting"]).sort_index()


def _tuned(lasso: str, measure: str) -> str:
    """With the penalty that suits the measure."""
    return f"{lasso}, {'best' if measure.startswith('held-out') else '1 se'}"


def _side_by_side(
    ax: Axes, table: pd.DataFrame, labels: dict[str, str], measure: str, methods: dict[str, str]
) -> None:
    """Means and standard errors. `methods` has each one's name in the table, by its label."""
    places = np.arange(len(labels))
    for at, (name, method) in enumerate(methods.items()):
        found = table.loc[measure, method].loc[list(labels)]
        points = (
            places + 0.15 * (at - (len(methods) - 1) / 2),
            found["mean"],
            found["standard_error"],
        )
        ax.errorbar(*points, linestyle="", markersize=4, label=name, **style.series(at))
    ax.set_xticks(places, list(labels.values()))
    ax.set_xlim(-0.5, len(labels) - 0.5)
