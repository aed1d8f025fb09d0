"""The random effects that users ask for, settled at the training rows."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from kit._data.encoding import Encoding
from kit._data.groupings import (
    Grouping,
    Levels,
    RandomEffect,
    Relationship,
    Slope,
    individuals,
    match_levels,
)
from kit._data.kinship import KinshipMatrix
from kit._data.table import Table
from kit._data.values import has_text, level_name, read_levels
from kit._errors import InputError, Option, by_door
from kit._model.problem import DesignMatrix
from kit._model.requests import Kinship, Random, parse_random  # noqa: F401  (SHIM)
from kit._util.names import Label, is_label, listing, to_python


def settle_random(
    asked: tuple[Random | Kinship, ...],
    table: Table,
    used: Bool[np.ndarray, " rows"],
    encoding: Encoding,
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
    asked: Random, table: Table, used: np.ndarray, encoding: Encoding, has_noise: bool
) -> tuple[Grouping, Levels]:
    column, subject = table.column(table.position_of[asked.by])[used], f"column {asked.by!r}"
    names = read_levels(column, subject).levels
    label_of = {level_name(value): _label(value) for value in column.unique()}
    levels = [label_of[name] for name in names]
    if not has_text(levels):
        levels.sort()
    if len(levels) < 2:
        raise InputError(
            f"{subject} has the same level in every row used, so it groups nothing. Leave it out "
            f"of {Option('random')}."
        )
    if has_noise and len(levels) == len(column):
        raise InputError(
            f"{subject} has another level in every row, so its effect cannot be told from the "
            f"noise. Group by something that rows share, or leave it out of {Option('random')}."
        )
    slopes = [_slope(name, encoding) for name in asked.slopes]
    return Grouping(asked.by, levels, slopes), match_levels(column, levels, subject)


def _slope(name: Label, encoding: Encoding) -> Slope:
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
    encoding: Encoding,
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
            raise InputError("the kinship matrix is 0 for every row used. Check its diagonal.")
        variances = np.full(len(root), 1 / size)
    is_labelled = root is not None and not asked.is_by_position
    effect = Relationship(name, asked.by, list(map(_label, labels)), is_labelled, root, variances)
    return effect, level


def _matched(asked: Kinship, labels: list[Any], table: Table, used: np.ndarray) -> Levels:
    column = individuals(table, None if asked.by is None else table.position_of[asked.by])[used]
    where = "X's index" if asked.by is None else f"column {asked.by!r}"
    level = match_levels(column, labels, where)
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
