"""Where a chain is, which every release can go on from, and the tuning that it may have to drop."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.parameters import Globals
from kit._model.problem import GaussianData
from kit._model.terms import Terms
from kit._solvers.latent import LatentState
from kit._util.pytree import register_pytrees

if TYPE_CHECKING:
    from kit._engines.base import Sampler, State

# Raise it when a field of a chain's state changes its meaning or its shape, as with another padding
# or other surrogates. A change of the fields' names is noticed without that.
SAMPLER_VERSION = 4
_RESTART = 3  # keeps these random numbers apart from those of the chain's sweeps


class Tuning(NamedTuple):
    """A chain's whole state, by the paths of its fields: what warm-up learned, and its caches."""

    sampler_version: int
    values: dict[str, Any]

    @classmethod
    def of(cls, state: "State") -> "Tuning | None":
        return (
            state.tuning if isinstance(state, Position) else cls(SAMPLER_VERSION, _by_path(state))
        )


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
    latent: Float[np.ndarray, " n+p"] | None = None
    tuning: Tuning | None = None  # as it was read from a file

    @property
    def position(self) -> "Position":
        """As any state of a chain has."""
        return self

    def with_working_data(self, working: LatentState | None) -> "Position":
        if working is None:
            return self
        return replace(
            self, observed=working.observed, parameter=working.parameter, latent=working.latent
        )

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([*self.key, self.sweeps, _RESTART])

    def resumed(self, sampler: "Sampler") -> "State":
        """The state as it was saved; or if its tuning is stale, one that will warm up again."""
        import jax

        untuned, tuning = sampler.restart(self), self.tuning
        paths = _by_path(untuned).keys()
        if (
            tuning is None
            or tuning.sampler_version != SAMPLER_VERSION
            or tuning.values.keys() != paths
        ):
            return untuned
        return jax.tree.unflatten(
            jax.tree.structure(untuned), [tuning.values[each] for each in paths]
        )


def _by_path(state: "State") -> dict[str, Any]:
    import jax

    register_pytrees()
    leaves = jax.tree.leaves_with_path(jax.device_get(state))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
