"""Hamiltonian moves of the listed coefficients, under the family's own likelihood.

Where a binary y is nearly separated, the augmented data pin a coefficient far more tightly than y
does (Johndrow et al., 2019). Given them alone it would creep, and its term could seldom leave.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from kit._engines.hamiltonian import trajectory
from kit._engines.spike import config
from kit._engines.spike.marginal import Regression
from kit._model.families.base import Family, Outcome


@dataclass(frozen=True, kw_only=True)
class Coefficients:
    """Their posterior, given the scales and the `rest` of the linear predictor."""

    outcome: Outcome
    distribution: Family
    columns: Float[np.ndarray, "k n"]
    variances: Float[np.ndarray, " k"]
    rest: Float[np.ndarray, " n"]

    def moved(self, rng: np.random.Generator, now: np.ndarray) -> Float[np.ndarray, " k"]:
        root, lengths = self._root_at_mode(), (config.LEAPFROG_STEPS, config.LEAPFROG_SIZES)
        for _ in range(config.TRAJECTORIES):
            now = trajectory(rng, now, self._density_and_gradient, root, *lengths)
        return now

    def _root_at_mode(self) -> Float[np.ndarray, "k k"]:
        """Of Laplace's covariance. Newton's method starts from zero, since the metric of an exact
        move must not depend on the present coefficients."""
        at, height = (zero := np.zeros(len(self.columns))), self._log_density(zero)
        for _ in range(config.NEWTON_STEPS):
            fitted = at @ self.columns
            slope, weight = self.outcome.score_and_weight(self.distribution, self.rest + fitted)
            scale = np.sqrt(weight)
            laplace = Regression(
                self.columns * scale, fitted * scale + slope / scale, self.variances
            )
            ends = at + np.outer(config.NEWTON_LENGTHS, laplace.mean - at)
            heights = self._log_density(ends)
            if heights.max() < height + config.NEWTON_GAIN:
                break
            at, height = ends[heights.argmax()], heights.max()
        return laplace.root

    def _log_density(self, at: Float[np.ndarray, "... k"]) -> Float[np.ndarray, "..."]:
        fit = self.outcome.log_likelihood(self.distribution, self.rest + at @ self.columns)
        return fit - (at**2 / self.variances).sum(-1) / 2

    def _density_and_gradient(self, at: Float[np.ndarray, " k"]) -> tuple[float, np.ndarray]:
        slope, _ = self.outcome.score_and_weight(self.distribution, self.rest + at @ self.columns)
        return float(self._log_density(at)), self.columns @ slope - at / self.variances
