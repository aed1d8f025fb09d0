"""The standardised features, however they are stored."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from kit._model.compiled.layout import MISSING
from kit._model.packed import PackedCodes, aligned_zeros
from kit._util.arrays import PADDING, Array, chunks, namespace, padded
from kit._util.place import Unsent
from kit._util.pytree import pytree, static

VALUES_PER_PASS = 2**18  # 2 MB of decoded values, which stay in the processor's cache
PROJECTED_AT_ONCE = 48  # packed columns, at least; with fewer, BLAS is a third slower


def padded_rows(n: int) -> int:
    """Programs are compiled for padded shapes, so that a row more seldom needs a new one.

    The sizes lie between the round numbers, which are common, as are their neighbours.
    """
    return n + (2 - n) % 8


def padded_columns(d: int) -> int:
    """At most 15 columns or 6% more."""
    return d + -d % max(16, 2 ** (d.bit_length() - 5))


@pytree
class Coding:
    """A value is (code − center) / spread, with `fill` as the code if that is `MISSING`."""

    center: Float[Array, " d"]
    spread: Float[Array, " d"]
    fill: Float[Array, " d"]


@pytree
class Uncoded:
    """The few columns that no byte can hold, such as an age among genotypes."""

    place: Int[Array, " d"]  # of each column among `values`, or `PADDING` if it is coded
    values: Float[Array, "k n"]  # which stand in for the codes


@pytree
class Features:
    """d columns of n values, each column stored as one row of a padded array.

    The array holds the values, or codes of one byte, or those packed at two bits. It is private,
    since arithmetic on bytes would overflow silently.
    """

    _stored: Array
    _coding: Coding | None
    _uncoded: Uncoded | None = None
    _is_row: Bool[Array, " n"] | None = None  # if the padding counts as rows, which codes lack
    shape: tuple[int, int] = static()

    @classmethod
    def blank(cls, d: int, n: int, coding: Coding | None = None) -> tuple["Features", np.ndarray]:
        """Also returns the (d, n) array that the caller must fill: with codes, or with values."""
        shape = padded_columns(d), padded_rows(n)
        stored = aligned_zeros(shape, float if coding is None else np.int8)
        return cls(_stored=stored, _coding=coding, shape=(d, n)), stored[:d, :n]

    @classmethod
    def zeros(cls, d: int, n: int) -> "Features":
        """They take no memory."""
        return cls(_stored=np.broadcast_to(0.0, (d, n)), _coding=None, shape=(d, n))

    @classmethod
    def of(
        cls,
        stored: np.ndarray | PackedCodes,
        coding: Coding | None = None,
        uncoded: Uncoded | None = None,
    ) -> "Features":
        """It copies an array."""
        if isinstance(stored, PackedCodes):
            return cls(_stored=stored, _coding=coding, _uncoded=uncoded, shape=stored.shape)
        features, room = cls.blank(len(stored), stored.shape[1], coding)
        room[...] = stored
        return features.with_uncoded(uncoded)

    def with_uncoded(self, uncoded: Uncoded | None) -> "Features":
        return replace(self, _uncoded=uncoded)

    @property
    def storage(self) -> tuple[np.ndarray | PackedCodes, Coding | None, Uncoded | None]:
        """The arguments of `of`, for a file."""
        return self._visible, self._coding, self._uncoded

    @cached_property
    def memo(self) -> dict[str, Any]:
        """For what is costly and follows from them alone. Responses that share them share this."""
        return Unsent()

    @property
    def are_zeros(self) -> bool:
        """Whether `zeros` made them."""
        return self._coding is None and not any(self._stored.strides)

    @property
    def _is_packed(self) -> bool:
        return isinstance(self._stored, PackedCodes)

    @property
    def _visible(self) -> Array:
        return self._stored if self._is_packed else self._stored[: self.shape[0], : self.shape[1]]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, columns: Any) -> Float[Array, "... n"]:
        """The values of these columns. Do not write to those of a slice."""
        if (coding := self._coding) is None:
            return self._visible[columns]
        if self._is_packed and namespace(self._stored.calls) is np:
            return self._unpacked(columns, coding, float)
        values = self._codes(columns, coding)
        values -= coding.center[columns][..., None]
        values /= coding.spread[columns][..., None]
        return values if self._is_row is None else values * self._is_row

    def as_float32(self, columns: Int[np.ndarray, " k"]) -> Float32[np.ndarray, "k n"]:
        """The values of these columns, as a new C-contiguous array."""
        if self._is_packed and (coding := self._coding):
            return self._unpacked(columns, coding, np.float32)
        values = np.empty((len(columns), self.shape[1]), np.float32)
        for run in chunks(len(columns), 16 * self.shape[1]):  # which stay in the cache
            values[run] = self[columns[run]]
        return values

    def _unpacked(self, columns: Any, coding: Coding, dtype: Any) -> Float[np.ndarray, "... n"]:
        center, spread = coding.center[columns], coding.spread[columns]
        values = self._stored.values(columns, center, spread, coding.fill[columns], dtype)
        if self._uncoded is not None:
            place = self._uncoded.place[columns]
            if (at := place != PADDING).any():
                own = self._uncoded.values[place[at]]
                values[at] = (own - center[at][..., None]) / spread[at][..., None]
        if self._is_row is not None:
            values *= self._is_row
        return values

    def _codes(self, columns: Any, coding: Coding) -> Float[Array, "... n"]:
        """As a new array, with the gaps filled."""
        stored, fill = self._visible[columns], coding.fill[columns]
        if (xp := namespace(stored)) is np:  # several times as quick as `where`, as gaps are few
            codes, gaps = stored.astype(float, order="C"), np.flatnonzero(stored == MISSING)
            codes.reshape(-1)[gaps] = np.ravel(fill)[gaps // max(self.shape[1], 1)]
        else:
            codes = xp.where(stored == MISSING, fill[..., None], stored)
        if self._uncoded is not None:
            place = self._uncoded.place[columns]
            if xp is not np or (place != PADDING).any():
                return xp.where((place != PADDING)[..., None], self._uncoded.values[place], codes)
        return codes

    def _runs(self, least: int = 16, among: slice = slice(None)) -> Iterator[slice]:
        first, end, _ = among.indices(len(self))
        step = max(VALUES_PER_PASS // max(self.shape[1], 1), least)
        return (slice(start, min(start + step, end)) for start in range(first, end, step))

    def chunks(self, least: int = 16) -> Iterator[tuple[slice, Float[np.ndarray, "k n"]]]:
        """All the columns, at `least` so many at a time."""
        return ((run, self[run]) for run in self._runs(least))

    def project(
        self, vectors: Float[np.ndarray, "... n"], among: slice = slice(None), rough: bool = False
    ) -> Float[np.ndarray, "... d"]:
        """The inner product of each vector with each column, or with a run of them. If `rough`, it
        may be in float32, where that is quicker."""
        first, end, _ = among.indices(len(self))
        dtype = np.float32 if rough and self._is_packed else float
        vectors, coding = vectors.astype(dtype, copy=False), self._coding
        result = np.empty((*vectors.shape[:-1], end - first), dtype)
        totals = vectors.sum(-1, keepdims=True)
        for run in self._runs(PROJECTED_AT_ONCE if self._is_packed else 16, among):
            if coding and self._is_packed:
                products = vectors @ self._unpacked(run, coding, dtype).T
            elif coding is None or self._is_row is not None:
                products = vectors @ self[run].T
            else:  # standardising the products, and not the codes, saves most of the time
                products = vectors @ self._codes(run, coding).T
                products = (products - totals * coding.center[run]) / coding.spread[run]
            result[..., run.start - first : run.stop - first] = products
        return result

    def is_close(self, other: "Features") -> bool:
        """Another processor may round the standardised values differently."""
        return self.shape == other.shape and all(
            np.array_equal(values, others := other[chunk])  # which is far quicker
            or np.allclose(values, others, rtol=1e-12, atol=1e-12)
            for chunk, values in self.chunks()
        )

    def of_rows(self, rows: Any) -> "Features":
        """Packed features share their calls, and so does a slice of other coded ones."""
        uncoded = self._uncoded and replace(self._uncoded, values=self._uncoded.values[:, rows])
        stored = self._visible
        if self._is_packed:
            return Features.of(stored.of_rows(rows), self._coding, uncoded)
        if isinstance(rows, slice) and (self._coding is not None or self.are_zeros):
            stored = stored[:, rows]
            return replace(self, _stored=stored, _uncoded=uncoded, shape=stored.shape)
        rows = np.arange(self.shape[1])[rows]
        features, room = Features.blank(len(self), len(rows), self._coding)
        for run in self._runs():
            room[run] = stored[run, rows]
        return features.with_uncoded(uncoded)

    def of_columns(self, columns: Int[np.ndarray, " k"]) -> "Features":
        coding, uncoded = self._coding, self._uncoded
        coding = coding and Coding(
            center=coding.center[columns], spread=coding.spread[columns], fill=coding.fill[columns]
        )
        uncoded = uncoded and replace(uncoded, place=uncoded.place[columns])
        if self._is_packed:
            return Features.of(self._stored.of_columns(columns), coding, uncoded)
        features, room = Features.blank(len(columns), self.shape[1], coding)
        for run in features._runs():
            room[run] = self._visible[columns[run]]
        return features.with_uncoded(uncoded)

    def with_padding(self) -> "Features":
        """With the padding as further rows and columns of zeros. It copies no code."""
        stored, coding, uncoded = self._stored, self._coding, self._uncoded
        if self._is_packed:
            stored = stored.padded(padded_columns(len(self)), padded_rows(self.shape[1]))
        d, n = stored.shape
        if coding is None:
            return replace(self, shape=(d, n))
        coding = Coding(
            center=padded(coding.center, d),
            spread=padded(coding.spread, d, np.inf),  # which makes any code zero
            fill=padded(coding.fill, d),
        )
        uncoded = uncoded and Uncoded(
            place=padded(uncoded.place, d, PADDING), values=padded(uncoded.values, n)
        )
        is_row = np.arange(n) < self.shape[1]
        return Features(
            _stored=stored, _coding=coding, _uncoded=uncoded, _is_row=is_row, shape=(d, n)
        )
