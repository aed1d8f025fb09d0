"""The prior of the set of units, with the rates integrated out, as units come and go.

A finding that comes in moves those that it is a parent of up one class: those that are in, and
those that are out.
"""

import math

import numpy as np

from kit._engines.spike.compiled.units import (
    CLASSES,
    NONE,
    ROLES,
    ROOM,
    ROSTER,
    Factors,
    Record,
    ascending,
    enrol,
    finding_of,
    key_of,
    member,
    order_of,
    place_of,
    share_of,
    strike,
)
from kit._util.native import inner

MAINS, PAIRS, TRIPLES = 0, 1, 4  # the first class of each order, as in `Census`
TINY = 1e-200  # a running product is moved into its log before it can underflow

CENSUS = np.dtype(
    [
        ("mains", ROSTER),  # the findings that are in
        ("pairs", ROSTER),
        ("triples", ROSTER),
        ("units_in", "i8", (3, ROOM)),  # of each of those
        ("included", "i8", (CLASSES,)),
        ("size", "f8", (CLASSES,)),
        # The variables that one of each role can pair with, and those that are in or covariates.
        ("partners", "f8", (ROLES,)),
        ("partners_in", "f8", (ROLES,)),
    ]
)


@inner
def findings(census: Record, order: int) -> Record:
    return census.mains if order == 1 else census.pairs if order == 2 else census.triples


@inner
def is_parent(census: Record, rules: Record, columns: np.ndarray, a: int, b: int) -> bool:
    """Whether the pair of these variables is in; or with `b` as `NONE`, the main effect."""
    if b == NONE:
        return not rules.has_main[columns[a].role] or place_of(census.mains, a + 1) != NONE
    return place_of(census.pairs, key_of(columns, ascending(a, b, NONE))) != NONE


@inner
def others(finding: Factors, at: int) -> tuple[int, int]:
    """The factors without the one at this place."""
    return finding[0 if at else 1], finding[1 if at == 2 else 2]


@inner
def class_of(census: Record, rules: Record, columns: np.ndarray, finding: Factors) -> int:
    order = order_of(finding)
    if order == 1:
        return MAINS
    found = PAIRS if order == 2 else TRIPLES
    for at in range(order):
        a, b = others(finding, at)
        found += is_parent(census, rules, columns, a, b)
    return found


@inner
def count_unit(census: Record, rules: Record, columns: np.ndarray, unit: Factors, by: int) -> float:
    """By 1 as it comes, and by −1 as it goes. Returns the change in the part of the log prior that
    `log_classes` leaves out."""
    finding = finding_of(columns, unit)
    order, key = order_of(finding), key_of(columns, finding)
    roster, units_in = findings(census, order), census.units_in[order - 1]
    at = place_of(roster, key)
    if at == NONE:
        _count_finding(census, rules, columns, finding, by)
        units_in[roster.count] = 1
        enrol(roster, key, finding)
    elif units_in[at] + by == 0:
        strike(roster, at)
        units_in[at] = units_in[roster.count]
        _count_finding(census, rules, columns, finding, by)
    else:
        units_in[at] += by
    share = share_of(rules, columns, unit)
    return by * (rules.log_any_unit if share == 1 else math.log(math.expm1(share)))


@inner
def _count_finding(
    census: Record, rules: Record, columns: np.ndarray, finding: Factors, by: int
) -> None:
    """While it is not listed."""
    census.included[class_of(census, rules, columns, finding)] += by
    a, b, order = finding[0], finding[1], order_of(finding)
    if order == 1:
        role = columns[a].role
        for other in range(rules.roles if by < 0 else 0):
            census.partners_in[other] -= rules.pairs_with[role, other]
        inside = census.partners_in[role]
        _promote(census, PAIRS, by * (census.partners[role] - inside))
        _promote(census, PAIRS + 1, by * inside)
        for other in range(rules.roles if by > 0 else 0):
            census.partners_in[other] += rules.pairs_with[role, other]
    elif order == 2 and rules.has_triples:
        touching, common = 0, 0
        for at in range(census.pairs.count):
            one, other, _ = member(census.pairs, at)
            touching += (one == a) + (other == a) + (one == b) + (other == b)
            if one == a or other == a:
                common += is_parent(census, rules, columns, b, one + other - a)
        _promote(
            census, TRIPLES, by * float(rules.role_starts[rules.roles] - 2 - touching + common)
        )
        _promote(census, TRIPLES + 1, by * float(touching - 2 * common))
        _promote(census, TRIPLES + 2, by * float(common))
    children = findings(census, order + 1)
    for at in range(children.count if order < 3 else 0):
        x, y, z = child = member(children, at)
        if (x == a or y == a or z == a) and (x == b or y == b or z == b):  # a pair's z is `NONE`
            without = class_of(census, rules, columns, child)
            census.included[without] -= by
            census.included[without + 1] += by


@inner
def _promote(census: Record, lower: int, count: float) -> None:
    census.size[lower] -= count
    census.size[lower + 1] += count


@inner
def log_classes(census: Record, rules: Record) -> float:
    """Each class's beta function is taken as a product: its log gammas would cancel."""
    total, product = 0.0, 1.0
    for at in range(CLASSES if rules.has_triples else TRIPLES):
        top = rules.rarity[at] + census.size[at]
        total -= rules.log_any_unit * census.included[at]
        product /= top
        for count in range(1, census.included[at] + 1):
            product *= count / (top - count)
            if product < TINY:
                total, product = total + math.log(product), 1.0
    return total + math.log(product)
