"""The density that the chains keep, a point of it, and its exact likelihood there."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Float, Int

from kit._model.covariance import UNPENALISED_VARIANCE
from kit._model.covariance.interactions import Interactions
from kit._model.features import padded_rows
from kit._model.problem import GaussianData, Problem
from kit._model.scale_prior import ScalePrior
from kit._model.scales import Globals
from kit._model.structure import Blocks
from kit._solvers.base import Cache, Likelihood
from kit._solvers.function_space import FunctionSpace, KernelFactor
from kit._solvers.regression import Regression
from kit._solvers.running_covariance import Head, PriorCovariance
from kit._solvers.weight_space import WeightSpace
from kit._util.arrays import PADDING, Array, padded
from kit._util.compiled import compiled, quick_compile
from kit._util.pytree import pytree

program = compiled(compiler_options=quick_compile())


@pytree
class Point:
    """A chain's scales, split into the head and the tail that a likelihood has cached."""

    scales: Globals
    local: Float[np.ndarray, " d"]  # columns that share a scale each hold its value
    head: Int[np.ndarray, " k"]  # the columns of the largest scales, in order
    tail: Cache  # the kernel's stays on JAX's device

    @property
    def tail_local(self) -> Float[np.ndarray, " d"]:
        tail = self.local.copy()
        tail[self.head] = 0.0
        return tail

    def __getstate__(self) -> dict[str, Any]:
        """JAX would unpickle its arrays in float32."""
        return vars(self) | {"tail": jax.device_get(self.tail)}


@pytree
class Target:
    likelihood: Likelihood
    prior: ScalePrior
    shared: Blocks  # the columns of each local scale, padded to the likelihood's width


class Profile(NamedTuple):
    """The likelihood along σ, with every other scale held in units of it."""

    log_density: Callable[[float], float]
    noise: float  # about the σ of greatest likelihood; NaN in weight space, which has no use for it


def in_weight_space(likelihood: WeightSpace, point: Point) -> Profile:
    def log_density(sigma: float) -> float:
        return likelihood.factor(point.local, point.scales.with_noise(sigma)).log_density

    return Profile(log_density, np.nan)


class Workspace(NamedTuple):
    """The N × N arrays of one factorisation, whose memory the next takes. XLA would ask the system
    for new pages each time, which adds over a third at 3,000 rows."""

    triangle: Float[Array, " n*n"]
    sums: Cache


def of_kernel(
    device: Target, problem: Problem, point: Point, slots: int, noise: float, spare: list[Workspace]
) -> Profile:
    """One factor serves every σ, since all but the unpenalised columns' prior grows with it.
    `noise` is the surrogate's rough σ, so that both judge the best σ under the same prior. The
    chains share the `spare` workspaces."""
    n, size = problem.rows.size, padded_rows(problem.rows.size)
    columns = padded(np.vstack([problem.rows.unpenalised, problem.observed.response]), size)
    kernel = _shrunk(device, replace(point, scales=point.scales.with_noise(1.0)), slots)
    try:
        workspace = spare.pop()
    except IndexError:
        workspace = _new_workspace(kernel.covariance.interactions)
    workspace, white, diagonal = _whitened(
        workspace, kernel, problem.observed.padded(size), columns
    )
    white, volume = np.asarray(white).T, np.log(np.asarray(diagonal)).sum()
    spare.append(workspace)
    if not np.isfinite(volume):
        raise np.linalg.LinAlgError("rounding has left the kernel without a factor")

    def ridge(sigma: float) -> Regression:
        variances = np.full(len(white) - 1, UNPENALISED_VARIANCE / sigma**2)
        return Regression(white[:-1], white[-1], variances)

    def log_density(sigma: float) -> float:
        own = ridge(sigma)
        return -own.misfit / sigma**2 / 2 - own.log_volume - volume - n * np.log(sigma)

    return Profile(log_density, ridge(noise).noise(n))


def shrunk_covariance(device: Target, point: Point, slots: int) -> Float[Array, "padded padded"]:
    return _matrix(_shrunk(device, point, slots))


def _shrunk(device: Target, point: Point, slots: int) -> PriorCovariance:
    """Of all but the unpenalised columns and the noise. The head has at most so many scales."""
    shared, likelihood = device.shared, cast(FunctionSpace, device.likelihood)
    head = padded(point.head, min(slots * shared.widest, slots + shared.further), PADDING)
    return PriorCovariance(
        covariance=likelihood.covariance.shrunk(),
        tail=point.tail,
        head=Head(padded(point.tail_local, likelihood.width), head, point.local[head]),
        scales=point.scales.map(np.float64),  # a Python number would be compiled for apart
        slab=None,
        has_triples=False,
    )


_matrix = program(PriorCovariance.matrix)


@program
def _new_workspace(interactions: Interactions) -> Workspace:
    return Workspace(jax.numpy.zeros(interactions.left.shape[1] ** 2), interactions.empty())


@compiled(compiler_options=quick_compile(), donate_argnums=0, keep_unused=True)
def _whitened(
    workspace: Workspace, kernel: PriorCovariance, observed: GaussianData, columns: Array
) -> tuple[Workspace, Array, Array]:
    sums = kernel.sums
    factor = KernelFactor(kernel.covariance.matrix(sums, kernel.scales), observed, 1.0)
    return Workspace(factor.lower.T.ravel(), sums), factor.whiten(columns), factor.lower.diagonal()
