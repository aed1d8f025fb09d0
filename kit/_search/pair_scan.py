"""The search of Xᵀ diag(r) X for pairs, tile by tile, so that D² numbers are never stored."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kit._model.terms import Terms
from kit._search.scores import Scorer, largest
from kit._util.arrays import chunks

# Multiply-adds in one scan: just enough for all pairs of 100,000 features at 200 rows.
SCAN_BUDGET = 1.25e12
TILE_ROWS, TILE_COLUMNS = 512, 2048  # a float32 tile that stays in the processor's cache

Watch = Callable[[float], None]  # is told the share of a scan that is done, from 0 to 1; may raise


def unwatched(share: float) -> None:
    pass


class Scan(NamedTuple):
    pairs: Terms  # best first
    share: float  # of all pairs, how many were looked at


def scan_pairs(scorer: Scorer, residual: np.ndarray, count: int, watch: Watch = unwatched) -> Scan:
    """The `count` best of each scanned feature's best pair.

    Over budget, only the most promising features are scanned, each against all of its partners.
    """
    features, structure = scorer.problem.rows.features, scorer.problem.structure
    residual, n, total = scorer.normalize(residual), len(residual), structure.pair_count
    if not total:
        return Scan(Terms.mains(np.arange(0)), 1.0)
    budget_share = SCAN_BUDGET / (n * total)
    order = np.arange(len(features)) if budget_share >= 1 else _by_evidence(scorer, residual)

    def unit_columns(index: np.ndarray) -> np.ndarray:
        return (features[index] / scorer.product_size[index, None]).astype(np.float32)

    found, scanned, done = [], 0, 0
    watch(0.0)
    for a, b in np.argwhere(np.triu(structure.pairs_with)):
        left, right = (order[structure.role[order] == role] for role in (a, b))
        share = min(budget_share, 1.0)
        left = left[: int(np.ceil(len(left) * (1 - (1 - share) ** 0.5 if a == b else share)))]
        scanned += len(left) * len(right) - (a == b) * len(left) * (len(left) + 1) // 2
        weighted = np.vstack([unit_columns(left[chunk]) for chunk in chunks(len(left), n)])
        weighted *= residual.astype(np.float32)
        best, partner = np.zeros(len(left), np.float32), left.copy()
        for column in range(0, len(right), TILE_COLUMNS):
            others = right[column : column + TILE_COLUMNS]
            block = unit_columns(others)
            for row in range(
                0, min(len(left), column + len(others) if a == b else len(left)), TILE_ROWS
            ):
                rows = slice(row, row + TILE_ROWS)
                tile = weighted[rows] @ block.T
                np.abs(tile, out=tile)
                if a == b and row + TILE_ROWS > column:
                    tile = np.triu(tile, row - column + 1)
                at = tile.argmax(1)
                value = tile[np.arange(len(tile)), at]
                partner[rows] = np.where(value > best[rows], others[at], partner[rows])
                best[rows] = np.maximum(value, best[rows])
                done += tile.size  # a little too many, since tiles straddle the diagonal
                watch(min(done / (share * total), 0.99))
        real = (partner != left) & structure.exists(left, partner)
        found.append((best[real], left[real], partner[real]))
    best, left, partner = map(np.concatenate, zip(*found, strict=True))
    pairs = Terms.products(left, partner).take(largest(best, count))
    watch(1.0)
    return Scan(pairs, min(scanned / total, 1.0))


def _by_evidence(scorer: Scorer, residual: np.ndarray) -> np.ndarray:
    """A feature in a pair widens the residuals where it is large, whatever its partner is."""
    features = scorer.problem.rows.features
    spread = residual**2 - np.mean(residual**2)
    widening = np.concatenate([values**2 @ spread for _, values in features.chunks()])
    widening /= scorer.product_size**2 * max(np.linalg.norm(spread) * 2**0.5, 1e-300)
    main = scorer.features(residual, np.arange(0))[0]
    return np.argsort(-(widening.clip(min=0) ** 2 + main**2), kind="stable")
