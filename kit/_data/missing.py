"""Finding the values that are missing or infinite."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from kit._data.columns import Columns
from kit._data.names import Label, listing, pluralise, to_python
from kit._data.table import Table


class Missing(NamedTuple):
    rows: Bool[np.ndarray, " n"]  # which rows have any
    total: int
    places: str  # the columns and arguments that have any, for messages

    def describe(self, table: Table) -> str:
        return (
            f"found {pluralise(self.total, 'missing or infinite value')} ({table.gaps}) in "
            f"{self.places}; the first is in row "
            f"{to_python(table.index[int(self.rows.argmax())])!r}."
        )


def find_missing(
    columns: Columns, vectors: dict[str, np.ndarray], among: Bool[np.ndarray, " n"] | None = None
) -> Missing:
    """The gaps in some columns, and in vectors keyed by what messages call them, in some rows."""
    rows, counts = np.zeros(columns.table.shape[0], bool), np.zeros(len(columns), int)
    among = np.ones(len(rows), bool) if among is None else among
    for run, block in columns.blocks(among):
        present = np.isfinite(block)
        if not present.all():
            rows[among] |= ~present.all(axis=0)
            counts[run] = (~present).sum(axis=1)
    count, labels = int(counts.sum()), columns.take(counts > 0).labels
    places = [f"column{'s' * (len(labels) > 1)} {listing(labels)}"] if labels else []
    for subject, values in vectors.items():
        absent = ~np.isfinite(values) & among
        if absent.any():
            rows |= absent
            count += int(absent.sum())
            places.append(subject)
    return Missing(rows, count, " and ".join(places))


def count_missing(columns: Columns, rows: Bool[np.ndarray, " n"]) -> dict[Label, int]:
    """In these rows, for each column that has any."""
    counts = np.zeros(len(columns), int)
    for run, block in columns.blocks(rows):
        counts[run] = (~np.isfinite(block)).sum(axis=1)
    return dict(zip(columns.take(counts > 0).labels, counts[counts > 0].tolist(), strict=True))
