"""The effective sample size and R-hat of Vehtari et al. (2021)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

MIN_DRAWS = 8  # a chain; fewer have no R-hat


class Mixing(NamedTuple):
    ess: Float[np.ndarray, " t"]
    r_hat: Float[np.ndarray, " t"]

    @classmethod
    def of(cls, draws: Float[np.ndarray, "t chain draw"]) -> "Mixing":
        """NaN for a constant, or for too few draws. A lone chain is compared with itself."""
        from arviz_stats.base import array_stats

        ess, r_hat = np.full((2, len(draws)), np.nan)
        _, chains, length = draws.shape
        varies = np.ptp(draws, axis=(1, 2)) > 0
        if length >= MIN_DRAWS and varies.any():
            draws = draws[varies]
            halves = draws[..., : length // 2 * 2].reshape(len(draws), 2 * chains, -1)
            with np.errstate(divide="ignore", invalid="ignore"):  # a chain may be stuck
                ess[varies] = array_stats.ess(draws, method="bulk")
                r_hat[varies] = array_stats.rhat(draws if chains > 1 else halves)
        return cls(ess, r_hat)
