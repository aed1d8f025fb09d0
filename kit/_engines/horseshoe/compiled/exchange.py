"""Giving one or two features new scales, and with those new coefficients."""

from math import isnan, log, nan, sqrt

from numpy.random import Generator

from kit._engines.horseshoe.compiled import gibbs, members, rows
from kit._engines.horseshoe.compiled.layout import NO_FEATURE, NO_TERMS, ONES, SIGMA, Chain
from kit._engines.primitives import accepts, copy
from kit._util.native import inlined, inner


@inner
def exchange(
    chain: Chain,
    rng: Generator,
    one: int,
    one_raw: float,
    other: int,
    other_raw: float,
    odds: float,
) -> None:
    """`other` may be `NO_FEATURE`, with a λ of 0. The reverse move must name them in this order.

    The coefficients are drawn one after another, each given the residual so far. The product of
    their Bayes factors is then the whole importance weight, and the old ones are weighed the same
    way, last first. So the Metropolis ratio is that of the two weights, times the odds of the new
    scales, of which `odds` is the log.
    """
    if not _has_room(chain, one, one_raw, other, other_raw):
        return
    trial, sigma = chain.trial, chain.scales[SIGMA]
    old_other = ONES if other == NO_FEATURE else chain.slot_of[other]
    old_count = _list_both(chain, one, other, chain.slot_of[one], old_other)
    if old_count:  # most of the features that come and go have no term at all
        copy(chain.residual, trial)
    for at in range(old_count - 1, -1, -1):
        term = chain.terms[at]
        score, square = rows.aim(chain, term, trial)
        odds -= _log_bayes_factor(score + square * term.value, square, term.variance, sigma)
        rows.add_aimed(chain, term, term.value, trial)

    new_one, new_other = members.seat(chain, one, one_raw), members.seat(chain, other, other_raw)
    count = _list_both(chain, one, other, new_one, new_other)
    if count and not old_count:
        copy(chain.residual, trial)
    for at in range(count):
        term = chain.terms[at]
        score, square = rows.aim(chain, term, trial)
        odds += _log_bayes_factor(score, square, term.variance, sigma)
        term.value = gibbs.drawn(rng, score, square, term.variance, sigma)
        rows.add_aimed(chain, term, -term.value, trial)

    is_accepted = accepts(rng, odds)
    if is_accepted and count + old_count:
        copy(trial, chain.residual)
        members.keep_values(chain, count)
    _reseat(chain, one, new_one, is_accepted)
    _reseat(chain, other, new_other, is_accepted and other != NO_FEATURE)


@inlined
def trade(chain: Chain, rng: Generator, one: int, other: int, sign: float) -> None:
    """Two columns, whose correlation has this sign, trade their scales and their coefficients.

    `exchange` would seldom fit a strong feature's terms as well as they were. Here each term keeps
    its coefficient, so the prior stays the same. A term that has no counterpart draws one from its
    prior, or is dropped.
    """
    one_raw, other_raw = members.raw_of(chain, other), members.raw_of(chain, one)
    if not _has_room(chain, one, one_raw, other, other_raw):
        return
    coefficients, old_one, old_other = chain.coefficients, chain.slot_of[one], chain.slot_of[other]
    new_one, new_other = members.seat(chain, one, one_raw), members.seat(chain, other, other_raw)
    for at in range(_list_both(chain, one, other, new_one, new_other)):
        coefficients[chain.terms[at].first, chain.terms[at].second] = nan
    copy(chain.residual, chain.trial)
    for at in range(_list_both(chain, one, other, old_one, old_other)):
        term = chain.terms[at]  # whose first slot is of one of the two
        rows.add_term(chain, term, term.value, chain.trial)
        first = new_other if term.first == old_one else new_one
        if term.second == term.first:
            coefficients[first, first] = term.value
        elif term.first == old_other and term.second == old_one and old_one:
            coefficients[new_other, new_one] = term.value
        else:
            coefficients[first, term.second] = sign * term.value
    count = _list_both(chain, one, other, new_one, new_other)
    for at in range(count):
        term = chain.terms[at]
        if isnan(term.value):
            term.value = chain.scales[SIGMA] * sqrt(term.variance) * rng.standard_normal()
        rows.add_term(chain, term, -term.value, chain.trial)
    is_accepted = rows.accepts_trial(chain, rng, chain.scales[SIGMA], 0.0)
    if is_accepted:
        members.keep_values(chain, count)
    _reseat(chain, one, new_one, is_accepted)
    _reseat(chain, other, new_other, is_accepted)


@inner
def _list_both(chain: Chain, one: int, other: int, one_slot: int, other_slot: int) -> int:
    count = members.list_feature(chain, NO_TERMS, one_slot, other, chain.tuned.least_size)
    if other_slot != ONES:
        count = members.list_feature(chain, count, other_slot, one, chain.tuned.least_size)
        count = members.list_between(chain, count, other_slot, one_slot)
    chain.status.work += count
    return count


@inner
def _log_bayes_factor(score: float, square: float, variance: float, sigma: float) -> float:
    growth = 1 + square * variance
    return ((score / sigma) ** 2 * variance / growth - log(growth)) / 2


@inner
def _has_room(chain: Chain, one: int, one_raw: float, other: int, other_raw: float) -> bool:
    """By the greater of the two states, so that a lack of it bars a move and its reverse alike."""
    growth = needed = 0
    for side in range(1 if other == NO_FEATURE else 2):
        feature, raw = (other, other_raw) if side else (one, one_raw)
        width, is_member = chain.source.columns[feature].width, chain.slot_of[feature] != ONES
        growth += width * ((raw > members.cut_of(chain, feature)) - is_member)
        needed += width
    return chain.status.free - max(growth, 0) >= needed


@inner
def _reseat(chain: Chain, feature: int, slot: int, is_accepted: bool) -> None:
    """The feature moves to these new slots, or gives them up."""
    if is_accepted:
        members.unrank(chain, chain.slot_of[feature])
        members.rank(chain, slot)
        chain.slot_of[feature], slot = slot, chain.slot_of[feature]
    members.release(chain, slot)
