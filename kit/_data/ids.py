"""Matching the labels of a frame or a Series with the ids of genotyped samples."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from kit._data.names import listing, pluralise, to_python, warn
from kit._errors import InputError

ABSENT = -1


def places_of_ids(ids: pd.Index, labels: pd.Index, subject: str) -> Int[np.ndarray, " ids"]:
    """Where each id is among the labels, or `ABSENT`. `subject` names the labels' owner."""
    texts = spelt_as(ids, labels)
    is_counter = _may_count_rows(labels, texts, ids)
    if is_counter or not texts.isin(ids).any():
        found = "just counts its rows" if is_counter else f"has {listing(list(labels[:3]))}"
        raise InputError(
            f"{subject} has no sample id in common with the genotypes: its index {found}, and "
            f"their ids are {listing(list(ids))}. Make the ids its index, as with "
            "set_index('sample'). They are in the second column of the .fam file."
            + " If those numbers are the ids, say so with rename_axis('sample')."
            * is_counter
        )
    known = np.flatnonzero(texts.isin(ids))
    if len(repeated := texts[known][texts[known].duplicated()].unique()):
        raise InputError(
            f"{subject} has more than one row for {pluralise(len(repeated), 'sample')}: "
            f"{listing(list(repeated))}. Keep one row for each, or take their mean."
        )
    places = np.full(len(ids), ABSENT)
    places[ids.get_indexer(texts[known])] = known
    return places


def _may_count_rows(labels: pd.Index, texts: pd.Index, ids: pd.Index) -> bool:
    """Row numbers that happen to be ids too would pair each sample with another's values. A frame
    keeps its row numbers when it is sorted or filtered."""
    if labels.name is not None or labels.dtype.kind not in "iu" or texts.equals(ids):
        return False
    are_the_ids = set(texts) == set(ids) and 0 not in labels
    return not are_the_ids and bool((labels[texts.isin(ids)] < max(len(ids), len(labels))).any())


def spelt_as(ids: pd.Index, labels: pd.Index) -> pd.Index:
    """The labels as text. A CSV reader makes 7 of the id 007, and 7.0 if the column has a gap."""
    numbers = pd.Series(ids, [each.lstrip("0") or "0" for each in ids])
    id_of = numbers[~numbers.index.duplicated(keep=False)].to_dict()

    def text(label: Any) -> str:
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        return id_of.get(str(label), str(label)) if isinstance(label, int) else str(label).strip()

    return pd.Index([text(to_python(label)) for label in labels], dtype=ids.dtype)


def warn_of_unmatched(ids: pd.Index, labels: pd.Index, places: np.ndarray, subject: str) -> None:
    only_ids, only_labels = ids[places == ABSENT], labels.delete(places[places != ABSENT])
    sides = [
        f"{pluralise(len(own), 'sample')} only in {where} ({listing(list(own), 3)})"
        for own, where in ((only_ids, "the genotypes"), (only_labels, subject))
        if len(own)
    ]
    if sides:
        matched = pluralise(len(ids) - len(only_ids), "sample")
        warn(f"Matched {matched} by id, and left out {' and '.join(sides)}.")
