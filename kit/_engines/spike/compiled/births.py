"""Drawing a unit to add, and the chance of that draw.

Most sources draw a finding, and then one of its units by their shares in the prior.
"""

import numpy as np
from numpy.random import Generator

from kit._engines.primitives import pick
from kit._engines.spike.compiled import units
from kit._engines.spike.compiled.census import is_parent, member, others, place_of
from kit._engines.spike.compiled.layout import NONE, NOTHING, TICKETS, Chain, Factors, Menu, Space
from kit._model.inclusion import SQUARE_SHARE
from kit._util.native import inner

# The sources: warm-up's list; the finding of a unit that is in; any finding of one, two or three
# variables; a pair or a triple with one parent in; and one whose other variable is in a parent too.
LISTED, AGAIN, COLD, CHILD, JOINED, SOURCES = 0, 1, 2, 5, 7, 9
COLD_PARTNERS = 0.3  # the share that warm-up has no say in, so that none is much too rare


@inner
def choose(rng: Generator, shares: np.ndarray) -> int:
    """The shares add up to 1."""
    left, last = rng.random(), 0
    for at in range(len(shares)):
        if shares[at] > 0 and left >= 0:
            left, last = left - shares[at], at
    return last


@inner
def count_under(ordered: np.ndarray, value: int) -> int:
    """By bisection without branches, which the processor would mispredict."""
    first, size = 0, len(ordered)
    while size > 1:
        half = size // 2
        first += half * (ordered[first + half - 1] < value)
        size -= half
    return first + (size > 0 and ordered[first] < value)


@inner
def draw_from(rng: Generator, menu: Menu) -> int:
    return menu.keys[count_under(menu.starts, int(rng.random() * TICKETS) + 1) - 1]


@inner
def chance_in(menu: Menu, key: int) -> float:
    at = count_under(menu.keys, key)
    if at == len(menu.keys) or menu.keys[at] != key:
        return 0.0
    return (menu.starts[at + 1] - menu.starts[at]) / TICKETS


@inner
def draw_unit(chain: Chain, rng: Generator) -> Factors:
    """It may not exist, or be in already."""
    space, source = chain.space, choose(rng, chain.tuning.sources)
    if source == LISTED:
        return units.of_key(space, draw_from(rng, chain.tuning.listed))
    if source == AGAIN:
        if not chain.present.count:
            return NOTHING
        a, b, c = units.finding_of(space, member(chain.present, pick(rng, chain.present.count)))
    elif source < CHILD:
        a = _draw_cold(space, rng)
        b = _draw_cold(space, rng) if source > COLD else NONE
        c = _draw_cold(space, rng) if source > COLD + 1 else NONE
    else:
        order = 1 + source - (CHILD if source < JOINED else JOINED)
        if not _parent_count(chain, order):
            return NOTHING
        a, b, _ = _draw_parent(chain, rng, order)
        if source < JOINED:
            c = draw_partner(chain, rng)
        else:
            c = _draw_parent(chain, rng, order)[pick(rng, order)]
    a, b, c = units.ascending(a, b, c)
    if b != NONE and (a == b or b == c):
        return NOTHING
    a = _draw_column(space, rng, a)
    if b == NONE and space.columns[a].is_squared and rng.random() < SQUARE_SHARE:
        return a, a, NONE
    return a, _draw_column(space, rng, b), _draw_column(space, rng, c)


@inner
def unit_chance(chain: Chain, unit: Factors, is_in: bool) -> float:
    """That `draw_unit` gives it, once it is out."""
    space, shares, finding = chain.space, chain.tuning.sources, units.finding_of(chain.space, unit)
    order = units.order_of(finding)
    chance, roster = shares[COLD + order - 1], chain.findings[order - 1]
    for at in range(order):
        chance *= (at + 1) * _cold_chance(space, finding[at])
    place = place_of(roster, units.key_of(space, finding))
    if place != NONE:
        siblings = roster.units_in[place] - is_in
        chance += shares[AGAIN] * siblings / max(chain.present.count - is_in, 1)
    for at in range(order if order > 1 else 0):
        a, b = others(finding, at)
        if not is_parent(chain, a, b):
            continue
        last, parents = finding[at], _parent_count(chain, order - 1)
        joined = 1.0 * is_parent(chain, last, b) if order == 2 else 0.0
        for pair in range(parents if order == 3 else 0):
            one, other, _ = member(chain.findings[1], pair)
            joined += (one == last or other == last) / 2
        chance += shares[CHILD + order - 2] * partner_chance(chain, last) / parents
        chance += shares[JOINED + order - 2] * joined / parents / parents
    listed = shares[LISTED] * chance_in(chain.tuning.listed, units.key_of(space, unit))
    return listed + chance * units.share_of(space, unit)


@inner
def draw_partner(chain: Chain, rng: Generator) -> int:
    is_cold = rng.random() < COLD_PARTNERS
    return _draw_cold(chain.space, rng) if is_cold else draw_from(rng, chain.tuning.partners)


@inner
def partner_chance(chain: Chain, variable: int) -> float:
    cold = _cold_chance(chain.space, variable)
    return COLD_PARTNERS * cold + (1 - COLD_PARTNERS) * chance_in(chain.tuning.partners, variable)


@inner
def _draw_cold(space: Space, rng: Generator) -> int:
    """The role comes first, since a few variables may be in every pair."""
    starts, role = space.role_starts, pick(rng, len(space.has_main))
    return space.variables[starts[role] + pick(rng, starts[role + 1] - starts[role])]


@inner
def _cold_chance(space: Space, variable: int) -> float:
    starts, role = space.role_starts, space.columns[variable].role
    return 1 / (len(space.has_main) * (starts[role + 1] - starts[role]))


@inner
def _parent_count(chain: Chain, order: int) -> int:
    return chain.findings[order - 1].count + len(chain.space.covariates) * (order == 1)


@inner
def _draw_parent(chain: Chain, rng: Generator, order: int) -> Factors:
    at, roster = pick(rng, _parent_count(chain, order)), chain.findings[order - 1]
    if at < roster.count:
        return member(roster, at)
    return chain.space.covariates[at - roster.count], NONE, NONE


@inner
def _draw_column(space: Space, rng: Generator, variable: int) -> int:
    columns = space.columns
    if variable == NONE or columns[variable].share == 1:
        return variable
    column, left = variable, rng.random() - columns[variable].share
    while left > 0 and column + 1 < len(columns) and columns[column + 1].variable == variable:
        column += 1
        left -= columns[column].share
    return column
