"""The moves that propose whole new scales: from the prior, from what warm-up saw, or by a swap.

A **pool** holds each feature that is on, and each that is off with a chance q. Given the pool, the
odds of being on are divided by q. Its features then propose in random order, which is reversible.
"""

from math import atan, exp, inf, log, log1p, pi, sqrt, tan

from numpy.random import Generator

from kit._engines.horseshoe.compiled import config
from kit._engines.horseshoe.compiled.exchange import exchange, trade
from kit._engines.horseshoe.compiled.layout import NO_FEATURE, ONES, RHO, TAU, Chain
from kit._engines.horseshoe.compiled.members import cut_of, raw_of
from kit._engines.horseshoe.compiled.priors import half_cauchy
from kit._engines.primitives import pick
from kit._util.native import inlined, inner


@inner
def _mass_below(raw: float) -> float:
    return 2 / pi * atan(raw)


@inner
def _from_prior(rng: Generator, least: float, most: float) -> float:
    """λ, between two quantiles."""
    return tan(pi / 2 * (most - (most - least) * rng.random()))


@inner
def _skip(rng: Generator, chance: float) -> int:
    """How far it is to the next of many features that each have this chance."""
    return 1 + int(min(rng.standard_exponential() / -log1p(-chance), 2.0**40))


@inner
def _next_of(chain: Chain, rng: Generator, at: int, count: int) -> int:
    """One step of a shuffle."""
    pool, other = chain.pool, at + pick(rng, count - at)
    feature, pool[other] = pool[other], pool[at]
    return feature


@inner
def raw_at(chain: Chain, feature: int, scale: float) -> float:
    """The λ at which a feature counts for as much as a standardised one does at this s."""
    return scale / chain.scales[TAU] / sqrt(chain.source.columns[feature].mean_square)


@inner
def _large(chain: Chain, feature: int) -> float:
    """It leaves room above the cut, or a feature could never cross that."""
    large = raw_at(chain, feature, config.LARGE / sqrt(chain.source.information))
    return max(large, config.LARGE_OVER_CUT * chain.tuned.cut)


@inlined
def refresh(chain: Chain, rng: Generator) -> None:
    """Every member proposes to leave, and as many others to enter with a λ from the prior. One
    that has no cut proposes a new λ from the prior instead."""
    features, pool, share, count = chain.source.features, chain.pool, chain.status.share, 0
    for place in range(chain.status.ranked):
        slot = chain.slots[chain.ranking[place]]
        if slot.column == slot.feature and rng.random() < share:
            pool[count], count = slot.feature, count + 1
    below = _mass_below(chain.tuned.cut)
    chance = min((1 - below) / below, 1.0)
    at = _skip(rng, share * chance) - 1
    while below and at < len(features):
        if chain.slot_of[features[at]] == ONES:
            pool[count], count = features[at], count + 1
        at += _skip(rng, share * chance)
    log_odds = log((1 - below) / below / chance)
    for at in range(count):
        feature = _next_of(chain, rng, at, count)
        old = raw_of(chain, feature)
        if not cut_of(chain, feature):
            new, odds = _from_prior(rng, 0.0, 1.0), 0.0
        elif old:
            new, odds = 0.0, -log_odds
        else:
            new, odds = _from_prior(rng, below, 1.0), log_odds
        if max(old, new) < _large(chain, feature):
            exchange(chain, rng, feature, new, NO_FEATURE, 0.0, odds)


@inner
def _on(chain: Chain, feature: int) -> float:
    """The λ above which it is on."""
    return max(raw_at(chain, feature, chain.tuned.on), cut_of(chain, feature))


@inlined
def informed(chain: Chain, rng: Generator) -> None:
    """Between off, with a λ from the prior, and on, with a log λ that is even up to a large one."""
    tuned, features, share = chain.tuned, chain.source.features, chain.status.share
    pool, count = chain.pool, 0
    for place in range(chain.status.ranked):
        slot = chain.slots[chain.ranking[place]]
        if slot.column == slot.feature and slot.raw > _on(chain, slot.feature):
            chain.times_on[slot.feature] += 1
            if rng.random() < share:
                pool[count], count = slot.feature, count + 1
    for feature in tuned.promising:
        is_drawn = rng.random() < share * tuned.chance[feature]
        if is_drawn and raw_of(chain, feature) <= _on(chain, feature):
            pool[count], count = feature, count + 1
    at = _skip(rng, share * tuned.cold) - 1
    while at < len(features):
        feature = features[at]
        at += _skip(rng, share * tuned.cold)
        if not tuned.chance[feature] and raw_of(chain, feature) <= _on(chain, feature):
            pool[count], count = feature, count + 1
    for at in range(count):
        feature = _next_of(chain, rng, at, count)
        old, on, large = raw_of(chain, feature), _on(chain, feature), _large(chain, feature)
        if max(old, on) >= large:
            continue
        span, off = log(large / on), _mass_below(on)
        chance = tuned.chance[feature] or tuned.cold
        new = _from_prior(rng, 0.0, off) if old > on else on * exp(span * rng.random())
        log_odds = half_cauchy(max(old, new)) + log(span / off / chance)
        exchange(chain, rng, feature, new, NO_FEATURE, 0.0, -log_odds if old > on else log_odds)


@inner
def _flip_half(chain: Chain, rng: Generator, feature: int) -> tuple[float, float]:
    """One feature's part in a pair flip: its new λ, and the log odds."""
    old, on = raw_of(chain, feature), _on(chain, feature)
    scale = sqrt(config.PAIR_Z / sqrt(chain.source.information) / chain.scales[RHO])
    typical, off = raw_at(chain, feature, scale), _mass_below(on)
    if old > on:
        new = _from_prior(rng, 0.0, off)
    else:
        new = typical * exp(config.PAIR_SPREAD * rng.standard_normal())
    if max(old, new) <= on:
        return new, -inf
    away = log(max(old, new) / typical) / config.PAIR_SPREAD
    log_odds = (
        half_cauchy(max(old, new)) + away**2 / 2 + log(sqrt(2 * pi) * config.PAIR_SPREAD / off)
    )
    return new, -log_odds if old > on else log_odds


@inlined
def flip_pair(chain: Chain, rng: Generator) -> None:
    """A pair without main effects gains nothing from either feature alone. So both turn on, or
    both turn off."""
    if not len(chain.tuned.pairs):
        return
    at = pick(rng, len(chain.tuned.pairs))
    one, other = chain.tuned.pairs[at, 0], chain.tuned.pairs[at, 1]
    is_on = raw_of(chain, one) > _on(chain, one)
    if is_on == (raw_of(chain, other) > _on(chain, other)):
        one_raw, one_odds = _flip_half(chain, rng, one)
        other_raw, other_odds = _flip_half(chain, rng, other)
        if one_odds + other_odds > -inf:
            exchange(chain, rng, one, one_raw, other, other_raw, one_odds + other_odds)


@inlined
def swap(chain: Chain, rng: Generator) -> None:
    """A feature that is on trades scales with another of a neighbourhood, about once for each.
    As many are on after that, so the proposal is symmetric."""
    neighbourhoods, pool, columns = chain.tuned.neighbourhoods, chain.pool, chain.source.columns
    for _ in range(int(chain.status.share * len(neighbourhoods) + rng.random())):
        which, size, count = pick(rng, len(neighbourhoods)), 0, 0
        near, signs = neighbourhoods[which], chain.tuned.signs[which]
        on = _on(chain, near[0])
        while size < len(near) and near[size] != NO_FEATURE:
            if raw_of(chain, near[size]) > on:
                pool[count], count = size, count + 1
            size += 1
        if not count:
            continue
        chosen, partner = pool[pick(rng, count)], pick(rng, size)
        one, other = min(near[chosen], near[partner]), max(near[chosen], near[partner])
        if one == other or cut_of(chain, one) != cut_of(chain, other):
            continue
        if columns[one].width * columns[other].width == 1 and rng.random() < config.TRADE_SHARE:
            trade(chain, rng, one, other, signs[chosen] * signs[partner])
        else:
            exchange(chain, rng, one, raw_of(chain, other), other, raw_of(chain, one), 0.0)
