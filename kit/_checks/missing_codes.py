"""Values that look like a code for "missing": repeated, and far outside the rest of a column."""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

MAX_CODES = 3  # at one end, as with 997, 998 and 999
MANY_VALUES = 10  # with fewer, a column may be a designed dose, whose steps can be very uneven
RARE = 0.15  # a share of the rows that is too small for one level of such a design
FILL_VALUE = 1e15  # netCDF's and the like; once standardised, the other values are lost beside it
_USUAL = re.compile(r"9+[78]?|77+|88+")  # the digits of 9, 99.9, 998, 77 and their like


class Code(NamedTuple):
    value: float
    rows: int

    @property
    def has_usual_digits(self) -> bool:
        return bool(_USUAL.fullmatch(f"{abs(self.value):.10g}".replace(".", "")))


def may_have_code(columns: Float[np.ndarray, "k n"]) -> Bool[np.ndarray, " k"]:
    """A quick test, which nearly all measurements and genotypes fail. In the user's units."""
    ordered = np.sort(columns, axis=1)
    low, high, steps = ordered[:, 0], ordered[:, -1], np.diff(ordered, axis=1)
    values, widest = 1 + np.count_nonzero(steps, axis=1), steps.max(1) / (high - low)
    has_gap = widest > np.where(values > MANY_VALUES, 0.15, 1.01 / np.maximum(values - 1, 1))
    has_one_negative = (low < 0) & ((ordered >= -1e-9) | (ordered == low[:, None])).all(1)
    is_dosage = (low > -1e-9) & (high < 2 + 1e-9)  # in which a rare allele stands far out
    stands_out = (has_gap & (values > 2)) | (has_one_negative & (values > 3))
    is_vast = np.maximum(-low, high) >= FILL_VALUE
    return (stands_out | is_vast) & ~is_dosage & (values < columns.shape[1])


def find_code(column: Float[np.ndarray, " n"]) -> Code | None:
    values, counts = np.unique(column, return_counts=True)
    for ordered, repeats in ((values, counts), (values[::-1], counts[::-1])):
        for codes in range(1, min(MAX_CODES, len(values) - 1) + 1):
            at = repeats[:codes].argmax()
            code = Code(float(ordered[at]), int(repeats[at]))
            end = _End(
                code=code,
                gap=abs(ordered[codes - 1] - ordered[codes]),
                share=repeats[:codes].sum() / len(column),
                rest=ordered[codes:],
                nearest_rows=int(repeats[codes]),
            )
            if code.rows > 1 and end.is_code():
                return code
    return None


class _End(NamedTuple):
    """The few values at one end of a column, of which `code` is the commonest."""

    code: Code
    gap: float  # to the nearest of the rest
    share: float  # of the rows
    rest: Float[np.ndarray, " m"]  # distinct, and nearest first
    nearest_rows: int

    def is_code(self) -> bool:
        """A usual code, or a common one, need not be as far out."""
        (value, rows), rest = self.code, self.rest
        if abs(value) >= FILL_VALUE and abs(rest[0]) < 1e-6 * abs(value):
            return True
        if len(rest) < 2:
            return False
        # In ranges of the rest, by way of its median, since its far end may hold another code.
        distance = self.gap / (2 * abs(np.median(rest) - rest[0]))
        is_only_negative = value < 0 <= rest.min()
        is_usual = self.code.has_usual_digits or is_only_negative
        if is_usual and distance >= 2:
            return True
        if is_usual and self.share < RARE and self._is_off_a_scale():
            return True
        if len(rest) < MANY_VALUES:
            return distance > 20 and abs(value) >= 100 and self.share < RARE
        if self.share > 0.5:
            return False
        if is_only_negative and self.code.has_usual_digits:
            return True
        if rows < 4:  # the tail of a count can tie by chance
            return distance > 5
        return distance > (0.25 if is_usual else 0.75 if value == 0 else 2)

    def _is_off_a_scale(self) -> bool:
        """Beside a few grades or genotypes, which unlike a count do not thin out at their end."""
        is_scale = len(self.rest) < MANY_VALUES and (np.abs(np.diff(self.rest)) == 1).all()
        is_genotype = self.code.value == -1 and self.rest.tolist() == [0, 1, 2]
        return bool(is_scale and self.nearest_rows >= 10 and (self.gap >= 2 or is_genotype))
