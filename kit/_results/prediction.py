"""The expected response and new observations at new rows, in the user's units."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from kit._data.follow_up import known_strata
from kit._data.new_rows import NewRows, read_matched
from kit._data.response import Response
from kit._data.values import read_numbers
from kit._errors import InputError
from kit._model.families.base import Family
from kit._model.families.continuous import Gaussian, clipped_mean
from kit._model.families.discrete import Discrete
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import EventTimes, Survival
from kit._model.problem import DesignMatrix
from kit._posterior import predictive
from kit._posterior.mixture import Mixture
from kit._posterior.stream import TABLE_DRAWS, Stream, at_rows
from kit._util.arrays import ELEMENTS_PER_CHUNK, chunks
from kit._util.names import listing, warn

# Each draw contributes a whole Gaussian, and they differ little, so a few hundred are plenty.
# Working data hold most of a family's uncertainty, so there the draws differ more.
PREDICTION_DRAWS, WORKING_DRAWS = 256, 1_000
MAX_JOINT = 2_000  # rows or terms; a joint draw factorises their covariance
# New rows are made dense this many values (270 MB) at a time. Each time costs a pass over draws.
DENSE_VALUES = 2**25
COLUMNS = ["mean", "sd", "lower", "upper", "obs_lower", "obs_upper"]


def draws_for_rows(stream: Stream) -> int:
    if stream.has_coefficients:
        return TABLE_DRAWS
    return PREDICTION_DRAWS if stream.traces[0].observed is None else WORKING_DRAWS


def family_of(stream: Stream, limit: int | None) -> Family:
    """At each draw, also for a Gaussian y."""
    return stream.distribution(limit) or Gaussian(sigma=stream.scales(limit).sigma)


class Predictions(NamedTuple):
    stream: Stream
    y: Response
    new: NewRows

    def expected(self) -> Float[np.ndarray, " n"]:
        """The table's mean, without the intervals that take most of its time."""
        limit, result = draws_for_rows(self.stream), np.empty(self.new.size)
        distribution = self._distribution(limit)
        if self.y.limits is not None:
            return self.table(level=0.5)["mean"].to_numpy()
        if distribution.has_sigma:  # then it needs no variances
            for chunk in _row_chunks(self.stream, self.new.size):
                result[chunk] = self.stream.mean(partial(at_rows, self.new.take(chunk)), limit)
            return result * self.y.spread + self._shift(is_relative=False)
        for chunk, link in self._links(distribution.is_relative):
            result[chunk] = predictive.expected(distribution.mean, link).mean((1, 2))
        return result

    def table(self, level: float) -> pd.DataFrame:
        distribution = self._distribution(draws_for_rows(self.stream))
        names = COLUMNS[:4] if distribution.is_relative else COLUMNS
        if isinstance(distribution, Ordinal):
            names = names + [f"p_{name}" for name in distribution.grades.names]
        result = np.empty((len(names), self.new.size))
        precision, shift = self._precision(), self._shift(is_relative=False)
        for chunk, link in self._links(distribution.is_relative):
            if distribution.has_sigma:
                result[:, chunk] = self._of_measurements(
                    distribution, link, precision[chunk], shift[chunk], level
                )
            else:
                result[:, chunk] = _columns(distribution, link, self.new.trials[chunk], level)
        return pd.DataFrame(result.T, self.new.index, names)

    def _of_measurements(
        self, law: Family, link: Mixture, precision: np.ndarray, shift: np.ndarray, level: float
    ) -> tuple[np.ndarray, ...]:
        def in_units(*values: np.ndarray) -> np.ndarray:
            scaled = np.array(values) * self.y.spread + shift
            return scaled if self.y.limits is None else scaled.clip(*self.y.limits)

        root = np.sqrt(precision)[:, None, None]
        # In the units of a row's own noise, all rows have the same.
        even = predictive.with_noise(law, Mixture(link.means * root, link.variances * root**2))
        observed = in_units(*np.array(even.interval(level)) / root.ravel())
        if self.y.limits is None:
            mean, sd, *bounds = link.estimates(level)
        else:
            limits = ((self.y.limits[:, None] - shift) / self.y.spread)[..., None, None]
            many, eta = predictive.points(law, link)
            values = clipped_mean(eta, many.sigma / root, *limits)
            sds = np.sqrt(link.variances + (law.sigma / root) ** 2)
            mean, sd = clipped_mean(link.means, sds, *limits).mean((1, 2)), values.std((1, 2))
            bounds = list(predictive.interval(values, level))
        return *in_units(mean), sd * self.y.spread, *in_units(*bounds), *observed

    def survival(self, times: Any, level: float) -> pd.DataFrame:
        distribution, new = self._distribution(draws_for_rows(self.stream)), self.new
        assert isinstance(distribution, Survival)
        times, stratum = _read_times(times), self.strata()
        end = distribution.times.ends[stratum].min(initial=distribution.times.end)
        if late := times[times > end].tolist():
            warn(
                f"Follow-up ended at {end:g}, so the data say nothing of survival at "
                f"{listing(late)}. The values there assume that the last hazard goes on, and their "
                "intervals are too narrow."
            )
        result = np.empty((3, new.size, len(times)))
        for chunk, link in self._links(is_relative=False):
            own = replace(distribution, stratum=stratum[chunk, None, None])
            result[:, chunk] = predictive.survival(own, link, times, level)
        rows = new.index.to_flat_index().repeat(len(times))
        values = dict(zip(("mean", "lower", "upper"), result.reshape(3, -1), strict=True))
        return pd.DataFrame({"row": rows, "time": np.tile(times, new.size)} | values)

    def sample(
        self, scale: str, observed: bool, seed: list[int]
    ) -> Float[np.ndarray, "chain draw row"]:
        check_joint(self.new.size, "rows")
        distribution = self._distribution(None)
        if observed and scale == "link" and not distribution.has_sigma:
            what = "counts" if distribution.levels is None else "grades and times"
            raise InputError(
                f'new {what} have no link scale. Pass observed=True or scale="link", but not both.'
            )
        if not self.new.size:
            return np.empty((*distribution.sigma.shape, 0))
        for_effects, for_noise = np.random.default_rng(seed).spawn(2)
        is_relative = distribution.is_relative and not observed
        rows = _relative(self.new.rows, is_relative)
        values = self.stream.sample(partial(at_rows, rows), for_effects)
        values = values * self.y.spread + self._shift(is_relative)
        own = distribution.of_draws(np.s_[:, :, None])
        sigma = own.sigma * self.y.spread / np.sqrt(self._precision())
        own = replace(own, trials=self.new.trials, sigma=sigma if own.has_sigma else own.sigma)
        limits = self.y.limits if scale == "response" else None
        if observed:
            own = replace(own, stratum=self.strata())
            values = np.asarray(own.sample(for_noise, values), float)
            return values if limits is None else values.clip(*limits)
        if limits is not None:
            return clipped_mean(values, sigma, *limits)
        return values if scale == "link" else own.mean(values)

    def strata(self) -> Int[np.ndarray, " n"]:
        """Which baseline hazard each row has."""
        levels = self.y.outcome and self.y.outcome.levels
        if not isinstance(levels, EventTimes) or levels.strata is None:
            return np.zeros(self.new.size, int)
        labels, X = levels.strata.labels, self.new.columns.table.data
        table, position_of = read_matched(self.new.encoding, X, [labels.column])
        return known_strata(table.column(position_of[labels.column]), labels)

    def _precision(self) -> Float[np.ndarray, " n"]:
        """Of each row's noise, beside a typical row's."""
        if (noise := self.y.noise) is None or not self.new.size:
            return np.ones(self.new.size)
        X = self.new.columns.table.data
        return noise.precision(*read_matched(self.new.encoding, X, noise.columns))

    def _distribution(self, limit: int | None) -> Family:
        """The family at each draw, for a row of weight 1."""
        own = family_of(self.stream, limit)
        return replace(own, sigma=own.sigma * self.y.weight_scale**0.5)

    def _shift(self, is_relative: bool) -> Float[np.ndarray, " n"]:
        return self.new.offset + self.y.center * (not is_relative)

    def _links(self, is_relative: bool) -> Iterator[tuple[slice, Mixture]]:
        """The posterior of η, a chunk at a time. For a continuous y it stays standardised."""
        new, shift = self.new, self._shift(is_relative) * (not self.y.family.has_sigma)
        found = mixtures_at(self.stream, new.size, lambda at: _relative(new.take(at), is_relative))
        for chunk, link in found:
            yield chunk, link._replace(means=link.means + shift[chunk, None, None])


def _columns(
    distribution: Family, link: Mixture, trials: np.ndarray, level: float
) -> tuple[np.ndarray, ...]:
    moments = predictive.mean_and_sd(distribution, link)
    if isinstance(distribution, Ordinal):
        many, eta = predictive.points(distribution, link)
        chances = predictive.grade_probabilities(distribution, link)
        below = chances.cumsum(1)[:, :-1]
        ends = ((below < tail).sum(1) for tail in ((1 - level) / 2, (1 + level) / 2))
        grades = (distribution.grades.values[each] for each in ends)
        return *moments, *predictive.interval(many.mean(eta), level), *grades, *chances.T
    bounds = map(distribution.mean, link.interval(level))
    if isinstance(distribution, Discrete):
        return *moments, *bounds, *predictive.count_interval(distribution, link, trials, level)
    return *moments, *bounds


def _read_times(given: Any) -> Float[np.ndarray, " m"]:
    values = np.atleast_1d(given)
    times = read_numbers(pd.Series(values), "times") if values.ndim == 1 else np.zeros(0)
    if not len(times) or not (np.isfinite(times) & (times >= 0)).all():
        raise InputError(
            f"times must be one time or a list of them, from 0 up and in the units of y, but it is "
            f"{given!r:.60}."
        )
    return times


def _relative(rows: DesignMatrix, is_relative: bool) -> DesignMatrix:
    """Without the intercept, η is measured from a row whose columns are all at their centres."""
    keep = np.arange(len(rows.unpenalised)) >= is_relative
    return replace(rows, unpenalised=rows.unpenalised * keep[:, None])


def check_joint(count: int, what: str) -> None:
    if count > MAX_JOINT:
        raise InputError(
            f"joint draws take at most {MAX_JOINT:,} {what}, and these are {count:,}. Ask for "
            "fewer at a time; the tables and predict() have no such limit."
        )


def mixtures_at(
    stream: Stream, count: int, take: Callable[[slice], DesignMatrix]
) -> Iterator[tuple[slice, Mixture]]:
    """The posterior of the terms' sum at `count` rows, a chunk at a time."""
    for chunk in _row_chunks(stream, count):
        yield chunk, stream.mixture(partial(at_rows, take(chunk)), draws_for_rows(stream))


def _row_chunks(stream: Stream, count: int) -> list[slice]:
    problem, draws = stream.problem, stream.scales(draws_for_rows(stream)).sigma.size
    points = 0 if (outcome := stream.model.outcome) is None else 4 * predictive.POINTS
    if outcome is not None and outcome.family is Ordinal:
        points *= len(outcome.parameter) + 1  # a probability for each cut point
    dense = len(problem.rows.features) * ELEMENTS_PER_CHUNK // DENSE_VALUES
    side = min(problem.rows.size, problem.term_count + problem.rows.dense_random_count)
    if stream.uses_kernel:
        side = problem.rows.size
    return chunks(count, max(draws, points, side, dense))
