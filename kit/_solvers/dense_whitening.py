"""Whitening by a weighted sum of fixed N × N matrices: the random terms', then the background's.

They stay on JAX's device, and only the functions at the end of this module read them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from kit._model.covariance.interactions import Interactions, Weights
from kit._model.problem import Problem
from kit._model.scales import Globals
from kit._solvers import linalg
from kit._solvers.function_space import moved_sums
from kit._solvers.whitening import Whitener, Woodbury
from kit._util.arrays import Array, namespace, padded
from kit._util.compiled import compiled
from kit._util.jax_settings import own_settings
from kit._util.place import Place
from kit._util.sharing import Same, made_once
from kit._util.threads import one_blas_thread

# The leading directions are integrated out of the compiled moves, at a cost of one pass over the
# rows each. The others are held at a draw, which matters little where the data say less about a
# direction than this, beside its prior.
MOST_LEADING, ROWS_PER_LEADING, LEAST_INFORMATION = 256, 4, 0.5
LEAST_BATCH = 8  # columns are whitened in batches of a power of two, each with its own program


class _Parts:
    """The covariance of each random term, then of the background's main effects, pairs and any
    squares, if their scales are 1."""

    @own_settings()
    @one_blas_thread()  # or the roots' last digits, and so the draws, would depend on the cores
    def __init__(self, problem: Problem, has_background: bool) -> None:
        import jax.numpy as jnp

        rows, structure, device = problem.rows, problem.structure, Place.DEVICE
        parts = [each.covariance(each, False, device) for each in rows.random]  # type: ignore[arg-type]
        if has_background:
            kernel = device.put(Interactions.between(structure, rows, rows, False))
            empty, ones = device.run(Interactions.empty, kernel), np.ones(len(rows.features))
            sums = moved_sums(kernel, empty, 0 * ones, ones)
            parts += kernel.parts(sums, Globals.of(q=0.0))
            parts += [sums.squares] * structure.has_squares
        shape = rows.size, rows.size
        self.matrices = jnp.stack([jnp.broadcast_to(each, shape) for each in parts or [0.0]])
        count = min(rows.size // ROWS_PER_LEADING, MOST_LEADING)
        self.roots, leading = _roots(self.matrices, count=count)
        self.leading = np.asarray(leading)  # (parts, count, n)
        self.eigenvalues = np.einsum("pkn,pkn->pk", self.leading, self.leading)

    def __getstate__(self) -> dict[str, np.ndarray]:
        """JAX would unpickle its own arrays in float32."""
        return {name: np.asarray(value) for name, value in vars(self).items()}

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        vars(self).update(state)
        self.matrices, self.roots = Place.DEVICE.put((self.matrices, self.roots))


@dataclass(frozen=True)
class DenseWhitener(Whitener):
    parts: _Parts
    precision: Float[np.ndarray, " n"]
    variances: Float[np.ndarray, " parts"]
    sigma: float = 1.0

    @classmethod
    def of(cls, problem: Problem, has_background: bool) -> "DenseWhitener":
        key = Same(problem.rows), Same(problem.structure), has_background
        parts = made_once("parts", lambda: key, lambda: _Parts(problem, has_background))
        return cls(parts, problem.observed.precision, np.ones(len(parts.leading)))

    def at(self, scales: Globals) -> "DenseWhitener":
        variances = np.append(scales.random_sds**2, Weights.of(scales))[: len(self.variances)]
        return replace(self, variances=variances, sigma=scales.sigma)

    def with_precision(self, precision: np.ndarray) -> "DenseWhitener":
        return replace(self, precision=precision)

    @property
    def size(self) -> int:
        return len(self.variances) * len(self.precision)

    @property
    def log_volume(self) -> float:
        return self._factor[1]

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return self._solve(columns, transposed=False)

    def solved(self, white: np.ndarray) -> np.ndarray:
        return self._solve(white, transposed=True)

    def woodbury(self) -> Woodbury:
        """Of the noise and the leading directions. The others are `held`."""
        part, direction = np.nonzero(self._is_leading)
        loadings = self.parts.leading[part, direction] * self.variances[part, None] ** 0.5
        return Woodbury.of(self._noise**-0.5, loadings)

    @own_settings()
    def held(self, normals: np.ndarray, solved: np.ndarray) -> Float[np.ndarray, " n"]:
        """The sum of the other directions, by Matheron's rule."""
        sds = ~padded(self._is_leading, len(solved)) * self.variances[:, None] ** 0.5
        return np.asarray(_conditioned(self.parts.roots, sds.ravel(), normals, solved))

    @own_settings()
    def prior_draws(self, normals: np.ndarray) -> np.ndarray:
        sds = np.sqrt(self.variances).repeat(len(self.precision))
        return np.asarray(_combined(self.parts.roots, normals * sds))

    def coefficients(self, normals: np.ndarray, solved: np.ndarray) -> np.ndarray:
        return normals[:, :0]

    @property
    def _noise(self) -> Float[np.ndarray, " n"]:
        return self.sigma**2 / self.precision

    @property
    def _is_leading(self) -> np.ndarray:
        information = self.parts.eigenvalues * self.variances[:, None] * np.mean(1 / self._noise)
        ranked = np.sort(np.append(information, LEAST_INFORMATION))[::-1]
        return information > max(ranked[information.shape[1]], LEAST_INFORMATION)

    @cached_property
    @own_settings()
    def _factor(self) -> tuple[Array, float]:
        upper, volume = _factorised(self.parts.matrices, self.variances, self._noise)
        if np.isnan(volume := float(volume)):
            raise np.linalg.LinAlgError("rounding has left the covariance without a factor")
        return upper, volume

    @own_settings()
    def _solve(self, vectors: np.ndarray, transposed: bool) -> np.ndarray:
        rows = np.atleast_2d(vectors)
        batch = padded(rows.T, max(1 << (len(rows) - 1).bit_length(), LEAST_BATCH)).T
        solved = _solved(self._factor[0], batch, transposed=transposed)
        return np.asarray(solved)[: len(rows)].reshape(vectors.shape)


@compiled(static_argnames="count")
def _roots(parts: Array, count: int) -> tuple[Float[Array, "directions n"], Array]:
    """Each part's eigenvectors in turn, largest first, times the roots of their eigenvalues. Also
    returns the first `count` of each."""
    xp = namespace(parts)
    values, vectors = xp.linalg.eigh(parts)
    each = (vectors.mT * xp.sqrt(values.clip(min=0))[..., None])[:, ::-1]
    return each.reshape(-1, parts.shape[1]), each[:, :count]


@compiled()
def _factorised(parts: Array, variances: Array, noise: Array) -> tuple[Float[Array, "n n"], Array]:
    """The covariance's upper Cholesky factor, which is in LAPACK's order for a lower one, and half
    its log determinant."""
    xp, total = namespace(parts), sum(v * each for v, each in zip(variances, parts, strict=True))
    lower = linalg.cholesky(total + xp.diag(noise))
    return lower.T, xp.log(lower.diagonal()).sum()


@compiled(static_argnames="transposed")
def _solved(upper: Array, vectors: Float[Array, "k n"], transposed: bool) -> Float[Array, "k n"]:
    return linalg.solve_lower(upper.T, vectors.T, transposed).T


@compiled()
def _combined(roots: Array, coefficients: Float[Array, "k directions"]) -> Float[Array, "k n"]:
    return coefficients @ roots


@compiled()
def _conditioned(roots: Array, sds: Array, normals: Array, solved: Array) -> Float[Array, " n"]:
    return (sds * (normals + sds * (roots @ solved))) @ roots
