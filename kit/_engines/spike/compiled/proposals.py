"""The proposals. Each lists the units that are `leaving` and `coming`, and returns the log of its
Hastings ratio: the chance of proposing the way back, over that of the way there."""

from math import inf, log

from numpy.random import Generator

from kit._engines.primitives import pick
from kit._engines.spike.compiled import births
from kit._engines.spike.compiled.census import enrol, member, place_of
from kit._engines.spike.compiled.layout import NONE, NOTHING, Chain, Factors
from kit._engines.spike.compiled.units import ascending, finding_of, key_of, of_key, order_of
from kit._util.native import inner

FLIP, EXCHANGE, BRANCH, COUPLE, STAND_IN, SLIDE, SPLIT, HUB, RENEW, SCALE, MOVES = range(11)
REFUSED = -inf
PRODUCT_HASTE = 5.0  # times as many flips as a main effect has; their number wanders further
IN_ALL_UNITS = 0.7  # the share of replacements; heredity ties a pair to its main effects' columns


@inner
def propose(chain: Chain, rng: Generator, move: int) -> float:
    """`RENEW` changes no unit, and so only draws coefficients afresh."""
    space, listed, grows = chain.space, chain.tuning.listed, rng.random() < 0.5
    if move == RENEW:
        return 0.0
    if move == COUPLE:
        return _couple(chain, rng)
    if move == FLIP:
        return _flip(chain, rng, grows)
    if not chain.present.count:
        return REFUSED
    unit = member(chain.present, pick(rng, chain.present.count))
    if move == EXCHANGE:
        key = births.draw_from(rng, listed)
        enrol(space, chain.leaving, unit)
        enrol(space, chain.coming, of_key(space, key))
        return log(births.chance_in(listed, key_of(space, unit)) / births.chance_in(listed, key))
    if move == BRANCH:
        return _branch(chain, rng, unit, grows)
    return _replace(chain, rng, move, unit, grows)


@inner
def has_main(chain: Chain, column: int) -> bool:
    return place_of(chain.present, column + 1) != NONE


@inner
def _flip(chain: Chain, rng: Generator, grows: bool) -> float:
    """One unit comes or leaves."""
    present, products = chain.present, 0
    for at in range(present.count):
        products += present.factors[at, 1] != NONE
    unit = births.draw_unit(chain, rng) if grows else NOTHING
    while present.count and not grows:
        unit = member(present, pick(rng, present.count))
        if unit[1] != NONE or rng.random() * PRODUCT_HASTE < 1:
            break
    if unit[0] == NONE:
        return REFUSED
    enrol(chain.space, chain.coming if grows else chain.leaving, unit)
    own = 1.0 if unit[1] == NONE else PRODUCT_HASTE
    leaving = own / (present.count + (PRODUCT_HASTE - 1) * products + own * grows)
    growing = log(births.unit_chance(chain, unit, not grows) / leaving)
    return -growing if grows else growing


@inner
def _couple(chain: Chain, rng: Generator) -> float:
    """Two main effects come or leave together. This is its own way back."""
    couple = chain.tuning.couples[pick(rng, len(chain.tuning.couples))]
    is_in = has_main(chain, couple[0])
    if is_in != has_main(chain, couple[1]):
        return REFUSED
    for column in couple:
        enrol(chain.space, chain.leaving if is_in else chain.coming, (column, NONE, NONE))
    return 0.0


@inner
def _branch(chain: Chain, rng: Generator, unit: Factors, grows: bool) -> float:
    """A main effect comes or leaves with one pair, whose other main effect is in."""
    if order_of(unit) != (1 if grows else 2):
        return REFUSED
    if grows:
        own, other = births.draw_partner(chain, rng), unit[0]
    else:
        own, other = (unit[0], unit[1]) if rng.random() < 0.5 else (unit[1], unit[0])
    if own == other or own != chain.space.columns[own].variable:
        return REFUSED
    if not (grows or (has_main(chain, own) and has_main(chain, other))):
        return REFUSED
    roster = chain.coming if grows else chain.leaving
    enrol(chain.space, roster, (own, NONE, NONE))
    enrol(chain.space, roster, ascending(own, other, NONE))
    fewer = chain.present.count - 2 * (not grows)
    growing = log(births.partner_chance(chain, own) / fewer * 2 * (fewer + 2))
    return -growing if grows else growing


@inner
def _replace(chain: Chain, rng: Generator, move: int, unit: Factors, grows: bool) -> float:
    """A variable of the unit gives way to a correlated one, there or in all of its units."""
    columns, d, ratio = chain.space.columns, len(chain.space.columns), 0.0
    old = columns[unit[pick(rng, order_of(unit))]].variable
    if move == STAND_IN:
        first, choices = _stand_ins(chain, old)
        if not choices:
            return REFUSED
        new = chain.tuning.stand_ins[first + pick(rng, choices)] - old * d
        ratio = log(choices / _stand_ins(chain, new)[1])
    else:  # a step of any size, since a locus may be sharp or vague
        step = int((chain.tuning.reach + 1.0) ** rng.random())
        new = old + step if rng.random() < 0.5 else old - step
    if not 0 <= new < d or columns[new].variable != new:
        return REFUSED
    in_all, by = move == SPLIT or rng.random() < IN_ALL_UNITS, new - old
    for at in range(chain.present.count if in_all else 1):
        own = member(chain.present, at) if in_all else unit
        a, b, c = finding_of(chain.space, own)
        if a == new or b == new or c == new:
            return REFUSED
        if a == old or b == old or c == old:
            b = a if own[1] == own[0] else b  # both factors of a square move
            moved = own[0] + by * (a == old), own[1] + by * (b == old), own[2] + by * (c == old)
            column = moved[0 if a == old else 1 if b == old else 2]
            if column >= d or columns[column].variable != new:
                return REFUSED
            enrol(chain.space, chain.leaving, own)
            enrol(chain.space, chain.coming, ascending(moved[0], moved[1], moved[2]))
    return _split(chain, rng, old, new, grows) if move == SPLIT else ratio


@inner
def _stand_ins(chain: Chain, variable: int) -> tuple[int, int]:
    """Where its links start, and how many it has."""
    links, d = chain.tuning.stand_ins, len(chain.space.columns)
    first = births.count_under(links, variable * d)
    return first, births.count_under(links, (variable + 1) * d) - first


@inner
def _split(chain: Chain, rng: Generator, old: int, new: int, grows: bool) -> float:
    """As a variable slides, a main effect comes near where it was, or leaves near where it goes.
    So one locus becomes two that flank it, or two become one."""
    columns, reach = chain.space.columns, chain.tuning.reach
    merged, near, second = old if grows else new, 0, NONE
    for at in range(chain.present.count):
        column, other, _ = member(chain.present, at)
        if other == NONE and abs(column - merged) <= reach and columns[column].variable != old:
            near += 1
            second = column if rng.random() * near < 1 else second
    if grows:
        second = merged - reach + pick(rng, 2 * reach + 1)
    if not 0 <= second < len(columns):
        return REFUSED
    if columns[second].variable == old or columns[second].variable == new:
        return REFUSED
    enrol(chain.space, chain.coming if grows else chain.leaving, (second, NONE, NONE))
    fewer = chain.present.count - (not grows)
    growing = log((near + grows) * (fewer + 1) / fewer / (2 * reach + 1))
    return -growing if grows else growing
