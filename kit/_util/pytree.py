"""The decorator for state with named fields. It may pass through JAX, but does not import it."""

import sys
import threading
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

_unregistered: list[type] = []
_lock = threading.Lock()


def static() -> Any:
    """A field that a program is compiled for, as it is for a shape."""
    return field(metadata={"static": True})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(static, field))
def pytree(cls: type[T]) -> type[T]:
    """A frozen dataclass whose fields can be reached by name alone, and are JAX's leaves."""
    cls = dataclass(frozen=True, kw_only=True)(cls)
    _unregistered.append(cls)
    if "jax" in sys.modules:
        register_pytrees()
    return cls


def register_pytrees() -> None:
    """Tell JAX of the classes that were defined before it was imported."""
    import jax

    with _lock:
        while _unregistered:
            jax.tree_util.register_dataclass(_unregistered.pop())
