"""Rows that repeat another in every column and in y, more often than chance would have it."""

import math

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import bdtrc

from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._util.arrays import chunks

FALSE_ALARMS = 1e-3
NARROWING = 10  # how much likelier a tie in y may be between replicates than between any two rows


def count_copies(rows: DesignMatrix, y: Float[np.ndarray, " n"]) -> int:
    """0 where ties can be chance, as with a replicated design and a binary or rounded y."""
    table = pd.DataFrame({"row": _label_rows(rows), "y": y})
    distinct = table.drop_duplicates().sort_values(["row", "y"])
    if not (copies := len(table) - len(distinct)):
        return 0
    collision = _pairs(distinct["y"]) / math.comb(len(distinct), 2)
    steps = distinct.groupby("row")["y"].diff().dropna()  # between replicates that differ
    if steps.empty:
        tie = min(NARROWING * collision, 1 - (1 - collision) / 4)
        # A design is balanced, and unplanned rows with a measured column are equal only as copies.
        is_uneven = table["row"].value_counts().nunique() > 1
        if is_uneven and _has_measurements(rows, distinct.index.to_numpy()):
            tie = collision
        chance = tie**copies
    else:
        rounding = np.diff(np.unique(y)).min() / steps.median()
        tie = min(max(NARROWING * collision, rounding), 1.0)
        chance = bdtrc(copies - 1, _pairs(table["row"]), tie)
    return copies if chance < FALSE_ALARMS else 0


def _has_measurements(rows: DesignMatrix, distinct: Int[np.ndarray, " m"]) -> bool:
    """Whether one of the first columns tells most of these rows apart."""
    columns = [*rows.unpenalised, *rows.features[:64]]
    return any(len(np.unique(each[distinct])) > max(len(distinct) / 2, 10) for each in columns)


def _pairs(values: pd.Series) -> int:
    """How many pairs of them are equal."""
    counts = values.value_counts().to_numpy()
    return int(counts @ (counts - 1) // 2)


def _label_rows(rows: DesignMatrix) -> Int[np.ndarray, " n"]:
    """A 64-bit hash of each row. It stops at the columns that tell all rows apart."""
    labels, rng = np.zeros(rows.size, np.uint64), np.random.default_rng(0)
    for columns in (Features.of(rows.unpenalised), rows.features):
        for chunk in chunks(len(columns), 16 * rows.size):
            block = columns[chunk] + 0.0  # −0.0 has other bits than 0.0
            hashes = pd.util.hash_array(block.ravel()).reshape(block.shape)
            labels += (rng.integers(2**64, size=len(block), dtype=np.uint64) | 1) @ hashes
            if len(pd.unique(labels)) == rows.size:
                return labels
    return labels
