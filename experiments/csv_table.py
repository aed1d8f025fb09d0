"""A CSV file as people keep it, as a frame of numbers and labels. `case_study.py` reads with it."""

import csv
import io
import lzma
import re
import warnings
import zipfile
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kit import InputError
from kit._data.names import listing, pluralise
from kit._data.values import is_blank

# What pandas raises for a file that is absent, is no table, or is a damaged archive.
UNREADABLE = (OSError, ValueError, LookupError, EOFError, ImportError)
DAMAGED = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ALWAYS_MISSING = ("", "#N/A", "#NA", "<NA>")  # only programs write these, and never as labels
MAYBE_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None")  # gaps among numbers
SUMMARY_LABEL = re.compile(
    r"(\S+[ -])?((sub)?totals?|sum|summe|gesamt|totaal|totale)(\W.{0,20})?"
    r"|(mean|average|median|sd):?",
    re.IGNORECASE,
)
ROUNDING = 1e-3  # relative: a sheet adds up more digits than it writes
FIRST_ROW = 2  # so that messages number rows as a spreadsheet does
Note = Callable[[str], None]


def read_csv(options: Namespace, is_used: Callable[[str], bool], note: Note) -> pd.DataFrame:
    """Only a column that `is_used` can be refused, or be the subject of a note."""
    table = _load(options)
    names = pd.Series(table.columns)
    if repeated := [name for name, count in Counter(names).items() if count > 1 and is_used(name)]:
        places = (np.flatnonzero(names == repeated[0]) + 1).tolist()
        raise InputError(
            f"'{options.data}' has duplicate column names: {listing(repeated)} (the first in "
            f"columns {listing(places)}). Rename them, or leave them out with --exclude."
        )
    table = table.loc[:, ~table.columns.duplicated()]

    is_text = [dtype.kind not in "biuf" for dtype in table.dtypes]
    numbers, text = table.loc[:, np.logical_not(is_text)], _trimmed(table.loc[:, is_text], options)
    if len(headers := _header_rows(text, table.shape[1])):
        note(f"Left out {_rows(headers)}, where the header is repeated.")
        text = text.drop(headers)
    is_label = text.isin([cell for cell in _distinct(text) if SUMMARY_LABEL.fullmatch(cell)])
    values = _typed(text.mask(is_label), options).join(numbers)
    if len(totals := _total_rows(values.select_dtypes("number"), text, is_label, options)):
        note(f"Left out {_rows(totals)}, with the totals of other rows.")
    if len(totals) or is_label.any(axis=None):
        values = _typed(text.drop(totals), options).join(numbers)

    labels = values.select_dtypes(object)
    labels = labels[list(filter(is_used, labels.columns))]
    if words := [cell for cell in _distinct(labels) if cell in MAYBE_MISSING]:
        note(
            f"Read {listing(words)} as a label in "
            f"{listing(list(labels.columns[labels.isin(words).any()]))}. For a missing value, "
            f"pass --na-values {' '.join(words)}."
        )
    categories = {name: "category" for name in options.categories if name in values}
    values = values[table.columns]
    return values.astype(categories) if categories else values


def _load(options: Namespace) -> pd.DataFrame:
    """Under the names as written. A column that is not plainly numbers is text."""
    path = options.data
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"'{path}' is a spreadsheet. Save the sheet as CSV, and give that file.")
    form: dict[str, Any] = {
        "sep": options.sep.replace(r"\t", "\t"),
        "encoding": options.encoding,
        "index_col": False,  # or a separator at the end of each row shifts every column
        "low_memory": False,
    }
    try:
        piped = path.read_bytes() if path.is_fifo() else None  # it can be read only once

        def parse(**more: Any) -> pd.DataFrame:
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)  # it means lost values
                return pd.read_csv(path if piped is None else io.BytesIO(piped), **form, **more)

        # By itself, since pandas would rename a second 'dose' to 'dose.1'.
        header = parse(header=None, nrows=1, dtype=object, na_filter=False).iloc[0]
        names = [name.strip() or f"Unnamed: {at}" for at, name in enumerate(header)]
        _check_header(names, options)
        table = parse(**_number_form(options))
        table = table.set_axis(range(len(names)), axis=1).copy()  # a copy is quicker to index
        # The other columns again, as written, since a word for a gap may be a label in them.
        is_text = np.array([dtype.kind not in "biuf" for dtype in table.dtypes])
        again = np.flatnonzero(is_text | table.isna().all() | np.isin(names, options.categories))
        if len(again):
            text = parse(usecols=again.tolist(), dtype=object, na_filter=False)
            table = table.drop(columns=again).join(text.set_axis(again, axis=1)).sort_index(axis=1)
    except InputError:
        raise
    except (pd.errors.ParserWarning, pd.errors.ParserError) as error:
        found = f" ({str(error).strip()})" if isinstance(error, pd.errors.ParserError) else ""
        raise InputError(
            f"cannot read '{path}': its rows do not match the names in its first row{found}. "
            "Delete any title above the names, name a first column of row names (R writes none), "
            "and quote any value that holds the separator; see also --sep and --decimal."
        ) from error
    except (*UNREADABLE, *DAMAGED) as error:
        raise InputError(
            f"cannot read '{path}': {str(error).strip().rstrip('.')}. It must be a table "
            "whose first row names the columns; see --sep and --encoding."
        ) from error
    return table.set_axis(names, axis=1).set_axis(table.index + FIRST_ROW)


def _number_form(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("decimal", "thousands", "na_values")}


def _check_header(names: list[str], options: Namespace) -> None:
    if names[0].startswith("sep="):
        raise InputError(
            f"'{options.data}' starts with Excel's sep= line. Delete it, and pass its separator "
            "as --sep."
        )
    if len(names) == 1:
        raise InputError(
            f"'{options.data}' has only one column, {listing(names)}. Its first row must name "
            "the columns, with no title above. If commas do not separate them, pass --sep, and "
            "for decimal commas --decimal too."
        )


def _distinct(text: pd.DataFrame) -> list[str]:
    return [cell for cell in pd.unique(text.to_numpy(object).ravel()) if isinstance(cell, str)]


def _trimmed(text: pd.DataFrame, options: Namespace) -> pd.DataFrame:
    """Every cell as text without the spaces around it, or as a gap."""
    codes, distinct = pd.factorize(text.to_numpy(object).ravel())
    missing = {*ALWAYS_MISSING, *(options.na_values or [])}
    cells = [str(cell).rstrip("\0").strip() for cell in distinct]
    kept = np.array([*(None if c in missing or is_blank(c) else c for c in cells), None], object)
    return pd.DataFrame(kept[codes].reshape(text.shape), text.index, text.columns, dtype=object)


def _typed(text: pd.DataFrame, options: Namespace) -> pd.DataFrame:
    """Numbers in each column where pandas, with its words for a gap, finds nothing else."""
    if text.empty:
        return text
    parsed = pd.read_csv(
        io.StringIO(text.to_csv(header=False, index=False, quoting=csv.QUOTE_ALL)),
        header=None,
        low_memory=False,
        **_number_form(options),
    )
    parsed = parsed.set_axis(text.index).set_axis(text.columns, axis=1)
    labels = [
        name
        for name, column in parsed.items()
        if name in options.categories
        or pd.api.types.infer_dtype(column) == "string"
        or (column.isna().all() and text[name].nunique() > 1)  # only None and NA, say
    ]
    return parsed.drop(columns=labels).join(text[labels])


def _header_rows(text: pd.DataFrame, width: int) -> pd.Index:
    """Joining files end to end leaves these. A byte-order mark may spoil one name."""
    return text.index[(text.to_numpy() == text.columns.to_numpy()).sum(axis=1) > max(width / 2, 1)]


def _total_rows(
    numbers: pd.DataFrame, text: pd.DataFrame, is_label: pd.DataFrame, options: Namespace
) -> pd.Index:
    """The rows that add up others. A label alone could be data, so the sums must be right too."""
    filled = numbers.notna().to_numpy(bool).any(axis=1)  # so not an empty row or a footnote
    rows, values = numbers.index[filled], numbers.to_numpy(float)[filled]
    labelled = is_label.to_numpy(bool)[filled].any(axis=1)
    plain = np.flatnonzero(~labelled)
    if not len(plain):
        return rows[:0]

    # A subtotal adds up the rows since the last one.
    places, data = np.flatnonzero(labelled), values[plain]
    starts = np.append(0, places[:-1] + 1)
    adds_up = [
        _adds_up(values[at], values[start:at], 1) or _adds_up(values[at], data, 1)
        for start, at in zip(starts, places, strict=False)
    ]
    if sum(adds_up) > len(places) / 2:
        return rows[places]

    totals = []
    for at, is_total in zip(places, adds_up, strict=True):
        if plain[0] < at < plain[-1]:
            continue
        name = is_label.loc[rows[at]].idxmax()
        if is_label[name].to_numpy()[filled][plain[0] : plain[-1]].any():
            continue  # a level, such as a total gastrectomy
        is_numeric = options.response in numbers
        if not is_total and not (is_numeric and pd.isna(numbers.at[rows[at], options.response])):
            raise InputError(
                f"row {rows[at]} has {text.at[rows[at], name]!r} in column {name!r}, so it looks "
                "like totals or another summary of the other rows. Delete the row, or if it is "
                "data, change that label."
            )
        totals.append(at)
    if not totals:  # without a label, one column could add up by chance
        ends = dict.fromkeys([len(rows) - 1, 0])
        totals = [at for at in ends if _adds_up(values[at], np.delete(values, at, axis=0), 2)]
    return rows[totals]


def _adds_up(row: np.ndarray, others: np.ndarray, least: int) -> bool:
    """Whether half of the row's numbers, and at least `least`, are the sums of their columns."""
    with np.errstate(invalid="ignore"):
        is_sum = np.abs(np.nansum(others, axis=0) - row) <= ROUNDING * np.abs(row)
    # A value that other rows have too, such as 0 or 1, can equal the sum by chance.
    is_sum &= np.isfinite(row) & (row != 0) & (others != row).all(axis=0)
    return is_sum.sum() >= max(least, (np.nan_to_num(row) != 0).sum() / 2)


def _rows(rows: pd.Index) -> str:
    return f"{pluralise(len(rows), 'row')} ({listing(rows.tolist())})"
