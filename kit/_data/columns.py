"""Chosen columns of a table as numbers, read a block at a time so that nothing is held twice."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from kit._data.table import Table

_BLOCK_VALUES = 2**18  # 2 MB, which stays in the cache through several passes
WHOLE = -1  # in place of a level, for a column that is not an indicator


@dataclass(frozen=True)
class Columns:
    """Column k is the table's column `positions[k]`, or the indicator of its level `levels[k]`."""

    table: Table
    positions: Int[np.ndarray, " k"]
    levels: Int[np.ndarray, " k"]
    # By position: the numbers or level codes of the columns that the table cannot read in blocks.
    converted: dict[int, Float[np.ndarray, " n"]]

    @classmethod
    def of(cls, table: Table, positions: np.ndarray, converted: dict[int, np.ndarray]) -> "Columns":
        return cls(table, positions, np.full(len(positions), WHOLE), converted)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def labels(self) -> list[Any]:
        """The label of each column's source in the table."""
        labels = self.table.labels
        return [labels[position] for position in self.positions.tolist()]

    def take(self, index: Any) -> "Columns":
        return replace(self, positions=self.positions[index], levels=self.levels[index])

    def of_rows(self, rows: slice) -> "Columns":
        converted = {position: values[rows] for position, values in self.converted.items()}
        return replace(self, table=self.table.of_rows(rows), converted=converted)

    def expand(self, indicated: dict[int, range]) -> "Columns":
        """With each category, given by position, as an indicator for each of these levels."""
        widths, first = np.ones(self.table.shape[1], int), np.full(self.table.shape[1], WHOLE)
        widths[list(indicated)] = list(map(len, indicated.values()))
        first[list(indicated)] = [levels.start for levels in indicated.values()]
        widths, first = widths[self.positions], first[self.positions]
        levels = np.arange(widths.sum()) - np.repeat(widths.cumsum() - widths - first, widths)
        return replace(self, positions=np.repeat(self.positions, widths), levels=levels)

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of columns, each as a new (k, n) array, with only the rows of a mask."""
        n = self.table.shape[0]
        step = max(_BLOCK_VALUES // max(n, 1), 1)
        is_converted = np.isin(self.positions, list(self.converted))
        every_row = rows is None or rows.all()
        for start in range(0, len(self), step):
            run = slice(start, start + step)
            block = self._read(self.positions[run], self.levels[run], is_converted[run])
            yield run, block if every_row else np.ascontiguousarray(block[:, rows])

    def _read(self, positions: np.ndarray, levels: np.ndarray, converted: np.ndarray) -> np.ndarray:
        if not converted.any():
            return self.table.block(positions)
        block = np.empty((len(positions), self.table.shape[0]))
        if not converted.all():
            block[~converted] = self.table.block(positions[~converted])
        for k in np.flatnonzero(converted):
            values = self.converted[positions[k]]
            if levels[k] != WHOLE:
                values = np.where(np.isnan(values), np.nan, values == levels[k])
            block[k] = values
        return block
