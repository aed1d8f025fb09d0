"""The whitened column of a term, and which columns correlate.

A column has a value for each row, and then one for each random coefficient that is integrated out.
By Woodbury's identity, an inner product is that of the first part less that of the second.
"""

import numpy as np

from kit._engines.primitives import dot, multiply
from kit._engines.spike.compiled.layout import Chain, Factors, Fitted
from kit._engines.spike.compiled.units import order_of
from kit._util.native import inner, vectorised

WORDS, BITS = 8, 64  # of a column's signs: 512 rows tell a correlation to within 0.05
RELATED = 0.17  # the correlation of two columns' signs; chance seldom gives that much


@inner
def inner_product(one: np.ndarray, other: np.ndarray, split: int) -> float:
    if split == len(one):
        return dot(one, other)
    return dot(one[:split], other) - dot(one[split:], other[split:])


@inner
def fill(chain: Chain, column: np.ndarray, unit: Factors, cell: int) -> None:
    """With one of the unit's terms, in the order of `InclusionPrior.terms`."""
    factor, order = chain.data.metric.root, order_of(unit)
    for at in range(order):
        width = chain.space.columns[unit[at]].width
        product = column if (order - at) % 2 else chain.fitted.partial
        multiply(chain.data.stored, unit[at] + cell % width, factor, product)
        factor, cell = product[: len(factor)], cell // width
    complete(chain, column)


@inner
def complete(chain: Chain, column: np.ndarray) -> None:
    """Its second part, from its first."""
    metric = chain.data.metric
    for at in range(len(metric.starts) - 1):
        start, end, total = metric.starts[at], metric.starts[at + 1], 0.0
        if len(metric.places):
            for entry in range(start, end):
                total += metric.weights[entry] * column[metric.places[entry]]
        else:
            total = dot(metric.weights[start:end], column)
        column[len(metric.root) + at] = total


@inner
def take_signs(fitted: Fitted, seat: int) -> None:
    """Of stretches of rows from all along its column."""
    positive, rows, length = 0, fitted.tally.rows, min(BITS, fitted.tally.rows)
    for word in range(WORDS):
        bits, own = np.uint64(0), fitted.columns[seat, word * (rows - length) // (WORDS - 1) :]
        for bit in range(length):
            bits |= np.uint64(own[bit] > 0) << np.uint64(bit)
        fitted.signs[word, seat] = bits
        positive += _ones(bits)
    fitted.positive[seat] = positive / (WORDS * length)


@vectorised
def mark_related(fitted: Fitted, seat: int, marks: np.ndarray) -> None:
    """The seats whose signs correlate with this one's."""
    signs, positive, own = fitted.signs, fitted.positive, fitted.positive[seat]
    least, each = RELATED**2 * own * (1 - own), 1 / (WORDS * min(BITS, fitted.tally.rows))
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
