"""The effects of X's columns, from draws of the model on Q of X = QR."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array

from kit._model.problem import DesignMatrix
from kit._model.qr import Rotation
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.base import Conditioner, LinearFunctional, Sampleable


class RotatedConditioner(NamedTuple):
    """A `Conditioner` that takes terms and rows of X, around one that knows only Q."""

    inner: Conditioner
    rotation: Rotation

    def condition(self, draw: Draw) -> Any:
        return self.inner.condition(draw)

    def terms(self, terms: Terms, weights: csr_array | None = None) -> LinearFunctional:
        unpenalised = eye_array(len(self.rotation.original.unpenalised))
        to_effects = csr_array(block_diag([csr_array(self.rotation.inverse), unpenalised]))
        wanted = to_effects[terms.first]
        every = Terms.mains(np.arange(to_effects.shape[1]))
        return self.inner.terms(every, wanted if weights is None else weights @ wanted)

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        return self.inner.rows(self.rotation.apply(rows))

    def variance_components(self) -> Sampleable:
        return self.inner.variance_components()
