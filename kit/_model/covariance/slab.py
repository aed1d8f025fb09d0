"""The terms that a draw of the spike-and-slab prior includes. Each order has one variance."""

import numpy as np
from jaxtyping import Float

from kit._model.parameters import SLABS, Globals
from kit._model.terms import Terms


def slab_variances(included: Terms, scales: Globals) -> Float[np.ndarray, " t"]:
    return (scales.sigma * np.array([scales[name] for name in SLABS]))[included.order - 1] ** 2
