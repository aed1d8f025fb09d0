"""The figures after Agrawal et al., from the CSV files that `experiments/` wrote."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from paper_figs import style

RESULTS = Path(__file__).parents[1] / "experiments" / "results"
SAMPLERS = ("kit", "kernel NUTS", "explicit", "Woodbury")
COSTS = {"seconds": "Seconds for 1,000 iterations", "peak_gb": "Peak memory (GB)"}
SWEEPS = {"d": "Features D, at N = 200", "n": "Rows N, at D = 50"}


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
