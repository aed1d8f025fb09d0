"""Which columns correlate with which: among all the features, or among a few that are pooled."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._search.scores import Scorer, largest
from kit._util.arrays import TINY, chunks

OPPOSITES = 0.8  # the correlation from which two levels are each other's stand-ins
SCREENED_TOGETHER = 32  # columns; one pass over the others costs little more for so many
MOST_NEIGHBOURS, MOST_REMEMBERED = 512, 8_192  # of a hub, and hubs: 64 MB at most
ROUNDING = 1e-3  # more than float32 can move a correlation by
# Many rows are sketched by (this / the least correlation)² random sums. A sketch's correlation may
# be off by so many standard errors, which it is about once in a million.
SKETCH_Z, SKETCH_ERRORS = 8.0, 4.8


class Neighbours(NamedTuple):
    """Of one column, in the features' order. It is among them, if it is one of the features."""

    columns: Int[np.ndarray, " c"]
    correlations: Float[np.ndarray, " c"]  # with their signs

    def take(self, index: np.ndarray) -> "Neighbours":
        return Neighbours(self.columns[index], self.correlations[index])

    def nearest(self, count: int) -> "Neighbours":
        """The closest first."""
        return self.take(largest(np.abs(self.correlations), count))


def weighted_neighbours(
    scorer: Scorer, hubs: Int[np.ndarray, " h"], least: float
) -> list[Neighbours]:
    """The nearest features whose cosine with each hub, under the rows' precisions, is at `least`
    this. They are sought once, for all the chains and responses that share the scorer's memo."""
    features, lengths = scorer.problem.rows.features, np.sqrt(scorer.information)
    found: dict[int, Any] = {hub: scorer.neighbours.get((hub, least)) for hub in hubs.tolist()}
    if new := [hub for hub, near in found.items() if near is None]:
        if len(scorer.neighbours) > MOST_REMEMBERED:
            scorer.neighbours.clear()
        vectors = features[np.array(new)] * scorer.problem.observed.precision / lengths[new, None]
        screened = _search(features, lengths, vectors, least - ROUNDING, rough=True)
        for hub, vector, near in zip(new, vectors, screened, strict=True):
            near = _confirmed(features, lengths, vector, near, least)
            found[hub] = scorer.neighbours[hub, least] = near
    return [found[hub] for hub in hubs.tolist()]


def _confirmed(
    features: Features, lengths: np.ndarray, vector: np.ndarray, near: Neighbours, least: float
) -> Neighbours:
    """Without BLAS, whose last digits depend on which hubs it is given together. The draws would
    then depend on which chain or response had asked first."""
    sizes = np.abs(near.correlations)
    cut = sizes[largest(sizes, MOST_NEIGHBOURS)].min(initial=1) - 2 * ROUNDING
    columns = near.columns[sizes >= cut]
    cosines = np.empty(len(columns))
    for chunk in chunks(len(columns), 16 * len(vector)):
        cosines[chunk] = (features[columns[chunk]] * vector).sum(1) / lengths[columns[chunk]]
    best = np.sort(np.argsort(-np.abs(cosines), kind="stable")[:MOST_NEIGHBOURS])
    return Neighbours(columns, cosines).take(best[np.abs(cosines[best]) >= least])


def nearest_columns(
    among: Features, columns: Float[np.ndarray, "h n"], count: int
) -> Int[np.ndarray, "h count"]:
    """For each column, those that correlate most with it, the closest first."""
    sds = np.concatenate([np.zeros(0), *(each.std(1) for _, each in among.chunks())])
    lengths = (sds * np.sqrt(among.shape[1])).clip(min=TINY)
    found = _search(among, lengths, _unit(columns)[0], least=0.0, most=count)
    return np.array([each.nearest(count).columns for each in found], int)


def _search(
    features: Features,
    lengths: Float[np.ndarray, " d"],
    vectors: Float[np.ndarray, "h n"],
    least: float,
    most: int | None = None,
    rough: bool = False,
) -> list[Neighbours]:
    """One pass over the features, of which each chunk gives a vector at `most` so many."""
    found = [[Neighbours(np.arange(0), np.zeros(0))] for _ in vectors]
    for chunk in chunks(len(features), 8 * len(vectors)):  # small, since every chain does this
        correlations = features.project(vectors, chunk, rough) / lengths[chunk]
        for parts, own, sizes in zip(found, correlations, np.abs(correlations), strict=True):
            near = np.flatnonzero(sizes >= least) if most is None else np.sort(largest(sizes, most))
            parts.append(Neighbours(chunk.start + near, own[near]))
    return [Neighbours(*map(np.concatenate, zip(*parts, strict=True))) for parts in found]


class StandIns:
    """Among some features, numbered by their place in that list: which may be pooled with which."""

    def __init__(self, rows: DesignMatrix, features: Int[np.ndarray, " k"], least: float) -> None:
        self.columns = rows.features.of_columns(features)
        self.least = least - 1e-12  # so that 1 admits exact copies
        self._rough, self._error = _sketch(self.columns, least)
        self._screened: dict[int, Int[np.ndarray, " c"]] = {}
        self._found: dict[int, Neighbours] = {}

    def of(self, at: int) -> Neighbours:
        """Those that correlate enough with this one, but for other levels of its category."""
        if at not in self._found:
            if at not in self._screened:
                self._screen(at - at % SCREENED_TOGETHER)
            near = self._screened.pop(at)
            columns, (own,) = _unit(self.columns[near])[0], _unit(self.columns[[at]])[0]
            correlations = columns @ own
            is_close = np.abs(correlations) >= self.least
            is_close &= ~_are_other_levels(columns, own, correlations)
            self._found[at] = Neighbours(near, correlations).take(is_close)
        return self._found[at]

    def _screen(self, start: int) -> None:
        """A run of columns with all. Markers that stand in for each other lie side by side."""
        products = self._rough @ self._rough[start : start + SCREENED_TOGETHER].T
        may_be_close = (np.abs(products) >= self.least - self._error).T.copy()
        self._screened.update(enumerate(map(np.flatnonzero, may_be_close), start))


def _sketch(columns: Features, least: float) -> tuple[Float[np.ndarray, "k m"], float]:
    """Vectors whose products are the correlations, and to within how much. Random signs keep the
    angles between long columns (Achlioptas, 2003)."""
    k, n = columns.shape
    if least**2 * n <= 4 * SKETCH_Z**2:
        rough = np.empty((k, n), np.float32)
        for chunk, values in columns.chunks():
            rough[chunk] = _unit(values)[0]
        return rough, ROUNDING
    size = int((SKETCH_Z / least) ** 2)
    signs = 1.0 * np.random.default_rng(0).integers(2, size=(size, n), dtype=bool)
    signs -= signs.mean(1, keepdims=True)  # which centres the columns
    sums = columns.project(signs, rough=True)
    sums /= np.linalg.norm(sums, axis=0).clip(min=1e-30)
    return np.ascontiguousarray(sums.T, np.float32), SKETCH_ERRORS / size**0.5


def unit_columns(
    rows: DesignMatrix, features: Int[np.ndarray, " k"]
) -> tuple[Float[np.ndarray, "k n"], Float[np.ndarray, " k"]]:
    """Centred columns of length one, whose products are correlations, and their lengths before."""
    return _unit(rows.features[features])


def _unit(columns: Float[np.ndarray, "k n"]) -> tuple[np.ndarray, np.ndarray]:
    centred = columns - columns.mean(1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1)
    return centred / lengths[:, None].clip(min=TINY), lengths


def _are_other_levels(
    columns: Float[np.ndarray, "k n"], own: Float[np.ndarray, " n"], correlations: np.ndarray
) -> Bool[np.ndarray, " k"]:
    """Which of these centred columns are, with `own`, indicators that no row shares.

    They correlate negatively, but are no stand-ins: pooling would subtract their effects.
    """
    result = np.full(len(columns), False)
    if len(np.unique(own)) == 2:
        is_apart = (columns[:, own > 0] < 0).all(1) & (np.abs(correlations) < OPPOSITES)
        result[is_apart] = [len(np.unique(each)) == 2 for each in columns[is_apart]]
    return result
