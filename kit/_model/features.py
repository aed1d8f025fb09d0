"""The standardised features, however they are stored."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from kit._util.arrays import Array, namespace, padded
from kit._util.pytree import pytree, static

MISSING = np.iinfo(np.int8).min  # the code of a value that is not known
ALIGNMENT = 64  # bytes. On a CPU, JAX reads such an array in place, and would copy any other
VALUES_PER_PASS = 2**18  # 2 MB of decoded values, which stay in the processor's cache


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
class Features:
    """d columns of n values, each column stored as one row of a padded array.

    The array holds the values, or codes of one byte. It is private, since arithmetic on bytes
    would overflow silently.
    """

    _stored: Array
    _coding: Coding | None
    _is_row: Bool[Array, " n"] | None = None  # if the padding counts as rows, which codes lack
    shape: tuple[int, int] = static()

    @classmethod
    def blank(cls, d: int, n: int, coding: Coding | None = None) -> tuple["Features", np.ndarray]:
        """Also returns the (d, n) array that the caller must fill: with codes, or with values."""
        shape = padded_columns(d), padded_rows(n)
        dtype = np.dtype(float if coding is None else np.int8)
        buffer = np.zeros(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
        aligned = buffer[-buffer.ctypes.data % ALIGNMENT :][: len(buffer) - ALIGNMENT]
        stored = aligned.view(dtype).reshape(shape)
        return cls(_stored=stored, _coding=coding, shape=(d, n)), stored[:d, :n]

    @classmethod
    def of(cls, stored: np.ndarray, coding: Coding | None = None) -> "Features":
        features, room = cls.blank(len(stored), stored.shape[1], coding)
        room[...] = stored
        return features

    @property
    def storage(self) -> tuple[np.ndarray, Coding | None]:
        """The arguments of `of`, for a file."""
        return self._visible, self._coding

    @property
    def _visible(self) -> Array:
        return self._stored[: self.shape[0], : self.shape[1]]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, columns: Any) -> Float[Array, "... n"]:
        """The values of these columns. Do not write to those of a slice."""
        stored, coding = self._visible[columns], self._coding
        if coding is None:
            return stored
        xp = namespace(stored)
        if xp is np and stored.min(initial=0) > MISSING:  # which is several times as quick
            values = stored.astype(float)
        else:
            values = xp.where(stored == MISSING, coding.fill[columns][..., None], stored)
        values -= coding.center[columns][..., None]
        values /= coding.spread[columns][..., None]
        return values if self._is_row is None else values * self._is_row

    def chunks(self) -> Iterator[tuple[slice, Float[np.ndarray, "k n"]]]:
        """All the columns, a few at a time."""
        d, n = self.shape
        step = max(VALUES_PER_PASS // max(n, 1), 16)
        for start in range(0, d, step):
            yield slice(start, start + step), self[start : start + step]

    def project(self, vectors: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... d"]:
        """The inner product of each vector with each column."""
        result = np.empty((*vectors.shape[:-1], len(self)))
        for chunk, values in self.chunks():
            result[..., chunk] = vectors @ values.T
        return result

    def is_close(self, other: "Features") -> bool:
        """Another processor may round the standardised values differently."""
        return self.shape == other.shape and all(
            np.allclose(values, other[chunk], rtol=1e-12, atol=1e-12)
            for chunk, values in self.chunks()
        )

    def of_rows(self, rows: Any) -> "Features":
        return Features.of(self._visible[:, rows], self._coding)

    def with_padding(self) -> "Features":
        """With the padding as further rows and columns of zeros. It copies no value."""
        (d, n), coding = self._stored.shape, self._coding
        if coding is None:
            return replace(self, shape=(d, n))
        coding = Coding(
            center=padded(coding.center, d),
            spread=padded(coding.spread, d, 1.0),
            fill=padded(coding.fill, d),
        )
        return replace(self, _coding=coding, _is_row=np.arange(n) < self.shape[1], shape=(d, n))
