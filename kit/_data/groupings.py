"""The random effects as a fit keeps them: their levels, and their terms at any rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from kit._data.ids import spelt_as
from kit._data.lookalikes import Centres
from kit._data.table import Table
from kit._data.times import read_time_column
from kit._data.values import level_name, read_levels
from kit._errors import InputError
from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._model.random_effects import Clusters, Drift, RandomTerm, Relatives
from kit._model.requests import By, columns_in, name_of
from kit._model.terms import Terms
from kit._util.names import Label, pluralise, to_python, warn

RowLevels = Int[np.ndarray, " n"]  # each row's place among an effect's levels, or past them if new
# New rows may lie between a timeline's levels, so it takes these in place of `RowLevels`.
INSTANT = np.dtype([("level", int), ("series", int), ("time", float)])


class Slope(NamedTuple):
    name: Label
    column: int  # as `Terms` numbers it
    center: float  # of that column, which is not centred under standardize=False


class Grouping(NamedTuple):
    by: By
    levels: list[Label]
    slopes: list[Slope]
    takes_gaps: bool = False  # since its columns are filled features. Such a row is a level alone
    sd_factors: Float[np.ndarray, " levels"] | None = None  # under sampling weights

    @property
    def name(self) -> Label:
        return name_of(self.by)

    @property
    def term_names(self) -> list[str]:
        return [str(self.name), *(f"{slope.name} | {self.name}" for slope in self.slopes)]

    @property
    def columns(self) -> list[Label]:
        """Those that new rows need."""
        return list(columns_in(self.by))

    def describe(self, sds: list[str]) -> str:
        """For the summary, given the sd of each term."""
        slopes = zip(self.slopes, sds[1:], strict=True)
        text = "".join(f"; sd of the slope of {slope.name}: {sd}" for slope, sd in slopes)
        levels = pluralise(len(self.levels), "level")
        return f"Random effect of {self.name} ({levels}), sd: {sds[0]}{text}"

    def match(self, table: Table, position_of: dict[Any, int]) -> RowLevels:
        column = labels_of_rows(table, position_of, self.by)
        column = gaps_apart(column, "new") if self.takes_gaps else column
        return match_levels(column, self.levels, subject_of(self.by))

    def terms(self, level: RowLevels, rows: DesignMatrix, place: int) -> list[RandomTerm]:
        columns = rows.columns(Terms.mains([slope.column for slope in self.slopes]))
        slopes = (x - slope.center for x, slope in zip(columns, self.slopes, strict=True))
        intercept = self.loading(level)
        return [
            Clusters(level=level, weight=intercept * x, size=len(self.levels), grouping=place)
            for x in (1.0, *slopes)
        ]

    def loading(self, level: RowLevels) -> Float[np.ndarray, " n"]:
        """What turns each level's coefficient into its effect."""
        if self.sd_factors is None:
            return np.ones(len(level))
        return np.append(self.sd_factors, 1.0).take(level, mode="clip")


class Relationship(NamedTuple):
    name: str
    by: Label | None
    levels: list[Label]  # the individuals: those of a frame, or else the rows
    is_labelled: bool  # so that new rows can be matched with them
    root: Float[np.ndarray, "rank levels"] | None  # None if it is built from the features
    variances: Float[np.ndarray, " rank"]  # which give the training rows a mean diagonal of 1
    centres: Centres | None = None  # if its levels are clusters of alike rows

    @property
    def term_names(self) -> list[str]:
        return [self.name]

    @property
    def columns(self) -> list[Label]:
        return list(columns_in(self.by))

    def describe(self, sds: list[str]) -> str:
        source = ", from the features" if self.root is None else ""
        if self.centres is not None:
            source = f" ({pluralise(len(self.levels), 'cluster')} of alike rows)"
        return f"Random effect of {self.name}{source}, sd: {sds[0]}"

    def match(self, table: Table, position_of: dict[Any, int]) -> RowLevels:
        position = position_of.get(self.by)
        found = len(self.levels) + np.arange(table.shape[0])
        if self.centres is not None:
            return found  # `terms` has the features by which to match them
        if self.is_labelled:
            found = match_individuals(
                individuals(table, position), self.levels, "the individuals' labels"
            )
            count = table.shape[0]
            is_renumbered = count != len(self.levels) and table.index.equals(pd.RangeIndex(count))
            if self.by is None and is_renumbered and (found < len(self.levels)).any():
                warn(
                    "X's index just counts its rows from 0, so they are taken for the individuals "
                    "with those labels in the kinship matrix. If they are others, give X their "
                    "labels as its index."
                )
        if self.root is not None and (count := int((found >= len(self.levels)).sum())):
            cause = "lacks" if self.is_labelled else "was an array, so it cannot be matched with"
            warn(
                f"The kinship matrix {cause} {pluralise(count, 'new row')}. Each counts as "
                "unrelated to the training rows. To use their relatives, fit with a frame that "
                "has their labels too."
            )
        return found

    def terms(self, level: RowLevels, rows: DesignMatrix, place: int) -> list[RandomTerm]:
        is_known, columns = np.full(len(level), True), rows.features
        if self.centres is not None and (level >= len(self.levels)).any():
            cluster = self.centres.cluster_of(rows.features)
            level = np.where(cluster < 0, level, cluster)
        if self.root is not None:
            is_known = level < len(self.levels)
            columns = Features.of(self.root[:, level * is_known] * is_known)
        unseen = Clusters(level=level, weight=1.0 * ~is_known, size=0, grouping=place)
        return [Relatives(columns=columns, variances=self.variances, unseen=unseen)]


class Timeline(NamedTuple):
    """A `Serial` effect. Its levels are the training times of each series in turn."""

    name: str
    time: Label | None
    by: By | None
    levels: list[Label]
    series_labels: list[Label]
    series: Int[np.ndarray, " levels"]
    times: Float[np.ndarray, " levels"]  # as `read_time_column` gives them
    has_dates: bool
    step: float  # the median, between neighbours
    correlation: float  # at that step

    @property
    def term_names(self) -> list[str]:
        return [self.name]

    @property
    def columns(self) -> list[Label]:
        return [] if self.time is None else [self.time, *columns_in(self.by)]

    def describe(self, sds: list[str]) -> str:
        order = "the order of the rows" if self.time is None else self.time
        within = "" if self.by is None else f" within each {name_of(self.by)}"
        return (
            f"Serial effect in {order}{within}, sd: {sds[0]}; the correlation of neighbours is "
            f"held at {self.correlation:.3g}, as given or as estimated once before sampling"
        )

    def match(self, table: Table, position_of: dict[Any, int]) -> np.ndarray:
        """Without a time, each row counts as a new series."""
        found = np.zeros(table.shape[0], INSTANT)
        if self.time is None:
            found["series"] = self.series.max() + 1 + np.arange(len(found))
        else:
            column, subject = table.column(position_of[self.time]), subject_of(self.time)
            found["time"], has_dates = read_time_column(column, subject)
            _refuse_gaps(column, np.isnan(found["time"]), subject, "Fill it in, or drop the row.")
            if len(found) and has_dates != self.has_dates:
                kind = "dates" if self.has_dates else "numbers"
                raise InputError(f"{subject} held {kind} in the fit. Give it {kind} here too.")
            if self.by is not None:
                column = labels_of_rows(table, position_of, self.by)
                found["series"] = match_levels(column, self.series_labels, subject_of(self.by))
        found["level"] = len(self.levels) + np.unique(found, return_inverse=True)[1]
        return found

    def terms(self, level: np.ndarray, rows: DesignMatrix, place: int) -> list[RandomTerm]:
        if level.dtype == INSTANT:
            return [self.root(level["level"], level["series"], level["time"], place)]
        return [self.root(level, self.series[level], self.times[level], place)]

    def root(self, level: RowLevels, series: np.ndarray, time: np.ndarray, place: int) -> Drift:
        """Of the covariance at these times."""
        stretch = np.searchsorted(self.series, [series, series + 1])
        unseen = Clusters(level=level, weight=np.ones(len(level)), size=0, grouping=place)
        rate = -np.log(self.correlation) / self.step
        return Drift.between(self.times, stretch, time, rate, unseen)


RandomEffect = Grouping | Relationship | Timeline


def with_random_terms(
    rows: DesignMatrix, effects: list[RandomEffect], levels: list[RowLevels]
) -> DesignMatrix:
    each = enumerate(zip(effects, levels, strict=True))
    terms = [term for at, (effect, level) in each for term in effect.terms(level, rows, at)]
    return replace(rows, random=tuple(terms))


def levels_of(rows: DesignMatrix, effects: list[RandomEffect]) -> list[RowLevels]:
    ends = np.cumsum([len(each.term_names) for each in effects], dtype=int)
    return [rows.random[end - 1].level for end in ends]


def subject_of(by: By) -> str:
    return f"the combination {name_of(by)!r}" if isinstance(by, tuple) else f"column {by!r}"


def labels_of_rows(table: Table, position_of: dict[Any, int], by: By) -> pd.Series:
    """Those of several columns are joined, as in "north/3". A gap in any of them is a gap."""
    if not isinstance(by, tuple):
        return table.column(position_of[by])
    joined, has_gap = np.full(table.shape[0], "", object), np.full(table.shape[0], False)
    for at, name in enumerate(by):
        codes, levels = read_levels(table.column(position_of[name]), subject_of(name))
        escaped = ["/" * bool(at) + x.replace("\\", "\\\\").replace("/", "\\/") for x in levels]
        joined += np.array([*escaped, ""], object)[np.nan_to_num(codes, nan=-1).astype(int)]
        has_gap |= np.isnan(codes)
    return pd.Series(joined, table.index).mask(has_gap)


def gaps_apart(column: pd.Series, prefix: str) -> pd.Series:
    is_gap = np.isnan(read_levels(column, "").codes)
    labels = [f"{prefix} gap {row}" for row in range(len(column))] if is_gap.any() else None
    return column if labels is None else column.astype(object).mask(is_gap, labels)


def individuals(table: Table, position: int | None) -> pd.Series:
    if position is not None:
        return table.column(position)
    if not table.has_index:
        raise InputError(
            "a kinship frame is matched with X's index, but only a pandas frame has one. Name a "
            "column with kit.Kinship(matrix, by=...), or give the matrix as an array."
        )
    return pd.Series(table.index.to_flat_index())


def match_levels(column: pd.Series, levels: list[Any], subject: str) -> RowLevels:
    """Rows of one new level get one new number."""
    codes, names = read_levels(column, subject)
    remedy = "Fill it in, with a new label if its level is not known, or drop the row."
    _refuse_gaps(column, np.isnan(codes), subject, remedy)
    number_of = {level_name(level): at for at, level in enumerate(levels)}
    numbers = [number_of.setdefault(name, len(number_of)) for name in names]
    return np.array(numbers, int)[codes.astype(int)]


def match_individuals(column: pd.Series, labels: list[Any], subject: str) -> RowLevels:
    """As `match_levels`, but as ids are matched: 7 may stand for 007."""
    ids = pd.Series(spelt_as(labels, column), column.index).mask(column.isna().to_numpy())
    return match_levels(ids, list(spelt_as([], labels)), subject)


def _refuse_gaps(column: pd.Series, is_gap: np.ndarray, subject: str, remedy: str) -> None:
    if is_gap.any():
        row = to_python(column.index[int(is_gap.argmax())])
        raise InputError(f"row {row!r} has no value in {subject}. {remedy}")
