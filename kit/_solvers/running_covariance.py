"""The prior covariance of the linear predictor, updated from one draw to the next."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._model.covariance import Covariance, slab_variances
from kit._model.covariance.interactions import Interactions, PowerSums
from kit._model.covariance.outer_products import products
from kit._model.problem import DesignMatrix
from kit._model.scales import Globals
from kit._model.structure import TermStructure
from kit._model.trace import Draw
from kit._solvers.function_space import moved_sums
from kit._util.arrays import PADDING, Array, padded
from kit._util.place import Place
from kit._util.pytree import pytree, static

START_SIZE = 0.01  # a `Start` has the scales below this size, which are nearly all
FEATURES_PER_UPDATE = 512  # bounds the temporary copies of columns


class Head(NamedTuple):
    """The large scales, which are zero in `local`."""

    local: Float[Array, " d"]
    columns: Int[Array, " k"]
    new: Float[Array, " k"]


class Slab(NamedTuple):
    """The terms that a draw of spike and slab includes."""

    left: Float[Array, "t n"]
    right: Float[Array, "t m"]
    variances: Float[Array, " t"]
    order: Int[Array, " t"]


@pytree
class PriorCovariance:
    """At one draw. It is multiplied out only inside the program that reads it."""

    covariance: Covariance
    tail: PowerSums | None
    head: Head | None
    scales: Globals
    slab: Slab | None
    has_triples: bool = static()

    @property
    def sums(self) -> PowerSums | None:
        if self.tail is None or self.head is None:
            return self.tail
        return self.covariance.interactions.add_head(self.tail, *self.head)

    def matrix(self) -> Array:
        matrix = self.covariance.matrix(self.sums, self.scales)
        if (slab := self.slab) is not None:
            matrix += products(slab.left, slab.right, slab.variances, self.covariance.is_diagonal)
        return matrix

    def parts(self) -> list[Array]:
        """In the order of `part_names`. One that the model lacks may be a plain 0."""
        unpenalised, mains, pairs, *random = self.covariance.parts(self.sums, self.scales)
        by_order = [mains, pairs] + [0.0] * self.has_triples
        if (slab := self.slab) is not None:
            by_order = [
                part + products(slab.left, slab.right, slab.variances * (slab.order == at), False)
                for at, part in enumerate(by_order, 1)
            ]
        return [unpenalised, *by_order, *random]


class Start:
    """The sums that every pass over one chain starts from, which cost N²D to make."""

    sums: PowerSums | None = None


class RunningCovariance:
    """Between two sets of rows.

    Only scales below `small` enter the running sums, so no large one leaves rounding error there.
    """

    def __init__(
        self,
        structure: TermStructure,
        left: DesignMatrix,
        right: DesignMatrix,
        is_diagonal: bool,
        small: float,
        start: Start | None = None,
    ) -> None:
        self.place = Place.HOST if is_diagonal else Place.for_rows(min(left.size, right.size))
        self._left, self._right, self._small, self._start = left, right, small, start or Start()
        self._whole = Covariance.between(structure, left, right, is_diagonal, self.place)
        self._has_triples = structure.has_triples
        self._has_features = not left.features.are_zeros
        self._sums: PowerSums | None = None
        self._local, self._tail = np.zeros((2, len(left.features)))  # all, and those in the sums
        self._head = np.arange(0)

    def at(self, draw: Draw) -> PriorCovariance:
        """The next call overwrites it."""
        sums, slab = self._sums_at(draw), None
        if (terms := draw.included) is not None:
            pad = self.place.padded
            left = pad(self._left.columns(terms))
            right = left if self._right is self._left else pad(self._right.columns(terms))
            slab = Slab(left, right, pad(slab_variances(terms, draw.scales)), pad(terms.order))
        return PriorCovariance(
            covariance=self._without_interactions if sums is None else self._covariance,
            tail=sums,
            head=self._head_now(),
            scales=draw.scales.map(np.float64),
            slab=slab,
            has_triples=self._has_triples,
        )

    def matrix(self, draw: Draw) -> Array:
        return self.place.run(PriorCovariance.matrix, self.at(draw))

    @cached_property
    def _covariance(self) -> Covariance:
        whole, kernel = self._whole, self._whole.interactions
        return self.place.put(
            whole.with_roots(kernel.structure, self._left) if kernel.is_symmetric else whole
        )

    @cached_property
    def _without_interactions(self) -> Covariance:
        return self.place.put(self._whole.without_interactions())

    def _sums_at(self, draw: Draw) -> PowerSums | None:
        """None while they are zero, as under spike and slab without a background."""
        if self._sums is None:
            if not (self._has_features and draw.local.any()):
                return None
            self._sums = self._started(draw)
        changed = np.flatnonzero(draw.local != self._local)
        self._local[changed] = new = draw.local[changed]
        head = np.union1d(self._head, changed[new >= self._small])
        self._head = head[self._local[head] >= self._small]
        self._sums = self._moved(self._sums, changed, new * (new < self._small))
        return self._sums

    def _head_now(self) -> Head | None:
        if not (count := len(self._head)):
            return None
        if self.place is Place.HOST:
            return Head(self._tail, self._head, self._local[self._head])
        index = padded(self._head, max(8, 2 ** (count - 1).bit_length()), PADDING)
        return Head(self._tail.copy(), index, self._local[index])  # JAX may read it later

    def _started(self, draw: Draw) -> PowerSums:
        """By the same steps whether or not the `Start` has them, so that the digits agree."""
        interactions = self._covariance.interactions
        index = np.flatnonzero(draw.local < START_SIZE / draw.scales.tau)
        sums = self._start.sums
        if sums is None:
            empty = self.place.run(Interactions.empty, interactions)
            sums = self._moved(empty, index, draw.local[index])
            if len(self._tail) >= 8 * self._left.size:  # then they are small beside the features
                self._start.sums = sums
        self._local[index] = self._tail[index] = draw.local[index]
        return self.place.run(_copied, sums) if self.place is Place.DEVICE else sums

    def _moved(self, sums: PowerSums, index: Int[np.ndarray, " k"], new: np.ndarray) -> PowerSums:
        """After `_tail[index] = new`."""
        interactions = self._covariance.interactions
        if self.place is Place.DEVICE:
            old = self._tail.copy()
            self._tail[index] = new
            return moved_sums(interactions, sums, old, self._tail, reusing=True)
        for start in range(0, len(index), FEATURES_PER_UPDATE):
            batch = slice(start, start + FEATURES_PER_UPDATE)
            sums = interactions.change(sums, self._tail, index[batch], new[batch])
            self._tail[index[batch]] = new[batch]
        return sums


def _copied(sums: PowerSums) -> PowerSums:
    import jax

    return jax.tree.map(jax.numpy.copy, sums)
