"""Where a chain is, without what it has learned. Every release can go on from this."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.parameters import Globals
from kit._model.terms import Observed

_RESTART = 3  # keeps these random numbers apart from those of the chain's sweeps


class Position(NamedTuple):
    key: np.ndarray
    sweeps: int
    scales: Globals | None  # the explicit reference keeps them with its tuning
    local: Float[np.ndarray, " d"]
    # For a family that is sampled exactly:
    observed: Observed | None = None
    nuisance: float | None = None
    latent: Float[np.ndarray, " n+p"] | None = None

    @property
    def position(self) -> "Position":
        """As any state of a chain has."""
        return self

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([*self.key, self.sweeps, _RESTART])
