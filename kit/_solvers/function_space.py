"""The marginal likelihood in function space: y ~ N(0, K), at N³ an evaluation whatever D is."""

from dataclasses import replace
from typing import Any

import numpy as np

from kit._model.covariance import Covariance
from kit._model.covariance.interactions import PowerSums
from kit._model.covariance.noise import with_noise
from kit._model.parameters import Globals
from kit._model.problem import GaussianData, Problem
from kit._solvers.base import Gradient
from kit._solvers.factors import KernelFactor
from kit._solvers.function_conditional import FunctionConditioner
from kit._solvers.running_sums import empty_sums, moved_sums
from kit._util.arrays import Array
from kit._util.place import Place
from kit._util.pytree import pytree, register_pytrees, static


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
        return empty_sums(self.covariance.interactions)

    def moved(self, cache: PowerSums, old: np.ndarray, new: np.ndarray) -> PowerSums:
        return moved_sums(self.covariance.interactions, cache, old, new)

    def add_head(self, tail: PowerSums, local: Array, index: Array, new: Array) -> PowerSums:
        return self.covariance.interactions.add_head(tail, local, index, new)

    def factor(self, cache: PowerSums, scales: Globals) -> KernelFactor:
        return KernelFactor(self.covariance.matrix(cache, scales), self.observed, scales.sigma)

    def head_gradient(
        self, tail: PowerSums, local: Array, head: Array, new: Array, scales: Globals
    ) -> Gradient:
        import jax

        sums = self.add_head(tail, local, head, new)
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

    def conditioner(self, problem: Problem, small: float) -> FunctionConditioner:
        return FunctionConditioner(problem, small)
