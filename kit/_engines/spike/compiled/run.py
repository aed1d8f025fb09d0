"""A run of Metropolis steps. Each is chosen at random, so the whole run is reversible."""

import math

import numpy as np

from kit._engines.spike.compiled.births import Births, draw_partner
from kit._engines.spike.compiled.census import CENSUS, count_unit, log_classes
from kit._engines.spike.compiled.chance import pick, uniform
from kit._engines.spike.compiled.columns import Data, complete, copy, fill
from kit._engines.spike.compiled.hubs import propose_hub
from kit._engines.spike.compiled.logistic import log_weight, screened
from kit._engines.spike.compiled.proposals import HUB, MOVES, REFUSED, SCALE, Links, propose
from kit._engines.spike.compiled.regression import (
    Fitted,
    draw_free,
    empty_seat,
    gain,
    mark_leaving,
    settle,
    take_seat,
)
from kit._engines.spike.compiled.scales import SCALES, move_scale
from kit._engines.spike.compiled.units import (
    CLASSES,
    NONE,
    ROSTER,
    Record,
    Space,
    enrol,
    exists,
    member,
    order_of,
    place_of,
    strike,
    width_of,
)
from kit._util.native import entry, inner
from kit._util.reference import reference

CHAIN = np.dtype(
    [
        ("stream", "u8", (1,)),
        ("units", ROSTER),
        ("leaving", ROSTER),
        ("coming", ROSTER),
        ("census", CENSUS),
        ("terms", "i8"),  # of the units, and the unpenalised ones
        ("steps", "i8"),
        ("shares", "f8", (MOVES,)),
        ("class_odds", "f8", (CLASSES,)),  # roughly the log odds of each class's rate
        ("product_haste", "f8"),  # how much more often than a main effect a product is to leave
        ("all_free", "f8"),  # with up to so many terms that stay, none of the coefficients is held
        ("scales", SCALES),
    ]
)


@entry
def run(
    chain: Record, space: Space, data: Data, births: Births, links: Links, fitted: Fitted
) -> bool:
    """From the units that are `coming`. Returns False if it ran out of seats."""
    return _run(
        chain,
        reference(space),
        reference(data),
        reference(births),
        reference(links),
        reference(fitted),
    )


@inner
def _run(
    chain: Record, space: Space, data: Data, births: Births, links: Links, fitted: Fitted
) -> bool:
    stream, rules, columns, tally = chain.stream, space.rules, space.columns, fitted.tally
    for at in range(len(data.given)):
        is_response = at == len(data.given) - 1
        column = fitted.residual if is_response else fitted.columns[empty_seat(tally, fitted.seats)]
        copy(column, data.given[at])
        complete(column, data.metric)
        if not is_response:
            take_seat(fitted, at, NONE, 0)
    chain.terms, classes, weight = len(data.given) - 1, 0.0, 0.0
    for step in range(-1, chain.steps):
        ratio, move = math.inf, 0  # the first step brings in the units, and draws all coefficients
        if step >= 0:
            move = pick(stream, chain.shares)
            if move == SCALE:
                move_scale(stream, chain.scales, fitted)
                continue
            if move == HUB:
                hub = draw_partner(stream, space, births.partners)
                ratio = propose_hub(chain, space, data, fitted, hub)
            else:
                ratio = propose(chain, space, births, links, move)
            if ratio == REFUSED or not _is_possible(chain, rules, columns):
                continue
        coming, leaving = _width(chain.coming, columns), _width(chain.leaving, columns)
        # A unit costs by its width, so it is tried that much more seldom, in either direction.
        changed = chain.coming.count + chain.leaving.count
        if step >= 0 and uniform(stream) * (coming + leaving) > changed:
            continue
        if chain.terms + coming > len(fitted.seats):
            return False
        for at in range(chain.leaving.count):
            mark_leaving(fitted, chain.leaving.keys[at])
        for at in range(chain.coming.count):
            unit = member(chain.coming, at)
            for cell in range(width_of(columns, unit)):
                seat = empty_seat(tally, fitted.seats)
                fill(fitted.columns[seat], data, columns, unit, cell)
                take_seat(fitted, seat, chain.coming.keys[at], order_of(unit))
        # Freeing all is dear, but sees what the signs miss.
        frees_all = uniform(stream) * (chain.terms - leaving) ** 3 < chain.all_free**3
        ratio += gain(fitted, frees_all, move == HUB)
        ratio += _count(chain.census, rules, columns, chain.leaving, chain.coming)
        proposed = log_classes(chain.census, rules)
        ratio, new_weight = ratio + proposed - classes, 0.0
        first = screened(ratio) if len(data.binomial) else ratio
        is_accepted = step < 0 or math.log(uniform(stream)) < first
        if is_accepted:
            draw_free(stream, fitted, data.coefficients[: len(fitted.seats) * (step < 0)])
            new_weight = log_weight(data.binomial, fitted.proposed)
        if is_accepted and step >= 0 and len(data.binomial):
            is_accepted = math.log(uniform(stream)) < ratio - first + new_weight - weight
        settle(fitted, is_accepted)
        if not is_accepted:
            _count(chain.census, rules, columns, chain.coming, chain.leaving)
            continue
        classes, weight, chain.terms = proposed, new_weight, chain.terms + coming - leaving
        for at in range(chain.leaving.count):
            strike(chain.units, place_of(chain.units, chain.leaving.keys[at]))
        for at in range(chain.coming.count):
            enrol(chain.units, chain.coming.keys[at], member(chain.coming, at))
    return True


@inner
def _is_possible(chain: Record, rules: Record, columns: np.ndarray) -> bool:
    for at in range(chain.coming.count):
        is_in = place_of(chain.units, chain.coming.keys[at]) != NONE
        if is_in or not exists(rules, columns, member(chain.coming, at)):
            return False
    return chain.units.count + chain.coming.count - chain.leaving.count <= rules.most


@inner
def _width(roster: Record, columns: np.ndarray) -> int:
    total = 0
    for at in range(roster.count):
        total += width_of(columns, member(roster, at))
    return total


@inner
def _count(
    census: Record, rules: Record, columns: np.ndarray, leaving: Record, coming: Record
) -> float:
    total = 0.0
    for by in range(-1, 2, 2):
        roster = leaving if by < 0 else coming
        for at in range(roster.count):
            total += count_unit(census, rules, columns, member(roster, at), by)
    return total
