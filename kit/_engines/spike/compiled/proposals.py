"""The proposals. Each lists the units that are `leaving` and `coming`, and returns the log of its
Hastings ratio: the chance of proposing the way back, over that of the way there."""

import math
from typing import NamedTuple

import numpy as np

from kit._engines.spike.compiled.births import (
    Births,
    draw_partner,
    draw_unit,
    partner_chance,
    unit_chance,
)
from kit._engines.spike.compiled.chance import below, chance_in, count_under, draw_from, uniform
from kit._engines.spike.compiled.units import (
    NONE,
    NOTHING,
    Factors,
    Record,
    Space,
    ascending,
    enrol,
    key_of,
    member,
    of_key,
    order_of,
    place_of,
    variable_of,
)
from kit._util.native import inner

FLIP, EXCHANGE, BRANCH, COUPLE, STAND_IN, SLIDE, SPLIT, HUB, RENEW, SCALE, MOVES = range(11)
REFUSED = -math.inf
IN_ALL_UNITS = 0.7  # the share of replacements; heredity ties a pair to its main effects' columns


class Links(NamedTuple):
    """Which variables correlate."""

    stand_ins: np.ndarray  # one × the number of columns + the other, each way, in order
    couples: np.ndarray  # (count, 2) of columns whose main effects may only work together
    reach: int  # how far apart neighbouring columns still correlate


@inner
def propose(chain: Record, space: Space, births: Births, links: Links, move: int) -> float:
    """`RENEW` changes no unit, and so only draws coefficients afresh."""
    chain.leaving.count = chain.coming.count = 0
    stream, columns, count = chain.stream, space.columns, chain.units.count
    grows = uniform(stream) < 0.5
    if move == RENEW:
        return 0.0
    if move == COUPLE:
        return _couple(chain, columns, links.couples)
    if move == FLIP:
        return _flip(chain, space, births, grows)
    if not count:
        return REFUSED
    unit = member(chain.units, below(stream, count))
    if move == EXCHANGE:
        key = draw_from(stream, births.listed)
        _list(chain.leaving, columns, unit)
        _list(chain.coming, columns, of_key(columns, key))
        back = chance_in(births.listed, key_of(columns, unit))
        return math.log(back / chance_in(births.listed, key))
    if move == BRANCH:
        return _branch(chain, space, births, unit, grows)
    return _replace(chain, columns, links, move, unit, grows)


@inner
def _list(roster: Record, columns: np.ndarray, unit: Factors) -> None:
    enrol(roster, key_of(columns, unit), unit)


@inner
def _has_main(chain: Record, column: int) -> bool:
    return place_of(chain.units, column + 1) != NONE


@inner
def _flip(chain: Record, space: Space, births: Births, grows: bool) -> float:
    """One unit comes or leaves."""
    units, haste, products = chain.units, chain.product_haste, 0
    for at in range(units.count):
        products += units.factors[at, 1] != NONE
    if grows:
        unit = draw_unit(chain, space, births)
    else:
        unit = NOTHING
        while units.count:
            unit = member(units, below(chain.stream, units.count))
            if unit[1] != NONE or uniform(chain.stream) * haste < 1:
                break
    if unit[0] == NONE:
        return REFUSED
    _list(chain.coming if grows else chain.leaving, space.columns, unit)
    own = 1.0 if unit[1] == NONE else haste
    leaving = own / (units.count + (haste - 1) * products + own * grows)
    growing = math.log(unit_chance(chain, space, births, unit, not grows) / leaving)
    return -growing if grows else growing


@inner
def _couple(chain: Record, columns: np.ndarray, couples: np.ndarray) -> float:
    """Two main effects come or leave together. This is its own way back."""
    at = below(chain.stream, len(couples))
    is_in = _has_main(chain, couples[at, 0])
    if is_in != _has_main(chain, couples[at, 1]):
        return REFUSED
    for side in range(2):
        _list(chain.leaving if is_in else chain.coming, columns, (couples[at, side], NONE, NONE))
    return 0.0


@inner
def _branch(chain: Record, space: Space, births: Births, unit: Factors, grows: bool) -> float:
    """A main effect comes or leaves with one pair, whose other main effect is in."""
    columns, side = space.columns, below(chain.stream, 2)
    if grows and order_of(unit) == 1:
        own, other = draw_partner(chain.stream, space, births.partners), unit[0]
    elif not grows and order_of(unit) == 2:
        own, other = unit[side], unit[1 - side]
    else:
        return REFUSED
    if own == other or own != columns[own].variable:
        return REFUSED
    if not (grows or (_has_main(chain, own) and _has_main(chain, other))):
        return REFUSED
    roster = chain.coming if grows else chain.leaving
    _list(roster, columns, (own, NONE, NONE))
    _list(roster, columns, ascending(own, other, NONE))
    fewer = chain.units.count - 2 * (not grows)
    growing = math.log(partner_chance(space, births.partners, own) / fewer * 2 * (fewer + 2))
    return -growing if grows else growing


@inner
def _replace(
    chain: Record, columns: np.ndarray, links: Links, move: int, unit: Factors, grows: bool
) -> float:
    """A variable of the unit gives way to a correlated one, there or in all of its units."""
    stream, d, ratio = chain.stream, len(columns), 0.0
    old = columns[unit[below(stream, order_of(unit))]].variable
    if move == STAND_IN:
        first, choices = _stand_ins(links.stand_ins, old, d)
        if not choices:
            return REFUSED
        new = links.stand_ins[first + below(stream, choices)] - old * d
        ratio = math.log(choices / _stand_ins(links.stand_ins, new, d)[1])
    else:  # a step of any size, since a locus may be sharp or vague
        new = old + (2 * below(stream, 2) - 1) * int((links.reach + 1.0) ** uniform(stream))
    if not 0 <= new < d or columns[new].variable != new:
        return REFUSED
    in_all = move == SPLIT or uniform(stream) < IN_ALL_UNITS
    for at in range(chain.units.count if in_all else 1):
        own = member(chain.units, at) if in_all else unit
        a, b, c = (
            variable_of(columns, own[0]),
            variable_of(columns, own[1]),
            variable_of(columns, own[2]),
        )
        if a == new or b == new or c == new:
            return REFUSED
        if a == old or b == old or c == old:
            by = new - old
            moved = own[0] + by * (a == old), own[1] + by * (b == old), own[2] + by * (c == old)
            column = moved[0 if a == old else 1 if b == old else 2]
            if column >= d or columns[column].variable != new:
                return REFUSED
            _list(chain.leaving, columns, own)
            _list(chain.coming, columns, ascending(moved[0], moved[1], moved[2]))
    return _split(chain, columns, links.reach, old, new, grows) if move == SPLIT else ratio


@inner
def _stand_ins(links: np.ndarray, variable: int, d: int) -> tuple[int, int]:
    """Where its links start, and how many it has."""
    first = count_under(links, variable * d)
    return first, count_under(links, (variable + 1) * d) - first


@inner
def _split(
    chain: Record, columns: np.ndarray, reach: int, old: int, new: int, grows: bool
) -> float:
    """As a variable slides, a main effect comes near where it was, or leaves near where it goes.
    So one locus becomes two that flank it, or two become one."""
    merged, near, second = old if grows else new, 0, NONE
    for at in range(chain.units.count):
        column, other, _ = member(chain.units, at)
        if other == NONE and abs(column - merged) <= reach and columns[column].variable != old:
            near += 1
            second = column if not below(chain.stream, near) else second
    if grows:
        second = merged - reach + below(chain.stream, 2 * reach + 1)
    if not 0 <= second < len(columns):
        return REFUSED
    if columns[second].variable == old or columns[second].variable == new:
        return REFUSED
    _list(chain.coming if grows else chain.leaving, columns, (second, NONE, NONE))
    fewer = chain.units.count - (not grows)
    growing = math.log((near + grows) * (fewer + 1) / fewer / (2 * reach + 1))
    return -growing if grows else growing
