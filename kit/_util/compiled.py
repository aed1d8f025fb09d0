"""`jax.jit` that keeps the programs of only the last few shapes.

A shape's programs take tens of megabytes and hundreds of memory maps, and Linux allows a process
65,530 maps. Each shape gets a jitted function of its own, which JAX forgets once nothing refers to
it. So the caller's own compiled functions are never touched.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

KEPT_SHAPES = 16  # for each function; a fit may use a few, as its surrogate or head changes
P = ParamSpec("P")
T = TypeVar("T")

_lock = threading.Lock()  # or two chains would each compile the same program
_in_use: ContextVar[set[Callable] | None] = ContextVar("in_use", default=None)


def compiled(**options: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """A decorator, with the options of `jax.jit`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        alive: WeakValueDictionary[Hashable, Callable[P, T]] = WeakValueDictionary()

        @lru_cache(KEPT_SHAPES)
        def program_for(shapes: Hashable) -> Callable[P, T]:
            import jax

            # A copy, since JAX's caches go by the function's identity.
            copy = wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
            return alive.setdefault(shapes, jax.jit(copy, **options))

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            import jax

            leaves, structure = jax.tree.flatten((args, kwargs))
            with _lock:
                program = program_for((structure, *(getattr(each, "shape", ()) for each in leaves)))
            if (in_use := _in_use.get()) is not None:
                in_use.add(program)
            return program(*args, **kwargs)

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
