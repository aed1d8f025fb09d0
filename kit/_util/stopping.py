"""Asking long work to end early. Python cannot end a thread from outside, so the work must look."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_condition: ContextVar[Callable[[], bool]] = ContextVar("condition", default=lambda: False)


class Stopped(Exception):
    """The work ended on request, with no result."""


@contextmanager
def when(condition: Callable[[], bool]) -> Iterator[None]:
    token = _condition.set(condition)
    try:
        yield
    finally:
        _condition.reset(token)


def requested() -> bool:
    return _condition.get()()


def check() -> None:
    """For work whose partial result is of no use."""
    if requested():
        raise Stopped
