"""A y beside genotypes: PLINK's codes for a missing value, and several rows for a sample."""

from typing import Any

import numpy as np
import pandas as pd

from kit._checks.data import is_real
from kit._data.fam import joined_without_codes, may_be_status, without_codes
from kit._data.genotypes import Genotypes
from kit._data.ids import names_in_common, warn_of_unmatched
from kit._options import Options
from kit._util.names import is_label, listing, pluralise, warn


def as_plink_reads(X: Any, y: Any, keywords: dict[str, Any]) -> tuple[Any, Any]:
    """X and y, without the rows in which y is a code. A code in another joined column that is used
    becomes a gap. An array is no file of PLINK's, and is left as it is."""
    if not isinstance(X, Genotypes):
        return X, y
    options = Options(**keywords)

    def is_kept_in(values: pd.Series) -> Any:
        name: Any = "y" if values.name is None else values.name
        if is_real(name, options.real_values):
            return np.full(len(values), True)
        read = without_codes(values, may_be_status(keywords.get("family"), options.trials))
        return values.isna().to_numpy() | read.notna().to_numpy()

    used = [*options.covariate_columns, *(options.features or ()), *(options.noise or ())]
    X = joined_without_codes(X, (x for x in used if not is_real(x, options.real_values)))
    if is_label(y) and y in X._joined:
        return X._of_samples(is_kept_in(X._joined[y])), y
    y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y
    if not isinstance(y, pd.Series):
        return X, y
    X, is_kept = _with_rows_of(X, y), is_kept_in(y)
    if not X._samples.index.is_unique:
        is_shared = names_in_common(X._samples, y.index, "y").isin(X._samples.index)
        X = X._of_samples(is_kept[is_shared]) if is_shared.sum() == len(X) else X
    return X, y[is_kept]


def _with_rows_of(X: Genotypes, y: pd.Series) -> Genotypes:
    ids, names = X._samples.index, names_in_common(X._samples, y.index, "y")
    if not ids.is_unique or (shared := names[names.isin(ids)]).is_unique:
        return X
    repeated = list(shared[shared.duplicated()].unique())
    warn(f"y has several rows for {pluralise(len(repeated), 'sample')}: {listing(repeated, 3)}.")
    warn_of_unmatched(ids, names, "y")
    return X.select(shared.unique()).join(pd.DataFrame(index=shared))
