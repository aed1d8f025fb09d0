"""Each feature's best partner, found tile by tile, so that D² numbers are never stored.

Tiles in low precision shortlist cells: a feature, and a run of others among which its best partner
may be. Only those cells are computed again in float32. So types differ only in pairs near the cut.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from kit._model.features import Features
from kit._model.terms import Terms
from kit._search import tiles
from kit._search.scores import Scorer, largest
from kit._search.tiles import Operand, Seats, Tiling
from kit._util import stopping
from kit._util.arrays import chunks, padded
from kit._util.place import Place
from kit._util.threads import map_in_threads
from kit._util.workers import Workers

# Multiply-adds that NumPy has done before JAX is imported and has compiled.
MOST_HOST_PRODUCTS = 2e11
NEAR = 0.95  # of a feature's best score: rounding could hide that such a cell is the better
REMOTE_TASKS = 4  # at once for each process, since all wait for the slowest


class Cells(NamedTuple):
    panel: Int[np.ndarray, " c"]
    held: Int[np.ndarray, " c"]  # the feature's place in its panel
    start: Int[np.ndarray, " c"]  # of the streamed columns
    score: Float[np.ndarray, " c"]

    @classmethod
    def best(cls, parts: list["Cells"], count: int, near: float = NEAR) -> "Cells":
        """Best first, and only those that are `near` the best of their feature."""
        cells = cls(*map(np.concatenate, zip(NO_CELLS, *parts, strict=True)))
        _, feature = np.unique(cells.panel << 32 | cells.held, return_inverse=True)
        np.maximum.at(top := np.zeros(len(feature), np.float32), feature, cells.score)
        is_near = cells.score >= near * top[feature]
        return cells.take(largest(cells.score * is_near, count, above=0))

    def take(self, index: np.ndarray) -> "Cells":
        return Cells(*(each[index] for each in self))


NO_CELLS = Cells(np.arange(0), np.arange(0), np.arange(0), np.zeros(0, np.float32))


class ScanState(NamedTuple):
    tiling: Tiling
    done: int = 0  # tasks
    cells: Cells = NO_CELLS


class Keeper(Protocol):
    """Holds a scan's state from one process to the next."""

    is_keeping: bool

    def keeping(
        self, mark: np.ndarray, latest: Callable[[], ScanState]
    ) -> AbstractContextManager[ScanState | None]:
        """Gives the state of the scan that has this `mark`, if any. It keeps the `latest` however
        the block ends."""

    def keep_if_due(self, state: ScanState) -> None: ...


class _Panel(NamedTuple):
    """The pairs within a role, or those with the later roles that it pairs with."""

    held: Int[np.ndarray, " h"]
    streamed: Int[np.ndarray, " s"]
    block: Int[np.ndarray, " s"] | None  # of each, if the `held` are the first of the `streamed`

    @property
    def pair_count(self) -> int:
        if self.block is None:
            return len(self.held) * len(self.streamed)
        return _pairs_among(self.block) - _pairs_among(self.block[len(self.held) :])

    def seats(self, down: np.ndarray, across: np.ndarray) -> tuple[Seats, Seats] | None:
        """Of these places, which may run past the end. None if all their products are pairs."""
        if self.block is None:
            return None
        one, other = (
            Seats(at.astype(np.int32), self.block.take(at, mode="clip")) for at in (down, across)
        )
        overlaps = down[0] <= across.max() or np.isin(one.block, other.block).any()
        return (one, other) if overlaps else None


class _Task(NamedTuple):
    panel: int
    held: range
    streamed: range


class _Tiles(NamedTuple):
    """All that a worker needs."""

    features: Features
    size: Float[np.ndarray, " d"]
    residual: Float[np.ndarray, " n"]
    panels: list[_Panel]
    place: Place
    most_cells: int

    def tasks(self, tiling: Tiling) -> Iterator[_Task]:
        for number, panel in enumerate(self.panels):
            for held in _cut(range(len(panel.held)), tiling.held):
                first = 0 if panel.block is None else held.start - held.start % tiling.height
                for streamed in _cut(range(first, len(panel.streamed)), tiling.run):
                    yield _Task(number, held, streamed)

    def cells(self, task: _Task, tiling: Tiling) -> Cells:
        panel, place = self.panels[task.panel], self.place
        like = tiles.number_like(len(self.residual), place)

        def operand(side: Callable, values: np.ndarray, at: range, most: int) -> tuple:
            """Programs see few shapes."""
            further = 0 if place is Place.HOST else most - len(values)
            values = np.pad(values, ((0, further), (0, 0))) if further else values
            made = place.ready(place.run(side, values, like))
            return np.arange(at.start, at.stop + further), made

        width = min(tiling.width, 2 ** (len(panel.held) - 1).bit_length())
        held = [
            operand(tiles.as_held, self._weighted(panel.held[at.start : at.stop]), at, width)
            for at in _cut(task.held, width)
        ]
        found, best, cut = [], np.zeros(len(task.held), np.float32), 0.0
        for at in _cut(task.streamed, tiling.height):
            stopping.check()
            columns = self._unit_columns(panel.streamed[at.start : at.stop])
            down, streamed = operand(tiles.as_streamed, columns, at, tiling.height)
            maxima = [
                place.run(tiles.best_scores, streamed, values, panel.seats(down, across))
                for across, values in held
                if panel.block is None or across[0] < at.stop
            ]
            score = padded(np.concatenate(maxima)[: len(best)], len(best))
            np.maximum(best, score, out=best)
            own = np.flatnonzero(score > np.maximum(NEAR * best, cut))
            same = np.ones_like(own)
            found += [Cells(task.panel * same, task.held.start + own, at.start * same, score[own])]
            if sum(len(each.score) for each in found) > 4 * self.most_cells + len(best):
                found = [Cells.best(found, self.most_cells)]
                cut = found[0].score[-1] if len(found[0].score) == self.most_cells else cut
        return Cells.best(found, self.most_cells)

    def partners(self, cells: Cells, height: int) -> Cells:
        """Of cells with one panel and start. In the result, `start` is the best partner's place."""
        panel, start, found = self.panels[cells.panel[0]], cells.start[0], []
        streamed = Operand(self._unit_columns(panel.streamed[start : start + height]), None)
        down = start + np.arange(len(streamed.values))
        for chunk in chunks(len(cells.held), max(len(self.residual), 8 * height)):
            stopping.check()
            own = cells.take(np.arange(len(cells.held))[chunk])
            held = Operand(self._weighted(panel.held[own.held]).T, None)
            tile = tiles.scores(streamed, held, panel.seats(down, own.held))
            score = tile.max(0)  # and then a comparison is far quicker than `argmax` down a column
            found.append(own._replace(start=start + (tile == score).argmax(0), score=score))
        return Cells.best(found, len(cells.held))

    def _unit_columns(self, index: np.ndarray) -> Float[np.ndarray, "k n"]:
        columns = self.features.as_float32(index)
        columns /= self.size[index, None]
        return columns

    def _weighted(self, index: np.ndarray) -> Float[np.ndarray, "k n"]:
        columns = self._unit_columns(index)
        columns *= self.residual
        return columns


def scan_tiles(
    scorer: Scorer,
    residual: Float[np.ndarray, " n"],
    order: Int[np.ndarray, " d"],
    share: float,
    count: int,
    watch: Callable[[float], None],
    n_jobs: int | None,
    keeper: Keeper | None,
) -> tuple[Terms, float]:
    """The `count` best pairs, among about that `share` of them which the first features in `order`
    have. Also returns the exact share."""
    problem, structure, panels = scorer.problem, scorer.problem.structure, []
    of_role = [order[structure.role[order] == role] for role in range(len(structure.has_main))]
    for role, (own, pairs_with) in enumerate(zip(of_role, structure.allowed, strict=True)):
        if pairs_with[role]:
            held = own[: math.ceil(len(own) * (1 - (1 - share) ** 0.5))]
            panels.append(_Panel(held, own, structure.blocks.start[own].astype(np.int32)))
        # All at once, since in a list of pairs each column may have a role of its own.
        if later := [of_role[at] for at in np.flatnonzero(pairs_with) if at > role]:
            panels.append(_Panel(own[: math.ceil(len(own) * share)], np.concatenate(later), None))
    scanned = sum(each.pair_count for each in panels)
    place = Place.HOST if scanned * len(residual) <= MOST_HOST_PRODUCTS else Place.DEVICE
    size, weights = scorer.product_size.astype(np.float32), residual.astype(np.float32)
    shared = _Tiles(problem.rows.features, size, weights, panels, place, 2 * count + 64)

    state = _run(shared, watch, n_jobs, keeper)
    by_tile = np.lexsort((state.cells.start, state.cells.panel))
    cells = state.cells.take(by_tile)
    ends = np.flatnonzero(np.diff(cells.panel) | np.diff(cells.start)) + 1
    groups = [cells.take(at) for at in np.split(np.arange(len(by_tile)), ends) if len(at)]
    exact = map_in_threads(lambda own: shared.partners(own, state.tiling.height), groups, n_jobs)
    best, ends_of = Cells.best(exact, count, near=1.0), np.empty((2, count), int)
    ends_of = ends_of[:, : len(best.score)]
    for number in np.unique(best.panel):
        own, panel = best.panel == number, panels[number]
        ends_of[:, own] = panel.held[best.held[own]], panel.streamed[best.start[own]]
    pairs = Terms.products(*ends_of[:, structure.exists(*ends_of)])
    return pairs, min(scanned / structure.pair_count, 1.0)


def _run(
    shared: _Tiles, watch: Callable[[float], None], n_jobs: int | None, keeper: Keeper | None
) -> ScanState:
    """Tasks are merged in their order, so nothing depends on the workers or on where it stopped."""
    state = ScanState(Tiling.of(len(shared.residual), shared.place))
    workers = Workers(shared, n_jobs, is_brief=shared.place is Place.HOST)
    at_once = workers.count * (1 if workers.are_threads else REMOTE_TASKS)
    with keeper.keeping(_mark(shared), lambda: state) if keeper else nullcontext() as kept:
        state = kept or state
        tasks = list(shared.tasks(state.tiling))
        work = np.cumsum([len(each.held) * len(each.streamed) for each in tasks])
        while state.done < len(tasks):
            due = range(state.done, min(state.done + at_once, len(tasks)))
            results: dict[int, Cells] = {}
            workers.run(_Tiles.cells, {at: (tasks[at], state.tiling) for at in due}, results)
            for at in due:
                cells = Cells.best([state.cells, results[at]], shared.most_cells)
                state = state._replace(done=at + 1, cells=cells)
            if keeper is not None:
                keeper.keep_if_due(state)
            watch(float(work[state.done - 1] / work[-1]))
    return state


def _mark(shared: _Tiles) -> np.ndarray:
    """Numbers that differ between any two scans."""
    probe = np.random.default_rng(0).normal(size=(1, len(shared.residual)))
    of_columns = shared.features.project(probe)[0] / shared.size / len(shared.residual) ** 0.5
    sides = [side for each in shared.panels for side in (each.held, each.streamed)]
    layout = zlib.crc32(np.concatenate([[shared.most_cells], *sides], dtype="<i8").data)
    digits = list(layout.to_bytes(4))
    return np.concatenate([digits, shared.residual, of_columns]).astype(np.float32)


def _pairs_among(block: Int[np.ndarray, " k"]) -> int:
    """Of columns in different blocks."""
    return int(len(block) ** 2 - (np.bincount(block) ** 2).sum()) // 2


def _cut(whole: range, step: int) -> list[range]:
    return [whole[at : at + step] for at in range(0, len(whole), step)]
