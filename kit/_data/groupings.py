"""The levels of the random effects: settled in training, and matched in new rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from kit._data.kinship import KinshipMatrix
from kit._data.names import Label, is_label, listing, pluralise, to_python, warn
from kit._data.random import Kinship, Random
from kit._data.table import Table
from kit._data.values import level_name, read_groups
from kit._errors import InputError
from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._model.random_effects import Clusters, RandomTerm, Relatives
from kit._model.terms import Terms

if TYPE_CHECKING:
    from kit._data.encoding import Encoding

Levels = Int[np.ndarray, " n"]  # each row's place among an effect's levels, or past them if new


class Slope(NamedTuple):
    name: Label
    column: int  # as `Terms` numbers it
    center: float  # of that column, which is not centred under standardize=False


class Grouping(NamedTuple):
    by: Label
    levels: list[Label]
    slopes: list[Slope]

    @property
    def name(self) -> Label:
        return self.by

    @property
    def term_names(self) -> list[str]:
        return [str(self.by), *(f"{slope.name} | {self.by}" for slope in self.slopes)]

    def match(self, table: Table, position: int | None) -> Levels:
        assert position is not None
        return _match(table.column(position), self.levels, f"column {self.by!r}")

    def terms(self, level: Levels, rows: DesignMatrix, place: int) -> list[RandomTerm]:
        columns = rows.columns(Terms.mains([slope.column for slope in self.slopes]))
        slopes = (x - slope.center for x, slope in zip(columns, self.slopes, strict=True))
        return [
            Clusters(level=level, weight=weight, size=len(self.levels), grouping=place)
            for weight in (np.ones(len(level)), *slopes)
        ]


class Relationship(NamedTuple):
    name: str
    by: Label | None
    levels: list[Label]  # the individuals: those of a frame, or else the rows
    is_labelled: bool  # so that new rows can be matched with them
    root: Float[np.ndarray, "rank levels"] | None  # None if it is built from the features
    variances: Float[np.ndarray, " rank"]  # which give the training rows a mean diagonal of 1

    @property
    def term_names(self) -> list[str]:
        return [self.name]

    def match(self, table: Table, position: int | None) -> Levels:
        found = len(self.levels) + np.arange(table.shape[0])
        if self.is_labelled:
            found = _match(_individuals(table, position), self.levels, "the individuals' labels")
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

    def terms(self, level: Levels, rows: DesignMatrix, place: int) -> list[RandomTerm]:
        is_known, columns = np.full(len(level), True), rows.features
        if self.root is not None:
            is_known = level < len(self.levels)
            columns = Features.of(self.root[:, level * is_known] * is_known)
        unseen = Clusters(level=level, weight=1.0 * ~is_known, size=0, grouping=place)
        return [Relatives(columns=columns, variances=self.variances, unseen=unseen)]


RandomEffect = Grouping | Relationship


def with_random_terms(
    rows: DesignMatrix, effects: list[RandomEffect], levels: list[Levels]
) -> DesignMatrix:
    each = enumerate(zip(effects, levels, strict=True))
    terms = [term for at, (effect, level) in each for term in effect.terms(level, rows, at)]
    return replace(rows, random=tuple(terms))


def levels_of(rows: DesignMatrix, effects: list[RandomEffect]) -> list[Levels]:
    ends = np.cumsum([len(each.term_names) for each in effects], dtype=int)
    return [rows.random[end - 1].level for end in ends]


def grouping_codes(table: Table, asked: list[Random | Kinship]) -> dict[str, np.ndarray]:
    """NaN where a row has no level, by what messages call each grouping column."""
    columns = {f"column {each.by!r}": _position(table, each.by) for each in asked}
    return {
        subject: read_groups(table.column(position), subject).codes
        for subject, position in columns.items()
        if position is not None
    }


def settle_random(
    asked: list[Random | Kinship],
    table: Table,
    used: Bool[np.ndarray, " rows"],
    encoding: "Encoding",
    rows: DesignMatrix,
    has_noise: bool,
) -> tuple[list[RandomEffect], list[Levels]]:
    """Any kinship comes first, and the grouping with the most coefficients last."""
    kinships = [each for each in asked if isinstance(each, Kinship)]
    found: list[tuple[RandomEffect, Levels]] = [
        _relationship(each, "kinship" + f" {at + 1}" * bool(at), table, used, encoding, rows)
        for at, each in enumerate(kinships)
    ]
    groupings = [
        _grouping(each, table, used, encoding, has_noise)
        for each in asked
        if isinstance(each, Random)
    ]
    found += sorted(groupings, key=lambda each: len(each[0].levels) * len(each[0].term_names))
    names = [name for effect, _ in found for name in effect.term_names]
    if len(set(names)) < len(names):
        raise InputError(f"two random effects have one name: {listing(names)}. Rename a column.")
    return [effect for effect, _ in found], [level for _, level in found]


def _grouping(
    asked: Random, table: Table, used: np.ndarray, encoding: "Encoding", has_noise: bool
) -> tuple[Grouping, Levels]:
    column, subject = table.column(table.position_of[asked.by])[used], f"column {asked.by!r}"
    names = read_groups(column, subject).levels
    label_of = {level_name(value): _label(value) for value in column.unique()}
    levels = [label_of[name] for name in names]
    if not any(isinstance(each, str) for each in levels):
        levels.sort()
    if len(levels) < 2:
        raise InputError(
            f"{subject} has the same level in every row used, so it groups nothing. Leave it out "
            "of random=."
        )
    if has_noise and len(levels) == len(column):
        raise InputError(
            f"{subject} has another level in every row, so its effect cannot be told from the "
            "noise. Group by something that rows share, or leave it out of random=."
        )
    slopes = [_slope(name, encoding) for name in asked.slopes]
    return Grouping(asked.by, levels, slopes), _match(column, levels, subject)


def _slope(name: Label, encoding: "Encoding") -> Slope:
    if name in encoding.left_out:
        raise InputError(f"slopes names {name!r}, which is constant. Leave it out.")
    if name not in (*encoding.feature_columns, *encoding.covariate_columns):
        raise InputError(
            f"slopes names {name!r}, which is neither a feature nor a covariate. Make it one, so "
            "that the levels' slopes have a mean to vary around."
        )
    if name in encoding.categories:
        raise InputError(
            f"slopes names {name!r}, which is a category. Give a number, such as 0 and 1, or group "
            "by a new column that joins the two."
        )
    (at,) = encoding.features_named(name)
    return Slope(
        name, at, float((encoding.means[at] - encoding.centers[at]) / encoding.spreads[at])
    )


def _relationship(
    asked: Kinship,
    name: str,
    table: Table,
    used: np.ndarray,
    encoding: "Encoding",
    rows: DesignMatrix,
) -> tuple[Relationship, Levels]:
    labels, level, root = list(table.index[used]), np.arange(rows.size), None
    if asked.matrix is None:
        is_used = ~encoding.variables.is_curve[: len(rows.features)]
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
        root = matrix.root()
        if not (size := (root**2).sum(0)[level].mean()) > 0:
            raise InputError("the kinship matrix is 0 for every row of X. Check its diagonal.")
        variances = np.full(len(root), 1 / size)
    is_labelled = root is not None and not asked.is_by_position
    effect = Relationship(name, asked.by, list(map(_label, labels)), is_labelled, root, variances)
    return effect, level


def _matched(asked: Kinship, labels: list[Any], table: Table, used: np.ndarray) -> Levels:
    individuals = _individuals(table, _position(table, asked.by))[used]
    where = "X's index" if asked.by is None else f"column {asked.by!r}"
    level = _match(individuals, labels, where)
    if (is_absent := level >= len(labels)).any():
        raise InputError(
            f"the labels of the kinship matrix do not match {where}: it lacks "
            f"{listing(list(individuals[is_absent].unique()))}, and has {listing(labels)}. Name "
            "the column that holds its labels with by=, or drop the rows that it lacks."
        )
    return level


def _position(table: Table, by: Label | None) -> int | None:
    return None if by is None else int(table.locate("random", [by])[0])


def _individuals(table: Table, position: int | None) -> pd.Series:
    if position is not None:
        return table.column(position)
    if not table.has_index:
        raise InputError(
            "a kinship frame is matched with X's index, but only a pandas frame has one. Name a "
            "column with kit.Kinship(matrix, by=...), or give the matrix as an array."
        )
    return pd.Series(table.index.to_flat_index())


def _match(column: pd.Series, levels: list[Any], subject: str) -> Levels:
    """Rows of one new level get one new number."""
    codes, names = read_groups(column, subject)
    if np.isnan(codes).any():
        raise InputError(
            f"row {to_python(column.index[np.isnan(codes).argmax()])!r} has no value in {subject}. "
            "Fill it in, with a new label if its level is not known, or drop the row."
        )
    number_of = {level_name(level): at for at, level in enumerate(levels)}
    numbers = [number_of.setdefault(name, len(number_of)) for name in names]
    return np.array(numbers, int)[codes.astype(int)]


def _label(value: Any) -> Label:
    """As it came, if a file can hold that. One gap makes floats of whole numbers."""
    value = to_python(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if is_label(value) else level_name(value)
