"""The intercept and the covariates, whose wide prior has no scale to sample."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from kit._model.covariance.base import Component, products
from kit._model.parameters import Globals
from kit._model.problem import DesignMatrix
from kit._model.structure import TermStructure
from kit._model.terms import Terms
from kit._util.arrays import Array
from kit._util.pytree import pytree, static

UNPENALISED_VARIANCE = 100.0


@pytree
class Unpenalised(Component):
    left: Float[Array, "f n"]
    right: Float[Array, "f m"]
    is_diagonal: bool = static()

    names = ("covariates",)

    @classmethod
    def between(
        cls, structure: TermStructure, left: DesignMatrix, right: DesignMatrix, is_diagonal: bool
    ) -> "Unpenalised":
        return cls(left=left.unpenalised, right=right.unpenalised, is_diagonal=is_diagonal)

    def parts(self, sums: Any, scales: Globals) -> tuple[Array, ...]:
        weights = np.full(len(self.left), UNPENALISED_VARIANCE)
        return (products(self.left, self.right, weights, self.is_diagonal),)

    @classmethod
    def variances(
        cls, terms: Terms, local: Float[Array, " d"], scales: Globals
    ) -> Float[Array, " t"]:
        return UNPENALISED_VARIANCE * (terms.first >= len(local))

    @classmethod
    def masks(cls, terms: Terms, d: int) -> tuple[Bool[Array, " t"], ...]:
        return (terms.first >= d,)
