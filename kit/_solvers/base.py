"""What the sampler and the results need from a marginal likelihood, however it is computed."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from kit._model.parameters import Globals
from kit._model.terms import Array, Observed, Problem, Rows, TermList

Cache = Any  # a pytree that only its likelihood reads


class Draw(NamedTuple):
    """One state of a chain."""

    scales: Globals
    local: Float[np.ndarray, " d"]
    coefficients: Float[np.ndarray, " p"]  # empty unless they were sampled
    observed: Observed | None = None  # working data, in place of the problem's
    nuisance: float | None = None  # of the family


class Moments(NamedTuple):
    mean: Float[np.ndarray, "..."]
    variance: Float[np.ndarray, "..."]


class Sampleable(Protocol):
    """Some functions of the coefficients."""

    def sample(self, conditional: Any, rng: np.random.Generator) -> Float[np.ndarray, " t"]: ...


class Reader(Sampleable, Protocol):
    """Some linear functions of the coefficients, which are jointly Gaussian given a draw."""

    def moments(self, conditional: Any) -> Moments: ...


class Conditioner(Protocol):
    """Conditions on the data at each draw of one chain, in NumPy.

    It and its readers may keep running sums, so each belongs to one pass over one chain.
    """

    def condition(self, draw: Draw) -> Any: ...

    def terms(self, terms: TermList, weights: csr_array | None = None) -> Reader:
        """Reads each term's coefficient, or the weighted sums `weights @ coefficients`."""

    def rows(self, rows: Rows) -> Reader:
        """Reads the linear predictor at these rows."""

    def parts(self) -> Sampleable:
        """The variance over the rows of the covariates' part of the linear predictor, of the main
        effects', of the products', and of the whole."""


class Density(Protocol):
    """What the moves need: a log likelihood of the scales that can take changes. A JAX pytree."""

    def change(self, cache: Cache, local: Array, index: Int[Array, " b"], new: Array) -> Cache:
        """The cache after `local[index] = new`. An index past the end is padding."""

    def add_head(self, tail: Cache, local: Array, index: Int[Array, " k"], new: Array) -> Cache:
        """`change` for the largest scales, which are zero in `local`."""

    def log_density(self, cache: Cache, scales: Globals) -> Array:
        """Up to a constant."""

    def head_log_density(
        self, tail: Cache, local: Array, index: Int[Array, " k"], new: Array, scales: Globals
    ) -> Array:
        """The log density after `add_head`, with its gradient in `new` and `scales`."""


class Likelihood(Density, Protocol):
    """The density of the response with the coefficients integrated out."""

    def empty(self) -> Cache:
        """The cache when every local scale is zero."""

    def solve(self, cache: Cache, scales: Globals) -> tuple[Array, Array]:
        """The log density, and a vector from which `residual` follows."""

    def residual(self, problem: Problem, solution: np.ndarray) -> Float[np.ndarray, " n"]:
        """The precision-weighted residuals, up to a factor."""

    def conditioner(self, problem: Problem, small: float) -> Conditioner:
        """`small` is a local scale below which every draw of the chain has s < 1."""
