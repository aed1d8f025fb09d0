"""The passes over the rows, in which the moves spend most of their time."""

from math import log

import numpy as np

from kit._engines.horseshoe.compiled.layout import ONES, SIGMA, Chain
from kit._util.native import inner, vectorised


@vectorised
def products(left: np.ndarray, right: np.ndarray, residual: np.ndarray) -> tuple[float, float]:
    """Of a term's column with the residual, and with itself."""
    score = square = 0.0
    for row in range(len(left)):
        value = np.float64(left[row] * right[row])
        score += value * residual[row]
        square += value * value
    return score, square


@vectorised
def add(left: np.ndarray, right: np.ndarray, by: float, residual: np.ndarray) -> None:
    for row in range(len(left)):
        residual[row] += by * np.float64(left[row] * right[row])


@vectorised
def dot(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for row in range(len(one)):
        total += one[row] * other[row]
    return total


@vectorised
def copy(values: np.ndarray, target: np.ndarray) -> None:
    for row in range(len(target)):
        target[row] = values[row]


@inner
def accepts(chain: Chain, rng: np.random.Generator, sigma: float, log_odds: float) -> bool:
    """Metropolis on the trial residual, under this σ. If so, it becomes the residual."""
    old, count = chain.scales[SIGMA], chain.status.rows + chain.random.ends[-1]
    gain = dot(chain.residual, chain.residual) / old**2 - dot(chain.trial, chain.trial) / sigma**2
    if log_odds + gain / 2 - count * log(sigma / old) > -rng.standard_exponential():
        copy(chain.trial, chain.residual)
        return True
    return False


@vectorised
def load(chain: Chain, slot: int) -> None:
    """Reads a slot's column, as `Features` would give it."""
    source, at, missing = chain.source, chain.slots[slot].column, chain.status.missing
    column, ones, target = source.columns[at], chain.store[ONES], chain.store[slot]
    center, scale, fill = column.center, 1 / column.spread, column.fill
    if column.place >= 0:
        values = source.values[column.place]
        for row in range(len(target)):
            target[row] = (values[row] - center) * scale * ones[row]
    else:
        codes = source.codes[at]
        for row in range(len(target)):
            value = fill if codes[row] == missing else np.float64(codes[row])
            target[row] = (value - center) * scale * ones[row]
    chain.slots[slot].is_loaded = True
