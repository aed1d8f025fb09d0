"""Marginal means and their differences, in words and in small tables."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._report.margins import Cell, Comparison, Margin
from kit._results.marginal import estimates
from kit._results.observed import Observed
from kit._results.response_scale import ResponseScale
from kit._results.summary import rounded
from kit._results.tables import EFFECT_LEVEL
from kit._util.arrays import TINY

MOST_CELLS, MOST_COMPARISONS, MOST_SAID = 24, 12, 4
MOST_SETTINGS = 3  # of a number; any more comparisons are of several steps
PICKED = " They were picked as the clearest of several, which that interval does not allow for."
Draws = Float[np.ndarray, " samples"]


class Size(NamedTuple):
    """An effect, for the table of findings."""

    value: str = ""
    of: str = ""


class Table(NamedTuple):
    labels: list[str]  # the titles of the columns that hold words
    numbers: list[str]  # and of the others
    rows: list[list[str]]
    note: str = ""


class Statement(NamedTuple):
    margin: Margin
    scale: ResponseScale

    @property
    def sentences(self) -> str:
        """Its means, and then its clearest comparison or the two that differ most."""
        cells, means = self.margin.cells, self.margin.draws.mean(0)
        if len(cells) <= MOST_SAID and len(self.margin.sides) == 1:
            *others, last = (self._mean_where(at, "it") for at in range(1, len(cells)))
            said = ", ".join([f"is {self._mean_where(0)}", *others, f"and {last}"])
        else:
            high, low = (self._mean_where(int(at)) for at in (means.argmax(), means.argmin()))
            said = f"ranges from {high}, down to {low}"
        return f"The {self.scale.words} {said}. {self._contrast}".rstrip()

    @property
    def size(self) -> Size:
        if not (own := self._clearest):
            return Size()
        changes, first = list(map(self.margin.change, own)), self._step(own[0])
        if not own[1:]:
            return Size(self._with_interval(changes[0], ""), first)
        values = (
            f"{', '.join(self.margin.cells[at].labels[1:])}: {self._difference(change)}{self._unit}"
            for change, (_, at) in zip(changes, own, strict=True)
        )
        others = " and ".join(side.name for side in self.margin.sides[1:])
        return Size("; ".join(values), f"{first}, by {others}")

    @property
    def tables(self) -> list[Table]:
        margin = self.margin
        has_cells = (
            all(side.is_discrete for side in margin.sides) and len(margin.cells) <= MOST_CELLS
        )
        return [self._means()] * has_cells + [self._comparisons()] * (len(margin.comparisons) > 1)

    @property
    def _clearest(self) -> list[Comparison]:
        """Of one side, the largest change. Of several, one step of the first side at the two
        settings of the others between which it differs most surely, or at a number's ends."""
        margin, cells = self.margin, self.margin.cells
        if len(margin.sides) == 1:
            means = margin.draws.mean(0)
            return [Comparison(*sorted(means.argsort()[[0, -1]].tolist()))]
        by_step: dict[tuple, list[Comparison]] = {}
        for each in margin.comparisons:
            by_step.setdefault(tuple(cells[at].values[0] for at in each), []).append(each)

        def evidence(two: tuple[Comparison, ...]) -> float:
            gap = margin.change(two[0]) - margin.change(two[1])
            return abs(gap.mean()) / (gap.std() + TINY)

        if not self._is_picked:
            by_step = {step: own[:: max(len(own) - 1, 1)] for step, own in by_step.items()}
        twos = (two for own in by_step.values() for two in itertools.combinations(own, 2))
        return list(max(twos, key=evidence, default=()))

    @property
    def _is_picked(self) -> bool:
        """Whether the data decide which two of the other sides' settings are compared."""
        _, *others = self.margin.sides
        return bool(others[1:]) or (others[0].is_discrete and len(others[0].levels()[0]) > 2)

    @property
    def _contrast(self) -> str:
        if not (own := self._clearest):
            return ""
        changes, step = list(map(self.margin.change, own)), self._step(own[0])
        if not own[1:]:
            said = f"With {step}, the change is {self._with_interval(changes[0])}."
            return said + PICKED * (self.margin.sides[0].is_discrete and len(self.margin.cells) > 2)
        one, other = (
            f"{self._difference(change)}{self._unit} where {self._where(self.margin.cells[at], 1)}"
            for change, (_, at) in zip(changes, own, strict=True)
        )
        gap = changes[0] - changes[1]
        gap = self._with_interval(gap * np.sign(gap.mean())).removeprefix("+")
        said = f"With {step}, the change is {one}, and {other}. Those differ by {gap}."
        return said + PICKED * (self._is_picked or len(self.margin.comparisons) > MOST_SETTINGS)

    def _means(self) -> Table:
        margin, observed, rows = self.margin, Observed.of_training(self.scale.y), []
        is_seen = self.scale.horizon is None and not observed.censored.any()
        for cell, draws in zip(margin.cells, margin.draws.T, strict=True):
            mean, lower, upper = (self._level(x, draws) for x in estimates(draws, EFFECT_LEVEL))
            own = np.average(observed.values[cell.rows], weights=self.scale.weights[cell.rows])
            seen = [self._level(own, draws)] * is_seen
            rows.append([*cell.labels, f"{len(cell.rows):,}", *seen, mean, f"{lower} to {upper}"])
        numbers = ["Rows", *["Observed"] * is_seen, "Adjusted", "99% interval"]
        return Table([side.name for side in margin.sides], numbers, rows)

    def _comparisons(self) -> Table:
        margin, rows = self.margin, []
        every = margin.comparisons
        sizes = np.array([abs(margin.change(each).mean()) for each in every])
        for each in (every[at] for at in np.sort(np.argsort(-sizes)[:MOST_COMPARISONS])):
            before, after, draws = *(margin.cells[at].labels for at in each), margin.change(each)
            interval = self._interval(draws)
            rows.append(
                [f"{before[0]} → {after[0]}", *after[1:], self._difference(draws), interval]
            )
        names = [side.name for side in margin.sides]
        change = "Change, in points" if self.scale.is_probability else "Change"
        note = f"These are the {len(rows)} largest of {len(every):,}." * (len(rows) < len(every))
        return Table(names, [change, "99% interval"], rows, note)

    def _step(self, comparison: Comparison) -> str:
        before, after = (self.margin.cells[at].labels[0] for at in comparison)
        return f"{self.margin.sides[0].name} going from {before} to {after}"

    def _where(self, cell: Cell, start: int = 0) -> str:
        each = list(zip(self.margin.sides, cell.labels, strict=True))[start:]
        return " and ".join(f"{side.name} is {label}" for side, label in each)

    def _mean_where(self, at: int, pronoun: str = "") -> str:
        draws, cell = self.margin.draws[:, at], self.margin.cells[at]
        where = f"{pronoun} is {cell.labels[0]}" if pronoun else self._where(cell)
        return f"{self._level(draws.mean(), draws)} where {where}"

    @property
    def _unit(self) -> str:
        return " points" * self.scale.is_probability

    def _number(self, value: float, draws: Draws) -> str:
        """To the first digit of its sd. It has none if no draw has an effect."""
        value, sd = np.array([value, draws.std()]) * (100 if self.scale.is_probability else 1)
        text = rounded(value, 10 * sd) if sd else f"{value:z.4g}"
        return text.replace("-", "−")

    def _level(self, value: float, draws: Draws) -> str:
        return self._number(value, draws) + "%" * self.scale.is_probability

    def _difference(self, draws: Draws) -> str:
        return "+" * bool(draws.mean() > 0) + self._number(draws.mean(), draws)

    def _interval(self, draws: Draws) -> str:
        return " to ".join(self._number(x, draws) for x in estimates(draws, EFFECT_LEVEL)[1:])

    def _with_interval(self, draws: Draws, name: str = "99% interval ") -> str:
        return f"{self._difference(draws)}{self._unit} ({name}{self._interval(draws)})"
