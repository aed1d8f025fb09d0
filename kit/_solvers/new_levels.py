"""Predictions in weight space for levels that have no coefficient: the prior is all there is."""

from typing import Any, NamedTuple

import numpy as np

from kit._model.problem import DesignMatrix
from kit._model.random_effects import Clusters
from kit._solvers.base import LinearFunctional, Moments


def with_new_levels(known: LinearFunctional, rows: DesignMatrix) -> LinearFunctional:
    unseen = [each.unseen for each in rows.random]
    return _WithNewLevels(known, unseen) if any(each.weight.any() for each in unseen) else known


class _WithNewLevels(NamedTuple):
    known: LinearFunctional
    unseen: list[Clusters]  # for each random term

    def _with_sds(self, conditional: Any) -> zip:
        return zip(self.unseen, conditional.draw.scales.random_sds, strict=True)

    def moments(self, conditional: Any) -> Moments:
        mean, variance = self.known.moments(conditional)
        extra = sum((sd * each.weight) ** 2 for each, sd in self._with_sds(conditional))
        return Moments(mean, variance + extra)

    def sample(self, conditional: Any, rng: np.random.Generator) -> np.ndarray:
        values = self.known.sample(conditional, rng)
        for each, sd in self._with_sds(conditional):
            levels, level_of = np.unique(each.level, return_inverse=True)
            values = values + each.weight * rng.normal(0, sd, len(levels))[level_of]
        return values
