"""The expected response and new observations at new rows, in the user's units."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._data.encoding import Encoding, NewRows
from kit._errors import InputError
from kit._methods import Solver
from kit._model.families.discrete import Discrete
from kit._model.problem import DesignMatrix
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
    distribution, result = stream.distribution(), np.empty(new.size)
    for chunk, link in mixtures_at(stream, new.size, new.take):
        shift = encoding.response_center + new.offset[chunk]
        if isinstance(distribution, Discrete):
            link = link._replace(means=link.means + shift[:, None, None])
            result[chunk] = predictive.expected(distribution.mean, link).mean((1, 2))
        else:
            result[chunk] = link.mean * encoding.response_spread + shift
    return result


def predict(stream: Stream, encoding: Encoding, new: NewRows, level: float) -> pd.DataFrame:
    limit = draws_for_rows(stream)
    sigma, distribution = stream.scales(limit).sigma, stream.distribution(limit)
    result, shift = np.empty((6, new.size)), encoding.response_center + new.offset
    for chunk, link in mixtures_at(stream, new.size, new.take):
        if isinstance(distribution, Discrete):
            link = link._replace(means=link.means + shift[chunk, None, None])
            counts = predictive.count_interval(distribution, link, new.trials[chunk], level)
            bounds = map(distribution.mean, link.interval(level))
            result[:, chunk] = *predictive.mean_and_sd(distribution, link), *bounds, *counts
            continue
        if distribution is None:
            observed = Mixture(link.means, link.variances + sigma**2 * encoding.weight_scale)
        else:
            observed = predictive.with_noise(distribution, link)
        result[:, chunk] = link.mean, link.sd, *link.interval(level), *observed.interval(level)
        result[:, chunk] *= encoding.response_spread
        result[[0, 2, 3, 4, 5], chunk] += shift[chunk]
    return pd.DataFrame(result.T, new.index, COLUMNS)


def sample_predictions(
    stream: Stream, encoding: Encoding, new: NewRows, scale: str, observed: bool, seed: list[int]
) -> Float[np.ndarray, "chain draw row"]:
    check_joint(new.size, "rows")
    sigma, distribution = stream.scales().sigma, stream.distribution()
    if observed and scale == "link" and isinstance(distribution, Discrete):
        raise InputError(
            'new counts have no link scale. Pass observed=True or scale="link", but not both.'
        )
    if not new.size:
        return np.empty((*sigma.shape, 0))
    for_effects, for_noise = np.random.default_rng(seed).spawn(2)
    values = stream.sample(partial(at_rows, new.rows), for_effects)
    if observed and distribution is None:
        values = for_noise.normal(values, sigma[..., None] * encoding.weight_scale**0.5)
    values = values * encoding.response_spread + encoding.response_center + new.offset
    if distribution is None or not observed:
        return values if distribution is None or scale == "link" else distribution.mean(values)
    spread = sigma[..., None] * encoding.response_spread
    distribution = replace(
        distribution, trials=new.trials, parameter=distribution.parameter[..., None], sigma=spread
    )
    return np.asarray(distribution.sample(for_noise, values), float)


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
    limit, problem = draws_for_rows(stream), stream.problem
    draws = stream.scales(limit).sigma.size
    points = 0 if stream.model.outcome is None else 4 * predictive.POINTS
    dense = len(problem.rows.features) * ELEMENTS_PER_CHUNK // DENSE_VALUES
    side = min(problem.rows.size, problem.term_count + problem.rows.dense_random_count)
    if stream.model.setup.solver is Solver.KERNEL:
        side = problem.rows.size
    for chunk in chunks(count, max(draws, points, side, dense)):
        yield chunk, stream.mixture(partial(at_rows, take(chunk)), limit)
