"""A variable comes or leaves as a hub: with its products with the units that are in.

Heredity holds each of those in for as long as the others are, so single changes seldom cross from
none to many. The proposal takes their columns to be orthogonal. It scores them on the residual
without the hub, which the way back shares as long as no other coefficient moves.
"""

import math

import numpy as np

from kit._engines.spike.compiled.census import PAIRS, TRIPLES
from kit._engines.spike.compiled.chance import uniform
from kit._engines.spike.compiled.columns import Data, copy, fill, inner_product, subtract
from kit._engines.spike.compiled.regression import STAYING, Fitted
from kit._engines.spike.compiled.units import (
    NONE,
    Factors,
    Record,
    Space,
    ascending,
    enrol,
    exists,
    key_of,
    member,
    order_of,
    place_of,
    width_of,
)
from kit._util.native import inner

WITH_MAIN = 0.8  # the chance that a hub is proposed with its main effect
SUREST = 3.0  # log odds; a product that always came could be missing only from a hub that stuck
ROUNDS = 3  # in which the pairs' odds take account of each other, through their triples

# The hub's product with each unit.
PRODUCT = np.dtype(
    [
        ("order", "i8"),  # 0 if the hub has none with this unit
        ("evidence", "f8"),
        ("odds", "f8"),
        ("chance", "f8"),
        ("is_chosen", "i8"),
    ]
)


@inner
def propose_hub(chain: Record, space: Space, data: Data, fitted: Fitted, hub: int) -> float:
    """As `propose`. The hub leaves if any of it is in."""
    rules, columns, units, products = space.rules, space.columns, chain.units, fitted.products
    chain.leaving.count = chain.coming.count = 0
    has_main = place_of(units, hub + 1) != NONE
    if has_main:
        enrol(chain.leaving, hub + 1, (hub, NONE, NONE))
    for at in range(units.count):
        unit, own = _times(chain, at, hub), products[at]
        is_apart = units.factors[at, 0] != hub and units.factors[at, 1] != hub
        is_simple = is_apart and units.factors[at, 2] == NONE and width_of(columns, unit) == 1
        own.order = order_of(unit) * (is_simple and exists(rules, columns, unit))
        own.is_chosen = own.order > 0 and place_of(units, key_of(columns, unit)) != NONE
        if own.is_chosen:
            enrol(chain.leaving, key_of(columns, unit), unit)
    grows = not chain.leaving.count
    if grows:
        has_main = uniform(chain.stream) < WITH_MAIN
        if has_main:
            enrol(chain.coming, hub + 1, (hub, NONE, NONE))
    _score(chain, columns, data, fitted, hub)
    _weigh_pairs(chain, products, PAIRS + 1 + has_main)
    log_chance = math.log(WITH_MAIN if has_main else 1 - WITH_MAIN)
    for order in range(2, 4):
        for at in range(units.count):
            own = products[at]
            if own.order != order:
                continue
            if order == 3:
                parents = 1
                for side in range(2):
                    pair = _pair_of(chain, products, at, side)
                    parents += pair != NONE and products[pair].is_chosen > 0
                own.odds = own.evidence + chain.class_odds[TRIPLES + parents]
            chance = _expit(min(own.odds, SUREST))
            if grows:
                own.is_chosen = uniform(chain.stream) < chance
            if grows and own.is_chosen:
                unit = _times(chain, at, hub)
                enrol(chain.coming, key_of(columns, unit), unit)
            log_chance += math.log(chance if own.is_chosen else 1 - chance)
    if grows:
        return -log_chance if chain.coming.count else -math.inf
    return log_chance


@inner
def _times(chain: Record, at: int, hub: int) -> Factors:
    a, b, _ = member(chain.units, at)
    return ascending(a, b, hub)


@inner
def _expit(odds: float) -> float:
    return 1 / (1 + math.exp(-odds))


@inner
def _score(chain: Record, columns: np.ndarray, data: Data, fitted: Fitted, hub: int) -> None:
    residual, column, split = fitted.proposed, fitted.spare, fitted.tally.split
    copy(residual, fitted.residual)
    for seat in range(fitted.tally.top):
        own = fitted.seats[seat]
        if own.status == STAYING and place_of(chain.leaving, own.owner) != NONE:
            subtract(residual, -own.coefficient, fitted.columns[seat])
    for at in range(chain.units.count):
        product = fitted.products[at]
        if product.order:
            fill(column, data, columns, _times(chain, at, hub), 0)
            variance = fitted.tally.precision * fitted.tally.variances[product.order]
            spread = 1 + variance * max(inner_product(column, column, split), 0.0)
            explained = inner_product(column, residual, split) ** 2 * variance / spread
            product.evidence = (fitted.tally.precision * explained - math.log(spread)) / 2


@inner
def _pair_of(chain: Record, products: np.ndarray, triple: int, side: int) -> int:
    """The place of the hub's pair with one factor of this unit, if it has one."""
    place = place_of(chain.units, chain.units.factors[triple, side] + 1)
    return place if place != NONE and products[place].order == 2 else NONE


@inner
def _weigh_pairs(chain: Record, products: np.ndarray, pair_class: int) -> None:
    """A pair's odds grow by what it adds to those of its triples, by a mean-field approximation."""
    for turn in range(ROUNDS):
        for at in range(chain.units.count):
            own = products[at]
            if own.order == 2:
                own.chance = _expit(own.odds) if turn else 0.5
                own.odds = own.evidence + chain.class_odds[pair_class]
        for at in range(chain.units.count):
            for side in range(2 * (products[at].order == 3)):
                pair, other = (
                    _pair_of(chain, products, at, side),
                    _pair_of(chain, products, at, 1 - side),
                )
                if pair != NONE:
                    beside = 0.0 if other == NONE else products[other].chance
                    products[pair].odds += beside * _raised(chain, products[at], TRIPLES + 2)
                    products[pair].odds += (1 - beside) * _raised(chain, products[at], TRIPLES + 1)


@inner
def _raised(chain: Record, triple: Record, lower: int) -> float:
    """The gain in log density, summed over the triple being in or out, as it moves up a class."""
    before, after = math.exp(chain.class_odds[lower]), math.exp(chain.class_odds[lower + 1])
    factor = math.exp(min(triple.evidence, 30.0))  # beyond that it is in either way
    return math.log((1 + after * factor) / (1 + after) * (1 + before) / (1 + before * factor))
