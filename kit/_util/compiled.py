"""`jax.jit` that keeps the programs of only the last few shapes.

A shape's programs take tens of megabytes and hundreds of memory maps, and Linux allows a process
65,530 maps. Each shape gets a jitted function of its own, which JAX forgets once nothing refers to
it. So the caller's own compiled functions are never touched.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

KEPT_SHAPES = 16  # for each function; a fit may use a few, as its surrogate or head changes
P = ParamSpec("P")
T = TypeVar("T")

_in_use: ContextVar[set["_Program"] | None] = ContextVar("in_use", default=None)


def compiled(**options: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """A decorator, with the options of `jax.jit`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        programs = _Programs(function, options)

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            import jax

            leaves, structure = jax.tree.flatten((args, kwargs))
            program = programs.of((structure, *(getattr(leaf, "shape", ()) for leaf in leaves)))
            return program.run(*args, **kwargs)

        return call

    return decorate


def quick_compile() -> dict[str, Any]:
    """Options that halve the time to compile, at no cost in speed. Later XLAs do not have them."""
    import jax

    return {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


@contextmanager
def keeping_programs() -> Iterator[None]:
    """Those used inside last until its end, however many other fits run meanwhile."""
    token = _in_use.set(set())
    try:
        yield
    finally:
        _in_use.reset(token)


class _Program:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        import jax

        @wraps(function)
        def copy(*args: Any, **kwargs: Any) -> Any:  # JAX's caches go by the function's identity
            return function(*args, **kwargs)

        self.run = jax.jit(copy, **options)


class _Programs:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options, self._lock = function, options, threading.Lock()
        self._alive: WeakValueDictionary[Hashable, _Program] = WeakValueDictionary()
        self._recent: list[_Program] = []  # the last used comes last

    def of(self, shapes: Hashable) -> _Program:
        with self._lock:
            program = self._alive.get(shapes)
            if program is None:
                program = self._alive[shapes] = _Program(self._function, self._options)
            others = [each for each in self._recent if each is not program]
            self._recent = [*others, program][-KEPT_SHAPES:]
        if (in_use := _in_use.get()) is not None:
            in_use.add(program)
        return program
