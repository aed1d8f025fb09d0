"""Finding the rows of a sheet that add up other rows, and so are no observations."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from kit._errors import InputError

_TOTAL = r"((sub)?totals?|sum|summe|gesamt|totaal|totale)(\W.{0,20})?"
_SHORT_LABEL = re.compile(rf"(\S+[ -])?{_TOTAL}|(mean|average|median|sd):?", re.IGNORECASE)
SUMMARY_LABEL = re.compile(rf"{_SHORT_LABEL.pattern}|.{{1,60}}[ -]{_TOTAL}", re.IGNORECASE)
ROUNDING = 1e-3  # relative: a sheet adds up more digits than it writes


def total_rows(
    numbers: pd.DataFrame, text: pd.DataFrame, is_label: pd.DataFrame, responses: Sequence[str]
) -> pd.Index:
    """The rows that add up others. A label alone could be data, so the sums must be right too."""
    filled = np.flatnonzero(numbers.notna().any(axis=1))  # so not an empty row or a footnote
    rows, values = numbers.index[filled], numbers.to_numpy(float)[filled]
    labelled = np.asarray(is_label.to_numpy(bool)[filled].any(axis=1))
    # Several words that end like "New York Total" may be free text, so they need their own sums.
    cells = text.to_numpy(object)[filled]
    is_long = labelled.copy()
    for at, column in np.argwhere(is_label.to_numpy(bool)[filled]):
        is_long[at] &= not _SHORT_LABEL.fullmatch(cells[at, column])
    if is_long.any():
        is_right = np.array(_sums_are_right(values, labelled))[is_long[labelled]]
        labelled[is_long] = is_right & (is_right.mean() > 1 / 2)
        is_label = is_label.copy()
        is_label.loc[rows[~labelled]] = False
    plain = np.flatnonzero(~labelled)
    if not len(plain):
        return rows[:0]

    places, adds_up = np.flatnonzero(labelled), _sums_are_right(values, labelled)
    if sum(adds_up) > len(places) / 2:
        return rows[places]

    totals: list[int] = []
    for at, is_total in zip(places.tolist(), adds_up, strict=True):
        if plain[0] < at < plain[-1]:
            continue
        name = str(is_label.loc[rows[at]].idxmax())
        if is_label[name].to_numpy()[filled][plain[0] : plain[-1]].any():
            continue  # a level, such as a total gastrectomy
        is_unused = bool(responses) and all(
            each in numbers and pd.isna(numbers.at[rows[at], each]) for each in responses
        )
        if not is_total and not is_unused:
            raise InputError(
                f"row {rows[at]} has {text.at[rows[at], name]!r} in column {name!r}, so it looks "
                "like totals or another summary of the other rows. Delete the row, or if it is "
                "data, change that label."
            )
        totals.append(at)
    # Without a label, one column could add up by chance, and so could a grid of rows to predict.
    if responses and not totals:
        ends = dict.fromkeys([len(rows) - 1, 0])
        totals = [at for at in ends if _adds_up(values[at], np.delete(values, at, axis=0), 2)]
    return rows[totals]


def _sums_are_right(values: np.ndarray, labelled: np.ndarray) -> list[bool]:
    """For each labelled row. A subtotal adds up the rows since the last one."""
    places, data = np.flatnonzero(labelled), values[~labelled]
    starts = np.append(0, places[:-1] + 1)
    return [
        _adds_up(values[at], values[start:at], 1) or _adds_up(values[at], data, 1)
        for start, at in zip(starts, places, strict=False)
    ]


def _adds_up(row: np.ndarray, others: np.ndarray, least: int) -> bool:
    """Whether half of the row's numbers, and at least `least`, are the sums of their columns."""
    with np.errstate(invalid="ignore"):
        is_sum = np.abs(np.nansum(others, axis=0) - row) <= ROUNDING * np.abs(row)
    # A value that other rows have too, such as 0 or 1, can equal the sum by chance.
    is_sum &= np.isfinite(row) & (row != 0) & (others != row).all(axis=0)
    return is_sum.sum() >= max(least, (np.nan_to_num(row) != 0).sum() / 2)
