"""Time and memory against D and against N, from `experiments/benchmark_scaling.py`."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

RESULTS = Path(__file__).parents[1] / "experiments" / "results" / "scaling.csv"
STYLES = {
    "kit": ("#0072B2", "o"),
    "kernel NUTS": ("#D55E00", "s"),
    "explicit": ("#009E73", "^"),
    "Woodbury": ("#CC79A7", "D"),
}
MEASURES = {"seconds": "Seconds for 1,000 iterations", "peak_gb": "Peak memory (GB)"}
SWEEPS = {"d": "Features D, at N = 200", "n": "Rows N, at D = 50"}


def draw() -> Figure:
    table = pd.read_csv(RESULTS)
    sweeps = {case: label for case, label in SWEEPS.items() if case in set(table["case"])}
    figure = Figure((3 + 3 * len(sweeps), 6.5), layout="constrained")
    panels = figure.subplots(2, len(sweeps), sharex="col", sharey="row", squeeze=False)
    for row, (measure, y_label) in zip(panels, MEASURES.items(), strict=True):
        row[0].set_ylabel(y_label)
        for ax, case in zip(row, sweeps, strict=True):
            for name, runs in table[table["case"] == case].groupby("sampler", sort=False):
                color, marker = STYLES[str(name)]
                ax.plot(runs[case], runs[measure], color=color, marker=marker, label=name)
                hollow = runs[runs["extrapolated"] & (measure == "seconds")]
                ax.plot(hollow[case], hollow[measure], marker, color=color, mfc="white")
            ax.set(xscale="log", yscale="log" if measure == "seconds" else "linear")
            ax.spines[["top", "right"]].set_visible(False)
    for ax, x_label in zip(panels[1], sweeps.values(), strict=True):
        ax.set_xlabel(x_label)
    panels[1, 0].set_ylim(bottom=0)
    handles, labels = panels[0, 0].get_legend_handles_labels()
    title = "Hollow markers are extrapolated"
    figure.legend(handles, labels, loc="outside upper center", ncols=4, title=title, frameon=False)
    return figure
