"""All that a fit consists of, and that a file must hold."""

import zlib
from typing import NamedTuple

from kit._data.design import Design
from kit._fitting.run import Run
from kit._options import Settings
from kit._setup import Setup


class Record(NamedTuple):
    design: Design
    settings: Settings
    setup: Setup
    run: Run
    finished: bool

    def own_seed(self, seed: int) -> list[int]:
        """So that draws from two fits are independent, and can be pooled or subtracted."""
        return [seed, self.settings.seed, zlib.crc32(self.design.response.tobytes())]
