"""The response, with its weights, trials, offset and censoring."""

import math
import numbers
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from kit._data.censoring import (
    at_limits,
    check_limits_given,
    check_uncensored,
    read_censored,
    read_measurements,
    read_times,
)
from kit._data.dropped import Dropped
from kit._data.follow_up import read_entry, read_strata, with_used_strata
from kit._data.noise import NoiseModel
from kit._data.sampling import powers_of, read_sampling_weights
from kit._data.table import Table, read_vector
from kit._data.values import (
    decode,
    distinct_values,
    every_problem,
    has_text,
    is_blank,
    level_name,
    read_numbers,
    refuse_rows,
)
from kit._errors import InputError, Option, by_door
from kit._model.families import FAMILIES, family_named
from kit._model.families.base import Family, Given, Outcome
from kit._model.families.continuous import Gaussian
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import Survival
from kit._model.problem import GaussianData
from kit._options import ABOUT, Options, Takes
from kit._util.moments import ROUNDING, summarise
from kit._util.names import Label, is_label, listing, pluralise, to_python, warn

MAX_OFFSET_RANGE = 23.0  # on a log scale: rates or odds that differ by a factor of 10¹⁰
MAX_GRADES = 101  # a score from 0 to 100
Event = str | float | bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Response:
    """At the rows used."""

    name: Label
    observed: GaussianData  # unless y is Gaussian, the working data of the intercept alone
    outcome: Outcome | None  # unless y is Gaussian
    center: float
    spread: float
    weight_scale: float  # the user's weights are this times the model's precisions
    offset: Float[np.ndarray, " n"] | None  # on the link's scale
    event: Event | None
    non_event: str | None  # the other label of a binary y; older files did not keep it
    noise: NoiseModel | None = None  # whose precisions are among the weights
    limits: Float[np.ndarray, " 2"] | None = None  # y is recorded as these where it would pass them
    powers: Float[np.ndarray, " n"] | None = None  # sampling weights, summing to the effective size
    entry_column: Label | None = None  # if the times of entry were given by name
    dropped: Dropped | None = None  # if any of the input's rows are; older files did not keep it

    @property
    def family(self) -> type[Family]:
        return Gaussian if self.outcome is None else self.outcome.family

    @property
    def values(self) -> Float[np.ndarray, " n"]:
        """In the user's units; 1 for the event."""
        values = self.observed.response if self.outcome is None else self.outcome.values
        return self.link(values) if self.family.has_sigma else values

    def link(self, standardised: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        values = standardised * self.spread + self.center
        return values if self.offset is None else values + self.offset


class Readings(NamedTuple):
    """A response before it is scaled: in the user's units, with NaN for a gap."""

    options: Options
    name: Label
    given: Given
    is_matched: Bool[np.ndarray, " rows"]  # whether y has an entry for each row of X, be it a gap
    event: Event | None
    non_event: str | None
    effective_size: float | None = None  # under sampling weights, once a first fit has shown it

    @property
    def subject(self) -> str:
        return _subject(self.name)

    @property
    def vectors(self) -> dict[str, np.ndarray]:
        """Everything that a row needs a value of, by what messages call it."""
        optional = {
            "sampling_weights": self.given.powers,
            "entry": self.given.entry,
            "strata": self.given.stratum,
        }
        return {
            self.subject: self.given.values,
            "precision_weights": self.given.weights,
            "offset": self.given.offset,
            "trials": self.given.trials,
            "censored": self.given.censored,
        } | {name: each for name, each in optional.items() if isinstance(each, np.ndarray)}

    def take(self, rows: Bool[np.ndarray, " rows"]) -> "Readings":
        fields = self.given._asdict().items()
        by_row: Any = {name: each[rows] for name, each in fields if isinstance(each, np.ndarray)}
        return self._replace(given=self.given._replace(**by_row), is_matched=self.is_matched[rows])

    def with_weights(self, weights: Float[np.ndarray, " n"]) -> "Readings":
        return self._replace(given=self.given._replace(weights=self.given.weights * weights))

    def scaled(self, noise: NoiseModel | None = None) -> Response:
        """No value may be missing."""
        options, given, limits = self.options, self.given, None
        if options.limited_ends:
            limits, sides = at_limits(given.values, options.limited_ends)
            given = given._replace(censored=sides)
        family = family_named(options.family, bool(given.censored.any()))
        check_uncensored(given.censored, family, self.subject)
        self._check_variation(family)
        if family is Ordinal and given.grades is None:  # the whole numbers that occur
            grades = {each: level_name(each) for each in np.unique(given.values).tolist()}
            given = given._replace(grades=grades)
        if given.powers is not None:
            given = given._replace(powers=powers_of(given.powers, self.effective_size))
        return Response(
            **family.scaled(with_used_strata(given), options.standardize)._asdict(),
            powers=given.powers,
            entry_column=options.entry if is_label(options.entry) else None,
            name=self.name,
            offset=None if options.offset is None else given.offset,
            event=self.event,
            non_event=self.non_event,
            noise=noise,
            limits=limits,
        )

    def _check_variation(self, family: type[Family]) -> None:
        given, values, offset = self.given, self.given.values, self.given.offset
        if summarise((values / given.trials)[None]).constant[0]:
            found = f"{values[0] / given.trials[0]:g}"
            if self.options.trials is not None:
                found += " of the trials"
            elif self.event is not None:
                found = "one class"
            elif given.grades:
                found = repr(given.grades[values[0]])
            if_censored = f" If it is, fit the status, with {Option('family', 'binomial')}."
            raise InputError(
                f"{self.subject} is constant ({found} in every row used), so there is nothing to "
                f"explain. Check that it is the right column.{if_censored * any(given.censored)}"
            )
        times = values[given.censored == 0]
        if family.is_relative and (len(times) == 1 or times.min() == values.max()):
            found = "only one event" if len(times) == 1 else "no event before follow-up ends"
            raise InputError(
                f"{self.subject} has {found}, so the rows' hazards cannot be compared. Check that "
                f"{Option('censored')} is true where the event had not happened."
            )
        net = values - offset
        if family.has_sigma and np.ptp(net) <= ROUNDING * np.abs([values, net]).max():
            raise InputError(
                f"{self.subject} minus the offset is constant, so there is nothing to explain. "
                "Check the offset."
            )
        if not family.has_sigma and np.ptp(offset) > MAX_OFFSET_RANGE:
            raise InputError(
                f"offset runs from {offset.min():g} to {offset.max():g}, but for "
                f"{Option('family', family.name)} it is on a log scale. For an exposure, pass its "
                "logarithm."
            )


def columns_named(table: Table, y: Any, options: Options) -> list[Label]:
    """The columns of X that hold y or its companions."""
    given = y, *(getattr(options, x) for x, about in ABOUT.items() if about.takes is Takes.ROWS)
    return [to_python(each) for each in given if is_label(each) and each in table.position_of]


def read_response(table: Table, y: Any, options: Options) -> Readings:
    family, column = FAMILIES[options.family], read_vector("y", y, table)
    name: Any = "y" if column.name is None else column.name
    subject, by_row = _subject(name), None if options.limited_ends else options.censored
    with every_problem() as attempt:
        read = attempt(_read_values, column, subject, options)
        trials = attempt(read_trials, options.trials, table)
        weights = attempt(_read_weights, options.precision_weights, table)
        offset = attempt(read_offset, options.offset, table)
        values = np.full(len(column), np.nan) if read is None else read.values
        sides = attempt(read_censored, by_row, table, family, values, subject)
        powers = attempt(read_sampling_weights, options.sampling_weights, table)
        entry = attempt(read_entry, options.entry, table, values, sides)
        strata = attempt(read_strata, options.strata, table)
    if options.trials is not None:
        rule = f"{subject} must not be more than trials"
        remedy = "Pass the successes as y, and the successes plus the failures as trials."
        refuse_rows(np.isfinite(values) & (values > trials), values, table.index, rule, remedy)
    given = Given(
        values=values,
        trials=trials,
        offset=offset,
        weights=weights,
        censored=np.zeros(len(values)) if sides is None else sides,
        grades=read.grades,
        powers=powers,
        entry=entry,
        stratum=strata[0],
        strata=strata[1],
    )
    is_matched = table.rows_with(y)
    if powers is not None and (is_outside := is_matched & (powers == 0)).any():
        warn(f"Left out {pluralise(int(is_outside.sum()), 'row')} with a sampling weight of 0.")
        is_matched = is_matched & ~is_outside
    if family.has_sigma:
        check_limits_given(values[is_matched], given.censored[is_matched], subject)
    return Readings(options, name, given, is_matched, read.event, read.non_event)


class _Values(NamedTuple):
    values: Float[np.ndarray, " n"]
    grades: dict[float, str] | None = None
    event: Event | None = None
    non_event: str | None = None


def _read_values(column: pd.Series, subject: str, options: Options) -> _Values:
    family = FAMILIES[options.family]
    if family.has_sigma:
        return _Values(read_measurements(column, subject))
    if family is Ordinal:
        return _Values(*_read_grades(column, subject))
    if family is Survival:
        return _Values(read_times(column, subject))
    if "event" in family.arguments and options.trials is None:
        values, event = read_events(column, subject, options.event)
        return _Values(values, None, event, next(map(level_name, column[values == 0]), None))
    values, remedy = read_numbers(column, subject), family.remedies().for_fractions
    rule = f"for {Option('family', family.name)}, {subject} must hold whole numbers from 0 up"
    refuse_rows(_is_not_whole(values, 0), values, column.index, rule, remedy)
    return _Values(values)


def _read_weights(given: Any, table: Table) -> Float[np.ndarray, " n"]:
    weights = _read_or(1.0, "precision_weights", given, table)
    rule, remedy = "precision_weights must be positive and finite", "Drop a row of no weight."
    refuse_rows((weights <= 0) | np.isinf(weights), weights, table.index, rule, remedy)
    return weights


def read_offset(offset: Any, table: Table) -> Float[np.ndarray, " n"]:
    return _read_or(0.0, "offset", offset, table)


def read_trials(trials: Any, table: Table) -> Float[np.ndarray, " n"]:
    """A column's name, a value for each row, or one number for all. None is one trial."""
    if is_label(trials) and not isinstance(trials, str) and trials not in table.position_of:
        trials = np.full(table.shape[0], trials)
    values = _read_or(1.0, "trials", trials, table)
    rule, remedy = "trials must hold whole numbers from 1 up", "Drop any row without trials."
    refuse_rows(_is_not_whole(values, 1), values, table.index, rule, remedy)
    return values


def read_events(
    column: pd.Series, subject: str, event: Any
) -> tuple[Float[np.ndarray, " n"], Event]:
    """1 where the label is the event, 0 where it is the other, and NaN for a gap; and the event."""
    codes, labels = distinct_values(column.replace([np.inf, -np.inf], np.nan), subject)
    labels = [to_python(label) for label in labels]
    if len(labels) > 2:
        remedy = "Merge them into two, or drop the rows of the others."
        if not has_text(labels):
            remedy = (
                f"For successes out of several, pass their counts as y, with {Option('trials')}. "
                f"For other counts use {Option('family', 'negative_binomial')}, and for "
                f"measurements {Option('family', 'gaussian')}."
            )
        if len(labels) == 3:
            gap = by_door(python="replace it with NaN", command="name it in --na-values")
            remedy = f"If one is a code for a missing value, {gap}. {remedy}"
        raise InputError(
            f"{Option('family', 'binomial')} needs two classes, but {subject} has {len(labels):,} "
            f"different values: {listing(labels)}. {remedy}"
        )
    if event is None:
        if not set(labels) <= {0, 1}:
            raise InputError(
                f"{subject} has the labels {listing(labels)}. Say which of them is the event, as "
                f"in {Option('event', labels[-1])}."
            )
        event = True if any(label is True for label in labels) else 1
    elif not isinstance(event, Event | int) or (len(labels) == 2 and event not in labels):
        raise InputError(
            f"{Option('event', event)} is not a label of {subject}. Give one of {listing(labels)}."
        )
    return decode(codes, [label == event for label in labels]), event


def _read_grades(
    column: pd.Series, subject: str
) -> tuple[Float[np.ndarray, " n"], dict[float, str] | None]:
    """Each row's grade as a number, and for an ordered category the name of every grade.

    Its grades count from 1, unless they are ascending numbers.
    """
    ordinal, gaussian = Option("family", "ordinal"), Option("family", "gaussian")
    grades = None
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        labels = [each for each in column.cat.categories if not is_blank(each)]
        are_numbers = all(isinstance(each, numbers.Real) and math.isfinite(each) for each in labels)
        is_ascending = are_numbers and all(low < high for low, high in pairwise(labels))
        values = [float(each) for each in (labels if is_ascending else range(1, len(labels) + 1))]
        codes = column.cat.set_categories(labels).cat.codes.to_numpy()
        grades = dict(zip(values, map(level_name, labels), strict=True))
    else:
        codes, values = distinct_values(column.astype(object), subject)
        if odd := [v for v in values if isinstance(v, str) or _is_not_whole(float(v), -np.inf)]:
            remedy = by_door(
                python="give their order, lowest first, with pandas.Categorical(y, "
                "categories=[...], ordered=True) or a Polars Enum, or use whole numbers",
                command="replace them with whole numbers that rise with the grade, in a column "
                "that --categories does not name",
            )
            raise InputError(
                f"{ordinal} needs whole numbers or an ordered category, but {subject} has "
                f"{listing(odd)}. If they are grades, {remedy}. For measurements, use {gaussian}."
            )
    if (count := sum(map(math.isfinite, values))) > MAX_GRADES:
        raise InputError(
            f"{ordinal} takes at most {MAX_GRADES} grades, and {subject} has {count:,}. Merge "
            f"neighbouring grades, or use {gaussian}."
        )
    return decode(codes, values), grades


def _read_or(default: float, argument: str, value: Any, table: Table) -> Float[np.ndarray, " n"]:
    if value is None:
        return np.full(table.shape[0], default)
    return read_numbers(read_vector(argument, value, table), argument)


def _is_not_whole(values: Any, least: float) -> Bool[np.ndarray, " n"]:
    return np.isfinite(values) & ((values < least) | (values != np.round(values)))


def _subject(name: Label) -> str:
    """What messages call the response."""
    return "y" if name == "y" else f"y ({name!r})"
