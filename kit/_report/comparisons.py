"""A finding as a few differences, which give a size to an effect that is no single number."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._plots.surface import Surface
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
        held, changes = [side.levels() for side in others], _changes(surface, is_number)
        cells = list(itertools.product(*(range(len(labels)) for _, labels, _ in held)))
        if (is_number and not others) or len(changes) * len(cells) > MOST_ROWS:
            cells = []
        words, weights = [], []
        for cell, (before, after, change) in itertools.product(cells, changes):
            values, where = [np.array([before, after])], []
            is_near = np.full(len(first.values), True)
            for side, (levels, labels, nearest), at in zip(others, held, cell, strict=True):
                values.append(np.full(2, levels[at]))
                where.append(f"{side.name} is {labels[at]}")
                is_near &= nearest == at
            # Rows that do not exist would be compared by the prior alone.
            seen = np.unique(first.values[is_near])
            if len(seen) > 1 and (first.level_names is None or np.isin(values[0], seen).all()):
                words.append(f"{change}, where {' and '.join(where)}" if where else change)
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
        step, middle = Step.of(surface.analysis, side.lead), side.values.mean()
        return [Change(middle - step.size / 2, middle + step.size / 2, step.words)]
    # Round values that span most of the rows.
    shares = (QUANTILES[0], QUANTILES[-1]) if surface.sides[1:] else QUANTILES
    stops = np.quantile(side.values, shares, method="nearest")
    if not np.ptp(stops):
        stops = np.array([side.values.min(), side.values.max()])
    stops = np.unique(stops.round(1 - math.floor(math.log10(np.ptp(stops)))))
    return [
        Change(low, high, f"{side.name} going from {plain(low)} to {plain(high)}")
        for low, high in itertools.pairwise(stops)
    ]
