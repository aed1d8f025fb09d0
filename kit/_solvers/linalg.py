"""Cholesky-based algebra for the sampler, in operations that every JAX backend has."""

from typing import Any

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
        return solve_triangular(lower, jnp.eye(n, dtype=lower.dtype), lower=True)
    top = invert_lower(lower[:half, :half], depth - 1)
    bottom = invert_lower(lower[half:, half:], depth - 1)
    corner = -bottom @ (lower[half:, :half] @ top)
    return jnp.block([[top, jnp.zeros_like(corner.T)], [corner, bottom]])


def _upper_gram(upper: Array, lower: Array, depth: int = MAX_DEPTH - 1) -> Float[Array, "n n"]:
    """upper @ lower, for a triangular matrix and its transpose."""
    n, half = len(lower), len(lower) // 2
    if n <= 2 * LEAF_SIZE or depth == 0:
        return upper @ lower
    head, rest = slice(half), slice(half, n)
    top = _upper_gram(upper[head, head], lower[head, head], depth - 1)
    bottom = _upper_gram(upper[rest, rest], lower[rest, rest], depth - 1)
    mixed = upper[rest, rest] @ lower[rest, head]
    return jnp.block([[top + upper[head, rest] @ lower[rest, head], mixed.T], [mixed, bottom]])


def solve(matrix: Float[Array, "n n"], vector: Float[Array, " n"]) -> tuple[Array, Array]:
    """The log density of N(0, matrix) at `vector`, up to a constant, and matrix⁻¹ vector."""
    lower = cholesky(matrix)
    solution = cho_solve((lower, True), vector)
    return -vector @ solution / 2 - jnp.log(lower.diagonal()).sum(), solution


def normal_log_density(covariance: Float[Array, "n n"], response: Float[Array, " n"]) -> Array:
    """Of N(0, covariance), up to a constant."""
    lower = cholesky(covariance)
    white = solve_triangular(lower, response, lower=True)
    return -white @ white / 2 - jnp.log(lower.diagonal()).sum()


def normal_log_density_and_gradient(
    covariance: Float[Array, "n n"], response: Float[Array, " n"], roughly: Array = False
) -> tuple[Array, Float[Array, "n n"]]:
    """The gradient in K is (aaᵀ − K⁻¹)/2, with a = K⁻¹y. `roughly` takes K⁻¹ in float32."""
    lower = cholesky(covariance)
    solution = cho_solve((lower, True), response)

    def gradient(dtype: Any) -> Array:
        inverse = invert_lower(lower.astype(dtype))
        # Without the barrier XLA folds the transpose into the products, and they run at half speed.
        inverse, transposed = lax.optimization_barrier((inverse, inverse.T))
        return (jnp.outer(solution, solution) - _upper_gram(transposed, inverse)) / 2

    with jax.default_matmul_precision("highest"):  # a GPU would otherwise round float32 further
        slope = lax.cond(roughly, lambda: gradient(jnp.float32), lambda: gradient(lower.dtype))
    return -response @ solution / 2 - jnp.log(lower.diagonal()).sum(), slope


def with_gradient(value: Array, inputs: Any, gradients: Any) -> Array:
    """`value`, which JAX will take to have these gradients in the pytree `inputs`."""
    steps = jax.tree.map(
        lambda x, slope: jnp.vdot(lax.stop_gradient(slope), x - lax.stop_gradient(x)),
        inputs,
        gradients,
    )
    return lax.stop_gradient(value) + sum(jax.tree.leaves(steps))
