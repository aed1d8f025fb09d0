"""The search for pairs without main effects: a scan of them all, or of some beside a randomised
search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kit._model.terms import Terms
from kit._search.pair_hashing import hash_pairs
from kit._search.scores import Scorer, largest
from kit._search.tiled_scan import Keeper, scan_tiles
from kit._util.arrays import TINY

# Multiply-adds. Up to the first, search="auto" scans every pair, in a minute or two on two cores.
# The second is for the scan beside a randomised search, whose reach a longer one would hardly help.
SCAN_BUDGET, PARTIAL_BUDGET = 3.125e13, 1.25e12
MOST_PARTIAL_SHARE = 0.1
# From this many, a scan takes seconds. A short randomised search comes before it, to take strong
# pairs out of the residual.
COSTLY_SCAN = 1e11
LONG_SCAN = 1.25e12  # from this many it is made only once, and a checkpoint keeps it
# Of the randomised search: before a scan, and beside a partial one.
SHORT_ROUNDS, ROUNDS = 128, 2_048

Watch = Callable[[float], None]  # is told the share of a scan that is done, from 0 to 1; may raise


class Search(NamedTuple):
    watch: Watch = lambda share: None
    n_jobs: int | None = 1
    extent: str = "auto"  # as the option `search`
    keeper: Keeper | None = None


QUIET = Search()


class Scan(NamedTuple):
    pairs: Terms  # best first
    share: float  # of all pairs, how many were looked at one by one
    # Unless that is all of them: a pair that explains less of the residual variance may be missed.
    reach: float | None = None


def scan_cost(scorer: Scorer) -> int:
    return scorer.problem.rows.size * scorer.problem.structure.pair_count


def is_costly(scorer: Scorer) -> bool:
    return scan_cost(scorer) > COSTLY_SCAN


def is_long(scorer: Scorer) -> bool:
    return scan_cost(scorer) > LONG_SCAN


def quick_scan(scorer: Scorer, residual: np.ndarray, count: int, search: Search = QUIET) -> Terms:
    """It finds only strong pairs."""
    search.watch(0.0)
    return hash_pairs(scorer, residual, count, SHORT_ROUNDS, QUIET.watch, search.n_jobs).pairs


def scan_pairs(scorer: Scorer, residual: np.ndarray, count: int, search: Search = QUIET) -> Scan:
    """The `count` best of each scanned feature's best pair.

    In a partial scan, only the most promising features are tried against all of their partners, and
    a randomised search covers all pairs.
    """
    residual, cost = scorer.normalize(residual), scan_cost(scorer)
    if not cost:
        return Scan(Terms.mains(np.arange(0)), 1.0)
    is_whole = search.extent == "all" or (search.extent == "auto" and cost <= SCAN_BUDGET)
    share = 1.0 if is_whole else min(PARTIAL_BUDGET / cost, MOST_PARTIAL_SHARE)
    part = 1.0 if is_whole else 0.2  # roughly, of the time

    def scanned(done: float) -> None:
        search.watch(part * min(done, 0.999))

    def hashed(done: float) -> None:
        search.watch(part + (1 - part) * min(done, 0.999))

    search.watch(0.0)
    order = np.arange(len(scorer.product_size)) if is_whole else _by_evidence(scorer, residual)
    keeper = search.keeper if is_whole and is_long(scorer) else None
    scan = Scan(*scan_tiles(scorer, residual, order, share, count, scanned, search.n_jobs, keeper))
    if scan.share < 1:
        found = hash_pairs(scorer, residual, count, ROUNDS, hashed, search.n_jobs)
        pairs = Terms.join(scan.pairs, found.pairs).unique()
        best = largest(scorer.terms(residual, pairs), count)
        scan = Scan(pairs.take(best), scan.share, found.reach)
    search.watch(1.0)
    return scan


def _by_evidence(scorer: Scorer, residual: np.ndarray) -> np.ndarray:
    """A feature in a pair widens the residuals where it is large, whatever its partner is."""
    features = scorer.problem.rows.features
    spread = residual**2 - np.mean(residual**2)
    widening = np.concatenate([values**2 @ spread for _, values in features.chunks()])
    widening /= scorer.product_size**2 * max(np.linalg.norm(spread) * 2**0.5, TINY)
    main = scorer.features(residual, np.arange(0))[0]
    return np.argsort(-(widening.clip(min=0) ** 2 + main**2), kind="stable")
