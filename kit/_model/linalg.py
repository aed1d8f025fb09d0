"""Cholesky-based algebra for the sampler, in operations that every JAX backend has."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Float

from kit._model.terms import Array

# JAX has no potri. Halving blocks skips the zeros that a plain solve multiplies; each level
# costs compile time, so the halving stops at this size or depth.
LEAF_SIZE, MAX_DEPTH = 64, 3


def cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    # A symmetric matrix is its own transpose, which is already in LAPACK's column order.
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def invert_lower(lower: Float[Array, "n n"], depth: int = MAX_DEPTH) -> Float[Array, "n n"]:
    n, half = len(lower), len(lower) // 2
    if n <= LEAF_SIZE or depth == 0:
        return solve_triangular(lower, jnp.eye(n), lower=True)
    top = invert_lower(lower[:half, :half], depth - 1)
    bottom = invert_lower(lower[half:, half:], depth - 1)
    corner = -bottom @ (lower[half:, :half] @ top)
    return jnp.block([[top, jnp.zeros((half, n - half))], [corner, bottom]])


def _lower_gram(lower: Float[Array, "n n"], depth: int = MAX_DEPTH - 1) -> Float[Array, "n n"]:
    """lowerᵀ lower."""
    n, half = len(lower), len(lower) // 2
    if n <= 2 * LEAF_SIZE or depth == 0:
        return lower.T @ lower
    corner, bottom = lower[half:, :half], lower[half:, half:]
    top, mixed = _lower_gram(lower[:half, :half], depth - 1) + corner.T @ corner, bottom.T @ corner
    return jnp.block([[top, mixed.T], [mixed, _lower_gram(bottom, depth - 1)]])


def solve(matrix: Float[Array, "n n"], vector: Float[Array, " n"]) -> tuple[Array, Array]:
    """The log density of N(0, matrix) at `vector`, up to a constant, and matrix⁻¹ vector."""
    lower = cholesky(matrix)
    solution = cho_solve((lower, True), vector)
    return -vector @ solution / 2 - jnp.log(lower.diagonal()).sum(), solution


@jax.custom_vjp
def normal_log_density(covariance: Float[Array, "n n"], response: Float[Array, " n"]) -> Array:
    """Up to a constant. Its gradient is (aaᵀ − K⁻¹)/2 with a = K⁻¹y; `response` gets none."""
    return _whiten(covariance, response)[0]


def _whiten(covariance: Array, response: Array) -> tuple[Array, Array, Array]:
    lower = cholesky(covariance)
    white = solve_triangular(lower, response, lower=True)
    return -white @ white / 2 - jnp.log(lower.diagonal()).sum(), lower, white


def _forward(covariance: Array, response: Array) -> tuple[Array, Array]:
    value, lower, white = _whiten(covariance, response)
    inverse_factor = invert_lower(lower)
    solution = white @ inverse_factor
    return value, (jnp.outer(solution, solution) - _lower_gram(inverse_factor)) / 2


normal_log_density.defvjp(_forward, lambda gradient, weight: (weight * gradient, None))
