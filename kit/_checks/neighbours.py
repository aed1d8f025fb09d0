"""Which rows may be related: those next to each other, alike in their columns, or equal in one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._util.arrays import chunks

WIDTH = 16  # neighbours a row
NO_ROW = -1
MAX_COLUMNS, MAX_ELEMENTS = 4_096, 2**24  # that distances are measured on
MAX_ROWS, MAX_DISTANCES = 5_000, 2**26  # rows whose neighbours are sought, among all the rows
RUN = 100  # consecutive rows, where only some are taken
NEAR_COPY = 0.25  # of the mean squared distance between two rows
MIN_LEVELS, MAX_LABEL_COLUMNS = 8, 20  # of a column that may identify a subject or a site
SORTED = 0.1  # of the steps against the trend that y would have in a random order


class Neighbours(NamedTuple):
    of: Int[np.ndarray, " m"]
    rows: Int[np.ndarray, "m width"]  # nearest first, and padded with NO_ROW
    is_close: Bool[np.ndarray, "m width"]  # close enough to be the same subject
    by_order: bool = False
    has_serial_columns: bool = False  # the measurements follow the order too, as in a time series
    column: int | None = None  # whose value they share


def candidate_neighbours(
    rows: DesignMatrix, y: Float[np.ndarray, " n"], favoured: Int[np.ndarray, " k"]
) -> Iterator[Neighbours]:
    """Wide data are judged on the `favoured` columns, the covariates and a spread of others."""
    n, d = rows.size, len(rows.features)
    count = min(d, MAX_COLUMNS, max(MAX_ELEMENTS // n, 1))
    spread = np.linspace(0, d - 1, count).astype(int)
    index = np.concatenate([favoured[:count], d + np.arange(1, len(rows.unpenalised)), spread])
    terms = Terms.mains(index).unique()
    columns = rows.columns(terms)
    shuffled = np.random.default_rng(0).permutation(n)  # so that ties do not follow the order
    yield _nearest(columns, shuffled)

    levels = 1 + np.count_nonzero(np.diff(np.sort(columns, axis=1), axis=1), axis=1)
    # With cases before controls the order follows the noise. But y can also be just persistent.
    is_serial = _are_serial(columns[levels >= MIN_LEVELS], y)
    if is_serial or not _is_sorted(y):
        in_order = _in_runs(np.arange(n), np.zeros(n))
        yield in_order._replace(by_order=True, has_serial_columns=is_serial)
    repeats = levels < 0.9 * n
    if 1 < repeats.sum() < len(columns):  # the others change from one visit to the next
        yield _nearest(columns[repeats], shuffled)
    for at in np.flatnonzero(repeats & (levels >= MIN_LEVELS))[:MAX_LABEL_COLUMNS]:
        order = shuffled[np.argsort(columns[at, shuffled], kind="stable")]
        yield _in_runs(order, columns[at])._replace(column=int(terms.first[at]))


def _is_sorted(y: Float[np.ndarray, " n"]) -> bool:
    """Wholly, or within a few groups."""
    shares, steps = np.unique(y, return_counts=True)[1] / len(y), np.diff(y)
    by_chance = len(y) * (1 - shares @ shares) / 2
    return min((steps > 0).sum(), (steps < 0).sum()) <= SORTED * by_chance


def _are_serial(columns: Float[np.ndarray, "k n"], y: Float[np.ndarray, " n"]) -> bool:
    """Whether most columns follow the order of the rows, beyond what they share with y."""
    if not len(columns):
        return False
    basis = np.linalg.qr(np.column_stack([np.ones(len(y)), y, np.arange(len(y))]))[0]
    left = columns - (columns @ basis) @ basis.T
    lagged = (left[:, 1:] * left[:, :-1]).sum(1) / (left**2).sum(1).clip(min=1e-300)
    return bool(np.median(lagged) > max(0.25, 4 / len(y) ** 0.5))


def _in_runs(order: Int[np.ndarray, " n"], labels: Float[np.ndarray, " n"]) -> Neighbours:
    """The rows that follow each in this order, while they have its label."""
    n = len(order)
    places = np.flatnonzero(np.arange(n) // RUN % -(-n // MAX_ROWS) == 0)
    later = places[:, None] + np.arange(1, WIDTH + 1)
    own, others = order[places], order[later.clip(max=n - 1)]
    is_linked = (later < n) & (labels[others] == labels[own, None])
    return Neighbours(own, np.where(is_linked, others, NO_ROW), is_linked)


def _nearest(columns: Float[np.ndarray, "k n"], shuffled: Int[np.ndarray, " n"]) -> Neighbours:
    k, n = columns.shape
    centred = columns - columns.mean(1, keepdims=True)
    points = (centred / centred.std(1, keepdims=True)).astype(np.float32).T[shuffled]
    squares, width = np.einsum("nk,nk->n", points, points), min(WIDTH, n - 1)
    searched, rng = np.arange(min(n, MAX_ROWS, MAX_DISTANCES // n + 1)), np.random.default_rng(0)
    found, is_close = np.empty((len(searched), width), int), np.empty((len(searched), width), bool)
    for chunk in chunks(len(searched), 32 * n):
        own = searched[chunk]
        distances = squares[own, None] + squares - 2 * points[own] @ points.T
        # Among equals each row picks its own few, or a handful would be everyone's neighbours.
        distances += 1e-4 * k * rng.random(distances.shape, np.float32)
        distances[np.arange(len(own)), own] = np.inf
        best = np.argpartition(distances, width - 1, axis=1)[:, :width]
        best = np.take_along_axis(best, np.take_along_axis(distances, best, 1).argsort(1), 1)
        found[own] = shuffled[best]
        is_close[own] = np.take_along_axis(distances, best, 1) < NEAR_COPY * 2 * k
    return Neighbours(shuffled[searched], found, is_close)
