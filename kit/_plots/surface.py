"""The response as a function of two features, over the training data."""

import itertools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from kit._data.names import is_label, to_python
from kit._errors import InputError
from kit._model.families.base import Outcome
from kit._plots import style
from kit._plots.effect import verdict
from kit._plots.findings import Estimates, ranked_findings
from kit._plots.style import LEGEND_ROWS, LEVEL, PLAIN
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import GroupTerm, contrast_matrix
from kit._posterior.stream import TABLE_DRAWS
from kit._results.fit import Fit
from kit._results.naming import Group
from kit._results.prediction import draws_for_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEW_VALUES = 5  # a column with no more is drawn level by level
THIRDS = (1 / 6, 1 / 2, 5 / 6)  # the quantiles at which any other second feature gets a line
MOST_POINTS, LINE_POINTS = 2_000, 25
MARKERS = "os^Dv<>P"  # they tell apart the neighbouring colours of many lines


class Side(NamedTuple):
    """One feature, group or category, as a single variable."""

    name: str
    groups: list[tuple[int, ...]]  # a line and any curves, or a category's indicators
    values: Float[np.ndarray, " n"]  # of the lead in the user's units, or the level's number
    level_names: list[str] | None  # of a category

    @classmethod
    def of(cls, fit: Fit, side: Any) -> "Side":
        encoding, side = fit._encoding, to_python(side)
        if not (is_label(side) or isinstance(side, Group)):
            raise InputError(f"a pair is two names or kit.Groups, but it has {side!r:.60}.")
        names = side.members if isinstance(side, Group) else [side]
        found = list(dict.fromkeys(at for name in names for at in encoding.features_named(name)))
        if max(found) >= encoding.feature_count:
            raise InputError(
                f"{encoding.names[max(found)]!r} is not a feature, so is in no pair. "
                "To pair a covariate, name it in pairs=kit.Between(left, right)."
            )
        rows, lead, variables = fit._stream.problem.rows, found[0], encoding.variables
        if side in encoding.categories:
            codes, levels = encoding.values_in(lead, rows), encoding.categories[side].levels
            return cls(str(side), [(each,) for each in found], codes, levels)
        values = rows.features[lead] * encoding.spreads[lead] + encoding.centers[lead]
        curved = [at for at in found if variables.has_curves[at]]
        steps = range(1, variables.width[lead] if lead in curved else 1)
        groups = [tuple(found), *(tuple(at + step for at in curved) for step in steps)]
        name = f"{encoding.names[found[0]]}{style.stand_ins(tuple(found))}"
        return cls(name, groups, values, None)

    @property
    def is_discrete(self) -> bool:
        return self.level_names is not None or len(np.unique(self.values)) <= FEW_VALUES

    def levels(self) -> tuple[Float[np.ndarray, " k"], list[str], Int[np.ndarray, " n"]]:
        """A few values that stand for all, their labels, and which is nearest to each row."""
        levels = np.unique(self.values)
        if not self.is_discrete:
            thirds = np.unique(np.quantile(self.values, THIRDS, method="nearest"))
            levels = thirds if len(thirds) > 1 else levels[[0, -1]]
        decimals = 2 - math.floor(math.log10(np.diff(levels).min()))
        labels = [f"{round(each, decimals) + 0.0:.12g}".replace("-", "−") for each in levels]
        if not self.is_discrete:
            labels = [f"near {label}" for label in labels]
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, self.values)
        return levels, style.shortened(self.level_names or labels), nearest

    def columns(self, fit: Fit, values: Float[np.ndarray, " m"]) -> dict[tuple, np.ndarray]:
        """The standardised column of each group's lead, at these values."""
        encoding, lead = fit._encoding, self.groups[0][0]
        if self.level_names or len(self.groups) > 1:
            return dict(zip(self.groups, encoding.columns_at(lead, values), strict=True))
        return {self.groups[0]: (values - encoding.centers[lead]) / encoding.spreads[lead]}


def pair(fit: Fit, a: Any = None, b: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """The response against `a`, with a line and its 99% interval for each of a few values of `b`.

    Lines that are not parallel show the interaction. They add up the two main effects, the pair
    and any squares or curves. The points are up to 2,000 training rows, with the offset and the
    fitted effects of all other terms taken out, each coloured as the line that is nearest in `b`.
    For binary and count outcomes, all this is on the link scale.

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
    is_square = first.groups == second.groups
    levels, labels, line_of = second.levels()
    if is_square:
        levels, line_of = levels[:1], np.zeros_like(line_of)
    # A line goes only as far as its own points do.
    own = [np.unique(first.values[line_of == line]) for line in range(len(levels))]
    grids = own if first.is_discrete else [np.linspace(v[0], v[-1], LINE_POINTS) for v in own]
    line_at = np.repeat(np.arange(len(levels)), list(map(len, grids)))
    x = np.concatenate(grids)

    rng, size = np.random.default_rng(0), len(line_of)
    rows = np.sort(rng.choice(size, min(size, MOST_POINTS), replace=False))
    curves, points = _surface(fit, first, second, x, x if is_square else levels[line_at], rows)
    point_x, line_of = first.values[rows], line_of[rows]

    legend = 0 if is_square else math.ceil(len(labels) / LEGEND_ROWS) * (0.7 + style.inches(labels))
    slanted = style.inches(first.levels()[1]) if first.is_discrete else 0
    ax = style.axes(ax, 5.0 + max(legend, 1.5), 4.0 + 0.7 * max(slanted - 0.5, 0))
    if first.is_discrete:
        ticks, tick_labels, _ = first.levels()
        slot = 0.45 * np.diff(ticks).min() / len(levels)
        aside = (np.arange(len(levels)) - (len(levels) - 1) / 2) * slot
        x = x + aside[line_at]
        point_x = point_x + aside[line_of] + rng.uniform(-0.35, 0.35, len(rows)) * slot
        crowded = len("".join(tick_labels)) > style.LINE_WIDTH
        ax.set_xticks(ticks, tick_labels, **(style.SLANTED if crowded else {}), **PLAIN)
        ax.margins(x=0.1)
    handles = []
    for line, color in enumerate(style.colors(len(levels))):
        marker = MARKERS[line % len(MARKERS)]
        on, near = line_at == line, line_of == line
        mean, lower, upper = curves[:, on]
        ax.scatter(
            point_x[near], points[near], 14, color=color, marker=marker, alpha=0.45, linewidths=0
        )
        if first.is_discrete:
            ax.vlines(x[on], lower, upper, color=color, linewidth=2, zorder=3)
            handles += ax.plot(x[on], mean, color=color, marker=marker, mec="white", ms=8, zorder=4)
        else:
            ax.fill_between(x[on], lower, upper, color=color, alpha=0.2, linewidth=0)
            handles += ax.plot(x[on], mean, color=color, marker=marker, markevery=[0, -1], ms=5)
    ax.set_xlabel(style.wrapped(first.name), **PLAIN)
    ax.set_ylabel(style.folded(f"{style.link_name(fit)}\nadjusted for the other terms"), **PLAIN)
    style.title(ax, _verdict(fit, first, second), " ")
    if not is_square:
        style.legend_beside(ax, handles, labels, second.name)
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


def _products(fit: Fit, one: Side, other: Side) -> list[GroupTerm]:
    return [
        GroupTerm(*sorted((first, second)))
        for first, second in itertools.product(one.groups, other.groups)
        if fit._namer.structure.exists(np.array(first)[:, None], np.array(second)).any()
    ]


def _terms(fit: Fit, first: Side, second: Side, a: np.ndarray, b: np.ndarray) -> dict:
    """Every term that is made of these two sides alone, with its column at the values a, b."""
    namer, columns = fit._namer, first.columns(fit, a) | second.columns(fit, b)
    terms = {}
    for group, column in columns.items():
        terms[GroupTerm(group if group[1:] else (namer.main_column(group[0]),))] = column
    products = _products(fit, first, second)
    if namer.structure.has_squares:
        products += _products(fit, first, first) + _products(fit, second, second)
    return terms | {term: columns[term.first] * columns[term.second] for term in products}


def _surface(
    fit: Fit, first: Side, second: Side, a: np.ndarray, b: np.ndarray, rows: np.ndarray
) -> tuple[Float[np.ndarray, "3 m"], Float[np.ndarray, " rows"]]:
    """On the link scale: the mean and interval at the values a, b, and the rows' partial residuals.

    Terms are measured from their weighted training means. What remains is the mean response,
    which is independent of the effects and has variance σ²/N.
    """
    stream, encoding = fit._stream, fit._encoding
    data, (response, precision) = stream.problem.rows, stream.problem.observed
    in_training = _terms(fit, first, second, first.values, second.values)
    training = np.array(list(in_training.values())).T
    wanted = np.array(list(_terms(fit, first, second, a, b).values())).T
    contrasts = np.vstack([wanted, training[rows]]) - np.average(training, 0, precision)
    terms, weights = contrast_matrix(stream.problem, list(in_training))

    along = csr_array(contrasts[: len(a)]) @ weights
    curves = stream.mixture(lambda each: each.terms(terms, along))
    noise = stream.scales(TABLE_DRAWS).sigma ** 2 / precision.sum()
    curves = Mixture(curves.means, curves.variances + noise)
    limit = draws_for_rows(stream)
    fitted = stream.mixture(lambda each: each.rows(data.take(rows)), limit).mean
    effect = stream.mixture(lambda each: each.terms(terms, weights), limit).mean
    residuals, level = response[rows] - fitted, np.average(response, weights=precision)
    own = contrasts[len(a) :] @ effect
    if (outcome := stream.model.outcome) is not None:
        residuals = _link_residuals(outcome, rows, fitted)
        level = np.average(fitted - own, weights=precision[rows])

    spread = encoding.response_spread
    level = level * spread + encoding.response_center
    lines = np.array([curves.mean, *curves.interval(LEVEL)])
    return level + spread * lines, level + spread * (residuals + own)


def _link_residuals(outcome: Outcome, rows: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    y, eta = outcome.values[rows], outcome.shift[rows] + fitted
    if outcome.family.has_sigma:
        return y - eta
    slope, curvature = outcome.family(outcome.trials[rows], outcome.parameter).score_and_weight(
        y, eta
    )
    return slope / np.maximum(curvature, curvature.mean())  # or one surprise would set the axis


def _verdict(fit: Fit, first: Side, second: Side) -> list[str]:
    products = _products(fit, first, second)
    if not products:
        return ["The model does not have this pair"]
    if len(products) > 1 and fit._posterior.leads_with_findings:
        return ["Pair:", *verdict(fit, GroupTerm(first.groups[0][:1], second.groups[0][:1]))]
    mean, lower, upper, selected = Estimates.of(fit, products)
    if len(products) > 1:
        return [f"Pairs selected: {selected.sum()} of {len(products)}"]
    what = "Square" if first.groups == second.groups else "Pair"
    effect, low, high = (style.number(each[0]) for each in (mean, lower, upper))
    state = "selected" if selected[0] else "not selected"
    return [f"{what} {state}:", f"effect {effect}", f"({LEVEL:.0%}: {low} to {high})"]
