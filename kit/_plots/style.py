"""What the plots share: the axes, the colours, and users' names as plain text."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from kit._data.censoring import LEFT, RIGHT
from kit._results.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:  # Matplotlib is slow to import, so it waits for the first plot
    Axes = Any

# Okabe and Ito's palette, which stays distinct under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, VERMILION = PALETTE[:2]
GREY = "#767676"
# For all our text: a name with $ is no formula, and TeX fails on _, % or a Greek letter.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
NAME_WIDTH, UPRIGHT_WIDTH, LINE_WIDTH = 30, 36, 48  # in characters
LEGEND_ROWS = 14
VECTOR_POINTS = 5_000  # more are drawn as pixels, to keep a PDF small
UNSIZED = "kit: unsized"  # the label of a figure that takes the size which its plot asks for
POINTS_AN_INCH, CHARACTER_EMS = 72, 0.55  # the second is a typical character's width
ARROW_NOTE = "\n(an arrow starts at a limit)"
ARROW_AREA = 220  # in square points, of which the arrow spans half the height
_UPWARDS = np.array([(0, 0), (0, 1), (-0.3, 0.6), (0, 1), (0.3, 0.6)])


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    """The given axes, or those of a new figure of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt  # slow, and `import kit` should choose no backend

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    elif ax.figure.get_label() == UNSIZED:
        ax.figure.set_size_inches(width, height)  # type: ignore[union-attr]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def notice(ax: Axes | None, message: str) -> Axes:
    """Says why there is nothing to draw, so that a script can make every plot of any fit."""
    ax = axes(ax, 4.0, 1.0)
    ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes, **PLAIN)
    ax.set_axis_off()
    return ax


def label_axes(ax: Axes, across: str, up: str = "") -> None:
    """Once all is drawn. Matplotlib spaces its ticks for short numbers, so long ones get fewer."""
    from matplotlib.ticker import AutoLocator

    if isinstance(locator := ax.xaxis.get_major_locator(), AutoLocator):
        numbers = ax.xaxis.get_major_formatter().format_ticks(list(locator()))
        if len(numbers) * max(map(len, numbers), default=0) > LINE_WIDTH:
            locator.set_params(nbins=4)
    ax.set_xlabel(folded(across, LINE_WIDTH), **PLAIN)
    ax.set_ylabel(folded(up), **PLAIN)


def name_ticks(ax: Axes, places: Any, labels: list[str]) -> None:
    is_crowded = len(labels) * max(map(len, labels)) > UPRIGHT_WIDTH
    ax.set_xticks(places, labels, **(SLANTED if is_crowded else {}), **PLAIN)


def band(ax: Axes, x: np.ndarray, heights: np.ndarray, color: Any, **looks: Any) -> list:
    """`heights` are a mean and its interval."""
    mean, lower, upper = heights
    ax.fill_between(x, lower, upper, color=color, alpha=0.2, linewidth=0)
    return ax.plot(x, mean, color=color, **looks)


def cloud(
    ax: Axes, x: np.ndarray, y: np.ndarray, sides: np.ndarray, along: str = "y", **looks: Any
) -> None:
    """A point for each row. A censored one is an arrow `along` an axis, which starts at its limit
    and points to the side where the value lies."""
    from matplotlib.path import Path

    density = np.clip(11 / max(len(x), 1) ** 0.5, 0.05, 0.65)
    looks = {"color": BLUE, "alpha": density, "rasterized": len(x) > VECTOR_POINTS} | looks
    ax.scatter(x[sides == 0], y[sides == 0], 15, linewidths=0, **looks)
    for side in (LEFT, RIGHT):
        if (own := sides == side).any():
            looks["marker"] = Path(side * (_UPWARDS if along == "y" else _UPWARDS[:, ::-1]))
            ax.scatter(x[own], y[own], ARROW_AREA, facecolors="none", linewidths=0.8, **looks)


def legend_above(ax: Axes, handles: list) -> None:
    legend = ax.legend(
        handles=handles,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=len(handles),
        frameon=False,
        borderaxespad=0,
        handletextpad=0.5,
        fontsize="small",
    )
    for text in legend.get_texts():
        text.set(**PLAIN)


def legend_beside(ax: Axes, handles: list, labels: list[str], title: str) -> None:
    legend = ax.legend(
        handles,
        [""] * len(labels),  # set below, since Matplotlib may hide a label that starts with _
        title=wrapped(title, NAME_WIDTH * 2 // 3),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=math.ceil(len(labels) / LEGEND_ROWS),
        frameon=False,
        alignment="left",
    )
    legend.get_title().set(**PLAIN)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)


def title(ax: Axes, parts: list[str], separator: str) -> None:
    """On as many lines as the axes' width needs, broken between the parts."""
    drawn = ax.set_title("", loc="left", fontsize="medium", **PLAIN)
    room = ax.bbox.width / ax.figure.dpi * POINTS_AN_INCH / CHARACTER_EMS
    lines = [parts[0]]
    for part in filter(None, parts[1:]):
        if len(longer := lines[-1] + separator + part) * float(drawn.get_fontsize()) <= room:
            lines[-1] = longer
        else:
            lines[-1:] = lines[-1] + separator.rstrip(), part
    drawn.set_text("\n".join(lines))


def colors(count: int) -> list[Any]:
    """All different. Beyond the palette they run from blue to red, in the order of the legend."""
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    from matplotlib import colormaps

    return list(colormaps["turbo"].resampled(count)(np.arange(count)))


def shortened(names: list[Any], width: int = NAME_WIDTH) -> list[str]:
    """Long names lose their middle, but never so much that two become the same."""
    texts = list(map(str, names))
    while True:
        half = width // 2
        short = [text if len(text) <= width else f"{text[:half]}…{text[-half:]}" for text in texts]
        if len(set(short)) == len(set(texts)):
            return short
        width += 4


def wrapped(name: Any, width: int = LINE_WIDTH) -> str:
    """A name on up to about three lines."""
    return textwrap.fill(shortened([name], 5 * width // 2)[0], width, break_on_hyphens=False)


def folded(label: str, width: int = UPRIGHT_WIDTH) -> str:
    """An axis label with its long lines broken, since no layout makes room along an axis."""
    lines = (textwrap.fill(line, width, break_on_hyphens=False) for line in label.split("\n"))
    return "\n".join(lines)


def number(value: float) -> str:
    """To three digits, with an exponent only if it is very large or small."""
    text = f"{float(f'{value:.3g}'):,.0f}" if 999 < abs(value) < 1e9 else f"{value:.3g}"
    return text.replace("-", "−")


def inches(labels: list[str]) -> float:
    """Roughly the width of the longest line."""
    return 0.08 * max(len(line) for label in labels for line in label.split("\n"))


def response_name(analysis: Analysis) -> str:
    return shortened([analysis.data.y.name])[0]


def link_name(analysis: Analysis) -> str:
    """What the effects act on."""
    family, event = analysis.data.family, analysis.data.y.event
    if not family.link:
        return response_name(analysis)
    if family.is_relative:  # the hazard is the event's, and y is only its time
        return f"{family.link} of the event"
    label = "" if event is None else f" = {shortened([event])[0]}"
    return f"{family.link} of {response_name(analysis)}{label}"


def stand_ins(group: tuple[int, ...]) -> str:
    return f" (+{len(group) - 1})" if len(group) > 1 else ""
