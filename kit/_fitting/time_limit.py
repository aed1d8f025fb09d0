"""`time_limit=`: the clock, and how the search for pairs and warm-up are held to it."""

import math
import time
from dataclasses import dataclass

from kit._errors import InputError, Option, WarmupUnfinished, by_door
from kit._util.names import warn

# A scan of the pairs that is this near its end may finish, or all of it would be lost.
SCAN_GRACE_SECONDS = 5.0
WATCHED_SHARE = 0.05  # of the limit, which passes before a pace is trusted to refuse a fit
MARGIN = 1.2  # work is refused if it needs this many times what is left: it may yet speed up
SLICE_SHARE = 0.025  # of the limit, so that a few slices of warm-up are timed in its first tenth
LEAST_LASTING_WARMUP = 20  # sweeps; a run that will be resumed must not be left with less tuning
WORTH_SHORTENING = 0.9  # of the length; a smaller change is noise in the pace


class TimeLimit:
    """Its clock starts when it is made."""

    def __init__(self, seconds: float | None = None) -> None:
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

    def rules_out(self, needed: float) -> bool:
        """Whether work that seems to need this much more time will not end within the limit."""
        return self.spent >= WATCHED_SHARE * self.seconds and needed > MARGIN * self.left

    def check_scan(self, share: float, needed: float | None, is_saved: bool) -> None:
        """`needed` is the time that the rest of a scan would take, once that is known."""
        if is_saved and self.has_passed():
            raise WarmupUnfinished(
                f"{self} ran out with {math.floor(100 * share)}% of the search for pairs done, so "
                f"there are no draws. {_how_to_go_on()}"
            )
        if not is_saved and needed is not None and self.rules_out(needed - SCAN_GRACE_SECONDS):
            raise InputError(
                f"{self} is too short for the search for pairs, which needs at least "
                f"{_rounded(self.spent + needed)} in all. Warm-up comes after it. Raise "
                f"{Option('time_limit')}, narrow {Option('features')} or {Option('pairs')}, or "
                f"pass {Option('search', 'quick')}."
            )

    def in_warmup(self, share: float, needed: float, is_saved: bool) -> InputError:
        limit = Option("time_limit")
        if is_saved:
            remedy = _how_to_go_on()
        else:
            remedy = (
                f"Give {limit} well above {_rounded(self.spent + needed)}, to leave time for "
                f"draws, or give a shorter {Option('warmup')}."
            ) + by_door(python=" With checkpoint=, a later call goes on from here.", command="")
        ending = "ran out" if self.has_passed() else "is too short, and the fit stopped"
        return WarmupUnfinished(
            f"{self} {ending} with {math.floor(100 * share)}% of warm-up done, so there are no "
            f"draws. Warm-up needs about {_rounded(needed)} more. {remedy}"
        )

    def __str__(self) -> str:
        seconds = int(self.seconds) if self.seconds.is_integer() else self.seconds
        return str(Option("time_limit", seconds))


@dataclass
class WarmupBudget:
    """What a time limit does to warm-up.

    Without a checkpoint, this call's draws are all there will be, so warm-up gets half of the
    sweeps. With one, a resumed run should equal an unbroken one, so warm-up is shortened only if
    there would otherwise be no draws.
    """

    limit: TimeLimit
    may_shorten: bool = False
    has_checkpoint: bool = False
    _has_warned: bool = False

    def length(self, length: int, done: list[int], pace: float, draws: int) -> int:
        """The sweeps that warm-up may have, of which the chains have `done` these, at `pace`
        seconds each. `draws` a chain are worth leaving time for."""
        left = self.limit.left

        def has_a_draw_after(sweeps: int) -> bool:
            return pace * sweeps_to(sweeps + 1, done) <= left

        if not self.may_shorten or pace * sweeps_to(length + draws, done) <= left:
            return length
        in_all = (sum(done) + left / pace) / len(done)
        shorter = max(int(max(in_all / 2, in_all - draws)), min(done))
        if self.has_checkpoint:
            if has_a_draw_after(length) or not has_a_draw_after(LEAST_LASTING_WARMUP):
                return length
            shorter = max(shorter, LEAST_LASTING_WARMUP)
        is_slight = shorter > WORTH_SHORTENING * length and has_a_draw_after(length)
        # The start of a short warm-up is like that of a long one, so the pace has time to settle.
        is_early = 4 * max(done) < shorter
        return length if is_slight or is_early else min(shorter, length)

    def gives_up(self, length: int, done: list[int], pace: float) -> bool:
        """Whether to stop with no draws. With a checkpoint, the time is still worth using."""
        if self.may_shorten and not self.has_checkpoint:
            return False
        if self.limit.has_passed():
            return True
        least = min(length, LEAST_LASTING_WARMUP) if self.may_shorten else length
        if not self.limit.rules_out(pace * sweeps_to(least, done)):
            return False
        if self.has_checkpoint and not self._has_warned:
            self._has_warned, self.may_shorten = True, False
            warn(
                f"{self.limit} is too short for any draws: warm-up needs about "
                f"{_rounded(pace * sweeps_to(length, done))} more. It goes on until the limit, and "
                "the checkpoint keeps the work."
            )
        return not self.has_checkpoint


def sweeps_to(target: int, done: list[int]) -> int:
    """Over all chains."""
    return sum(max(target - each, 0) for each in done)


def _how_to_go_on() -> str:
    call, limit = by_door(python="call", command="command"), Option("time_limit")
    return f"The checkpoint keeps the work: repeat the {call}, with any {limit}, to go on."


def _rounded(seconds: float) -> str:
    whole = max(math.ceil(seconds), 1)
    return f"{whole:,} second{'s' * (whole > 1)}"
