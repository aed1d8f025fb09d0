"""Which of the model's columns make up one of the user's, which is called a variable here."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from kit._model.terms import Terms


class Variables(NamedTuple):
    """Over the columns as `Terms` numbers them. A variable is a run of neighbours: a line and then
    any curves, or a category's indicators. It goes by its first column."""

    start: Int[np.ndarray, " k"]
    width: Int[np.ndarray, " k"]
    is_curve: Bool[np.ndarray, " k"]
    is_level: Bool[np.ndarray, " k"]
    is_centred: Bool[np.ndarray, " k"]  # a level whose effect is measured from the levels' mean
    is_planned: Bool[np.ndarray, " k"]  # a product of two covariates' columns

    @classmethod
    def plain(cls, count: int) -> "Variables":
        """Each of one column."""
        no = np.full(count, False)
        return cls(np.arange(count), np.ones(count, int), no, no, no, no)

    def whole(self, columns: Iterable[int]) -> tuple[int, ...]:
        """All the columns of these columns' variables, in that order."""
        starts = self.starts(columns)
        return tuple(at for start in starts for at in range(start, start + self.width[start]))

    def starts(self, columns: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(self.start[list(columns)].tolist()))

    @property
    def has_curves(self) -> Bool[np.ndarray, " k"]:
        return (self.width > 1) & ~self.is_level

    def is_straight(self, terms: Terms) -> Bool[np.ndarray, " t"]:
        """Whether no factor is a curve."""
        return terms.product_of(1.0 * ~self.is_curve) > 0
