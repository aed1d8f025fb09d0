"""Optax's L-BFGS, as a state that takes one value and gradient at a time.

A program then holds the objective once, and can stop after any evaluation. Optax's own line
searches are inner loops, which allow neither. This one bisects until the weak Wolfe conditions
hold, which keeps the estimate of the curvature positive.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from kit._util.arrays import Array

MEMORY = 10  # steps that the curvature is estimated from
DECREASE, FLATTENING = 1e-4, 0.9  # the usual constants of the Wolfe conditions
MAX_TRIALS = 30  # along one line; by then rounding hides any gain


class Descent(NamedTuple):
    position: Float[Array, " k"]
    value: Array
    gradient: Float[Array, " k"]
    curvature: optax.ScaleByLBFGSState
    direction: Float[Array, " k"]
    step: Array  # to be tried next, which lies between these two:
    too_short: Array
    too_long: Array
    trials: Array  # along this direction
    evaluations: Array

    @classmethod
    def at(cls, position: np.ndarray) -> "Descent":
        """In NumPy, since Optax's `init` would compile a program for each of its arrays."""
        zero, memory = np.zeros_like(position), np.zeros((MEMORY, len(position)))
        blank = optax.ScaleByLBFGSState(np.int32(0), zero, zero, memory, memory, np.zeros(MEMORY))
        value, step, too_short, too_long = np.array([np.inf, 1, 0, np.inf])
        count = np.int64(0)
        return cls(position, value, zero, blank, zero, step, too_short, too_long, count, count)

    @property
    def trial(self) -> Float[Array, " k"]:
        return self.position + self.step * self.direction

    @property
    def steepness(self) -> Array:
        return abs(self.gradient).max(initial=0)

    def goes_on(self, tolerance: float, most: Array) -> Array:
        is_steep = (self.evaluations == 0) | (self.steepness > tolerance)
        return is_steep & (self.trials < MAX_TRIALS) & (self.evaluations < most)

    def told(self, value: Array, gradient: Float[Array, " k"]) -> "Descent":
        """The objective at `trial`. Where it is not finite, the step was too long."""
        slope = self.gradient @ self.direction
        is_lower = jnp.isfinite(value + gradient.sum())
        is_lower &= value <= self.value + DECREASE * self.step * slope
        is_flatter = gradient @ self.direction >= FLATTENING * slope
        short = jnp.where(is_lower, self.step, self.too_short)
        long = jnp.where(is_lower, self.too_long, self.step)
        searching = self._replace(
            step=jnp.where(long < jnp.inf, (short + long) / 2, 2 * short),
            too_short=short,
            too_long=long,
            trials=self.trials + 1,
        )
        uphill, curvature = optax.scale_by_lbfgs(MEMORY).update(
            gradient, self.curvature, self.trial
        )
        moved = Descent(self.trial, value, gradient, curvature, -uphill, 1.0, 0.0, jnp.inf, 0, 0)
        is_taken = is_lower & is_flatter
        chosen = jax.tree.map(lambda *both: jnp.where(is_taken, *both), moved, searching)
        return chosen._replace(evaluations=self.evaluations + 1)
