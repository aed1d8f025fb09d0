"""How far warm-up has come, and how a proposal's size adapts in it."""

from typing import NamedTuple

import numpy as np

from kit._engines.horseshoe import config


class Warmup(NamedTuple):
    sweep: int
    length: int

    @property
    def is_led(self) -> bool:
        return self.sweep < int(config.LED * self.length)

    @property
    def is_exploring(self) -> bool:
        return self.sweep < int(config.EXPLORING * self.length)

    @property
    def is_settling(self) -> bool:
        return self.sweep > config.SETTLING * self.length

    def adapted(self, size: float, acceptance: float, target: float) -> np.float64:
        """A proposal's size, moved towards the one that is accepted at the `target` rate.

        This is Robbins and Monro's (1951) scheme. Its gain starts high, to recover from a poor
        start, and ends low, so that the last value holds.
        """
        gain = config.LAST_GAIN + config.FIRST_GAIN * (1 - self.sweep / self.length) ** 3
        return np.float64(size * np.exp(gain * (np.nan_to_num(acceptance) - target)))
