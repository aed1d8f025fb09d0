"""Least squares for rows that have weights and share random effects, at fixed variance ratios.

With weighted loadings Z, the rows' covariance is σ²(I + ZᵀZ). The least-squares problem gains a row
for each random coefficient (Bates et al., 2015), so nothing is N × N.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.sparse import csr_array, diags_array, eye_array, vstack
from scipy.sparse.linalg import splu

from kit._model.problem import DesignMatrix, Problem
from kit._model.random_effects import Relatives
from kit._model.terms import Terms
from kit._solvers.linalg import root_of
from kit._util.arrays import Array

RATIO_RANGE = 0.05, 300.0  # of a random term's sd to the noise's; less would be a poor start


class Whitening:
    """`ratios` are each random term's sd over the noise's. The arrays may be sparse."""

    def __init__(
        self,
        precision: Float[np.ndarray, " n"],
        loadings: "_Loadings",
        ratios: np.ndarray,
        gram: Array = None,
    ) -> None:
        self.root, self.ratios, self._unit = np.sqrt(precision), ratios, loadings
        self._precision = precision
        self._gram = (loadings.matrix * precision) @ loadings.matrix.T if gram is None else gram
        self._scales = diags_array(np.repeat(ratios, loadings.sizes))

    @classmethod
    def of(cls, rows: DesignMatrix, precision: np.ndarray, ratios: np.ndarray) -> "Whitening":
        return cls(precision, _Loadings.of(rows), ratios)

    @classmethod
    def estimated(cls, problem: Problem, terms: Terms, unit_noise: bool) -> "Whitening":
        """By maximum likelihood, beside these terms."""
        (response, precision), count = problem.observed, len(problem.rows.random)
        first = cls.of(problem.rows, precision, np.ones(count))
        if not count:
            return first
        columns = problem.rows.columns(terms)

        def at(logs: np.ndarray) -> "Whitening":
            return first.with_ratios(np.exp(logs))

        def deviance(logs: np.ndarray) -> float:
            whitening = at(logs)
            white = whitening.least_squares(columns, response)[1]
            rss, spare = white @ white + 1e-300, max(len(response) - terms.size, 1)
            volume = whitening.log_determinant
            return (volume + (rss if unit_noise else spare * np.log(rss))) / len(response)

        options = {"maxiter": 15, "eps": 1e-4, "ftol": 1e-5}
        bounds = [np.log(RATIO_RANGE)] * count
        return at(minimize(deviance, np.full(count, -0.5), bounds=bounds, options=options).x)

    def with_precision(self, precision: Float[np.ndarray, " n"]) -> "Whitening":
        return Whitening(precision, self._unit, self.ratios)

    def with_ratios(self, ratios: np.ndarray) -> "Whitening":
        return Whitening(self._precision, self._unit, ratios, self._gram)

    @property
    def sizes(self) -> list[int]:
        """How many coefficients each random term has."""
        return self._unit.sizes

    @cached_property
    def sparse_loadings(self) -> csr_array:
        return csr_array(self.loadings)

    @property
    def log_determinant(self) -> float:
        return self._factor.log_determinant

    @cached_property
    def loadings(self) -> Array:
        """Times the ratios, and without the weights."""
        return self._scales @ self._unit.matrix

    @cached_property
    def _factor(self) -> "_Factor":
        matrix = self._scales @ self._gram @ self._scales + eye_array(self._gram.shape[0])
        if isinstance(matrix, np.ndarray):
            dense = cho_factor(matrix)
            return _Factor(partial(cho_solve, dense), 2 * np.log(dense[0].diagonal()).sum())
        sparse = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
        return _Factor(sparse.solve, np.log(np.abs(sparse.U.diagonal())).sum())

    def apply(self, columns: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... n+q"]:
        """Each column's weighted residuals from the random terms, then its random coefficients."""
        if not len(self.ratios):
            return columns * self.root
        effects = self._factor.solve(self.loadings @ (columns * self.root**2).T).T
        return np.concatenate([(columns - effects @ self.loadings) * self.root, effects], axis=-1)

    def weighted(self, white: Float[np.ndarray, "... n+q"]) -> Float[np.ndarray, "... n"]:
        """The residuals, times their precision."""
        return white[..., : len(self.root)] * self.root

    def effects(self, white: Float[np.ndarray, " n+q"]) -> Float[np.ndarray, " q"]:
        """The coefficients of `loadings`."""
        return white[len(self.root) :]

    def least_squares(
        self, columns: np.ndarray, response: np.ndarray, penalty: np.ndarray | None = None
    ) -> tuple[np.ndarray, Float[np.ndarray, " n+q"]]:
        """The coefficients, and the whitened residuals. `penalty` is a ridge for each column."""
        matrix, white = self.apply(columns).T, self.apply(response)
        ridge = np.zeros((0, len(columns))) if penalty is None else np.diag(np.sqrt(penalty))
        stacked = np.vstack([matrix, ridge]), np.append(white, np.zeros(len(ridge)))
        coefficients = np.linalg.lstsq(*stacked)[0]
        return coefficients, white - matrix @ coefficients


class _Factor(NamedTuple):
    solve: Callable[[np.ndarray], np.ndarray]
    log_determinant: float


class _Loadings(NamedTuple):
    matrix: Float[Array, "q n"]
    sizes: list[int]  # of the random terms

    @classmethod
    def of(cls, rows: DesignMatrix) -> "_Loadings":
        """Kinship from more features than rows is cut down to a root of the same matrix."""
        parts = [
            csr_array(root_of(each.covariance(each, is_diagonal=False)).T)
            if isinstance(each, Relatives) and each.size > rows.size
            else each.loadings()
            for each in rows.random
        ]
        matrix = vstack([csr_array((0, rows.size)), *parts], format="csr")
        is_dense = 10 * matrix.nnz > np.prod(matrix.shape)
        return cls(matrix.toarray() if is_dense else matrix, [each.shape[0] for each in parts])
