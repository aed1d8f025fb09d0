"""What the sampler and the results need from a solver: function space, or weight space."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from kit._model.parameters import Globals
from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._util.arrays import Array

Cache = Any  # of the local scales: a pytree that only its own density reads
FEATURES_PER_UPDATE = 512  # bounds the temporary copies of columns


class Moments(NamedTuple):
    mean: Float[np.ndarray, "..."]
    variance: Float[np.ndarray, "..."]


class Joint(NamedTuple):
    mean: Float[np.ndarray, " t"]
    covariance: Float[np.ndarray, "t t"]


class Gradient(NamedTuple):
    """A log density, and its derivatives."""

    value: Array
    by_scales: Globals
    by_head: Float[Array, " k"]


class Sampleable(Protocol):
    """Some functions of the coefficients."""

    def sample(self, conditional: Any, rng: np.random.Generator) -> Float[np.ndarray, " t"]: ...


class LinearFunctional(Sampleable, Protocol):
    """Some linear functions of the coefficients, which are jointly Gaussian given a draw."""

    def moments(self, conditional: Any) -> Moments: ...


class GaussianFunctional(LinearFunctional, Protocol):
    """What a conditioner gives if it has integrated the coefficients out, for known levels."""

    def joint(self, conditional: Any) -> Joint: ...


def mean_of(functional: LinearFunctional, conditional: Any) -> Float[np.ndarray, " t"]:
    """A functional has its own `mean` if that is much quicker than its variance."""
    own = getattr(functional, "mean", None)
    return own(conditional) if own else functional.moments(conditional).mean


class Conditioner(Protocol):
    """Conditions on the data at each draw of one chain. Its functionals give NumPy's arrays.

    It and they may keep running sums, so each belongs to one pass over one chain, and what
    `condition` returns lasts only until its next call.
    """

    def condition(self, draw: Draw) -> Any: ...

    def terms(self, terms: Terms, weights: csr_array | None = None) -> LinearFunctional:
        """Each term's coefficient, or the weighted sums `weights @ coefficients`."""

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        """The linear predictor at these rows."""

    def variance_components(self) -> Sampleable:
        """The variance over the rows of each part of the linear predictor, then of the whole."""


class Factor(Protocol):
    """The Cholesky factor of a solver's matrix at some scales, and what follows from it."""

    @property
    def log_density(self) -> Array: ...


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

    def factor(self, cache: Cache, scales: Globals) -> Factor: ...

    def head_gradient(
        self, tail: Cache, local: Array, head: Array, new: Array, scales: Globals
    ) -> Gradient:
        """With the `head`, whose scales are zero in `local` and `tail`, at `new`. JAX only."""

    def roughly(self) -> "Likelihood":
        """With the same values, but perhaps a quicker gradient that has fewer digits."""

    def conditioner(self, problem: Problem, small: float) -> Conditioner:
        """`small` is a local scale below which every draw of the chain has s < 1."""


def changed_in_batches(
    caching: Any, cache: Cache, local: np.ndarray, index: np.ndarray, new: np.ndarray
) -> Cache:
    """The cache after `local[index] = new`, which this also does."""
    for start in range(0, len(index), FEATURES_PER_UPDATE):
        batch = slice(start, start + FEATURES_PER_UPDATE)
        cache = caching.change(cache, local, index[batch], new[batch])
        local[index[batch]] = new[batch]
    return cache
