"""What warm-up has seen, from which each move tunes itself. It is frozen before the first draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from kit._engines.horseshoe import config
from kit._engines.warmup import Warmup
from kit._model.parameters import Globals
from kit._model.scale_prior import ScalePrior
from kit._model.structure import Blocks
from kit._model.terms import Terms
from kit._search.scores import Scorer


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A chain at the end of a window."""

    scorer: Scorer
    prior: ScalePrior
    candidate_pairs: Terms
    scales: Globals
    local: Float[np.ndarray, " d"]
    residual: Float[np.ndarray, " n"]
    earlier_rate: Float[np.ndarray, " d"] | None
    warmup: Warmup

    @property
    def shared(self) -> Blocks:
        """What is learnt of a scale that several columns share stands at the first of them."""
        return self.scorer.problem.structure.scales

    @cached_property
    def inclusion_rate(self) -> Float[np.ndarray, " d"]:
        """How often each feature is on, as a running mean over the windows."""
        information = self.shared.totals(self.scorer.information)
        is_on = self.scales.tau * self.local * np.sqrt(information) > config.THRESHOLD_Z
        if self.earlier_rate is None:
            return 1.0 * is_on
        return config.FORGETTING * self.earlier_rate + (1 - config.FORGETTING) * is_on

    @property
    def is_persistent(self) -> Bool[np.ndarray, " d"]:
        return self.inclusion_rate > config.PERSISTENT
