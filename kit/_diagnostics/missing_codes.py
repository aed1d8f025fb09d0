"""Values that look like a code for "missing": repeated, and far outside the rest of a column."""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

MAX_CODES = 3  # at one end, as with 997, 998 and 999
MANY_VALUES = 10  # with fewer, a column may be a designed dose, whose steps can be very uneven
_USUAL = re.compile(r"9+[78]?|77+|88+")  # the digits of 9, 99.9, 998, 77 and their like


class Code(NamedTuple):
    value: float
    rows: int


def has_wide_gap(columns: Float[np.ndarray, "k n"]) -> Bool[np.ndarray, " k"]:
    """A quick test in any units, which nearly all measurements and all genotypes fail."""
    steps = np.diff(np.sort(columns, axis=1), axis=1)
    values, widest = 1 + np.count_nonzero(steps, axis=1), steps.max(1) / steps.sum(1)
    is_wide = widest > np.where(values > MANY_VALUES, 0.15, 0.6)
    return is_wide & (values > 2) & (values < columns.shape[1])


def find_code(column: Float[np.ndarray, " n"]) -> Code | None:
    """Of a column in the user's units."""
    values, counts = np.unique(column, return_counts=True)
    if values[0] >= 0 and values[-1] <= 2:  # dosages, in which a rare allele stands far out
        return None
    for ordered, repeats in ((values, counts), (values[::-1], counts[::-1])):
        for codes in range(1, min(MAX_CODES, len(values) - 2) + 1):
            at, rest = repeats[:codes].argmax(), ordered[codes:]
            code = Code(float(ordered[at]), int(repeats[at]))
            # To the median, since the rest may hold another code at its far end.
            distance = abs(ordered[codes - 1] - rest[0]) / (2 * abs(np.median(rest) - rest[0]))
            if code.rows > 1 and _is_far(code, distance, rest, repeats[:codes].sum() / len(column)):
                return code
    return None


def _is_far(code: Code, distance: float, rest: np.ndarray, share: float) -> bool:
    """`distance` is in ranges of the other values. A usual code, or a common one, needs less."""
    digits = f"{abs(code.value):.10g}".replace(".", "")
    is_usual = bool(_USUAL.fullmatch(digits)) or code.value < 0 <= rest.min()
    if is_usual and distance >= 2:
        return True
    if len(rest) < MANY_VALUES:
        return distance > 100 and abs(code.value) >= 100 and share < 0.2
    if share > 0.5:
        return False
    if code.rows < 4:  # the tail of a count can tie by chance
        return distance > 5
    return distance > (0.25 if is_usual else 0.75 if code.value == 0 else 2)
