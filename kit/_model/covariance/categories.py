"""A shortcut for the power sums of categories under sum contrasts.

The w columns of such a block share one local scale, so its G∘G is that scale⁴ times a fixed matrix.
Written out, that matrix has a term for each of the w(w + 1)/2 products of the columns. But it
depends only on the two rows' levels, so among the training rows w columns are a root of it.
"""

import numpy as np
from jaxtyping import Float, Int

from kit._model.features import Features, padded_columns
from kit._model.structure import TermStructure
from kit._util.arrays import PADDING, Array, padded
from kit._util.pytree import pytree

MOST_COLUMNS_PER_ROW = 4  # so that the roots take about as much memory as the sums do


@pytree
class CategoryRoots:
    """In p₂, they stand in for the squares and the pairs of their blocks' columns."""

    place: Int[Array, " d"]  # of each column's among `columns`, or `PADDING` if it has none
    columns: Float[Array, "k n"]

    @classmethod
    def of(cls, structure: TermStructure, features: Features) -> "CategoryRoots | None":
        """The widest categories gain most, so those come first."""
        blocks, (d, n) = structure.blocks, features.shape
        is_shared = structure.scales.is_first & (structure.scales.width == blocks.width)
        has_square = blocks.totals(structure.squared) > 0
        starts = np.flatnonzero(blocks.is_first & is_shared & (blocks.width > 1) & ~has_square)
        starts = starts[np.argsort(-blocks.width[starts], kind="stable")]
        place, roots, count = np.full(d, PADDING), [], 0
        for start in starts[blocks.width[starts].cumsum() <= MOST_COLUMNS_PER_ROW * n]:
            run = slice(start, start + blocks.width[start])
            if (root := _root(features[run])) is not None:
                place[run] = count + np.arange(len(root))
                roots.append(root)
                count += len(root)
        return cls(place=place, columns=np.vstack(roots)) if roots else None

    def padded(self, d: int, n: int) -> "CategoryRoots":
        columns = padded(padded(self.columns.T, padded_columns(len(self.columns))).T, n)
        return CategoryRoots(place=padded(self.place, d, PADDING), columns=columns)


def _root(block: Float[np.ndarray, "w n"]) -> Float[np.ndarray, "w n"] | None:
    """Of G∘G. There is none unless a row's largest column tells all its values."""
    _, first, level = np.unique(block.argmax(0), return_index=True, return_inverse=True)
    patterns = block[:, first]
    if not np.array_equal(patterns[:, level], block):
        return None
    values, vectors = np.linalg.eigh((patterns.T @ patterns) ** 2)
    root = np.zeros_like(block)
    root[: len(values)] = (vectors * np.sqrt(values.clip(min=0))).T[:, level]
    return root
