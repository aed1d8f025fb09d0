"""What the sampler and the results need from a solver: function space, or weight space."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from kit._model.problem import DesignMatrix
from kit._model.scales import Globals
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.joint_draws import Drawer
from kit._solvers.linalg import coloured
from kit._util.arrays import Array

Cache = Any  # of the local scales: a pytree that only its own likelihood reads


class Moments(NamedTuple):
    mean: Float[np.ndarray, "..."]
    variance: Float[np.ndarray, "..."]


class Joint(NamedTuple):
    mean: Float[np.ndarray, " t"]
    covariance: Float[np.ndarray, "t t"]


class Functional(ABC):
    """Some linear functions of the coefficients, which are jointly Gaussian given a draw."""

    @abstractmethod
    def moments(self, draw: Draw) -> Moments: ...

    @abstractmethod
    def joint(self, draw: Draw) -> Joint: ...

    def mean(self, draw: Draw) -> Float[np.ndarray, " t"]:
        return self.moments(draw).mean

    def sample(self, draw: Draw, rng: np.random.Generator) -> Float[np.ndarray, " t"]:
        mean, covariance = self.joint(draw)
        return mean + coloured(covariance, rng.standard_normal(len(mean)))


class Conditioner(ABC):
    """Conditions on the data at the draws of one chain, once a draw, when a functional first asks.

    It and its functionals may keep running sums, so each belongs to one pass over one chain.
    """

    @abstractmethod
    def terms(self, terms: Terms, weights: csr_array | None = None) -> Functional:
        """Each term's coefficient, or the weighted sums `weights @ coefficients`."""

    @abstractmethod
    def rows(self, rows: DesignMatrix) -> Functional:
        """The linear predictor at these rows."""

    @abstractmethod
    def drawer(self, wanted: Terms, slopes: list[int]) -> Drawer:
        """Its terms include each wanted one that has an effect. `slopes` are random terms."""

    @abstractmethod
    def part_variances(self, draw: Draw, rng: np.random.Generator) -> Float[np.ndarray, " parts+1"]:
        """A draw of the variance over the rows of each part of the linear predictor, in the order
        of `part_names`, then of the whole."""


def variances_of(parts: Float[np.ndarray, "parts n"]) -> Float[np.ndarray, " parts+1"]:
    return np.append(parts.var(1), parts.sum(0).var())


class Gradient(NamedTuple):
    """A log density, and its derivatives."""

    value: Array
    by_scales: Globals
    by_head: Float[Array, " k"]


class Likelihood(Protocol):
    """The density of the response with the coefficients integrated out. It is a pytree.

    Its cache keeps what it needs of the local scales, so that changing some of them costs little.
    """

    @property
    def width(self) -> int:
        """The length to which a program pads the local scales."""

    def empty(self) -> Cache:
        """The cache when every local scale is zero."""

    def moved(self, cache: Cache, old: np.ndarray, new: np.ndarray) -> Cache:
        """From the local scales `old` to `new`."""

    def head_gradient(
        self, tail: Cache, local: Array, head: Array, new: Array, scales: Globals
    ) -> Gradient:
        """With the `head`, whose scales are zero in `local` and `tail`, at `new`. JAX only."""

    def roughly(self) -> "Likelihood":
        """With the same values, but perhaps a quicker gradient that has fewer digits."""
