"""Making a thing once for all the responses that one process fits."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from kit._util.names import each_warning_once, warn

T = TypeVar("T")


class _Made(NamedTuple):
    key: Any
    value: Any
    warned: list[warnings.WarningMessage]


Shelf = dict[str, list[_Made]]  # of each kind of thing, with the one last used at the end
_shelf: ContextVar[Shelf | None] = ContextVar("shelf", default=None)


class Same:
    """A part of a key that goes by identity. It keeps its object, whose id could be used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value


@contextmanager
def sharing(shelf: Shelf) -> Iterator[None]:
    """For one thread at a time, since the filters of warnings belong to the process."""
    token = _shelf.set(shelf)
    try:
        yield
    finally:
        _shelf.reset(token)


def made_once(kind: str, key: Callable[[], Any], make: Callable[[], T], kept: int = 1) -> T:
    """What `make` gave for an equal key, with the same warnings. These things are as large as the
    data, so only the last few of a kind are `kept`, and none outside `sharing`."""
    if (shelf := _shelf.get()) is None:
        return make()
    made, wanted = shelf.setdefault(kind, []), key()
    if (at := next((at for at, each in enumerate(made) if each.key == wanted), None)) is not None:
        made.append(made.pop(at))
    else:
        del made[: max(len(made) + 1 - kept, 0)]
        with warnings.catch_warnings(record=True, action="always") as warned, each_warning_once():
            made.append(_Made(wanted, make(), warned))
    for each in made[-1].warned:
        warn(str(each.message), each.category)
    return made[-1].value
