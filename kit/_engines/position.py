"""Where a chain is, which every release can go on from, and the tuning that it may have to drop."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from kit._model.problem import GaussianData
from kit._model.scales import Globals
from kit._model.terms import Terms

# Raise it when a field of a chain's state changes its meaning or its shape, as with another padding
# or other surrogates. A change of the fields' names is noticed without that.
SAMPLER_VERSION = 4
T = TypeVar("T")


class Tuning(NamedTuple):
    """A whole chain, by the paths of its fields: what warm-up learned, and its caches."""

    sampler_version: int
    values: dict[str, Any]

    @classmethod
    def of(cls, chain: Any) -> "Tuning | None":
        return chain.tuning if isinstance(chain, Position) else cls(SAMPLER_VERSION, _values(chain))

    def restored(self, untuned: T) -> T:
        """That chain with these values, or as it is if they are stale."""
        if self.sampler_version != SAMPLER_VERSION or self.values.keys() != _values(untuned).keys():
            return untuned
        return _mapped(lambda path, _: self.values[path], untuned)


@dataclass(frozen=True, kw_only=True)
class Position:
    key: np.ndarray
    sweeps: int
    scales: Globals | None  # the explicit reference keeps them with its tuning
    local: Float[np.ndarray, " d"]
    included: Terms | None = None  # the units, under spike and slab
    # For a family that is sampled exactly:
    observed: GaussianData | None = None
    parameter: float | np.ndarray | None = None
    tuning: Tuning | None = None  # as it was read from a file

    @property
    def position(self) -> "Position":
        """As a chain has."""
        return self


def _values(chain: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    _mapped(lambda path, x: values.setdefault(path, x if np.isscalar(x) else np.asarray(x)), chain)
    return values


def _mapped(function: Callable[[str, Any], Any], tree: Any, path: str = "") -> Any:
    """Over the leaves and their paths. JAX could do this, but spike and slab does not load it."""

    def each(items: Any) -> dict[Any, Any]:
        return {key: _mapped(function, value, f"{path}.{key}") for key, value in items}

    if is_dataclass(tree) and not isinstance(tree, type):
        return replace(tree, **each((key, getattr(tree, key)) for key in tree.__dataclass_fields__))
    if isinstance(tree, dict):
        return each(tree.items())
    if hasattr(tree, "_asdict"):
        return tree._replace(**each(tree._asdict().items()))
    if isinstance(tree, tuple):
        return tuple(each(enumerate(tree)).values())
    return None if tree is None else function(path.removeprefix("."), tree)
