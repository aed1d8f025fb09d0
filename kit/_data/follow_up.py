"""Who is at risk together in a survival model: each row's time of entry, and its stratum."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from kit._data.table import Table, read_vector
from kit._data.values import read_levels, read_numbers, refuse_rows
from kit._errors import InputError, Option
from kit._model.families.base import Given, StrataNames
from kit._util.arrays import Array
from kit._util.names import listing, to_python

MAX_STRATA = 100
# On average. In smaller risk sets, an event's interval is not short, and effects are inflated.
LEAST_ROWS = 10


def read_entry(
    given: Any, table: Table, times: Float[np.ndarray, " n"], sides: np.ndarray | None
) -> Array:
    """NaN for a gap. A row that is censored as it enters was never at risk, and says nothing."""
    if given is None:
        return -np.inf
    entry, name = read_numbers(read_vector("entry", given, table), "entry"), Option("entry")
    remedy = "Measure it from the same origin as y, with 0 for a row seen from the start."
    is_wrong = (entry < 0) | np.isinf(entry)
    refuse_rows(is_wrong, entry, table.index, f"{name} must be a time from 0 up", remedy)
    is_late = (entry > times) | ((entry == times) & (True if sides is None else sides == 0))
    remedy = "Give both from the same origin, so that y is not the time since entry."
    remedy += " For an event on the day of entry, make the entry a little earlier."
    refuse_rows(is_late, entry, table.index, f"{name} must come before the time y", remedy)
    return entry


def read_strata(given: Any, table: Table) -> tuple[Array, StrataNames | None]:
    """Each row's code, with NaN for a gap, and what the codes stand for."""
    if given is None:
        return 0, None
    column = read_vector("strata", given, table)
    codes, names = read_levels(column, "strata")
    return codes, StrataNames("strata" if column.name is None else to_python(column.name), names)


def with_used_strata(given: Given) -> Given:
    """No value may be missing."""
    if given.strata is None:
        return given
    used, stratum = np.unique(given.stratum.astype(int), return_inverse=True)
    names, option = [given.strata.names[at] for at in used], Option("strata")
    if len(names) > min(MAX_STRATA, max(len(stratum) / LEAST_ROWS, 1)):
        raise InputError(
            f"{option} has {len(names):,} levels in {len(stratum):,} rows, and can have at most "
            f"{MAX_STRATA}, with {LEAST_ROWS} rows each on average. Merge them, or name the column "
            f"in {Option('random')}."
        )
    if len(empty := np.setdiff1d(stratum, stratum[given.censored == 0])):
        raise InputError(
            f"{option} has no event in {listing([names[at] for at in empty])}, so there is no "
            "baseline hazard to estimate. Merge such a level with another, or drop its rows, which "
            "say nothing about the effects."
        )
    return given._replace(stratum=stratum, strata=given.strata._replace(names=names))


def are_absorbed(columns: Float[np.ndarray, "k n"], stratum: Array) -> Bool[np.ndarray, " k"]:
    """Whether each is constant within the strata, whose baselines then take up its effect."""
    if not np.ndim(stratum):
        return np.full(len(columns), False)
    _, first, which = np.unique(stratum, return_index=True, return_inverse=True)
    return (columns == columns[:, first[which]]).all(1)


def known_strata(column: pd.Series, strata: StrataNames) -> Int[np.ndarray, " n"]:
    """The codes of new rows."""
    subject, code_of = f"column {strata.column!r}", {x: at for at, x in enumerate(strata.names)}
    found = read_levels(column, subject, known=strata.names)
    new = [each for each in found.levels if each not in code_of]
    if new or np.isnan(found.codes).any():
        raise InputError(
            f"{subject} has {f'the strata {listing(new)}' if new else 'gaps'}, and the fit has a "
            f"baseline hazard only for {listing(strata.names)}. Give each row one of those."
        )
    return found.recoded(code_of).astype(int)
