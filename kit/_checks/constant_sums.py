"""Sets of columns that sum to a constant, as a category's indicators or a whole's shares do.

Two such columns are copies up to their sign, which pooling deals with. So a set has at least three.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import lapack, solve_triangular

from kit._checks.caveat import Caveat, Topic, named
from kit._errors import Option
from kit._model.features import Features
from kit._naming import TermNames
from kit._util.arrays import chunks
from kit._util.names import pluralise

# Of the sum's sd over its columns' typical sd. Shares are often rounded, and a category's
# indicators are all 0 where it is missing.
SHARE_TOLERANCE, TOLERANCE = 0.1, 0.25
WHOLES = (1.0, 100.0)
MAX_OPERATIONS = 1e11  # rows × columns², in the search among all sets
PROBES = 8  # random sums over the rows, which rule out nearly every run of columns
MAX_SETS = 3  # that each get a caveat


class _Columns(NamedTuple):
    """Up to a constant, a column is `values` · `units`: in the user's units, or if it has only two
    values, as 0 and 1."""

    values: Features
    units: Float[np.ndarray, " d"]
    means: Float[np.ndarray, " d"]
    sds: Float[np.ndarray, " d"]
    is_two_valued: Bool[np.ndarray, " d"]


def constant_sum_caveats(
    namer: TermNames, numbers: Int[np.ndarray, " d"], values: Features
) -> Iterator[Caveat]:
    """`numbers` are those of these columns in the design."""
    encoding = namer.encoding
    found = _constant_sums(values, encoding.spreads[numbers], encoding.means[numbers])
    for count, (index, total) in enumerate(found[:MAX_SETS], 1):
        columns = tuple(numbers[index].tolist())
        why, remedy = "as the indicators of one category or the shares of a whole do", None
        advice = "Pass the category itself as one column, or leave one of the columns out."
        for levels in (each.names(label) for label, each in encoding.categories.items()):
            if set(namer.labels(columns)) <= set(levels):
                why = f"since the reference level {levels[0]!r} is so rare"
                remedy = Option("contrasts", "sum")
                advice = f"Order the levels so that a common one comes first, or pass {remedy}."
        others = len(found) - count if count == MAX_SETS else 0
        more = f" So do {pluralise(others, 'other set')} of columns." if others else ""
        cause = (
            f"The columns {named(namer, columns)} sum to {total:.3g} in all or nearly all rows, "
            f"{why}.{more} The data cannot tell their effects apart, so a real one may not be "
            "selected."
        )
        yield Caveat(Topic.DATA, cause, advice, "constant sum", remedy=remedy, columns=columns)


def _constant_sums(
    values: Features, units: Float[np.ndarray, " d"], means: Float[np.ndarray, " d"]
) -> list[tuple[list[int], float]]:
    """Disjoint sets of columns, each with its total. It overwrites `units` and `means`."""
    d, n = values.shape
    if d < 3:
        return []
    sds, is_two_valued = np.empty(d), np.empty(d, bool)
    for chunk, block in values.chunks():
        low, high = block.min(1, keepdims=True), block.max(1, keepdims=True)
        is_two_valued[chunk] = is_two = ((block == low) | (block == high)).all(1)
        units[chunk] = np.where(is_two, 1 / (high - low).ravel(), units[chunk])
        means[chunk] = np.where(is_two, (block == high).mean(1), means[chunk])
        sds[chunk] = block.std(1) * units[chunk]
    columns = _Columns(values, units, means, sds, is_two_valued)
    candidates = list(_adjacent(columns))
    # Any set of more columns than rows is dependent, so there only some kinds can be searched.
    kinds = np.full(d, True), is_two_valued, ~is_two_valued & (sds > 0) & (means > sds / 2)
    for among in map(np.flatnonzero, kinds):
        if 3 <= len(among) < n / 2 and n * len(among) ** 2 < MAX_OPERATIONS:
            candidates += _dependent(columns, among)
            if len(among) == d:
                break
    found, is_taken = [], np.full(d, False)
    for each in sorted(candidates, key=len):
        is_new = len(each) >= 3 and not is_taken[each].any()
        if is_new and (total := _total(columns, each)) is not None:
            found.append((each.tolist(), total))
            is_taken[each] = True
    return sorted(found)


def _total(columns: _Columns, index: Int[np.ndarray, " k"]) -> float | None:
    """What the columns sum to, or None if that is not constant."""
    block, sds = columns.values[index] * columns.units[index, None], columns.sds[index]
    sums = (block - block.mean(1, keepdims=True)).sum(0) + columns.means[index].sum()
    total, are_indicators = float(np.median(sums)), columns.is_two_valued[index].all()
    if (sds > 2 * sums.std()).sum() < 3:  # two near copies, and columns that hardly vary
        return None
    if are_indicators and sums.max() < 1.5:
        return total if sums.std() < TOLERANCE * np.median(sds) else None
    # Markers that tag the haplotypes of a locus add up too, but to 2 or more.
    are_calls = all(len(np.unique(each)) <= 3 for each in block)
    are_markers = are_calls and not np.isclose(total, WHOLES).any()
    return None if are_markers or sums.std() > SHARE_TOLERANCE * np.median(sds) else total


def _adjacent(columns: _Columns) -> Iterator[np.ndarray]:
    """Runs of columns that are never negative on average, and add up to a whole."""
    n = columns.values.shape[1]
    probes = np.random.default_rng(0).standard_normal((n, PROBES)) / n**0.5
    probed = columns.values.project((probes - probes.mean(0)).T).T * columns.units[:, None]
    fits = (columns.means > 0) & (columns.means < max(WHOLES)) & (columns.sds < max(WHOLES))
    means, probed, variances = (
        np.insert(np.cumsum(each, axis=0), 0, 0, axis=0)
        for each in (
            np.where(fits, columns.means, 2 * max(WHOLES)),
            probed * fits[:, None],
            columns.sds**2 * fits,
        )
    )
    for whole in WHOLES:
        ends = np.searchsorted(means, means + 1.002 * whole, side="right") - 1
        starts = np.flatnonzero(means[ends] - means > 0.98 * whole)
        ends = ends[starts]
        typical = (variances[ends] - variances[starts]) / (ends - starts)
        is_steady = ((probed[ends] - probed[starts]) ** 2).mean(1) < (2 * TOLERANCE) ** 2 * typical
        yield from map(np.arange, starts[is_steady], ends[is_steady])


def _dependent(columns: _Columns, among: Int[np.ndarray, " k"]) -> Iterator[np.ndarray]:
    """For each column that is nearly a combination of others, the columns of that combination."""
    values, sds = columns.values[among], columns.sds[among] / columns.units[among]
    centres, correlations = values.mean(1)[:, None], np.zeros((len(among), len(among)))
    for chunk in chunks(values.shape[1], len(among)):
        block = (values[:, chunk] - centres) / sds[:, None]
        correlations += block @ block.T / values.shape[1]
    factor, order, rank, _ = lapack.dpstrf(correlations, lower=1, tol=TOLERANCE**2)
    order = among[order - 1]
    weights = solve_triangular(factor[:rank, :rank], factor[rank:, :rank].T, lower=True, trans="T")
    for column, own in zip(order[rank:], weights.T, strict=True):
        in_units = own * columns.sds[column] / columns.sds[order[:rank]]
        yield np.sort(np.append(order[:rank][np.abs(in_units + 1) < 0.25], column))
