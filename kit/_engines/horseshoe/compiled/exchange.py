"""Giving one or two features new scales, and with those new coefficients.

The coefficients are drawn one after another, each given the residual so far. The product of their
Bayes factors is then the whole importance weight, and the old ones are weighed the same way, last
first. So the Metropolis ratio is that of the two weights, times the odds of the new scales.
"""

from math import log, sqrt

import numpy as np

from kit._engines.horseshoe.compiled import members, random_terms, rows
from kit._engines.horseshoe.compiled.layout import NO_FEATURE, NO_TERMS, ONES, SIGMA, Chain
from kit._util.native import inner


@inner
def list_both(chain: Chain, one: int, other: int, one_slot: int, other_slot: int) -> int:
    least = chain.status.least_size
    count = members.list_feature(chain, NO_TERMS, one_slot, other, least)
    if other_slot != ONES:
        count = members.list_feature(chain, count, other_slot, one, least)
        count = members.list_between(chain, count, other_slot, one_slot)
    chain.status.work += count
    return count


@inner
def _log_bayes_factor(score: float, square: float, variance: float, sigma: float) -> float:
    growth = 1 + square * variance
    return ((score / sigma) ** 2 * variance / growth - log(growth)) / 2


@inner
def exchange(
    chain: Chain,
    rng: np.random.Generator,
    one: int,
    one_raw: float,
    other: int,
    other_raw: float,
    log_odds: float,
) -> None:
    """`other` may be `NO_FEATURE`, with a λ of 0. The reverse move must name them in this order."""
    trial, sigma = chain.trial, chain.scales[SIGMA]
    is_pair = other != NO_FEATURE
    if not has_room(chain, one, one_raw, other, other_raw):
        return
    old_one, old_other = chain.slot_of[one], chain.slot_of[other] if is_pair else ONES
    old_count = list_both(chain, one, other, old_one, old_other)
    if old_count:
        rows.copy(chain.residual, trial)
    for at in range(old_count - 1, -1, -1):
        term = chain.terms[at]
        random_terms.aim(chain, term)
        random_terms.add(chain, term, term.value, trial)
        score, square = random_terms.products(chain, term, trial)
        log_odds -= _log_bayes_factor(score, square, term.variance, sigma)

    new_one, new_other = members.seat(chain, one, one_raw), members.seat(chain, other, other_raw)
    count = list_both(chain, one, other, new_one, new_other)
    if count and not old_count:
        rows.copy(chain.residual, trial)
    for at in range(count):
        term = chain.terms[at]
        random_terms.aim(chain, term)
        score, square = random_terms.products(chain, term, trial)
        log_odds += _log_bayes_factor(score, square, term.variance, sigma)
        variance = term.variance / (1 + square * term.variance)
        term.value = score * variance + sigma * sqrt(variance) * rng.standard_normal()
        random_terms.add(chain, term, -term.value, trial)

    if not log_odds > -rng.standard_exponential():  # NaN rejects
        members.release(chain, new_one)
        members.release(chain, new_other)
        return
    members.keep_values(chain, count)
    if count or old_count:
        rows.copy(trial, chain.residual)
    reseat(chain, one, new_one)
    if is_pair:
        reseat(chain, other, new_other)


@inner
def has_room(chain: Chain, one: int, one_raw: float, other: int, other_raw: float) -> bool:
    """By the greater of the two states, so that a lack of it bars a move and its reverse alike."""
    growth, needed = _growth(chain, one, one_raw), chain.source.columns[one].width
    if other != NO_FEATURE:
        growth += _growth(chain, other, other_raw)
        needed += chain.source.columns[other].width
    return chain.status.free - max(growth, 0) >= needed


@inner
def _growth(chain: Chain, feature: int, raw: float) -> int:
    change = int(raw > members.cut_of(chain, feature)) - int(chain.slot_of[feature] != ONES)
    return change * chain.source.columns[feature].width


@inner
def reseat(chain: Chain, feature: int, slot: int) -> None:
    members.unrank(chain, chain.slot_of[feature])
    members.release(chain, chain.slot_of[feature])
    members.rank(chain, slot)
    chain.slot_of[feature] = slot
