"""The decorator for state that passes through JAX."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

import jax

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, frozen_default=True)
def pytree(cls: type[T]) -> type[T]:
    """A frozen dataclass whose fields can be reached by name alone, and are JAX's leaves."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True, kw_only=True)(cls))
