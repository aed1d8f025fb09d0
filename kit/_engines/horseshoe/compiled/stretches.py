"""The moves that stretch scales, and carry the coefficients along.

A coefficient that the data hold stays, and one that its prior holds grows with its sd
(Papaspiliopoulos, Roberts and Sköld, 2007). A term that becomes listed draws one from its prior.
"""

from math import exp, log, sqrt

import numpy as np
from numpy.random import Generator

from kit._engines.horseshoe.compiled import config, members, rows
from kit._engines.horseshoe.compiled.flips import raw_at
from kit._engines.horseshoe.compiled.layout import NO_TERMS, ONES, RHO, SIGMA, SQUARE, TAU, Chain
from kit._engines.horseshoe.compiled.priors import half_cauchy, of_globals
from kit._engines.primitives import Record, copy, pick
from kit._util.native import inlined, inner


@inner
def _carry(chain: Chain, rng: Generator, count: int, scales: np.ndarray, log_odds: float) -> bool:
    """To these scales and the slots' proposed ones. `chain.terms` has all that either lists."""
    least, old_sigma, sigma = chain.tuned.least_size, chain.scales[SIGMA], scales[SIGMA]
    louder = sigma / old_sigma
    copy(chain.residual, chain.trial)
    chain.status.work += count
    for at in range(count):
        term = chain.terms[at]
        one, other = chain.slots[term.first], chain.slots[term.second]
        variance = members.term_variance(term, one.proposed, other.proposed, scales)
        information = one.mean_square * other.mean_square * chain.source.information
        size, growth = term.variance * information, variance / term.variance * louder**2
        old = term.value if size > least else 0.0
        if variance * information <= least:
            term.value = 0.0
        elif size <= least:
            term.value = sigma * sqrt(variance) * rng.standard_normal()
        elif abs(growth - 1) > 1e-12:
            held = (louder + size) / (louder + size * growth)  # with sizes at the mean of log σ
            term.value *= sqrt(held * growth)
            log_odds += ((old / old_sigma) ** 2 / term.variance * (1 - held) + log(held)) / 2
        if term.value != old:
            rows.add_term(chain, term, old - term.value, chain.trial)
    is_accepted = rows.accepts_trial(chain, rng, sigma, log_odds)
    if is_accepted:
        members.keep_values(chain, count)
    return is_accepted


@inner
def _settle(slot: Record, is_accepted: bool) -> None:
    if is_accepted:
        slot.raw, slot.variance = slot.proposed_raw, slot.proposed
    slot.proposed_raw, slot.proposed = slot.raw, slot.variance


@inlined
def rescale(chain: Chain, rng: Generator) -> None:
    """A random walk of members' log λ. One that is off is left to the flips."""
    status = chain.status
    for _ in range(int(status.share * status.ranked + rng.random())):
        first = chain.ranking[pick(rng, status.ranked)]
        own = chain.slots[first]
        feature, raw = own.feature, own.raw * exp(config.RESCALE_STEP * rng.standard_normal())
        is_off = max(raw, own.raw) < raw_at(chain, feature, chain.tuned.on)
        if own.column != feature or raw <= members.cut_of(chain, feature) or is_off:
            continue
        variance, slot = members.variance_at(raw, chain.scales), first
        while slot != ONES:
            chain.slots[slot].proposed_raw, chain.slots[slot].proposed = raw, variance
            slot = chain.slots[slot].sibling
        growth = max(variance / own.variance, 1.0)
        if chain.source.columns[feature].has_square or own.sibling != ONES:
            growth *= growth
        least, log_odds = chain.tuned.least_size / growth, half_cauchy(raw) - half_cauchy(own.raw)
        count = members.list_feature(chain, NO_TERMS, first, feature, least)
        is_accepted = _carry(chain, rng, count, chain.scales, log_odds)
        slot = first
        while slot != ONES:
            _settle(chain.slots[slot], is_accepted)
            slot = chain.slots[slot].sibling
        if is_accepted:
            members.unrank(chain, first)
            members.rank(chain, first)


@inner
def _propose_locals(chain: Chain, scales: np.ndarray, knee: float) -> tuple[float, float]:
    """As τ₁ moves, an s above the `knee` stays, and a small one goes with τ₁. Between them, log λ
    is stretched evenly, so that the opposite step undoes this one. An infinite knee holds none.

    Returns the log of the prior odds times the Jacobian, and the most that any s² grows.
    """
    step, floor = log(scales[TAU] / chain.scales[TAU]), log(chain.tuned.cut)
    middle = max(log(knee / sqrt(scales[TAU] * chain.scales[TAU])), floor + abs(step) / 2 + 0.5)
    low, high = max(floor, middle - abs(step) / 2 - config.KNEE_WIDTH), middle + step / 2
    slope, least = (high - step - low) / (high - low), exp(low)
    log_odds, growth = 0.0, 1.0
    for place in range(chain.status.ranked):
        slot = chain.slots[chain.ranking[place]]
        if slot.raw > least:
            old = log(slot.raw)
            slot.proposed_raw = exp(old - step if old > high else low + slope * (old - low))
            if slot.column == slot.feature:
                log_odds += half_cauchy(slot.proposed_raw) - half_cauchy(slot.raw)
                log_odds += 0.0 if old > high else log(slope)
        slot.proposed = members.variance_at(slot.proposed_raw, scales)
        growth = max(growth, slot.proposed / slot.variance)
    return log_odds, growth


@inlined
def move_globals(chain: Chain, rng: Generator) -> None:
    """A random walk of the logs of the global scales, along one direction at a time."""
    old, new, status, count = chain.scales, chain.proposed, chain.status, len(chain.tuned.steps)
    for _ in range(int(config.DIRECTIONS * status.share + rng.random()) if count else 0):
        which = pick(rng, count)
        direction = chain.tuned.directions[which]
        step = chain.tuned.steps[which] * rng.standard_normal()
        for at in range(len(old)):
            new[at] = old[at] * exp(step * direction[at])
        knee = config.KNEE * chain.tuned.on if direction[len(old)] else np.inf
        log_odds, growth = _propose_locals(chain, new, knee)
        log_odds += of_globals(chain.source.prior, new) - of_globals(chain.source.prior, old)
        of_products = (growth * max(new[RHO] / old[RHO], new[SQUARE] / old[SQUARE])) ** 2
        listed = members.list_all(chain, chain.tuned.least_size / max(growth, of_products))
        is_accepted = _carry(chain, rng, listed, new, log_odds)
        for place in range(status.ranked):
            _settle(chain.slots[chain.ranking[place]], is_accepted)
            members.sink(chain, place)
        if is_accepted:
            copy(new, old)
        chain.accepted[which, 0] += is_accepted
        chain.accepted[which, 1] += 1
