"""Sets of columns that sum to a constant, as a category's indicators or a whole's shares do.

Two such columns are copies up to their sign, which pooling deals with. So a set has at least three.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import lapack, solve_triangular

from kit._model.terms import slabs

TOLERANCE = 0.05  # the sum's sd over its columns' typical sd; shares are often rounded
WHOLES = (1.0, 100.0)
MAX_OPERATIONS = 1e11  # rows × columns², in the search among all sets
PROBES = 8  # random sums over the rows, which rule out nearly every run of columns


class ConstantSum(NamedTuple):
    columns: tuple[int, ...]
    total: float


class _Columns(NamedTuple):
    """In the user's units a column is `values` · `units` + a constant, and has the mean `means`."""

    values: Float[np.ndarray, "d n"]
    units: Float[np.ndarray, " d"]
    means: Float[np.ndarray, " d"]
    sds: Float[np.ndarray, " d"]


def constant_sums(
    values: Float[np.ndarray, "d n"], units: Float[np.ndarray, " d"], means: Float[np.ndarray, " d"]
) -> list[ConstantSum]:
    d, n = values.shape
    if d < 3:
        return []
    sds, is_two_valued = np.empty(d), np.empty(d, bool)
    for slab in slabs(d, n):
        block = values[slab]
        sds[slab] = block.std(1) * units[slab]
        ends = block.min(1, keepdims=True), block.max(1, keepdims=True)
        is_two_valued[slab] = ((block == ends[0]) | (block == ends[1])).all(1)
    columns = _Columns(values, units, means, sds)
    candidates = list(_adjacent(columns))
    # Any set of more columns than rows is dependent, so there only some kinds can be searched.
    kinds = np.full(d, True), is_two_valued, ~is_two_valued & (sds > 0) & (means > sds / 2)
    for among in map(np.flatnonzero, kinds):
        if 3 <= len(among) < n / 2 and n * len(among) ** 2 < MAX_OPERATIONS:
            candidates += _dependent(columns, among)
            if len(among) == d:
                break
    found: list[ConstantSum] = []
    taken: set[int] = set()
    for each in sorted(candidates, key=len):
        if len(each) >= 3 and taken.isdisjoint(each) and _is_constant(columns, each):
            found.append(ConstantSum(tuple(each.tolist()), float(means[each].sum())))
            taken.update(each.tolist())
    return sorted(found)


def _is_constant(columns: _Columns, index: Int[np.ndarray, " k"]) -> bool:
    block = columns.values[index] * columns.units[index, None]
    if block.sum(0).std() > TOLERANCE * np.median(columns.sds[index]):
        return False
    # Genotypes that tag the haplotypes of one locus add up to the two copies of it.
    return (
        not np.isclose(columns.means[index].sum() % 2, [0, 2]).any()
        or any(len(np.unique(each)) > 3 for each in block)
        or bool(np.isclose(columns.means[index].sum(), WHOLES).any())
    )


def _adjacent(columns: _Columns) -> Iterator[np.ndarray]:
    """Runs of columns that are never negative on average, and add up to a whole."""
    n = columns.values.shape[1]
    probes = np.random.default_rng(0).standard_normal((n, PROBES)) / n**0.5
    probed = (columns.values @ (probes - probes.mean(0))) * columns.units[:, None]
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
        starts = np.flatnonzero(means[ends] - means > 0.99 * whole)
        ends = ends[starts]
        typical = (variances[ends] - variances[starts]) / (ends - starts)
        is_steady = ((probed[ends] - probed[starts]) ** 2).mean(1) < (3 * TOLERANCE) ** 2 * typical
        yield from map(np.arange, starts[is_steady], ends[is_steady])


def _dependent(columns: _Columns, among: Int[np.ndarray, " k"]) -> Iterator[np.ndarray]:
    """For each column that is nearly a combination of others, the columns of that combination."""
    values, sds = columns.values, columns.sds[among] / columns.units[among]
    centres, correlations = values.mean(1)[among, None], np.zeros((len(among), len(among)))
    for slab in slabs(values.shape[1], len(among)):
        block = (values[among, slab] - centres) / sds[:, None]
        correlations += block @ block.T / values.shape[1]
    factor, order, rank, _ = lapack.dpstrf(correlations, lower=1, tol=TOLERANCE**2)
    order = among[order - 1]
    weights = solve_triangular(factor[:rank, :rank], factor[rank:, :rank].T, lower=True, trans="T")
    for column, own in zip(order[rank:], weights.T, strict=True):
        in_units = own * columns.sds[column] / columns.sds[order[:rank]]
        yield np.sort(np.append(order[:rank][np.abs(in_units + 1) < 0.25], column))
