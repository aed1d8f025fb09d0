"""Times to an event, under proportional hazards: P(later than t) = exp(−H(t)·exp(η)).

An event is taken to lie between its time and the event time before it (Prentice and Gloeckler,
1978). That is exact for tied times, and as in Cox's model only the order of the times counts.

The baseline H grows as the whole sample's cumulative hazard does, times a rate for each period. The
parameter is the ratios of successive rates. Their logs have a wide normal prior.

Strata are laid end to end: the event times of each follow those of the one before, with hazards
from its own rows. A row is at risk only from its entry, so it survives the baseline at its exit
less that at its entry, which is at the earliest the start of its stratum.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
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
    StrataNames,
)
from kit._model.families.discrete import MAX_LOG_MEAN
from kit._model.families.ordered import ByLevel, LogPosterior, Ordered, pick
from kit._util.arrays import Array

LOG_RATIO_SD = 1.0
STRATUM_WIDTH = 10.0  # times that, from one stratum to the next, which are all but unrelated
MAX_PERIODS = 60  # of equally many events; below it, the root of twice their number
SIMULATED_END = 1e6  # of a follow-up in which the baseline hazard is 1


class RiskTable(NamedTuple):
    """At each time of an event."""

    times: Float[np.ndarray, " times"]
    events: Float[np.ndarray, " times"]
    at_risk: Float[np.ndarray, " times"]

    @classmethod
    def of(cls, y: np.ndarray, is_event: np.ndarray, entry: Array, counts: Array) -> "RiskTable":
        """A row is at risk after its entry, up to and including its time y."""
        entry, counts = (np.broadcast_to(each, y.shape) for each in (entry, counts))
        times, which = np.unique(y[is_event], return_inverse=True)
        came, left = (
            np.bincount(np.searchsorted(times, each, side="right"), counts, len(times) + 1)
            for each in (entry, y)
        )
        events = np.bincount(which, counts[is_event], len(times))
        return cls(times, events, np.maximum((came - left).cumsum()[:-1], events))


@dataclass(frozen=True, eq=False, kw_only=True)
class Strata:
    labels: StrataNames
    sizes: Int[np.ndarray, " strata"]  # how many event times each has
    ends: Float[np.ndarray, " strata"]  # of follow-up


@dataclass(frozen=True, eq=False, kw_only=True)
class EventTimes(Levels):
    """`counts` are of the events. `values` ascend within each stratum."""

    hazards: Float[np.ndarray, " times"]  # the whole sample's, since the time before
    period: Int[np.ndarray, " times"]
    end: float  # of follow-up
    strata: Strata | None = None

    @cached_property
    def bounds(self) -> Int[np.ndarray, " strata+1"]:
        """Where each stratum's times start, and where the last one's end."""
        return np.append(0, np.cumsum(self.strata.sizes if self.strata else len(self.values)))

    @property
    def ends(self) -> Float[np.ndarray, " strata"]:
        return self.strata.ends if self.strata else np.array([self.end])

    @property
    def median(self) -> float:
        """Of the events' times."""
        return float(np.quantile(self.values, 0.5, weights=self.counts, method="inverted_cdf"))

    def place(self, time: Array, stratum: Array) -> Array:
        """How many of the `values` have passed by this time, with those of the earlier strata."""
        if self.strata is None:
            return np.searchsorted(self.values, time, side="right")
        distinct, places = self._places
        return places[stratum, np.searchsorted(distinct, time, side="right")]

    @cached_property
    def _places(self) -> tuple[np.ndarray, Int[np.ndarray, "strata distinct+1"]]:
        distinct = np.unique(self.values)
        own = np.split(self.values, self.bounds[1:-1])
        passed = [np.searchsorted(each, np.append(-np.inf, distinct), "right") for each in own]
        return distinct, self.bounds[:-1, None] + passed

    @cached_property
    def ratio_sds(self) -> Float[np.ndarray, " periods-1"]:
        """Of the prior of each log ratio."""
        sds = np.full(self.period[-1], LOG_RATIO_SD)
        sds[self.period[self.bounds[1:-1]] - 1] *= STRATUM_WIDTH
        return sds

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
        """The share of the events before the middle of each, in its stratum, less a half."""
        parts = np.split(self.centring_weights, self.period[self.bounds[1:-1]])
        return np.concatenate([(each.cumsum() - each / 2) / each.sum() - 0.5 for each in parts])

    @property
    def information(self) -> np.ndarray:
        prior = np.diag(self.ratio_sds**-2)
        of_event = 1 / (exprel(self.hazards) * exprel(-self.hazards))  # Fisher's, for a tied time
        of_rates = np.bincount(self.period, self.counts * of_event)
        return (self.cumulate * of_rates) @ self.cumulate.T + prior


class _Exposure(NamedTuple):
    """Of some rows, in units of the whole sample's hazard."""

    period: np.ndarray  # the last that a row was at risk in
    survived: np.ndarray  # of that period
    fatal: np.ndarray  # of the interval of its event, and 0 if it is censored


class _Entry(NamedTuple):
    period: np.ndarray  # the first that a row could be at risk in
    missed: np.ndarray  # of that period, in units of the whole sample's hazard


class Survival(Ordered):
    name, link, ratio = "survival", "log hazard", "hazard ratio"
    arguments, is_relative = ("censored", "entry", "strata"), True
    own_parameter = FamilyParameter("the baseline hazard", bounds=(1e-4, 1e4))
    advice = Advice(instead_of_weights="If a row stands for several subjects, repeat it.")
    # An early event has next to no curvature. A Gaussian with that would promise a vast gain to any
    # effects that reached its working response, and a third of all proposals would go there.
    most_working_residual = 4.0
    simulation = Simulation(least_main=0.5, most_main=0.8, pair=0.6)

    @classmethod
    def null_fit(cls, given: Given) -> NullFit:
        y, counts, tables, ends = given.values, given.counts, [], []
        entry, stratum = (np.broadcast_to(each, y.shape) for each in (given.entry, given.stratum))
        for own in (stratum == at for at in range(stratum.max() + 1)):
            tables.append(RiskTable.of(y[own], given.censored[own] == 0, entry[own], counts[own]))
            ends.append(y[own].max())
        times, events, at_risk = map(np.concatenate, zip(*tables, strict=True))
        periods, most = [], MAX_PERIODS / len(tables) ** 0.5
        for at, own in enumerate(each.events for each in tables):
            middle = (own.cumsum() - own / 2) / own.sum()
            count = min(np.ceil(np.sqrt(2 * own.sum())), most)
            periods.append(np.floor(count * middle) + at * MAX_PERIODS)
        sizes = np.array([len(each.times) for each in tables])
        levels = EventTimes(
            values=times,
            counts=events,
            hazards=-np.log1p(-events / (at_risk + 0.5)),  # Kaplan and Meier's, but finite
            period=np.unique(np.concatenate(periods), return_inverse=True)[1],
            end=float(y.max()),
            strata=given.strata and Strata(labels=given.strata, sizes=sizes, ends=np.array(ends)),
        )
        intercept = np.log(counts.sum()) - logsumexp(given.offset, b=given.powers)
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
        if len(events) == len(self.times.ends):
            return {}
        return {"baseline_trend": np.log(self.rates) @ (events * passed) / (events @ passed**2)}

    def mean(self, eta: Array) -> Array:
        """The relative hazard."""
        return np.exp(np.clip(eta, -MAX_LOG_MEAN, MAX_LOG_MEAN))

    def cumulative_hazard(self, time: float) -> Array:
        """It is linear between event times, and level from the last to the end of follow-up. After
        that it grows at its mean pace since the start of the last period. It is from time 0,
        in each row's stratum."""
        times, found = self.times, []
        for (first, last), end in zip(pairwise(times.bounds), times.ends, strict=True):
            knots, own = np.append(0, times.values[first:last]), times.period[first:last]
            began = knots[np.searchsorted(own, own[-1])]
            beyond = (time - end) * times.of_periods[own[-1]] / (end - began) if time > end else 0
            whole = np.interp(time, knots, times.cumulative[first : last + 1]) + beyond
            period = (np.searchsorted(times.starts, whole, side="right") - 1).clip(own[0], own[-1])
            start = self._before[..., own[0]]
            found.append(self._hazard(period, whole - times.starts[period]) - start)
        return pick(np.stack(found, -1), np.asarray(self.stratum)).clip(min=0)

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
        if (entry := self._entry) is not None:
            exposure *= periods >= entry.period[:, None]
            exposure[rows, entry.period] = (exposure[rows, entry.period] - entry.missed).clip(min=0)
        parts = np.multiply.outer([-1.0, 1.0], exposure * self.rates * self.mean(eta)[:, None])
        parts[:, rows, own.period] += self._of_event(self._hazards(y, eta)[1])
        score, weight = parts
        return ByLevel(score, weight, np.zeros_like(weight[:, 1:]), self.times.passed)

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        """Infinite where the event comes after the end of follow-up. It is of a row that is at risk
        from time 0."""
        times, left = self.times, rng.standard_exponential(eta.shape) / self.mean(eta)
        left = left + pick(self._before, np.asarray(times.period[times.bounds[self.stratum]]))
        period = (left[..., None] >= self._before[..., 1:]).sum(-1)
        within = (left - pick(self._before, period)) / pick(self.rates, period)
        whole, found = times.starts[period] + within, np.empty(left.shape)
        for at, (first, last) in enumerate(pairwise(times.bounds)):
            own = np.broadcast_to(np.equal(self.stratum, at), left.shape)
            knots = times.cumulative[first : last + 1], np.append(0, times.values[first:last])
            found[own] = np.interp(whole[own], *knots, right=np.inf)
        return found

    def link_variance(self, y: np.ndarray) -> Array:
        return np.pi**2 / 6  # of the log of an exponential waiting time

    def log_prior(self) -> Array:
        return -((np.log(self.parameter) / self.times.ratio_sds) ** 2).sum(-1) / 2

    def parameter_posterior(self, y: np.ndarray, eta: np.ndarray) -> LogPosterior:
        times, own, risk = self.times, self._exposure(y), self.mean(eta)
        count, is_event = len(times.starts), own.fatal > 0
        powers = np.broadcast_to(self.powers, y.shape)

        def up_to(period: np.ndarray, within: np.ndarray) -> Float[np.ndarray, " periods"]:
            later = np.append(np.bincount(period, powers * risk, count)[:0:-1].cumsum()[::-1], 0)
            return np.bincount(period, powers * risk * within, count) + times.of_periods * later

        exposure = up_to(own.period, own.survived)
        if self._entry is not None:
            exposure = (exposure - up_to(*self._entry)).clip(min=0)
        period, width, events = (each[is_event] for each in (own.period, risk * own.fatal, powers))

        def at(logs: np.ndarray) -> tuple[float, np.ndarray]:
            rates, away = np.exp(logs @ times.cumulate), logs / times.ratio_sds
            fatal = width * rates[period]
            density = events @ np.log(-np.expm1(-fatal)) - rates @ exposure - away @ away / 2
            of_rates = np.bincount(period, events / exprel(fatal), count) - rates * exposure
            return density, times.cumulate @ of_rates - away / times.ratio_sds

        return at

    def _exposure(self, y: Array) -> _Exposure:
        times, is_event = self.times, np.equal(self.censored, 0)
        passed = times.place(y, self.stratum) - is_event
        fatal = times.hazards[np.minimum(passed, len(times.values) - 1)] * is_event
        return _Exposure(*self._in_periods(passed), fatal)

    @cached_property
    def _entry(self) -> _Entry | None:
        """None if every row is at risk from the first event time on."""
        passed = self.times.place(self.entry, self.stratum)
        return _Entry(*self._in_periods(passed)) if passed.any() else None

    def _in_periods(self, passed: Array) -> tuple[np.ndarray, np.ndarray]:
        """The period that follows so many event times, and how much of it they are."""
        times = self.times
        period = times.period[np.minimum(passed, len(times.values) - 1)]
        return period, (times.cumulative[passed] - times.starts[period]).clip(min=0)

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
        survived = self._hazard(own.period, own.survived)
        if self._entry is not None:
            survived = (survived - self._hazard(*self._entry)).clip(min=0)
        return risk * survived, risk * fatal

    def _of_event(self, fatal: Array) -> tuple[Array, Array]:
        """The slope and the curvature in η of the log of an event's probability."""
        slope = np.equal(self.censored, 0) / exprel(fatal)
        return slope, slope * (slope + fatal - 1)
