"""The response as a function of up to three features, with all other terms taken out."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from kit._model.families.base import Family
from kit._model.terms import Terms
from kit._naming import Group
from kit._plots import style
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import Finding, GroupTerm, contrast_matrix
from kit._results.analysis import Analysis
from kit._results.contribution import (
    FEW_VALUES,
    GRID_POINTS,
    PAIR_GRID_POINTS,
    distinct_recorded,
    fill_of,
)
from kit._results.tables import EFFECT_LEVEL

THIRDS = (1 / 6, 1 / 2, 5 / 6)  # the quantiles at which a continuous second feature gets a line
STRAIGHT_POINTS = 12  # enough for a line's band, and each costs N² a draw
# Of a picture. A 99% interval is steady from few draws if each gives a Gaussian, and not one value.
GAUSSIAN_DRAWS, SAMPLED_DRAWS = 256, 2_000
MOST_POINTS = 2_000  # of the training rows


def picture_draws(analysis: Analysis) -> int:
    return SAMPLED_DRAWS if analysis.stream.has_coefficients else GAUSSIAN_DRAWS


def typical_family(analysis: Analysis) -> Family | None:
    """The distribution of y at the posterior medians. None for a plain Gaussian y."""
    of_draws = analysis.stream.distribution()
    return of_draws and of_draws.typical()


class Side(NamedTuple):
    """One feature, group or category, as a single variable."""

    name: str
    groups: list[tuple[int, ...]]  # a line and any curves, or a category's indicators
    values: Float[np.ndarray, " n"]  # of the lead in the user's units, or the level's number
    level_names: list[str] | None  # of a category
    fill: float = np.nan  # of its gaps, which is among the values, but is no level

    @classmethod
    def of(cls, analysis: Analysis, side: Any) -> "Side":
        """From a name or a `Group`."""
        encoding, found = analysis.data.encoding, analysis.namer.columns(side)
        rows, lead, variables = analysis.stream.problem.rows, found[0], encoding.variables
        if side in encoding.categories:
            codes, levels = encoding.values_in(lead, rows), encoding.categories[side].levels
            return cls(str(side), [(each,) for each in found], codes, levels)
        (column,) = rows.columns(Terms.mains([lead]))
        values = encoding.as_recorded(
            lead, column * encoding.spreads[lead] + encoding.centers[lead]
        )
        curved = [at for at in found if variables.has_curves[at]]
        steps = range(1, variables.width[lead] if lead in curved else 1)
        groups = [tuple(found), *(tuple(at + step for at in curved) for step in steps)]
        name = f"{encoding.names[found[0]]}{style.stand_ins(tuple(found))}"
        return cls(name, groups, values, None, fill_of(encoding, lead))

    @classmethod
    def all_of(cls, analysis: Analysis, finding: Finding) -> list["Side"]:
        """In the order of a plot. A category cannot share an axis with its stand-ins."""
        categories, sides = analysis.data.encoding.categories, []
        for lead, *others in map(analysis.namer.members, finding.sides):
            numbers = Group([lead, *(name for name in others if name not in categories)])
            sides.append(cls.of(analysis, lead if lead in categories else numbers))
        return sorted(sides, key=cls.rank)

    @property
    def lead(self) -> int:
        return self.groups[0][0]

    def rank(self) -> float:
        """A number runs across a plot, or else the side with the most levels."""
        return -len(self.levels()[0]) if self.is_discrete else -math.inf

    @property
    def is_discrete(self) -> bool:
        return self.level_names is not None or len(np.unique(self.values)) <= FEW_VALUES

    def levels(self) -> tuple[Float[np.ndarray, " k"], list[str], Int[np.ndarray, " n"]]:
        """A few values that stand for all, their labels, and which is nearest to each row."""
        levels = distinct_recorded(self.values, self.fill)
        if not self.is_discrete:
            thirds = np.unique(np.quantile(self.values, THIRDS, method="nearest"))
            levels = thirds if len(thirds) > 1 else levels[[0, -1]]
        decimals = 2 - math.floor(math.log10(np.diff(levels).min()))
        labels = [f"{round(each, decimals) + 0.0:.12g}".replace("-", "−") for each in levels]
        if not self.is_discrete:
            labels = [f"near {label}" for label in labels]
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, self.values)
        return levels, style.shortened(self.level_names or labels), nearest


class Surface(NamedTuple):
    """Every term that is made of these sides alone, with any aliases that it leads."""

    analysis: Analysis
    sides: list[Side]
    pooled: list[GroupTerm]

    @classmethod
    def of(cls, analysis: Analysis, sides: list[Side]) -> "Surface":
        pooled = [GroupTerm(group) for side in sides for group in side.groups]
        for order in range(2, len(sides) + 1):
            for some in itertools.combinations(sides, order):
                pooled += products(analysis, *some)
        if analysis.namer.structure.has_squares:
            pooled += [each for side in sides for each in products(analysis, side, side)]
        return cls(analysis, sides, list(dict.fromkeys(pooled)))

    def columns(self, values: list[np.ndarray]) -> Float[np.ndarray, "m pooled"]:
        """The standardised columns of the leads, at these values of each side."""
        encoding = self.analysis.data.encoding
        of_group: dict[tuple, np.ndarray] = {}
        for side, own in zip(self.sides, values, strict=True):
            if side.level_names or side.groups[1:]:
                of_group.update(zip(side.groups, encoding.columns_at(side.lead, own), strict=True))
            else:  # which may be one level's indicator
                center, spread = encoding.centers[side.lead], encoding.spreads[side.lead]
                of_group[side.groups[0]] = (own - center) / spread
        factors = ([of_group[group] for group in each.sides] for each in self.pooled)
        return np.transpose([np.prod(each, axis=0) for each in factors])

    def terms(self) -> tuple[Terms, csr_array]:
        """The model's terms, and a row of weights on them for each of `pooled`."""
        found = self.analysis.posterior.findings()
        pooled = map(self.analysis.namer.as_fitted, self.pooled)
        return contrast_matrix(self.analysis.stream.problem, list(map(found.with_aliases, pooled)))


def products(analysis: Analysis, *sides: Side) -> list[GroupTerm]:
    """Those that the model has."""
    return [
        GroupTerm(*sorted(groups))
        for groups in itertools.product(*(side.groups for side in sides))
        if analysis.namer.has_product(groups)
    ]


class Lines(NamedTuple):
    """Along the first side, one for each combination of the other sides' levels."""

    values: list[Float[np.ndarray, " m"]]  # of each side
    line: Int[np.ndarray, " m"]
    line_of_row: Int[np.ndarray, " n"]

    @classmethod
    def of(cls, sides: list[Side], is_straight: bool = False) -> "Lines":
        first, *others = sides
        of_row, levels = np.zeros(len(first.values), int), []
        for own, _, nearest in (side.levels() for side in others):
            of_row = of_row * len(own) + nearest
            levels.append(own)
        # A line goes only as far as its own points do.
        present = np.unique(of_row)
        if first.is_discrete:
            own, _, nearest = first.levels()
            grids = [own[np.unique(nearest[of_row == line])] for line in present]
        else:
            spans = (first.values[of_row == line] for line in present)
            count = STRAIGHT_POINTS if is_straight else PAIR_GRID_POINTS if others else GRID_POINTS
            grids = [np.linspace(each.min(), each.max(), count) for each in spans]
        line = np.repeat(present, list(map(len, grids)))
        held = (each.ravel()[line] for each in np.meshgrid(*levels, indexing="ij"))
        return cls([np.concatenate(grids), *held], line, of_row)


class Points(NamedTuple):
    """Rows of the data, with the fitted effects of all other terms taken out."""

    x: Float[np.ndarray, " rows"]
    y: Float[np.ndarray, " rows"]
    line: Int[np.ndarray, " rows"]  # that each is nearest to
    censored: Float[np.ndarray, " rows"]  # the side of a point that is only a limit
    are_means: bool = False  # each of several rows

    def at_most(self, count: int) -> "Points":
        size = len(self.x)
        at = np.sort(np.random.default_rng(0).choice(size, min(size, count), False))
        return Points(self.x[at], self.y[at], self.line[at], self.censored[at], self.are_means)


class Partial(NamedTuple):
    sides: list[Side]
    lines: Lines
    heights: Float[np.ndarray, "3 m"]  # the lines' mean and interval
    points: Points | None = None


def on_link_scale(surface: Surface) -> Partial:
    """Terms are measured from their weighted training means. What remains is the mean response,
    which is independent of the effects and has variance σ²/N. A log hazard has no level of its
    own, so it is measured from its plain mean.
    """
    analysis, sides = surface.analysis, surface.sides
    stream, y, limit = analysis.stream, analysis.data.y, picture_draws(analysis)
    (response, precision), fitted = stream.problem.observed, stream.at_training_rows.mean
    residuals, is_relative = _link_residuals(analysis, fitted), y.family.is_relative
    sides_of_rows = 0.0 if y.outcome is None else y.outcome.censored * y.family.has_sigma
    level = np.average(response if y.outcome is None else fitted, weights=precision)
    level = 0.0 if is_relative else level * y.spread + y.center
    noise = 0.0 if is_relative else stream.scales(limit).sigma ** 2 / precision.sum()

    lines = Lines.of(sides, not (sides[0].groups[1:] or analysis.namer.structure.has_squares))
    training, (terms, pooling) = surface.columns([x.values for x in sides]), surface.terms()
    center = np.average(training, 0, None if is_relative else precision)
    weights = np.vstack([np.eye(len(center)), surface.columns(lines.values) - center])
    found = stream.terms(terms, limit, csr_array(weights) @ pooling)
    effects, curves = found.take(slice(len(center))), found.take(slice(len(center), None))
    curves = Mixture(curves.means, curves.variances + noise)
    heights = level + y.spread * np.array([curves.mean, *curves.interval(EFFECT_LEVEL)])
    at_rows = level + y.spread * (residuals + (training - center) @ effects.mean)
    censored = np.broadcast_to(sides_of_rows, fitted.shape)
    points = Points(sides[0].values, at_rows, lines.line_of_row, censored)
    return Partial(sides, lines, heights, points.at_most(MOST_POINTS))


def _link_residuals(analysis: Analysis, fitted: Float[np.ndarray, " n"]) -> np.ndarray:
    outcome, distribution = analysis.data.outcome, typical_family(analysis)
    if outcome is None or distribution is None:
        return analysis.stream.problem.observed.response - fitted
    y, eta = outcome.values, outcome.shift + fitted
    if outcome.family.has_sigma:
        return y - eta
    slope, curvature = distribution.score_and_weight(y, eta)
    if outcome.levels is not None:  # its curvature depends on y, and would bias the points
        return slope / curvature.mean()
    return slope / np.maximum(curvature, curvature.mean())  # or one surprise would set the axis
