"""How fast a run goes, and how long the rest of it will take."""

from collections import deque
from typing import NamedTuple

RECENT_SLICES = 4  # a sweep's cost changes as warm-up goes on


class _Slice(NamedTuple):
    sweeps: int  # over all chains
    seconds: float


class Pace:
    """The seconds that a sweep takes, with all chains running. The first slice compiles, and so
    does not count."""

    def __init__(self) -> None:
        self.slices = 0
        self._recent: deque[_Slice] = deque(maxlen=RECENT_SLICES)

    def add(self, sweeps: int, seconds: float) -> None:
        if self.slices:
            self._recent.append(_Slice(sweeps, seconds))
        self.slices += 1

    @property
    def timed(self) -> int:
        return len(self._recent)

    @property
    def best(self) -> float:
        """For decisions that cannot be undone, since a later slice may compile too."""
        return min(each.seconds / each.sweeps for each in self._recent)

    @property
    def mean(self) -> float:
        sweeps, seconds = map(sum, zip(*self._recent, strict=True))
        return seconds / sweeps


class Check(NamedTuple):
    """A pass over the draws, as it was timed."""

    draws: int = 1  # a chain
    seconds: float = 0.0

    def seconds_for(self, draws: float) -> float:
        """Too long if anything, since a part of it does not grow with the draws."""
        return self.seconds * draws / self.draws


def rounds_ahead(targets: list[int], needed: float) -> list[int]:
    """The targets up to the first that has the `needed` draws."""
    return targets[: 1 + sum(each < needed for each in targets)]
