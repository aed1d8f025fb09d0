"""Which terms the model has, and the arrays they are built from."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

# The algebra is written once and runs on JAX arrays in the sampler, on NumPy arrays after it.
Array = Any

UNPENALISED_VARIANCE = 100.0  # prior variance of the intercept and of each covariate
MAIN = -1  # in place of a term's second feature
ELEMENTS_PER_CHUNK = 2**22


def chunks(count: int, width: int) -> list[slice]:
    """Slices that cut `count` rows of `width` numbers into pieces of a few tens of megabytes."""
    step = max(ELEMENTS_PER_CHUNK // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]


class TermList(NamedTuple):
    """Term t is the product of columns `first[t]` and `second[t]`, with first <= second.

    `second` is MAIN for a main effect. With d features, `first = d + f` is fixed column f.
    """

    first: Int[Array, " t"]
    second: Int[Array, " t"]

    @classmethod
    def mains(cls, features: Int[Array, " t"]) -> "TermList":
        features = np.asarray(features, int)
        return cls(features, np.full_like(features, MAIN))

    @classmethod
    def pairs(cls, one: Int[Array, " t"], other: Int[Array, " t"]) -> "TermList":
        one, other = np.asarray(one, int), np.asarray(other, int)
        return cls(np.minimum(one, other), np.maximum(one, other))

    @classmethod
    def join(cls, *lists: "TermList") -> "TermList":
        return cls(*(np.concatenate(part) for part in zip(*lists, strict=True)))

    @property
    def size(self) -> int:
        return len(self.first)

    @property
    def is_main(self) -> Bool[Array, " t"]:
        return self.second == MAIN

    @property
    def keys(self) -> Int[np.ndarray, " t"]:
        """One integer a term, for sorting and looking up."""
        return (np.asarray(self.first, np.int64) << 32) + self.second + 1

    @property
    def features(self) -> Int[np.ndarray, " m"]:
        """The columns that these terms use, in order of first appearance."""
        both = np.stack(self, 1).ravel()
        both = both[both != MAIN]
        return both[np.sort(np.unique(both, return_index=True)[1])]

    def take(self, index: Any) -> "TermList":
        return TermList(self.first[index], self.second[index])

    def picker(self, wanted: "TermList") -> csr_array:
        """The 0/1 matrix that picks the `wanted` terms from these; a missing one gets zeros."""
        at = self.locate(wanted)
        found = np.flatnonzero(at >= 0)
        return csr_array((np.ones(len(found)), (found, at[found])), (wanted.size, self.size))

    def locate(self, wanted: "TermList") -> Int[np.ndarray, " w"]:
        """Where each wanted term is among these, or -1."""
        if not self.size:
            return np.full(wanted.size, -1)
        order = np.argsort(self.keys)
        at = order[np.searchsorted(self.keys, wanted.keys, sorter=order).clip(max=self.size - 1)]
        return np.where(self.keys[at] == wanted.keys, at, -1)

    def unique(self) -> "TermList":
        """Without repeats, in order of first appearance."""
        return self.take(np.sort(np.unique(self.keys, return_index=True)[1]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TermStructure:
    """Which terms exist. Features of one kind have the same partners."""

    kind: Int[Array, " d"]
    squared: Bool[Array, " d"]
    # The other indicators of a feature's factor, padded with the feature's own index.
    siblings: Int[Array, "d m"]
    has_main: tuple[bool, ...] = field(metadata={"static": True})
    pairs_with: tuple[tuple[bool, ...], ...] = field(metadata={"static": True})
    has_squares: bool = field(metadata={"static": True})

    @classmethod
    def build(
        cls,
        left: Bool[np.ndarray, " d"],
        right: Bool[np.ndarray, " d"],
        main: Bool[np.ndarray, " d"],
        squared: Bool[np.ndarray, " d"],
        factor: Int[np.ndarray, " d"],
    ) -> "TermStructure":
        """Pairs join a `left` and a `right` feature, unless they have the same `factor`.

        The features of one factor are adjacent and share their `left`, `right` and `main`.
        """
        codes, kind = np.unique(4 * left + 2 * right + 1 * main, return_inverse=True)
        pairs_with = tuple(
            tuple(bool((a & 4 and b & 2) or (a & 2 and b & 4)) for b in codes) for a in codes
        )
        return cls.of_kinds(
            kind, tuple(bool(code & 1) for code in codes), pairs_with, squared, factor
        )

    @classmethod
    def of_kinds(
        cls,
        kind: Int[np.ndarray, " d"],
        has_main: tuple[bool, ...],
        pairs_with: tuple[tuple[bool, ...], ...],
        squared: Bool[np.ndarray, " d"],
        factor: Int[np.ndarray, " d"],
    ) -> "TermStructure":
        own = np.arange(len(kind))
        _, start, which, size = np.unique(
            factor, return_index=True, return_inverse=True, return_counts=True
        )
        start, size = start[which], np.where(np.diagonal(pairs_with)[kind], size[which], 1)
        step = np.arange(1, size.max())
        others = start[:, None] + ((own - start)[:, None] + step) % size[:, None]
        siblings = np.where(step < size[:, None], others, own[:, None])
        return cls(kind, np.asarray(squared), siblings, has_main, pairs_with, bool(squared.any()))

    @property
    def factor(self) -> Int[np.ndarray, " d"]:
        """For each feature, the first of itself and its siblings."""
        return np.column_stack([np.arange(len(self.kind)), self.siblings]).min(1)

    @property
    def pair_count(self) -> int:
        """How many pairs of two different features exist."""
        counts = np.bincount(self.kind, minlength=len(self.has_main))
        allowed = np.array(self.pairs_with, int)
        within_factors = (self.siblings != np.arange(len(self.kind))[:, None]).sum()
        return int(counts @ allowed @ counts - counts @ allowed.diagonal() - within_factors) // 2

    @property
    def main_features(self) -> Int[np.ndarray, " m"]:
        return np.flatnonzero(np.array(self.has_main)[self.kind])

    def exists(self, one: Int[Array, "..."], other: Int[Array, "..."]) -> Bool[np.ndarray, "..."]:
        """Whether the product of two features is a term; the indices broadcast."""
        one, other = np.asarray(one), np.asarray(other)
        paired = np.array(self.pairs_with)[self.kind[one], self.kind[other]]
        for sibling in np.moveaxis(self.siblings[one], -1, 0):
            paired = paired & (sibling != other)
        return np.where(one == other, self.squared[one], paired)

    def products_among(self, features: Int[np.ndarray, " m"]) -> TermList:
        """Every pair and square that these features form."""
        features = np.unique(features)
        of_kind = [features[self.kind[features] == kind] for kind in range(len(self.has_main))]
        squares = features[self.squared[features]]
        found = [TermList(squares, squares)]
        for a, b in np.argwhere(np.triu(self.pairs_with)):
            one, other = (g.ravel() for g in np.meshgrid(of_kind[a], of_kind[b], indexing="ij"))
            keep = self.exists(one, other) & ((one < other) | (a != b))
            found.append(TermList.pairs(one[keep], other[keep]))
        return TermList.join(*found)


class Rows(NamedTuple):
    """Standardised columns, each stored as one contiguous row of an array."""

    features: Float[Array, "d n"]
    fixed: Float[Array, "f n"]  # never shrunk: a column of ones, then the covariates

    @property
    def size(self) -> int:
        return self.fixed.shape[1]

    def take(self, rows: Any) -> "Rows":
        return Rows(self.features[:, rows], self.fixed[:, rows])

    def columns(self, terms: TermList) -> Float[np.ndarray, "t n"]:
        """The explicit column of each term. Do not write to the result."""
        d = len(self.features)
        is_fixed, is_product = terms.first >= d, terms.second != MAIN
        if terms.size == d and not is_product.any() and (terms.first == np.arange(d)).all():
            return self.features  # no copy of what may be gigabytes
        columns = self.features[np.where(is_fixed, 0, terms.first)]
        columns[is_fixed] = self.fixed[terms.first[is_fixed] - d]
        columns[is_product] *= self.features[terms.second[is_product]]
        return columns

    def combine(self, terms: TermList, coefficients: np.ndarray) -> Float[np.ndarray, " n"]:
        """Σ coefficient · column."""
        total = np.zeros(self.size)
        for chunk in chunks(terms.size, self.size):
            total += coefficients[chunk] @ self.columns(terms.take(chunk))
        return total


class Observed(NamedTuple):
    """What the Gaussian likelihood sees: row r has noise variance σ² / precision[r]."""

    response: Float[Array, " n"]
    precision: Float[Array, " n"]


class Problem(NamedTuple):
    """One regression, as arrays on the standardised scale."""

    rows: Rows
    observed: Observed
    structure: TermStructure

    @property
    def fixed_terms(self) -> TermList:
        return TermList.mains(len(self.rows.features) + np.arange(len(self.rows.fixed)))

    @property
    def term_count(self) -> int:
        structure = self.structure
        shrunk = len(structure.main_features) + structure.pair_count + int(structure.squared.sum())
        return len(self.rows.fixed) + shrunk

    def all_terms(self) -> TermList:
        """Fixed columns, main effects, then products. Only for problems with few terms."""
        return TermList.join(
            self.fixed_terms,
            TermList.mains(self.structure.main_features),
            self.structure.products_among(np.arange(len(self.rows.features))),
        )
