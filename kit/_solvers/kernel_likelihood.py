"""The marginal likelihood in function space: y ~ N(0, K), at N³ an evaluation whatever D is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from kit._model.kernel import Kernel, Sums
from kit._model.parameters import Globals
from kit._model.terms import UNPENALISED_VARIANCE, Array, Observed, Problem, TermStructure
from kit._solvers import linalg
from kit._solvers.kernel_conditional import KernelConditioner

# NUTS is exact with any gradient, as long as the density is. Below this ratio of prior variance to
# noise, float32 gives the gradient to about three digits of its largest entry, in half the time.
ROUGH_SIGNAL = 1e4


class KernelLikelihood(NamedTuple):
    """A `Likelihood` whose cache is the kernel's `Sums`."""

    features: Float[Array, "d n"]
    fixed_covariance: Float[Array, "..."]  # a number when the intercept is the only fixed column
    observed: Observed
    structure: TermStructure

    @classmethod
    def build(cls, problem: Problem) -> "KernelLikelihood":
        features, fixed = problem.rows
        covariance = UNPENALISED_VARIANCE * (fixed.T @ fixed if len(fixed) > 1 else np.ones(()))
        return cls(features, covariance, problem.observed, problem.structure)

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self.structure, self.features, self.features)

    def empty(self) -> Sums:
        # With explicit dtypes, since a weakly typed zero would cause a second compilation.
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), self._kernel.empty())

    def change(self, cache: Sums, local: Array, index: Array, new: Array) -> Sums:
        return self._kernel.change(cache, local, index, new)

    def add_head(self, tail: Sums, local: Array, index: Array, new: Array) -> Sums:
        if not len(index):
            return tail
        return self.change(tail._replace(lead=index[new.argmax()]), local, index, new)

    def shrunk_covariance(self, cache: Sums, scales: Globals) -> Float[Array, "n n"]:
        return self._kernel.matrix(cache, scales)

    def covariance(self, cache: Sums, scales: Globals) -> Float[Array, "n n"]:
        rows = jnp.arange(self.features.shape[1])
        noise = jnp.where(rows[:, None] == rows, 1 / self.observed.precision, 0.0)
        return self.fixed_covariance + self._kernel.matrix(cache, scales) + scales.sigma**2 * noise

    def log_density(self, cache: Sums, scales: Globals) -> Array:
        return linalg.normal_log_density(self.covariance(cache, scales), self.observed.response)

    def head_log_density(
        self, tail: Sums, local: Array, index: Array, new: Array, scales: Globals
    ) -> Array:
        inputs = jax.tree.map(jnp.asarray, (scales, new))
        scales, new = jax.lax.stop_gradient(inputs)
        cache = self.add_head(tail, local, index, new)
        covariance, (response, precision) = self.covariance(cache, scales), self.observed
        signal = (
            (covariance.diagonal() - UNPENALISED_VARIANCE) * precision
        ).mean() / scales.sigma**2
        value, slope = linalg.normal_log_density_and_gradient(
            covariance, response, roughly=signal < ROUGH_SIGNAL
        )
        by_globals, by_new = self._kernel.gradient(cache, scales, slope, local, index, new)
        by_noise = 2 * scales.sigma * (slope.diagonal() / precision).sum()
        by_globals = by_globals._replace(sigma=by_globals.sigma + by_noise)
        return linalg.with_gradient(value, inputs, (by_globals, by_new))

    def solve(self, cache: Sums, scales: Globals) -> tuple[Array, Array]:
        return linalg.solve(self.covariance(cache, scales), self.observed.response)

    def residual(self, problem: Problem, solution: np.ndarray) -> np.ndarray:
        return solution

    def conditioner(self, problem: Problem, small: float) -> KernelConditioner:
        return KernelConditioner(problem, small)
