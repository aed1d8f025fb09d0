"""What grades and times to an event share: only the order of y counts.

Their own parameter is a vector along its last axis. It sets the steps between neighbouring cut
points or hazards. The level of those is left to the intercept, as their weighted mean is zero.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from kit._model.families.base import Family, Given, Outcome, Scaled
from kit._model.priors import RegularizedHorseshoe
from kit._util.arrays import Array

# From the logs of the parameter to their log density, up to a constant, and its gradient.
LogPosterior = Callable[[Float[np.ndarray, " k"]], tuple[float, Float[np.ndarray, " k"]]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Levels(ABC):
    """The values that y can take, and what the training rows say of them with no effects."""

    values: Float[np.ndarray, " levels"]  # ascending, in the user's units
    counts: Float[np.ndarray, " levels"]

    @property
    @abstractmethod
    def centring_weights(self) -> Float[np.ndarray, " k+1"]:
        """Each cut point's or hazard's part in the intercept's information. Centring by them
        leaves the intercept nearly independent of the parameter."""

    @property
    @abstractmethod
    def null_parameter(self) -> Float[np.ndarray, " k"]: ...

    @property
    @abstractmethod
    def information(self) -> Float[np.ndarray, "k k"]:
        """About the parameter's logs, with that of their prior."""

    @cached_property
    def cumulate(self) -> Float[np.ndarray, "k k+1"]:
        """Takes steps to their running sums, centred."""
        weights = self.centring_weights
        sums = np.triu(np.ones((len(weights) - 1, len(weights))), 1)
        return sums - (sums @ weights / weights.sum())[:, None]

    @cached_property
    def root(self) -> Float[np.ndarray, "k k"]:
        """Normal numbers times this have about the posterior covariance of the parameter's logs."""
        factor = np.linalg.cholesky(self.information)
        return solve_triangular(factor, np.eye(len(factor)), lower=True) if len(factor) else factor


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

    def information_times(self, vector: Float[np.ndarray, " k"]) -> Float[np.ndarray, "n k"]:
        product = self.weight * vector
        product[:, :-1] += self.coupling * vector[1:]
        product[:, 1:] += self.coupling * vector[:-1]
        return product


class Ordered(Family):
    has_sigma, has_free_variance = False, False
    default_prior = RegularizedHorseshoe()  # one feature may put all the rows in order

    @classmethod
    def scaled(cls, given: Given, standardize: bool) -> Scaled:
        levels = cls.levels_of(given)
        level = cls.null_intercept(given, levels)
        center = level if standardize else 0.0
        outcome = Outcome(
            family=cls,
            values=given.values,
            trials=given.trials,
            censored=given.censored,
            shift=center + given.offset,
            parameter=levels.null_parameter,
            levels=levels,
        )
        latent = np.full(len(given.values), level - center)
        return Scaled(outcome.working_data(outcome.distribution(), latent), center, outcome=outcome)

    @classmethod
    @abstractmethod
    def levels_of(cls, given: Given) -> Levels: ...

    @classmethod
    @abstractmethod
    def null_intercept(cls, given: Given, levels: Levels) -> float: ...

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
