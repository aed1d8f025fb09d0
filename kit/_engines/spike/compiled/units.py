"""Units and findings, as three factors each."""

import numpy as np

from kit._engines.spike.compiled.layout import NONE, Factors, Space
from kit._model.inclusion import SQUARE_SHARE
from kit._util.native import inner


@inner
def ascending(a: int, b: int, c: int) -> Factors:
    """Unsigned, `NONE` is the largest number."""
    x, y, z = np.uint64(a), np.uint64(b), np.uint64(c)
    least, most = int(np.int64(min(x, y, z))), int(np.int64(max(x, y, z)))
    return least, a + b + c - least - most, most


@inner
def order_of(factors: Factors) -> int:
    return 1 + (factors[1] != NONE) + (factors[2] != NONE)


@inner
def key_of(space: Space, factors: Factors) -> int:
    """As `InclusionPrior.keys`. That of a main effect is its column plus one."""
    base = len(space.columns) + 1
    return factors[0] + 1 + base * (factors[1] + 1 + base * (factors[2] + 1))


@inner
def of_key(space: Space, key: int) -> Factors:
    base = len(space.columns) + 1
    return key % base - 1, key // base % base - 1, key // base // base - 1


@inner
def finding_of(space: Space, unit: Factors) -> Factors:
    """A square belongs to its main effect."""
    (a, b, c), columns = unit, space.columns
    second = columns[b].variable if b > a else NONE
    return columns[a].variable, second, NONE if c == NONE else columns[c].variable


@inner
def width_of(space: Space, unit: Factors) -> int:
    width = 1
    for at in range(order_of(unit)):
        width *= space.columns[unit[at]].width
    return width


@inner
def share_of(space: Space, unit: Factors) -> float:
    """Among the units of its finding."""
    (a, b, c), columns = unit, space.columns
    if b == a:
        return columns[a].share * SQUARE_SHARE
    if b == NONE:
        return columns[a].share * (1 - SQUARE_SHARE * columns[a].is_squared)
    return columns[a].share * columns[b].share * (1.0 if c == NONE else columns[c].share)


@inner
def exists(space: Space, unit: Factors) -> bool:
    if unit[0] == NONE or not width_of(space, unit):
        return False
    if unit[1] == NONE:
        return space.has_main[space.columns[unit[0]].role]
    if unit[1] == unit[0]:
        return unit[2] == NONE and space.columns[unit[0]].is_squared
    for at in range(1, order_of(unit)):
        one, other = space.columns[unit[at - 1]], space.columns[unit[at]]
        if one.block == other.block or not space.pairs_with[one.role, other.role]:
            return False
    return unit[2] == NONE or space.has_triples
