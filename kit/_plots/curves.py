"""One feature or one pair, whatever its shape: as lines over the training data, or as a map."""

import math
from typing import Any

import numpy as np

from kit._errors import InputError
from kit._naming import Group
from kit._plots import style
from kit._plots.style import GREY, LEGEND_ROWS, PLAIN, Axes
from kit._plots.surface import Lines, Partial, Points, Side, Surface, on_link_scale, products
from kit._posterior.pooling import Finding, GroupTerm
from kit._results.analysis import Analysis
from kit._results.contribution import PAIR_GRID_POINTS, Contribution
from kit._results.tables import EFFECT_LEVEL, USUAL_LEVEL
from kit._util.arrays import TINY
from kit._util.names import is_label, to_python

MOST_MARKS = 1_000  # of the training rows, in `effect`
MOST_LINES = 4  # with more levels on both sides, `effect` draws a pair as a map
WIDTHS, INCHES_A_LEVEL = (5.0, 16.0), 0.25  # with less for a level, slanted names overlap
MARKERS = "os^Dv<>P"  # they tell apart the neighbouring colours of many lines


def draw_effect(analysis: Analysis, features: Any, fdr: float, ax: Axes | None) -> Axes:
    if features is None:
        if not (findings := _drawable(analysis, fdr)):
            return style.notice(ax, "The findings have no feature and no pair.")
        features = [analysis.namer.members(side)[0] for side in findings[0].sides]
    own = Contribution.of(analysis, features)
    own.axes.sort(key=lambda axis: Side.of(analysis, axis.name).rank())
    first, *others = sides = [Side.of(analysis, axis.name) for axis in own.axes]
    what = f"{'Pair' if others else 'Feature'}'s effect on {style.link_name(analysis)}"
    marked = np.random.default_rng(0).permutation(len(first.values))[:MOST_MARKS]
    ax = _axes(ax, sides)
    if others and (
        not others[0].is_discrete or (first.is_discrete and -others[0].rank() > MOST_LINES)
    ):
        _map(ax, own, sides, marked, what)
    else:
        lines = Lines.of(sides)
        ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        _lines(
            ax,
            Partial(sides, lines, own.at(lines.values, USUAL_LEVEL)),
            f"{what}\nwith {USUAL_LEVEL:.0%} interval",
        )
        if not first.is_discrete:
            looks: dict[str, Any] = {"color": GREY, "alpha": 0.4, "linewidth": 0.6}
            ax.vlines(first.values[marked], 0, 0.025, transform=ax.get_xaxis_transform(), **looks)
    state, p_false = _verdict(analysis, GroupTerm(*((axis.start,) for axis in own.axes)), fdr)
    style.title(ax, [state[0].upper() + state[1:], p_false], " ")
    return ax


def draw_pair(analysis: Analysis, a: Any, b: Any, fdr: float, ax: Axes | None) -> Axes:
    sides = _strongest(analysis, fdr) if a is None and b is None else _named(analysis, a, b)
    if len(sides) < 2:
        owner = "findings have" if analysis.namer.structure.pair_count else "model has"
        return style.notice(ax, f"The {owner} no pairs.")
    first, second = sides
    surface = Surface.of(analysis, [first] if first.groups == second.groups else sides)
    label = f"{style.link_name(analysis)}\nadjusted for the other terms"
    ax = draw_partial(on_link_scale(surface), label, ax)
    style.title(ax, _title_of_pair(analysis, first, second, fdr), " ")
    return ax


def draw_partial(partial: Partial, label: str, ax: Axes | None, panel: int = 0) -> Axes:
    """With three sides, `panel` is the level of the third that is drawn."""
    ax = _axes(ax, partial.sides)
    has_arrows = partial.points is not None and bool(partial.points.censored.any())
    _lines(ax, partial, label + style.ARROW_NOTE * has_arrows, panel)
    return ax


def _axes(ax: Axes | None, sides: list[Side]) -> Axes:
    first, labels = sides[0], sides[1].levels()[1] if sides[1:] else [""]
    legend = math.ceil(len(labels) / LEGEND_ROWS) * (0.7 + style.inches(labels))
    ticks = first.levels()[1] if first.is_discrete else [""]
    slanted = 0.7 * max(style.inches(ticks) - 0.5, 0)
    width = float(np.clip(1.0 + slanted + INCHES_A_LEVEL * len(ticks), *WIDTHS))
    return style.axes(ax, width + legend, 4.0 + slanted)


def _lines(ax: Axes, partial: Partial, label: str, panel: int = 0) -> None:
    (first, *others), lines = partial.sides, partial.lines
    labels = others[0].levels()[1] if others else [""]
    panels = len(others[1].levels()[0]) if others[1:] else 1
    points = partial.points or Points(*np.zeros((4, 0)))
    x, point_x, slot = lines.values[0], points.x, 0.0
    if first.is_discrete:
        ticks, tick_labels, _ = first.levels()
        slot = 0.45 * np.diff(ticks).min() / len(labels)
        point_x = point_x + np.random.default_rng(0).uniform(-0.35, 0.35, len(point_x)) * slot
        style.name_ticks(ax, ticks, tick_labels)
        ax.margins(x=0.1)
    handles = []
    for at, color in enumerate(style.colors(len(labels))):
        line, aside = at * panels + panel, (at - (len(labels) - 1) / 2) * slot
        on, near = lines.line == line, points.line == line
        own, heights = x[on] + aside, partial.heights[:, on]
        looks: dict[str, Any] = {"color": color, "marker": MARKERS[at % len(MARKERS)]}
        faint = 0.45 if others else 0.2  # one line's points have its own colour, and would hide it
        if points.are_means:
            ax.plot(point_x[near], points.y[near], ls="", mfc="none", ms=6, **looks)
        else:
            cloud = point_x[near] + aside, points.y[near], points.censored[near]
            style.cloud(ax, *cloud, alpha=faint, **looks)
        if first.is_discrete:
            joined = "-" if others or first.level_names is None else ""
            ax.vlines(own, *heights[1:], color=color, linewidth=2, zorder=3)
            handles += ax.plot(own, heights[0], ls=joined, mec="white", ms=8, zorder=4, **looks)
        else:
            ends = [0, -1] if others and on.any() else []
            handles += style.band(ax, own, heights, markevery=ends, ms=5, **looks)
    style.label_axes(ax, style.wrapped(first.name), label)
    if others:
        style.legend_beside(ax, handles, labels, others[0].name)


def _map(ax: Axes, own: Contribution, sides: list[Side], marked: np.ndarray, label: str) -> None:
    from matplotlib.ticker import MaxNLocator
    from matplotlib.transforms import ScaledTranslation

    first, second = sides
    x, y = (
        side.levels()[0]
        if first.is_discrete
        else np.linspace(side.values.min(), side.values.max(), PAIR_GRID_POINTS)
        for side in sides
    )
    points = [each.ravel() for each in np.meshgrid(x, y)]
    mean, lower, upper = own.at(points, USUAL_LEVEL).reshape(3, len(y), len(x))
    # Reaching to the ends of the intervals keeps a map of mere noise pale.
    limit = max(np.abs(mean).max(), np.median(upper - lower) / 2, TINY)
    colors: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    if first.is_discrete:
        x, y = np.arange(len(x)), np.arange(len(y))
        mesh: Any = ax.pcolormesh(x, y, mean, edgecolor="white", linewidth=1.5, **colors)
        row, column = np.nonzero(lower * upper > 0)
        text = f"{USUAL_LEVEL:.0%} interval leaves out 0"
        ax.plot(column, row, "o", mfc="white", color="black", label=text)
        style.name_ticks(ax, x, first.levels()[1])
        ax.set_yticks(y, second.levels()[1], **PLAIN)
    else:
        mesh = ax.contourf(x, y, mean, np.linspace(-limit, limit, 22), **colors)
        across, up = first.values[marked], second.values[marked]
        ax.plot(across, up, ".", color="black", alpha=0.4, ms=3, label="training rows")
        ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    style.label_axes(ax, style.wrapped(first.name), style.wrapped(second.name, style.UPRIGHT_WIDTH))
    ax.figure.colorbar(mesh, ax=ax, ticks=MaxNLocator(6)).set_label(style.folded(label), **PLAIN)
    slanted = [each.get_text() for each in ax.get_xticklabels() if each.get_rotation()]
    beneath = ScaledTranslation(0, -0.75 * style.inches(["", *slanted]), ax.figure.dpi_scale_trans)
    legend = ax.legend(
        loc="upper right",
        bbox_to_anchor=(1, -0.16),
        bbox_transform=ax.transAxes + beneath,
        frameon=False,
        fontsize="small",
    )
    legend.get_texts()[0].set(**PLAIN)


def _named(analysis: Analysis, a: Any, b: Any) -> list[Side]:
    if b is None and isinstance(a, tuple | list) and len(a) == 2:
        a, b = a
    if a is None or b is None:
        raise InputError("pair takes two features, or none for the strongest pair.")
    names = [to_python(a), to_python(b)]
    if odd := [name for name in names if not (is_label(name) or isinstance(name, Group))]:
        raise InputError(f"a pair is two names or kit.Groups, but it has {odd[0]!r:.60}.")
    namer = analysis.namer
    one, other = map(namer.columns if namer.planned(names) else namer.paired_columns, names)
    if one == other:
        analysis.namer.term((a, b))  # refuses a square that the model does not have
    elif {*one} & {*other}:
        raise InputError(f"{a!r:.60} and {b!r:.60} overlap. Name two that share no feature.")
    return [Side.of(analysis, name) for name in names]


def _drawable(analysis: Analysis, fdr: float) -> list[Finding]:
    return [each for each in analysis.rows(fdr).findings if not each.third]


def _strongest(analysis: Analysis, fdr: float) -> list[Side]:
    findings = _drawable(analysis, fdr)
    best = [each for each in findings if len(each.sides) == 2][:1] or findings[:2]
    return sorted((side for each in best for side in Side.all_of(analysis, each)), key=Side.rank)


def _verdict(
    analysis: Analysis, term: GroupTerm, fdr: float, draws_aliases: bool = False
) -> tuple[str, str]:
    """What `Fit.findings` says of the finding that holds the term, and its `p_false`."""
    if analysis.namer.planned(analysis.namer.features(term)):
        return "planned, and never shrunk", ""
    if term.first[0] > analysis.data.encoding.feature_count:
        return "a covariate, which is never shrunk", ""
    answer, members = analysis.answer(fdr), analysis.namer.members
    found = answer.found
    for at in answer.ranked(further=len(found.listed)):
        if any(each.finding.holds(term) for each in found.listed[at].aliases):
            lead = analysis.namer.display(Finding(*found.listed[at]))
            return f"{answer.state(at)} as an alias of {lead}", ""
        if found.listed[at].holds(term):
            state, p_false = answer.state(at), found.p_false[at]
            if len(members(found.listed[at].features)) > len(members(term.features)):
                state += " with stand-ins that are not drawn"
            elif found.listed[at].aliases:
                state += " with aliases" + " that are not drawn" * (not draws_aliases)
            return state, "(p_false < 0.001)" if p_false < 0.001 else f"(p_false {p_false:.3f})"
    return "not selected", ""


def _title_of_pair(analysis: Analysis, first: Side, second: Side, fdr: float) -> list[str]:
    if not (terms := products(analysis, first, second)):
        return ["The model does not have this pair"]
    is_square = first.groups == second.groups  # which is part of its feature's finding
    term = GroupTerm(first.groups[0]) if is_square else terms[0]
    state, p_false = _verdict(analysis, term, fdr, draws_aliases=True)
    subject = "Feature" if is_square else "Pair"
    if terms[1:]:
        return [subject, state, p_false]
    fitted = analysis.namer.as_fitted(terms[0])
    summary = analysis.tables.summary([analysis.posterior.findings().with_aliases(fitted)])
    effect, _, low, high, *_ = map(style.number, np.ravel(summary))
    what = "its square's effect" if is_square else "effect"
    return [f"{subject} {state}:", f"{what} {effect}", f"({EFFECT_LEVEL:.0%}: {low} to {high})"]
