"""Random terms: effects that rows share, as members of one cluster, as relatives, or in time.

A term has `size` coefficients, which are independent and have one sd. Each row has a loading on
each. A new row may also have a part that no training row shares, which is `unseen`.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from kit._model.features import Features
from kit._util.arrays import Array, padded
from kit._util.place import Place, Unsent
from kit._util.pytree import pytree, static

COLUMNS_PER_PRODUCT = 512  # with fewer, adding to the matrix takes longer than multiplying


@pytree
class Clusters:
    """An intercept or a slope for each level of a grouping column."""

    level: Int[np.ndarray, " n"]  # from `size` up, one that training did not have
    weight: Float[np.ndarray, " n"]  # the level's loading, times the centred column for a slope
    size: int = static()
    grouping: int = static()  # the same for the terms of one grouping column

    def take(self, rows: Any) -> "Clusters":
        return replace(self, level=self.level[rows], weight=self.weight[rows])

    def padded(self, n: int) -> "Clusters":
        return replace(self, level=padded(self.level, n), weight=padded(self.weight, n))

    def blank(self, n: int) -> "Clusters":
        """At n rows that it does not reach."""
        return replace(self, level=np.zeros(n, int), weight=np.zeros(n))

    @property
    def unseen(self) -> "Clusters":
        return replace(self, weight=self.weight * (self.level >= self.size))

    def loadings(self) -> csr_array:
        """(size, n)."""
        rows = np.flatnonzero(self.level < self.size)
        shape = self.size, len(self.level)
        return csr_array((self.weight[rows], (self.level[rows], rows)), shape)

    def dense_loadings(self) -> Float[np.ndarray, "size n"]:
        return self.loadings().toarray()

    def covariance(self, other: "Clusters", is_diagonal: bool, place: Place = Place.HOST) -> Array:
        """With the same term at other rows, if its sd is 1."""
        if is_diagonal:
            return (self.level == other.level) * self.weight * other.weight
        return place.run(Clusters._with_each_row_of, self, other)

    def _with_each_row_of(self, other: "Clusters") -> Float[Array, "n m"]:
        return (self.level[:, None] == other.level) * self.weight[:, None] * other.weight


@pytree
class Relatives:
    """Effects whose covariance is a kinship matrix: Σ variance · column columnᵀ."""

    columns: Features  # a root of the matrix, or the features that it is built from
    variances: Float[np.ndarray, " size"]
    unseen: Clusters  # each row's individual, with weight 1 if the matrix does not have it

    @property
    def size(self) -> int:
        return len(self.columns)

    @property
    def level(self) -> Int[np.ndarray, " n"]:
        return self.unseen.level

    def take(self, rows: Any) -> "Relatives":
        return replace(self, columns=self.columns.of_rows(rows), unseen=self.unseen.take(rows))

    def padded(self, n: int) -> "Relatives":
        columns = self.columns.with_padding()
        variances = padded(self.variances, len(columns))
        return Relatives(columns=columns, variances=variances, unseen=self.unseen.padded(n))

    def blank(self, n: int) -> "Relatives":
        return replace(self, columns=Features.zeros(self.size, n), unseen=self.unseen.blank(n))

    def loadings(self) -> csr_array:
        return csr_array(self.dense_loadings())

    def dense_loadings(self) -> Float[np.ndarray, "size n"]:
        return np.sqrt(self.variances)[:, None] * self.columns[:]

    def covariance(self, other: "Relatives", is_diagonal: bool, place: Place = Place.HOST) -> Array:
        """Do not write to the result."""
        is_own = other is self and not is_diagonal
        if is_own and place in self._among_own_rows:
            return self._among_own_rows[place]
        total = self.unseen.covariance(other.unseen, is_diagonal, place)
        for chunk, values in self.columns.chunks(COLUMNS_PER_PRODUCT):
            sds = np.sqrt(self.variances[chunk, None])
            left = values * sds
            right = left if is_own else other.columns[chunk] * sds
            if is_diagonal:
                total += (left * right).sum(0)
            else:
                total = place.run(_plus_products, total, left, right, reusing=True)
        return self._among_own_rows.setdefault(place, total) if is_own else total

    @cached_property
    def _among_own_rows(self) -> dict[Place, Float[Array, "n n"]]:
        """It is asked for many times, and costs N²D."""
        return Unsent()


def _plus_products(total: Array, left: Float[Array, "k n"], right: Float[Array, "k m"]) -> Array:
    total += left.T @ right
    return total


@pytree
class Drift:
    """An Ornstein-Uhlenbeck process in each series, with a coefficient for each training time.

    The first coefficient sets a series' middle time, and each later one the middle of a stretch,
    given its two ends (Lévy's construction). That is exact, and a row loads on only log₂ N of them.
    """

    coefficient: Int[np.ndarray, "depth n"]
    weight: Float[np.ndarray, "depth n"]
    unseen: Clusters  # each row's time, with the sd that the training times leave it
    size: int = static()

    @classmethod
    def between(
        cls,
        knots: Float[np.ndarray, " size"],
        stretch: Int[np.ndarray, "2 n"],
        time: Float[np.ndarray, " n"],
        rate: float,
        unseen: Clusters,
    ) -> "Drift":
        """A row's series has the training times `knots[start:end]` of its `stretch`, in order.
        Times d apart have the correlation exp(−rate · d)."""

        def renewed(gap: np.ndarray) -> np.ndarray:
            return -np.expm1(-2 * rate * gap)

        def variance(before: np.ndarray, at: np.ndarray, after: np.ndarray) -> np.ndarray:
            return renewed(at - before) * renewed(after - at) / renewed(after - before)

        start, end = stretch.copy()
        before, after = np.full(len(time), -np.inf), np.full(len(time), np.inf)
        shape = int((end - start).max(initial=1)).bit_length(), len(time)
        coefficient, weight = np.zeros(shape, int), np.zeros(shape)
        for depth in range(len(weight)):
            rows = np.flatnonzero(start < end)
            middle, own = (start[rows] + end[rows]) // 2, time[rows]
            knot, is_early = knots[middle], own < knots[middle]
            edge = np.where(is_early, before[rows], after[rows])
            share = np.exp(-rate * abs(own - knot)) * renewed(abs(own - edge))
            sd = np.sqrt(variance(before[rows], knot, after[rows]))
            coefficient[depth, rows] = middle
            weight[depth, rows] = sd * share / renewed(abs(knot - edge))
            early, late = rows[is_early], rows[~is_early]
            end[early], after[early] = middle[is_early], knot[is_early]
            start[late], before[late] = middle[~is_early] + 1, knot[~is_early]
        weight[weight < np.finfo(float).eps] = 0.0
        unseen = replace(unseen, weight=np.sqrt(variance(before, time, after)))
        return cls(coefficient=coefficient, weight=weight, unseen=unseen, size=len(knots))

    @property
    def level(self) -> Int[np.ndarray, " n"]:
        return self.unseen.level

    def take(self, rows: Any) -> "Drift":
        coefficient, weight = self.coefficient[:, rows], self.weight[:, rows]
        return replace(self, coefficient=coefficient, weight=weight, unseen=self.unseen.take(rows))

    def padded(self, n: int) -> "Drift":
        coefficient, weight = padded(self.coefficient, n), padded(self.weight, n)
        return replace(self, coefficient=coefficient, weight=weight, unseen=self.unseen.padded(n))

    def blank(self, n: int) -> "Drift":
        return self.take(slice(0)).padded(n)

    def loadings(self) -> csr_array:
        at = np.nonzero(self.weight)
        shape = self.size, len(self.level)
        return csr_array((self.weight[at], (self.coefficient[at], at[1])), shape)

    def dense_loadings(self) -> Float[np.ndarray, "size n"]:
        return self.loadings().toarray()

    def covariance(self, other: "Drift", is_diagonal: bool, place: Place = Place.HOST) -> Array:
        left, unseen = self.loadings(), self.unseen.covariance(other.unseen, is_diagonal)
        if is_diagonal:
            return unseen + left.multiply(other.loadings()).sum(0)
        return place.put(unseen + left.T @ other.dense_loadings())


RandomTerm = Clusters | Relatives | Drift


def split_absorbed(
    terms: tuple[RandomTerm, ...],
) -> tuple[tuple[RandomTerm, ...], tuple[Clusters, ...]]:
    """The terms that weight space gives dense columns, and those of the last grouping column,
    which it integrates out cluster by cluster."""
    clusters = [each for each in terms if isinstance(each, Clusters)]
    absorbed = tuple(each for each in clusters if each.grouping == clusters[-1].grouping)
    return terms[: len(terms) - len(absorbed)], absorbed
