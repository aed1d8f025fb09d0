"""Lists of terms. A term is a product of any number of columns."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from kit._util.arrays import PADDING, Array, namespace, padded
from kit._util.pytree import pytree

NO_FACTOR = PADDING


@pytree
class Terms:
    """Term t is the product of the columns `factors[t]`, which ascend and end in `NO_FACTOR`s.

    There is always room for two. With d features, column d + f is unpenalised column f.
    """

    factors: Int[Array, "t order"]

    @classmethod
    def of(cls, *factors: Int[Array, " t"]) -> "Terms":
        """From each term's first factor, its second and so on, which are in order already."""
        return cls(factors=namespace(*factors).stack(factors, axis=1))

    @classmethod
    def mains(cls, features: Any) -> "Terms":
        features = np.asarray(features, int)
        return cls.of(features, np.full_like(features, NO_FACTOR))

    @classmethod
    def products(cls, *factors: Any) -> "Terms":
        """Of two or more lists of columns, entry by entry."""
        return cls(factors=np.sort(np.stack(factors, axis=1).astype(int), axis=1))

    @classmethod
    def join(cls, *lists: "Terms") -> "Terms":
        width = max(each.factors.shape[1] for each in lists)
        return cls(factors=np.vstack([padded(each.factors, width, NO_FACTOR) for each in lists]))

    @property
    def size(self) -> int:
        return len(self.factors)

    @property
    def order(self) -> Int[Array, " t"]:
        return (self.factors != NO_FACTOR).sum(1)

    @property
    def first(self) -> Int[Array, " t"]:
        return self.factors[:, 0]

    @property
    def second(self) -> Int[Array, " t"]:
        return self.factors[:, 1]

    @property
    def is_main(self) -> Bool[Array, " t"]:
        return self.second == NO_FACTOR

    @property
    def keys(self) -> Int[np.ndarray, " t"]:
        """One integer a term, which only equal terms of this list share."""
        keys = (self.first.astype(np.int64) << 32) + self.second + 1
        for further in self.factors.T[2:]:
            keys = (np.unique(keys, return_inverse=True)[1].astype(np.int64) << 32) + further + 1
        return keys

    @property
    def features(self) -> Int[np.ndarray, " m"]:
        """The columns that these terms use, in order of first appearance."""
        used = self.factors[self.factors != NO_FACTOR]
        return used[np.sort(np.unique(used, return_index=True)[1])]

    def product_of(self, values: Array) -> Array:
        """For each term, the product of its columns' `values`."""
        xp = namespace(values, self.factors)
        return xp.where(self.factors == NO_FACTOR, 1.0, values[self.factors]).prod(1)

    def among(self, features: Int[np.ndarray, " m"]) -> "Terms":
        """With each column numbered by its place in the sorted `features`."""
        places = np.searchsorted(features, self.factors)
        return Terms(factors=np.where(self.factors == NO_FACTOR, NO_FACTOR, places))

    def of_variables(self, start: Int[np.ndarray, " d"]) -> "Terms":
        """With each column replaced by its variable's first. A square becomes a main effect."""
        factors = np.where(self.factors == NO_FACTOR, NO_FACTOR, start[self.factors])
        factors[factors[:, 0] == factors[:, 1], 1] = NO_FACTOR
        return Terms(factors=factors)

    def take(self, index: Any) -> "Terms":
        return Terms(factors=self.factors[index])

    def picker(self, wanted: "Terms") -> csr_array:
        """The 0/1 matrix that picks the `wanted` terms from these; a missing one gets zeros."""
        at = self.locate(wanted)
        found = np.flatnonzero(at >= 0)
        return csr_array((np.ones(len(found)), (found, at[found])), (wanted.size, self.size))

    def locate(self, wanted: "Terms") -> Int[np.ndarray, " w"]:
        """Where each wanted term is among these, or -1."""
        if not self.size:
            return np.full(wanted.size, -1)
        own, sought = np.split(Terms.join(self, wanted).keys, [self.size])
        order = np.argsort(own)
        at = order[np.searchsorted(own, sought, sorter=order).clip(max=self.size - 1)]
        return np.where(own[at] == sought, at, -1)

    def unique(self) -> "Terms":
        """Without repeats, in order of first appearance."""
        return self.take(np.sort(np.unique(self.keys, return_index=True)[1]))

    def totals(self, weights: Float[np.ndarray, " t"]) -> tuple["Terms", np.ndarray]:
        """Each term once, with the sum of its weights."""
        _, first, which = np.unique(self.keys, return_index=True, return_inverse=True)
        return self.take(first), np.bincount(which, weights)
