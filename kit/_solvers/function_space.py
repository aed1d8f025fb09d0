"""The marginal likelihood in function space: y ~ N(0, K), at N³ an evaluation whatever D is."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from kit._model.covariance import Covariance, with_noise
from kit._model.covariance.interactions import Interactions, PowerSums
from kit._model.problem import GaussianData, Problem
from kit._model.scales import Globals
from kit._solvers import linalg
from kit._solvers.base import Gradient
from kit._util.arrays import PADDING, Array, namespace, padded, put
from kit._util.place import Place
from kit._util.pytree import pytree, register_pytrees, static

# Each size of batch is a program. With few rows, one size is quickest. With many, a further pass
# over the sums costs as much as 100 columns do, so one batch should hold the whole change.
FEW_ROWS = 600
SIZES_FOR_FEW_ROWS, SIZES_FOR_MANY_ROWS = (64,), (32, 128, 192, 256, 320, 384, 512)
MANY_CHANGES = 2**14  # each batch copies all the local scales, so these go in the largest


class KernelFactor:
    """K = the prior covariance + the noise's = lower lowerᵀ."""

    def __init__(self, covariance: Float[Array, "n n"], data: GaussianData, sigma: Array) -> None:
        """NumPy's `covariance` is overwritten."""
        self.data, self.sigma = data, sigma
        self.lower = linalg.cholesky(with_noise(covariance, sigma, data.precision))
        self._white = self.whiten(data.response)

    @property
    def log_density(self) -> Array:
        volume = namespace(self.lower).log(self.lower.diagonal()).sum()
        return -self._white @ self._white / 2 - volume

    @cached_property
    def solution(self) -> Float[Array, " n"]:
        """a = K⁻¹y."""
        return linalg.solve_lower(self.lower, self._white, transposed=True)

    def whiten(self, columns: Float[Array, "... n"]) -> Float[Array, "n ..."]:
        return linalg.solve_lower(self.lower, columns.T)

    def gradient(self, dtype: type) -> Float[Array, "n n"]:
        """Of the log density in K, (aaᵀ − K⁻¹)/2, with the inverse taken in this precision."""
        inverse = linalg.inverse_from(self.lower.astype(dtype))
        return (self.solution[:, None] * self.solution - inverse) / 2


@pytree
class FunctionSpace:
    """A `Likelihood` of the padded problem, whose cache is the `PowerSums`."""

    covariance: Covariance
    observed: GaussianData
    is_rough: bool = static()

    @classmethod
    def build(cls, problem: Problem) -> "FunctionSpace":
        padded = problem.padded()
        rows, place = padded.rows, Place.for_rows(problem.rows.size)
        covariance = Covariance.between(padded.structure, rows, rows, place=place)
        covariance = covariance.with_roots(problem.structure, problem.rows)
        return cls(covariance=covariance, observed=padded.observed, is_rough=False)

    def __getstate__(self) -> dict[str, Any]:
        """JAX would unpickle the random terms' matrices in float32."""
        import jax

        register_pytrees()
        return vars(jax.device_get(self))

    def with_data(self, observed: GaussianData) -> "FunctionSpace":
        return replace(self, observed=observed.padded(len(self.observed.response)))

    def roughly(self) -> "FunctionSpace":
        return replace(self, is_rough=True)

    @property
    def width(self) -> int:
        return len(self.covariance.interactions.left)

    def empty(self) -> PowerSums:
        return Place.DEVICE.run(Interactions.empty, self.covariance.interactions)

    def moved(self, cache: PowerSums, old: np.ndarray, new: np.ndarray) -> PowerSums:
        return moved_sums(self.covariance.interactions, cache, old, new)

    def factor(self, cache: PowerSums, scales: Globals) -> KernelFactor:
        return KernelFactor(self.covariance.matrix(cache, scales), self.observed, scales.sigma)

    def head_gradient(
        self, tail: PowerSums, local: Array, head: Array, new: Array, scales: Globals
    ) -> Gradient:
        import jax

        sums = self.covariance.interactions.add_head(tail, local, head, new)
        factor = self.factor(sums, scales)
        with jax.default_matmul_precision("highest"):  # a GPU would otherwise round float32 further
            grad_K = factor.gradient(np.float32 if self.is_rough else np.float64)

        def along_gradient(scales: Globals) -> Array:
            matrix = self.covariance.matrix(sums, scales)
            return (grad_K * with_noise(matrix, scales.sigma, self.observed.precision)).sum()

        return Gradient(
            value=factor.log_density,
            by_scales=jax.grad(along_gradient)(scales),
            by_head=self.covariance.interactions.gradient(sums, scales, grad_K, local, head, new),
        )


def moved_sums(
    interactions: Interactions,
    sums: PowerSums,
    old_local: Float[np.ndarray, " d"],
    new_local: Float[np.ndarray, " d"],
    reusing: bool = False,
) -> PowerSums:
    """On JAX's device, from the sums at `old_local`. Those stay valid unless `reusing` their
    memory, which is quicker. The scales need not be padded."""
    changed, local = (
        np.flatnonzero(old_local != new_local),
        padded(old_local, len(interactions.left)),
    )
    sizes: tuple[int, ...] = SIZES_FOR_MANY_ROWS
    if interactions.right.shape[1] <= FEW_ROWS:
        sizes = SIZES_FOR_FEW_ROWS if len(changed) < MANY_CHANGES else sizes[-1:]
    for start in range(0, len(changed), sizes[-1]):
        batch = changed[start : start + sizes[-1]]
        index = padded(batch, next(size for size in sizes if size >= len(batch)), PADDING)
        given = sums, interactions, local, index, new_local[index]
        sums, local = Place.DEVICE.run(_changed, *given, reusing=reusing)
    return sums


def _changed(
    sums: PowerSums, interactions: Interactions, local: Array, index: Array, new: Array
) -> tuple[PowerSums, Array]:
    return interactions.change(sums, local, index, new), put(local, index, new)
