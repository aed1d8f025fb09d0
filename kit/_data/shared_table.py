"""X as several responses share it. A gap in a response changes its rows, and so the centres of all
its features. But those follow from these values and the response's own `Encoding`."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Int

from kit._data.columns import Columns, standardised
from kit._data.derived import SEX, with_derived
from kit._data.encoding import Encoding
from kit._data.shared_calls import sharing_calls
from kit._data.source import Source
from kit._data.table import Table
from kit._data.values import Coded, read_feature
from kit._errors import InputError
from kit._model.features import Coding, Features
from kit._options import Options
from kit._util.names import Label


@dataclass(frozen=True, eq=False)
class SharedTable:
    """The features and the covariates, in the user's units and as compact as a fit's. They are a
    copy, but for the calls of large genotypes, which no one can change."""

    values: Features  # with NaN for a gap, and a category as the codes of its levels
    labels: list[Label]
    levels: dict[Label, list[str]]

    @classmethod
    def of(cls, table: Table, options: Options) -> "SharedTable":
        """It leaves out what each fit will refuse, such as names, which must not be saved."""
        table = with_derived(table, [SEX, *options.covariate_columns])
        roles, converted, levels = Source(table, options, []).roles, {}, dict[Label, list[str]]()
        is_kept = roles.main | roles.covariate
        is_kept[table.locate("covariates", table.derived)] = True
        for at in np.flatnonzero(is_kept & ~table.numeric).tolist():
            is_kept[at] = False
            with suppress(InputError):
                found, is_kept[at] = read_feature(table.column(at), ""), True
                converted[at] = found.codes if isinstance(found, Coded) else found
                levels |= {table.labels[at]: found.levels} if isinstance(found, Coded) else {}
        columns = Columns.of(table, np.flatnonzero(is_kept), converted)
        ones = np.ones(len(columns))
        as_given = Coding(center=0 * ones, spread=ones, fill=np.nan * ones)
        values = sharing_calls(columns, np.arange(len(columns)), None, None, as_given, {})
        if values is None:
            values = standardised(columns.blocks, (len(columns), table.shape[0]), as_given, {})
        return cls(values, columns.labels, levels)

    def features(self, encoding: Encoding, rows: Int[np.ndarray, " n"]) -> Features:
        labels = [*encoding.feature_columns, *encoding.covariate_columns]
        table = with_derived(_Rows(self, rows), labels)
        converted, indicated = {}, {}
        for label, category in encoding.categories.items():
            at = int(table.locate("features", [label])[0])
            code_of = dict.fromkeys(self.levels[label], np.nan)
            code_of |= {level: code for code, level in enumerate(category.levels)}
            coded = Coded(table.column(at).to_numpy(), self.levels[label])
            converted[at], indicated[at] = coded.recoded(code_of), category.indicated
        columns = Columns.of(table, table.locate("features", labels), converted)
        return encoding.standardise(columns.expand(indicated)).features


class _Rows(Table):
    def __init__(self, whole: SharedTable, rows: Int[np.ndarray, " n"]) -> None:
        super().__init__(np.broadcast_to(0.0, (len(rows), len(whole.labels))), whole.labels)
        self._values, self._rows = whole.values, rows

    def block(self, positions: np.ndarray) -> np.ndarray:
        return self._values[positions].take(self._rows, axis=1)

    def column(self, position: int) -> pd.Series:
        return pd.Series(self.block(np.array([position]))[0])
