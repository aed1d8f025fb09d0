"""The polynomial kernel, as sums over features that can be updated one feature at a time.

Everything is in units of `local` = s/τ₁, so a change of the globals leaves the sums as they are.
Only operators are used, so JAX and NumPy arrays both work.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Float, Int

from kit._model.hierarchy import Globals
from kit._model.terms import Array, Structure

NO_LEAD = -1


class Sums(NamedTuple):
    """What the kernel between two sets of rows needs. A part that the model lacks is 0.

    A∘A − B cancels catastrophically when one scale dwarfs the rest. So the largest, the lead,
    stays out of A and B; any other rounding error is small beside a true term of the kernel.
    """

    linear: tuple[Array, ...]  # A = Σ local² x xᵀ, for each kind of feature
    excluded: Array  # B: the part of A∘A that is not a pair of the model
    squares: Array
    lead: Array = NO_LEAD
    lead_local: Array = 0.0


def all_products(left: Array, right: Array, weights: Array) -> Float[Array, "n m"]:
    """Σ weight · left rightᵀ, for every row on the left with every row on the right."""
    return (left.T * weights) @ right


def own_products(left: Array, right: Array, weights: Array) -> Float[Array, " n"]:
    """The diagonal of `all_products`."""
    return weights @ (left * right)


class Kernel(NamedTuple):
    """The prior covariance of the shrunk terms' sum, between two sets of rows."""

    structure: Structure
    left: Float[Array, "d n"]
    right: Float[Array, "d m"]
    products: Callable[[Array, Array, Array], Array] = all_products

    def empty(self) -> Sums:
        """The sums when every scale is zero."""
        zero = self.products(self.left[:0], self.right[:0], self.left[:0, :0].sum(1))
        structure = self.structure
        return Sums(
            (zero,) * len(structure.has_main),
            zero if any(self._pairs_with_itself) else 0.0,
            zero if structure.has_squares else 0.0,
        )

    def change(
        self, sums: Sums, local: Float[Array, " d"], index: Int[Array, " b"], new: Float[Array, " b"]
    ) -> Sums:
        """The sums after `local[index] = new`. In JAX, an index past the end is padding."""
        structure, is_lead, is_real = self.structure, index == sums.lead, index < len(local)
        left, right, kind = self.left[index], self.right[index], structure.kind[index]
        second, fourth = (is_real * (new**power - local[index] ** power) for power in (2, 4))
        linear = tuple(
            old + self.products(left, right, second * ((kind == which) & ~is_lead))
            for which, old in enumerate(sums.linear)
        )
        excluded, squares = sums.excluded, sums.squares
        if any(self._pairs_with_itself):
            paired = sum(kind == which for which, own in enumerate(self._pairs_with_itself) if own)
            excluded = excluded + self.products(left**2, right**2, fourth * paired * ~is_lead)
        if structure.siblings.shape[1]:
            excluded = excluded + self._sibling_change(local, index, new)
        if structure.has_squares:
            squares = squares + self.products(left**2, right**2, fourth * structure.squared[index])
        lead_local = sums.lead_local * ~is_lead.any() + (is_lead * new).sum()
        return Sums(linear, excluded, squares, sums.lead, lead_local)

    def matrix(self, sums: Sums, scales: Globals) -> Array:
        """The kernel, in units of σ²."""
        structure = self.structure
        left, right = self.left[sums.lead], self.right[sums.lead]
        if self.products is all_products:
            left = left[:, None]  # an outer product that fuses with the arithmetic below
        lead = [
            (sums.lead_local**2 * (structure.kind[sums.lead] == kind) * left) * right
            for kind in range(len(sums.linear))
        ]
        mains, pairs = 0.0, -sums.excluded / 2
        for kind, own in enumerate(sums.linear):
            if structure.has_main[kind]:
                mains = mains + own + lead[kind]
            for other, allowed in zip(sums.linear, structure.pairs_with[kind], strict=True):
                if allowed:
                    pairs = pairs + (own / 2 + lead[kind]) * other
        tau2 = scales.tau**2
        squares = (tau2 * scales.square) ** 2 * sums.squares
        return tau2 * mains + (tau2 * scales.rho) ** 2 * pairs + squares

    @property
    def _pairs_with_itself(self) -> list[bool]:
        return [row[kind] for kind, row in enumerate(self.structure.pairs_with)]

    def _sibling_change(self, local: Array, index: Array, new: Array) -> Array:
        """A∘A holds each pair within a factor twice, so B must too."""
        siblings = self.structure.siblings[index]
        match = siblings[..., None] == index
        both_change = match.any(-1)
        after = local[siblings] * ~both_change + (match * new).sum(-1)
        weights = (new[:, None] * after) ** 2 - (local[index][:, None] * local[siblings]) ** 2
        # A pair whose members both change is met once from each end.
        weights = weights * (2 - both_change) * (siblings != index[:, None])
        weights = weights * (index < len(local))[:, None]
        left, right = jax.tree.map(
            lambda side: (side[index][:, None] * side[siblings]).reshape(-1, side.shape[1]),
            (self.left, self.right),
        )
        return self.products(left, right, weights.ravel())
