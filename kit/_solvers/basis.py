"""Weight space: the column of every coefficient, and what the data say about those."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._model.problem import DesignMatrix, GaussianData
from kit._model.random_effects import Clusters, split_absorbed
from kit._model.terms import Terms
from kit._util.arrays import Array, chunks


class QRStatistics(NamedTuple):
    """All that the data say about these terms: ‖y − Φβ‖² = rss + ‖projected − triangle β‖²."""

    terms: Terms
    triangle: Float[Array, "p p"]
    gram: Float[Array, "p p"]
    projected: Float[Array, " p"]
    rss: Array
    rows: Array

    @property
    def random(self) -> None:
        return None

    @property
    def cross(self) -> Float[Array, " p"]:
        return self.projected @ self.triangle

    def residual_sum(self, coefficients: Float[Array, " p"]) -> Array:
        """A sum of squares, so it stays accurate when the fit is nearly perfect."""
        left_over = self.projected - self.triangle @ coefficients
        return self.rss + left_over @ left_over


class RandomStatistics(NamedTuple):
    """For the random terms of a `Basis`. The k that are absorbed have the loadings Z, and c
    clusters."""

    scale_of: Int[Array, " q"]
    gram: Float[Array, "k k c"]  # ZᵀWZ
    with_columns: Float[Array, "k c p"]  # ZᵀWΦ
    cross: Float[Array, "k c"]  # ZᵀWy


class GramStatistics(NamedTuple):
    """The same as inner products. They are quicker to make, but lose digits in a perfect fit."""

    terms: Terms
    gram: Float[Array, "p p"]  # ΦᵀWΦ
    cross: Float[Array, " p"]  # ΦᵀWy
    total: Array  # yᵀWy
    rows: Array
    random: RandomStatistics | None = None  # Φ then ends with the dense random columns

    def residual_sum(self, coefficients: Float[Array, " p"]) -> Array:
        return self.total + coefficients @ (self.gram @ coefficients - 2 * self.cross)


Statistics = QRStatistics | GramStatistics


class Basis(NamedTuple):
    """The listed terms' columns, then each random term's, at some rows. Saved coefficients are in
    this order, so it is part of the file format."""

    terms: Terms
    dense: Float[np.ndarray, "p n"]
    scale_of: Int[np.ndarray, " q"]  # the random term of each dense column after the terms'
    absorbed: tuple[Clusters, ...]

    @classmethod
    def of(cls, rows: DesignMatrix, terms: Terms) -> "Basis":
        dense, (others, absorbed) = rows.columns(terms), split_absorbed(rows.random)
        if others:
            dense = np.vstack([dense, *(each.dense_loadings() for each in others)])
        scale_of = np.repeat(np.arange(len(others)), [each.size for each in others])
        return cls(terms, dense, scale_of, absorbed)

    @property
    def size(self) -> int:
        return len(self.dense) + sum(each.size for each in self.absorbed)

    def combine(self, coefficients: Float[np.ndarray, "... size"]) -> Float[np.ndarray, "... n"]:
        """Σ coefficient · column."""
        start = len(self.dense)
        total = coefficients[..., :start] @ self.dense
        for each in self.absorbed:
            level, weight = known_part(each)
            total += coefficients[..., start + level] * weight
            start += each.size
        return total

    def inner_products(self, data: GaussianData) -> GramStatistics:
        size, weighted = len(self.dense), data.precision * data.response
        gram = np.zeros((size, size))
        for chunk in chunks(len(weighted), size):
            block = self.dense[:, chunk] * np.sqrt(data.precision[chunk])
            gram += block @ block.T
        return GramStatistics(
            terms=self.terms,
            gram=gram,
            cross=self.dense @ weighted,
            total=weighted @ data.response,
            rows=np.int64(len(weighted)),
            random=self._random(data) if self.size > self.terms.size else None,
        )

    def _random(self, data: GaussianData) -> RandomStatistics:
        loadings = [each.loadings().multiply(data.precision).tocsr() for each in self.absorbed]
        k, clusters = len(loadings), self.absorbed[0].size if loadings else 0
        gram = [[one @ other.weight for other in self.absorbed] for one in loadings]
        with_columns = [each @ self.dense.T for each in loadings]
        return RandomStatistics(
            scale_of=self.scale_of,
            gram=np.reshape(gram, (k, k, clusters)),
            with_columns=np.reshape(with_columns, (k, clusters, len(self.dense))),
            cross=np.reshape([each @ data.response for each in loadings], (k, clusters)),
        )


def known_part(clusters: Clusters) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """Each row's level and weight, with no weight for a level that has no coefficient."""
    is_known = clusters.level < clusters.size
    return clusters.level * is_known, clusters.weight * is_known
