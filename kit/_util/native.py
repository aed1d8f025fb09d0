"""numba's settings, for the loops that are small and sequential."""

import inspect
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def _compiled(function: F, is_entry: bool, **options: Any) -> F:
    """Without numba's runtime nothing is reference-counted, so passing many arrays is cheap, and
    none can be made: the caller supplies all the room."""
    jit: Any = partial(numba.njit, nogil=True, error_model="numpy", _nrt=False, **options)
    if not is_entry:
        return jit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
    # numba's cache notices a change to the entry's own file alone, and is named after the entry.
    function.__qualname__ += f"_{_checksum(Path(inspect.getfile(function)).parent):x}"
    try:
        return jit(cache=True, no_cfunc_wrapper=True)(function)
    except RuntimeError:  # there is no folder that it may write to
        return jit()(function)


@cache
def _checksum(folder: Path) -> int:
    files = *sorted(folder.glob("*.py")), Path(__file__), Path(__file__).with_name("reference.py")
    return zlib.crc32(b"".join(each.read_bytes() for each in files))


def entry(function: F) -> F:
    """Python calls it. It is cached on disk, so all that it calls or reads as a constant must be
    in its own folder."""
    return _compiled(function, True)


def inner(function: F) -> F:
    """Only compiled code calls it."""
    return _compiled(function, False)


def vectorised(function: F) -> F:
    """As `inner`, for a loop over the rows, whose sums may be taken in any order."""
    return _compiled(function, False, fastmath={"reassoc", "contract"})
