"""What training learnt about the columns, to read new rows and to restore names and units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from kit._data.alleles import counting_as
from kit._data.categories import UNSEEN, Category
from kit._data.columns import Columns
from kit._data.counts import Event, read_trials
from kit._data.curves import Curves
from kit._data.genotypes import Genotypes
from kit._data.groupings import Grouping, Levels, RandomEffect, with_random_terms
from kit._data.missing import find_missing
from kit._data.names import Label, check_option, is_label, listing, pluralise, suggestion, to_python
from kit._data.response import read_offset
from kit._data.scaling import standardised
from kit._data.table import Table, read_table
from kit._data.values import read_levels, read_numbers
from kit._errors import InputError
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._model.variables import Variables

INTERCEPT = "intercept"


class NewRows(NamedTuple):
    """Checked, but not yet dense: a sparse X may be too large for that."""

    encoding: "Encoding"
    columns: Columns
    offset: Float[np.ndarray, " n"]  # on the link's scale; zeros if the model has none
    trials: Float[np.ndarray, " n"]
    index: pd.Index  # type: ignore[assignment]
    levels: list[Levels]  # for each random effect

    @property
    def size(self) -> int:
        return len(self.index)

    @property
    def rows(self) -> DesignMatrix:
        """All of them, on the standardised scale."""
        rows = self.encoding.standardise(self.columns)
        return with_random_terms(rows, self.encoding.random, self.levels)

    def take(self, rows: slice) -> DesignMatrix:
        levels = [each[rows] for each in self.levels]
        part = self._replace(columns=self.columns.of_rows(rows), levels=levels)
        return part.rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """`names` and the arrays follow `Terms`: the features, the intercept, the covariates.

    A curve repeats the entries of its line.
    """

    names: list[Label]
    centers: Float[np.ndarray, " k"]
    spreads: Float[np.ndarray, " k"]
    means: Float[np.ndarray, " k"]  # unlike the centers, also without standardising
    feature_count: int
    feature_columns: list[Label]  # the input's columns, before categories are expanded
    covariate_columns: list[Label]
    categories: dict[Label, Category]
    left_out: list[Label]  # constant columns
    layout: list[Label] | None  # what the columns of an array stand for, if that is clear
    from_frame: bool
    imputes: bool
    imputed: dict[Label, int] | None  # gaps filled, by column; older files did not count them
    curves: Curves | None = None  # if any were asked for
    contrasts: str = "treatment"
    random: list[RandomEffect] = field(default_factory=list)
    markers: pd.DataFrame | None = None  # the rows of `Genotypes.markers` that the fit uses
    # SHIM: these are `Data.y`'s.
    response_name: Label = "y"
    response_center: float = 0.0
    response_spread: float = 1.0
    weight_scale: float = 1.0
    has_offset: bool = False
    event: Event | None = None
    non_event: str | None = None

    @property
    def leads_with_findings(self) -> bool:
        """Whether the summary and the stopping rule go by `Fit.findings`."""
        return self.curves is not None or self.contrasts == "sum" or bool(self.random)

    @property
    def is_standardised(self) -> bool:
        """The levels of a summed category are centred either way, so they do not tell."""
        return bool((self.spreads != 1).any() or self.centers[~self.variables.is_centred].any())

    @cached_property
    def variable_names(self) -> list[Label]:
        return [*self.feature_columns, INTERCEPT, *self.covariate_columns]

    @cached_property
    def _widths(self) -> Int[np.ndarray, " variables"]:
        widths = np.ones(len(self.variable_names), int)
        widths[self._places_of_categories] = [
            len(self.categories[self.variable_names[at]].indicated)
            for at in self._places_of_categories
        ]
        if self.curves is not None:
            widths[self.curves.variables] = self.curves.width
        return widths

    @cached_property
    def _places_of_categories(self) -> list[int]:
        places = enumerate(self.variable_names) if self.categories else []
        intercept = len(self.feature_columns)
        return [at for at, name in places if name in self.categories and at != intercept]

    @cached_property
    def _place_of(self) -> Int[np.ndarray, " k"]:
        """Of each column's variable, among `variable_names`."""
        return np.repeat(np.arange(len(self._widths)), self._widths)

    @cached_property
    def variables(self) -> Variables:
        widths, place = self._widths, self._place_of
        start, is_level = (
            (widths.cumsum() - widths)[place],
            np.isin(place, self._places_of_categories),
        )
        is_curve = ~is_level & (start != np.arange(len(start)))
        return Variables(
            start, widths[place], is_curve, is_level, is_level & (self.contrasts == "sum")
        )

    def variable_name(self, column: int) -> Label:
        return self.variable_names[self._place_of[column]]

    def columns_at(self, start: int, values: Float[np.ndarray, " m"]) -> Float[np.ndarray, "k m"]:
        """A variable's standardised columns at these values, or at these codes of levels."""
        own = np.array(self.variables.whole([start]))
        if self.variables.is_level[start]:
            values = (
                values == np.array(self.categories[self.variable_name(start)].indicated)[:, None]
            )
        columns = (values - self.centers[own, None]) / self.spreads[own, None]
        if start in self._curves_by_line:
            columns[1:] = self._curves_by_line[start](columns[0])
        return columns

    def values_in(self, start: int, rows: DesignMatrix) -> Float[np.ndarray, " n"]:
        """A variable's values in the user's units, or the codes of its levels."""
        is_level = self.variables.is_level[start]
        own = np.array(self.variables.whole([start]) if is_level else [start])
        values = rows.columns(Terms.mains(own)) * self.spreads[own, None] + self.centers[own, None]
        if not is_level:
            return values[0]
        return np.array(self.categories[self.variable_name(start)].indicated) @ values.round()

    @cached_property
    def _curves_by_line(self) -> dict[int, Callable[[np.ndarray], np.ndarray]]:
        if self.curves is None:
            return {}
        lines = (self._widths.cumsum() - self._widths)[self.curves.variables].tolist()
        return {line: partial(self.curves.at, which) for which, line in enumerate(lines)}

    def rows(
        self, X: Any, *, offset: Any = None, trials: Any = None, unseen: str = "raise"
    ) -> NewRows:
        """New rows, matched with the fit's columns and checked."""
        check_option("unseen", unseen, ("raise", "average"))
        if self.markers is not None and isinstance(X, Genotypes):
            X = counting_as(self.markers, X)
        table = read_table(X)
        labels = [*self.feature_columns, *self.covariate_columns]
        groupings = [each.by for each in self.random if each.by is not None]
        positions, of_groupings = np.split(self._match(table, labels + groupings), [len(labels)])
        offsets = self._read_offset(offset, table)
        trials = read_trials(trials, table)
        trials = np.ones(table.shape[0]) if trials is None else trials
        columns, averaged = self._read_columns(table, labels, positions, unseen)

        needed = positions[len(self.feature_columns) :]
        if not self.imputes:
            needed = np.flatnonzero(np.bincount(positions))  # a paired covariate is there twice
        vectors = {"offset": offsets, "trials": trials}
        missing_values = find_missing(Columns.of(table, needed, columns.converted), vectors)
        if missing_values.total:
            raise InputError(
                f"{missing_values.describe(table)} Fill or drop those rows. A fit with "
                'missing="impute" fills features, but never a covariate, the offset or the trials.'
            )
        for position, rows in averaged.items():
            columns.converted[position][rows] = np.nan  # so that each indicator gets its mean
        indicated = {
            position: self.categories[label].indicated
            for label, position in zip(labels, positions.tolist(), strict=True)
            if label in self.categories
        }
        position_of: dict[Any, Any] = dict(zip(groupings, of_groupings.tolist(), strict=True))
        levels = [each.match(table, position_of.get(each.by)) for each in self.random]
        return NewRows(self, columns.expand(indicated), offsets, trials, table.index, levels)

    def standardise(self, columns: Columns, rows: np.ndarray | None = None) -> DesignMatrix:
        """The rows of `columns`, which has an entry for each name but the intercept and the
        curves. They have no random terms yet."""
        d = self.feature_count
        columns = columns.take(np.cumsum(~np.delete(self.variables.is_curve, d)) - 1)
        lines = self._curves_by_line.items()
        curves = (
            {line: each for line, each in lines if line < d},
            {line - d - 1: each for line, each in lines if line > d},
        )
        centers, spreads, means = np.delete([self.centers, self.spreads, self.means], d, axis=1)
        features, covariates = (
            standardised(columns.take(part), centers[part], spreads[part], means[part], rows, own)
            for part, own in zip((slice(d), slice(d, None)), curves, strict=True)
        )
        return DesignMatrix(
            features=features, unpenalised=np.vstack([np.ones(features.shape[1]), covariates[:]])
        )

    def features_named(self, name: Any) -> list[int]:
        """Indices into `names`: several for a category, and a paired covariate's as a feature."""
        name = to_python(name)
        if is_label(name):
            if name in self.categories:
                return [
                    self._index_of[each] for each in self.categories[name].indicator_names(name)
                ]
            if name in self._index_of:
                return [self._index_of[name]]
            if name in self.left_out:
                raise InputError(f"{name!r} was left out of the fit because it is constant.")
            if name == INTERCEPT:
                return [self.feature_count]
        for label, category in self.categories.items():
            if str(name) == category.names(label)[0]:
                raise InputError(
                    f"{name!r} is the reference level, which has no effect of its own. "
                    f"Name {label!r} for the other levels."
                )
        valid = [*self.categories, *self._index_of]
        raise InputError(f"the fit has no feature {name!r:.80}. {suggestion(name, valid)}")

    def random_units(self, effect: RandomEffect) -> list[float]:
        """What turns each of its terms' standardised effects into one in the user's units."""
        slopes = effect.slopes if isinstance(effect, Grouping) else []
        return [
            self.response_spread / each for each in (1, *(self.spreads[s.column] for s in slopes))
        ]

    def units(self, terms: Terms) -> Float[np.ndarray, " t"]:
        """What turns each term's standardised effect into one in the user's units."""
        return self.response_spread / terms.product_of(self.spreads)

    @cached_property
    def _index_of(self) -> dict[Label, int]:
        d = self.feature_count
        index_of = dict(zip(self.names[:d], range(d), strict=True))
        index_of |= {self.names[line]: line for line in self._curves_by_line if line < d}
        for index in range(d + 1, len(self.names)):
            index_of.setdefault(self.names[index], index)
        return index_of

    def _match(self, table: Table, labels: list[Label]) -> np.ndarray:
        """Where the table has these columns: by name if both sides have names, else by order."""
        position_of = table.position_of if table.is_frame else {}
        if table.is_frame and (self.from_frame or any(label in position_of for label in labels)):
            table.refuse_duplicates(labels)
            if absent := list(dict.fromkeys(each for each in labels if each not in position_of)):
                others = sorted(position_of.keys() - set(labels), key=position_of.__getitem__)
                raise InputError(
                    f"X lacks {pluralise(len(absent), 'column')} that the fit uses: "
                    f"{listing(absent)}. "
                    + (f"Its other columns are {listing(others)}." if others else "Add them.")
                )
        elif self.layout is None:
            raise InputError(
                "the fit chose its features from a frame by name, and an array has no names. "
                f"Pass a frame with the columns {listing(list(dict.fromkeys(labels)))}."
            )
        elif table.shape[1] != len(self.layout):
            raise InputError(
                f"X has shape {table.shape}, but the fit had {len(self.layout):,} columns. "
                f"Pass {listing(self.layout)}, in that order or as a frame with those names."
            )
        else:
            position_of = dict(zip(self.layout, range(len(self.layout)), strict=True))
        return np.array([position_of[label] for label in labels], int)

    def _read_offset(self, offset: Any, table: Table) -> np.ndarray:
        if self.has_offset and offset is None:
            raise InputError(
                "the fit has an offset, so new rows need one too. Pass offset=, as a column name "
                "or one value for each row: the training offset is never reused."
            )
        if not self.has_offset and offset is not None:
            raise InputError(
                "offset was given, but the fit has none. Leave it out, or fit with one."
            )
        values = read_offset(offset, table)
        return np.zeros(table.shape[0]) if values is None else values

    def _read_columns(
        self, table: Table, labels: list[Label], positions: np.ndarray, unseen: str
    ) -> tuple[Columns, dict[int, np.ndarray]]:
        """The columns with categories as training codes, and by position the unseen rows."""
        converted, averaged, covariates = {}, {}, set(self.covariate_columns)
        numeric = table.numeric[positions].tolist()
        for label, position, is_numeric in zip(labels, positions.tolist(), numeric, strict=True):
            if label in self.categories:
                category = self.categories[label]
                found = read_levels(table.column(position), f"column {label!r}")
                codes = category.recode(found, label, unseen)
                if self.imputes and label not in covariates:
                    codes[np.isnan(codes)] = category.commonest
                converted[position], averaged[position] = codes, codes == UNSEEN
            elif not is_numeric:
                converted[position] = read_numbers(table.column(position), f"column {label!r}")
        return Columns.of(table, positions, converted), averaged
