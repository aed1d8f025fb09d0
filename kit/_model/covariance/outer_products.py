"""Weighted sums of the outer products of columns, which take most of the kernel's time."""

from functools import partial

import numpy as np
from jaxtyping import Float

from kit._util.arrays import Array, materialised, namespace

# Tiles on one side of the diagonal make 9/16 of a symmetric product, and stay in the cache.
TILES, LEAST_TILED_ROWS = 8, 600
LEAST_HALVED_COLUMNS = 64  # with fewer, mirroring a half takes longer than multiplying it
MOST_FUSED_COLUMNS = 8  # so few are added in the pass that reads the sum


def products(
    left: Float[Array, "k n"], right: Float[Array, "k m"], weights: Array, is_diagonal: bool
) -> Array:
    """Σ weight · left rightᵀ over k columns, or its diagonal."""
    if is_diagonal:
        return weights @ (left * right)
    if len(weights) == 1:  # XLA can fuse this into the next pass, but no matrix product
        return (weights[0] * left[0])[:, None] * right[0]
    return materialised(left.T * weights) @ right


def plus_own_products(
    matrix: Float[Array, "n n"], columns: Float[Array, "k n"], weights: Float[Array, " k"]
) -> Float[Array, "n n"]:
    """`matrix` + the `products` of the columns with themselves, which takes about half the work."""
    (k, n), is_compiled = columns.shape, namespace(matrix, columns, weights) is not np
    if k >= LEAST_HALVED_COLUMNS and not is_compiled:
        for sign, combine in ((1, np.add), (-1, np.subtract)):
            if len(at := np.flatnonzero(sign * weights > 0)):
                root = columns[at] * np.sqrt(sign * weights[at, None])
                matrix = combine(matrix, root.T @ root)  # NumPy sees that this is symmetric
        return matrix
    if is_compiled and n > LEAST_TILED_ROWS:
        if k >= LEAST_HALVED_COLUMNS:
            return _plus_tiles(matrix, columns, weights)
        if k <= MOST_FUSED_COLUMNS:
            each = zip(materialised(weights[:, None] * columns), materialised(columns), strict=True)
            return sum((left[:, None] * right for left, right in each), matrix)
    return matrix + products(columns, columns, weights, False)


def _plus_tiles(
    matrix: Float[Array, "n n"], columns: Float[Array, "k n"], weights: Float[Array, " k"]
) -> Float[Array, "n n"]:
    """In place."""
    from jax import lax, vmap
    from jax import numpy as jnp

    n, side = len(matrix), -(-len(matrix) // TILES)
    # The last tile moves back to fit, and has zeros where it overlaps the one before.
    starts = np.minimum(np.arange(0, n, side), n - side)
    rows = starts[:, None] + np.arange(side)
    is_own = rows // side == np.arange(len(starts))[:, None]
    tile_at = partial(lax.dynamic_slice_in_dim, materialised(columns), slice_size=side, axis=1)
    right = vmap(tile_at)(starts) * is_own[:, None]
    left, right = materialised(right.mT * weights), materialised(right)
    pairs = jnp.array(np.transpose(np.triu_indices(len(starts))))

    def plus(matrix: Array, tile: Array, corner: tuple[Array, Array]) -> Array:
        old = lax.dynamic_slice(matrix, corner, tile.shape)
        return lax.dynamic_update_slice(matrix, old + tile, corner)

    def step(at: Array, matrix: Array) -> Array:
        one, other = pairs[at]
        tile, (row, column) = left[one] @ right[other], jnp.asarray(starts)[pairs[at]]
        return plus(plus(matrix, tile, (row, column)), tile.T * (one != other), (column, row))

    return lax.fori_loop(0, len(pairs), step, matrix)
