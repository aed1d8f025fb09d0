"""What the compiled moves of both samplers are made of."""

from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.random import Generator

from kit._model.compiled.calls import decode
from kit._model.compiled.layout import MISSING, column_type
from kit._model.features import Features
from kit._model.packed import PackedCodes
from kit._model.scale_prior import NOISE_FLOOR
from kit._util.arrays import PADDING
from kit._util.native import inner, vectorised

Record = Any  # a NumPy record. Compiled code reads its fields as attributes, and can change them


def record_type(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def record_of(dtype: np.dtype, **values: object) -> Record:
    record = np.zeros(1, dtype)[0]
    for name, value in values.items():
        record[name] = value
    return record


def plain(value: Any) -> Any:
    """numba would compile everything again for an array that is strided, or read from a file."""
    if isinstance(value, tuple):
        return type(value)(*map(plain, value))
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.carray else value


class Stored(NamedTuple):
    """`Features`, as numba can read them. It copies none."""

    columns: np.ndarray  # of a `column_type`, each with its start in one of these
    values: np.ndarray
    codes: np.ndarray  # beside calls, those of their gaps
    calls: np.ndarray
    slots: np.ndarray

    @classmethod
    def of(cls, features: Features) -> "Stored":
        (array, coding, uncoded), slots = features.storage, np.zeros(0, np.uint32)
        values, codes, calls = (_flat(np.zeros((1, 0), x))[0] for x in (float, np.int8, np.uint8))
        if isinstance(array, PackedCodes):
            assert coding is not None
            array = array if array.rows is None else array.detached()
            columns = array.records(slice(None), coding.center, coding.spread, coding.fill, float)
            codes, calls = (_flat(each.reshape(1, -1))[0] for each in (array.gaps, array.calls))
            slots = array.slots
        else:
            columns, (flat, stride) = np.zeros(len(features), column_type(float)), _flat(array)
            values, codes = (flat, codes) if coding is None else (values, flat)
            columns["start"], columns["spread"] = np.arange(len(features)) * stride, 1.0
        if coding is not None:
            columns["center"], columns["spread"] = coding.center, coding.spread
            columns["fill"], columns["is_coded"] = coding.fill, True
        if uncoded is not None:
            values, stride = _flat(uncoded.values)
            columns["is_coded"] = is_coded = uncoded.place == PADDING
            columns["start"][~is_coded] = uncoded.place[~is_coded] * stride
        return cls(columns, values, codes, calls, slots)


def _flat(array: np.ndarray) -> tuple[np.ndarray, int]:
    """Its memory with the padding, and how far apart its rows start. numba would not know that a
    row of a slice is contiguous."""
    if array.strides[1] != array.itemsize:
        array = np.ascontiguousarray(array)
    stride = array.strides[0] // array.itemsize
    size = (len(array) - 1) * stride + array.shape[1]
    return as_strided(array, (size,), (array.itemsize,), writeable=False), stride


@vectorised
def multiply(stored: Stored, column: int, factor: np.ndarray, product: np.ndarray) -> None:
    """A column, as `Features` would give it. The loop is not vectorised if it works in place."""
    own = stored.columns[column]
    center, scale, gap = own.center, 1 / own.spread, own.fill
    if own.is_coded and len(stored.calls):
        decode(own, stored.calls, stored.slots, stored.codes, product[: len(factor)])
        for at in range(len(factor)):
            product[at] *= factor[at]
    elif own.is_coded:
        codes = stored.codes[own.start :]
        for at in range(len(factor)):
            code = gap if codes[at] == MISSING else codes[at]
            product[at] = (code - center) * scale * factor[at]
    else:
        values = stored.values[own.start :]
        for at in range(len(factor)):
            product[at] = (values[at] - center) * scale * factor[at]


@vectorised
def dot(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for at in range(len(one)):
        total += one[at] * other[at]
    return total


@vectorised
def copy(values: np.ndarray, target: np.ndarray) -> None:
    for at in range(len(values)):
        target[at] = values[at]


@vectorised
def add(values: np.ndarray, times: float, total: np.ndarray) -> None:
    for at in range(len(total)):
        total[at] += times * values[at]


@inner
def pick(rng: Generator, count: int) -> int:
    return int(rng.random() * count)


@inner
def accepts(rng: Generator, log_odds: float) -> bool:
    """Metropolis's rule. NaN rejects."""
    return log_odds > -rng.standard_exponential()


@inner
def log_noise_prior(sigma: float) -> float:
    """Of log σ, as `DECLARED` has it: a half-normal that fades out near zero."""
    return log(sigma) - sigma**2 / 2 - (NOISE_FLOOR / sigma) ** 2


@inner
def extend(lower: np.ndarray, white: np.ndarray, at: int, variance: float) -> bool:
    """Adds a term to the Cholesky factor of a regression's precision, whose diagonal is kept
    inverted, and to `white`, which is the factor's inverse times the scores.

    The caller puts the term's inner products in its row of `lower`, and its score in `white`.
    Returns False if rounding would have left no factor, in which case it is only near one.
    """
    row = lower[at]
    for each in range(at):
        row[each] = (row[each] - dot(row[:each], lower[each])) * lower[each, each]
    unexplained = row[at] - dot(row[:at], row)
    row[at] = 1 / sqrt(max(unexplained, 0.0) + 1 / variance)
    white[at] = (white[at] - dot(row[:at], white)) * row[at]
    return unexplained + 1 / variance > 0


@inner
def draw_jointly(rng: Generator, lower: np.ndarray, white: np.ndarray, sigma: float) -> None:
    """After `extend`, turns `white` into a draw of the coefficients."""
    for at in range(len(white)):
        white[at] += sigma * rng.standard_normal()
    for at in range(len(white) - 1, -1, -1):
        white[at] *= lower[at, at]
        add(lower[at], -white[at], white[:at])
