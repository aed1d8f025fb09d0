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
from kit._util.pytree import pytree

UNPENALISED_VARIANCE = 100.0


@pytree
class Unpenalised(Component):
    matrix: Array

    names = ("covariates",)

    @classmethod
    def between(
        cls, structure: TermStructure, left: DesignMatrix, right: DesignMatrix, is_diagonal: bool
    ) -> "Unpenalised":
        weights = np.full(len(left.unpenalised), UNPENALISED_VARIANCE)
        return cls(matrix=products(left.unpenalised, right.unpenalised, weights, is_diagonal))

    def parts(self, sums: Any, scales: Globals) -> tuple[Array, ...]:
        return (self.matrix,)

    @classmethod
    def variances(
        cls, terms: Terms, local: Float[Array, " d"], scales: Globals
    ) -> Float[Array, " t"]:
        return UNPENALISED_VARIANCE * (terms.first >= len(local))

    @classmethod
    def masks(cls, terms: Terms, d: int) -> tuple[Bool[Array, " t"], ...]:
        return (terms.first >= d,)
