"""The response that a prediction is compared with: that of the training rows, or of new ones."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from kit._data.censoring import read_censored, read_times
from kit._data.follow_up import known_strata, read_entry
from kit._data.response import Response, read_events, read_trials
from kit._data.table import Table, read_table, read_vector
from kit._data.values import decode, distinct_values, level_name, read_numbers
from kit._errors import InputError, Option
from kit._model.families.ordinal import Grades
from kit._model.families.survival import EventTimes
from kit._util.arrays import Array
from kit._util.names import listing


class Observed(NamedTuple):
    values: Float[np.ndarray, " n"]  # in the user's units, for one trial
    censored: Float[np.ndarray, " n"]  # −1 if the true value is lower, 1 if it is higher, else 0
    entry: Array = -np.inf  # as in `Given`; one number stands for all rows
    stratum: Array = 0
    powers: Array = 1.0

    @classmethod
    def of_training(cls, y: Response) -> "Observed":
        """A y that cannot pass its limits is a real value there, and so is not censored."""
        values, outcome = y.values, y.outcome
        powers = 1.0 if y.powers is None else y.powers
        if outcome is None or y.limits is not None:
            return cls(values, np.zeros(len(values)), powers=powers)
        sides = np.broadcast_to(outcome.censored, values.shape)
        return cls(values / outcome.trials, sides, outcome.entry, outcome.stratum, powers)

    @classmethod
    def of_new(cls, fitted: Response, X: Any, y: Any, trials: Any, censored: Any) -> "Observed":
        """With NaN for a gap."""
        table, name, family = read_table(X), fitted.name, fitted.family
        if y is None and name not in table.position_of:
            raise InputError(
                f"X has no column {name!r}. Pass y, the observed response of its rows."
            )
        if trials is None and has_trials(fitted):
            raise InputError("the fit has trials, so new counts need them too.", Option("trials"))
        censored = censored if fitted.limits is None else None
        if censored is None and cls.of_training(fitted).censored.any():
            raise InputError(
                "the fit has censored rows, so say which of the new ones are.", Option("censored")
            )
        if censored is not None and "censored" not in family.arguments:
            raise InputError(
                f"censored was given, but the fit has {Option('family', family.name)}. Leave it "
                "out."
            )
        values = _values(fitted, read_vector("y", name if y is None else y, table))
        if trials is not None:
            values = values / read_trials(trials, table)
        sides = read_censored(censored, table, family, values, "y")
        found = cls(values, np.zeros(len(values)) if sides is None else sides)
        found = found._replace(**_follow_up(fitted, table, found))
        if not found.is_known.any():
            raise InputError(
                "y has no value to compare a prediction with. Pass rows that have one."
            )
        return found

    @property
    def is_known(self) -> Bool[np.ndarray, " n"]:
        return np.isfinite(self.values + self.censored) & ~np.isnan(self.entry)

    def take(self, rows: np.ndarray) -> "Observed":
        return Observed(*(each[rows] if np.ndim(each) else each for each in self))


def _follow_up(fitted: Response, table: Table, found: Observed) -> dict[str, Array]:
    """From the columns that the fit read. New rows without times of entry are seen from time 0."""
    levels, read = fitted.outcome and fitted.outcome.levels, {}
    if fitted.entry_column in table.position_of:
        read["entry"] = read_entry(fitted.entry_column, table, found.values, found.censored)
    if isinstance(levels, EventTimes) and levels.strata is not None:
        labels = levels.strata.labels
        read["stratum"] = known_strata(read_vector("strata", labels.column, table), labels)
    return read


def has_trials(y: Response) -> bool:
    return "trials" in y.family.arguments and y.event is None


def are_numbers(grades: Grades) -> bool:
    """Whether each is its own value. Otherwise they count from 1."""
    return grades.names == tuple(map(level_name, grades.values))


def _values(y: Response, column: pd.Series) -> Float[np.ndarray, " n"]:
    levels = y.outcome and y.outcome.levels
    if isinstance(levels, Grades):
        return _grade_values(column, levels)
    if isinstance(levels, EventTimes):
        return read_times(column, "y")
    if y.event is not None:
        return read_events(column, "y", y.event)[0]
    return read_numbers(column, "y")


def _grade_values(column: pd.Series, grades: Grades) -> Float[np.ndarray, " n"]:
    """On the scale of the fit's expected grade."""
    if are_numbers(grades):  # so a new number has its place too
        return read_numbers(column, "y")
    codes, distinct = distinct_values(column, "y")
    value_of = dict(zip(grades.names, grades.values, strict=True))
    if unknown := [each for each in distinct if level_name(each) not in value_of]:
        raise InputError(
            f"y has {listing(unknown)}, but the fit's grades are {listing(list(grades.names))}. "
            "Give each row one of those."
        )
    return decode(codes, [value_of[level_name(each)] for each in distinct])
