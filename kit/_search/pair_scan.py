"""The search of Xᵀ diag(r) X for pairs, tile by tile, so that D² numbers are never stored."""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from kit._model.terms import Terms
from kit._search.pair_hashing import hash_pairs
from kit._search.scores import Scorer, largest
from kit._util import stopping
from kit._util.arrays import TINY, chunks
from kit._util.threads import map_in_threads

# Multiply-adds in one scan: just enough for all pairs of 100,000 features at 200 rows.
SCAN_BUDGET = 1.25e12
TILE_ROWS, TILE_COLUMNS = 512, 2048  # a float32 tile that stays in the processor's cache
# From this many multiply-adds, a scan takes seconds. A short randomised search comes before it, to
# take strong pairs out of the residual, so that one scan is enough.
COSTLY_SCAN = 1e11
# Of the randomised search: before a scan, and beside a partial one.
SHORT_ROUNDS, ROUNDS = 128, 2_048
TASKS_AT_ONCE = 8  # columns of tiles, whose results are held at once

Watch = Callable[[float], None]  # is told the share of a scan that is done, from 0 to 1; may raise


class Search(NamedTuple):
    watch: Watch = lambda share: None
    n_jobs: int | None = 1


QUIET = Search()


class Scan(NamedTuple):
    pairs: Terms  # best first
    share: float  # of all pairs, how many were looked at one by one
    # Unless that is all of them: a pair that explains less of the residual variance may be missed.
    reach: float | None = None


def is_costly(scorer: Scorer) -> bool:
    return scorer.problem.rows.size * scorer.problem.structure.pair_count > COSTLY_SCAN


def quick_scan(scorer: Scorer, residual: np.ndarray, count: int, search: Search = QUIET) -> Terms:
    """It finds only strong pairs."""
    search.watch(0.0)
    return hash_pairs(scorer, residual, count, SHORT_ROUNDS, search.watch, search.n_jobs).pairs


def scan_pairs(scorer: Scorer, residual: np.ndarray, count: int, search: Search = QUIET) -> Scan:
    """The `count` best of each scanned feature's best pair.

    Over budget, only the most promising features are scanned, each against all of its partners, and
    a randomised search covers all pairs.
    """
    residual, total = scorer.normalize(residual), scorer.problem.structure.pair_count
    if not total:
        return Scan(Terms.mains(np.arange(0)), 1.0)
    share = min(SCAN_BUDGET / (len(residual) * total), 1.0)
    part = 1.0 if share == 1 else 0.3  # roughly, of the time

    def scanned(done: float) -> None:
        search.watch(part * min(done, 0.99))

    def hashed(done: float) -> None:
        search.watch(part + (1 - part) * min(done, 0.99))

    search.watch(0.0)
    scan = _scan_tiles(scorer, residual, count, share, scanned, search.n_jobs)
    if share < 1:
        found = hash_pairs(scorer, residual, count, ROUNDS, hashed, search.n_jobs)
        pairs = Terms.join(scan.pairs, found.pairs).unique()
        best = largest(scorer.terms(residual, pairs), count)
        scan = Scan(pairs.take(best), scan.share, found.reach)
    search.watch(1.0)
    return scan


def _scan_tiles(
    scorer: Scorer, residual: np.ndarray, count: int, share: float, watch: Watch, n_jobs: int | None
) -> Scan:
    features, structure = scorer.problem.rows.features, scorer.problem.structure
    order = np.arange(len(features)) if share == 1 else _by_evidence(scorer, residual)
    found, scanned, total = [], 0, structure.pair_count
    tally = _Tally(watch, share * total)
    for a, b in np.argwhere(np.triu(structure.pairs_with)):
        left, right = (order[structure.role[order] == role] for role in (a, b))
        left = left[: int(np.ceil(len(left) * (1 - (1 - share) ** 0.5 if a == b else share)))]
        scanned += len(left) * len(right) - (a == b) * len(left) * (len(left) + 1) // 2
        tiles = _Tiles(scorer, residual, left, right, is_triangle=a == b)
        starts = range(0, len(right), TILE_COLUMNS)
        best, partner = np.zeros(len(left), np.float32), left.copy()
        for first in range(0, len(starts), TASKS_AT_ONCE):
            some = starts[first : first + TASKS_AT_ONCE]
            for value, other in map_in_threads(partial(tiles.column, tally=tally), some, n_jobs):
                rows = slice(len(value))
                partner[rows] = np.where(value > best[rows], other, partner[rows])
                best[rows] = np.maximum(value, best[rows])
        real = (partner != left) & structure.exists(left, partner)
        found.append((best[real], left[real], partner[real]))
    best, left, partner = map(np.concatenate, zip(*found, strict=True))
    return Scan(Terms.products(left, partner).take(largest(best, count)), min(scanned / total, 1.0))


class _Tally:
    """Tells the watch of the pairs that the threads have done, one thread at a time."""

    def __init__(self, watch: Watch, total: float) -> None:
        self.watch, self.total, self.done = watch, total, 0
        self.lock, self.has_raised = threading.Lock(), False

    def add(self, pairs: int) -> None:
        with self.lock:
            if not self.has_raised:
                self.done, self.has_raised = self.done + pairs, True
                self.watch(self.done / self.total)
                self.has_raised = False


class _Tiles:
    """`is_triangle` if `left` is the start of `right`, so that each pair is wanted once."""

    def __init__(
        self,
        scorer: Scorer,
        residual: np.ndarray,
        left: np.ndarray,
        right: np.ndarray,
        is_triangle: bool,
    ) -> None:
        self.scorer, self.right, self.is_triangle = scorer, right, is_triangle
        self.weighted = self._unit_columns(left)
        self.weighted *= residual.astype(np.float32)

    def column(self, start: int, tally: _Tally) -> tuple[np.ndarray, np.ndarray]:
        """For the first so many on the left: the best score in this column of tiles, and where."""
        others = self.right[start : start + TILE_COLUMNS]
        block, values, partners = self._unit_columns(others), [], []
        weighted = self.weighted[: start + len(others) if self.is_triangle else None]
        for row in range(0, len(weighted), TILE_ROWS):
            stopping.check()
            tile = weighted[row : row + TILE_ROWS] @ block.T
            np.abs(tile, out=tile)
            if self.is_triangle and row + TILE_ROWS > start:
                tile = np.triu(tile, row - start + 1)
            at = tile.argmax(1)
            values.append(tile[np.arange(len(tile)), at])
            partners.append(others[at])
            tally.add(tile.size)  # a little too many, since tiles straddle the diagonal
        return np.concatenate(values), np.concatenate(partners)

    def _unit_columns(self, index: np.ndarray) -> np.ndarray:
        features = self.scorer.problem.rows.features
        columns = np.empty((len(index), features.shape[1]), np.float32)
        for chunk in chunks(len(index), 32 * features.shape[1]):  # which stay in the cache
            columns[chunk] = features[index[chunk]] / self.scorer.product_size[index[chunk], None]
        return columns


def _by_evidence(scorer: Scorer, residual: np.ndarray) -> np.ndarray:
    """A feature in a pair widens the residuals where it is large, whatever its partner is."""
    features = scorer.problem.rows.features
    spread = residual**2 - np.mean(residual**2)
    widening = np.concatenate([values**2 @ spread for _, values in features.chunks()])
    widening /= scorer.product_size**2 * max(np.linalg.norm(spread) * 2**0.5, TINY)
    main = scorer.features(residual, np.arange(0))[0]
    return np.argsort(-(widening.clip(min=0) ** 2 + main**2), kind="stable")
