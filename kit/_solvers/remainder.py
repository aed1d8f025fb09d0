"""SHIM: the whole file, and dense_parts.py.

The response's covariance without the terms that the spike-and-slab sampler lists.

That is the noise, any random terms, and any background. Once whitened by it, the listed terms make
an ordinary regression with unit noise.
"""

from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array, diags_array, eye_array, hstack, tril, vstack
from scipy.sparse.linalg import splu

from kit._model.covariance.interactions import Weights
from kit._model.parameters import Globals
from kit._model.problem import Problem
from kit._solvers import dense_parts, linalg
from kit._solvers.whitening import Whitening
from kit._util.arrays import Array, padded
from kit._util.jax_settings import own_settings

# A dense remainder's leading directions are integrated out of the compiled moves, at a cost of one
# pass over the rows each. The others are held at a draw, which matters little where the data say
# less about a direction than this, beside its prior.
MOST_LEADING, ROWS_PER_LEADING, LEAST_INFORMATION = 256, 4, 0.5
LEAST_BATCH = 8  # columns are whitened in batches of a power of two, each with its own program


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
        precision = (white @ white.T + eye_array(q)).tocsc()
        factor = splu(precision, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        pivots = diags_array(np.sqrt(factor.U.diagonal()))
        earlier = -tril(factor.L, -1) @ pivots
        rows = csr_array(
            pivots.power(-1) @ hstack([white.tocsr()[np.argsort(factor.perm_c)], earlier])
        )
        return cls(root, rows.indptr.astype(int), rows.indices.astype(int), rows.data)


class Whitener(Protocol):
    """At some scales and row precisions."""

    @property
    def log_volume(self) -> float:
        """Half the covariance's log determinant, up to what depends on the precisions alone."""

    def at(self, scales: Globals) -> "Whitener": ...

    def apply(self, columns: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... m"]: ...

    def solved(self, white: Float[np.ndarray, "k m"]) -> Float[np.ndarray, "k n"]:
        """The covariance's inverse, times the columns that these were whitened from."""

    def woodbury(self) -> Woodbury: ...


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
        return DenseRemainder(problem, has_background)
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

    def woodbury(self) -> Woodbury:
        return Woodbury.of(self.root / self.sigma, np.zeros((0, len(self.root))))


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
        return self.whitening.solved(white) / self.sigma

    def woodbury(self) -> Woodbury:
        return Woodbury.of(self.whitening.root / self.sigma, self.whitening.loadings * self.sigma)


class DenseRemainder:
    """A weighted sum of fixed matrices: the random terms', then the background's. Every N × N array
    is on JAX's device."""

    @own_settings()
    def __init__(self, problem: Problem, has_background: bool) -> None:
        self.matrices = dense_parts.matrices(problem, has_background)
        count = min(problem.rows.size // ROWS_PER_LEADING, MOST_LEADING)
        self.roots, leading = dense_parts.roots(self.matrices, count=count)
        self.leading = np.asarray(leading)  # (parts, count, n)
        self.eigenvalues = np.einsum("pkn,pkn->pk", self.leading, self.leading)

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @own_settings()  # or JAX would round them to float32
    def __setstate__(self, state: dict[str, Any]) -> None:
        from jax import device_put

        vars(self).update(
            state, **{name: device_put(state[name]) for name in ("matrices", "roots")}
        )

    @property
    def size(self) -> int:
        return self.matrices.shape[0] * self.matrices.shape[1]

    def variances(self, scales: Globals) -> Float[np.ndarray, " parts"]:
        return np.append(scales.random_sds**2, Weights.of(scales))[: len(self.matrices)]

    def whitener(self, scales: Globals, precision: np.ndarray) -> Whitener:
        return DenseWhitener(self, scales, precision)

    @own_settings()
    def prior_draws(self, scales: Globals, normals: np.ndarray) -> np.ndarray:
        sds = np.sqrt(self.variances(scales)).repeat(self.matrices.shape[1])
        return np.asarray(dense_parts.combined(self.roots, normals * sds))

    def coefficients(self, scales: Globals, normals: np.ndarray, solved: np.ndarray) -> np.ndarray:
        return normals[:, :0]


class DenseWhitener:
    def __init__(self, remainder: DenseRemainder, scales: Globals, precision: np.ndarray) -> None:
        self.remainder, self.precision = remainder, precision
        self.variances, self.noise = remainder.variances(scales), scales.sigma**2 / precision

    @cached_property
    @own_settings()
    def _factor(self) -> tuple[Array, float]:
        upper, volume = dense_parts.factor(self.remainder.matrices, self.variances, self.noise)
        if np.isnan(volume := float(volume)):
            raise np.linalg.LinAlgError("rounding has left the covariance without a factor")
        return upper, volume

    @property
    def log_volume(self) -> float:
        return self._factor[1]

    def at(self, scales: Globals) -> Whitener:
        return self.remainder.whitener(scales, self.precision)

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return self._solve(dense_parts.whitened, columns)

    def solved(self, white: np.ndarray) -> np.ndarray:
        return self._solve(dense_parts.solved, white)

    @own_settings()
    def _solve(self, program: Any, vectors: np.ndarray) -> np.ndarray:
        rows = np.atleast_2d(vectors)
        batch = padded(rows.T, max(1 << (len(rows) - 1).bit_length(), LEAST_BATCH)).T
        return np.asarray(program(self._factor[0], batch))[: len(rows)].reshape(vectors.shape)

    def woodbury(self) -> Woodbury:
        """Of the noise and the leading directions. The others are `held`."""
        part, direction = np.nonzero(self._is_leading)
        loadings = self.remainder.leading[part, direction] * self.variances[part, None] ** 0.5
        return Woodbury.of(self.noise**-0.5, loadings)

    @own_settings()
    def held(self, normals: np.ndarray, solved: np.ndarray) -> Float[np.ndarray, " n"]:
        """The sum of the other directions, by Matheron's rule."""
        sds = ~padded(self._is_leading, len(solved)) * self.variances[:, None] ** 0.5
        return np.asarray(
            dense_parts.conditioned(self.remainder.roots, sds.ravel(), normals, solved)
        )

    @property
    def _is_leading(self) -> np.ndarray:
        information = self.remainder.eigenvalues * self.variances[:, None] * np.mean(1 / self.noise)
        ranked = np.sort(np.append(information, LEAST_INFORMATION))[::-1]
        return information > max(ranked[information.shape[1]], LEAST_INFORMATION)
