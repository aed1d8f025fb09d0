"""Chosen columns of a table as numbers, read a block at a time so that nothing is held twice."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._data.genotypes import DOSAGE_STEPS, hard_calls
from kit._data.table import Table
from kit._model.compiled.layout import FINE_CODES, MISSING
from kit._model.features import Coding, Features, Uncoded
from kit._model.packed import PackedCodes
from kit._util.arrays import PADDING
from kit._util.moments import ColumnSummary, summarise, summarise_counts
from kit._util.names import Label, listing, pluralise, to_python

_BLOCK_VALUES = 2**18  # 2 MB, which stays in the cache through several passes
WHOLE = -1  # in place of a level, for a column that is not an indicator
COMPACT_VALUES = 2**22  # fewer take so little room that decoding them is not worth its time
UNCODED_SHARE = 1 / 8  # of the columns, which then take as much room as all the codes
Blocks = Callable[[], Iterator[tuple[slice, np.ndarray]]]
CurvesByLine = dict[int, Callable[[np.ndarray], np.ndarray]]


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

    def of_rows(self, rows: slice | np.ndarray) -> "Columns":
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

    def blocks(
        self, rows: np.ndarray | None = None, whole_categories: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of columns, each as a new (k, n) array, with only the rows of a mask."""
        n = self.table.shape[0]
        step = max(_BLOCK_VALUES // max(n, 1), 1)
        is_converted = np.isin(self.positions, list(self.converted))
        rows = None if rows is None or rows.all() else rows
        starts = np.arange(0, len(self), step)
        if whole_categories:
            firsts = np.flatnonzero(np.diff(self.positions, prepend=-1))
            starts = np.unique(firsts[firsts.searchsorted(starts, "right") - 1])
        for run in starmap(slice, pairwise([*starts.tolist(), len(self)])):
            block = self._read(self.positions[run], self.levels[run], is_converted[run])
            yield run, block if rows is None else block.compress(rows, axis=1)

    def summaries(self, rows: np.ndarray) -> Iterator[ColumnSummary]:
        """Of each of the `blocks`."""
        calls = hard_calls(self.table.data) if is_large(len(self), rows.sum()) else None
        for run, block in self.blocks(rows):
            are_calls = calls is not None and self.positions[run].max() < len(calls.markers)
            yield summarise_counts(block) if are_calls else summarise(block)

    def each(self, rows: np.ndarray | None) -> Iterator[Float[np.ndarray, " n"]]:
        return (values for _, block in self.blocks(rows) for values in block)

    def _read(self, positions: np.ndarray, levels: np.ndarray, converted: np.ndarray) -> np.ndarray:
        if not converted.any():
            return self.table.block(positions)
        block = np.empty((len(positions), self.table.shape[0]))
        if not converted.all():
            block[~converted] = self.table.block(positions[~converted])
        for k in np.flatnonzero(converted):
            values = self.converted[positions[k]]
            if levels[k] != WHOLE:
                values = np.where(np.isfinite(values), values == levels[k], values)
            block[k] = values
        return block


class Gaps(NamedTuple):
    """The values that are missing or infinite."""

    rows: Bool[np.ndarray, " n"]  # which rows have any
    in_columns: dict[Label, int]  # how many, for each that has any
    in_vectors: dict[str, int]

    @classmethod
    def find(cls, columns: Columns, vectors: dict[str, np.ndarray], among: np.ndarray) -> "Gaps":
        """In the rows of a mask. The vectors are keyed by what messages call them."""
        rows, counts, in_vectors = np.zeros(len(among), bool), np.zeros(len(columns), int), {}
        for run, block in columns.blocks(among):
            if (is_gap := ~np.isfinite(block)).any():
                rows[among] |= is_gap.any(axis=0)
                counts[run] = is_gap.sum(axis=1)
        for subject, values in vectors.items():
            if (is_gap := ~np.isfinite(values) & among).any():
                rows |= is_gap
                in_vectors[subject] = int(is_gap.sum())
        in_columns = zip(columns.take(counts > 0).labels, counts[counts > 0].tolist(), strict=True)
        return cls(rows, dict(in_columns), in_vectors)

    @property
    def places(self) -> str:
        labels = list(self.in_columns)
        columns = [f"column{'s' * (len(labels) > 1)} {listing(labels)}"] if labels else []
        return " and ".join([*columns, *self.in_vectors])

    def describe(self, table: Table) -> str:
        total = sum(self.in_columns.values()) + sum(self.in_vectors.values())
        first = to_python(table.index[int(self.rows.argmax())])
        return (
            f"found {pluralise(total, 'missing or infinite value')} ({table.gaps}) in "
            f"{self.places}; the first is in row {first!r}."
        )


def is_large(d: int, n: int) -> bool:
    return d * n >= COMPACT_VALUES


def standardised(
    blocks: Blocks, shape: tuple[int, int], coding: Coding, curves: CurvesByLine
) -> Features:
    """A large table of mostly small whole numbers is kept at one byte a value, or at two bits if
    those count an allele.

    `curves` gives, for some columns, a function of each that takes the place of those after it.
    """
    if is_large(*shape):
        compact = _compact(blocks, shape, coding, curves)
        if compact is not None:
            return compact
    features, values = Features.blank(*shape)
    for run, block in blocks():
        values[run] = scaled(block, coding, run)
    for at, function in curves.items():
        own = function(values[at])
        values[at + 1 : at + 1 + len(own)] = own
    return features


def scaled(block: np.ndarray, coding: Coding, index: slice | np.ndarray) -> np.ndarray:
    """It may write to the block."""
    present = np.isfinite(block)
    if not present.all():
        block = np.where(present, block, coding.fill[index, None])
    block -= coding.center[index, None]
    block /= coding.spread[index, None]
    return block


def _compact(
    blocks: Blocks, shape: tuple[int, int], coding: Coding, curves: CurvesByLine
) -> Features | None:
    """None if too many columns have a value that does not fit in a byte."""
    center, spread, fill = (np.empty(shape[0]) for _ in range(3))
    own, uncoded = Coding(center=center, spread=spread, fill=fill), dict[int, np.ndarray]()

    def runs() -> Iterator[np.ndarray]:
        """Of codes. It fills in their coding, and ends early if too many columns have none."""
        center[:], spread[:], fill[:] = coding.center, coding.spread, coding.fill
        for run, block in blocks():
            whole, fits = _as_bytes(block)
            others = np.flatnonzero(~fits)
            whole[others], fits = _as_bytes(block[others] * FINE_CODES)
            for each in (center, spread, fill):
                each[run.start + others[fits]] *= FINE_CODES
            others = others[~fits]
            whole[others], fits = _dosages_as_bytes(block[others])
            for each, origin in ((center, 1), (spread, 0), (fill, 1)):
                each[run.start + others[fits]] -= origin
                each[run.start + others[fits]] *= DOSAGE_STEPS
            others = others[~fits]
            whole[others], index = 0, run.start + others
            uncoded.update(zip(index.tolist(), scaled(block[others], coding, index), strict=True))
            if len(uncoded) > UNCODED_SHARE * shape[0]:
                return
            yield whole

    if (packed := PackedCodes.of(runs(), *shape)) is not None:
        return with_uncoded(Features.of(packed, own), uncoded, curves)
    (features, codes), done = Features.blank(*shape, own), 0
    for whole in runs():
        codes[done : (done := done + len(whole))] = whole
    return with_uncoded(features, uncoded, curves)


def with_uncoded(
    features: Features, uncoded: dict[int, np.ndarray], curves: CurvesByLine
) -> Features | None:
    """With these standardised columns and the curves, or None if they are too many. It overwrites
    their coding."""
    most, coding = UNCODED_SHARE * len(features), features.storage[1]
    for at, function in curves.items():
        if len(uncoded) <= most:
            uncoded |= enumerate(function(uncoded[at] if at in uncoded else features[at]), at + 1)
    if len(uncoded) > most:
        return None
    if not uncoded or coding is None:
        return features
    place, index = np.full(len(features), PADDING), np.array(list(uncoded))
    place[index], coding.center[index], coding.spread[index] = np.arange(len(index)), 0.0, 1.0
    return features.with_uncoded(Uncoded(place=place, values=np.array(list(uncoded.values()))))


def _as_bytes(block: Float[np.ndarray, "k n"]) -> tuple[np.ndarray, Bool[np.ndarray, " k"]]:
    """The codes, and whether they hold each column."""
    # Whatever a gap or too large a value is cast to, it no longer equals the value.
    with np.errstate(invalid="ignore"):
        whole = block.astype(np.int8)
    is_gap = ~np.isfinite(block)
    fits = (((whole == block) & (whole != MISSING)) | is_gap).all(axis=1)
    whole[is_gap] = MISSING
    return whole, fits


def _dosages_as_bytes(block: Float[np.ndarray, "k n"]) -> tuple[np.ndarray, Bool[np.ndarray, " k"]]:
    """As `_as_bytes`, in steps from one copy. No measurement falls exactly on a step between two
    whole numbers, so one such value shows a column of `Genotypes`. Its filled gaps are rounded."""
    steps = np.rint(block * DOSAGE_STEPS)
    whole, fits = _as_bytes(steps - DOSAGE_STEPS)
    return whole, fits & ((steps / DOSAGE_STEPS == block) & (block != np.rint(block))).any(axis=1)
