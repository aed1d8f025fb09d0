"""Finding the values that are missing or infinite."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from kit._data.columns import Columns
from kit._data.names import Label, listing, pluralise, to_python


class Missing(NamedTuple):
    rows: Bool[np.ndarray, " n"]  # which rows have any
    total: int
    places: str  # the columns and arguments that have any, for messages

    def describe(self, index: pd.Index) -> str:
        return (
            f"found {pluralise(self.total, 'missing or infinite value')} (NaN, inf or blank "
            f"text) in {self.places}; the first is in row "
            f"{to_python(index[int(self.rows.argmax())])!r}."
        )


def find_missing(columns: Columns, vectors: dict[str, np.ndarray]) -> Missing:
    """The gaps in some columns, and in vectors keyed by what messages call them."""
    rows, counts = np.zeros(columns.table.shape[0], bool), np.zeros(len(columns), int)
    for run, block in columns.blocks():
        present = np.isfinite(block)
        if not present.all():
            rows |= ~present.all(axis=0)
            counts[run] = (~present).sum(axis=1)
    count, labels = int(counts.sum()), columns.take(counts > 0).labels
    places = [f"column{'s' * (len(labels) > 1)} {listing(labels)}"] if labels else []
    for subject, values in vectors.items():
        absent = ~np.isfinite(values)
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
