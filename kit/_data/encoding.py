"""What training learnt about the columns, to read new rows and to restore names and units."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from kit._data.columns import Columns, CurvesByLine, standardised
from kit._data.curves import Curves
from kit._data.groupings import RandomEffect
from kit._data.imputation import Imputation
from kit._data.shared_calls import sharing_calls
from kit._data.values import Category
from kit._errors import InputError
from kit._model.features import Coding, Features
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._model.variables import Variables
from kit._util.names import Label, is_label, suggestion, to_python

INTERCEPT = "intercept"


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """`names` and the arrays follow `Terms`: the features, the intercept, the covariates, and the
    products that make up the planned pairs.

    A curve repeats the entries of its line. Each of those products is a variable of its own.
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
    imputation: Imputation | None = None  # older files fill by the mean or the commonest level
    planned: list[list[Label]] = field(default_factory=list)  # pairs of covariates

    @property
    def how_filled(self) -> str:
        """To follow "Imputed 4 missing values in 'x', "."""
        if self.imputation is None:
            return "each by its column's mean or commonest level"
        if len(self.imputation.regressions.lines):
            return "each from the columns that predict it, or else by its column's mean"
        return "each by its column's mean"

    @cached_property
    def variable_names(self) -> list[Label]:
        return [*self.feature_columns, INTERCEPT, *self.covariate_columns, *self._planned_names]

    def planning(self, pairs: list[list[Label]]) -> "Encoding":
        """With entries for these planned pairs."""
        wider = replace(self, planned=pairs)
        zeros = np.zeros(len(wider._planned_names))
        return replace(
            wider,
            names=self.names + wider._planned_names,
            centers=np.append(self.centers, zeros),
            spreads=np.append(self.spreads, wider.planned_products.product_of(self.spreads)),
            means=np.append(self.means, zeros),
        )

    @cached_property
    def _planned_names(self) -> list[str]:
        def contrasts(name: Label) -> list[str]:
            if (category := self.categories.get(name)) is None:
                return [str(name)]
            return [self.contrast_name(name, at) for at in range(1, len(category.levels))]

        return [" × ".join(x) for pair in self.planned for x in product(*map(contrasts, pair))]

    def contrast_name(self, name: Label, level: int, other: int = 0) -> str:
        """Of the difference between two of a category's levels."""
        category = self.categories[name]
        against = "" if category.has_reference else f" vs {category.levels[other]}"
        return f"{name}={category.levels[level]}{against}"

    def contrast_columns(self, covariate: Label) -> range:
        """Its line, or its indicators but for the first level's. Their products span those of all
        the levels, and each coefficient is then a difference from the first."""
        variables, at = self.variables, self.covariate_columns.index(covariate)
        start = self._starts[len(self.feature_columns) + 1 + at]
        width = variables.width[start] if variables.is_level[start] else 1
        return range(start + variables.is_centred[start], start + width)

    @cached_property
    def planned_products(self) -> Terms:
        """The two columns of which each of `planned_columns` is the product."""
        cells = [x for pair in self.planned for x in product(*map(self.contrast_columns, pair))]
        return Terms.products(*np.reshape(cells, (-1, 2)).T)

    @property
    def planned_columns(self) -> Int[np.ndarray, " p"]:
        return np.arange(len(self.names) - len(self._planned_names), len(self.names))

    def planned_between(self, one: Label, other: Label) -> list[int]:
        """The columns of this pair, if it is planned."""
        if [one, other] not in self.planned and [other, one] not in self.planned:
            return []
        own = [*self.contrast_columns(one), *self.contrast_columns(other)]
        return self.planned_columns[np.isin(self.planned_products.factors, own).all(1)].tolist()

    @property
    def covariates(self) -> Int[np.ndarray, " c"]:
        """Their own columns."""
        return np.arange(self.feature_count + 1, len(self.names) - len(self._planned_names))

    def as_products(self, terms: Terms) -> Terms:
        """With each of `planned_columns` written as its two factors, so that it follows them."""
        factors, at = terms.factors.copy(), Terms.mains(self.planned_columns).locate(terms)
        factors[at >= 0, :2] = self.planned_products.factors[at[at >= 0]]
        return Terms(factors=factors)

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
        is_planned = np.arange(len(start)) >= len(start) - len(self._planned_names)
        return Variables(start, widths.repeat(widths), is_curve, is_level, is_centred, is_planned)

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
        """A variable's values in the user's units, or the codes of its levels. A value that was
        filled becomes the nearest that the variable can have."""
        is_level = self.variables.is_level[start]
        own = np.array(self.variables.whole([start]) if is_level else [start])
        values = rows.columns(Terms.mains(own)) * self.spreads[own, None] + self.centers[own, None]
        if not is_level:
            return self.as_recorded(start, values[0])
        if self.categories[self.variable_name(start)].has_reference:
            values = np.vstack([1 - values.sum(0), values])
        return values.argmax(0).astype(float)

    def as_recorded(self, column: int, values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """A line's values in the user's units, with those that a regression filled at the nearest
        that it can have, if it has two values or whole ones."""
        if self.imputation is None or column >= self.feature_count:
            return values
        return self.imputation.regressions.as_recorded(self._line_of[column], values)

    @cached_property
    def _line_of(self) -> Int[np.ndarray, " k-1"]:
        """For each column but the intercept."""
        return np.cumsum(~np.delete(self.variables.is_curve, self.feature_count)) - 1

    @cached_property
    def _curves_by_line(self) -> CurvesByLine:
        if self.curves is None:
            return {}
        lines = self._starts[self.curves.variables].tolist()
        return {line: partial(self.curves.at, which) for which, line in enumerate(lines)}

    @cached_property
    def is_marker(self) -> Bool[np.ndarray, " k"]:
        markers = set() if self.markers is None else set(self.markers.index.tolist())
        return np.array([name in markers for name in self.names])

    def loci(self, columns: Iterable[int]) -> pd.DataFrame:
        """The map's rows for those of these columns that are markers, in order, by column."""
        if self.markers is None:
            return pd.DataFrame(columns=["chromosome", "position", "allele"])
        columns = list(columns)
        found = self.markers.index.get_indexer(pd.Index(list(map(self.variable_name, columns))))
        return self.markers.iloc[found].set_axis(columns)[found >= 0]

    def standardise(self, lines: Columns, rows: np.ndarray | None = None) -> DesignMatrix:
        """`lines` has a column for each name but the intercept, the curves and the planned pairs.
        The result has no random terms yet."""
        d, n = self.feature_count, lines.table.shape[0] if rows is None else int(rows.sum())

        def part(chosen: np.ndarray, first: int, imputation: Imputation | None) -> Features:
            at, curves = slice(first, first + len(chosen)), {}
            coding = Coding(center=self.centers[at], spread=self.spreads[at], fill=self.means[at])
            for which, (column, own) in enumerate(self._curves_by_line.items()):
                if first <= column < at.stop:
                    if imputation is not None:
                        own = partial(imputation.averaged, own, which, lines, chosen[column], rows)
                    curves[column - first] = own
            regressions = None if imputation is None else imputation.regressions
            shared = sharing_calls(lines, chosen, rows, regressions, coding, curves)
            if shared is not None:
                return shared
            blocks = partial(lines.take(chosen).blocks, rows)
            if imputation is not None:
                blocks = partial(imputation.regressions.filled, lines, chosen, rows)
            return standardised(blocks, (len(chosen), n), coding, curves)

        features = part(self._line_of[:d], 0, self.imputation)
        covariates = part(self._line_of[self.covariates - 1], d + 1, None)[:]
        own = np.vstack([np.ones(n), covariates])
        products = own[self.planned_products.factors - d].prod(1)
        return DesignMatrix(features=features, unpenalised=np.vstack([own, products]))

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
