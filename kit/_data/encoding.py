"""What training learnt about the columns, to read new rows and to restore names and units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._data.categories import UNSEEN, Category
from kit._data.columns import Columns
from kit._data.counts import Event, read_trials
from kit._data.missing import find_missing
from kit._data.names import Label, check_option, is_label, listing, pluralise, suggestion, to_python
from kit._data.response import read_offset
from kit._data.scaling import standardised
from kit._data.table import Table, read_table
from kit._data.values import read_levels, read_numbers
from kit._errors import InputError
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms

INTERCEPT = "intercept"


class NewRows(NamedTuple):
    """Checked, but not yet dense: a sparse X may be too large for that."""

    encoding: "Encoding"
    columns: Columns
    offset: Float[np.ndarray, " n"]  # on the link's scale; zeros if the model has none
    trials: Float[np.ndarray, " n"]
    index: pd.Index  # type: ignore[assignment]

    @property
    def size(self) -> int:
        return len(self.index)

    @property
    def rows(self) -> DesignMatrix:
        """All of them, on the standardised scale."""
        return self.encoding.standardise(self.columns)

    def take(self, rows: slice) -> DesignMatrix:
        return self.encoding.standardise(self.columns.of_rows(rows))


@dataclass(frozen=True, eq=False)
class Encoding:
    """`names` and the arrays follow `Terms`: the features, the intercept, the covariates."""

    names: list[Label]
    centers: Float[np.ndarray, " k"]
    spreads: Float[np.ndarray, " k"]
    means: Float[np.ndarray, " k"]  # unlike the centers, also without standardising
    feature_count: int
    response_name: Label
    response_center: float
    response_spread: float
    weight_scale: float  # the user's weights are this times the model's precisions
    feature_columns: list[Label]  # the input's columns, before categories are expanded
    covariate_columns: list[Label]
    categories: dict[Label, Category]
    left_out: list[Label]  # constant columns
    layout: list[Label] | None  # what the columns of an array stand for, if that is clear
    from_frame: bool
    has_offset: bool
    imputes: bool
    imputed: dict[Label, int] | None  # gaps filled, by column; older files did not count them
    event: Event | None
    non_event: str | None  # the other label of a binary y; older files did not keep it

    def rows(
        self, X: Any, *, offset: Any = None, trials: Any = None, unseen: str = "raise"
    ) -> NewRows:
        """New rows, matched with the fit's columns and checked."""
        check_option("unseen", unseen, ("raise", "average"))
        table = read_table(X)
        labels = [*self.feature_columns, *self.covariate_columns]
        positions = self._match(table, labels)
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
                f"{missing_values.describe(table.index)} Fill or drop those rows. A fit with "
                'missing="impute" fills features, but never a covariate, the offset or the trials.'
            )
        for position, rows in averaged.items():
            columns.converted[position][rows] = np.nan  # so that each indicator gets its mean
        counts = {
            position: len(self.categories[label].levels)
            for label, position in zip(labels, positions.tolist(), strict=True)
            if label in self.categories
        }
        return NewRows(self, columns.expand(counts), offsets, trials, table.index)

    def standardise(self, columns: Columns, rows: np.ndarray | None = None) -> DesignMatrix:
        """The rows of `columns`, which has an entry for each name but the intercept."""
        d = self.feature_count
        centers, spreads, means = np.delete([self.centers, self.spreads, self.means], d, axis=1)
        features, covariates = (
            standardised(columns.take(part), centers[part], spreads[part], means[part], rows)
            for part in (slice(d), slice(d, None))
        )
        return DesignMatrix(
            features=features, unpenalised=np.vstack([np.ones(features.shape[1]), covariates[:]])
        )

    def features_named(self, name: Any) -> list[int]:
        """Indices into `names`: several for a category, and a paired covariate's as a feature."""
        name = to_python(name)
        if is_label(name):
            if name in self.categories:
                return [self._index_of[each] for each in self.categories[name].names(name)[1:]]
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

    def units(self, terms: Terms) -> Float[np.ndarray, " t"]:
        """What turns each term's standardised effect into one in the user's units."""
        return self.response_spread / terms.product_of(self.spreads)

    @cached_property
    def _index_of(self) -> dict[Label, int]:
        d = self.feature_count
        index_of = dict(zip(self.names[:d], range(d), strict=True))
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
