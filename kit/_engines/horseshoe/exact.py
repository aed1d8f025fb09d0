"""The exact likelihood at a point, for whichever σ the surrogate's then leads to."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float

from kit._engines.horseshoe.point import Point
from kit._engines.horseshoe.target import Target, on_host, program
from kit._model.covariance import Covariance
from kit._model.covariance.interactions import PowerSums
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.features import padded_rows
from kit._model.parameters import Globals
from kit._model.problem import GaussianData, Problem
from kit._solvers.factors import KernelFactor
from kit._solvers.function_space import FunctionSpace
from kit._solvers.ridge import Ridge
from kit._solvers.weight_space import WeightSpace
from kit._util.arrays import PADDING, Array, padded


class Profile(NamedTuple):
    """Along σ, with every other scale held in units of it."""

    log_density: Callable[[float], float]
    noise: float  # about the σ of greatest likelihood; NaN in weight space, which has no use for it


def in_weight_space(likelihood: WeightSpace, point: Point) -> Profile:
    def log_density(sigma: float) -> float:
        return likelihood.factor(point.local, point.scales.with_noise(sigma)).log_density

    return Profile(log_density, np.nan)


def of_kernel(device: Target, problem: Problem, point: Point, slots: int, noise: float) -> Profile:
    """One factor serves every σ, since all but the unpenalised columns' prior grows with it.
    `noise` is the surrogate's rough σ, so that both judge the best σ under the same prior."""
    relative = replace(point, scales=point.scales.with_noise(1.0))
    n, size = problem.rows.size, padded_rows(problem.rows.size)
    columns = padded(np.vstack([problem.rows.unpenalised, problem.observed.response]), size)
    kernel = _Kernel.at(device, relative, slots)
    white, diagonal = _whitened(kernel, problem.observed.padded(size), columns)
    white, volume = np.asarray(white).T, np.log(np.asarray(diagonal)).sum()
    if not np.isfinite(volume):
        raise np.linalg.LinAlgError("rounding has left the kernel without a factor")

    def ridge(sigma: float) -> Ridge:
        variances = np.full(len(white) - 1, UNPENALISED_VARIANCE / sigma**2)
        return Ridge(white[:-1].copy(), white[-1], variances)

    def log_density(sigma: float) -> float:
        own = ridge(sigma)
        return -own.misfit / sigma**2 / 2 - own.log_volume - volume - n * np.log(sigma)

    return Profile(log_density, ridge(noise).noise(n))


def shrunk_covariance(device: Target, point: Point, slots: int) -> Float[Array, "padded padded"]:
    """Of all but the unpenalised columns and the noise. The head has at most so many scales."""
    return _shrunk(_Kernel.at(device, point, slots))


class _Kernel(NamedTuple):
    """A point, as a program needs it."""

    covariance: Covariance
    tail: PowerSums
    tail_local: Array
    head: Array
    head_local: Array
    scales: Globals

    @classmethod
    def at(cls, device: Target, point: Point, slots: int) -> "_Kernel":
        shared, likelihood = device.shared, cast(FunctionSpace, device.likelihood)
        head = padded(point.head, min(slots * shared.widest, slots + shared.further), PADDING)
        return cls(
            covariance=likelihood.covariance,
            tail=point.tail,
            tail_local=padded(point.tail_local, likelihood.width),
            head=head,
            head_local=point.local[head],
            scales=on_host(point.scales),
        )

    def shrunk(self) -> Float[Array, "n n"]:
        interactions = self.covariance.interactions
        sums = interactions.add_head(self.tail, self.tail_local, self.head, self.head_local)
        return self.covariance.shrunk().matrix(sums, self.scales)


_shrunk = program(_Kernel.shrunk)


@program
def _whitened(kernel: _Kernel, observed: GaussianData, columns: Array) -> tuple[Array, Array]:
    factor = KernelFactor(kernel.shrunk(), observed, 1.0)
    return factor.whiten(columns), factor.lower.diagonal()
