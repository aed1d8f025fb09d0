"""The effects as intervals, and the pairs as a map."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from kit._errors import InputError
from kit._model.terms import Terms
from kit._plots import style
from kit._plots.style import BLUE, GREY, LEVEL, PLAIN
from kit._posterior.effects import Summary, by_evidence
from kit._posterior.pooling import GroupTerm, leads
from kit._posterior.posterior import MAX_LFSR
from kit._results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Selected findings are shown up to the larger number, and the next best fill up to the smaller.
USUAL_ROWS, MOST_ROWS, NEXT_BEST = 10, 40, 3
USUAL_FEATURES, MOST_FEATURES = 8, 24
# Terms whose sds differ more than this cannot share an axis: the widest one's effect would be a dot
# on the zero line, however strong.
COMPARABLE_SDS = 10.0


class Estimates(NamedTuple):
    """In the user's units."""

    mean: Float[np.ndarray, " t"]
    lower: Float[np.ndarray, " t"]
    upper: Float[np.ndarray, " t"]
    selected: Bool[np.ndarray, " t"]

    @classmethod
    def of(cls, fit: Fit, terms: list[GroupTerm]) -> "Estimates":
        encoding, lead = fit._encoding, leads(terms)
        summary = Summary.of(fit._posterior.mixture(terms), LEVEL)
        shift = encoding.response_center * (lead.first == encoding.feature_count)  # the intercept
        mean, lower, upper = (
            each * encoding.units(lead) + shift
            for each in (summary.mean, summary.lower, summary.upper)
        )
        is_selected = np.where(shift == 0, summary.lfsr <= MAX_LFSR, lower * upper > 0)
        return cls(mean, lower, upper, is_selected)


def ranked_findings(fit: Fit, with_triples: bool = True) -> tuple[list[GroupTerm], int]:
    """The rows of `fit.groups()`, and how many of them are selected."""
    terms, mixture = fit._posterior.groups()
    lfsr = mixture.false_sign_rates()[0]
    order = by_evidence(mixture.mean, mixture.sd, lfsr)
    order = order[np.array([with_triples or not terms[at].third for at in order], bool)]
    return [terms[at] for at in order], int((lfsr[order] <= MAX_LFSR).sum())


def effects(fit: Fit, terms: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Effects with their 99% intervals, one a row.

    They are per unit, as in the tables. But if the terms' standard deviations differ more than
    tenfold, the axis is per standard deviation, and the effects per unit are written beside it.
    With `curves=`, these are the lines only: `effect` draws a curve.

    Args:
        fit: The result of `kit.fit`.
        terms: A list as in `Fit.sample_effects`. By default, the selected rows of `Fit.groups`,
            up to 40, and the next best.
        ax: Where to draw; by default, on a new figure.
    """
    style.check_fit(fit)
    hidden = 0
    if terms is None:
        shown, count = ranked_findings(fit)
        shown = shown[: np.clip(count + NEXT_BEST, USUAL_ROWS, MOST_ROWS)]
        hidden = max(count - len(shown), 0)
    elif not (shown := fit._namer.terms(terms)):
        raise InputError("terms is empty. Name a term, or leave terms out for the findings.")
    if not shown:
        return style.notice(ax, "The fit has no findings.")
    estimates, labels = Estimates.of(fit, shown), style.term_labels(fit, shown)
    scale, unit = _common_scale(fit, shown)
    mean, lower, upper = (each * scale for each in estimates[:3])

    row_height = 0.36 if any("\n" in label for label in labels) else 0.24
    more = f"\n{hidden:,} more are selected, but not shown" if hidden else ""
    x_label = f"Effect on {style.link_name(fit)}\n{unit}, with {LEVEL:.0%} interval{more}"
    x_label = style.folded(x_label, style.LINE_WIDTH)
    height = 0.95 + 0.17 * x_label.count("\n") + row_height * len(shown)
    ax = style.axes(ax, 4.4 + style.inches(labels), height)
    rows, handles = np.arange(len(shown)), []
    ax.axvline(0, color="0.8", linewidth=0.8, zorder=0)
    for which, label, color, face in (
        (estimates.selected, "selected", BLUE, BLUE),
        (~estimates.selected, "not selected", GREY, "white"),
    ):
        if which.any():
            ax.hlines(rows[which], lower[which], upper[which], color=color, linewidth=1.5)
            handles += ax.plot(
                mean[which], rows[which], "o", color=color, mfc=face, markersize=5, label=label
            )
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_yticks(rows, labels, **PLAIN)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    ax.set_xlabel(x_label, **PLAIN)
    if (scale != 1).any():
        beside = ax.secondary_yaxis("right")
        beside.set_yticks(rows, list(map(style.number, estimates.mean)), fontsize="small", **PLAIN)
        beside.set_ylabel("Effect per unit", **PLAIN)
        beside.tick_params(length=0)
        beside.spines["right"].set_visible(False)
    style.legend_above(ax, handles)
    return ax


def interactions(fit: Fit, *, ax: "Axes | None" = None) -> "Axes":
    """A map of the pairs among the features that matter, with a dot on each selected pair.

    The features, up to 24, are those of `Fit.groups`, with their stand-ins pooled, in the order of
    the columns. Colours are effects per unit, or per standard deviation by the rule of `effects`.
    A pair that the model does not have is crossed out. With `curves=`, it has the lines only.
    """
    style.check_fit(fit)
    structure = fit._namer.structure
    findings, count = ranked_findings(fit, with_triples=False)
    groups, hidden = _groups_that_matter(findings, count)
    # The diagonal has the squares, and the pairs within one group.
    has_diagonal = structure.has_squares or any(
        each.first == each.second for each in findings[:count]
    )
    skip = 0 if has_diagonal else 1
    down, across = groups[skip:], groups[: len(groups) - skip]
    row, column = np.tril_indices(len(down))
    cells = [GroupTerm(across[j], down[i]) for i, j in zip(row, column, strict=True)]
    exists = np.array([_exists(fit, each) for each in cells], bool)
    if not exists.any():
        among = " among the features that matter" if structure.pair_count else ""
        return style.notice(ax, f"The model has no pairs{among}.")
    terms = [cells[at] for at in np.flatnonzero(exists)]
    estimates, (scale, unit) = Estimates.of(fit, terms), _common_scale(fit, terms)
    values = np.full((len(down), len(across)), np.nan)
    values[row[exists], column[exists]] = estimates.mean * scale
    # Reaching to the ends of the intervals keeps a map of mere noise pale.
    limit = np.max(np.abs([estimates.lower, estimates.upper]) * scale)

    labels = style.term_labels(fit, [GroupTerm(group) for group in groups])
    side, margin = max(0.3 * len(down), 2.8), style.inches(labels)
    ax = style.axes(ax, side + margin + 1.4, side + 0.7 * margin + 0.5)
    edges = np.arange(len(down) + 1) - 0.5
    mesh = ax.pcolormesh(edges, edges, values, cmap="RdBu_r", vmin=-limit, vmax=limit)
    mesh.set(edgecolor="white", linewidth=1.5)
    chosen = np.flatnonzero(exists)[estimates.selected]
    label = "selected" if len(chosen) else "selected (none)"
    label += f" ({hidden:,} more not shown)" if hidden else ""
    handles = ax.plot(column[chosen], row[chosen], "o", mfc="white", color="black", label=label)
    if not exists.all():
        handles += ax.plot(column[~exists], row[~exists], "x", color=GREY, label="not in the model")
    ax.set_ylim(edges[-1], edges[0])
    ax.set_yticks(range(len(down)), labels[skip:], **PLAIN)
    ax.set_xticks(range(len(across)), labels[: len(across)], **style.SLANTED, **PLAIN)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    bar = ax.figure.colorbar(mesh, ax=ax)
    bar.set_label(style.folded(f"Effect on {style.link_name(fit)}\n{unit}"), **PLAIN)
    style.legend_above(ax, handles)
    return ax


def _groups_that_matter(findings: list[GroupTerm], count: int) -> tuple[list[tuple[int, ...]], int]:
    """The first `count` findings are selected. Also gives how many of their pairs find no room."""
    selected_pairs = [each for each in findings[:count] if each.second]
    groups: set[tuple[int, ...]] = set()
    for candidates, room in (
        (selected_pairs, MOST_FEATURES),
        (findings[:count], MOST_FEATURES),
        ([each for each in findings if each.second][:1], MOST_FEATURES),
        (findings[count:], USUAL_FEATURES),
    ):
        for finding in candidates:
            if len(wider := groups | set(finding.sides)) <= room:
                groups = wider
    return sorted(groups), sum(not groups.issuperset(each.sides) for each in selected_pairs)


def _exists(fit: Fit, term: GroupTerm) -> bool:
    return fit._namer.structure.products_of(term.sides)[0].size > 0


def _common_scale(fit: Fit, terms: list[GroupTerm]) -> tuple[Float[np.ndarray, " t"], str]:
    """What to multiply each effect by for a shared axis, and what the result is per."""
    lead, rows = leads(terms), fit._stream.problem.rows
    # Without standardising, the encoding's spreads are all 1.
    used = np.sort(lead.features)
    sds = lead.among(used).product_of(
        rows.columns(Terms.mains(used)).std(1) * fit._encoding.spreads[used]
    )
    sds[lead.first == fit._encoding.feature_count] = 1  # the intercept
    if sds.max() <= COMPARABLE_SDS * sds.min():
        return np.ones(len(terms)), "per unit"
    return sds, "per standard deviation"
