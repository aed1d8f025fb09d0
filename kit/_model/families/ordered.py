"""What grades and times to an event share: only the order of y counts.

Their own parameter is a vector along its last axis. It sets the steps between neighbouring cut
points or hazards. The level of those is left to the intercept, as their weighted mean is zero.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.families.base import Linked
from kit._util.arrays import Array

# From the logs of the parameter to their log density, up to a constant, and its gradient.
LogPosterior = Callable[[Float[np.ndarray, " k"]], tuple[float, Float[np.ndarray, " k"]]]


class ByLevel(NamedTuple):
    """Each row's score and information, if η could differ between the cut points or the periods."""

    score: Float[np.ndarray, "n k"]
    weight: Float[np.ndarray, "n k"]  # the information's diagonal
    coupling: Float[np.ndarray, "n k-1"]  # and its entries for neighbouring levels
    position: Float[np.ndarray, " k"]  # along which an effect would most likely change

    @property
    def total_information(self) -> Float[np.ndarray, "k k"]:
        beside = np.diag(self.coupling.sum(0), 1)
        return np.diag(self.weight.sum(0)) + beside + beside.T

    def times(self, powers: Array) -> "ByLevel":
        """With each row's likelihood raised to its power."""
        by = np.reshape(powers, (-1, 1))
        return ByLevel(by * self.score, by * self.weight, by * self.coupling, self.position)

    def information_times(self, vector: Float[np.ndarray, " k"]) -> Float[np.ndarray, "n k"]:
        product = self.weight * vector
        product[:, :-1] += self.coupling * vector[1:]
        product[:, 1:] += self.coupling * vector[:-1]
        return product


class Ordered(Linked):
    has_free_variance = False

    @abstractmethod
    def parameter_posterior(self, y: Float[np.ndarray, " n"], eta: np.ndarray) -> LogPosterior:
        """Given η. It is `log_density` and `log_prior` again, with the rows summed beforehand."""

    @abstractmethod
    def by_level(self, y: Float[np.ndarray, " n"], eta: np.ndarray) -> ByLevel: ...


def pick(table: Float[np.ndarray, "... k"], index: Array) -> np.ndarray:
    """Along the last axis. The other axes broadcast against those of `index`."""
    if table.ndim == 1:
        return table[index]
    axes = max(table.ndim, np.ndim(index) + 1)
    table, index = (np.array(each, copy=None, ndmin=axes) for each in (table, index[..., None]))
    return np.take_along_axis(table, index, -1)[..., 0]
