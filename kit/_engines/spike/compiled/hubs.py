"""A variable comes or leaves as a hub: with its products with the units that are in.

Heredity holds each of those in for as long as the others are, so single changes seldom cross from
none to many. The proposal takes their columns to be orthogonal. It scores them on the residual
without the hub, which the way back shares as long as no other coefficient moves.
"""

from math import exp, log

from numpy.random import Generator

from kit._engines.primitives import Record, add, copy
from kit._engines.spike.compiled.births import draw_partner
from kit._engines.spike.compiled.census import enrol, member, place_of
from kit._engines.spike.compiled.columns import fill, inner_product
from kit._engines.spike.compiled.layout import NONE, STAYING, Chain, Factors
from kit._engines.spike.compiled.proposals import REFUSED, has_main
from kit._engines.spike.compiled.units import ascending, exists, key_of, order_of, width_of
from kit._model.inclusion import PAIRS, TRIPLES
from kit._util.native import inner

WITH_MAIN = 0.8  # the chance that a hub is proposed with its main effect
SUREST = 3.0  # log odds; a product that always came could be missing only from a hub that stuck
ROUNDS = 3  # in which the pairs' odds take account of each other, through their triples


@inner
def propose_hub(chain: Chain, rng: Generator) -> float:
    """As `propose`. The hub leaves if any of it is in."""
    space, present, products = chain.space, chain.present, chain.products
    hub = draw_partner(chain, rng)
    for at in range(present.count):
        (a, b, c), unit, own = member(present, at), _times(chain, at, hub), products[at]
        is_simple = a != hub and b != hub and c == NONE and width_of(space, unit) == 1
        own.order = order_of(unit) * (is_simple and exists(space, unit))
        own.is_chosen = own.order > 0 and place_of(present, key_of(space, unit)) != NONE
        if own.is_chosen:
            enrol(space, chain.leaving, unit)
    grows = not (chain.leaving.count or has_main(chain, hub))
    with_main = rng.random() < WITH_MAIN if grows else has_main(chain, hub)
    if with_main:
        enrol(space, chain.coming if grows else chain.leaving, (hub, NONE, NONE))
    _score(chain, hub)
    _weigh_pairs(chain, PAIRS + 1 + with_main)
    log_chance = log(WITH_MAIN if with_main else 1 - WITH_MAIN)
    for order in range(2, 4):
        for at in range(present.count):
            own = products[at]
            if own.order != order:
                continue
            if order == 3:
                parents = 1
                for side in range(2):
                    pair = _pair_of(chain, at, side)
                    parents += pair != NONE and products[pair].is_chosen
                own.odds = own.evidence + chain.tuning.class_odds[TRIPLES + parents]
            chance = _expit(min(own.odds, SUREST))
            if grows and rng.random() < chance:
                own.is_chosen = True
                enrol(space, chain.coming, _times(chain, at, hub))
            log_chance += log(chance if own.is_chosen else 1 - chance)
    if grows:
        return -log_chance if chain.coming.count else REFUSED
    return log_chance


@inner
def _times(chain: Chain, at: int, hub: int) -> Factors:
    a, b, _ = member(chain.present, at)
    return ascending(a, b, hub)


@inner
def _expit(odds: float) -> float:
    return 1 / (1 + exp(-odds))


@inner
def _score(chain: Chain, hub: int) -> None:
    fitted, tally = chain.fitted, chain.fitted.tally
    residual, column = fitted.proposed, fitted.spare
    copy(fitted.residual, residual)
    for seat in range(tally.top):
        own = fitted.seats[seat]
        if own.status == STAYING and place_of(chain.leaving, own.owner) != NONE:
            add(fitted.columns[seat], own.coefficient, residual)
    for at in range(chain.present.count):
        product = chain.products[at]
        if product.order:
            fill(chain, column, _times(chain, at, hub), 0)
            variance = tally.precision * tally.variances[product.order]
            spread = 1 + variance * max(inner_product(column, column, tally.split), 0.0)
            explained = inner_product(column, residual, tally.split) ** 2 * variance / spread
            product.evidence = (tally.precision * explained - log(spread)) / 2


@inner
def _pair_of(chain: Chain, triple: int, side: int) -> int:
    """The place of the hub's pair with one factor of this unit, if it has one."""
    place = place_of(chain.present, chain.present.factors[triple, side] + 1)
    return place if place != NONE and chain.products[place].order == 2 else NONE


@inner
def _weigh_pairs(chain: Chain, pair_class: int) -> None:
    """A pair's odds grow by what it adds to those of its triples, by a mean-field approximation."""
    products = chain.products[: chain.present.count]
    for turn in range(ROUNDS):
        for own in products:
            if own.order == 2:
                own.chance = _expit(own.odds) if turn else 0.5
                own.odds = own.evidence + chain.tuning.class_odds[pair_class]
        for at in range(len(products)):
            for side in range(2 * (products[at].order == 3)):
                pair, other = _pair_of(chain, at, side), _pair_of(chain, at, 1 - side)
                if pair != NONE:
                    beside = 0.0 if other == NONE else products[other].chance
                    products[pair].odds += beside * _raised(chain, products[at], TRIPLES + 2)
                    products[pair].odds += (1 - beside) * _raised(chain, products[at], TRIPLES + 1)


@inner
def _raised(chain: Chain, triple: Record, lower: int) -> float:
    """The gain in log density, summed over the triple being in or out, as it moves up a class."""
    before, after = exp(chain.tuning.class_odds[lower]), exp(chain.tuning.class_odds[lower + 1])
    factor = exp(min(triple.evidence, 30.0))  # beyond that it is in either way
    return log((1 + after * factor) / (1 + after) * (1 + before) / (1 + before * factor))
