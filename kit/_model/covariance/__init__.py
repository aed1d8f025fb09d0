"""The prior of the linear predictor, given the scales: as a covariance between rows, for function
space, and as the variances of single terms, for weight space."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np
from jaxtyping import Float

from kit._model.covariance.categories import CategoryRoots
from kit._model.covariance.interactions import Interactions, PowerSums, Weights
from kit._model.covariance.outer_products import products
from kit._model.problem import DesignMatrix
from kit._model.scales import SLABS, Globals, random_names
from kit._model.structure import TermStructure
from kit._model.terms import Terms
from kit._util.arrays import Array, namespace, plus_diagonal
from kit._util.place import Place
from kit._util.pytree import pytree, static

UNPENALISED_VARIANCE = 100.0  # of the intercept and of each covariate


@pytree
class Covariance:
    """Between two sets of rows."""

    unpenalised: tuple[Float[Array, "f n"], Float[Array, "f m"]] | None
    kernel: Interactions | None
    random: tuple[Array, ...]  # of each random term, if its sd is 1
    is_diagonal: bool = static()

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
        terms = zip(left.random, right.random, strict=True)
        return cls(
            unpenalised=(left.unpenalised, right.unpenalised),
            kernel=Interactions.between(structure, left, right, is_diagonal),
            random=tuple(one.covariance(other, is_diagonal, place) for one, other in terms),  # type: ignore[arg-type]
            is_diagonal=is_diagonal,
        )

    @property
    def interactions(self) -> Interactions:
        """The one part that depends on the local scales."""
        assert self.kernel is not None
        return self.kernel

    def with_roots(self, structure: TermStructure, rows: DesignMatrix) -> "Covariance":
        """For a covariance among these rows, which are given without their padding."""
        roots = CategoryRoots.of(structure, rows.features)
        return replace(self, kernel=self.interactions.with_roots(roots))

    def shrunk(self) -> "Covariance":
        return replace(self, unpenalised=None)

    def without_interactions(self) -> "Covariance":
        """For when their part is zero. It needs no features and no sums."""
        return replace(self, kernel=None)

    def parts(self, sums: PowerSums | None, scales: Globals) -> list[Array]:
        """In the order of `part_names`."""
        parts = []
        if self.unpenalised is not None:
            weights = np.full(len(self.unpenalised[0]), UNPENALISED_VARIANCE)
            parts.append(products(*self.unpenalised, weights, self.is_diagonal))
        parts += (0.0, 0.0) if sums is None else self.interactions.parts(sums, scales)
        random = zip(random_names(len(self.random)), self.random, strict=True)
        return parts + [scales[name] ** 2 * matrix for name, matrix in random]

    def matrix(self, sums: PowerSums | None, scales: Globals) -> Array:
        """A new array."""
        return reduce(operator.add, self.parts(sums, scales))


def part_names(rows: DesignMatrix, has_triples: bool = False) -> list[str]:
    """The rows of `variance_explained`."""
    of_terms = ["covariates", "main_effects", "pairs"] + ["triples"] * has_triples
    return of_terms + random_names(len(rows.random))


def prior_variances(terms: Terms, local: Float[Array, " d"], scales: Globals) -> Float[Array, " t"]:
    """Of each term's coefficient, apart from any slab."""
    xp, weights, d = namespace(local, terms.factors), Weights.of(scales), len(local)
    weight = xp.where(terms.first == terms.second, weights.square, weights.pair)
    weight = xp.where(terms.is_main, weights.main, weight) * (terms.order <= 2)
    within = Terms(factors=terms.factors.clip(max=d - 1))
    shrunk = (terms.first < d) * weight * within.product_of(local) ** 2
    return UNPENALISED_VARIANCE * (terms.first >= d) + shrunk


def slab_variances(included: Terms, scales: Globals) -> Float[np.ndarray, " t"]:
    """Of the terms that a draw of spike and slab includes. Each order has one variance."""
    return (scales.sigma * np.array([scales[name] for name in SLABS]))[included.order - 1] ** 2


def with_noise(
    covariance: Float[Array, "n n"], sigma: Array, precision: Float[Array, " n"]
) -> Float[Array, "n n"]:
    """A row of padding has no precision and no covariance. Variance 1 makes it count for nothing.

    NumPy's `covariance` is overwritten.
    """
    xp, is_row = namespace(covariance, sigma, precision), precision > 0
    variance = xp.where(is_row, sigma**2 / xp.where(is_row, precision, 1.0), 1.0)
    return plus_diagonal(covariance, variance)
