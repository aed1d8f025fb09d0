"""The levels of category columns: settled in training, named, and matched in new rows."""

import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from kit._data.columns import WHOLE, Columns
from kit._data.names import Label, listing, warn
from kit._data.values import Coded, is_blank
from kit._errors import InputError

UNSEEN = -1  # the code of a level that training did not have


class Category(NamedTuple):
    levels: list[str]
    commonest: int
    has_reference: bool = True  # the first level, which then has no indicator

    @property
    def indicated(self) -> range:
        """The codes of the levels that have an indicator."""
        return range(self.has_reference, len(self.levels))

    def indicator_names(self, label: Label) -> list[str]:
        return self.names(label)[self.has_reference :]

    def names(self, label: Label) -> list[str]:
        return [f"{label}={level}" for level in self.levels]

    def recode(self, column: Coded, label: Label, unseen: str) -> Float[np.ndarray, " n"]:
        """The training code of each new row, or NaN if it is missing."""
        code_of: dict[str, float] = dict.fromkeys(filter(is_blank, column.levels), np.nan)
        # A fit that an earlier release saved may have a blank among its levels.
        code_of |= {level: code for code, level in enumerate(self.levels)}
        new = [level for level in column.levels if level not in code_of]
        if new and unseen == "raise":
            raise InputError(
                f"column {label!r} has levels that the fit never saw: {listing(new)}. It knows "
                f'{listing(self.levels)}. Pass unseen="average" to treat them as the training mix.'
            )
        known = np.array([*(code_of.get(level, UNSEEN) for level in column.levels), np.nan])
        return known[np.nan_to_num(column.codes, nan=-1).astype(int)]


def settle_categories(
    columns: Columns, levels: dict[int, list[str]], used: Bool[np.ndarray, " n"], contrasts: str
) -> dict[int, Category]:
    """Recode, in place, to the levels of the rows used, with the commonest in any gap.

    Both dicts are keyed by position. A column left with one level is constant, and no category.
    """
    categories = {}
    for position, names in levels.items():
        codes = columns.converted[position]
        present = used & ~np.isnan(codes)
        seen, recoded, counts = np.unique(codes[present], return_inverse=True, return_counts=True)
        if len(seen) > 1:
            own = [names[int(code)] for code in seen]
            categories[position] = Category(own, int(counts.argmax()), contrasts == "treatment")
            codes[:] = counts.argmax()
            codes[present] = recoded
    for position, category in categories.items():
        spellings = Counter(map(_plain_spelling, category.levels))
        if alike := [level for level in category.levels if spellings[_plain_spelling(level)] > 1]:
            warn(
                f"Column {columns.table.labels[position]!r} has levels that differ only in case, "
                f"spacing or form: {listing(alike)}. They are fitted as different levels. If they "
                "mean the same, spell them alike."
            )
            break
    return categories


def _plain_spelling(level: str) -> str:
    text = unicodedata.normalize("NFKC", level).strip().rstrip(".")
    return text if len(text) <= 2 else text.casefold()  # AA, Aa and aa are three genotypes


def expanded_names(columns: Columns, categories: dict[int, Category]) -> np.ndarray:
    """The name of each column, once categories are indicators."""
    names = np.array(columns.labels, object)
    if not categories:
        return names
    labels = [columns.table.labels[position] for position in categories]
    names[columns.levels != WHOLE] = [
        name
        for label, category in zip(labels, categories.values(), strict=True)
        for name in category.indicator_names(label)
    ]
    if clashes := [name for name, count in Counter([*names, *labels]).items() if count > 1]:
        raise InputError(
            f"{listing(clashes)} would name both a category's indicator and another column. "
            "Rename one of the columns."
        )
    return names
