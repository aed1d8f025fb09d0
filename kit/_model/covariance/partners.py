"""The pairs of a structure that has many roles, as a list of pairs gives it.

The power sums need an N × N matrix for each role. Such pairs are few, so each is summed alone.
"""

import numpy as np
from jaxtyping import Int

from kit._model.structure import TermStructure
from kit._util.arrays import Array
from kit._util.pytree import pytree

FEW_ROLES = 7  # the most that two sides can make


@pytree
class Partners:
    """Column c pairs with `columns[start[c] : start[c] + count[c]]`."""

    start: Int[Array, " d"]
    count: Int[Array, " d"]
    columns: Int[Array, " p"]

    @classmethod
    def of(cls, structure: TermStructure) -> "Partners | None":
        """None where the power sums are the cheaper."""
        d, roles = len(structure.role), len(structure.has_main)
        if roles <= FEW_ROLES or structure.allowed.trace() or structure.pair_count > d * roles:
            return None
        products = structure.products_among(np.arange(d))
        pairs = products.factors[products.first != products.second]
        own, other = np.vstack([pairs, pairs[:, ::-1]]).T
        count = np.bincount(own, minlength=d)
        columns = other[np.argsort(own, kind="stable")]
        return cls(start=count.cumsum() - count, count=count, columns=columns)

    def at(self, column: Int[Array, " k"], place: Int[Array, " k"]) -> Int[Array, " k"]:
        """Past a column's count, it is some column."""
        return self.columns[(self.start[column] + place) % len(self.columns)]
