"""Finding residuals that drift over time, and how fast they forget."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_solve_banded, cholesky_banded

from kit._adapt.columns import Codes, Column, Proposal
from kit._adapt.pilot import Pilot
from kit._adapt.sorting import is_sorted_by_a_consequence
from kit._checks.dependence import is_sorted, z_scores
from kit._data.random import MAX_SERIAL_TIMES, Timing
from kit._model.requests import Random, Serial
from kit._util.arrays import TINY
from kit._util.moments import tidy

LEAST_Z, LEAST_CORRELATION, BAR = 2.5, 0.04, 10.0
# Where the features drift too, they absorb most of a drift, and a faint one makes false findings.
SERIES_Z, SERIES_BAR, DRIFTING = 0.8, 2.0, 0.4
TREND_Z, LEAST_LEFT = 3.5, 0.01  # with less of a trend's variance left, the features are a clock
HARMLESS = 0.3  # a correlation. If no column drifts, less than this only adds a little noise
MANY_VALUES, MIN_TIMES, MAX_CLOCKS = 8, 10, 5  # of a column; of a series; columns that are tried
MEMORIES = np.geomspace(0.8, 200, 15)  # steps in which the correlation falls to 1/e
RATIOS = np.geomspace(0.2, 10, 12)  # of the drift's sd to the noise's


def serial_proposals(
    pilot: Pilot, columns: list[Column], known: dict[Random, Codes]
) -> Iterator[Proposal]:
    """In the order of the rows or of a column that counts time, over all rows or within groups."""
    if pilot.size > MAX_SERIAL_TIMES:
        return
    series = {None: np.zeros(pilot.size, int)} | {each.by: own for each, own in known.items()}
    clocks = [each for each in columns if _counts_time(each)][:MAX_CLOCKS]
    is_in_order = not _follow_y(tidy(pilot.data.y.values), columns)
    is_by_feature = any(
        each.levels >= MANY_VALUES and _is_monotone(each.values)
        for each in columns
        if each.levels < pilot.size / 2 or not (each.is_label or _counts_time(each))
    )
    scores = pilot.only_sure.scores.clip(-3, 3)
    leading = pilot.only_sure.leading()
    sure = [each for each in columns if each.start in leading]
    for (by, codes), clock in product(series.items(), [*clocks, *[None] * is_in_order]):
        times = np.arange(pilot.size) if clock is None else clock.values
        order = np.lexsort([times, codes])
        is_step = (np.diff(codes[order]) == 0) & (np.diff(times[order]) > 0)
        if is_step.mean() < 0.999 - 1 / MIN_TIMES:
            continue
        for own in known.values() if by is None else ():  # or it would be a drift within groups
            is_step &= np.diff(own[order]) != 0
        before, after = order[:-1][is_step], order[1:][is_step]
        if len(before) < MIN_TIMES:
            continue
        products = scores[before] * scores[after]
        z = products.sum() / np.sqrt(products @ products + TINY)
        lagged = np.array([_lagged(each.values, before, after) for each in columns])
        measured = lagged[[each.levels > pilot.size / 2 for each in columns]]
        is_series = by is None and len(measured) > 2 and np.median(measured) > DRIFTING
        if clock is None and by is None and is_by_feature and not is_series:
            continue  # what neighbours share is then that feature's effect
        least = LEAST_CORRELATION if lagged.max(initial=0) > DRIFTING else HARMLESS
        lingers = z > (SERIES_Z if is_series else LEAST_Z) and products.mean() > least
        trend_z, trending = _hidden_trend(scores, sure, times, codes)
        if lingers or trend_z > TREND_Z:
            source = pilot.only_sure
            if trend_z > TREND_Z:
                source = source.only(x for x in source.pool if trending.isdisjoint(x.columns))
            request = with_correlation(Serial(clock and clock.name, by), source)
            near = "neighbouring rows" if clock is None else f"rows near in {clock.name!r}"
            text = f"A serial effect, AR(1), since {near} share their residuals."
            promise = max(z, trend_z) ** 2
            yield Proposal(
                request, SERIES_BAR if is_series else BAR, text, promise, bool(is_series)
            )


def _follow_y(y: Float[np.ndarray, " n"], columns: list[Column]) -> bool:
    """Whether the rows do, so that their order is no time."""
    numbers = [each.values for each in columns if not each.is_category or each.levels == 2]
    return is_sorted(y) or is_sorted_by_a_consequence(y, np.reshape(numbers, (-1, len(y))))


def _hidden_trend(
    scores: Float[np.ndarray, " n"], model: list[Column], times: np.ndarray, series: Codes
) -> tuple[float, set[int]]:
    """Features that share a trend with y absorb most of it, and are then taken for its cause. This
    is the z of what they leave, or 0 if none has a trend, and those features."""
    steady = times - (np.bincount(series, times) / np.bincount(series).clip(min=1))[series]
    least = TREND_Z * np.linalg.norm(steady)
    trending = {x.start for x in model if abs(x.values @ steady) > least * x.values.std()}
    if not trending:
        return 0.0, trending
    known = z_scores(np.array([each.values for each in model])).T
    left = steady - known @ np.linalg.lstsq(known, steady)[0]
    if left @ left < LEAST_LEFT * (steady @ steady):
        return 0.0, trending
    return float(abs(scores @ left) / np.sqrt(scores**2 @ left**2 + TINY)), trending


def _lagged(values: Float[np.ndarray, " n"], before: np.ndarray, after: np.ndarray) -> float:
    centred = values - values.mean()
    return float(np.mean(centred[before] * centred[after]) / (centred.var() + TINY))


def _counts_time(column: Column) -> bool:
    """Numbers at even steps, with few steps left out."""
    if column.is_category or column.levels < MIN_TIMES:
        return False
    steps = np.diff(np.unique(column.values))
    return bool(np.isclose(steps, np.median(steps), rtol=0.02).mean() > 0.7)


def _is_monotone(values: Float[np.ndarray, " n"]) -> bool:
    return bool((np.diff(values) >= 0).all() or (np.diff(values) <= 0).all())


def with_correlation(request: Serial, pilot: Pilot) -> Serial:
    """Of greatest likelihood on a grid, for the residuals of a pilot without this effect. The
    process's precision is tridiagonal, so each point takes time in proportion to the rows."""
    timing = Timing.of(request, pilot.table, pilot.data.design.rows_used)
    order = np.lexsort([timing.positions, timing.series])
    is_same = np.diff(timing.series[order]) == 0
    steps = np.where(is_same, np.diff(timing.positions[order]).clip(min=1e-3), np.inf)
    precision, residual = pilot.observed.precision[order], pilot.estimate.residual[order]
    weighted, scale = residual * np.sqrt(precision), precision.mean()

    def deviance(memory: float, ratio: float) -> float:
        linked = np.exp(-steps / memory)
        innovation = np.append(1.0, 1 - linked**2) * ratio**2 / scale
        diagonal = 1 / innovation + np.append(linked**2 / innovation[1:], 0) + precision
        factor = cholesky_banded([np.append(0, -linked / innovation[1:]), diagonal])
        rss = residual @ residual - weighted @ cho_solve_banded((factor, False), weighted)
        volume = 2 * np.log(factor[1]).sum() + np.log(innovation).sum()
        return len(order) * np.log(max(rss, TINY)) + volume

    memory, _ = min(product(MEMORIES, RATIOS), key=lambda each: deviance(*each))
    return replace(request, correlation=round(float(np.exp(-1 / memory)), 3))
