"""The random terms' coefficients, and the direction in which a term moves beside them.

A term that is nearly constant within clusters would be held still by their coefficients. So as it
moves, they give way by what they could explain of it. Any such fixed direction gives an exact move.
"""

import numpy as np

from kit._engines.horseshoe.compiled import rows
from kit._engines.horseshoe.compiled.layout import RANDOM, Chain, Record
from kit._util.native import inner


@inner
def level_products(chain: Chain, level: int, residual: np.ndarray) -> tuple[float, float]:
    """Of one coefficient's loadings with the residual, and with themselves."""
    random, score, square = chain.random, 0.0, 0.0
    for at in range(random.starts[level], random.starts[level + 1]):
        score += random.loadings[at] * residual[random.rows[at]]
        square += random.loadings[at] ** 2
    return score, square


@inner
def add_level(chain: Chain, level: int, by: float, residual: np.ndarray) -> None:
    random = chain.random
    for at in range(random.starts[level], random.starts[level + 1]):
        residual[random.rows[at]] += by * random.loadings[at]


@inner
def aim(chain: Chain, term: Record) -> None:
    """It must come before `products` and `add`. One pass over the levels finds the direction."""
    random, column = chain.random, chain.random.direction
    if not len(column):
        return
    column[:] = 0.0
    rows.add(chain.store[term.left], chain.store[term.right], 1.0, column)
    for which in range(chain.status.kinships, len(random.ends) - 1):
        ratio = chain.scales[RANDOM + which]
        for level in range(random.ends[which], random.ends[which + 1]):
            score, square = level_products(chain, level, column)
            explained = score * ratio / (1 + square * ratio**2)
            add_level(chain, level, -explained * ratio, column)
            column[chain.store.shape[1] + level] = explained


@inner
def products(chain: Chain, term: Record, residual: np.ndarray) -> tuple[float, float]:
    """Of a term's direction with the residual, and with itself."""
    column = chain.random.direction
    if len(column):
        return rows.dot(column, residual), rows.dot(column, column)
    return rows.products(chain.store[term.left], chain.store[term.right], residual)


@inner
def add(chain: Chain, term: Record, by: float, residual: np.ndarray) -> None:
    column = chain.random.direction
    if not len(column):
        rows.add(chain.store[term.left], chain.store[term.right], by, residual)
    for at in range(len(column)):
        residual[at] += by * column[at]
