"""From the user's X and y to `Data`, in steps between which a caller can refuse the shape."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from kit._data.censoring import check_status
from kit._data.columns import Columns, Gaps
from kit._data.data import Data
from kit._data.derived import with_derived
from kit._data.dropped import Dropped
from kit._data.noise import NoiseModel
from kit._data.plan import Plan
from kit._data.response import Readings, columns_named, read_response
from kit._data.source import Shape, Source
from kit._data.table import how_to_leave_out, read_table, the_table
from kit._data.values import every_problem, read_levels
from kit._errors import InputError, Option
from kit._model.families import FAMILIES
from kit._options import ABOUT, Heading, Options
from kit._util.moments import ROUNDING, summarise
from kit._util.names import listing, pluralise, warn
from kit._util.sharing import made_once

MIN_ROWS = 3
PLANS = 2  # are kept for other responses: the model as written, and the last that was chosen


def prepare(X: Any, y: Any, **keywords: Any) -> Data:
    """All the steps, for any shape. It takes the arguments of `kit.fit`."""
    inputs = Inputs.read(X, y, Options(**keywords))
    return inputs.prepare(inputs.plan())


class Inputs(NamedTuple):
    """Responses that are fitted together, and have the same rows, share one plan."""

    source: Source
    y: Readings
    is_left_out: Bool[np.ndarray, " rows"] | bool = False  # by a choice of kit's

    @classmethod
    def read(cls, X: Any, y: Any, options: Options) -> "Inputs":
        """It reads no value of a feature, unless y is refused: the error then has theirs too."""
        table = with_derived(read_table(X), [*options.covariate_columns, *(options.noise or ())])
        source = Source(table, options, columns_named(table, y, options))
        with every_problem() as attempt:
            if (readings := attempt(read_response, table, y, options)) is None:
                attempt(lambda: source.converted)
                attempt(_refuse_gaps_in_numbers, source, {}, np.full(table.shape[0], True))
        return cls(source, readings)

    @property
    def shape(self) -> Shape:
        return self.source.shape(int(np.isfinite(self.y.given.values).sum()))

    def rows_used(self) -> Bool[np.ndarray, " rows"]:
        source, matched = self.source, self.y.is_matched
        with every_problem() as attempt:
            if attempt(lambda: source.columns) is None:
                attempt(_refuse_gaps_in_numbers, source, self.y.vectors, matched)
        source.warn_of_marks()
        gaps = Gaps.find(*self._needed(), matched)
        dropped, used = int(gaps.rows.sum()), matched & ~gaps.rows
        _refuse_gaps(source, gaps)
        rows, causes = pluralise(int(matched.sum()), "row"), f"missing values in {gaps.places}"
        if used.sum() < MIN_ROWS:
            found = f"{the_table()} has {rows}" + " that y has" * (not matched.all())
            found += f", and {causes} leave {used.sum()}" * bool(dropped)
            raise InputError(f"a fit needs at least {MIN_ROWS} rows, but {found}.")
        if dropped:
            warn(f"Dropped {dropped:,} of {rows} with {causes}.")
        return used & np.logical_not(self.is_left_out)

    def _needed(self) -> tuple[Columns, dict[str, np.ndarray]]:
        """All in which a gap costs its row."""
        source, table, vectors = self.source, self.source.table, self.y.vectors
        columns, imputes = source.columns, source.options.missing == "impute"
        is_filled = source.roles.main & imputes
        for by in (each for each in source.groupings if not is_filled[table.position_of[each]]):
            subject = f"column {by!r}"
            vectors[subject] = read_levels(table.column(table.position_of[by]), subject).codes
        if imputes:
            columns = columns.take(source.roles.covariate[columns.positions])
        return columns, vectors

    def _dropped(self, used: Bool[np.ndarray, " rows"]) -> Dropped | None:
        if used.all():
            return None
        (columns, vectors), matched = self._needed(), self.y.is_matched
        gaps = Gaps.find(columns, vectors, matched & ~used)
        return Dropped(int((~matched).sum()), int(gaps.rows.sum()), *gaps[1:])

    def plan(self) -> Plan:
        used = self.rows_used()
        return made_once("plan", lambda: self._key(used), lambda: Plan(self.source, used), PLANS)

    def _key(self, used: Bool[np.ndarray, " rows"]) -> tuple:
        """What may differ between the plans of several responses, given the same keywords."""
        table, options, taken = self.source.table, self.source.options, self.source.taken
        of_design = Heading.COLUMNS, Heading.TERMS, Heading.RELATED
        chosen = [getattr(options, x) for x, about in ABOUT.items() if about.heading in of_design]
        chosen += [FAMILIES[options.family].has_sigma] * bool(options.random)
        rows: list[Any] = [used.tobytes(), list(table.index)]
        if table.markers is not None and not table.index.is_unique:  # the ids do not say which
            joined = table.data._joined.drop(columns=[self.y.name], errors="ignore")
            rows += list(pd.util.hash_pandas_object(joined))
        return chosen, rows, [label for label in table.labels if label not in taken]

    def prepare(self, plan: Plan) -> Data:
        """The plan must be of this source, at this response's `rows_used`."""
        y = self.y.take(plan.rows_used)
        response = replace(y.scaled(), dropped=self._dropped(plan.rows_used))
        check_status(self.source.columns, plan.rows_used, y.given.censored)
        _check_no_copy(plan, y)
        design = made_once("design", lambda: plan, lambda: plan.design, PLANS)
        return Data(design, response, self.source.table.index)

    def with_noise(self, data: Data, noise: NoiseModel) -> Data:
        table = self.source.table
        y = self.y.with_weights(noise.precision(table, table.position_of))
        return data.with_response(y.take(data.design.rows_used).scaled(noise))


def _refuse_gaps(source: Source, gaps: Gaps) -> None:
    if source.options.missing != "raise" or not gaps.rows.any():
        return
    remedies = []
    if "censored" in gaps.in_vectors:  # often, only the censored rows are marked
        remedies += [f"Fill every cell of {Option('censored')}, with false for an uncensored row."]
    if gaps.in_columns or gaps.in_vectors.keys() - {"censored"}:
        remedies += [
            f"Pass {Option('missing', 'drop')} to drop incomplete rows, or "
            f"{Option('missing', 'impute')} to fill the features."
        ]
    raise InputError(" ".join([gaps.describe(source.table), *remedies]))


def _refuse_gaps_in_numbers(
    source: Source, vectors: dict[str, np.ndarray], among: Bool[np.ndarray, " rows"]
) -> None:
    """Those that can be seen while other columns cannot be read."""
    table, roles = source.table, source.roles
    if source.options.missing == "raise":
        numeric = np.flatnonzero((roles.main | roles.covariate) & table.numeric)
        _refuse_gaps(source, Gaps.find(Columns.of(table, numeric, {}), vectors, among))


def _check_no_copy(plan: Plan, y: Readings) -> None:
    values = y.given.values
    distance = np.abs(plan.summary.mean - summarise(values[None]).mean)
    alike = plan.lines.take(distance <= ROUNDING * np.abs(values).max())  # few to read again
    is_copy = np.array([(each == values).all() for each in alike.each(plan.rows_used)], bool)
    if copies := list(dict.fromkeys(alike.take(is_copy).labels)):
        raise InputError(
            f"column {listing(copies)} is identical to {y.subject}. {how_to_leave_out()}"
        )
