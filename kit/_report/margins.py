"""A finding on the scale of the response: its marginal means, their differences and their plot."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._model.families.continuous import Gaussian
from kit._plots.surface import Lines, Partial, Points, Side, picture_draws, typical_family
from kit._report.sentences import plain
from kit._results.analysis import Analysis
from kit._results.averaging import Effort, Margins, averages
from kit._results.marginal import Focal, estimates, margins_at
from kit._results.observed import Observed
from kit._results.response_scale import ResponseScale
from kit._results.tables import EFFECT_LEVEL

SAMPLES, MOST_TERMS, MOST_VALUES = 2_000, 250, 1e8  # for the whole page, which must stay quick
QUANTILES = (0.05, 0.35, 0.65, 0.95)  # between which a curve is described
MOST_POINTS = 1_000
MOST_BINS, ROWS_A_BIN = 8, 25  # along a line


class Subject(NamedTuple):
    """The first side's effect, by the others."""

    sides: list[Side]
    focals: list[Focal]  # the same sides, with all their stand-ins
    is_curved: bool
    is_plotted: bool


class Cell(NamedTuple):
    """One value of each side."""

    labels: tuple[str, ...]
    values: tuple[float, ...]
    rows: Int[np.ndarray, " rows"]  # that are nearest to it in each side that has levels


class Comparison(NamedTuple):
    """Two cells that differ in the first side."""

    before: int
    after: int


class Margin(NamedTuple):
    sides: list[Side]
    cells: list[Cell]
    draws: Float[np.ndarray, "samples cells"]
    plot: Partial | None

    @property
    def comparisons(self) -> list[Comparison]:
        """At each value of the other sides: each level against the first, or else each stretch."""
        found: list[Comparison] = []
        for _, own in itertools.groupby(enumerate(self.cells), lambda each: each[1].values[1:]):
            first, *later = index = [at for at, _ in own]
            starts = [first] * len(later) if self.sides[0].is_discrete else index[:-1]
            found += map(Comparison, starts, later)
        return found

    def change(self, comparison: Comparison) -> Float[np.ndarray, " samples"]:
        return self.draws[:, comparison.after] - self.draws[:, comparison.before]


def margins(analysis: Analysis, subjects: list[Subject]) -> tuple[list[Margin], list[str]]:
    """From one pass over the draws, with any approximations that it makes."""
    if not subjects:
        return [], []
    layouts = [_Layout.of(each) for each in subjects]
    found = analysis.posterior.findings()
    lines = (each.line(analysis.stream.variables) for each in found.listed if each.aliases)
    effort = Effort(picture_draws(analysis), SAMPLES, MOST_TERMS, MOST_VALUES)
    asked, aliased = [each.asked for each in layouts], list(filter(None, lines))
    every, approximations = averages(analysis, asked, effort, aliased)
    residuals, result = _residuals(analysis), []
    for subject, layout, draws in zip(subjects, layouts, every, strict=True):
        at_cells, on_lines = np.split(draws[:, layout.place], [len(layout.cells)], axis=1)
        plot = None
        if layout.lines is not None:
            plot = Partial(layout.drawn, layout.lines, estimates(on_lines, EFFECT_LEVEL))
            plot = plot._replace(points=_points(analysis, plot, residuals))
        result.append(Margin(subject.sides, layout.cells, at_cells, plot))
    return result, approximations


class _Layout(NamedTuple):
    cells: list[Cell]
    drawn: list[Side]  # in the order of the plot
    lines: Lines | None
    asked: Margins
    place: Int[np.ndarray, " m"]  # among those, of each cell and then of each point of a line

    @classmethod
    def of(cls, subject: Subject) -> "_Layout":
        sides, cells, lines = subject.sides, _cells(subject), None
        order = sorted(range(len(sides)), key=lambda at: sides[at].rank())
        points, drawn = np.array([each.values for each in cells]), [sides[at] for at in order]
        if subject.is_plotted:
            lines = Lines.of(drawn, is_straight=not subject.is_curved)
            points = np.vstack([points, np.transpose(lines.values)[:, np.argsort(order)]])
        points, place = np.unique(points, axis=0, return_inverse=True)
        return cls(cells, drawn, lines, margins_at(subject.focals, list(points.T)), place.ravel())


def _cells(subject: Subject) -> list[Cell]:
    """Only those that have rows: others would be compared by the prior alone."""
    (first, *others), cells = subject.sides, []
    held = [side.levels() for side in others]
    if first.is_discrete:
        stops, names, nearest = first.levels()
    else:
        stops = _stops(first, QUANTILES if subject.is_curved and not others else QUANTILES[::3])
        names = list(map(plain, stops))
    of_rows = np.array([np.zeros(len(first.values), int), *(own for *_, own in held)])
    present, which = np.unique(of_rows, axis=1, return_inverse=True)
    for at, (_, *levels) in enumerate(present.T):
        rows = np.flatnonzero(which.ravel() == at)
        labels = [own[level] for (_, own, _), level in zip(held, levels, strict=True)]
        values = [own[level] for (own, *_), level in zip(held, levels, strict=True)]
        for stop, name in enumerate(names):
            if len(own := rows[nearest[rows] == stop] if first.is_discrete else rows):
                cells.append(Cell((name, *labels), (stops[stop], *values), own))
    return cells


def _stops(side: Side, shares: tuple[float, ...]) -> Float[np.ndarray, " k"]:
    """Round values that span most of the rows."""
    stops = np.quantile(side.values, shares, method="nearest")
    if not np.ptp(stops):
        stops = np.array([side.values.min(), side.values.max()])
    return np.unique(stops.round(1 - math.floor(math.log10(np.ptp(stops)))))


def _residuals(analysis: Analysis) -> Float[np.ndarray, " n"] | None:
    """On the scale of the response. A time to an event has none there."""
    scale, stream = ResponseScale(analysis.data.y), analysis.stream
    if scale.horizon is not None:
        return None
    y = scale.y
    family = typical_family(analysis) or Gaussian(sigma=np.median(stream.scales().sigma))
    expected = scale.mean(family, y.link(stream.at_training_rows.mean), scale.precision)
    return Observed.of_training(y).values - expected


def _points(analysis: Analysis, plot: Partial, residuals: np.ndarray | None) -> Points | None:
    """Each row's residual, around its line. Where single rows say little, as of a binary y, the
    means of rows that lie close together."""
    if residuals is None:
        return None
    scale, first, lines = ResponseScale(analysis.data.y), plot.sides[0], plot.lines
    x, heights, bins = first.values, np.empty(len(residuals)), np.empty(len(residuals), int)
    for line in np.unique(lines.line):
        on, near = lines.line == line, lines.line_of_row == line
        heights[near] = residuals[near] + np.interp(
            x[near], lines.values[0][on], plot.heights[0, on]
        )
        count = np.clip(near.sum() // ROWS_A_BIN, 1, MOST_BINS)
        bins[near] = np.searchsorted(np.sort(x[near]), x[near]) * count // near.sum()
    if scale.is_linear:
        censored = Observed.of_training(scale.y).censored
        return Points(x, heights, lines.line_of_row, censored).at_most(MOST_POINTS)
    if first.is_discrete:  # they would only repeat the estimates, which the table has beside them
        return None
    cell = np.unique(lines.line_of_row * MOST_BINS + bins, return_inverse=True)[1]
    x, heights, line = (
        np.bincount(cell, scale.weights * each) / np.bincount(cell, scale.weights)
        for each in (x, heights, lines.line_of_row)
    )
    return Points(x, heights, line.round().astype(int), np.zeros(len(x)), are_means=True)
