"""The share of some rows that have had no event, as observed (Kaplan and Meier, 1958)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from kit._model.families.survival import RiskTable
from kit._results.observed import Observed
from kit._util.arrays import TINY, Array


class KaplanMeier(NamedTuple):
    """With late entry and sampling weights. Any strata are pooled."""

    times: Float[np.ndarray, " times"]
    shares: Float[np.ndarray, " times+1"]  # before the first, and from each on
    variances: Float[np.ndarray, " times+1"]  # of their logs

    @classmethod
    def of(cls, rows: Observed) -> "KaplanMeier":
        (times, events, at_risk), squared = (
            RiskTable.of(rows.values, rows.censored == 0, rows.entry, rows.powers**power)
            for power in (1, 2)
        )
        hazards = events / at_risk
        # Greenwood's formula, with each row's own residual for the binomial variance.
        spread = (1 - hazards) ** 2 * squared.events + hazards**2 * (
            squared.at_risk - squared.events
        )
        variances = spread / ((at_risk - events) ** 2).clip(min=TINY)
        return cls(times, np.append(1, (1 - hazards).cumprod()), np.append(0, variances.cumsum()))

    def at(self, time: Array) -> Array:
        return self.shares[np.searchsorted(self.times, time, side="right")]

    def interval(self, time: float, level: float) -> Float[np.ndarray, "2"]:
        """On the log-log scale. A share of 0 or 1 has none."""
        at = np.searchsorted(self.times, time, side="right")
        if not 0 < (share := self.shares[at]) < 1:
            return np.full(2, np.nan)
        reach = ndtri((1 + level) / 2) * np.sqrt(self.variances[at]) / -np.log(share)
        return share ** np.exp([reach, -reach])
