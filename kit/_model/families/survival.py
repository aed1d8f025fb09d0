"""Times to an event, under proportional hazards: P(later than t) = exp(−H(t)·exp(η)).

An event is taken to lie between its time and the event time before it (Prentice and Gloeckler,
1978). That is exact for tied times, and as in Cox's model only the order of the times counts.

The baseline H grows as the whole sample's cumulative hazard does, times a rate for each period. The
parameter is the ratios of successive rates. Their logs have a wide normal prior.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float, Int
from scipy.special import exprel, logsumexp

from kit._model.families.base import (
    Advice,
    Family,
    FamilyParameter,
    Given,
    Levels,
    NullFit,
    Outcome,
    Simulation,
)
from kit._model.families.discrete import MAX_LOG_MEAN
from kit._model.families.ordered import ByLevel, LogPosterior, Ordered, pick
from kit._util.arrays import Array

LOG_RATIO_SD = 1.0
MAX_PERIODS = 60  # of equally many events; below it, the root of twice their number
SIMULATED_END = 1e6  # of a follow-up in which the baseline hazard is 1


@dataclass(frozen=True, eq=False, kw_only=True)
class EventTimes(Levels):
    """`counts` are of the events."""

    hazards: Float[np.ndarray, " times"]  # the whole sample's, since the time before
    period: Int[np.ndarray, " times"]
    end: float  # of follow-up

    @cached_property
    def cumulative(self) -> Float[np.ndarray, " times+1"]:
        return np.append(0, self.hazards.cumsum())

    @cached_property
    def of_periods(self) -> Float[np.ndarray, " periods"]:
        """The whole sample's hazard in each."""
        return np.bincount(self.period, self.hazards)

    @cached_property
    def starts(self) -> Float[np.ndarray, " periods"]:
        """The whole sample's cumulative hazard at the start of each."""
        return np.append(0, self.of_periods.cumsum()[:-1])

    @property
    def centring_weights(self) -> np.ndarray:
        """Events say less of a hazard where nearly all who are at risk have one."""
        return np.bincount(self.period, self.counts / exprel(self.hazards))

    @property
    def passed(self) -> Float[np.ndarray, " periods"]:
        """The share of the events before the middle of each, less a half."""
        events = self.centring_weights
        return (events.cumsum() - events / 2) / events.sum() - 0.5

    @property
    def information(self) -> np.ndarray:
        prior = np.eye(self.period[-1]) / LOG_RATIO_SD**2
        of_event = 1 / (exprel(self.hazards) * exprel(-self.hazards))  # Fisher's, for a tied time
        of_rates = np.bincount(self.period, self.counts * of_event)
        return (self.cumulate * of_rates) @ self.cumulate.T + prior


class _Exposure(NamedTuple):
    """Of some rows, in units of the whole sample's hazard."""

    period: np.ndarray  # the last that a row was at risk in
    survived: np.ndarray  # of that period
    fatal: np.ndarray  # of the interval of its event, and 0 if it is censored


class Survival(Ordered):
    name, link, ratio = "survival", "log hazard", "hazard ratio"
    arguments, is_relative = ("censored",), True
    own_parameter = FamilyParameter("the baseline hazard", bounds=(1e-4, 1e4))
    advice = Advice(instead_of_weights="If a row stands for several subjects, repeat it.")
    # An early event has next to no curvature. A Gaussian with that would promise a vast gain to any
    # effects that reached its working response, and a third of all proposals would go there.
    most_working_residual = 4.0
    simulation = Simulation(least_main=0.5, most_main=0.8, pair=0.6)

    @classmethod
    def null_fit(cls, given: Given) -> NullFit:
        times, events = np.unique(given.values[given.censored == 0], return_counts=True)
        at_risk = len(given.values) - np.searchsorted(np.sort(given.values), times)
        periods = min(np.ceil(np.sqrt(2 * events.sum())), MAX_PERIODS)
        middle = (events.cumsum() - events / 2) / events.sum()
        levels = EventTimes(
            values=times,
            counts=1.0 * events,
            hazards=-np.log1p(-events / (at_risk + 0.5)),  # Kaplan and Meier's, but finite
            period=np.unique(np.floor(periods * middle), return_inverse=True)[1],
            end=float(given.values.max()),
        )
        intercept = np.log(len(given.offset)) - logsumexp(given.offset)
        return NullFit(float(intercept), np.ones(levels.period[-1]), levels)

    @classmethod
    def simulated(cls, noise: float) -> Family:
        end = np.array([SIMULATED_END])
        times = EventTimes(
            values=end, counts=np.ones(1), hazards=end, period=np.zeros(1, int), end=SIMULATED_END
        )
        return cls(parameter=np.zeros(0), levels=times)

    @classmethod
    def cases(cls, outcome: Outcome) -> float:
        return cast(EventTimes, outcome.levels).counts.sum()

    @property
    def times(self) -> EventTimes:
        return cast(EventTimes, self.levels)

    @cached_property
    def rates(self) -> Float[np.ndarray, "... periods"]:
        return np.exp(np.log(self.parameter) @ self.times.cumulate)

    def own_draws(self) -> dict[str, Array]:
        """The trend of the log rates from the first event to the last. Of all that the parameter
        says, it depends most on the effects, and so mixes most slowly."""
        events, passed = self.times.centring_weights, self.times.passed
        if len(events) == 1:
            return {}
        return {"baseline_trend": np.log(self.rates) @ (events * passed) / (events @ passed**2)}

    def mean(self, eta: Array) -> Array:
        """The relative hazard."""
        return np.exp(np.clip(eta, -MAX_LOG_MEAN, MAX_LOG_MEAN))

    def cumulative_hazard(self, time: float) -> Array:
        """It is linear between event times, and level from the last to the end of follow-up. After
        that it grows at its mean pace since the start of the last period."""
        times, knots = self.times, np.append(0, self.times.values)
        began = knots[np.searchsorted(times.period, times.period[-1])]
        beyond = max(time - times.end, 0) * times.of_periods[-1] / (times.end - began)
        whole = np.interp(time, knots, times.cumulative) + beyond
        period = np.searchsorted(times.starts, whole, side="right") - 1
        return self._hazard(period, whole - times.starts[period])

    def log_density(self, y: Array, eta: Array) -> Array:
        survived, fatal = self._hazards(y, eta)
        return np.log(-np.expm1(-np.where(self.censored, np.inf, fatal))) - survived

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        survived, fatal = self._hazards(y, eta)
        slope, curvature = self._of_event(fatal)
        return slope - survived, curvature + survived

    def steady_weight(self, y: Array, eta: Array) -> Array:
        """An early event has next to no curvature, and so would have a vast working residual.
        Fisher's information is the mean of the curvature, and also of a term for events alone."""
        survived, fatal = self._hazards(y, eta)
        slope, curvature = self._of_event(fatal)
        return (curvature + survived + slope * (slope + fatal)) / 2

    def by_level(self, y: np.ndarray, eta: np.ndarray) -> ByLevel:
        """The parts of `score_and_weight` that come from each period."""
        own, rows, periods = self._exposure(y), np.arange(len(y)), np.arange(len(self.rates))
        exposure = self.times.of_periods * (periods < own.period[:, None])
        exposure[rows, own.period] = own.survived
        parts = np.multiply.outer([-1.0, 1.0], exposure * self.rates * self.mean(eta)[:, None])
        parts[:, rows, own.period] += self._of_event(self._hazards(y, eta)[1])
        score, weight = parts
        return ByLevel(score, weight, np.zeros_like(weight[:, 1:]), self.times.passed)

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        """Infinite where the event comes after the end of follow-up."""
        times, left = self.times, rng.standard_exponential(eta.shape) / self.mean(eta)
        period = (left[..., None] >= self._before[..., 1:]).sum(-1)
        within = (left - pick(self._before, period)) / pick(self.rates, period)
        whole = times.starts[period] + within
        return np.interp(whole, times.cumulative, np.append(0, times.values), right=np.inf)

    def link_variance(self, y: np.ndarray) -> Array:
        return np.pi**2 / 6  # of the log of an exponential waiting time

    def log_prior(self) -> Array:
        return -(np.log(self.parameter) ** 2).sum(-1) / (2 * LOG_RATIO_SD**2)

    def parameter_posterior(self, y: np.ndarray, eta: np.ndarray) -> LogPosterior:
        times, own, risk = self.times, self._exposure(y), self.mean(eta)
        count, is_event = len(times.starts), own.fatal > 0
        leaving = np.bincount(own.period, risk, count)
        later = np.append(leaving[:0:-1].cumsum()[::-1], 0)
        exposure = np.bincount(own.period, risk * own.survived, count) + times.of_periods * later
        period, width = own.period[is_event], (risk * own.fatal)[is_event]

        def at(logs: np.ndarray) -> tuple[float, np.ndarray]:
            rates, away = np.exp(logs @ times.cumulate), logs / LOG_RATIO_SD
            fatal = width * rates[period]
            density = np.log(-np.expm1(-fatal)).sum() - rates @ exposure - away @ away / 2
            of_rates = np.bincount(period, 1 / exprel(fatal), count) - rates * exposure
            return density, times.cumulate @ of_rates - away / LOG_RATIO_SD

        return at

    def _exposure(self, y: Array) -> _Exposure:
        times, is_event = self.times, np.equal(self.censored, 0)
        passed = np.searchsorted(times.values, y, side="right") - is_event
        own = np.minimum(passed, len(times.values) - 1)
        period = times.period[own]
        survived = (times.cumulative[passed] - times.starts[period]).clip(min=0)
        return _Exposure(period, survived, times.hazards[own] * is_event)

    @cached_property
    def _before(self) -> Float[np.ndarray, "... periods"]:
        """The baseline at the start of each period."""
        within = self.rates * self.times.of_periods
        return np.concatenate([0 * within[..., :1], within[..., :-1].cumsum(-1)], -1)

    def _hazard(self, period: Array, within: Array) -> Array:
        return pick(self._before, period) + pick(self.rates, period) * within

    def _hazards(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """That which each row survived, and that of the interval of its event."""
        own, risk = self._exposure(y), self.mean(eta)
        fatal = pick(self.rates, own.period) * own.fatal
        return risk * self._hazard(own.period, own.survived), risk * fatal

    def _of_event(self, fatal: Array) -> tuple[Array, Array]:
        """The slope and the curvature in η of the log of an event's probability."""
        slope = np.equal(self.censored, 0) / exprel(fatal)
        return slope, slope * (slope + fatal - 1)
