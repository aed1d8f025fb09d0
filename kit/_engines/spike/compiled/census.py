"""Which units and findings are in, and their prior with the rates integrated out.

A finding that comes in moves those that it is a parent of up one class: those that are in, and
those that are out.
"""

from math import expm1, log

from kit._engines.primitives import Record
from kit._engines.spike.compiled.layout import NONE, Chain, Factors, Space
from kit._engines.spike.compiled.units import ascending, finding_of, key_of, order_of, share_of
from kit._model.inclusion import CLASSES, LOG_ANY_UNIT, MAINS, PAIRS, TRIPLES
from kit._util.native import inner

TINY = 1e-200  # a running product is moved into its log before it can underflow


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
def enrol(space: Space, roster: Record, factors: Factors) -> None:
    at, roster.count = roster.count, roster.count + 1
    roster.keys[at], roster.units_in[at] = key_of(space, factors), 1
    roster.factors[at, 0], roster.factors[at, 1], roster.factors[at, 2] = factors


@inner
def strike(roster: Record, at: int) -> None:
    """The last takes its place."""
    roster.count = last = roster.count - 1
    roster.keys[at], roster.units_in[at] = roster.keys[last], roster.units_in[last]
    roster.factors[at, 0], roster.factors[at, 1], roster.factors[at, 2] = member(roster, last)


@inner
def is_parent(chain: Chain, a: int, b: int) -> bool:
    """Whether the pair of these variables is in; or with `b` as `NONE`, the main effect."""
    if b == NONE:
        is_covariate = not chain.space.has_main[chain.space.columns[a].role]
        return is_covariate or place_of(chain.findings[0], a + 1) != NONE
    return place_of(chain.findings[1], key_of(chain.space, ascending(a, b, NONE))) != NONE


@inner
def others(finding: Factors, at: int) -> tuple[int, int]:
    """The factors without the one at this place."""
    return finding[0 if at else 1], finding[1 if at == 2 else 2]


@inner
def _class_of(chain: Chain, finding: Factors) -> int:
    order = order_of(finding)
    if order == 1:
        return MAINS
    found = PAIRS if order == 2 else TRIPLES
    for at in range(order):
        a, b = others(finding, at)
        found += is_parent(chain, a, b)
    return found


@inner
def recount(chain: Chain, leaving: Record, coming: Record) -> float:
    """Returns the change in the part of the log prior that `log_classes` leaves out."""
    total = 0.0
    for each in range(leaving.count + coming.count):
        by = -1 if each < leaving.count else 1
        unit = member(leaving, each) if by < 0 else member(coming, each - leaving.count)
        finding = finding_of(chain.space, unit)
        roster = chain.findings[order_of(finding) - 1]
        at = place_of(roster, key_of(chain.space, finding))
        if at == NONE:
            _count_finding(chain, finding, by)
            enrol(chain.space, roster, finding)
        elif roster.units_in[at] + by == 0:
            strike(roster, at)
            _count_finding(chain, finding, by)
        else:
            roster.units_in[at] += by
        share = share_of(chain.space, unit)
        total += by * (LOG_ANY_UNIT if share == 1 else log(expm1(share)))
    return total


@inner
def _count_finding(chain: Chain, finding: Factors, by: int) -> None:
    """By 1 as it comes, and by −1 as it goes, while it is not listed."""
    chain.included[_class_of(chain, finding)] += by
    space, a, b, order = chain.space, finding[0], finding[1], order_of(finding)
    if order == 1:
        role = space.columns[a].role
        chain.parents[role] += min(by, 0)
        for other in range(len(chain.parents)):
            if space.pairs_with[role, other]:
                partners = space.role_starts[other + 1] - space.role_starts[other] - (other == role)
                _promote(chain, PAIRS, by * (partners - chain.parents[other]))
                _promote(chain, PAIRS + 1, by * chain.parents[other])
        chain.parents[role] += max(by, 0)
    elif order == 2 and space.has_triples:
        touching = common = 0.0
        for at in range(chain.findings[1].count):
            one, other, _ = member(chain.findings[1], at)
            touching += (one == a) + (other == a) + (one == b) + (other == b)
            if one == a or other == a:
                common += is_parent(chain, b, one + other - a)
        _promote(chain, TRIPLES, by * (len(space.variables) - 2 - touching + common))
        _promote(chain, TRIPLES + 1, by * (touching - 2 * common))
        _promote(chain, TRIPLES + 2, by * common)
    for at in range(chain.findings[order].count if order < 3 else 0):
        x, y, z = child = member(chain.findings[order], at)
        if (x == a or y == a or z == a) and (x == b or y == b or z == b):  # a pair's z is `NONE`
            without = _class_of(chain, child)
            chain.included[without] -= by
            chain.included[without + 1] += by


@inner
def _promote(chain: Chain, lower: int, count: float) -> None:
    chain.size[lower] -= count
    chain.size[lower + 1] += count


@inner
def log_classes(chain: Chain) -> float:
    """Each class's beta function is taken as a product: its log gammas would cancel."""
    total, product = 0.0, 1.0
    for at in range(CLASSES if chain.space.has_triples else TRIPLES):
        top = chain.space.rarity[at] + chain.size[at]
        total -= LOG_ANY_UNIT * chain.included[at]
        product /= top
        for count in range(1, chain.included[at] + 1):
            product *= count / (top - count)
            if product < TINY:
                total, product = total + log(product), 1.0
    return total + log(product)
