"""The polynomial kernel, as sums over features that can be updated one feature at a time.

Everything is in units of `local` = s/τ₁, so a change of the globals leaves the sums as they are.
Only operators are used, so JAX and NumPy arrays both work.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from kit._model.parameters import Globals
from kit._model.terms import Array, TermStructure

NO_LEAD = -1


class Sums(NamedTuple):
    """What the kernel between two sets of rows needs. A part that the model lacks is 0.

    A∘A − B cancels catastrophically when one scale dwarfs the rest. So the largest, the lead,
    stays out of A and B; any other rounding error is small beside a true term of the kernel.
    """

    linear: tuple[Array, ...]  # A = Σ local² x xᵀ, for each kind of feature
    excluded: Array  # B: the part of A∘A that is not a pair of the model
    squares: Array
    lead: Array
    lead_left: Float[Array, "kinds n"]  # local · x in the row of the lead's kind, else 0
    lead_right: Float[Array, "kinds m"]


def all_products(left: Array, right: Array, weights: Array) -> Float[Array, "n m"]:
    """Σ weight · left rightᵀ, for every row on the left with every row on the right."""
    return _apart(left.T * weights) @ right


def own_products(left: Array, right: Array, weights: Array) -> Float[Array, " n"]:
    """The diagonal of `all_products`."""
    return weights @ (left * right)


class Kernel(NamedTuple):
    """The prior covariance of the shrunk terms' sum, between two sets of rows."""

    structure: TermStructure
    left: Float[Array, "d n"]
    right: Float[Array, "d m"]
    products: Callable[[Array, Array, Array], Array] = all_products

    def empty(self) -> Sums:
        """The sums when every scale is zero."""
        structure, kinds = self.structure, len(self.structure.has_main)
        zero = self.products(self.left[:0], self.right[:0], np.zeros(0))
        return Sums(
            (zero,) * kinds,
            zero if any(self._pairs_with_itself) else 0.0,
            zero if structure.has_squares else 0.0,
            NO_LEAD,
            np.zeros((kinds, self.left.shape[1])),
            np.zeros((kinds, self.right.shape[1])),
        )

    def change(
        self,
        sums: Sums,
        local: Float[Array, " d"],
        index: Int[Array, " b"],
        new: Float[Array, " b"],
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
            weights = fourth * _is_among(kind, self._pairs_with_itself) * ~is_lead
            excluded = excluded + self.products(left**2, right**2, weights)
        if structure.siblings.shape[1]:
            excluded = excluded + self._sibling_change(local, index, new)
        if structure.has_squares:
            squares = squares + self.products(left**2, right**2, fourth * structure.squared[index])
        lead = (kind == np.arange(len(linear))[:, None]) * is_lead * new
        lead_left = sums.lead_left * ~is_lead.any() + lead @ left
        lead_right = sums.lead_right * ~is_lead.any() + lead @ right
        return Sums(linear, excluded, squares, sums.lead, lead_left, lead_right)

    def matrix(self, sums: Sums, scales: Globals) -> Array:
        """The prior covariance of the shrunk terms' sum."""
        return sum(w * part for w, part in zip(_weights(scales), self._parts(sums), strict=True))

    def mains_and_products(self, sums: Sums, scales: Globals) -> tuple[Array, Array]:
        """`matrix`, in two parts."""
        mains, pairs, squares = map(operator.mul, _weights(scales), self._parts(sums))
        return mains, pairs + squares

    def gradient(
        self,
        sums: Sums,
        scales: Globals,
        slope: Float[Array, "n n"],
        local: Float[Array, " d"],
        index: Int[Array, " k"],
        new: Float[Array, " k"],
    ) -> tuple[Globals, Float[Array, " k"]]:
        """Of ⟨slope, matrix⟩ in the globals and in `new`, for the sums after that change. JAX only.

        Written out, it makes half as many passes over n × n arrays as autodiff does.
        """
        structure, kind, columns = self.structure, self.structure.kind[index], self.left[index]
        (for_mains, for_pairs, for_squares), pull_back = jax.vjp(_weights, scales)
        (by_globals,) = pull_back(tuple((slope * part).sum() for part in self._parts(sums)))

        def quadratic(vectors: Array, matrix: Array) -> Array:
            return ((vectors @ matrix) * vectors) @ jnp.ones(len(matrix))  # XLA fuses a sum slowly

        whole = [own + lead for own, lead in zip(sums.linear, self._leads(sums), strict=True)]
        by_square = 0.0  # the derivative in new²
        for which, allowed in enumerate(structure.pairs_with):
            partners = sum(gram for gram, pairs in zip(whole, allowed, strict=True) if pairs)
            weight = for_mains * structure.has_main[which] + for_pairs * partners
            by_square += (kind == which) * quadratic(columns, slope * weight)
        if any(self._pairs_with_itself) or structure.has_squares:
            weight = 2 * for_squares * structure.squared[index]
            weight -= for_pairs * _is_among(kind, self._pairs_with_itself)
            by_square += weight * new**2 * quadratic(columns**2, slope)
        by_new = 2 * new * by_square
        if structure.siblings.shape[1]:
            _, pull_back = jax.vjp(lambda new: self._sibling_change(local, index, new), new)
            by_new -= for_pairs / 2 * pull_back(slope)[0]
        return by_globals, by_new

    def _leads(self, sums: Sums) -> list[Array]:
        left = sums.lead_left[..., None] if self.products is all_products else sums.lead_left
        return [one * other for one, other in zip(left, sums.lead_right, strict=True)]

    def _parts(self, sums: Sums) -> tuple[Array, Array, Array]:
        """The kernels of the main effects, the pairs and the squares, before their weights."""
        mains, pairs = 0.0, -sums.excluded / 2
        for kind, (own, lead) in enumerate(zip(sums.linear, self._leads(sums), strict=True)):
            if self.structure.has_main[kind]:
                mains = mains + own + lead
            for other, allowed in zip(sums.linear, self.structure.pairs_with[kind], strict=True):
                if allowed:
                    pairs = pairs + (own / 2 + lead) * other
        return mains, pairs, sums.squares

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


def _weights(scales: Globals) -> tuple[Array, Array, Array]:
    sigma, tau, rho, square = scales.sigma, scales.tau, scales.rho, scales.square
    return (sigma * tau) ** 2, (sigma * rho * tau**2) ** 2, (sigma * square * tau**2) ** 2


def _is_among(kind: Array, chosen: list[bool]) -> Array:
    return sum(kind == which for which, is_chosen in enumerate(chosen) if is_chosen)


def _apart(value: Array) -> Array:
    """Keeps XLA from folding the making of `value` into a matrix product, which slows both."""
    return jax.lax.optimization_barrier(value) if isinstance(value, jax.Array) else value
