"""A randomised search for pairs in far less than quadratic time.

Where the residual is large, the product of a real pair tends to have its sign. So on a random few
of those rows, the signs of the pair's two columns often differ exactly as the residual's do. One
sort finds all the pairs for which that holds, and a round is repeated with other rows. This is the
xyz algorithm of Thanei, Meinshausen and Shah (2018), with each column's signs in one 64-bit word.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt64
from scipy.special import comb

from kit._model.terms import Terms
from kit._search.scores import Scorer, largest
from kit._util import stopping
from kit._util.arrays import TINY, chunks
from kit._util.threads import map_in_threads

SIGN_ROWS, SCORE_ROWS = 64, 192  # those of largest residual: for the sort, and for a first score
SPARE_BITS = 4  # beyond log₂ D; chance then matches about D/16 pairs a round, which cost one sort
MOST_MATCHES = 1.0  # a column; a round with more, as rare alleles can give, is skipped
STEPS = 16.0  # of a byte, to a standard deviation
ROUNDS_A_TASK = 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Knuth's multiplicative hash
# The reach is the least of these shares of the residual variance at which so many planted pairs
# would have been found.
SHARES, PLANTED, POWER = np.arange(1, 100) / 100, 256, 0.95


class Hashed(NamedTuple):
    pairs: Terms  # best first
    reach: float  # 1 if no share is enough


def hash_pairs(
    scorer: Scorer,
    residual: Float[np.ndarray, " n"],
    count: int,
    rounds: int,
    done: Callable[[float], None],
    n_jobs: int | None,
) -> Hashed:
    """The `count` best pairs that the rounds match. `done` is told the share of them that is."""
    search, kept, completed = _Search(scorer, residual), _Matches.none(), 0
    starts = range(0, rounds, 4 * ROUNDS_A_TASK)
    for start in starts:
        numbers = np.arange(start, min(start + starts.step, rounds))
        parts = (numbers[at::4] for at in range(4))
        results = map_in_threads(partial(search.rounds, count=count), parts, n_jobs)
        kept = _Matches.best([kept, *(matches for matches, _ in results)], count)
        completed += sum(each for _, each in results)
        done((numbers[-1] + 1) / rounds)
    pairs = Terms.products(*np.divmod(kept.keys, len(search.signs)))
    cut = kept.scores.min() if len(kept.keys) == count else 0.0
    best = largest(scorer.terms(residual, pairs), count)
    return Hashed(pairs.take(best), search.reach(completed, cut))


class _Matches(NamedTuple):
    keys: Int[np.ndarray, " m"]  # first · d + second
    scores: Float[np.ndarray, " m"]

    @classmethod
    def none(cls) -> "_Matches":
        return cls(np.arange(0), np.zeros(0))

    @classmethod
    def best(cls, each: list["_Matches"], count: int) -> "_Matches":
        keys, scores = map(np.concatenate, zip(*each, strict=True))
        keys, at = np.unique(keys, return_index=True)
        best = largest(scores[at], count)
        return cls(keys[best], scores[at[best]])


class _Search:
    def __init__(self, scorer: Scorer, residual: np.ndarray) -> None:
        self.scorer, self.residual = scorer, residual
        features = scorer.problem.rows.features
        d, rows = len(features), largest(np.abs(residual), SCORE_ROWS)
        self.weights = (residual[rows] / np.linalg.norm(residual[rows])).astype(np.float32)
        self.values, self.signs = np.empty((d, len(rows)), np.int8), np.empty(d, np.uint64)
        for chunk, values in features.chunks():
            own = values[:, rows] / scorer.product_size[chunk, None]
            self.values[chunk] = (STEPS * own).round().clip(-127, 127)
            self.signs[chunk] = _packed(own > 0)
        self.pattern = _packed(residual[None, rows] < 0)[0]
        self.rows = min(len(rows), SIGN_ROWS)
        self.index_bits = np.uint64((d - 1).bit_length())
        self.bits = min(int(self.index_bits) + SPARE_BITS, self.rows // 2)
        self.index = np.arange(d, dtype=np.uint64)

    def rounds(self, numbers: np.ndarray, count: int) -> tuple[_Matches, int]:
        """Also returns how many were not skipped."""
        found, structure = [], self.scorer.problem.structure
        for number in numbers:
            stopping.check()
            if (matched := self._matched(np.random.default_rng(number))) is not None:
                first, second = np.sort(matched, axis=0)[:, structure.exists(*matched)]
                scores = self._scores(first, second)
                best = largest(scores, count)
                found.append(_Matches((first * len(self.signs) + second)[best], scores[best]))
        return _Matches.best([_Matches.none(), *found], count), len(found)

    def _matched(self, rng: np.random.Generator) -> Int[np.ndarray, "2 m"] | None:
        """The pairs whose signs on the chosen rows differ by the pattern, or by its opposite."""
        chosen = np.uint64(1) << rng.choice(self.rows, self.bits, replace=False).astype(np.uint64)
        mask = chosen.sum()
        pattern, one = self.pattern & mask, np.uint64(1)
        if pattern in (0, mask):  # it would match near copies
            return None
        # Flipping by the two patterns gives a column four forms, of which one has two given bits
        # clear. A pair shares that form, and needs an odd number of flips between the two.
        words, side = self.signs & mask, np.uint64(0)
        for flip in (pattern, pattern ^ mask):
            needs = (words >> np.uint64(int(flip).bit_length() - 1)) & one
            words ^= needs * flip
            side = side ^ needs
        shift = self.index_bits + one
        ordered = np.sort((words * _MIXER >> shift << shift) | side << self.index_bits | self.index)
        # Equal forms are now neighbours, with one side before the other.
        runs = ordered >> self.index_bits
        ends = np.append(np.flatnonzero(runs[1:] != runs[:-1]) + 1, len(runs))
        at = np.flatnonzero(runs[ends[:-1]] ^ runs[ends[:-1] - 1] == one)
        start, middle, end = np.append(0, ends)[at], ends[at], ends[at + 1]
        sizes = (middle - start) * (end - middle)
        if sizes.sum() > MOST_MATCHES * len(runs):
            return None
        cell = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        row, column = np.divmod(cell, (end - middle).repeat(sizes))
        places = np.array([start.repeat(sizes) + row, middle.repeat(sizes) + column])
        return (ordered[places] & (one << self.index_bits) - one).astype(int)

    def _scores(self, first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, " m"]:
        """Roughly |z|."""
        scores = np.empty(len(first), np.float32)
        for at in chunks(len(first), 32 * SCORE_ROWS):  # which stay in the processor's cache
            products = np.multiply(self.values[first[at]], self.values[second[at]], dtype=np.int16)
            scores[at] = products.astype(np.float32) @ self.weights
        return np.abs(scores) / STEPS**2

    def reach(self, rounds: int, cut: float) -> float:
        """Plants the products of random pairs of these very columns in the residual, and computes
        the chance that a round matches each one, and that its score then passes the `cut`."""
        problem, rng = self.scorer.problem, np.random.default_rng(0)
        first, second = _random_pairs(self.scorer, rng)
        one, other = problem.rows.features[first], problem.rows.features[second]
        sizes = self.scorer.product_size[first] * self.scorer.product_size[second]
        products, agree = one * other / sizes[:, None], (one > 0) == (other > 0)
        planted = (products - products.mean(1, keepdims=True)) * problem.observed.precision
        planted /= np.linalg.norm(planted, axis=1, keepdims=True).clip(min=TINY)
        noise = rng.choice(self.residual, planted.shape) / np.linalg.norm(self.residual)

        def is_enough(share: float) -> bool:
            residual = share**0.5 * planted + (1 - share) ** 0.5 * noise
            rows = np.argsort(-np.abs(residual), axis=1)[:, :SCORE_ROWS]
            weights, values, signs = (
                np.take_along_axis(each, rows, 1) for each in (residual, products, agree)
            )
            scores = np.abs((weights * values).sum(1)) / np.linalg.norm(weights, axis=1)
            agreeing = (signs == (weights >= 0))[:, : self.rows].sum(1)
            chance = comb(agreeing, self.bits) / comb(self.rows, self.bits)
            return np.mean((1 - (1 - chance) ** rounds) * (scores > cut)) >= POWER

        return float(np.append(SHARES, 1.0)[bisect_left(SHARES, True, key=is_enough)])


def _random_pairs(scorer: Scorer, rng: np.random.Generator) -> Int[np.ndarray, "2 p"]:
    structure = scorer.problem.structure
    sizes = np.bincount(structure.role)
    cells = (np.outer(sizes, sizes) * structure.pairs_with).ravel()
    roles = np.divmod(rng.choice(len(cells), PLANTED, p=cells / cells.sum()), len(sizes))
    by_role, starts = np.argsort(structure.role, kind="stable"), sizes.cumsum() - sizes
    pairs = np.array([by_role[starts[each] + rng.integers(sizes[each])] for each in roles])
    return pairs[:, structure.exists(*pairs) & (pairs[0] != pairs[1])]


def _packed(bits: np.ndarray) -> UInt64[np.ndarray, " k"]:
    """The first `SIGN_ROWS` of each row."""
    own = bits[:, :SIGN_ROWS]
    return own @ (np.uint64(1) << np.arange(own.shape[1], dtype=np.uint64))
