"""The prior covariance of the linear predictor: a sum of components, each in a module here."""

import operator
from functools import reduce
from typing import Any

from jaxtyping import Bool, Float

from kit._model.covariance.base import Component
from kit._model.covariance.interactions import Interactions, PowerSums
from kit._model.covariance.random_effect import RandomPart
from kit._model.covariance.unpenalised import Unpenalised
from kit._model.parameters import Globals, random_names
from kit._model.problem import DesignMatrix
from kit._model.structure import TermStructure
from kit._model.terms import Terms
from kit._util.arrays import Array
from kit._util.place import Place
from kit._util.pytree import pytree

COMPONENTS: list[type[Component]] = [Unpenalised, Interactions]
ORDER_NAMES = *Interactions.names, "triples"  # of the parts that have the terms of each order


@pytree
class _NoInteractions:
    def parts(self, sums: None, scales: Globals) -> tuple[float, ...]:
        return (0.0,) * len(Interactions.names)


@pytree
class Covariance:
    """Between two sets of rows."""

    components: tuple[Component | RandomPart | _NoInteractions, ...]

    @classmethod
    def between(
        cls,
        structure: TermStructure,
        left: DesignMatrix,
        right: DesignMatrix,
        is_diagonal: bool = False,
        place: Place = Place.HOST,
    ) -> "Covariance":
        """The random terms' matrices are made at `place`. All else is left in NumPy."""
        made = (each.between(structure, left, right, is_diagonal) for each in COMPONENTS)
        random = (
            RandomPart(matrix=one.covariance(other, is_diagonal, place), scale=name)  # type: ignore[arg-type]
            for name, one, other in zip(
                random_names(len(left.random)), left.random, right.random, strict=True
            )
        )
        return cls(components=(*made, *random))

    @property
    def interactions(self) -> Interactions:
        """The one component that depends on the local scales."""
        (found,) = (each for each in self.components if isinstance(each, Interactions))
        return found

    def shrunk(self) -> "Covariance":
        others = (each for each in self.components if not isinstance(each, Unpenalised))
        return Covariance(components=tuple(others))

    def without_interactions(self) -> "Covariance":
        """For when their part is zero. It needs no features and no sums."""
        own, none = self.interactions, _NoInteractions()
        return Covariance(components=tuple(none if at is own else at for at in self.components))

    def parts(self, sums: Any, scales: Globals) -> list[Array]:
        """In the order of `part_names`."""
        return [part for each in self.components for part in each.parts(sums, scales)]

    def matrix(self, sums: PowerSums | None, scales: Globals) -> Array:
        """A new array."""
        return reduce(operator.add, self.parts(sums, scales))


def part_names(rows: DesignMatrix, has_triples: bool = False) -> list[str]:
    names = [name for each in COMPONENTS for name in each.names]
    return names + [ORDER_NAMES[2]] * has_triples + random_names(len(rows.random))


def part_masks(terms: Terms, d: int) -> list[Bool[Array, " t"]]:
    """The terms of each part but the random ones, in the order of `part_names`."""
    return [mask for each in COMPONENTS for mask in each.masks(terms, d)]


def prior_variances(terms: Terms, local: Float[Array, " d"], scales: Globals) -> Float[Array, " t"]:
    """Of each term's coefficient, given the scales."""
    return reduce(operator.add, (each.variances(terms, local, scales) for each in COMPONENTS))
