"""The codes that stand for values, in a byte or in two bits, and how compiled code finds them."""

from functools import cache
from typing import Any

import numpy as np

# These are part of the file format.
MISSING = -128  # the byte of a value that is not known
FINE_CODES = 32  # to a unit, in a column of small whole numbers whose gaps have been filled
PER_BYTE = 4  # calls, the first in the lowest bits
NO_CALL = 3  # any other call is a count of the allele


@cache
def column_type(number: Any) -> np.dtype:
    """Where a column and its filled gaps start, its coding, and the value of each call."""
    fields = dict(start=int, filled=int, center=float, spread=float, fill=float)
    return np.dtype([*fields.items(), ("levels", number, 4), ("is_coded", bool)], align=True)
