"""What warm-up has seen, from which each move tunes itself. It is frozen before the first draw.

Any tuning gives an exact sampler; a good one gives a fast one.
"""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from kit._mcmc import config
from kit._mcmc.warmup import Warmup
from kit._model.parameters import Globals
from kit._model.scale_prior import ScalePrior
from kit._model.structure import Blocks
from kit._model.terms import Terms
from kit._search.scores import Scorer, largest
from kit._util.arrays import PADDING, padded
from kit._util.pytree import pytree


@pytree
class History:
    """Running means over the windows of warm-up."""

    flip_weight: Float[np.ndarray, " d"]  # roughly the chance that a flip would be accepted
    inclusion_rate: Float[np.ndarray, " d"]  # how often the feature is on
    pair_size: Float[np.ndarray, " d"]  # ρ·s: the size of its pairs, beside main effects


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A chain at the end of a window."""

    scorer: Scorer
    prior: ScalePrior
    candidate_pairs: Terms
    scales: Globals
    local: Float[np.ndarray, " d"]
    residual: Float[np.ndarray, " n"]
    earlier: History | None
    warmup: Warmup

    @property
    def shared(self) -> Blocks:
        """What is learnt of a scale that several columns share stands at the first of them."""
        return self.scorer.problem.structure.scales

    @cached_property
    def threshold(self) -> Float[np.ndarray, " d"]:
        """The s above which each feature is on."""
        return config.THRESHOLD_Z / np.sqrt(
            self.shared.totals(self.scorer.information)[self.shared.start]
        )

    @cached_property
    def size(self) -> Float[np.ndarray, " d"]:
        """Each s over its threshold."""
        return self.scales.tau * self.local / self.threshold * self.shared.is_first

    @cached_property
    def history(self) -> History:
        is_on, tau = self.size > 1, self.scales.tau
        partners = largest(self.size, min(int(is_on.sum()), config.SCORED_PARTNERS))
        z = self.scorer.best_z(self.residual, partners)
        # The prior odds of being on, times a rough Bayes factor.
        odds = tau / self.threshold * np.exp(np.minimum(z**2 / 2, 50)) / 3
        now = History(
            flip_weight=np.where(
                is_on, config.ON_FLIP_WEIGHT, self.shared.totals(odds).clip(max=1)
            ),
            inclusion_rate=is_on * 1.0,
            pair_size=self.scales.rho * tau * self.local,
        )
        if self.earlier is None:
            return now
        kept = config.FORGETTING
        return jax.tree.map(lambda old, new: kept * old + (1 - kept) * new, self.earlier, now)

    @cached_property
    def is_persistent(self) -> Bool[np.ndarray, " d"]:
        return self.history.inclusion_rate > config.PERSISTENT

    def largest_persistent(self, count: int) -> Int[np.ndarray, " count"]:
        """Padded."""
        found = largest(self.size * self.is_persistent, min(self.is_persistent.sum(), count))
        return padded(found, count, PADDING)
