"""What a part of the linear predictor's prior covariance must supply."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from jaxtyping import Bool, Float

from kit._model.parameters import Globals
from kit._model.problem import DesignMatrix
from kit._model.structure import TermStructure
from kit._model.terms import Terms
from kit._util.arrays import Array, materialised


class Component(ABC):
    """An instance is a pytree that holds the covariance between two sets of rows, for function
    space. The class says what the same prior means for single terms, for weight space.

    Its scales must grow with `Globals.along_effects`, as the shrunk terms' do. If its terms are
    not among `Problem.all_terms`, weight space would leave it out, and so must not be chosen.
    """

    names: ClassVar[tuple[str, ...]]  # of its parts, which are rows of `variance_explained`

    @classmethod
    @abstractmethod
    def between(
        cls, structure: TermStructure, left: DesignMatrix, right: DesignMatrix, is_diagonal: bool
    ) -> "Component":
        """`is_diagonal` if each row on the left is wanted only with its own on the right."""

    @abstractmethod
    def parts(self, sums: Any, scales: Globals) -> tuple[Array, ...]:
        """A covariance for each name. `sums` are those of the local scales."""

    @classmethod
    @abstractmethod
    def variances(
        cls, terms: Terms, local: Float[Array, " d"], scales: Globals
    ) -> Float[Array, " t"]:
        """What it adds to the prior variance of each term."""

    @classmethod
    @abstractmethod
    def masks(cls, terms: Terms, d: int) -> tuple[Bool[Array, " t"], ...]:
        """For each name, the terms that count towards it. There are d features."""


def products(
    left: Float[Array, "k n"], right: Float[Array, "k m"], weights: Array, is_diagonal: bool
) -> Array:
    """Σ weight · left rightᵀ over k columns, or its diagonal."""
    if is_diagonal:
        return weights @ (left * right)
    if len(weights) == 1:  # XLA can fuse this into the next pass, but no matrix product
        return (weights[0] * left[0])[:, None] * right[0]
    return materialised(left.T * weights) @ right
