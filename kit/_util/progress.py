"""What a fit is doing, as one progress bar after another."""

import math
import threading
import time
from typing import Any, Self

from tqdm.auto import tqdm

QUIET_SECONDS = 0.3  # so that an argument is refused without a bar
TICK_SECONDS = 0.5
_FORMATS = {
    "sweep": "{l_bar}{bar}| {n}/{total} sweeps [{elapsed}{postfix}]",
    "response": "{l_bar}{bar}| {n}/{total} [{elapsed}<{remaining}]",
    "share": "{l_bar}{bar}| [{elapsed}<{remaining}]",
    "none": "{desc} [{elapsed}{postfix}]",
}


class Progress:
    """A thread keeps the bar's clock going while the fit reads, compiles or factorises."""

    def __init__(self, enabled: bool) -> None:
        self.is_enabled, self._visible_at = enabled, time.monotonic() + QUIET_SECONDS
        self._bar: Any = None
        self._ends_at, self._is_lower_bound = -math.inf, False
        self._lock, self._ended = threading.RLock(), threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        if self.is_enabled:
            self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self.end()
        if self._ticker.is_alive():
            self._ticker.join()

    def begin(self, phase: str, unit: str = "none", total: float = 1, done: float = 0) -> None:
        """A new bar, since a notebook's keeps the total that it was made with."""
        if not self.is_enabled:
            return
        with self._lock:
            self.end()
            self._bar = tqdm(
                desc=phase,
                total=total,
                initial=done,
                unit=unit,
                bar_format=_FORMATS[unit],
                leave=False,
                delay=max(self._visible_at - time.monotonic(), 0),
                miniters=0,  # or a tick would not redraw it
                postfix=self._time_left(),
                smoothing=0,  # ticks would distort a moving average
            )

    def expect(self, seconds: float, is_lower_bound: bool) -> None:
        """The time that the whole fit still needs. It counts down, through all later phases."""
        with self._lock:
            self._ends_at, self._is_lower_bound = time.monotonic() + seconds, is_lower_bound

    def reach(self, done: float) -> None:
        with self._lock:
            if self._bar is not None:
                self._redraw(done - self._bar.n)

    def _time_left(self) -> str:
        if (seconds := self._ends_at - time.monotonic()) <= 0:
            return ""
        left = tqdm.format_interval(math.ceil(seconds))
        return f"fit ends in ~{left}" + " or later" * self._is_lower_bound

    def _redraw(self, more: float) -> None:
        self._bar.set_postfix_str(self._time_left(), refresh=False)
        self._bar.update(more)

    def _tick(self) -> None:
        while not self._ended.wait(TICK_SECONDS):
            with self._lock:
                if self._bar is not None:
                    self._redraw(0)

    def end(self) -> None:
        with self._lock:
            bar, self._bar = self._bar, None
            if bar is not None:
                bar.n = bar.total  # a notebook would leave a bar that is not full, in red
                bar.close()
