"""All main effects, pairs and squares, by the kernel interaction trick (Agrawal et al., 2019).

With G = Σ local² x xᵀ over the columns of a block, take the power sums p₁ = Σ G and p₂ = Σ G∘G.
The main effects have the covariance (στ₁)² p₁, and the pairs (σρτ₁²)² (p₁∘p₁ − p₂)/2. The sums
are in units of `local` = s/τ₁, so no global scale changes them, and a local one changes few terms.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._model.covariance.categories import CategoryRoots
from kit._model.covariance.outer_products import plus_own_products, products
from kit._model.covariance.partners import Partners
from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._model.scales import Globals
from kit._model.structure import TermStructure
from kit._util.arrays import PADDING, Array, namespace, repeat
from kit._util.pytree import pytree, static

PAIRS_PER_BATCH = 64  # within blocks; one update costs about as much as a pass over the matrix
PAIRS_PER_LARGE_BATCH, LARGE_CHANGE = 256, 128  # of so many columns, if most are in blocks
PAIRS_PER_HOST_BATCH = 1_024  # NumPy needs no padding
T = TypeVar("T")


@pytree
class PowerSums:
    """A sum that the model lacks is 0.

    p₁∘p₁ − p₂ cancels catastrophically when one block dwarfs the rest. So that block's large
    columns stay out of p₁ and p₂; any other rounding error is small beside a true term.
    """

    p1: tuple[Array, ...]  # for each role
    p2: Array
    squares: Array
    largest: Int[Array, " w"]  # the columns that are held out, padded
    largest_local: Float[Array, " w"]


class Weights(NamedTuple):
    """The prior variance of a term whose local scales are 1."""

    main: Array
    pair: Array
    square: Array

    @classmethod
    def of(cls, scales: Globals) -> "Weights":
        main = (scales.sigma * scales.tau) ** 2
        product = main * scales.tau**2
        return cls(main, product * scales.rho**2, product * scales.square**2)


class _BlockPairs(NamedTuple):
    """Some pairs of a changed column with another of its block, or with its `Partners`."""

    owner: Int[Array, " p"]  # the changed column's place in the change
    one: Int[Array, " p"]
    other: Int[Array, " p"]
    is_met_twice: Bool[Array, " p"]  # once from each end
    other_new: Float[Array, " p"]
    is_real: Bool[Array, " p"]


@pytree
class Interactions:
    """Between two sets of rows; if `is_diagonal`, of each on the left with its own on the right."""

    structure: TermStructure
    left: Features
    right: Features
    roots: CategoryRoots | None = None  # only if `is_symmetric`
    # If given, they have all the pairs, and the structure none. They are summed in p₂ as a block's
    # pairs are, but count for the kernel where those count against it.
    partners: Partners | None = None
    is_diagonal: bool = static()
    is_symmetric: bool = static()

    @classmethod
    def between(
        cls, structure: TermStructure, left: DesignMatrix, right: DesignMatrix, is_diagonal: bool
    ) -> "Interactions":
        partners = Partners.of(structure)
        return cls(
            structure=structure if partners is None else structure.without_pairs(),
            partners=partners,
            left=left.features,
            right=right.features,
            is_diagonal=is_diagonal,
            is_symmetric=left is right and not is_diagonal,
        )

    def with_roots(self, roots: CategoryRoots | None) -> "Interactions":
        """It is quicker, but the columns that share a scale must have equal ones, and only the sum
        of their gradients is right."""
        return replace(self, roots=roots and roots.padded(*self.left.shape))

    def parts(self, sums: PowerSums, scales: Globals) -> tuple[Array, Array]:
        """The covariance of the main effects, and that of the pairs and squares."""
        mains, pairs = 0.0, self._sign * sums.p2 / 2
        for role, (own, held) in enumerate(zip(sums.p1, self._held_out(sums), strict=True)):
            if self.structure.has_main[role]:
                mains = mains + own + held
            for other, allowed in zip(sums.p1, self.structure.pairs_with[role], strict=True):
                if allowed:
                    pairs = pairs + (own / 2 + held) * other
        weights = Weights.of(scales)
        pairs = weights.pair * pairs
        if self.structure.has_squares:
            pairs = pairs + weights.square * sums.squares
        return weights.main * mains, pairs

    def empty(self) -> PowerSums:
        """When every local scale is zero."""
        structure, (n, m) = self.structure, (self.left.shape[1], self.right.shape[1])
        xp = namespace(structure.role)
        zeros, zero = xp.zeros(n if self.is_diagonal else (n, m)), xp.zeros(())
        return PowerSums(
            p1=(zeros,) * len(structure.has_main),
            p2=zeros if self._pairs_with_itself.any() or self.partners else zero,
            squares=zeros if structure.has_squares else zero,
            largest=np.full(structure.blocks.widest, PADDING),
            largest_local=np.zeros(structure.blocks.widest),
        )

    def add_head(
        self, tail: PowerSums, local: Float[Array, " d"], index: Int[Array, " k"], new: Array
    ) -> PowerSums:
        """`change` for the largest scales, which are zero in `local`."""
        if not len(index):
            return tail
        members = self.structure.blocks.members(index[(new * (index != PADDING)).argmax()])
        largest = namespace(members).where(_is_among(members, index), members, PADDING)
        return self.change(replace(tail, largest=largest), local, index, new)

    def change(
        self, sums: PowerSums, local: Float[Array, " d"], index: Int[Array, " b"], new: Array
    ) -> PowerSums:
        """After `local[index] = new`. The index may be padded, and has no column twice."""
        structure, xp, role = self.structure, namespace(index, new), self.structure.role[index]
        left = self.left[index]
        right = left if self.is_symmetric else self.right[index]
        squared = (left**2,) * 2 if self.is_symmetric else (left**2, right**2)
        second, fourth = ((index != PADDING) * (new**k - local[index] ** k) for k in (2, 4))
        is_summed = ~_is_among(index, sums.largest)
        p1 = tuple(
            self._plus(old, left, right, second * (is_summed & (role == which)))
            for which, old in enumerate(sums.p1)
        )
        p2, squares, (own, paired) = sums.p2, sums.squares, self._in_p2(index, squared[0])
        if self._pairs_with_itself.any():
            weights = fourth * is_summed * xp.asarray(self._pairs_with_itself)[role]
            p2 = self._plus(p2, own, squared[1], weights)
        if structure.has_squares:
            squares = self._plus(squares, *squared, fourth * structure.squared[index])

        def with_pairs(pairs: _BlockPairs, p2: Array) -> Array:
            one, other = pairs.one, pairs.other
            weights = (new[pairs.owner] * pairs.other_new) ** 2 - (local[one] * local[other]) ** 2
            weights *= pairs.is_real * (2 - pairs.is_met_twice)  # G∘G has each pair twice
            weights *= is_summed[pairs.owner] | ~_is_among(other, sums.largest)
            on_left = self.left[one] * self.left[other]
            on_right = on_left if self.is_symmetric else self.right[one] * self.right[other]
            return self._plus(p2, on_left, on_right, weights)

        return PowerSums(
            p1=p1,
            p2=self._over_block_pairs(local, paired, new, with_pairs, p2, may_halve=True),
            squares=squares,
            largest=sums.largest,
            largest_local=_after(sums.largest, sums.largest_local, index, new),
        )

    def gradient(
        self,
        sums: PowerSums,
        scales: Globals,
        grad_K: Float[Array, "n n"],
        local: Float[Array, " d"],
        index: Int[Array, " k"],
        new: Float[Array, " k"],
    ) -> Float[Array, " k"]:
        """Of ⟨grad_K, the covariance⟩ in `new`, given the sums after that change.

        In a column's local², the pairs' covariance has the derivative x xᵀ∘(p₁ − G). Written out,
        that makes half as many passes over n × n arrays as autodiff does.
        """
        structure, xp, weights = self.structure, namespace(grad_K), Weights.of(scales)
        role, columns = structure.role[index], self.left[index]

        def quadratic(vectors: Array, matrix: Array) -> Array:
            return ((vectors @ matrix) * vectors) @ xp.ones(len(matrix))  # XLA fuses a sum slowly

        whole = [own + held for own, held in zip(sums.p1, self._held_out(sums), strict=True)]
        by_square = xp.zeros(len(index))
        for which, allowed in enumerate(structure.pairs_with):
            partners = sum(gram for gram, pairs in zip(whole, allowed, strict=True) if pairs)
            weight = weights.main * structure.has_main[which] + weights.pair * partners
            by_square += (role == which) * quadratic(columns, grad_K * weight)
        own, paired = self._in_p2(index, columns**2)
        if self._pairs_with_itself.any() or structure.has_squares:
            weight = 2 * weights.square * structure.squared[index]
            weight -= weights.pair * xp.asarray(self._pairs_with_itself)[role]
            by_square += weight * new**2 * quadratic(own, grad_K)

        def with_pairs(pairs: _BlockPairs, by_square: Array) -> Array:
            each = quadratic(self.left[pairs.one] * self.left[pairs.other], grad_K)
            each *= pairs.is_real * weights.pair * pairs.other_new**2
            return by_square + (xp.arange(len(index))[:, None] == pairs.owner) @ (self._sign * each)

        by_square = self._over_block_pairs(local, paired, new, with_pairs, by_square)
        return 2 * new * by_square * (index != PADDING)

    @property
    def _sign(self) -> int:
        """Of p₂ in the pairs' covariance."""
        return 1 if self.partners else -1

    @property
    def _pairs_with_itself(self) -> Bool[np.ndarray, " roles"]:
        return np.diagonal(self.structure.pairs_with)

    def _in_p2(self, index: Int[Array, " b"], squared: Float[Array, "b n"]) -> tuple[Array, Array]:
        """These columns' own parts of p₂, and those of them whose block's pairs must be added."""
        if self.roots is None:
            return squared, index
        xp, place = namespace(index, squared), self.roots.place[index]
        own = xp.where((place != PADDING)[:, None], self.roots.columns[place], squared)
        return own, xp.where(place != PADDING, PADDING, index)

    def _plus(self, old: Array, left: Array, right: Array, weights: Array) -> Array:
        if self.is_symmetric:
            return plus_own_products(old, left, weights)
        return old + products(left, right, weights, self.is_diagonal)

    def _held_out(self, sums: PowerSums) -> list[Array]:
        """The G of the columns that are held out, for each role."""
        index, roles = sums.largest, range(len(sums.p1))
        left, right, role = self.left[index], self.right[index], self.structure.role[index]
        weights = (sums.largest_local**2 * (role == at) for at in roles)
        return [products(left, right, each, self.is_diagonal) for each in weights]

    def _over_block_pairs(
        self,
        local: Float[Array, " d"],
        index: Int[Array, " b"],
        new: Float[Array, " b"],
        visit: Callable[[_BlockPairs, T], T],
        start: T,
        may_halve: bool = False,
    ) -> T:
        """In batches, so that the cost follows the blocks that change and not the widest. With
        `may_halve`, most pairs of a block that changes whole are met from one end only."""
        blocks, partners = self.structure.blocks, self.partners
        if (blocks.widest == 1 and not partners) or not len(index):
            return start
        width, first = blocks.width[index], blocks.start[index]
        changing = ((first[:, None] == first) & (index != PADDING)).sum(1)
        xp, is_halved = namespace(width, new), (may_halve and not partners) & (changing == width)
        counts = partners.count[index] if partners else xp.where(is_halved, width // 2, width - 1)
        counts = counts * (index != PADDING)
        ends = counts.cumsum()
        is_large = len(index) >= LARGE_CHANGE and 2 * blocks.further > len(local)
        size = PAIRS_PER_LARGE_BATCH if is_large else PAIRS_PER_BATCH
        size = int(np.clip(ends[-1], 1, PAIRS_PER_HOST_BATCH)) if xp is np else size

        def batch(count: Array, so_far: T) -> T:
            at = count * size + np.arange(size)
            owner = (at[:, None] >= ends).sum(1).clip(max=len(index) - 1)
            one, step = index[owner], 1 + at - (ends - counts)[owner]
            other = blocks.start[one] + (one - blocks.start[one] + step) % blocks.width[one]
            other = partners.at(one, step - 1) if partners else other
            pairs = _BlockPairs(
                owner=owner,
                one=one,
                other=other,
                is_met_twice=xp.where(
                    is_halved[owner], 2 * step == width[owner], _is_among(other, index)
                ),
                other_new=_after(other, local[other], index, new),
                is_real=at < ends[-1],
            )
            return visit(pairs, so_far)

        return repeat(-(-ends[-1] // size), batch, start)


def _matches(columns: Int[Array, " m"], index: Int[Array, " b"]) -> Bool[Array, "m b"]:
    return (columns[:, None] == index) & (index != PADDING)


def _is_among(columns: Int[Array, " m"], index: Int[Array, " b"]) -> Bool[Array, " m"]:
    return _matches(columns, index).any(1)


def _after(columns: Array, old: Array, index: Array, new: Array) -> Float[Array, " m"]:
    """The local scales of these columns, after `local[index] = new`."""
    matches = _matches(columns, index)
    return old * ~matches.any(1) + namespace(matches, new).where(matches, new, 0.0).sum(1)
