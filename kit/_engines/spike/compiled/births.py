"""Drawing a unit to add, and the chance of that draw.

Most sources draw a finding, and then one of its units by their shares in the prior.
"""

from typing import NamedTuple

import numpy as np

from kit._engines.spike.compiled.census import findings, is_parent, others
from kit._engines.spike.compiled.chance import Menu, below, chance_in, draw_from, pick, uniform
from kit._engines.spike.compiled.units import (
    NONE,
    NOTHING,
    Factors,
    Record,
    Space,
    ascending,
    finding_of,
    key_of,
    member,
    of_key,
    order_of,
    place_of,
    share_of,
)
from kit._util.native import inner

# The sources: warm-up's list; the finding of a unit that is in; any finding of one, two or three
# variables; a pair or a triple with one parent in; and one whose other variable is in a parent too.
LISTED, AGAIN, COLD, CHILD, JOINED, SOURCES = 0, 1, 2, 5, 7, 9
COLD_PARTNERS = 0.3  # the share that warm-up has no say in, so that none is much too rare


class Births(NamedTuple):
    shares: np.ndarray  # of the sources
    listed: Menu  # of units
    partners: Menu  # of variables, for a parent


@inner
def draw_unit(chain: Record, space: Space, births: Births) -> Factors:
    """It may not exist, or be in already."""
    stream, columns = chain.stream, space.columns
    source = pick(stream, births.shares)
    if source == LISTED:
        return of_key(columns, draw_from(stream, births.listed))
    if source == AGAIN:
        if not chain.units.count:
            return NOTHING
        a, b, c = finding_of(columns, member(chain.units, below(stream, chain.units.count)))
    elif source < CHILD:
        a = _draw_cold(stream, space)
        b = _draw_cold(stream, space) if source > COLD else NONE
        c = _draw_cold(stream, space) if source > COLD + 1 else NONE
    else:
        order = 1 + source - (CHILD if source < JOINED else JOINED)
        a, b, _ = _draw_parent(chain, space, order)
        if a == NONE:
            return NOTHING
        if source < JOINED:
            c = draw_partner(stream, space, births.partners)
        else:
            c = _draw_parent(chain, space, order)[below(stream, order)]
    a, b, c = ascending(a, b, c)
    if b != NONE and (a == b or b == c):
        return NOTHING
    a = _draw_column(stream, columns, a)
    if b == NONE and columns[a].is_squared and uniform(stream) < space.rules.square_share:
        return a, a, NONE
    return a, _draw_column(stream, columns, b), _draw_column(stream, columns, c)


@inner
def unit_chance(chain: Record, space: Space, births: Births, unit: Factors, is_in: bool) -> float:
    """That `draw_unit` gives it, once it is out."""
    census, columns, shares = chain.census, space.columns, births.shares
    finding = finding_of(columns, unit)
    order = order_of(finding)
    chance = shares[COLD + order - 1]
    for at in range(order):
        chance *= (at + 1) * _cold_chance(space, finding[at])
    place = place_of(findings(census, order), key_of(columns, finding))
    if place != NONE:
        siblings = census.units_in[order - 1, place] - is_in
        chance += shares[AGAIN] * siblings / max(chain.units.count - is_in, 1)
    for at in range(order if order > 1 else 0):
        a, b = others(finding, at)
        if not is_parent(census, space.rules, columns, a, b):
            continue
        last, parents = finding[at], _parent_count(census, space, order - 1)
        if order == 2:
            joined = 1.0 * is_parent(census, space.rules, columns, last, b)
        else:
            joined = 0.0
            for pair in range(parents):
                one, other, _ = member(census.pairs, pair)
                joined += (one == last or other == last) / 2
        chance += shares[CHILD + order - 2] * partner_chance(space, births.partners, last) / parents
        chance += shares[JOINED + order - 2] * joined / parents / parents
    listed = shares[LISTED] * chance_in(births.listed, key_of(columns, unit))
    return listed + chance * share_of(space.rules, columns, unit)


@inner
def draw_partner(stream: np.ndarray, space: Space, partners: Menu) -> int:
    is_cold = uniform(stream) < COLD_PARTNERS
    return _draw_cold(stream, space) if is_cold else draw_from(stream, partners)


@inner
def partner_chance(space: Space, partners: Menu, variable: int) -> float:
    cold = _cold_chance(space, variable)
    return COLD_PARTNERS * cold + (1 - COLD_PARTNERS) * chance_in(partners, variable)


@inner
def _draw_cold(stream: np.ndarray, space: Space) -> int:
    """The role comes first, since a few variables may be in every pair."""
    starts, role = space.rules.role_starts, below(stream, space.rules.roles)
    return space.variables[starts[role] + below(stream, starts[role + 1] - starts[role])]


@inner
def _cold_chance(space: Space, variable: int) -> float:
    starts, role = space.rules.role_starts, space.columns[variable].role
    return 1 / (space.rules.roles * (starts[role + 1] - starts[role]))


@inner
def _parent_count(census: Record, space: Space, order: int) -> int:
    return findings(census, order).count + len(space.covariates) * (order == 1)


@inner
def _draw_parent(chain: Record, space: Space, order: int) -> Factors:
    count = _parent_count(chain.census, space, order)
    if not count:
        return NOTHING
    at, roster = below(chain.stream, count), findings(chain.census, order)
    if at < roster.count:
        return member(roster, at)
    return space.covariates[at - roster.count], NONE, NONE


@inner
def _draw_column(stream: np.ndarray, columns: np.ndarray, variable: int) -> int:
    if variable == NONE or columns[variable].share == 1:
        return variable
    column, left = variable, uniform(stream) - columns[variable].share
    while left > 0 and column + 1 < len(columns) and columns[column + 1].variable == variable:
        column += 1
        left -= columns[column].share
    return column
