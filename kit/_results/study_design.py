"""What the summary says of how the rows were sampled and followed."""

import numpy as np

from kit._data.response import Response
from kit._model.families.survival import EventTimes
from kit._util.names import listing


def design_notes(y: Response) -> list[str]:
    notes, outcome = [], y.outcome
    if y.powers is not None:
        rows, size = len(y.powers), round(y.powers.sum())
        counted = f", and the {rows:,} rows count as {size:,}" * (size != rows)
        notes.append(
            f"Sampling weights: they vary {y.powers.max() / y.powers.min():,.1f}-fold{counted}. "
            "Intervals have the sandwich variance, a large-sample approximation"
        )
    if outcome is not None and isinstance(times := outcome.levels, EventTimes):
        if np.ndim(outcome.entry):
            notes.append(f"Late entry: {np.sum(outcome.entry > 0):,} of {len(y.values):,} rows")
        if times.strata is not None:
            column, names = times.strata.labels
            notes.append(f"Strata of {column!r}, each with its own baseline: {listing(names)}")
    return notes
