"""Exchanging middling scales with fresh draws from the prior, block by block."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.warmup import Warmup
from kit._model.parameters import Globals
from kit._model.scale_prior import ScalePrior
from kit._util.arrays import PADDING
from kit._util.pytree import pytree


class Exchanges(NamedTuple):
    """Each row is a block: a proposal that the likelihood ratio alone decides on."""

    changed: Int[np.ndarray, "blocks slots"]  # padded
    new: Float[np.ndarray, "blocks slots"]

    @classmethod
    def blank(cls, blocks: int) -> "Exchanges":
        shape = blocks, config.BLOCK_SLOTS
        return cls(np.full(shape, PADDING), np.zeros(shape))


@pytree
class PriorRefresh:
    """Which scales take part, and in which block, depends only on max(old, fresh). An exchange
    leaves that unchanged, so the proposal is symmetric."""

    threshold: Float[np.ndarray, " d"]
    ceiling: Float[np.ndarray, " d"]  # it leaves alone scales above this many thresholds
    budget: float  # the variance that one block may add to the log likelihood

    @classmethod
    def tuned(cls, evidence: Evidence, earlier: "PriorRefresh | None") -> "PriorRefresh":
        ceiling = np.where(evidence.is_persistent, config.PERSISTENT_CEILING, config.CEILING)
        return cls(
            threshold=evidence.threshold,
            ceiling=ceiling * evidence.shared.is_first,
            budget=earlier.budget if earlier else 1.0,
        )

    def adapted(self, accepted: int, tried: int, warmup: Warmup) -> "PriorRefresh":
        if not tried:
            return self
        budget = warmup.adapted(self.budget, accepted / tried, config.REFRESH_ACCEPTANCE)
        return replace(self, budget=np.clip(budget, *config.BUDGET_RANGE))

    def plan(
        self, rng: np.random.Generator, prior: ScalePrior, scales: Globals, local: np.ndarray
    ) -> Exchanges:
        d = len(self.threshold)
        reach, upper_tail = min(config.REFRESH_REACH / d, 1.0), 1 - rng.random(d)
        is_large = local[:d] > prior.effective(_cauchy_isf(reach), scales)
        index = rng.permutation(np.flatnonzero((upper_tail < reach) | is_large))
        fresh = _cauchy_isf(upper_tail[index])
        larger = np.maximum(prior.raw(local[index], scales), fresh)
        larger *= scales.tau / self.threshold[index]
        takes_part = larger < self.ceiling[index]
        index, fresh, larger = index[takes_part], fresh[takes_part], larger[takes_part]

        # Roughly the variance that this exchange adds to the log likelihood.
        disturbance = (1 - 1 / (1 + (config.THRESHOLD_Z * larger) ** 2)) ** 2
        cost = (disturbance / self.budget).clip(1 / (config.BLOCK_SLOTS - 1), 1.0)
        block = np.unique((cost.cumsum() - cost).astype(int), return_inverse=True)[1]
        slot = np.arange(len(block)) - np.searchsorted(block, block)
        exchanges = Exchanges.blank(block.max(initial=-1) + 1)
        exchanges.changed[block, slot] = index
        exchanges.new[block, slot] = prior.effective(fresh, scales)
        order = 1 if rng.random() < 0.5 else -1  # either way, which makes the whole reversible
        return Exchanges(*(each[: config.MAX_BLOCKS][::order] for each in exchanges))


def _cauchy_isf(upper_tail: np.ndarray | float) -> np.ndarray:
    return 1 / np.tan(np.pi / 2 * upper_tail)
