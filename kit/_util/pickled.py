"""A pickle whose large arrays lie beside it, where they can be shared instead of copied."""

import pickle
import zlib
from typing import Any, NamedTuple

import numpy as np

LARGE_BYTES = 2**20  # from this size, joblib gives its processes one copy of an array


class Pickled(NamedTuple):
    parts: list[Any]  # the rest, compressed, and then the bytes of each large array

    @classmethod
    def of(cls, value: Any) -> "Pickled":
        """It copies no large array."""
        large: list[Any] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes <= LARGE_BYTES:
                return True
            large.append(buffer.raw())
            return False

        rest = zlib.compress(pickle.dumps(value, 5, buffer_callback=is_small), 1)
        return cls([np.frombuffer(each, np.uint8) for each in (rest, *large)])

    def among(self, others: dict[bytes, bytes]) -> "Pickled":
        """With the very parts that earlier pickles have, where they are equal."""
        return Pickled([others.setdefault(each, each) for each in map(bytes, self.parts)])

    def opened(self, as_copy: bool = False) -> Any:
        """Unless it is a copy, its large arrays may be read-only."""
        rest, *large = self.parts
        buffers = map(bytearray, large) if as_copy else large
        return pickle.loads(zlib.decompress(rest), buffers=buffers)
