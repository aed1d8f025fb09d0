"""The programs of a dense remainder, which hold and use its N × N arrays."""

from typing import Any

import numpy as np
from jaxtyping import Float

from kit._model.covariance.interactions import Interactions
from kit._model.parameters import Globals
from kit._model.problem import Problem
from kit._model.random_effects import COLUMNS_PER_PRODUCT, Clusters, RandomTerm
from kit._solvers import linalg
from kit._util.arrays import PADDING, Array, namespace, padded
from kit._util.compiled import compiled


def matrices(problem: Problem, has_background: bool) -> Float[Array, "parts n n"]:
    """The covariance of each random term, then of the background's main effects, pairs and any
    squares, if their scales are 1."""
    import jax
    import jax.numpy as jnp

    rows, structure = problem.rows, problem.structure
    parts = [_covariance(each) for each in rows.random]
    if has_background:
        kernel = jax.device_put(Interactions.between(structure, rows, rows, False))
        sums, d = kernel.empty(), len(rows.features)
        for start in range(0, d, step := min(d, COLUMNS_PER_PRODUCT)):
            index = padded(np.arange(start, min(start + step, d)), step, PADDING)
            sums = _turned_on(kernel, sums, 1.0 * (np.arange(d) < start), index)
        parts += kernel.parts(sums, Globals.of(q=0.0))
        parts += [sums.squares] * structure.has_squares
    return jnp.stack([jnp.broadcast_to(each, (rows.size,) * 2) for each in parts or [0.0]])


@compiled()
def _turned_on(kernel: Interactions, sums: Any, local: Array, index: Array) -> Any:
    return kernel.change(sums, local, index, namespace(local).ones(len(index)))


def _covariance(term: RandomTerm) -> Float[Array, "n n"]:
    if isinstance(term, Clusters):
        return _within_clusters(term.level, term.weight)
    total = _covariance(term.unseen)
    for chunk, values in term.columns.chunks(COLUMNS_PER_PRODUCT):
        total = _with_products(total, values, term.variances[chunk])
    return total


@compiled()
def _within_clusters(level: Array, weight: Array) -> Array:
    return (level[:, None] == level) * weight[:, None] * weight


@compiled()
def _with_products(total: Array, columns: Array, variances: Array) -> Array:
    return total + (columns.T * variances) @ columns


@compiled(static_argnames="count")
def roots(parts: Array, count: int) -> tuple[Float[Array, "directions n"], Array]:
    """Each part's eigenvectors in turn, largest first, times the roots of their eigenvalues. Also
    returns the first `count` of each."""
    xp = namespace(parts)
    values, vectors = xp.linalg.eigh(parts)
    each = (vectors.mT * xp.sqrt(values.clip(min=0))[..., None])[:, ::-1]
    return each.reshape(-1, parts.shape[1]), each[:, :count]


@compiled()
def factor(parts: Array, variances: Array, noise: Array) -> tuple[Float[Array, "n n"], Array]:
    """The covariance's upper Cholesky factor, which is in LAPACK's order for a lower one, and half
    its log determinant."""
    xp = namespace(parts)
    lower = linalg.cholesky(
        sum(v * each for v, each in zip(variances, parts, strict=True)) + xp.diag(noise)
    )
    return lower.T, xp.log(lower.diagonal()).sum()


@compiled()
def whitened(upper: Array, columns: Float[Array, "k n"]) -> Float[Array, "k n"]:
    return linalg.solve_lower(upper.T, columns.T).T


@compiled()
def solved(upper: Array, white: Float[Array, "k n"]) -> Float[Array, "k n"]:
    return linalg.solve_lower(upper.T, white.T, transposed=True).T


@compiled()
def combined(roots: Array, coefficients: Float[Array, "k directions"]) -> Float[Array, "k n"]:
    return coefficients @ roots


@compiled()
def conditioned(roots: Array, sds: Array, normals: Array, solved: Array) -> Float[Array, " n"]:
    return (sds * (normals + sds * (roots @ solved))) @ roots
