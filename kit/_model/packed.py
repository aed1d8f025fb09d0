"""Codes at two bits each, for columns that count an allele."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, UInt8

from kit._model.compiled.layout import FINE_CODES, MISSING, NO_CALL, PER_BYTE, column_type
from kit._util.arrays import PADDING, Array, chunks, namespace, padded
from kit._util.pytree import pytree

ALIGNMENT = 64  # bytes. On a CPU, JAX reads such an array in place, and would copy any other
MOST_FILLED = 1 / 4  # of the codes; with more, a byte for each is quicker and little larger
_NO_CODES = np.zeros(0, np.int8)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    aligned = buffer[-buffer.ctypes.data % ALIGNMENT :][: len(buffer) - ALIGNMENT]
    return aligned.view(dtype).reshape(shape)


def packed_width(samples: int) -> int:
    return -(-samples // PER_BYTE)


def pack(counts: Int8[np.ndarray, "k n"]) -> UInt8[np.ndarray, "k bytes"]:
    """A negative count is a missing call."""
    k, n = counts.shape
    calls = np.zeros((k, PER_BYTE * packed_width(n)), np.uint8)
    np.minimum(counts.view(np.uint8), NO_CALL, out=calls[:, :n])
    fours = calls.view("<u4")
    fours |= fours >> 6
    return (fours | fours >> 12).astype(np.uint8)


@pytree
class Filled:
    """In some columns a call counts `FINE_CODES`, and each gap has a code of its own."""

    starts: Int[Array, " d"]  # of each column's gaps among `codes`, or `PADDING` for the others
    codes: Int8[Array, " gaps"]  # in the order of the samples


@pytree
class PackedCodes:
    """It stands for a (d, n) array of bytes: some markers and samples of calls that it may share,
    as with the genotypes that they were read into."""

    calls: UInt8[Array, "all_markers bytes"]
    markers: Int[Array, " d"]
    samples: Int[Array, " s"]
    filled: Filled | None = None
    rows: Int[Array, " n"] | None = None  # among the samples, which `filled` needs all of

    @classmethod
    def whole(cls, calls: np.ndarray, n: int) -> "PackedCodes":
        return cls(calls=calls, markers=np.arange(len(calls)), samples=np.arange(n))

    @classmethod
    def of(
        cls, runs: Iterable[Int8[np.ndarray, "k n"]], d: int, n: int, most: float = MOST_FILLED
    ) -> "PackedCodes | None":
        """From any codes, a few columns at a time. None once more than this share are no calls."""
        calls, done = aligned_zeros((d, packed_width(n)), np.uint8), 0
        is_fine, filled, total = np.zeros(d, bool), [_NO_CODES], 0
        for codes in runs:
            run = slice(done, done := done + len(codes))
            is_fine[run] = fine = ((codes.view(np.uint8) > 2) & (codes != MISSING)).any(axis=1)
            own, counts = codes[fine], codes.copy()
            is_gap = (own.view(np.uint8) > 2 * FINE_CODES) | (own & (FINE_CODES - 1) != 0)
            counts[fine] = np.where(is_gap, np.int8(MISSING), own // FINE_CODES)
            calls[run] = pack(counts)
            filled.append(own[is_gap])
            if (total := total + len(filled[-1])) > most * n * max(done, d / 8):
                return None
        return cls.whole(calls, n).with_filled(is_fine, np.concatenate(filled))

    def with_filled(self, is_fine: Bool[np.ndarray, " d"], codes: np.ndarray) -> "PackedCodes":
        """With these codes for all the gaps of these columns, one column after another."""
        if not len(fine := np.flatnonzero(is_fine)):
            return self
        runs = chunks(len(fine), 16 * len(self.samples))
        gaps = np.concatenate([(self[fine[run]] == MISSING).sum(axis=1) for run in runs])
        if gaps.sum() != len(codes):  # compiled code would read past their end
            raise ValueError("its filled calls do not match its gaps")
        starts = np.full(len(is_fine), PADDING)
        starts[fine] = gaps.cumsum() - gaps
        return replace(self, filled=Filled(starts=starts, codes=codes))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.markers), len(self.samples if self.rows is None else self.rows)

    @property
    def nbytes(self) -> int:
        """Once `detached`."""
        d, n = self.shape
        return d * packed_width(n) + len(self.gaps)

    @cached_property
    def slots(self) -> np.ndarray:
        """The samples as `decode` takes them."""
        is_in_order = np.array_equal(self.samples, np.arange(len(self.samples)))
        return np.array([] if is_in_order else self.samples, np.uint32)

    @property
    def gaps(self) -> Int8[np.ndarray, " gaps"]:
        return _NO_CODES if self.filled is None else self.filled.codes

    def records(self, columns: Any, center: Any, spread: Any, fill: Any, dtype: Any) -> np.ndarray:
        """Of these columns, as `decode` takes them."""
        markers = self.markers[columns]
        records = np.zeros(np.shape(markers), column_type(dtype))
        records["start"] = markers * self.calls.shape[1]
        records["filled"] = starts = PADDING if self.filled is None else self.filled.starts[columns]
        records["center"], records["spread"] = center, spread
        unit, levels = np.where(starts == PADDING, 1, FINE_CODES), records["levels"]
        for call, code in enumerate((0, unit, 2 * unit, fill)):
            levels[..., call] = (code - center) / spread
        return records

    def values(
        self, columns: Any, center: Any = 0, spread: Any = 1, fill: Any = np.nan, dtype: Any = float
    ) -> Float[np.ndarray, "... n"]:
        """(code − center) / spread, with `fill` for `MISSING`, as a new array of NumPy's."""
        from kit._model.compiled.entries import decode_columns  # numba is slow to load

        records = self.records(columns, center, spread, fill, dtype)
        values = np.empty((records.size, len(self.samples)), dtype)
        decode_columns(records.ravel(), self.calls.ravel(), self.slots, self.gaps, values)
        values = values if self.rows is None else values.take(self.rows, axis=1)
        return values.reshape(*records.shape, self.shape[1])

    def __getitem__(self, columns: Any) -> Int8[Array, "... n"]:
        if (xp := namespace(self.calls)) is np:
            return self.values(columns, fill=MISSING, dtype=np.float32).astype(np.int8)
        in_bytes = self.calls[self.markers[columns]][..., self.samples // PER_BYTE]
        calls = (in_bytes >> (2 * (self.samples % PER_BYTE)).astype(np.uint8) & 3).astype(np.int8)
        is_gap = calls == NO_CALL
        codes = xp.where(is_gap, MISSING, calls)
        if (filled := self.filled) is not None:
            start = filled.starts[columns][..., None]
            own = filled.codes[start + is_gap.cumsum(-1) - 1] if len(filled.codes) else codes
            codes = xp.where(start == PADDING, codes, xp.where(is_gap, own, FINE_CODES * calls))
        return codes if self.rows is None else codes[..., self.rows]

    def of_rows(self, rows: Any) -> "PackedCodes":
        if self.filled is None:
            return replace(self, samples=self.samples[rows])
        own = np.arange(len(self.samples)) if self.rows is None else self.rows
        return replace(self, rows=own[rows])

    def of_columns(self, columns: Int[np.ndarray, " k"]) -> "PackedCodes":
        filled = self.filled and replace(self.filled, starts=self.filled.starts[columns])
        return replace(self, markers=self.markers[columns], filled=filled)

    def padded(self, d: int, n: int) -> "PackedCodes":
        """With repeats of the first column and the first row."""
        columns, rows = map(np.arange, self.shape)
        return self.of_columns(padded(columns, d)).of_rows(padded(rows, n))

    def detached(self) -> "PackedCodes":
        """With all of its own calls, in order, and no others: those may be many, and private."""
        d, n = self.shape
        if self._uses_all and not len(self.slots) and np.array_equal(self.markers, np.arange(d)):
            return self
        runs = (self[run] for run in chunks(d, 16 * len(self.samples)))
        result = PackedCodes.of(runs, d, n, most=np.inf)
        assert result is not None
        return result

    @property
    def _uses_all(self) -> bool:
        """Of the calls, in any order and however often."""
        n, (d, width) = len(np.unique(self.samples)), self.calls.shape
        if self.rows is not None or packed_width(n) != width or self.samples.max(initial=-1) >= n:
            return False
        has_spare = n % PER_BYTE and (self.calls[:, -1] >> 2 * (n % PER_BYTE)).any()
        return not has_spare and len(np.unique(self.markers)) == d

    def __getstate__(self) -> dict[str, Any]:
        """Calls that need no copy are pickled once, together with their genotypes."""
        return vars(self if self._uses_all else self.detached())
