"""The scale on which expected responses are averaged and compared."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from kit._data.response import Response
from kit._data.values import level_name
from kit._model.families.base import Family
from kit._model.families.continuous import clipped_mean
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import EventTimes, Survival
from kit._results.observed import Observed, has_trials


class ResponseScale(NamedTuple):
    """That of `Fit.predict`, but for survival: a relative hazard says nothing of how many have the
    event, so there it is the probability of one by the median event time."""

    y: Response

    @property
    def words(self) -> str:
        y = self.y
        if (horizon := self.horizon) is not None:
            return f"chance of an event by {y.name} = {horizon:.6g}"
        if y.event is not None:
            return f"chance of {y.name} = {level_name(y.event)}"
        if has_trials(y):
            return f"chance of {y.name} in one trial"
        return f"mean {'grade ' * (y.family is Ordinal)}of {y.name}"

    @property
    def horizon(self) -> float | None:
        times = self.y.outcome and self.y.outcome.levels
        return times.median if isinstance(times, EventTimes) else None

    @property
    def is_probability(self) -> bool:
        return self.horizon is not None or "trials" in self.y.family.arguments

    @property
    def is_linear(self) -> bool:
        return self.y.family.has_sigma and self.y.limits is None

    @property
    def weights(self) -> Float[np.ndarray, " n"]:
        """Of the rows in an average, which is then the population's. Each trial is a case, so
        grouping cases changes nothing."""
        y = self.y
        sampled = np.ones(len(y.values)) if y.powers is None else y.powers
        return sampled if y.outcome is None else sampled * y.outcome.trials

    @property
    def precision(self) -> Float[np.ndarray, " n"]:
        """Of each row's noise, which its sampling weight does not change."""
        y = self.y
        return y.observed.precision / (1.0 if y.powers is None else y.powers)

    def shift(
        self, family: Family, pool: csr_array, has_baseline: bool
    ) -> Float[np.ndarray, "draws cells"]:
        """What the link has besides the model's terms, in each cell of rows that `pool` averages.
        The `family` has one axis, for the draws."""
        shift = pool @ self.y.link(np.zeros(pool.shape[1]))
        if self.horizon is None or not has_baseline:
            return np.broadcast_to(shift, (len(family.sigma), len(shift)))
        logs = self.log_baselines(family)
        of_row = np.broadcast_to(Observed.of_training(self.y).stratum, pool.shape[1])
        return shift + logs @ (pool @ np.equal.outer(of_row, np.arange(logs.shape[1]))).T

    def log_baselines(self, family: Family) -> Float[np.ndarray, "draws strata"]:
        """The cumulative hazards at the horizon."""
        assert isinstance(family, Survival) and self.horizon is not None
        each = replace(family.of_draws(np.s_[:, None]), stratum=np.arange(len(family.times.ends)))
        return np.log(each.cumulative_hazard(self.horizon))

    def mean(self, family: Family, link: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The family's arrays, and the precision of the noise, broadcast against the link."""
        if self.y.limits is not None:
            sd = family.sigma * self.y.spread / np.sqrt(precision)
            return clipped_mean(link, sd, *self.y.limits)
        return -np.expm1(-family.mean(link)) if isinstance(family, Survival) else family.mean(link)
