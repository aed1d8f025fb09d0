"""Shows each scan of the pairs, and holds it to the time limit."""

from kit._fitting.time_limit import TimeLimit
from kit._search.tiled_scan import Keeper
from kit._util.progress import Progress

SELECTING = "selecting terms to start from"
TIMED_SHARE = 0.01  # of a scan; less says too little about how long the rest will take


class ScanWatch:
    """A scan that a checkpoint keeps runs until the limit. Any other is ended as soon as it is seen
    to go far past it."""

    def __init__(self, progress: Progress, limit: TimeLimit, keeper: Keeper | None) -> None:
        self.progress, self.limit, self.keeper = progress, limit, keeper
        self.first: tuple[float, float] | None = None  # the share done, and when

    def __call__(self, share: float) -> None:
        if share in (0, 1):
            self.first = None
            self.progress.begin(SELECTING if share else "searching the pairs")
            return
        if self.first is None:  # the time until now went to preparing, or the work was kept
            self.first = share, self.limit.spent
            self.progress.begin("searching the pairs", "share", done=share)
        self.progress.reach(share)
        (share_then, then), needed = self.first, None
        if share - share_then >= TIMED_SHARE:
            needed = (self.limit.spent - then) / (share - share_then) * (1 - share)
        self.limit.check_scan(share, needed, self.keeper is not None and self.keeper.is_keeping)
