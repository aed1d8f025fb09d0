"""Whitening by the response's covariance without the listed terms: the noise's, and that of any
random terms. The listed terms then make an ordinary regression with unit noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.sparse import csc_array, csr_array, diags_array, eye_array, hstack, tril, vstack
from scipy.sparse.linalg import SuperLU, splu

from kit._model.problem import DesignMatrix, Problem
from kit._model.random_effects import Relatives
from kit._model.scales import Globals
from kit._model.terms import Terms
from kit._solvers import linalg
from kit._util.arrays import TINY, Array, chunks

RATIO_RANGE = 0.05, 300.0  # of a random term's sd to the noise's; less would be a poor start


def _symmetric_lu(matrix: Array) -> SuperLU:
    return splu(csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})


class Woodbury(NamedTuple):
    """The inverse of a covariance, as root (I − BᵀB) root.

    B is a recurrence, in compressed rows: each entry of Bx is a sum over x and the entries before
    it. If there are no `places`, each is a sum over all of x.
    """

    root: Float[np.ndarray, " n"]
    starts: Int[np.ndarray, " q+1"]
    places: Int[np.ndarray, " entries"]
    weights: Float[np.ndarray, " entries"]

    @classmethod
    def of(cls, root: np.ndarray, loadings: Array) -> "Woodbury":
        """For noise with the sds 1/root, and standard normal coefficients of these loadings."""
        (q, n), white = loadings.shape, loadings * root
        if isinstance(white, np.ndarray):
            if q:
                white = linalg.invert_lower(linalg.cholesky(white @ white.T + np.eye(q))) @ white
            return cls(root, np.arange(q + 1) * n, np.arange(0), white.ravel())
        factor = _symmetric_lu(white @ white.T + eye_array(q))
        pivots = diags_array(np.sqrt(factor.U.diagonal()))
        earlier = -tril(factor.L, -1) @ pivots
        rows = csr_array(
            pivots.power(-1) @ hstack([white.tocsr()[np.argsort(factor.perm_c)], earlier])
        )
        return cls(root, rows.indptr.astype(int), rows.indices.astype(int), rows.data)


class Whitener(ABC):
    """At some scales and row precisions. It factorises only when it must."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many standard normal numbers make a draw of its terms."""

    @property
    @abstractmethod
    def log_volume(self) -> float:
        """Half the covariance's log determinant, up to what depends on the precisions alone."""

    @abstractmethod
    def at(self, scales: Globals) -> "Whitener": ...

    @abstractmethod
    def with_precision(self, precision: Float[np.ndarray, " n"]) -> "Whitener": ...

    def given(self, scales: Globals, precision: Float[np.ndarray, " n"]) -> "Whitener":
        return self.with_precision(precision).at(scales)

    @abstractmethod
    def apply(self, columns: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... m"]: ...

    @abstractmethod
    def solved(self, white: Float[np.ndarray, "... m"]) -> Float[np.ndarray, "... n"]:
        """The covariance's inverse, times the columns that these were whitened from."""

    @abstractmethod
    def woodbury(self) -> Woodbury: ...

    @abstractmethod
    def prior_draws(self, normals: Float[np.ndarray, "k size"]) -> Float[np.ndarray, "k n"]:
        """Of the sum of its terms, without the noise."""

    @abstractmethod
    def coefficients(self, normals: np.ndarray, solved: np.ndarray) -> Float[np.ndarray, "k q"]:
        """Those that a draw keeps, by Matheron's rule."""


@dataclass(frozen=True, kw_only=True)
class Whitening(Whitener):
    """With weighted loadings Z, the rows' covariance is σ²(I + ZᵀZ). The least-squares problem
    gains a row for each random coefficient (Bates et al., 2015), so nothing is N × N."""

    precision: Float[np.ndarray, " n"]
    unit: Float[Array, "q n"]  # the loadings if every ratio is 1. They may be sparse
    gram: Float[Array, "q q"]  # of those, with the precisions
    sizes: list[int]  # how many coefficients each random term has
    ratios: np.ndarray  # of each random term's sd to the noise's
    sigma: float = 1.0

    @classmethod
    def of(
        cls, rows: DesignMatrix, precision: np.ndarray, ratios: np.ndarray | None = None
    ) -> "Whitening":
        """Kinship from more features than rows is cut down to a root of the same matrix."""
        parts = [
            csr_array(linalg.root_of(each.covariance(each, is_diagonal=False)).T)
            if isinstance(each, Relatives) and each.size > rows.size
            else each.loadings()
            for each in rows.random
        ]
        unit = vstack([csr_array((0, rows.size)), *parts], format="csr")
        unit = unit.toarray() if 10 * unit.nnz >= np.prod(unit.shape) else unit
        return cls(
            precision=precision,
            unit=unit,
            gram=(unit * precision) @ unit.T,
            sizes=[each.shape[0] for each in parts],
            ratios=np.ones(len(parts)) if ratios is None else ratios,
        )

    @classmethod
    def estimated(cls, problem: Problem, terms: Terms, unit_noise: bool) -> "Whitening":
        """By maximum likelihood, beside these terms."""
        (response, precision), count = problem.observed, len(problem.rows.random)
        first = cls.of(problem.rows, precision)
        if not count:
            return first
        columns, spare = problem.rows.columns(terms), max(problem.effective_size - terms.size, 1)

        def deviance(logs: np.ndarray) -> float:
            whitening = first.with_ratios(np.exp(logs))
            white = whitening.least_squares(columns, response)[1]
            rss = white @ white + 1e-300
            misfit = rss if unit_noise else spare * np.log(rss)
            return (whitening.log_determinant + misfit) / len(response)

        options = {"maxiter": 15, "eps": 1e-4, "ftol": 1e-5}
        bounds = [np.log(RATIO_RANGE)] * count
        best = minimize(deviance, np.full(count, -0.5), bounds=bounds, options=options)
        return first.with_ratios(np.exp(best.x))

    def with_precision(self, precision: np.ndarray) -> "Whitening":
        return replace(self, precision=precision, gram=(self.unit * precision) @ self.unit.T)

    def with_ratios(self, ratios: np.ndarray) -> "Whitening":
        return replace(self, ratios=ratios)

    def at(self, scales: Globals) -> "Whitening":
        return replace(self, ratios=scales.random_sds / scales.sigma, sigma=scales.sigma)

    @property
    def size(self) -> int:
        return self.unit.shape[0]

    @cached_property
    def root(self) -> Float[np.ndarray, " n"]:
        """Of the noise's precision."""
        return np.sqrt(self.precision) / self.sigma

    @cached_property
    def loadings(self) -> Array:
        """Times the ratios, and without the weights."""
        return self._scales @ self.unit if self.size else self.unit

    @cached_property
    def sparse_loadings(self) -> csr_array:
        return csr_array(self.loadings)

    @property
    def log_determinant(self) -> float:
        """Of I + ZᵀZ."""
        return self._factor[1] if self.size else 0.0

    @property
    def log_volume(self) -> float:
        return len(self.precision) * np.log(self.sigma) + self.log_determinant / 2

    def apply(self, columns: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... n+q"]:
        """Each column's weighted residuals from the random terms, then its random coefficients."""
        if not self.size:
            return columns * self.root
        effects = self._factor[0](self.loadings @ (columns * self.precision).T).T
        residuals = (columns - effects @ self.loadings) * self.root
        return np.concatenate([residuals, effects / self.sigma], axis=-1)

    def solved(self, white: np.ndarray) -> np.ndarray:
        return white[..., : len(self.root)] * self.root

    def leverages(self) -> Float[np.ndarray, " n"]:
        """The share of each row's own noise that the random terms fit."""
        found = np.zeros(len(self.precision))
        for chunk in chunks(len(found), 8 * self.size) if self.size else ():
            own = self.sparse_loadings[:, chunk].toarray()
            found[chunk] = (own * self._factor[0](own)).sum(0) * self.precision[chunk]
        return found

    def squares(self, estimates: Float[np.ndarray, " q"]) -> Float[np.ndarray, " q"]:
        """Of the standardised coefficients. Under the model, an estimate's square has the mean of
        its reliability, which is taken as if the other coefficients were known."""
        return estimates**2 / (1 - 1 / self._precision_of_effects.diagonal()).clip(min=TINY)

    def effects(self, white: Float[np.ndarray, "... n+q"]) -> Float[np.ndarray, "... q"]:
        """The coefficients of `loadings`, over σ."""
        return white[..., len(self.root) :]

    def posterior_root(self) -> csr_array:
        """R, with RᵀR the covariance of the standardised coefficients: the inverse of I + ZZᵀ.

        A triangular I − N has the inverse (I + N)(I + N²)(I + N⁴)…, which is as sparse as the tree
        of its elimination is shallow.
        """
        factor = _symmetric_lu(self._precision_of_effects)
        power = csr_array(-tril(factor.L, -1))
        inverse = eye_array(self.size, format="csr")
        while power.nnz:
            inverse, power = inverse + inverse @ power, power @ power
        return csr_array(diags_array(factor.U.diagonal() ** -0.5) @ inverse[:, factor.perm_c])

    def woodbury(self) -> Woodbury:
        return Woodbury.of(self.root, self.loadings * self.sigma)

    def prior_draws(self, normals: np.ndarray) -> np.ndarray:
        return (self.sds * normals) @ self.unit if self.size else np.zeros(1)

    def coefficients(self, normals: np.ndarray, solved: np.ndarray) -> np.ndarray:
        return self.sds * (normals + self.sds * (self.unit @ solved.T).T)

    def least_squares(
        self, columns: np.ndarray, response: np.ndarray
    ) -> tuple[np.ndarray, Float[np.ndarray, " n+q"]]:
        """The coefficients, and the whitened residuals."""
        matrix, white = self.apply(columns).T, self.apply(response)
        coefficients = np.linalg.lstsq(matrix, white)[0]
        return coefficients, white - matrix @ coefficients

    @cached_property
    def sds(self) -> Float[np.ndarray, " q"]:
        return self.sigma * np.repeat(self.ratios, self.sizes)

    @cached_property
    def _scales(self) -> Array:
        return diags_array(np.repeat(self.ratios, self.sizes))

    @property
    def _precision_of_effects(self) -> Array:
        return self._scales @ self.gram @ self._scales + eye_array(self.size)

    @cached_property
    def _factor(self) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
        """What solves I + ZZᵀ, and its log determinant."""
        matrix = self._precision_of_effects
        if isinstance(matrix, np.ndarray):
            dense = cho_factor(matrix)
            return partial(cho_solve, dense), 2 * np.log(dense[0].diagonal()).sum()
        sparse = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
        return sparse.solve, np.log(np.abs(sparse.U.diagonal())).sum()
