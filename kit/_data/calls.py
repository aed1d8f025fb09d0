"""Genotype calls at two bits each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, UInt8

PER_BYTE = 4
CALLS_PER_PASS = 2**20  # a few megabytes once decoded
_NO_CALL = 3  # any other code is a count of the allele
_SHIFTS = 2 * np.arange(PER_BYTE, dtype=np.uint8)
_CODES_IN_BYTE = np.arange(256, dtype=np.uint8)[:, None] >> _SHIFTS & 3


def runs_of_markers(markers: int, samples: int) -> Iterator[slice]:
    step = max(CALLS_PER_PASS // max(samples, 1), 1)
    return (slice(start, start + step) for start in range(0, markers, step))


def packed_width(samples: int) -> int:
    return -(-samples // PER_BYTE)


def pack(counts: Int8[np.ndarray, "k n"]) -> UInt8[np.ndarray, "k bytes"]:
    """A negative count is a missing call."""
    codes = np.minimum(counts.view(np.uint8), _NO_CALL)
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % PER_BYTE)])
    return codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6


def unpack(packed: UInt8[np.ndarray, "k bytes"], missing: np.generic) -> np.ndarray:
    """Every slot's count, in the type of `missing`, which stands for a missing call."""
    in_byte = np.array([0, 1, 2, missing], missing.dtype)[_CODES_IN_BYTE]
    return in_byte.take(packed, axis=0).reshape(len(packed), PER_BYTE * packed.shape[1])


@dataclass(frozen=True, eq=False)
class Calls:
    """Some samples and markers of a packed array, which all selections from it share."""

    packed: UInt8[np.ndarray, "all_markers bytes"]
    samples: Int[np.ndarray, " n"]
    markers: Int[np.ndarray, " d"]
    is_flipped: Bool[np.ndarray, " d"]  # so that the other allele is counted

    def of_samples(self, index: Any) -> "Calls":
        return replace(self, samples=self.samples[index])

    def of_markers(self, index: Any) -> "Calls":
        return replace(self, markers=self.markers[index], is_flipped=self.is_flipped[index])

    def counts(self, markers: Any) -> Float[np.ndarray, "k n"]:
        """Copies of the counted allele at these markers, with NaN for a missing call."""
        chosen, is_flipped = self.markers[markers], self.is_flipped[markers]
        used, slots = self._bytes_and_slots
        counts = np.empty((len(chosen), len(slots)))
        for run in runs_of_markers(len(chosen), self.packed.shape[1]):
            packed = self.packed[chosen[run]].take(used, axis=1)
            counts[run] = unpack(packed, np.float32("nan")).take(slots, axis=1)
        counts[is_flipped] = 2 - counts[is_flipped]
        return counts

    @cached_property
    def _bytes_and_slots(self) -> tuple[Int[np.ndarray, " bytes"], Int[np.ndarray, " n"]]:
        """The bytes of a marker that hold these samples, and each one's slot among them."""
        used, place = np.unique(self.samples // PER_BYTE, return_inverse=True)
        return used, PER_BYTE * place + self.samples % PER_BYTE

    def minor_allele_frequencies(self) -> Float[np.ndarray, " d"]:
        """Among the calls that are not missing; 0 if there is none."""
        result = np.empty(len(self.markers))
        for run in runs_of_markers(len(self.markers), len(self.samples)):
            counts = self.counts(run)
            counted, alleles = np.nansum(counts, axis=1), 2 * np.isfinite(counts).sum(axis=1)
            result[run] = np.minimum(counted, alleles - counted) / np.maximum(alleles, 1)
        return result
