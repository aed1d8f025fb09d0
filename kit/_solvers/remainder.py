"""The response's covariance without the terms that the spike-and-slab sampler lists.

That is the noise, any random terms, and any background. Once whitened by it, the listed terms make
an ordinary regression with unit noise.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array, vstack

from kit._model.covariance.interactions import Interactions, Weights
from kit._model.covariance.noise import with_noise
from kit._model.parameters import Globals
from kit._model.problem import Problem
from kit._search.whitening import Whitening
from kit._solvers import linalg
from kit._solvers.base import updated


class Whitener(Protocol):
    """At some scales and row precisions."""

    @property
    def log_volume(self) -> float:
        """Half the covariance's log determinant, up to what depends on the precisions alone."""

    def at(self, scales: Globals) -> "Whitener": ...

    def apply(self, columns: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... m"]: ...

    def solved(self, white: Float[np.ndarray, "k m"]) -> Float[np.ndarray, "k n"]:
        """The covariance's inverse, times the columns that these were whitened from."""


class Remainder(Protocol):
    @property
    def size(self) -> int:
        """How many standard normal numbers make a draw of its terms."""

    def whitener(self, scales: Globals, precision: Float[np.ndarray, " n"]) -> Whitener: ...

    def prior_draws(
        self, scales: Globals, normals: Float[np.ndarray, "k size"]
    ) -> Float[np.ndarray, "k n"]:
        """Of the sum of its terms, without the noise."""

    def coefficients(
        self, scales: Globals, normals: np.ndarray, solved: Float[np.ndarray, "k n"]
    ) -> Float[np.ndarray, "k q"]:
        """Those that a draw keeps, by Matheron's rule."""


def remainder_of(problem: Problem, is_dense: bool, has_background: bool) -> Remainder:
    if is_dense:
        return DenseRemainder.of(problem, has_background)
    rows, precision = problem.rows, problem.observed.precision
    loadings = vstack([csr_array((0, rows.size)), *(each.loadings() for each in rows.random)])
    whitening = Whitening.of(rows, precision, np.ones(len(rows.random))) if rows.random else None
    return SparseRemainder(loadings.tocsr(), [each.size for each in rows.random], whitening)


class SparseRemainder(NamedTuple):
    """Nothing is N × N."""

    loadings: csr_array
    sizes: list[int]  # of the random terms
    whitening: Whitening | None

    @property
    def size(self) -> int:
        return self.loadings.shape[0]

    def whitener(self, scales: Globals, precision: np.ndarray) -> Whitener:
        if self.whitening is None:
            return _Diagonal(np.sqrt(precision), scales.sigma)
        return _Clustered(self.whitening.with_precision(precision), 1.0).at(scales)

    def prior_draws(self, scales: Globals, normals: np.ndarray) -> np.ndarray:
        return (self._sds(scales) * normals) @ self.loadings if self.sizes else np.zeros(1)

    def coefficients(self, scales: Globals, normals: np.ndarray, solved: np.ndarray) -> np.ndarray:
        if not self.sizes:
            return normals
        sds = self._sds(scales)
        return sds * (normals + sds * (self.loadings @ solved.T).T)

    def _sds(self, scales: Globals) -> np.ndarray:
        return scales.random_sds.repeat(self.sizes)


class _Diagonal(NamedTuple):
    root: Float[np.ndarray, " n"]  # of the precisions
    sigma: float

    @property
    def log_volume(self) -> float:
        return len(self.root) * np.log(self.sigma)

    def at(self, scales: Globals) -> "_Diagonal":
        return _Diagonal(self.root, scales.sigma)

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return columns * (self.root / self.sigma)

    def solved(self, white: np.ndarray) -> np.ndarray:
        return self.apply(white)


class _Clustered(NamedTuple):
    whitening: Whitening
    sigma: float

    @property
    def log_volume(self) -> float:
        return len(self.whitening.root) * np.log(self.sigma) + self.whitening.log_determinant / 2

    def at(self, scales: Globals) -> "_Clustered":
        ratios = scales.random_sds / scales.sigma
        return _Clustered(self.whitening.with_ratios(ratios), scales.sigma)

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return self.whitening.apply(columns) / self.sigma

    def solved(self, white: np.ndarray) -> np.ndarray:
        return self.whitening.weighted(white) / self.sigma


@dataclass(frozen=True)
class DenseRemainder:
    """A weighted sum of fixed matrices: the random terms', then the background's."""

    matrices: Float[np.ndarray, "parts n n"]

    @classmethod
    def of(cls, problem: Problem, has_background: bool) -> "DenseRemainder":
        rows, structure = problem.rows, problem.structure
        matrices = [each.covariance(each, False) for each in rows.random]  # type: ignore[arg-type]
        if has_background:
            kernel, ones = (
                Interactions.between(structure, rows, rows, False),
                np.ones(len(rows.features)),
            )
            sums = updated(kernel, kernel.empty(), 0 * ones, ones)
            matrices += kernel.parts(sums, Globals.of(q=0.0))
            matrices += [sums.squares] * structure.has_squares
        shape = rows.size, rows.size
        return cls(np.array([np.broadcast_to(each, shape) for each in matrices or [np.zeros(1)]]))

    @cached_property
    def _roots(self) -> list[Float[np.ndarray, "n rank"]]:
        return [linalg.root_of(each, tolerance=1e-10) for each in self.matrices]

    @property
    def size(self) -> int:
        return self.matrices.shape[0] * self.matrices.shape[1]

    def variances(self, scales: Globals) -> Float[np.ndarray, " parts"]:
        return np.append(scales.random_sds**2, Weights.of(scales))[: len(self.matrices)]

    def whitener(self, scales: Globals, precision: np.ndarray) -> Whitener:
        covariance = np.tensordot(self.variances(scales), self.matrices, 1)
        lower = linalg.cholesky(with_noise(covariance, scales.sigma, precision))
        return _Dense(self, precision, lower)

    def prior_draws(self, scales: Globals, normals: np.ndarray) -> np.ndarray:
        parts = zip(
            self.variances(scales), np.hsplit(normals, len(self._roots)), self._roots, strict=True
        )
        return np.sum([v**0.5 * own[:, : root.shape[1]] @ root.T for v, own, root in parts], 0)

    def coefficients(self, scales: Globals, normals: np.ndarray, solved: np.ndarray) -> np.ndarray:
        return normals[:, :0]


class _Dense(NamedTuple):
    remainder: DenseRemainder
    precision: Float[np.ndarray, " n"]
    lower: Float[np.ndarray, "n n"]

    @property
    def log_volume(self) -> float:
        return np.log(self.lower.diagonal()).sum()

    def at(self, scales: Globals) -> Whitener:
        return self.remainder.whitener(scales, self.precision)

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return linalg.solve_lower(self.lower, columns.T).T

    def solved(self, white: np.ndarray) -> np.ndarray:
        return linalg.solve_lower(self.lower, white.T, transposed=True).T
