"""Units and findings as three factors, and the list of those that a chain has in the model."""

from typing import Any, NamedTuple

import numpy as np

from kit._util.native import inner

NONE = -1  # a factor that is not there, as in `Terms`
NOTHING = NONE, NONE, NONE
ROOM = 256  # units: the prior's cap, and the two that a move may try to add
ROLES, CLASSES = 8, 8

Factors = tuple[int, int, int]  # ascending, with any `NONE` last
Record = Any  # one entry of a structured array, which numba passes as a pointer

COLUMN = np.dtype(
    [
        ("variable", "i8"),
        ("block", "i8"),
        ("width", "i4"),  # of its unit, or 0 if it is not the unit's first column
        ("role", "i2"),
        ("is_squared", "?"),
        ("share", "f8"),
    ],
    align=True,
)
RULES = np.dtype(
    [
        ("has_main", "i8", (ROLES,)),
        ("pairs_with", "i8", (ROLES, ROLES)),
        ("has_triples", "i8"),
        ("roles", "i8"),
        ("role_starts", "i8", (ROLES + 1,)),  # in `Space.variables`
        ("most", "i8"),
        ("rarity", "f8", (CLASSES,)),
        ("square_share", "f8"),
        ("log_any_unit", "f8"),
    ],
    align=True,
)
ROSTER = np.dtype([("count", "i8"), ("keys", "i8", (ROOM,)), ("factors", "i8", (ROOM, 3))])


class Space(NamedTuple):
    """An `InclusionPrior`, as numba can read it."""

    rules: Record
    columns: np.ndarray  # of `COLUMN`
    variables: np.ndarray  # by role
    covariates: np.ndarray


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
def key_of(columns: np.ndarray, factors: Factors) -> int:
    """As `InclusionPrior.keys`."""
    base = len(columns) + 1
    return factors[0] + 1 + base * (factors[1] + 1 + base * (factors[2] + 1))


@inner
def of_key(columns: np.ndarray, key: int) -> Factors:
    base = len(columns) + 1
    return key % base - 1, key // base % base - 1, key // base // base - 1


@inner
def variable_of(columns: np.ndarray, column: int) -> int:
    return NONE if column == NONE else columns[column].variable


@inner
def finding_of(columns: np.ndarray, unit: Factors) -> Factors:
    """A square belongs to its main effect."""
    second = NONE if unit[1] == unit[0] else variable_of(columns, unit[1])
    return columns[unit[0]].variable, second, variable_of(columns, unit[2])


@inner
def width_of(columns: np.ndarray, unit: Factors) -> int:
    width = 1
    for at in range(order_of(unit)):
        width *= columns[unit[at]].width
    return width


@inner
def share_of(rules: Record, columns: np.ndarray, unit: Factors) -> float:
    """Among the units of its finding."""
    share = columns[unit[0]].share
    if unit[1] == unit[0]:
        return share * rules.square_share
    if unit[1] == NONE:
        return share * (1 - rules.square_share * columns[unit[0]].is_squared)
    return share * columns[unit[1]].share * (1.0 if unit[2] == NONE else columns[unit[2]].share)


@inner
def exists(rules: Record, columns: np.ndarray, unit: Factors) -> bool:
    if unit[0] == NONE or not width_of(columns, unit):
        return False
    if unit[1] == NONE:
        return rules.has_main[columns[unit[0]].role] > 0
    if unit[1] == unit[0]:
        return unit[2] == NONE and columns[unit[0]].is_squared
    for at in range(1, order_of(unit)):
        one, other = columns[unit[at - 1]], columns[unit[at]]
        if one.block == other.block or not rules.pairs_with[one.role, other.role]:
            return False
    return unit[2] == NONE or rules.has_triples > 0


@inner
def member(roster: Record, at: int) -> Factors:
    return roster.factors[at, 0], roster.factors[at, 1], roster.factors[at, 2]


@inner
def place_of(roster: Record, key: int) -> int:
    place = NONE
    for at in range(roster.count):  # with no early end, it is vectorised
        place = max(place, at if roster.keys[at] == key else NONE)
    return place


@inner
def enrol(roster: Record, key: int, factors: Factors) -> None:
    at = roster.count
    roster.keys[at], roster.count = key, at + 1
    roster.factors[at, 0], roster.factors[at, 1], roster.factors[at, 2] = factors


@inner
def strike(roster: Record, at: int) -> None:
    """The last takes its place."""
    roster.count -= 1
    roster.keys[at] = roster.keys[roster.count]
    roster.factors[at, 0], roster.factors[at, 1], roster.factors[at, 2] = member(
        roster, roster.count
    )
