"""The random effects that users ask for, settled at the training rows."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Bool, Float, Int

from kit._data.encoding import Encoding
from kit._data.groupings import (
    Grouping,
    RandomEffect,
    Relationship,
    RowLevels,
    Slope,
    Timeline,
    gaps_apart,
    individuals,
    labels_of_rows,
    match_individuals,
    match_levels,
    subject_of,
)
from kit._data.ids import spelt_as
from kit._data.lookalikes import Likeness
from kit._data.sampling import sd_factors
from kit._data.table import Table
from kit._data.times import read_time_column
from kit._data.values import has_text, level_name, read_levels, refuse_rows
from kit._errors import InputError, Option, by_door
from kit._model.problem import DesignMatrix
from kit._model.requests import By, Kinship, Random, RandomRequest, Serial
from kit._util.names import Label, is_label, listing, pluralise, to_python, warn
from kit._util.sharing import Same, made_once

MAX_INDIVIDUALS = 10_000  # its eigenvalues then take minutes
MAX_SERIAL_TIMES = 5_000  # in all series together; the results hold a number for each time and row
USUAL_CORRELATION = 0.8  # of a serial effect for which none was given or estimated
# Of the largest entry, and of the largest eigenvalue: a matrix from a text file has been rounded.
ASYMMETRY, ROUNDED = 1e-4, 1e-4
# Of the variance between individuals. Missing calls and KING's estimates stay well below this, and
# a matrix of distances is far above.
NEGATIVE_SHARE = 0.1


def settle_random(
    asked: tuple[RandomRequest, ...],
    table: Table,
    used: Bool[np.ndarray, " rows"],
    encoding: Encoding,
    rows: DesignMatrix,
    has_noise: bool,
    sampling_weights: Float[np.ndarray, " n"] | None,
) -> tuple[list[RandomEffect], list[RowLevels]]:
    """Any kinship comes first, and the grouping with the most coefficients last."""
    kinships = [each for each in asked if isinstance(each, Kinship)]
    found: list[tuple[RandomEffect, RowLevels]] = [
        _relationship(each, "kinship" + f" {at + 1}" * bool(at), table, used, encoding, rows)
        for at, each in enumerate(kinships)
    ]
    found += [
        _timeline(each, "serial" + f" {at + 1}" * bool(at), table, used)
        for at, each in enumerate(each for each in asked if isinstance(each, Serial))
    ]
    groupings = [
        _grouping(each, table, used, encoding, has_noise)
        for each in asked
        if isinstance(each, Random)
    ]
    if sampling_weights is not None:
        groupings = [
            (each._replace(sd_factors=sd_factors(level, sampling_weights)), level)
            for each, level in groupings
        ]
    found += sorted(groupings, key=lambda each: len(each[0].levels) * len(each[0].term_names))
    names = [name for effect, _ in found for name in effect.term_names]
    if len(set(names)) < len(names):
        raise InputError(f"two random effects have one name: {listing(names)}. Rename a column.")
    return [effect for effect, _ in found], [level for _, level in found]


def _grouping(
    asked: Random, table: Table, used: np.ndarray, encoding: Encoding, has_noise: bool
) -> tuple[Grouping, RowLevels]:
    takes_gaps = encoding.imputes and {*asked.columns} <= {*encoding.feature_columns}
    (levels, level), subject = _levels(asked.by, table, used, takes_gaps), subject_of(asked.by)
    if len(levels) < 2:
        raise InputError(
            f"{subject} has the same level in every row used, so it groups nothing. Leave it out "
            f"of {Option('random')}."
        )
    if has_noise and len(levels) == len(level):
        raise InputError(
            f"{subject} has another level in every row, so its effect cannot be told from the "
            f"noise. Group by something that rows share, or leave it out of {Option('random')}."
        )
    slopes = [_slope(name, encoding) for name in asked.slopes]
    return Grouping(asked.by, levels, slopes, takes_gaps), level


def _levels(
    by: By, table: Table, used: np.ndarray, takes_gaps: bool = False
) -> tuple[list[Label], RowLevels]:
    column, subject = labels_of_rows(table, table.position_of, by)[used], subject_of(by)
    column = gaps_apart(column, "training") if takes_gaps else column
    label_of = {level_name(value): _label(value) for value in column.unique()}
    levels = [label_of[name] for name in read_levels(column, subject).levels]
    if not has_text(levels):
        levels.sort()
    return levels, match_levels(column, levels, subject)


class Timing(NamedTuple):
    """Of the rows used."""

    series: Int[np.ndarray, " n"]  # numbered from 0
    times: Float[np.ndarray, " n"]
    step: float  # the median between a series' distinct times
    has_dates: bool
    series_labels: list[Label]

    @property
    def positions(self) -> Float[np.ndarray, " n"]:
        """In steps, so that rows of a series d apart have the correlation ρ ** d."""
        return (self.times - self.times.min()) / self.step

    @classmethod
    def of(cls, asked: Serial, table: Table, used: Bool[np.ndarray, " rows"]) -> "Timing":
        """Without a time, a row that is not used still takes up a step of its series."""
        table.locate("random", asked.columns)
        labels: list[Label] = []
        series = of_all = np.zeros(len(used), int)
        if asked.by is not None:
            labels, series = _levels(asked.by, table, used)
            column = labels_of_rows(table, table.position_of, asked.by)
            of_all = np.nan_to_num(read_levels(column, subject_of(asked.by)).codes, nan=-1)
        if asked.time is None:
            times, has_dates = pd.Series(of_all).groupby(of_all).cumcount().to_numpy(float), False
        else:
            column, subject = table.column(table.position_of[asked.time]), subject_of(asked.time)
            times, has_dates = read_time_column(column, subject)
            rule = f"{subject} must have a finite time"
            refuse_rows(used & np.isnan(times), times, table.index, rule, "Drop such rows.")
        series, times = series[: used.sum()], times[used]
        order = np.lexsort([times, series])
        steps = np.diff(times[order])[np.diff(series[order]) == 0]
        if not steps.any():
            raise InputError(
                f"{Option('random', asked)} needs a series with two different times, and the rows "
                "used have none. Name other columns, or leave it out."
            )
        return cls(series, times, float(np.median(steps[steps > 0])), has_dates, labels)


def _timeline(
    asked: Serial, name: str, table: Table, used: np.ndarray
) -> tuple[Timeline, RowLevels]:
    timing = Timing.of(asked, table, used)
    instants = np.rec.fromarrays([timing.series, timing.times])
    _, first, level = np.unique(instants, return_index=True, return_inverse=True)
    if len(first) > MAX_SERIAL_TIMES:
        raise InputError(
            f"{Option('random', asked)} takes at most {MAX_SERIAL_TIMES:,} different times in all "
            f"its series, and these rows have {len(first):,}. Round the times so that neighbours "
            f"share one, or name a column of periods in {Option('random')} instead."
        )
    shown = table.index if asked.time is None else table.column(table.position_of[asked.time]).array
    levels = list(map(_label, shown[used][first]))
    if asked.by is not None:
        own = zip(timing.series[first], levels, strict=True)
        levels = [f"{timing.series_labels[series]}/{time}" for series, time in own]
    effect = Timeline(
        name=name,
        time=asked.time,
        by=asked.by,
        levels=levels,
        series_labels=timing.series_labels,
        series=timing.series[first],
        times=timing.times[first],
        has_dates=timing.has_dates,
        step=timing.step,
        correlation=asked.correlation or USUAL_CORRELATION,
    )
    return effect, level


def _slope(name: Label, encoding: Encoding) -> Slope:
    if name in encoding.left_out:
        cause = "constant. Leave it out"
    elif name in encoding.categories:
        cause = (
            "a category. Give a number, such as 0 and 1, or group by a column that joins the two"
        )
    elif name not in (*encoding.feature_columns, *encoding.covariate_columns):
        cause = "neither a feature nor a covariate. Make it one, so that the slopes have a mean"
    else:
        (at,) = encoding.features_named(name)
        center = (encoding.means[at] - encoding.centers[at]) / encoding.spreads[at]
        return Slope(name, at, float(center))
    raise InputError(f"slopes names {name!r}, which is {cause}.")


def _relationship(
    asked: Kinship,
    name: str,
    table: Table,
    used: np.ndarray,
    encoding: Encoding,
    rows: DesignMatrix,
) -> tuple[Relationship, RowLevels]:
    labels, level, root = list(table.index[used]), np.arange(rows.size), None
    if asked.matrix is None:
        is_used = ~encoding.variables.is_curve[: len(rows.features)]
        table.locate("without", asked.without)
        for column in {*asked.without} & {*encoding.feature_columns}:
            is_used[encoding.features_named(column)] = False
        if not is_used.any():
            raise InputError(
                f"{Option('random', asked)} leaves no feature to build a kinship from. Name fewer."
            )
        if asked.clusters is not None:
            return _of_clusters(asked.clusters, name, rows, is_used)
        size = sum((values[is_used[chunk]] ** 2).sum() for chunk, values in rows.features.chunks())
        variances = is_used * rows.size / size
    else:
        matrix = KinshipMatrix.read(asked.matrix)
        if matrix.labels is not None:
            labels, level = matrix.labels, _matched(asked, matrix.labels, table, used)
        elif len(matrix.values) != len(used):
            raise InputError(
                f"the kinship matrix has shape {matrix.values.shape}, but X has {len(used):,} "
                "rows. Give one row and one column for each, in order, or a frame with labels."
            )
        else:
            matrix = matrix._replace(values=matrix.values[np.ix_(used, used)])
        among = used.tobytes() if asked.is_by_position else None
        root = made_once("root", lambda: (Same(asked.matrix), among), matrix.root)
        if not (size := (root**2).sum(0)[level].mean()) > 0:
            raise InputError("the kinship matrix is 0 for every row used. Check its diagonal.")
        variances = np.full(len(root), 1 / size)
    is_labelled = root is not None and not asked.is_by_position
    effect = Relationship(name, asked.by, list(map(_label, labels)), is_labelled, root, variances)
    return effect, level


def _of_clusters(
    correlation: float, name: str, rows: DesignMatrix, is_used: np.ndarray
) -> tuple[Relationship, RowLevels]:
    asked = Option("random", Kinship(clusters=correlation))
    if rows.size > MAX_INDIVIDUALS:
        raise InputError(
            f"{asked} takes at most {MAX_INDIVIDUALS:,} rows. Name a column of groups instead."
        )
    likeness = Likeness(rows.features, is_used)
    cluster = likeness.clusters(correlation)
    if not 1 < (count := int(cluster.max()) + 1) < rows.size:
        raise InputError(
            f"{asked} puts {rows.size:,} rows into {pluralise(count, 'cluster')}, so it groups "
            "nothing. Give another correlation, or leave it out."
        )
    centres, levels = likeness.centres(cluster, correlation), list[Label](range(count))
    return Relationship(name, None, levels, False, np.eye(count), np.ones(count), centres), cluster


def _matched(asked: Kinship, labels: list[Any], table: Table, used: np.ndarray) -> RowLevels:
    column = individuals(table, None if asked.by is None else table.position_of[asked.by])[used]
    index = by_door(python="X's index", command="the samples' ids")
    where = index if asked.by is None else f"column {asked.by!r}"
    level = match_individuals(column, labels, where)
    if (is_absent := level >= len(labels)).any():
        raise InputError(
            f"the labels of the kinship matrix do not match {where}: it lacks "
            f"{listing(list(column[is_absent].unique()))}, and has {listing(labels)}. Name the "
            f"column that holds its labels with {by_door(python='by=', command='--id')}, or drop "
            "the rows that it lacks."
        )
    return level


def _label(value: Any) -> Label:
    """As it came, if a file can hold that. One gap makes floats of whole numbers."""
    value = to_python(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if is_label(value) else level_name(value)


class KinshipMatrix(NamedTuple):
    values: Float[np.ndarray, "m m"]
    labels: list[Any] | None  # if it is a frame

    @classmethod
    def read(cls, given: Any) -> "KinshipMatrix":
        shape = np.shape(given) if hasattr(given, "shape") else _numbers(given).shape
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            remedy = "Give it a row and a column for each individual."
            if len(shape) == 2 and shape[1] == shape[0] + 1:
                remedy = "If its first column holds the labels, read it with index_col=0."
            raise InputError(f"a kinship matrix must be square, but it has shape {shape}. {remedy}")
        if shape[0] > MAX_INDIVIDUALS:
            raise InputError(
                f"a kinship matrix takes at most {MAX_INDIVIDUALS:,} individuals, and this has "
                f"{shape[0]:,}. Keep only those that you fit or predict."
            )
        labels, order = None, slice(None)
        if isinstance(given, pd.DataFrame):
            labels, order = list(given.index), _column_order(given)
        elif hasattr(given, "columns"):  # a frame with no index, such as Polars'
            labels = list(given.columns)
        matrix = cls(_numbers(given)[:, order], labels)
        matrix._check_entries()
        return matrix

    def _place(self, row: int, column: int) -> str:
        labels = self.labels or range(len(self.values))
        return f"({listing([labels[row], labels[column]])})"

    def _check_entries(self) -> None:
        values = self.values
        if not np.isfinite(values).all():
            raise InputError(
                "the kinship matrix has missing or infinite values; the first is at "
                f"{self._place(*np.argwhere(~np.isfinite(values))[0])}. Fill in both triangles, "
                "with 0 for those who are unrelated."
            )
        i, j = np.unravel_index(np.abs(values - values.T).argmax(), values.shape)
        if abs(values[i, j] - values[j, i]) > ASYMMETRY * np.abs(values).max():
            raise InputError(
                f"the kinship matrix is not symmetric: it is {values[i, j]:g} at "
                f"{self._place(int(i), int(j))}, and {values[j, i]:g} at "
                f"{self._place(int(j), int(i))}. Fill in both triangles, and put its rows and its "
                "columns in the same order."
            )

    def root(self) -> Float[np.ndarray, "rank m"]:
        """With rootᵀ root = the nearest covariance to the matrix: negative eigenvalues become 0."""
        eigenvalues, vectors = np.linalg.eigh((self.values + self.values.T) / 2)
        # What all individuals share passes to the intercept, so only the rest counts.
        between = eigenvalues * len(vectors) * vectors.var(axis=0)
        negative, positive = -between.clip(max=0).sum(), between.clip(min=0).sum()
        is_rounding = eigenvalues[0] >= -ROUNDED * eigenvalues[-1]
        if eigenvalues[-1] <= 0 or (not is_rounding and negative > NEGATIVE_SHARE * positive):
            raise InputError(
                "the kinship matrix is not positive semidefinite: its eigenvalues run from "
                f"{eigenvalues[0]:.3g} to {eigenvalues[-1]:.3g}, so it is far from a covariance. "
                "Give similarities, not distances, with their diagonal, as from plink --make-rel."
            )
        if not is_rounding:
            warn(
                f"Set the negative eigenvalues of the kinship matrix to zero (the least is "
                f"{eigenvalues[0]:.3g}, and the greatest of all {eigenvalues[-1]:.3g}). An "
                "estimate from incomplete calls, or pair by pair, often has some."
            )
        kept = eigenvalues > 1e-10 * eigenvalues[-1]
        return np.ascontiguousarray((vectors[:, kept] * np.sqrt(eigenvalues[kept])).T)


def _numbers(given: Any) -> np.ndarray:
    try:
        return np.asarray(given.toarray() if scipy.sparse.issparse(given) else given, float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"a kinship matrix must be an array or a frame of numbers ({error!s:.100}). For an "
            f"intercept for each level of a column, name the column in {Option('random')}."
        ) from error


def _column_order(frame: pd.DataFrame) -> Any:
    """Labels match as text, since a CSV file gives numbers down the side and text along the top."""
    across = list(spelt_as([], frame.columns))
    down = list(spelt_as(across, frame.index))
    if repeated := [name for name, count in Counter(down).items() if count > 1]:
        raise InputError(
            f"the kinship matrix has {listing(repeated)} more than once. Give each individual "
            "one row and one column."
        )
    place_of = {name: at for at, name in enumerate(across)}
    if absent := [name for name in down if name not in place_of]:
        raise InputError(
            f"the labels of the kinship matrix do not match: its rows have {listing(absent)}, but "
            f"its columns are {listing(across)}. Give both the same labels"
            + by_door(python=", as with matrix.index = matrix.columns.", command=".")
        )
    return [place_of[name] for name in down]
