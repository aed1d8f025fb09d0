"""The expected response and new observations at new rows, in the user's units."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._data.encoding import Encoding, NewRows
from kit._data.names import listing, warn
from kit._data.values import read_numbers
from kit._errors import InputError
from kit._model.families.base import Family
from kit._model.families.discrete import Discrete
from kit._model.families.gaussian import Gaussian
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import Survival
from kit._model.problem import DesignMatrix
from kit._options import Solver
from kit._posterior import predictive
from kit._posterior.mixture import Mixture
from kit._posterior.stream import TABLE_DRAWS, Stream, at_rows
from kit._util.arrays import ELEMENTS_PER_CHUNK, chunks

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


def expected(stream: Stream, encoding: Encoding, new: NewRows) -> Float[np.ndarray, " n"]:
    """`predict`'s mean, without the intervals that take most of its time."""
    distribution, result = (
        _of_new_rows(stream, encoding, draws_for_rows(stream)),
        np.empty(new.size),
    )
    if distribution.has_sigma:  # then it needs no variances
        for chunk in _row_chunks(stream, new.size):
            result[chunk] = stream.mean(partial(at_rows, new.take(chunk)), draws_for_rows(stream))
        return result * encoding.response_spread + _shift(encoding, new, is_relative=False)
    for chunk, link, shift in _links(stream, encoding, new, distribution.is_relative):
        result[chunk] = predictive.expected(distribution.mean, _plus(link, shift)).mean((1, 2))
    return result


def predict(stream: Stream, encoding: Encoding, new: NewRows, level: float) -> pd.DataFrame:
    distribution = _of_new_rows(stream, encoding, draws_for_rows(stream))
    result = np.empty((len(names := _column_names(distribution)), new.size))
    for chunk, link, shift in _links(stream, encoding, new, distribution.is_relative):
        if distribution.has_sigma:
            result[:, chunk] = np.multiply(
                _continuous(distribution, link, level), encoding.response_spread
            )
            result[[0, 2, 3, 4, 5], chunk] += shift
        else:
            result[:, chunk] = _linked(distribution, _plus(link, shift), new.trials[chunk], level)
    return pd.DataFrame(result.T, new.index, names)


def _column_names(distribution: Family) -> list[str]:
    if isinstance(distribution, Ordinal):
        return COLUMNS + [f"p_{name}" for name in distribution.grades.names]
    return COLUMNS[:4] if distribution.is_relative else COLUMNS


def _continuous(distribution: Family, link: Mixture, level: float) -> tuple[np.ndarray, ...]:
    if isinstance(distribution, Gaussian):
        observed = Mixture(link.means, link.variances + distribution.sigma**2)
    else:
        observed = predictive.with_noise(distribution, link)
    return link.mean, link.sd, *link.interval(level), *observed.interval(level)


def _linked(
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


def predict_survival(
    stream: Stream, encoding: Encoding, new: NewRows, times: Any, level: float
) -> pd.DataFrame:
    distribution = stream.distribution(draws_for_rows(stream))
    assert isinstance(distribution, Survival)
    times, end = _read_times(times), distribution.times.end
    if late := times[times > end].tolist():
        warn(
            f"Follow-up ended at {end:g}, so the data say nothing of survival at {listing(late)}. "
            "The values there assume that the last hazard goes on, and their intervals are too "
            "narrow."
        )
    result = np.empty((3, new.size, len(times)))
    for chunk, link, shift in _links(stream, encoding, new, is_relative=False):
        result[:, chunk] = predictive.survival(distribution, _plus(link, shift), times, level)
    keys = {"row": new.index.to_flat_index().repeat(len(times)), "time": np.tile(times, new.size)}
    values = dict(zip(("mean", "lower", "upper"), result.reshape(3, -1), strict=True))
    return pd.DataFrame(keys | values)


def _read_times(given: Any) -> Float[np.ndarray, " m"]:
    values = np.atleast_1d(given)
    times = read_numbers(pd.Series(values), "times") if values.ndim == 1 else np.zeros(0)
    if not len(times) or not (np.isfinite(times) & (times >= 0)).all():
        raise InputError(
            f"times must be one time or a list of them, from 0 up and in the units of y, but it is "
            f"{given!r:.60}."
        )
    return times


def sample_predictions(
    stream: Stream, encoding: Encoding, new: NewRows, scale: str, observed: bool, seed: list[int]
) -> Float[np.ndarray, "chain draw row"]:
    check_joint(new.size, "rows")
    distribution = _of_new_rows(stream, encoding)
    if observed and scale == "link" and not distribution.has_sigma:
        what = "counts" if distribution.levels is None else "grades and times"
        raise InputError(
            f'new {what} have no link scale. Pass observed=True or scale="link", but not both.'
        )
    if not new.size:
        return np.empty((*distribution.sigma.shape, 0))
    for_effects, for_noise = np.random.default_rng(seed).spawn(2)
    is_relative = distribution.is_relative and not observed
    values = stream.sample(partial(at_rows, _relative(new.rows, is_relative)), for_effects)
    values = values * encoding.response_spread + _shift(encoding, new, is_relative)
    distribution = distribution.of_draws(np.s_[:, :, None])
    spread = distribution.sigma * encoding.response_spread
    distribution = replace(distribution, trials=new.trials, sigma=spread)
    if observed:
        return np.asarray(distribution.sample(for_noise, values), float)
    return values if scale == "link" else distribution.mean(values)


def _of_new_rows(stream: Stream, encoding: Encoding, limit: int | None = None) -> Family:
    """The family at each draw, for a row of weight 1."""
    distribution = stream.distribution(limit) or Gaussian(sigma=stream.scales(limit).sigma)
    return replace(distribution, sigma=distribution.sigma * encoding.weight_scale**0.5)


def _plus(link: Mixture, shift: Float[np.ndarray, " t"]) -> Mixture:
    return link._replace(means=link.means + shift[:, None, None])


def _relative(rows: DesignMatrix, is_relative: bool) -> DesignMatrix:
    """Without the intercept, η is measured from a row whose columns are all at their centres."""
    keep = np.arange(len(rows.unpenalised)) >= is_relative
    return replace(rows, unpenalised=rows.unpenalised * keep[:, None])


def _shift(encoding: Encoding, new: NewRows, is_relative: bool) -> Float[np.ndarray, " n"]:
    return new.offset + encoding.response_center * (not is_relative)


def _links(
    stream: Stream, encoding: Encoding, new: NewRows, is_relative: bool
) -> Iterator[tuple[slice, Mixture, np.ndarray]]:
    """For each chunk of rows: the posterior of the terms' sum, and what η has besides."""
    shift = _shift(encoding, new, is_relative)
    for chunk, link in mixtures_at(
        stream, new.size, lambda rows: _relative(new.take(rows), is_relative)
    ):
        yield chunk, link, shift[chunk]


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
    if stream.model.setup.solver is Solver.KERNEL:
        side = problem.rows.size
    return chunks(count, max(draws, points, side, dense))
