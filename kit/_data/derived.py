"""Columns that an argument may name though the table lacks them, since they follow from it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._data.genotypes import SAMPLE
from kit._data.table import Table
from kit._data.values import gap_marks, is_blank
from kit._util.names import Label

SEX = "sex"
_GAP_NAME = re.compile(r"missing\((.*)\)", re.DOTALL)
_X_CHROMOSOME = ("x", "23", "chrx", "chr23")


def gap_name(label: Label) -> str:
    """Of the column that is 1 where this one has a gap, and 0 elsewhere."""
    return f"missing({label})"


def gap_source(name: Any, labels: Iterable[Any]) -> Label | None:
    """The label whose gaps this name stands for, if any."""
    if not (isinstance(name, str) and (found := _GAP_NAME.fullmatch(name))):
        return None
    return next((label for label in labels if str(label) == found[1]), None)


def with_derived(
    table: Table, names: Iterable[Any], position_of: Mapping[Any, int] | None = None
) -> Table:
    """With those of these columns that it lacks and that follow from it, after its own.

    `position_of` gives the table's columns other names, as when an array stands for a frame.
    """
    added: dict[str, np.ndarray] = {}
    for name in names:
        position_of = table.position_of if position_of is None else position_of
        if not isinstance(name, str) or name in position_of:
            continue
        if (source := gap_source(name, position_of)) is not None:
            added[name] = gaps_in(table, position_of[source])
        elif name == SEX and table.samples is not None and table.samples[SEX].notna().any():
            # A level of its own, so that no sample is lost for want of it.
            added[name] = table.samples[SEX].fillna("unknown").to_numpy(object)
        elif name == SAMPLE and table.samples is not None:
            added[name] = table.index.to_numpy(object)
    return _Extended(table, pd.DataFrame(added, table.index)) if added else table


def has_x_and_both_sexes(table: Table) -> bool:
    """Whether some markers are on X, and a column `sex`, without gaps, tells males from females.

    The calls on X differ between the sexes, so they would take up any effect of sex.
    """
    if table.markers is None:
        return False
    if not any(str(each).lower() in _X_CHROMOSOME for each in table.markers["chromosome"].unique()):
        return False
    table = with_derived(table, [SEX])
    if (at := table.position_of.get(SEX)) is None or gaps_in(table, at).any():
        return False
    return len(set(table.column(at)) - {"unknown"}) > 1


def gaps_in(table: Table, position: int) -> Float[np.ndarray, " n"]:
    if table.numeric[position]:
        return 1.0 * ~np.isfinite(table.block(np.array([position]))[0])
    column = table.column(position).astype(object)
    is_gap = (
        column.isna()
        | column.isin([np.inf, -np.inf, *gap_marks(column.unique())])
        | column.map(is_blank)
    )
    return is_gap.to_numpy(float)


class _Extended(Table):
    """A table, which is not copied, and then a few more columns."""

    def __init__(self, own: Table, added: pd.DataFrame) -> None:
        super().__init__(own.data)
        self._own, self._added = own, added
        self.shape = own.shape[0], own.shape[1] + added.shape[1]
        self.labels, self.derived = [*own.labels, *added], (*own.derived, *added)
        self.numeric = np.append(own.numeric, [each.kind == "f" for each in added.dtypes])
        self.is_frame, self.has_index, self.index = own.is_frame, own.has_index, own.index
        self.gaps, self.markers, self.samples = own.gaps, own.markers, own.samples

    @property
    def is_compact(self) -> bool:
        return self._own.is_compact

    def of_rows(self, rows: slice | np.ndarray) -> Table:
        return _Extended(self._own.of_rows(rows), self._added.iloc[rows])

    def in_row_order(self, argument: str, value: Any) -> Any:
        return self._own.in_row_order(argument, value)

    def rows_with(self, y: Any) -> np.ndarray:
        return self._own.rows_with(y)

    def block(self, positions: np.ndarray) -> np.ndarray:
        if (is_own := positions < (width := self._own.shape[1])).all():
            return self._own.block(positions)
        block = np.empty((len(positions), self.shape[0]))
        if is_own.any():
            block[is_own] = self._own.block(positions[is_own])
        block[~is_own] = self._added.iloc[:, positions[~is_own] - width].to_numpy(float).T
        return block

    def column(self, position: int) -> pd.Series:
        if position < (width := self._own.shape[1]):
            return self._own.column(position)
        return self._added.iloc[:, position - width]
