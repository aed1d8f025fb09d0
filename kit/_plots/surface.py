"""The response against one feature at a few values of others, over the training data."""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from kit._errors import InputError
from kit._naming import Group
from kit._plots import limits, style
from kit._plots.effect import verdict
from kit._plots.findings import Estimates, ranked_findings
from kit._plots.partial import Partial, Surface, partials, products
from kit._plots.sides import Side
from kit._plots.style import LEGEND_ROWS, LEVEL, PLAIN
from kit._posterior.false_discovery import FDR
from kit._posterior.pooling import GroupTerm
from kit._posterior.stream import TABLE_DRAWS
from kit._results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 2_000
MARKERS = "os^Dv<>P"  # they tell apart the neighbouring colours of many lines


def pair(fit: Fit, a: Any = None, b: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """The response against `a`, with a line and its 99% interval for each of a few values of `b`.

    Lines that are not parallel show the interaction. They add up the two main effects, the pair
    and any squares or curves. The points are up to 2,000 training rows, with the offset and the
    fitted effects of all other terms taken out, each coloured as the line that is nearest in `b`.
    Unless y is continuous, all this is on the link scale; a log hazard is measured from that of an
    average row. A censored value of a Gaussian y is an arrow from its limit.

    Args:
        fit: The result of `kit.fit`.
        a: A feature, a category or a `kit.Group`, which is drawn as its lead; or `(a, b)`. By
            default, the strongest pair of `Fit.groups`, or if it has none, the two best features.
        b: The other of the two. For a square, the same as `a`.
        ax: Where to draw; by default, on a new figure.
    """
    style.check_fit(fit)
    sides = _strongest(fit) if a is None and b is None else _named(fit, a, b)
    if len(sides) < 2:
        return style.notice(ax, "The model has no pairs.")
    first, second = sides
    surface = Surface.of(fit, [first] if first.groups == second.groups else sides)
    ax = draw_partial(fit, partials(fit, [surface], MOST_POINTS, TABLE_DRAWS)[0], ax)
    style.title(ax, _verdict(fit, first, second), " ")
    return ax


def draw_partial(fit: Fit, partial: Partial, ax: "Axes | None", panel: int = 0) -> "Axes":
    """With three sides, `panel` is the level of the third that is drawn."""
    (first, *others), lines = partial.sides, partial.lines
    labels = others[0].levels()[1] if others else [""]
    panels = len(others[1].levels()[0]) if others[1:] else 1
    legend = math.ceil(len(labels) / LEGEND_ROWS) * (0.7 + style.inches(labels)) if others else 0
    slanted = style.inches(first.levels()[1]) if first.is_discrete else 0
    ax = style.axes(ax, 5.0 + max(legend, 1.5), 4.0 + 0.7 * max(slanted - 0.5, 0))
    x, point_x, slot = lines.values[0], first.values[partial.rows], 0.0
    if first.is_discrete:
        ticks, tick_labels, _ = first.levels()
        slot = 0.45 * np.diff(ticks).min() / len(labels)
        point_x = point_x + np.random.default_rng(0).uniform(-0.35, 0.35, len(point_x)) * slot
        crowded = len("".join(tick_labels)) > style.LINE_WIDTH
        ax.set_xticks(ticks, tick_labels, **(style.SLANTED if crowded else {}), **PLAIN)
        ax.margins(x=0.1)
    handles = []
    for at, color in enumerate(style.colors(len(labels))):
        line, aside = at * panels + panel, (at - (len(labels) - 1) / 2) * slot
        on, near = lines.line == line, lines.line_of_row[partial.rows] == line
        own, (mean, lower, upper) = x[on] + aside, partial.heights[:, on]
        looks: dict[str, Any] = {"color": color, "marker": MARKERS[at % len(MARKERS)]}
        faint = 0.45 if others else 0.2  # one line's points have its own colour, and would hide it
        across, up, sides = point_x[near] + aside, partial.points[near], partial.limits[near]
        ax.scatter(across[sides == 0], up[sides == 0], 14, alpha=faint, lw=0, **looks)
        limits.arrows(ax, across, up, sides, "y", edgecolors=[color], alpha=faint)
        if first.is_discrete:
            joined = "-" if others or first.level_names is None else ""
            ax.vlines(own, lower, upper, color=color, linewidth=2, zorder=3)
            handles += ax.plot(own, mean, linestyle=joined, mec="white", ms=8, zorder=4, **looks)
        else:
            ax.fill_between(own, lower, upper, color=color, alpha=0.2, linewidth=0)
            handles += ax.plot(own, mean, markevery=[0, -1] if on.any() else None, ms=5, **looks)
    ax.set_xlabel(style.wrapped(first.name), **PLAIN)
    label = f"{style.link_name(fit)}\nadjusted for the other terms"
    ax.set_ylabel(style.folded(label + f"\n({limits.NOTE})" * bool(partial.limits.any())), **PLAIN)
    if others:
        style.legend_beside(ax, handles, labels, others[0].name)
    return ax


def _named(fit: Fit, a: Any, b: Any) -> list[Side]:
    if b is None and isinstance(a, tuple | list) and len(a) == 2:
        a, b = a
    if a is None or b is None:
        raise InputError("pair takes two features, or none for the strongest pair.")
    first, second = Side.of(fit, a), Side.of(fit, b)
    if {*itertools.chain(*first.groups)} & {*itertools.chain(*second.groups)}:
        if first.groups != second.groups:
            raise InputError(f"{a!r:.60} and {b!r:.60} overlap. Name two that share no feature.")
        fit._namer.term((a, b))  # refuses a square that the model does not have
    return [first, second]


def _strongest(fit: Fit) -> list[Side]:
    if fit._posterior.leads_with_findings:
        pairs = (each for each in fit.findings()["features"] if len(each) == 2)
        if (names := next(pairs, None)) is not None:
            return sorted(_named(fit, *names), key=lambda side: side.is_discrete)
    findings, _ = ranked_findings(fit, with_triples=False)
    groups = next(
        (each.sides for each in findings if each.second), [each.first for each in findings[:2]]
    )
    sides = [Side.of(fit, Group(fit._namer.labels(group))) for group in groups]
    return sorted(sides, key=lambda side: side.is_discrete)  # a continuous one makes the x axis


def _is_selected_with_stand_ins(fit: Fit, term: GroupTerm) -> bool:
    found = fit._posterior.findings()
    pooled = itertools.compress(found.listed, found.is_selected(FDR))
    return any(each.holds(term) and not term.holds(each) for each in pooled)


def _verdict(fit: Fit, first: Side, second: Side) -> list[str]:
    terms = products(fit, first, second)
    if not terms:
        return ["The model does not have this pair"]
    if len(terms) > 1 and fit._posterior.leads_with_findings:
        return ["Pair:", *verdict(fit, GroupTerm(first.groups[0][:1], second.groups[0][:1]))]
    mean, lower, upper, selected = Estimates.of(fit, terms)
    if len(terms) > 1:
        return [f"Pairs selected: {selected.sum()} of {len(terms)}"]
    what = "Square" if first.groups == second.groups else "Pair"
    effect, low, high = (style.number(each[0]) for each in (mean, lower, upper))
    state = "selected" if selected[0] else "not selected"
    if not selected[0] and _is_selected_with_stand_ins(fit, terms[0]):
        state = "selected only with its stand-ins. Alone"
    return [f"{what} {state}:", f"effect {effect}", f"({LEVEL:.0%}: {low} to {high})"]
