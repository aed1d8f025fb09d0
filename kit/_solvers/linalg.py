"""Triangular algebra, for NumPy and in operations that every JAX backend has."""

import numpy as np
import scipy.linalg
from jaxtyping import Float

from kit._solvers import lapack
from kit._util.arrays import Array, materialised, namespace

# JAX has no potri. Halving blocks skips the zeros that a plain solve multiplies; each level
# costs compile time, so the halving stops at this size or depth.
LEAF_SIZE, MAX_DEPTH = 64, 3


def cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The lower factor. If there is none, JAX's holds NaN, and NumPy raises `LinAlgError`.

    NumPy's `matrix` is overwritten.
    """
    if namespace(matrix) is np:
        return lapack.factorise(matrix)
    from jax import lax

    # A symmetric matrix is its own transpose, which is already in LAPACK's column order.
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def solve_lower(lower: Float[Array, "n n"], right: Array, transposed: bool = False) -> Array:
    if namespace(lower) is np:
        return lapack.solve(lower, np.asarray(right), transposed)
    from jax.scipy.linalg import solve_triangular

    return solve_triangular(lower, right, trans=int(transposed), lower=True)


def invert_lower(lower: Float[Array, "n n"], depth: int = MAX_DEPTH) -> Float[Array, "n n"]:
    xp, n, half = namespace(lower), len(lower), len(lower) // 2
    if xp is np:
        return lapack.invert(lower)
    if n <= LEAF_SIZE or depth == 0:
        return solve_lower(lower, xp.eye(n, dtype=lower.dtype))
    top = invert_lower(lower[:half, :half], depth - 1)
    bottom = invert_lower(lower[half:, half:], depth - 1)
    corner = -bottom @ (lower[half:, :half] @ top)
    return xp.block([[top, xp.zeros_like(corner.T)], [corner, bottom]])


def inverse_from(lower: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """(lower lowerᵀ)⁻¹."""
    inverse = invert_lower(lower)
    return _upper_gram(materialised(inverse.T), materialised(inverse))


def _upper_gram(upper: Array, lower: Array, depth: int = MAX_DEPTH - 1) -> Float[Array, "n n"]:
    """upper @ lower, for a triangular matrix and its transpose."""
    n, half = len(lower), len(lower) // 2
    if n <= 2 * LEAF_SIZE or depth == 0:
        return upper @ lower
    head, rest = slice(half), slice(half, n)
    top = _upper_gram(upper[head, head], lower[head, head], depth - 1)
    bottom = _upper_gram(upper[rest, rest], lower[rest, rest], depth - 1)
    mixed = upper[rest, rest] @ lower[rest, head]
    top += upper[head, rest] @ lower[rest, head]
    return namespace(lower).block([[top, mixed.T], [mixed, bottom]])


def root_of(
    covariance: Float[np.ndarray, "n n"], tolerance: float = -1.0
) -> Float[np.ndarray, "n rank"]:
    """With root rootᵀ = covariance, which may be singular. The default tolerance is LAPACK's."""
    sd = np.sqrt(covariance.diagonal().clip(min=np.finfo(float).tiny))
    # Pivoting copes with repeated rows or terms; correlations keep tiny terms above its tolerance.
    correlations = (covariance / sd / sd[:, None]).T
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(correlations, lower=1, tol=tolerance)
    return sd[:, None] * np.tril(factor[:, :rank])[np.argsort(order)]


def coloured(covariance: Float[Array, "n n"], white: Float[Array, " n"]) -> Float[Array, " n"]:
    """Turns standard normal numbers into a draw from N(0, covariance), which may be singular, or a
    difference with rounding error."""
    if (xp := namespace(covariance)) is np:
        root = root_of(covariance, tolerance=1e-10)
        return root @ white[: root.shape[1]]
    from jax import lax

    def failed(state: tuple[Array, Array]) -> Array:
        return xp.isnan(state[1]).any() & (state[0] < len(white)) & (size > 0)

    def again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        jitter = 100 * state[0]
        return jitter, cholesky(covariance + jitter * size * xp.eye(len(white))) @ white

    # JAX has no pivoting, so the diagonal grows until there is a factor.
    size = xp.abs(covariance).max()
    drawn = lax.while_loop(failed, again, (1e-14, white * xp.nan))[1]
    return xp.where(size > 0, drawn, 0.0)
