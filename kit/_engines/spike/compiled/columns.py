"""The whitened column of a term, and the passes over the rows.

A column has a value for each row, and then one for each random coefficient that is integrated out.
By Woodbury's identity, an inner product is that of the first part less that of the second.
"""

from typing import NamedTuple

import numpy as np

from kit._engines.spike.compiled.units import Factors, order_of
from kit._util.native import inner, vectorised

MISSING = -128  # as in `Features`
WORDS, BITS = 8, 64  # of a column's signs: 512 rows tell a correlation to within 0.05
RELATED = 0.17  # the correlation of two columns' signs; chance seldom gives that much

STORED = np.dtype(
    [("start", "i8"), ("is_coded", "?"), ("center", "f8"), ("scale", "f8"), ("fill", "f8")],
    align=True,
)


class Stored(NamedTuple):
    """`Features`, as numba can read them."""

    columns: np.ndarray  # of `STORED`, each with its start in one of these
    values: np.ndarray
    codes: np.ndarray


class Metric(NamedTuple):
    """The fields of a `Woodbury`."""

    root: np.ndarray
    starts: np.ndarray
    places: np.ndarray
    weights: np.ndarray


class Data(NamedTuple):
    stored: Stored
    metric: Metric
    given: np.ndarray  # the unpenalised columns and then the response, times the metric's root
    binomial: np.ndarray  # of `ROW`, or empty if the Gaussian data are the likelihood
    coefficients: np.ndarray  # to start from, or empty if they are to be drawn


@vectorised
def dot(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for at in range(len(one)):
        total += one[at] * other[at]
    return total


@inner
def inner_product(one: np.ndarray, other: np.ndarray, split: int) -> float:
    if split == len(one):
        return dot(one, other)
    return dot(one[:split], other) - dot(one[split:], other[split:])


@inner
def copy(target: np.ndarray, source: np.ndarray) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@vectorised
def subtract(total: np.ndarray, times: float, column: np.ndarray) -> None:
    for at in range(len(total)):
        total[at] -= times * column[at]


@vectorised
def _multiply(product: np.ndarray, stored: Stored, column: int) -> None:
    own = stored.columns[column]
    center, scale, gap = own.center, own.scale, own.fill
    if own.is_coded:
        codes = stored.codes[own.start :]
        for at in range(len(product)):
            product[at] *= ((gap if codes[at] == MISSING else codes[at]) - center) * scale
    else:
        values = stored.values[own.start :]
        for at in range(len(product)):
            product[at] *= (values[at] - center) * scale


@inner
def fill(column: np.ndarray, data: Data, columns: np.ndarray, unit: Factors, cell: int) -> None:
    """With one of the unit's terms, in the order of `InclusionPrior.terms`."""
    root = data.metric.root
    copy(column, root)
    for at in range(order_of(unit)):
        width = columns[unit[at]].width
        _multiply(column[: len(root)], data.stored, unit[at] + cell % width)
        cell //= width
    complete(column, data.metric)


@inner
def complete(column: np.ndarray, metric: Metric) -> None:
    """Its second part, from its first."""
    rows = len(metric.root)
    for at in range(len(metric.starts) - 1):
        start, end, total = metric.starts[at], metric.starts[at + 1], 0.0
        if len(metric.places):
            for entry in range(start, end):
                total += metric.weights[entry] * column[metric.places[entry]]
        else:
            total = dot(metric.weights[start:end], column)
        column[rows + at] = total


@inner
def take_signs(signs: np.ndarray, seat: int, column: np.ndarray, rows: int) -> float:
    """Of stretches of rows from all along it. Returns the share that are positive."""
    positive, length = 0, min(BITS, rows)
    for word in range(WORDS):
        bits, own = np.uint64(0), column[word * (rows - length) // (WORDS - 1) :]
        for bit in range(length):
            bits |= np.uint64(own[bit] > 0) << np.uint64(bit)
        signs[word, seat] = bits
        positive += _ones(bits)
    return positive / (WORDS * length)


@vectorised
def mark_related(
    marks: np.ndarray, signs: np.ndarray, positive: np.ndarray, seat: int, rows: int
) -> None:
    """The seats whose signs correlate with this one's. `positive` is from `take_signs`."""
    own, each = positive[seat], 1 / (WORDS * min(BITS, rows))
    least = RELATED**2 * own * (1 - own)
    for other in range(len(marks)):
        both = 0
        for word in range(WORDS):
            both += _ones(signs[word, other] & signs[word, np.uint64(seat)])
        covariance = both * each - own * positive[other]
        marks[other] |= covariance * covariance >= least * positive[other] * (1 - positive[other])


@inner
def _ones(bits: np.uint64) -> int:
    """The compiler knows this idiom, and makes it one instruction."""
    bits -= bits >> np.uint64(1) & np.uint64(0x5555555555555555)
    twos = np.uint64(0x3333333333333333)
    bits = (bits & twos) + (bits >> np.uint64(2) & twos)
    bits = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64(bits * np.uint64(0x0101010101010101) >> np.uint64(56)))
