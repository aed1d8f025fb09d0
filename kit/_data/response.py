"""A continuous response, with its weights and its offset."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from kit._data.names import Label, counted, plain
from kit._data.scaling import ROUNDING, summarise
from kit._data.table import Table, read_vector
from kit._data.values import read_numbers
from kit._errors import InputError
from kit._model.terms import Observed


class Scaled(NamedTuple):
    observed: Observed
    center: float
    spread: float
    weight_scale: float


@dataclass(frozen=True)
class Response:
    """In the user's units, with NaN for a missing value."""

    name: Label | None
    values: Float[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"] | None
    offset: Float[np.ndarray, " n"] | None

    @classmethod
    def read(cls, table: Table, y: Any, precision_weights: Any, offset: Any) -> "Response":
        column = read_vector("y", y, table)
        name: Any = column.name
        values = read_numbers(column, _subject(name))
        return cls(
            name, values, _read_weights(precision_weights, table), read_offset(offset, table)
        )

    @property
    def subject(self) -> str:
        """What messages call the response."""
        return _subject(self.name)

    @property
    def vectors(self) -> dict[str, np.ndarray]:
        """Everything that a row needs a value of."""
        named = {
            self.subject: self.values,
            "precision_weights": self.weights,
            "offset": self.offset,
        }
        return {subject: values for subject, values in named.items() if values is not None}

    def take(self, rows: Bool[np.ndarray, " n"]) -> "Response":
        weights, offset = (None if v is None else v[rows] for v in (self.weights, self.offset))
        return Response(self.name, self.values[rows], weights, offset)

    def scale(self, standardize: bool) -> Scaled:
        """What the likelihood sees. No value may be missing."""
        net = self.values if self.offset is None else self.values - self.offset
        summary = summarise(np.stack([self.values, net]))
        if summary.constant[0]:
            raise InputError(
                f"{self.subject} is constant ({self.values[0]:g} in every row used), so there is "
                "nothing to explain. Check that it is the right column."
            )
        if summary.constant[1] or np.ptp(net) <= ROUNDING * np.abs(self.values).max():
            raise InputError(
                f"{self.subject} minus the offset is constant, so there is nothing to explain. "
                "Check the offset."
            )
        center, spread = (summary.mean[1], summary.spread[1]) if standardize else (0.0, 1.0)
        weights = np.ones(len(net)) if self.weights is None else self.weights
        observed = Observed((net - center) / spread, weights / weights.mean())
        return Scaled(observed, float(center), float(spread), float(weights.mean()))


def read_offset(offset: Any, table: Table) -> np.ndarray | None:
    return None if offset is None else read_numbers(read_vector("offset", offset, table), "offset")


def _read_weights(given: Any, table: Table) -> np.ndarray | None:
    if given is None:
        return None
    weights = read_numbers(read_vector("precision_weights", given, table), "precision_weights")
    bad = np.flatnonzero((weights <= 0) | np.isinf(weights))
    if bad.size:
        raise InputError(
            f"precision_weights must be positive and finite, but in {counted(bad.size, 'row')} "
            f"they are not (row {plain(table.index[bad[0]])!r} has {weights[bad[0]]:g}). "
            "To give a row no weight, drop it."
        )
    return weights


def _subject(name: Label | None) -> str:
    return "y" if name in (None, "y") else f"y ({name!r})"
