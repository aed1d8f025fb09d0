"""Coefficients drawn together with the rest of the linear predictor at the training rows.

That is all it takes to change a column in every row. To draw the changed rows themselves would
need their covariance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._model.trace import Draw


class Drawn(NamedTuple):
    terms: Terms
    effects: Float[np.ndarray, "count t"]
    slopes: list[Float[np.ndarray, "count size"]]  # of the random terms that were asked for
    rest: Float[np.ndarray, "count n"] | None  # the sum of all but `terms`, if there is more


# From a draw of the scales, so many draws; or one, if that draw holds its coefficients.
Drawer = Callable[[Draw, np.random.Generator, int], Drawn]


class BasisReader:
    """Reads coefficients that are in the order of a `Basis`."""

    def __init__(self, rows: DesignMatrix, terms: Terms, slopes: list[int]) -> None:
        self.terms, self.slopes = terms, slopes
        self.loadings = [each.loadings() for each in rows.random]
        self.ends = np.cumsum([terms.size, *(each.size for each in rows.random)])

    def __call__(self, coefficients: Float[np.ndarray, "count size"]) -> Drawn:
        effects, *random = np.split(coefficients, self.ends[:-1], axis=1)
        parts = [own @ loadings for own, loadings in zip(random, self.loadings, strict=True)]
        rest = np.sum(parts, axis=0) if parts else None
        return Drawn(self.terms, effects, [random[at] for at in self.slopes], rest)
