"""What training learnt about the columns, to read new rows and to restore names and units."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from kit._data.columns import Columns, CurvesByLine, Gaps, standardised
from kit._data.curves import Curves
from kit._data.genotypes import Genotypes, counting_as
from kit._data.groupings import Levels, RandomEffect, with_random_terms
from kit._data.response import read_offset, read_trials
from kit._data.table import Table, read_table, the_table
from kit._data.values import Category, read_levels, read_numbers
from kit._errors import InputError, Option, check_option
from kit._model.features import Coding, Features
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._model.variables import Variables
from kit._util.names import Label, is_label, listing, pluralise, suggestion, to_python

UNSEEN = -1  # the code of a level that training did not have
INTERCEPT = "intercept"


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

    @cached_property
    def variable_names(self) -> list[Label]:
        return [*self.feature_columns, INTERCEPT, *self.covariate_columns]

    @cached_property
    def variables(self) -> Variables:
        widths = np.ones(len(self.variable_names), int)
        is_category = np.full(len(widths), False)
        for at, name in enumerate(self.variable_names if self.categories else []):
            if name in self.categories and at != len(self.feature_columns):  # not the intercept
                widths[at], is_category[at] = len(self.categories[name].indicated), True
        if self.curves is not None:
            widths[self.curves.variables] = self.curves.width
        start, is_level = (widths.cumsum() - widths).repeat(widths), is_category.repeat(widths)
        is_curve = ~is_level & (start != np.arange(len(start)))
        is_centred = is_level & (self.contrasts == "sum")
        return Variables(start, widths.repeat(widths), is_curve, is_level, is_centred)

    @cached_property
    def _starts(self) -> Int[np.ndarray, " variables"]:
        return np.flatnonzero(np.diff(self.variables.start, prepend=-1))

    def variable_name(self, column: int) -> Label:
        return self.variable_names[self._starts.searchsorted(self.variables.start[column])]

    def columns_at(self, start: int, values: Float[np.ndarray, " m"]) -> Float[np.ndarray, "k m"]:
        """A variable's standardised columns at these values, or at these codes of levels."""
        own = np.array(self.variables.whole([start]))
        if self.variables.is_level[start]:
            values = np.equal.outer(self.categories[self.variable_name(start)].indicated, values)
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
    def _curves_by_line(self) -> CurvesByLine:
        if self.curves is None:
            return {}
        lines = self._starts[self.curves.variables].tolist()
        return {line: partial(self.curves.at, which) for which, line in enumerate(lines)}

    def loci(self, columns: Iterable[int]) -> pd.DataFrame:
        """The map's rows for those of these columns that are markers, in order, by column."""
        if self.markers is None:
            return pd.DataFrame(columns=["chromosome", "position", "allele"])
        columns = list(columns)
        found = self.markers.index.get_indexer(pd.Index(list(map(self.variable_name, columns))))
        return self.markers.iloc[found].set_axis(columns)[found >= 0]

    def standardise(self, lines: Columns, rows: np.ndarray | None = None) -> DesignMatrix:
        """`lines` has a column for each name but the intercept and the curves. The result has no
        random terms yet."""
        d = self.feature_count
        columns = lines.take(np.cumsum(~np.delete(self.variables.is_curve, d)) - 1)

        def part(own: Columns, first: int) -> Features:
            at, all_curves = slice(first, first + len(own)), self._curves_by_line.items()
            coding = Coding(center=self.centers[at], spread=self.spreads[at], fill=self.means[at])
            curves = {line - first: each for line, each in all_curves if first <= line < at.stop}
            return standardised(own, coding, rows, curves)

        features = part(columns.take(slice(d)), 0)
        covariates = part(columns.take(slice(d, None)), d + 1)[:]
        ones = np.ones(features.shape[1])
        return DesignMatrix(features=features, unpenalised=np.vstack([ones, covariates]))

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

    @cached_property
    def _index_of(self) -> dict[Label, int]:
        d = self.feature_count
        index_of = dict(zip(self.names[:d], range(d), strict=True))
        index_of |= {self.names[line]: line for line in self._curves_by_line if line < d}
        for index in range(d + 1, len(self.names)):
            index_of.setdefault(self.names[index], index)
        return index_of


class NewRows(NamedTuple):
    """Checked, but not yet dense: a sparse X may be too large for that."""

    encoding: Encoding
    columns: Columns
    offset: Float[np.ndarray, " n"]  # on the link's scale; zeros if the model has none
    trials: Float[np.ndarray, " n"]
    index: pd.Index  # type: ignore[assignment]
    levels: list[Levels]  # for each random effect

    @classmethod
    def read(
        cls, encoding: Encoding, X: Any, offset: Any, trials: Any, unseen: str, has_offset: bool
    ) -> "NewRows":
        check_option("unseen", unseen, ("raise", "average"))
        if encoding.markers is not None and isinstance(X, Genotypes):
            X = counting_as(encoding.markers, X)
        table = read_table(X)
        labels = [*encoding.feature_columns, *encoding.covariate_columns]
        groupings = [each.by for each in encoding.random if each.by is not None]
        position_of = _match(encoding, table, labels + groupings)
        _check_offset(offset, has_offset)
        offset, trials = read_offset(offset, table), read_trials(trials, table)

        converted, indicated = {}, {}
        for label in labels:
            at = position_of[label]
            if label in encoding.categories:
                converted[at] = _codes(encoding, table.column(at), label, unseen)
                indicated[at] = encoding.categories[label].indicated
            elif not table.numeric[at]:
                converted[at] = read_numbers(table.column(at), f"column {label!r}")
        columns = Columns.of(table, np.array([position_of[each] for each in labels]), converted)

        filled = len(encoding.feature_columns) if encoding.imputes else 0
        needed = Columns.of(table, np.sort(pd.unique(columns.positions[filled:])), converted)
        gaps = Gaps.find(needed, {"offset": offset, "trials": trials}, np.full(len(offset), True))
        if gaps.rows.any():
            raise InputError(
                f"{gaps.describe(table)} Fill or drop those rows. A fit with "
                f"{Option('missing', 'impute')} fills features, but never a covariate, the offset "
                "or the trials."
            )
        for at in indicated:
            converted[at][converted[at] == UNSEEN] = np.nan  # so that each indicator gets its mean
        levels = [each.match(table, position_of.get(each.by)) for each in encoding.random]
        return cls(encoding, columns.expand(indicated), offset, trials, table.index, levels)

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


def _match(encoding: Encoding, table: Table, labels: list[Label]) -> dict[Any, int]:
    """Where the table has these columns: by name if both sides have names, else by order."""
    position_of = table.position_of if table.is_frame else {}
    if table.is_frame and (encoding.from_frame or any(label in position_of for label in labels)):
        table.refuse_duplicates(labels)
        if absent := list(dict.fromkeys(each for each in labels if each not in position_of)):
            others = sorted(position_of.keys() - set(labels), key=position_of.__getitem__)
            raise InputError(
                f"{the_table()} lacks {pluralise(len(absent), 'column')} that the fit uses: "
                f"{listing(absent)}. "
                + (f"Its other columns are {listing(others)}." if others else "Add them.")
            )
        return {label: position_of[label] for label in labels}
    if (layout := encoding.layout) is None:
        raise InputError(
            "the fit chose its features from a frame by name, and an array has no names. "
            f"Pass a frame with the columns {listing(list(dict.fromkeys(labels)))}."
        )
    if table.shape[1] != len(layout):
        raise InputError(
            f"{the_table()} has shape {table.shape}, but the fit had {len(layout):,} columns. "
            f"Pass {listing(layout)}, in that order or as a frame with those names."
        )
    return dict(zip(layout, range(len(layout)), strict=True))


def _check_offset(offset: Any, has_offset: bool) -> None:
    if has_offset and offset is None:
        raise InputError(
            "the fit has an offset, so new rows need one too: the training offset is never reused.",
            Option("offset"),
        )
    if not has_offset and offset is not None:
        raise InputError("offset was given, but the fit has none. Leave it out, or fit with one.")


def _codes(encoding: Encoding, column: pd.Series, label: Label, unseen: str) -> np.ndarray:
    """The training code of each new row's level, or NaN for a gap that is not filled."""
    category = encoding.categories[label]
    found = read_levels(column, f"column {label!r}", known=category.levels)
    code_of = {level: code for code, level in enumerate(category.levels)}
    if (new := [each for each in found.levels if each not in code_of]) and unseen == "raise":
        raise InputError(
            f"column {label!r} has levels that the fit never saw: {listing(new)}. It knows "
            f"{listing(category.levels)}. Pass {Option('unseen', 'average')} to treat them as the "
            "training mix."
        )
    codes = found.recoded(code_of | dict.fromkeys(new, UNSEEN))
    if encoding.imputes and label not in encoding.covariate_columns:
        codes[np.isnan(codes)] = category.commonest
    return codes
