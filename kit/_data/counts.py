"""Reading binary labels, counts and trials."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._data.names import is_label, listing, pluralise, to_python
from kit._data.table import Table, read_vector
from kit._data.values import decode, distinct_values, read_numbers
from kit._errors import InputError
from kit._model.families.base import Family

Event = str | float | bool


def read_events(
    column: pd.Series, subject: str, event: Any
) -> tuple[Float[np.ndarray, " n"], Event]:
    """1 where the label is the event, 0 where it is the other, and NaN for a gap; and the event."""
    codes, labels = distinct_values(column.replace([np.inf, -np.inf], np.nan), subject)
    labels, event = [to_python(label) for label in labels], to_python(event)
    if len(labels) > 2:
        remedy = "Merge them into two, or drop the rows of the others."
        if not any(isinstance(label, str) for label in labels):
            remedy = (
                "For successes out of several, pass their counts as y, with trials=. For other "
                'counts use family="negative_binomial", and for measurements family="gaussian".'
            )
        raise InputError(
            f'family="binomial" needs two classes, but {subject} has {len(labels):,} different '
            f"values: {listing(labels)}. {remedy}"
        )
    if event is None:
        if not set(labels) <= {0, 1}:
            raise InputError(
                f"{subject} has the labels {listing(labels)}. Say which of them is the event, as "
                f"in event={labels[-1]!r}."
            )
        event = True if any(label is True for label in labels) else 1
    elif not isinstance(event, Event | int) or (len(labels) == 2 and event not in labels):
        raise InputError(
            f"event={event!r:.60} is not a label of {subject}. Give one of {listing(labels)}."
        )
    return decode(codes, [label == event for label in labels]), event


def read_counts(column: pd.Series, subject: str, family: type[Family]) -> Float[np.ndarray, " n"]:
    values, remedy = read_numbers(column, subject), family.advice.for_fractions
    _check_whole(values, 0, column.index, f'for family="{family.name}", {subject}', remedy)
    return values


def read_trials(trials: Any, table: Table) -> Float[np.ndarray, " n"] | None:
    """A column's name, a value for each row, or one number for all."""
    if trials is None:
        return None
    if is_label(trials) and not names_column(trials, table):
        trials = np.full(table.shape[0], trials)
    values = read_numbers(read_vector("trials", trials, table), "trials")
    _check_whole(values, 1, table.index, "trials", "Drop any row without trials.")
    return values


def names_column(trials: Any, table: Table) -> bool:
    return is_label(trials) and (isinstance(trials, str) or trials in table.position_of)


def check_successes(values: np.ndarray, trials: np.ndarray, index: pd.Index, subject: str) -> None:
    if (bad := np.flatnonzero(np.isfinite(values) & (values > trials))).size:
        raise InputError(
            f"{subject} is more than trials in {pluralise(bad.size, 'row')} (row "
            f"{to_python(index[bad[0]])!r} has {values[bad[0]]:g} of {trials[bad[0]]:g}). "
            "Pass the successes as y, and the successes plus the failures as trials."
        )


def _check_whole(
    values: np.ndarray, least: int, index: pd.Index, subject: str, remedy: str
) -> None:
    bad = np.flatnonzero(np.isfinite(values) & ((values < least) | (values != values.round())))
    if bad.size:
        raise InputError(
            f"{subject} must hold whole numbers from {least} up, but in "
            f"{pluralise(bad.size, 'row')} it does not ("
            f"{listing(pd.unique(values[bad]).tolist())}; the first is in row "
            f"{to_python(index[bad[0]])!r}). {remedy}"
        )
