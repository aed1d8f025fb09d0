"""Which terms the model has, and which columns share a local scale."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._errors import InputError, Option
from kit._model.terms import Terms
from kit._util.arrays import PADDING, Array, namespace, padded
from kit._util.pytree import pytree, static

MAX_ROLES = 1_000  # the table of which pair with which has their number squared


@pytree
class Blocks:
    """A partition of the columns into runs of neighbours. A run goes by its first column."""

    start: Int[Array, " d"]  # of each column's run
    width: Int[Array, " d"]
    is_first: Bool[Array, " d"]
    widest: int = static()
    further: int = static()  # how many columns are not the first of their run

    @classmethod
    def of(cls, labels: Int[np.ndarray, " d"]) -> "Blocks":
        """Columns with the same label, which must be neighbours."""
        _, start, which, width = np.unique(
            labels, return_index=True, return_inverse=True, return_counts=True
        )
        is_first = start[which] == np.arange(len(labels))
        return cls(
            start=start[which],
            width=width[which],
            is_first=is_first,
            widest=int(width.max()),
            further=len(labels) - len(width),
        )

    def members(self, index: Int[Array, "..."]) -> Int[Array, "... widest"]:
        """All the columns of these columns' runs, padded."""
        if self.widest == 1:
            return index[..., None]
        step = np.arange(self.widest)
        is_member = (index != PADDING)[..., None] & (step < self.width[index][..., None])
        return namespace(is_member).where(is_member, self.start[index][..., None] + step, PADDING)

    def spread(self, index: Int[Array, " b"], values: Float[Array, " b"]) -> tuple[Array, Array]:
        """The columns of these different runs, padded, and for each the value of its run."""
        if self.widest == 1:
            return index, values
        widths = self.width[index] * (index != PADDING)
        ends = widths.cumsum()
        at = np.arange(min(len(index) * self.widest, len(index) + self.further))
        owner = (ends <= at[:, None]).sum(1).clip(max=len(index) - 1)
        columns = (self.start[index] - ends + widths)[owner] + at
        return namespace(columns).where(at < widths.sum(), columns, PADDING), values[owner]

    def totals(self, values: Float[np.ndarray, " d"]) -> Float[np.ndarray, " d"]:
        """Each run's sum at its first column, and zeros at the others."""
        return np.bincount(self.start, values, len(values))

    def padded(self, d: int) -> "Blocks":
        start = np.append(self.start, np.arange(len(self.start), d))
        width, is_first = padded(self.width, d, 1), padded(self.is_first, d, True)
        return replace(self, start=start, width=width, is_first=is_first)


@pytree
class TermStructure:
    """Columns of one role have the same partners, but two columns of one block form no pair."""

    role: Int[Array, " d"]
    squared: Bool[Array, " d"]
    blocks: Blocks  # such as the indicators of one category
    scales: Blocks  # the columns that share a local scale; no two of them form a pair
    has_main: tuple[bool, ...] = static()  # by role
    pairs_with: tuple[tuple[bool, ...], ...] = static()
    has_squares: bool = static()
    has_triples: bool = static()  # every product of three columns that form three pairs

    @classmethod
    def build(
        cls,
        *,
        left: Bool[np.ndarray, " d"],
        right: Bool[np.ndarray, " d"],
        main: Bool[np.ndarray, " d"],
        squared: Bool[np.ndarray, " d"],
        block: Int[np.ndarray, " d"],
        scale: Int[np.ndarray, " d"] | None = None,
        added: Collection[Sequence[int]] = (),
        removed: Collection[Sequence[int]] = (),
    ) -> "TermStructure":
        """Pairs join a `left` and a `right` column, or two blocks that are `added`, but never two
        that are `removed`. By default each column has its own scale.

        The columns of one block share their `left`, `right` and `main`.
        """
        named = np.flatnonzero(np.isin(block, [*added, *removed]))
        column_of = dict(zip(block[named].tolist(), named.tolist(), strict=True))
        wanted = dict.fromkeys(map(frozenset, added), True)
        wanted |= dict.fromkeys(map(frozenset, removed), False)
        exceptions = defaultdict(set)  # for one column of a block: where the sides are overruled
        for pair in (each for each in wanted if each <= column_of.keys()):
            a, b = map(column_of.__getitem__, pair)
            if wanted[pair] != ((left[a] and right[b]) or (left[b] and right[a])):
                exceptions[a].add(b)
                exceptions[b].add(a)
        kind, kinds = np.zeros(len(block), int), {frozenset[int](): 0}
        for at in named.tolist():
            kind[at] = kinds.setdefault(frozenset(exceptions[column_of[block[at]]]), len(kinds))
        keys = np.ravel_multi_index((kind, left, right, main), (len(kinds), 2, 2, 2))
        _, first, role = np.unique(keys, return_index=True, return_inverse=True)
        if len(first) > MAX_ROLES:
            raise InputError(
                f"a list in {Option('pairs')} may have at most {MAX_ROLES:,} columns with "
                f"different partners, and this one has {len(first):,}. List fewer pairs, or take "
                "all those between two sets of columns."
            )
        pairs_with = np.outer(left[first], right[first]) | np.outer(right[first], left[first])
        is_exception = np.zeros_like(pairs_with)
        for at, partners in exceptions.items():
            is_exception[role[at], role[list(partners)]] = True
        return cls.of_roles(
            role=role,
            has_main=main[first].tolist(),
            pairs_with=(pairs_with ^ is_exception).tolist(),
            squared=squared,
            block=block,
            scale=np.arange(len(block)) if scale is None else scale,
        )

    @classmethod
    def of_roles(
        cls,
        *,
        role: Int[np.ndarray, " d"],
        has_main: list[bool],
        pairs_with: list[list[bool]],
        squared: Bool[np.ndarray, " d"],
        block: Int[np.ndarray, " d"],
        scale: Int[np.ndarray, " d"],
        has_triples: bool = False,
    ) -> "TermStructure":
        # A block matters only where its columns would otherwise pair with each other.
        own = np.arange(len(role))
        block = np.where(np.diagonal(pairs_with)[role], Blocks.of(block).start, own)
        return cls(
            role=role,
            squared=np.asarray(squared),
            blocks=Blocks.of(block),
            scales=Blocks.of(scale),
            has_main=tuple(has_main),
            pairs_with=tuple(map(tuple, pairs_with)),
            has_squares=bool(squared.any()),
            has_triples=has_triples,
        )

    def padded(self, d: int) -> "TermStructure":
        return replace(
            self,
            role=padded(self.role, d),
            squared=padded(self.squared, d),
            blocks=self.blocks.padded(d),
            scales=self.scales.padded(d),
        )

    def without_pairs(self) -> "TermStructure":
        role, none = self.is_shrunk().astype(int), (False, False)
        return replace(self, role=role, has_main=(False, True), pairs_with=(none, none))

    @cached_property
    def allowed(self) -> Bool[np.ndarray, "roles roles"]:
        """`pairs_with`, as an array."""
        return np.array(self.pairs_with)

    @property
    def pair_count(self) -> int:
        """How many pairs of two different columns exist."""
        counts = np.bincount(self.role, minlength=len(self.has_main))
        allowed = self.allowed.astype(int)
        within_blocks = (self.blocks.width - 1).sum()
        return int(counts @ allowed @ counts - counts @ allowed.diagonal() - within_blocks) // 2

    @property
    def shrunk_count(self) -> int:
        """How many main effects, pairs and squares exist."""
        return len(self.main_features) + self.pair_count + int(self.squared.sum())

    def is_shrunk(self, columns: np.ndarray | slice = slice(None)) -> Bool[np.ndarray, " k"]:
        """Whether each has a main effect among the features. A paired covariate has none."""
        return np.array(self.has_main)[self.role[columns]]

    @property
    def main_features(self) -> Int[np.ndarray, " m"]:
        return np.flatnonzero(self.is_shrunk())

    @property
    def main_scales(self) -> Int[np.ndarray, " s"]:
        """The first column of each local scale that main effects have."""
        mains = self.main_features
        return mains[self.scales.is_first[mains]]

    def exists(self, one: Int[Array, "..."], other: Int[Array, "..."]) -> Bool[Array, "..."]:
        """Whether the product of two columns is a term; the indices broadcast."""
        xp, start = namespace(self.role), self.blocks.start
        one, other = xp.asarray(one), xp.asarray(other)
        paired = xp.asarray(self.allowed)[self.role[one], self.role[other]]
        return xp.where(one == other, self.squared[one], paired & (start[one] != start[other]))

    def products_of(self, sides: Sequence[Sequence[int]]) -> tuple[Terms, tuple[np.ndarray, ...]]:
        """The terms that take a column from each of two or three sides, with repeats if those
        overlap, and the places of those columns in each side."""
        grid = np.ix_(*sides)
        exists = self.exists(*grid[:2])
        if len(grid) == 3:
            for one, other in combinations(grid, 2):
                exists = exists & self.exists(one, other) & (one != other) & self.has_triples
        places = np.nonzero(exists)
        factors = (side.ravel()[at] for side, at in zip(grid, places, strict=True))
        return Terms.products(*factors), places

    def products_among(self, features: Int[np.ndarray, " m"]) -> Terms:
        """Every pair and square that these features form."""
        features = np.unique(features)
        of_role = [features[self.role[features] == role] for role in range(len(self.has_main))]
        squares = features[self.squared[features]]
        found = [Terms.products(squares, squares)]
        for a, b in np.argwhere(np.triu(self.allowed)):
            one, other = (g.ravel() for g in np.meshgrid(of_role[a], of_role[b], indexing="ij"))
            keep = self.exists(one, other) & ((one < other) | (a != b))
            found.append(Terms.products(one[keep], other[keep]))
        return Terms.join(*found)
