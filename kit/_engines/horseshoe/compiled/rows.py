"""The passes over the rows, in which the moves spend most of their time.

A term that is nearly constant within clusters would be held still by their coefficients. So as it
moves, they give way by what they could explain of it. Any such fixed direction gives an exact move.
"""

from math import log

import numpy as np
from numpy.random import Generator

from kit._engines.horseshoe.compiled.layout import RANDOM, SIGMA, Chain
from kit._engines.primitives import Record, accepts, add, copy, dot
from kit._util.native import inner, vectorised


@vectorised
def add_term(chain: Chain, term: Record, times: float, residual: np.ndarray) -> None:
    left, right = chain.store[term.left], chain.store[term.right]
    for row in range(len(left)):
        residual[row] += times * np.float64(left[row] * right[row])


@inner
def add_level(chain: Chain, level: int, times: float, residual: np.ndarray) -> None:
    starts, rows, loadings = chain.random.starts, chain.random.rows, chain.random.loadings
    for at in range(starts[level], starts[level + 1]):
        residual[rows[at]] += times * loadings[at]


@inner
def level_products(chain: Chain, level: int, residual: np.ndarray) -> tuple[float, float]:
    """Of one random coefficient's loadings with the residual, and with themselves."""
    random, score, square = chain.random, 0.0, 0.0
    for at in range(random.starts[level], random.starts[level + 1]):
        score += random.loadings[at] * residual[random.rows[at]]
        square += random.loadings[at] ** 2
    return score, square


@vectorised
def aim(chain: Chain, term: Record, residual: np.ndarray) -> tuple[float, float]:
    """Finds a term's direction, and returns its products with the residual and with itself."""
    if len(chain.random.direction):
        return _aim_beside_clusters(chain, term, residual)
    left, right, score, square = chain.store[term.left], chain.store[term.right], 0.0, 0.0
    for row in range(len(left)):
        value = np.float64(left[row] * right[row])
        score += value * residual[row]
        square += value * value
    return score, square


@inner
def _aim_beside_clusters(chain: Chain, term: Record, residual: np.ndarray) -> tuple[float, float]:
    direction = chain.random.direction
    direction[:] = 0.0
    add_term(chain, term, 1.0, direction)
    for which in range(chain.source.kinships, len(chain.random.ends) - 1):
        ratio = chain.scales[RANDOM + which]
        for level in range(chain.random.ends[which], chain.random.ends[which + 1]):
            score, square = level_products(chain, level, direction)
            explained = score * ratio / (1 + square * ratio**2)
            add_level(chain, level, -explained * ratio, direction)
            direction[chain.store.shape[1] + level] = explained
    return dot(direction, residual), dot(direction, direction)


@inner
def add_aimed(chain: Chain, term: Record, times: float, residual: np.ndarray) -> None:
    """Along the direction that `aim` has just found."""
    if len(chain.random.direction):
        add(chain.random.direction, times, residual)
    else:
        add_term(chain, term, times, residual)


@inner
def accepts_trial(chain: Chain, rng: Generator, sigma: float, log_odds: float) -> bool:
    """Metropolis on the trial residual, under this σ. If so, it becomes the residual."""
    old, count = chain.scales[SIGMA], chain.source.rows + chain.random.ends[-1]
    gain = dot(chain.residual, chain.residual) / old**2 - dot(chain.trial, chain.trial) / sigma**2
    if accepts(rng, log_odds + gain / 2 - count * log(sigma / old)):
        copy(chain.trial, chain.residual)
        return True
    return False
