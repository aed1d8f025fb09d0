"""One random term's part of the covariance: a fixed matrix, times the square of a sampled sd."""

from typing import Any

from kit._model.parameters import Globals
from kit._util.arrays import Array
from kit._util.pytree import pytree, static


@pytree
class RandomPart:
    """It has no listed terms. In weight space, `Basis` gives it coefficients of its own."""

    matrix: Array
    scale: str = static()

    def parts(self, sums: Any, scales: Globals) -> tuple[Array, ...]:
        return (scales[self.scale] ** 2 * self.matrix,)
