"""`time_limit=`: the clock, and the errors for a limit that ends before there are draws."""

import math
import time
from numbers import Real
from typing import Any

import numpy as np

from kit._errors import InputError, WarmupUnfinished

# A scan of the pairs that is this near its end may finish, since a checkpoint cannot keep a part.
SCAN_GRACE_SECONDS = 5.0


class TimeLimit:
    """Its clock starts when it is made."""

    def __init__(self, seconds: Any = None) -> None:
        is_number = isinstance(seconds, Real) and not isinstance(seconds, bool | np.timedelta64)
        if seconds is not None and not (is_number and seconds > 0):
            raise InputError(
                f"time_limit={seconds!r:.60} is not valid. Give a number of seconds above 0, or "
                "None for no limit."
            )
        self.seconds = math.inf if seconds is None else float(seconds)
        self._began = time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return max(self.seconds - self.spent, 0.0)

    def has_passed(self) -> bool:
        return not self.left

    def check_scan(self, needed: float) -> None:
        """`needed` is the time that the rest of a scan would take."""
        if self.has_passed() and needed > SCAN_GRACE_SECONDS:
            raise InputError(
                f"{self._ran_out} in the search for pairs, which needs at least "
                f"{_rounded(self.spent + needed)} in all. Warm-up comes after it, and a checkpoint "
                "cannot keep a part of it. Raise time_limit, or narrow features= or pairs=."
            )

    def in_warmup(self, share: float, needed: float, is_saved: bool) -> InputError:
        remedy = (
            f"Give time_limit well above {_rounded(self.spent + needed)}, to leave time for "
            "draws. With checkpoint=, a later call goes on from where this one stops."
        )
        if is_saved:
            remedy = (
                "The checkpoint keeps the work: repeat the call, with any time_limit, to go on."
            )
        return WarmupUnfinished(
            f"{self._ran_out} with {math.floor(100 * share)}% of warm-up done, so there are no "
            f"draws. Warm-up needs about {_rounded(needed)} more. {remedy}"
        )

    def before_mode(self) -> InputError:
        return InputError(
            f'{self._ran_out} before method="map" found the mode, and there is no result without '
            f"it. It needs more than {_rounded(self.spent)}. Raise time_limit, or leave it out."
        )

    @property
    def _ran_out(self) -> str:
        return f"time_limit={self.seconds:g} ran out"


def _rounded(seconds: float) -> str:
    whole = max(math.ceil(seconds), 1)
    return f"{whole:,} second{'s' * (whole > 1)}"
