"""Plots as images that live inside the page."""

import base64
import io
import threading
import warnings
from collections.abc import Callable
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from kit._plots import style
from kit._plots.curves import draw_partial
from kit._plots.surface import Partial
from kit._results.response_scale import ResponseScale

# The browser draws the text, so names in any script show. The salt makes the file repeatable.
SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "kit", "font.size": 10.5}
VECTOR_POINTS = 300  # more take less room as pixels
DOTS_AN_INCH, CSS_PIXELS_AN_INCH = 130, 96
MOST_PANELS = 6
_ONE_AT_A_TIME = threading.Lock()  # threads share Matplotlib's style and the warning filters


class Image(NamedTuple):
    source: str  # a data URI
    width: int  # in CSS pixels
    description: str


def image(description: str, draw: Callable[..., object], *arguments: object) -> Image:
    """Of `draw(*arguments, axes)`. It uses Matplotlib's own style, and no pyplot, so the user's
    session is left alone."""
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of glyphs that the browser will have
        figure = Figure(layout="constrained")
        figure.set_label(style.UNSIZED)
        draw(*arguments, figure.add_subplot())
        for ax in figure.axes:
            clouds = [each for each in ax.collections if isinstance(each, PathCollection)]
            count = sum(np.shape(each.get_offsets())[0] for each in clouds)
            for cloud in clouds:
                cloud.set_rasterized(count > VECTOR_POINTS)
        content = io.BytesIO()
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(content, format="svg", dpi=DOTS_AN_INCH, metadata=metadata)
    source = "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
    return Image(source, round(figure.get_figwidth() * CSS_PIXELS_AN_INCH), description)


def margin_images(plot: Partial, scale: ResponseScale) -> list[Image]:
    """One, or for a triple one for each of the third side's commonest levels, on the same axes."""
    first, *others = plot.sides
    label = style.shortened([scale.words], 2 * style.UPRIGHT_WIDTH)[0]
    what = f"The {label} against {first.name}" + (f", by {others[0].name}" if others else "")
    heights = np.append(plot.heights, [] if plot.points is None else plot.points.y)
    corners = [(first.values.min(), heights.min()), (first.values.max(), heights.max())]

    def draw(panel: int, where: str, ax: Axes) -> None:
        draw_partial(plot, label, ax, panel)
        if scale.is_probability:
            ax.yaxis.set_major_formatter(PercentFormatter(1))
            ax.update_datalim([(first.values.min(), 0)])
            ax.autoscale_view()
        if where:
            ax.update_datalim(corners)
            ax.autoscale_view()
            style.title(ax, [where], "")

    if len(others) < 2:
        return [image(what, draw, 0, "")]
    _, labels, nearest = others[1].levels()
    commonest = sorted(np.argsort(-np.bincount(nearest), kind="stable")[:MOST_PANELS])
    panels = {at: f"{others[1].name}: {labels[at]}" for at in commonest}
    return [image(f"{what}, for {where}", draw, at, where) for at, where in panels.items()]
