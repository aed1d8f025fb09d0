"""X before any rows are chosen: its features, its covariates, and which of them pair up."""

from functools import cached_property
from math import comb
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from kit._data.columns import Columns
from kit._data.genotypes import hard_calls
from kit._data.table import Table
from kit._data.values import Coded, every_problem, gap_marks, read_feature
from kit._errors import InputError, Option, by_door
from kit._model.requests import Between, Serial, columns_in
from kit._options import Options
from kit._util.names import Label, listing, warn

_MOST_TRIED = 50  # unusable columns, after which the others are not read


class Shape(NamedTuple):
    """What decides whether a model fits in the memory, and within its method's limits."""

    rows: int
    features: int
    terms: int
    is_compact: bool  # whether X's types show that the features will take about a byte a value
    is_packed: bool  # or even two bits, as hard calls do


class Roles(NamedTuple):
    """Masks over the table's columns."""

    main: Bool[np.ndarray, " columns"]  # has a main effect that is shrunk
    covariate: Bool[np.ndarray, " columns"]
    left: Bool[np.ndarray, " columns"]
    right: Bool[np.ndarray, " columns"]


class Source:
    """X, and the roles that the options give its columns. Making one reads no value of X.

    `taken` names the columns that hold responses or their companions, and so are no features.
    """

    def __init__(self, table: Table, options: Options, taken: list[Label]) -> None:
        self.table, self.options, self.taken = table, options, taken
        self.groupings = list(dict.fromkeys(x for each in options.random for x in each.columns))

    @property
    def _set_aside(self) -> list[Label]:
        """The random effects' columns that are features only if named: all but numeric times."""
        table, random = self.table, self.options.random
        times = [x for each in random if isinstance(each, Serial) for x in columns_in(each.time)]
        dates = [x for x in times if not table.numeric[table.locate("random", [x])[0]]]
        return [*dates, *(x for each in random for x in columns_in(each.by))]

    def shape(self, rows: int) -> Shape:
        """From the names alone: a column counts as one feature, whatever it holds."""
        options, covariates = self.options, set(self.options.covariate_columns)
        if options.features is None:
            mains = max(self.table.shape[1] - len({*covariates, *self.taken, *self._set_aside}), 0)
        else:
            mains = len(set(options.features) - covariates)
        features, pairs = mains, comb(mains, 2) if options.pairs is True else 0
        pairs += len(options.listed_pairs)
        if isinstance(options.pairs, Between):
            left, right = set(options.pairs.left), set(options.pairs.right)
            features += len((left | right) & covariates)
            pairs = len(left) * len(right) - comb(len(left & right) + 1, 2)
        terms = 1 + len(covariates) + mains * (1 + options.squares) + pairs
        return self.shape_of(rows, features, terms)

    def shape_of(self, rows: int, features: int, terms: int) -> Shape:
        is_packed = hard_calls(self.table.data) is not None
        return Shape(rows, features, terms, self.table.is_compact, is_packed)

    @cached_property
    def roles(self) -> Roles:
        table, options, pairs = self.table, self.options, self.options.pairs
        table.check_labels()

        def mask(argument: str, names: Any) -> np.ndarray:
            chosen = np.zeros(table.shape[1], bool)
            chosen[table.locate(argument, names)] = True
            return chosen

        covariate = mask("covariates", options.covariate_columns)
        aside = mask("random", self._set_aside)
        if both := [name for name in self.groupings if name in self.taken]:
            raise InputError(
                f"a random effect reads {listing(both)}, which has another role too, as the "
                f"response or a part of it. Leave it out of {Option('random')}."
            )
        if options.features is None:
            main = ~(covariate | aside | mask("y", [*self.taken, *table.derived]))
            if table.markers is not None:  # a joined column is used only where it is named
                main[len(table.markers) :] = False
        else:
            main = mask("features", options.features) & ~covariate
        left = right = main & (pairs is True)
        between = by_door(python="pairs", command="--pairs")
        if isinstance(pairs, Between):
            between = by_door(python="Between", command="--between")
            left, right = mask(between, pairs.left), mask(between, pairs.right)
        named = mask(between, options.paired_columns)
        if (unused := np.flatnonzero(named & ~main & ~covariate)).size:
            raise InputError(
                f"{between} names {listing([table.labels[at] for at in unused])}, but it can pair "
                f"only features and covariates. List it in {Option('features')} or "
                f"{Option('covariates')}, or remove it."
            )
        return Roles(main, covariate, left, right)

    @cached_property
    def columns(self) -> Columns:
        """The features and the covariates, with a category as its levels' codes."""
        read = self.converted.items()
        values = {at: each.codes if isinstance(each, Coded) else each for at, each in read}
        return Columns.of(
            self.table, np.flatnonzero(self.roles.main | self.roles.covariate), values
        )

    @cached_property
    def converted(self) -> dict[int, np.ndarray | Coded]:
        """By position, those of them whose type is not numeric."""
        table, is_used = self.table, self.roles.main | self.roles.covariate
        found, failures = {}, 0
        with every_problem() as attempt:
            for at in np.flatnonzero(is_used & ~table.numeric).tolist():
                found[at] = attempt(read_feature, table.column(at), f"column {table.labels[at]!r}")
                if (failures := failures + (found[at] is None)) == _MOST_TRIED:
                    break
        return found

    def warn_of_marks(self) -> None:
        table, found = self.table, self.converted
        gappy = (at for at, x in found.items() if isinstance(x, Coded) and np.isnan(x.codes).any())
        marked = {at: marks for at in gappy if (marks := gap_marks(table.column(at).unique()))}
        if marks := sorted({mark for each in marked.values() for mark in each}):
            warn(
                f"Took {listing(marks)} for a gap in {listing([table.labels[at] for at in marked])}"
                ". If it is a level, give it a name."
            )
