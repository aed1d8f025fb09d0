"""What one column holds: numbers, categories, or something that is refused."""

import datetime
import decimal
import numbers
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._data.names import listing, to_python
from kit._data.table import NUMERIC_KINDS
from kit._errors import InputError

_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
_TIMES = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    np.datetime64,
    np.timedelta64,
    pd.Period,
)
# Numbers as spreadsheets write them, such as "1,5", "$1 200", "15%", and "(3)" or "3.00-" for -3.
_WRITTEN_NUMBER = re.compile(
    r"\s*[-+−$€£(]*\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£]?((?<=\.\d\d)-|\))?\s*"
)
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _MONTH_NUMBER, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"(1[89]|20)\d\d"
_NTH, _WORD, _BREAK = rf"{_DAY}(st|nd|rd|th|er|\.)?", r"[^\W\d_]{3,}\.?", r"[-/.,' ]+"
# A month or a weekday alone is a label, and so are ranges such as 1-5 and genes such as SEPT2.
_DATE_FORMS = (
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}",
    rf"{_YEAR}{_BREAK}({_MONTH_NUMBER}|{_WORD}){_BREAK}{_NTH}\.?",  # 2024.01.03, 2024-Jan-03
    rf"({_DAY}|\d\d(?=[-/]\d\d[-/]))[-/.]{_DAY}[-/.]\d\d",  # 1/3/24, 99-01-03
    rf"{_NTH}{_BREAK}((of|de) )?({_DAY}|{_WORD}){_BREAK}(de )?{_YEAR}",  # 3. Januar 2024
    rf"{_NTH}( of)?({_BREAK})?{_MONTH}(({_BREAK})?({_YEAR}|\d\d))?",  # 03JAN24, 3-Jan
    rf"{_MONTH}{_BREAK}({_NTH}{_BREAK})?({_YEAR}|\d\d|{_NTH})",  # Jan 3, 2024; Jan-24
    rf"{_YEAR}[-/]({_MONTH_NUMBER}|W\d\d(-\d)?)|{_MONTH_NUMBER}[-/]{_YEAR}",  # 2024-01, 1/2024
    rf"{_YEAR}{_BREAK}{_MONTH}|{_MONTH}{_YEAR}",
    rf"{_YEAR} ?[年년] ?\d\d? ?[月월]( ?\d\d? ?[日일])?",
    rf"{_YEAR}\d{{4}}(?=T\d)",  # 20240103T1030
)
_WRITTEN_DATE = re.compile(
    rf"\s*((mon|tue|wed|thu|fri|sat|sun)[a-z]*{_BREAK})?({'|'.join(_DATE_FORMS)})"
    r"(T\d.*|(,? +(at +)?|:|_)\d\d?([:.h]\d\d| ?[ap]m).*| \d\d)?\s*",  # and a time of day
    re.IGNORECASE,
)
_BLANK = re.compile(r"[\s\u200b\ufeff]*")
_IF_LABELS = 'If they are labels, convert it with astype("category"), or in Polars to Categorical.'
_FEW_LEVELS = 10  # so few are no sign of an identifier, unless none of them repeats


class Coded(NamedTuple):
    """A category column: row r has `levels[codes[r]]`, or NaN for a code if it is missing."""

    codes: Float[np.ndarray, " n"]
    levels: list[str]


def read_feature(column: pd.Series, subject: str) -> np.ndarray | Coded:
    """A training column as numbers or as categories. `subject` names it in messages."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = distinct_values(column, subject)
        if not any(isinstance(value, str) for value in distinct):
            return decode(codes, distinct)
        if _mostly(_WRITTEN_DATE, codes, distinct):
            raise InputError(
                f"{subject} holds dates as text ({listing(distinct[:2])}). Convert it to a "
                f"number, such as days since a start, or drop it. {_IF_LABELS}"
            )
        if _mostly(_WRITTEN_NUMBER, codes, distinct):
            raise InputError(f"{_text_found(column, subject, codes, distinct)} {_IF_LABELS}")
    coded = read_groups(column, subject)
    levels, rows = len(coded.levels), int(np.isfinite(coded.codes).sum())
    if levels > max(rows / 2, _FEW_LEVELS) or levels == rows > 2:
        raise InputError(
            f"{subject} has {levels:,} different values in {rows:,} rows "
            f"({listing(coded.levels)}), so it looks like an identifier. "
            "Drop it or leave it out of features=, or merge it into fewer categories. If it says "
            "which rows belong together, name it in random=."
        )
    return coded


def read_numbers(column: pd.Series, subject: str) -> Float[np.ndarray, " n"]:
    """A float64 copy of a column that must hold numbers, with NaN for a missing value."""
    if column.dtype.kind in NUMERIC_KINDS:
        return column.to_numpy(float, copy=True, na_value=np.nan)
    codes, distinct = distinct_values(column, subject)
    if any(isinstance(value, str) for value in distinct):
        raise InputError(_text_found(column, subject, codes, distinct))
    return decode(codes, distinct)


def read_levels(column: pd.Series, subject: str) -> Coded:
    """The levels that occur, in the order of a category type, or else sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.remove_unused_categories()
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories.tolist()
        names = [level_name(value) for value in distinct]
        levels = list(dict.fromkeys(names))
    else:
        codes, distinct = _factorize(column, subject)
        names = [level_name(value) for value in distinct]
        levels = sorted(set(names))
    code_of = {level: code for code, level in enumerate(levels)}
    return Coded(decode(codes, [code_of[name] for name in names]), levels)


def read_groups(column: pd.Series, subject: str) -> Coded:
    """As `read_levels`, with blank text as a gap."""
    return _without_blanks(read_levels(column, subject))


def is_blank(value: Any) -> bool:
    """Text that shows nothing is a gap, since that is how an empty cell often arrives."""
    return isinstance(value, str) and _BLANK.fullmatch(value) is not None


def _without_blanks(coded: Coded) -> Coded:
    codes, levels = _blanks_as_missing(np.nan_to_num(coded.codes, nan=-1).astype(int), coded.levels)
    return Coded(np.where(codes < 0, np.nan, codes), levels)


def _blanks_as_missing(codes: np.ndarray, distinct: list[Any]) -> tuple[np.ndarray, list[Any]]:
    kept = [code for code, value in enumerate(distinct) if not is_blank(value)]
    new_codes = np.full(len(distinct) + 1, -1)  # the last is for a gap's code, -1
    new_codes[kept] = range(len(kept))
    return new_codes[codes], [distinct[code] for code in kept]


def _mostly(pattern: re.Pattern[str], codes: np.ndarray, distinct: list[Any]) -> bool:
    """Whether most rows match, or most distinct values: a gap marker may fill most rows."""
    matches = np.array([bool(pattern.fullmatch(str(value))) for value in distinct])
    return bool(matches.mean() > 0.5 or matches[codes[codes >= 0]].mean() > 0.5)


def level_name(value: Any) -> str:
    # One missing value turns a column of integers into floats, and 4.0 must still match 4.
    value = to_python(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def decode(codes: np.ndarray, distinct: list[Any]) -> np.ndarray:
    return np.array([*distinct, np.nan], float)[codes]


def _factorize(column: pd.Series, subject: str) -> tuple[np.ndarray, list[Any]]:
    try:
        codes, distinct = pd.factorize(column.to_numpy(object))
    except TypeError as error:
        raise InputError(
            f"{subject} holds lists or other containers. Give each value a column of its own."
        ) from error
    return codes, list(distinct)


def distinct_values(column: pd.Series, subject: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's code (-1 if missing) and the distinct values, all of them numbers or text."""
    codes, distinct = _blanks_as_missing(*_factorize(column, subject))
    for value in distinct:
        if isinstance(value, _TIMES):
            raise InputError(
                f"{subject} holds dates or times (such as {value}). Convert it to a number, "
                "such as days since a start, or drop it."
            )
        if not isinstance(value, (str, *_NUMBERS)):
            raise InputError(
                f"{subject} holds {type(value).__name__} values (such as {value!r:.60}). "
                "Convert it to real numbers or to text, or drop it."
            )
    return codes, distinct


def _text_found(column: pd.Series, subject: str, codes: np.ndarray, distinct: list[Any]) -> str:
    """Says which values keep a column from being numeric."""
    parsed = pd.to_numeric(pd.Series([str(value) for value in distinct]), errors="coerce")
    bad = np.flatnonzero(parsed.isna())
    if not bad.size:
        return f"{subject} holds numbers stored as text. Convert it with pandas.to_numeric."
    rows, total = np.flatnonzero(np.isin(codes, bad)), int((codes >= 0).sum())
    found = (
        f"{subject} is text: {len(rows):,} of its {total:,} values are not numbers "
        f"({listing([distinct[code] for code in bad])}; "
        f"the first is in row {to_python(column.index[rows[0]])!r})."
    )
    if any(_WRITTEN_NUMBER.fullmatch(str(distinct[code])) for code in bad):
        return f"{found} Remove units and separators, or read the file with decimal= or thousands=."
    if len(rows) == total:
        return f"{found} It must hold numbers."
    return (
        f'{found} Convert it with pandas.to_numeric(..., errors="coerce") and pass missing="drop".'
    )
