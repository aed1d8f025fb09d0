"""numba's settings, for the loops that are small and sequential."""

import inspect
import sys
import zlib
from collections.abc import Callable
from functools import partial
from importlib import import_module
from numbers import Number
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = __name__, "kit._util.reference", "kit._engines.primitives", "kit._model.compiled.calls"
# `_nrt` is numba's own switch, which has no public equal. Without its runtime no array can be made,
# and none is reference-counted, which would add half to the time of the horseshoe's moves.
_jit: Any = partial(numba.njit, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)


def entry(function: F) -> F:
    """Python calls it. It is cached on disk, so all that it calls must be in its own folder or in
    `_SHARED`. A constant from elsewhere must be imported by its name."""
    # numba's cache notices a change to the entry's own file alone, and is named after the entry.
    function.__qualname__ += f"_{_checksum(function):x}"
    try:
        return _jit(function, cache=True)
    except RuntimeError:  # there is no folder that it may write to
        return _jit(function)


def inner(function: F) -> F:
    """Only compiled code calls it, so it is spared the time to compile a wrapper."""
    return _jit(function, no_cpython_wrapper=True)


def inlined(function: F) -> F:
    """As `inner`, for a move with one caller. Otherwise numba optimises all that it calls again."""
    return _jit(function, inline="always")


def vectorised(function: F) -> F:
    """As `inner`, for a loop over the rows, whose sums may be taken in any order."""
    return _jit(function, no_cpython_wrapper=True, fastmath={"reassoc", "contract"})


def _checksum(function: Callable[..., Any]) -> int:
    """Of the source, and of the numbers and the named tuples' fields that it imports."""
    package, parts = function.__module__.rpartition(".")[0], []
    own = sorted(name for name in sys.modules.copy() if name.startswith(f"{package}."))
    for module in map(import_module, [*own, *_SHARED]):
        values = vars(module).values()
        parts += [inspect.getsource(module), *(each for each in values if isinstance(each, Number))]
        parts += [each._fields for each in values if hasattr(each, "_fields")]
    return zlib.crc32(repr(parts).encode())
