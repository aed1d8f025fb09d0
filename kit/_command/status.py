"""How a command ends."""

from collections.abc import Iterable
from enum import IntEnum

from kit._errors import InputError, WarmupUnfinished


class Status(IntEnum):
    """The exit codes."""

    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_CONVERGED = 3
    INTERRUPTED = 130  # as shells report Ctrl-C


def worst(statuses: Iterable[Status]) -> Status:
    """A response without a result is worse than one that needs more draws."""
    order = [Status.DONE, Status.NOT_CONVERGED, Status.BAD_INPUT, Status.FAILED]
    return max(statuses, key=order.index)


def status_of(error: Exception) -> Status:
    if isinstance(error, WarmupUnfinished):  # the same command goes on, as after any time limit
        return Status.NOT_CONVERGED
    return Status.BAD_INPUT if isinstance(error, InputError | OSError) else Status.FAILED
