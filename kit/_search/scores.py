"""How well features and their products match a residual. Scores only steer proposals."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._model.problem import GaussianData, Problem
from kit._model.terms import Terms
from kit._util.arrays import TINY, chunks
from kit._util.place import Unsent

RANKED_AT_ONCE = 2**19  # values, since ranking takes twice their memory


class Scorer(NamedTuple):
    """Scores are z statistics, for residuals that are already weighted by their precision."""

    problem: Problem
    information: Float[np.ndarray, " d"]  # xᵀWx
    # A column's size as one factor of a product. Heavy tails inflate it, since two such columns
    # can match a residual through a single row.
    product_size: Float[np.ndarray, " d"]
    square_information: Float[np.ndarray, " d"]  # of x², centred
    neighbours: dict[Any, Any]  # those that `weighted_neighbours` has found

    @classmethod
    def build(cls, problem: Problem) -> "Scorer":
        features, precision = problem.rows.features, problem.observed.precision
        memo = features.memo if (precision == 1).all() else {}
        if "scorer" in memo:
            return cls(problem, *memo["scorer"])
        second, fourth = np.empty((2, len(features)))
        for chunk, values in features.chunks():
            squared = values**2
            second[chunk], fourth[chunk] = squared @ precision, squared**2 @ precision
        kurtosis = fourth * precision.sum() / second**2
        size = np.sqrt(second / precision.sum()) * np.maximum(kurtosis / 3, 1) ** 0.25
        memo["scorer"] = second, size, fourth - second**2 / precision.sum(), Unsent()
        return cls(problem, *memo["scorer"])

    def of_working_data(self, observed: GaussianData) -> "Scorer":
        """The columns keep their sizes."""
        return self._replace(problem=replace(self.problem, observed=observed), neighbours=Unsent())

    @property
    def mean_square(self) -> Float[np.ndarray, " d"]:
        """Of each column, weighted by the rows' precisions. It is 1 for a standardised one."""
        return self.information / self.problem.observed.precision.sum()

    def normalize(self, residual: np.ndarray) -> np.ndarray:
        spread = np.sqrt(np.mean(residual**2 / self.problem.observed.precision))
        return residual / max(spread, TINY)

    def features(
        self, residual: np.ndarray, partners: Int[np.ndarray, " p"]
    ) -> Float[np.ndarray, "p+1 d"]:
        """|z| of every feature alone, then roughly of its product with each partner."""
        features, structure = self.problem.rows.features, self.problem.structure
        factors = np.vstack([np.ones_like(residual), features[partners]])
        z = features.project(factors * self.normalize(residual), rough=True)
        np.abs(z, out=z)
        z[0] *= structure.is_shrunk() / np.sqrt(self.information)
        z[1:] /= self.product_size * np.sqrt(self.problem.observed.precision.sum())
        z[1:] /= self.product_size[partners, None]
        z[1:] *= structure.exists(partners[:, None], np.arange(len(features)))
        return z

    def squares(self, residual: np.ndarray) -> Float[np.ndarray, " d"]:
        """|z| of every feature's square, or 0 if that is not a term."""
        features, structure = self.problem.rows.features, self.problem.structure
        residual, z = self.normalize(residual), np.zeros(len(features))
        squared = np.flatnonzero(structure.squared & (self.square_information > 0))
        for chunk in chunks(len(squared), len(residual)):
            at = squared[chunk]
            z[at] = np.abs(features[at] ** 2 @ residual) / np.sqrt(self.square_information[at])
        return z

    def best_z(self, residual: np.ndarray, partners: np.ndarray) -> Float[np.ndarray, " d"]:
        """Each feature's best |z|: alone, squared, or with one of the partners."""
        return np.maximum(self.features(residual, partners).max(0), self.squares(residual))

    def terms(self, residual: np.ndarray, terms: Terms) -> Float[np.ndarray, " t"]:
        """|z| of each term."""
        rows, observed = self.problem.rows, self.problem.observed
        residual, z = self.normalize(residual), np.empty(terms.size)
        for chunk in chunks(terms.size, 8 * rows.size):  # small, since every chain does this
            columns = rows.columns(terms.take(chunk))
            information = (columns**2 @ observed.precision).clip(min=TINY)
            z[chunk] = np.abs(columns @ residual) / np.sqrt(information)
        return z


def best_terms(z: Float[np.ndarray, "p+1 d"], partners: Int[np.ndarray, " p"], count: int) -> Terms:
    """By scores in the layout of `Scorer.features`: main effects, and then products."""
    row, feature = np.divmod(largest(z.ravel(), count, above=0), z.shape[1])
    products = Terms.products(partners[row[row > 0] - 1], feature[row > 0])
    return Terms.join(Terms.mains(feature[row == 0]), products)


def largest(values: np.ndarray, count: int, above: float | None = None) -> Int[np.ndarray, " k"]:
    """Where the `count` largest values are, largest first."""
    if above is not None:
        count = min(count, int(np.count_nonzero(values > above)))
    if len(values) > 2 * (step := max(RANKED_AT_ONCE, 2 * count)):
        starts = range(0, len(values), step)
        top = np.concatenate([at + largest(values[at : at + step], count) for at in starts])
        return top[largest(values[top], count)]
    top = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    return top[np.argsort(-values[top], kind="stable")]
