"""How fast a run goes, and how long the rest of it will take."""

from collections import deque

RECENT_SLICES = 4  # a sweep's cost changes as warm-up goes on


class Pace:
    """The seconds that a sweep takes, with all chains running. The first slice compiles, and so
    does not count."""

    def __init__(self) -> None:
        self.has_compiled = False
        self.recent: deque[tuple[int, float]] = deque(maxlen=RECENT_SLICES)
        # The checks' seconds for each draw a chain. That errs long, since a part of them is fixed.
        self.round_check = self.final_check = 0.0

    def add(self, sweeps: int, seconds: float) -> None:
        if self.has_compiled:
            self.recent.append((sweeps, seconds))
        self.has_compiled = True

    @property
    def best(self) -> float:
        """For decisions that cannot be undone, since a later slice may compile too."""
        return min(seconds / sweeps for sweeps, seconds in self.recent)

    @property
    def mean(self) -> float:
        sweeps, seconds = map(sum, zip(*self.recent, strict=True))
        return seconds / sweeps

    def time_for(self, sweeps: int, targets: list[int]) -> float:
        """With a check at each target of draws a chain, and the final ones at the last."""
        return self.mean * sweeps + self.round_check * sum(targets) + self.final_check * targets[-1]

    def time_for_draws(self, left: float, draws: int, chains: int) -> float:
        """What is `left` beside the final checks, which every further draw lengthens."""
        spare = left - self.final_check * draws
        if not self.final_check or not self.recent:
            return spare
        drawing = self.mean * chains
        return spare * drawing / (drawing + self.final_check) if spare > drawing else 0
