"""What warm-up has seen, from which each move tunes itself. It is frozen before the first draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from kit._engines.base import Warmup
from kit._engines.initialise import THRESHOLD_Z, GuidedEngine
from kit._model.scale_prior import ScalePrior
from kit._model.scales import Globals
from kit._model.structure import Blocks
from kit._model.terms import Terms
from kit._search.scores import Scorer

WINDOW = 10  # sweeps between two tunings, each of which costs a pass over the features
FORGETTING = 0.7  # the share of the history that a window keeps: about the last 30 sweeps count
PERSISTENT = 0.85  # the inclusion rate that takes six windows to reach, if a feature starts off


@dataclass(frozen=True)
class Window:
    """A chain at its start, or at the end of a window."""

    engine: GuidedEngine
    scales: Globals
    local: Float[np.ndarray, " d"]
    residual: Float[np.ndarray, " n"]
    warmup: Warmup
    earlier_rate: Float[np.ndarray, " d"] | None = None
    listed: int = 0  # how many terms the surrogate has

    @property
    def scorer(self) -> Scorer:
        return self.engine.scorer

    @property
    def prior(self) -> ScalePrior:
        return self.engine.prior

    @property
    def candidate_pairs(self) -> Terms:
        return self.engine.selection.candidates

    @property
    def shared(self) -> Blocks:
        """What is learnt of a scale that several columns share stands at the first of them."""
        return self.engine.problem.structure.scales

    @cached_property
    def inclusion_rate(self) -> Float[np.ndarray, " d"]:
        """How often each feature is on, as a running mean over the windows."""
        information = self.shared.totals(self.scorer.information)
        is_on = self.scales.tau * self.local * np.sqrt(information) > THRESHOLD_Z
        if self.earlier_rate is None:
            return 1.0 * is_on
        return FORGETTING * self.earlier_rate + (1 - FORGETTING) * is_on

    @property
    def is_persistent(self) -> Bool[np.ndarray, " d"]:
        return self.inclusion_rate > PERSISTENT
