"""What one feature, or one pair, adds to the linear predictor at given values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.sparse import csr_array

from kit._data.encoding import Encoding
from kit._data.table import read_table
from kit._data.values import level_name, read_numbers
from kit._errors import InputError
from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._results.analysis import Analysis
from kit._results.prediction import WORKING_DRAWS, draws_for_rows
from kit._util.arrays import chunks
from kit._util.moments import tidy
from kit._util.names import Label, is_label, listing, to_python

GRID_POINTS, PAIR_GRID_POINTS = 50, 25  # along a number's training range
FEW_VALUES = 7  # a number with no more is shown at each of them


def fill_of(encoding: Encoding, column: int) -> float:
    """NaN if it had no gap."""
    return encoding.means[column] if encoding.names[column] in (encoding.imputed or {}) else np.nan


def distinct_recorded(values: Float[np.ndarray, " n"], fill: float) -> np.ndarray:
    """The mean that fills a column's gaps is among its values, but is no level."""
    found = np.unique(values)
    is_mean = np.abs(found - fill) < 1e-9 * np.ptp(found)
    return found[~is_mean | (np.abs(found - found.round()) < 1e-9)]


class Axis(NamedTuple):
    """One variable."""

    name: Label
    start: int
    values: Float[np.ndarray, " n"]  # in the training rows: in the user's units, or levels' codes
    levels: list[str] | None
    distinct: Float[np.ndarray, " k"]  # among the values, less a mean that only fills gaps

    @classmethod
    def of(cls, encoding: Encoding, rows: DesignMatrix, column: int) -> "Axis":
        start, name = int(encoding.variables.start[column]), encoding.variable_name(column)
        levels = encoding.categories[name].levels if encoding.variables.is_level[start] else None
        values = tidy(encoding.values_in(start, rows))
        fill = fill_of(encoding, start) if levels is None else np.nan
        return cls(name, start, values, levels, distinct_recorded(values, fill))

    @property
    def is_discrete(self) -> bool:
        return self.levels is not None or len(self.distinct) <= FEW_VALUES

    def grid(self, points: int) -> Float[np.ndarray, " m"]:
        if self.is_discrete:
            return self.distinct
        return np.linspace(self.values.min(), self.values.max(), points)

    def read(self, given: Any, argument: str = "at") -> Float[np.ndarray, " m"]:
        if np.ndim(given) > 1:
            raise InputError(
                f"{argument} takes a list of values of {self.name!r}, and not a table."
            )
        column = pd.Series(np.atleast_1d(np.asarray(given, object)))
        if self.levels is None:
            values = read_numbers(column, f"{argument}, for {self.name!r},")
            if not np.isfinite(values).all():
                raise InputError(
                    f"{argument} has a missing value of {self.name!r}. Give only numbers."
                )
            return values
        names = list(map(level_name, column))
        if unknown := [name for name in names if name not in self.levels]:
            raise InputError(
                f"{argument} has {listing(unknown)}, but the levels of {self.name!r} are "
                f"{listing(self.levels)}. Give only those."
            )
        return np.array(list(map(self.levels.index, names)), float)

    def shown(self, values: Float[np.ndarray, " m"]) -> pd.Series:
        labels = values if self.levels is None else np.array(self.levels)[values.astype(int)]
        return pd.Series(labels, name=self.name)


class Contribution(NamedTuple):
    analysis: Analysis
    axes: list[Axis]
    terms: Terms

    @classmethod
    def of(cls, analysis: Analysis, features: Any) -> "Contribution":
        namer, encoding, problem = analysis.namer, analysis.data.encoding, analysis.data.problem
        names = list(features) if isinstance(features, tuple | list) else [features]
        if len(names) not in (1, 2) or not all(map(is_label, names)):
            raise InputError(
                f"features takes one name or a pair of names, but it is {features!r:.60}."
            )
        found = namer.term(tuple(names) if names[1:] else names[0])[0]
        columns = (
            found.features if not names[1:] else [encoding.features_named(n)[0] for n in names]
        )
        if namer.planned(names):
            columns = [namer.main_column(at) for at in columns]
        if encoding.feature_count in columns:
            raise InputError("the intercept is one number, which fit.hyperparameters() has.")
        starts = encoding.variables.starts(columns)
        sides = [np.array(encoding.variables.whole([start])) for start in starts]
        if len(sides) == 2:
            terms = Terms.products(*(each.ravel() for each in np.meshgrid(*sides)))
        else:
            own = sides[0][sides[0] < encoding.feature_count]
            terms = Terms.join(Terms.mains(sides[0]), problem.structure.products_among(own))
        return cls(analysis, [Axis.of(encoding, problem.rows, at) for at in starts], terms)

    def points(self, at: Any) -> list[Float[np.ndarray, " m"]]:
        """For each axis. A frame gives them row by row, and otherwise they are all combinations."""
        names = [axis.name for axis in self.axes]
        if hasattr(at, "columns"):
            table = read_table(at)
            columns = map(table.column, table.locate("features", names).tolist())
            return [axis.read(column) for axis, column in zip(self.axes, columns, strict=True)]
        if at is not None and not isinstance(at, Mapping):
            if len(names) > 1:
                raise InputError(
                    f"for a pair, at takes a frame or a dict, such as {{{names[0]!r}: [...]}}."
                )
            at = {names[0]: at}
        given = {to_python(name): values for name, values in (at or {}).items()}
        if others := [name for name in given if name not in names]:
            raise InputError(f"at names {listing(others)}, but takes only {listing(names)}.")
        count = PAIR_GRID_POINTS if len(names) > 1 else GRID_POINTS
        grids = [a.read(given[a.name]) if a.name in given else a.grid(count) for a in self.axes]
        return [each.ravel() for each in np.meshgrid(*grids, indexing="ij")]

    def at(self, points: list[np.ndarray], level: float) -> Float[np.ndarray, "3 m"]:
        """The mean and the interval, on the link's scale."""
        stream, result = self.analysis.stream, np.empty((3, len(points[0])))
        center = stream.problem.rows.columns(self.terms).mean(1)
        limit = max(draws_for_rows(stream), WORKING_DRAWS)
        terms, picker = self.terms, self.terms.picker(self.terms)
        if self.analysis.namer.planned([axis.name for axis in self.axes]):
            encoding = self.analysis.data.encoding
            terms = Terms.mains(encoding.planned_columns)
            picker = encoding.planned_products.picker(self.terms)
        for chunk in chunks(len(points[0]), limit):
            weights = csr_array(self.columns([each[chunk] for each in points]).T - center)
            mixture = stream.terms(terms, limit, weights @ picker)
            result[:, chunk] = mixture.mean, *mixture.interval(level)
        return result * self.analysis.data.y.spread

    def table(self, at: Any, level: float) -> pd.DataFrame:
        points = self.points(at)
        numbers = pd.DataFrame(self.at(points, level).T, columns=["mean", "lower", "upper"])
        grid = (axis.shown(values) for axis, values in zip(self.axes, points, strict=True))
        return pd.concat([*grid, numbers], axis=1)

    def columns(self, points: list[np.ndarray]) -> Float[np.ndarray, "t m"]:
        by_start = sorted(zip((axis.start for axis in self.axes), points, strict=True))
        values = np.vstack([self.analysis.data.encoding.columns_at(*each) for each in by_start])
        rows = DesignMatrix(features=Features.of(values), unpenalised=values[:0])
        return rows.columns(self.terms.among(np.sort(self.terms.features)))
