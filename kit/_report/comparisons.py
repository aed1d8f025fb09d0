"""A finding as a few differences, which give a size to an effect that is no single number."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._plots.partial import Surface
from kit._plots.sides import Side
from kit._report.sentences import Step, plain

MOST_ROWS = 12
QUANTILES = (0.05, 0.35, 0.65, 0.95)  # between which a curve is described


class Change(NamedTuple):
    before: float
    after: float
    words: str


class Comparisons(NamedTuple):
    """Changes of the first side, with the others held at each of their levels."""

    words: list[str]
    weights: Float[np.ndarray, "rows pooled"]

    @classmethod
    def of(cls, surface: Surface, is_number: bool) -> "Comparisons":
        """None if a sentence says it all, or if they would be too many to read."""
        first, *others = surface.sides
        held = [list(zip(*side.levels()[:2], strict=True)) for side in others]
        changes = _changes(surface, is_number)
        if (is_number and not others) or len(changes) * math.prod(map(len, held)) > MOST_ROWS:
            return cls([], np.empty((0, len(surface.pooled))))
        words, weights = [], []
        for levels, change in itertools.product(itertools.product(*held), changes):
            values = [np.array(change[:2]), *(np.full(2, value) for value, _ in levels)]
            # Rows that do not exist would be compared by the prior alone.
            is_near = np.full(len(first.values), True)
            for side, (value, _) in zip(others, levels, strict=True):
                own, _, nearest = side.levels()
                is_near &= own[nearest] == value
            seen = np.unique(first.values[is_near])
            if len(seen) > 1 and (first.level_names is None or np.isin(change[:2], seen).all()):
                pairs = zip(others, levels, strict=True)
                where = " and ".join(f"{side.name} is {label}" for side, (_, label) in pairs)
                words.append(change.words + (f", where {where}" if where else ""))
                weights.append(np.diff(surface.columns(values), axis=0)[0])
        return cls(words, np.reshape(weights, (len(words), len(surface.pooled))))


def _changes(surface: Surface, is_number: bool) -> list[Change]:
    side = surface.sides[0]
    if (names := side.level_names) is not None:
        common = int(np.bincount(side.values.astype(int)).argmax()) if names[2:] else 0
        return [
            Change(common, at, f"{side.name} being {name} rather than {names[common]}")
            for at, name in enumerate(names)
            if at != common
        ]
    if is_number:
        step, middle = Step.of(surface.fit, side.groups[0][0]), side.values.mean()
        return [Change(middle - step.size / 2, middle + step.size / 2, step.words)]
    return [
        Change(low, high, f"{side.name} going from {plain(low)} to {plain(high)}")
        for low, high in itertools.pairwise(_stops(side, is_alone=len(surface.sides) == 1))
    ]


def _stops(side: Side, is_alone: bool) -> np.ndarray:
    """Round values that span most of the rows."""
    shares = QUANTILES if is_alone else (QUANTILES[0], QUANTILES[-1])
    values = np.quantile(side.values, shares, method="nearest")
    if not np.ptp(values):
        values = np.array([side.values.min(), side.values.max()])
    return np.unique(values.round(1 - math.floor(math.log10(np.ptp(values)))))
