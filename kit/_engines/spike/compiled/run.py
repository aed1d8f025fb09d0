"""A run of Metropolis steps. Each is chosen at random, so the whole run is reversible."""

from math import copysign, inf

from numpy.random import Generator

from kit._engines.primitives import Record, accepts, copy
from kit._engines.spike.compiled import census, regression
from kit._engines.spike.compiled.births import choose
from kit._engines.spike.compiled.columns import complete, fill
from kit._engines.spike.compiled.hubs import propose_hub
from kit._engines.spike.compiled.layout import NONE, Chain
from kit._engines.spike.compiled.proposals import HUB, REFUSED, SCALE, propose
from kit._engines.spike.compiled.regression import log_weight
from kit._engines.spike.compiled.scales import move_scale
from kit._engines.spike.compiled.units import exists, order_of, width_of
from kit._util.native import entry, inner
from kit._util.reference import reference

TRUSTED_FROM = 3.0  # in log odds; nearer to even, a binomial y may overturn the Gaussian's verdict


@entry
def run(chain: Chain, rng: Generator, steps: int, all_free: float) -> bool:
    """From the units that are `coming`. With up to `all_free` terms that stay, no coefficient is
    held. Returns False if it ran out of seats."""
    chain = reference(chain)
    data, fitted, terms = chain.data, chain.fitted, len(chain.data.given) - 1
    for at in range(terms + 1):
        column = fitted.columns[regression.empty_seat(fitted)] if at < terms else fitted.residual
        copy(data.given[at], column)
        complete(chain, column)
        if at < terms:
            regression.take_seat(fitted, at, NONE, 0)
    classes = weight = 0.0
    for step in range(-1, steps):
        ratio, move = inf, 0  # the first step brings in the units, and draws all coefficients
        if step >= 0:
            move = choose(rng, chain.tuning.moves)
            if move == SCALE:
                move_scale(chain, rng)
                continue
            chain.leaving.count = chain.coming.count = 0
            ratio = propose_hub(chain, rng) if move == HUB else propose(chain, rng, move)
            if ratio == REFUSED or not _is_possible(chain):
                continue
        coming, leaving = _width(chain, chain.coming), _width(chain, chain.leaving)
        # A unit costs by its width, so it is tried that much more seldom, in either direction.
        changed = chain.coming.count + chain.leaving.count
        if step >= 0 and coming + leaving > changed and rng.random() * (coming + leaving) > changed:
            continue
        if terms + coming > len(fitted.seats):
            return False
        _seat(chain)
        # Freeing all is dear, but sees what the signs miss.
        frees_all = rng.random() * (terms - leaving) ** 3 < all_free**3
        ratio += regression.gain(fitted, frees_all, move == HUB)
        ratio += census.recount(chain, chain.leaving, chain.coming)
        proposed = census.log_classes(chain)
        ratio, new_weight = ratio + proposed - classes, 0.0
        # This part decides before the weights are computed (Christen and Fox, 2005).
        first = (
            copysign(max(abs(ratio) - TRUSTED_FROM, 0.0), ratio) if len(data.binomial) else ratio
        )
        is_accepted = step < 0 or accepts(rng, first)
        if is_accepted:
            regression.draw_free(fitted, rng, data.coefficients[: len(fitted.seats) * (step < 0)])
            new_weight = log_weight(data.binomial, fitted.proposed)
        if is_accepted and step >= 0 and len(data.binomial):
            is_accepted = accepts(rng, ratio - first + new_weight - weight)
        regression.settle(fitted, is_accepted)
        if not is_accepted:
            census.recount(chain, chain.coming, chain.leaving)
            continue
        classes, weight, terms = proposed, new_weight, terms + coming - leaving
        for at in range(chain.leaving.count):
            census.strike(chain.present, census.place_of(chain.present, chain.leaving.keys[at]))
        for at in range(chain.coming.count):
            census.enrol(chain.space, chain.present, census.member(chain.coming, at))
    return True


@inner
def _is_possible(chain: Chain) -> bool:
    for at in range(chain.coming.count):
        is_in = census.place_of(chain.present, chain.coming.keys[at]) != NONE
        if is_in or not exists(chain.space, census.member(chain.coming, at)):
            return False
    return chain.present.count + chain.coming.count - chain.leaving.count <= chain.space.most


@inner
def _width(chain: Chain, roster: Record) -> int:
    total = 0
    for at in range(roster.count):
        total += width_of(chain.space, census.member(roster, at))
    return total


@inner
def _seat(chain: Chain) -> None:
    for at in range(chain.leaving.count):
        regression.mark_leaving(chain.fitted, chain.leaving.keys[at])
    for at in range(chain.coming.count):
        unit = census.member(chain.coming, at)
        for cell in range(width_of(chain.space, unit)):
            seat = regression.empty_seat(chain.fitted)
            fill(chain, chain.fitted.columns[seat], unit, cell)
            regression.take_seat(chain.fitted, seat, chain.coming.keys[at], order_of(unit))
