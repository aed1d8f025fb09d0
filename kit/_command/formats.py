"""From a CSV, TSV, Parquet or xlsx file to its columns. pandas reads it, as the flags say."""

import io
import lzma
import tarfile
import warnings
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from kit._errors import InputError
from kit._util.names import listing, pluralise, suggestion

# What pandas raises for a file that is absent, is no table, or is a damaged archive.
UNREADABLE = (OSError, ValueError, LookupError, EOFError, ImportError, SyntaxError)
DAMAGED = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
WORKBOOKS, OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xlsb", ".xls", ".ods")
PARQUET, TAB_SEPARATED = (".parquet", ".pq"), {".tsv", ".tab"}
TITLE_ROWS = 30  # how far down to look for the names, to say where they are
UNNAMED = "Unnamed: "  # and the column's place, as pandas has it


@dataclass(frozen=True)
class TableFile:
    """A file, and how it was saved."""

    data: Path
    sep: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    na_values: Sequence[str] = ()
    sheet: str | None = None
    skip_rows: int = 0
    row_names: bool = False

    @classmethod
    def of(cls, args: Namespace) -> Self:
        return cls(**{each.name: getattr(args, each.name) for each in fields(cls)})

    @property
    def suffix(self) -> str:
        return self.data.suffix.lower()

    @property
    def separator(self) -> str:
        if self.sep is not None:
            return self.sep.replace(r"\t", "\t")
        return "\t" if TAB_SEPARATED & {each.lower() for each in self.data.suffixes} else ","

    @property
    def number_form(self) -> dict[str, Any]:
        """As arguments of `pandas.read_csv`."""
        gaps = list(self.na_values)
        return {"decimal": self.decimal, "thousands": self.thousands, "na_values": gaps}


def load_parquet(source: TableFile) -> pd.DataFrame:
    """With the file's own types, and rows numbered from 1."""
    with _reading(source, "It must be a whole Parquet file."):
        table = pd.read_parquet(source.data)
    if table.index.names != [None] or table.index.dtype.kind not in "iu":  # it holds data
        table = table.reset_index(names=[name or "" for name in table.index.names])
    return table.set_axis(_names(table.columns), axis=1).set_axis(range(1, len(table) + 1))


def load_cells(source: TableFile, needed: Sequence[str], labels: Collection[str]) -> pd.DataFrame:
    """Under the names as written, with rows numbered as in a spreadsheet. A column is text if it
    is one of `labels`, or is not plainly numbers. `needed` are names that the header should have.
    """
    if source.suffix in OTHER_WORKBOOKS:
        raise InputError(f"'{source.data}' is a spreadsheet. Save the sheet as .xlsx or as CSV.")
    if source.sheet is not None and source.suffix not in WORKBOOKS:
        raise InputError(f"'{source.data}' is no .xlsx workbook. Leave out --sheet.")
    remedy = "It must be a table whose first row names the columns; see --sep and --encoding."
    with _reading(source, remedy):
        text = _Text(source)
        top, names = text.header(needed)
        form = {"header": None, "names": range(len(names))}
        table = text.parse(**form, skiprows=top + 1, **source.number_form)
        table = table.set_axis(table.index + 1).copy()  # a copy is quicker to index
        # The other columns again, as written, since a word for a gap may be a label in them.
        is_text = np.array([dtype.kind not in "biuf" for dtype in table.dtypes])
        is_label = pd.Index(names).isin(labels)
        again = np.flatnonzero(is_text | table.isna().all() | is_label)
        if len(again) and len(table):
            # From the header on, which may be the only row that reaches the last column.
            cells = text.parse(
                **form, skiprows=top, usecols=again.tolist(), dtype=object, na_filter=False
            )
            table = table.drop(columns=again).join(cells).sort_index(axis=1)
    return table.set_axis(names, axis=1).set_axis(table.index + top + 1)


def load_matrix(source: TableFile) -> pd.DataFrame:
    """Numbers, with labels in the first row and the first column."""
    if source.suffix in PARQUET:
        table = load_parquet(source)
    else:
        with _reading(source, "It must be a matrix with labelled rows and columns."):
            table = _Text(source).parse(converters={0: str.strip}, **source.number_form)
        table = table.set_axis(_names(table.columns), axis=1)
    return table.set_index(table.columns[0]).dropna(how="all")


class _Text:
    """Rows of separated values, which can be read more than once."""

    def __init__(self, source: TableFile) -> None:
        self.source, self.content = source, None
        self.form: dict[str, Any] = {"sep": source.separator, "encoding": source.encoding}
        if source.suffix in WORKBOOKS:
            self.content, self.form = _sheet(source).encode(), {"sep": "\t"}
        elif source.data.is_fifo():
            self.content = source.data.read_bytes()
        if len(self.form["sep"]) != 1 and self.form["sep"] != r"\s+":
            raise InputError(
                rf"--sep takes one character, '\t' for a tab or '\s+' for any spaces, but it is "
                f"{source.sep!r}."
            )

    def parse(self, **more: Any) -> pd.DataFrame:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it means lost values
            return pd.read_csv(
                self.source.data if self.content is None else io.BytesIO(self.content),
                index_col=False,  # or a separator at the end of each row shifts every column
                skip_blank_lines=False,  # so that rows keep their numbers
                low_memory=False,
                **self.form,
                **more,
            )

    def header(self, needed: Sequence[str]) -> tuple[int, list[str]]:
        """How many rows are above it, and the names."""
        path, rows = self.source.data, self._rows_from(self.source.skip_rows)
        top, cells = next(rows, (0, []))
        if not cells:
            below = f" below row {self.source.skip_rows}" * bool(self.source.skip_rows)
            raise InputError(f"cannot read '{path}': it is empty{below}.")
        if cells[0].strip('"').startswith("sep="):
            raise InputError(
                f"'{path}' starts with Excel's sep= line. Delete it or pass --skip-rows "
                f"{top + 1}, and pass its separator as --sep."
            )
        if needed and set(needed).isdisjoint(cells):
            for at, lower in rows:
                if found := [name for name in needed if name in lower]:
                    raise InputError(
                        f"'{path}' has {found[0]!r} in row {at + 1}, but the first row must name "
                        f"the columns. Delete any title above the names or pass --skip-rows {at}."
                    )
            if len(cells) == 1:
                raise InputError(
                    f"'{path}' has only one column, {listing(cells)}. Its first row must name the "
                    "columns, with no title above. If commas do not separate them, pass --sep, and "
                    "for decimal commas --decimal too."
                )
        if self.source.row_names and cells[0]:
            _, first = next(self._rows_from(top + 1), (0, []))
            if len(first) != len(cells) + 1:
                raise InputError(
                    f"every column of '{path}' has a heading. Leave out --row-names, and name a "
                    "column of names in --id."
                )
            cells = ["", *cells]
        width = max(at for at, name in enumerate(cells) if name) + 1
        is_short = (len(lower) < width for _, lower in self._rows_from(top + 1))
        if next(is_short, False) and all(is_short):
            raise InputError(
                f"'{path}' has {width:,} names, but its rows have fewer values, so the names may "
                "be over the wrong columns. Quote any name that holds the separator."
            )
        return top, _names(cells)

    def _rows_from(self, start: int) -> Iterator[tuple[int, list[str]]]:
        """The first few that are not empty. Each is read by itself, since their lengths differ,
        and since pandas would rename a second 'dose' in a header to 'dose.1'."""
        for at in range(start, start + TITLE_ROWS):
            try:
                row = self.parse(skiprows=at, nrows=1, header=None, dtype=object, na_filter=False)
            except pd.errors.EmptyDataError:
                continue
            if any(cells := [cell.strip() for cell in row.to_numpy().ravel()]):
                yield at, cells


def _sheet(source: TableFile) -> str:
    """As tab-separated text, so that its cells follow the same rules as those of a CSV file."""
    remedy = "It must be a whole .xlsx workbook, with no password."
    with _reading(source, remedy), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it leaves out
        sheets = pd.read_excel(
            source.data, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    filled = [name for name, cells in sheets.items() if not cells.empty]
    if source.sheet is None and len(filled) > 1:
        raise InputError(
            f"'{source.data}' has {pluralise(len(filled), 'sheet')}: {listing(filled, 20)}. "
            "Name one in --sheet."
        )
    if source.sheet is not None and source.sheet not in sheets:
        raise InputError(
            f"'{source.data}' has no sheet {source.sheet!r}. {suggestion(source.sheet, filled)}"
        )

    def written(cell: Any) -> Any:
        is_number = isinstance(cell, float) and not np.isnan(cell)
        return str(cell).replace(".", source.decimal) if is_number else cell

    cells = sheets[source.sheet or next(iter(filled or sheets))]
    return cells.map(written).to_csv(sep="\t", header=False, index=False)


def _names(header: Any) -> list[str]:
    return [str(name).strip() or f"{UNNAMED}{at}" for at, name in enumerate(header)]


@contextmanager
def _reading(source: TableFile, remedy: str) -> Iterator[None]:
    start = f"cannot read '{source.data}':"
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{start} {error.strerror or 'No such file'}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(
            f"{start} it is not {source.encoding} text. Pass --encoding: Excel on Windows writes "
            "cp1252 in Western Europe and America, and its 'Unicode Text' is utf-16."
        ) from error
    except (pd.errors.ParserWarning, pd.errors.ParserError) as error:
        found = f" ({str(error).strip()})" if isinstance(error, pd.errors.ParserError) else ""
        raise InputError(
            f"{start} its rows do not match the names in its first row{found}. Check --sep and "
            "--decimal, and quote any value that holds the separator. If R wrote it with row "
            "names, give them a heading or pass --row-names."
        ) from error
    except (*UNREADABLE, *DAMAGED) as error:
        raise InputError(f"{start} {str(error).strip().rstrip('.')}. {remedy}") from error
