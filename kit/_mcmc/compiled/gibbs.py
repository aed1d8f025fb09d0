"""Drawing the coefficients, σ, and the sds of the random terms, given the other scales."""

from math import exp, sqrt

import numpy as np

from kit._mcmc.compiled import config, global_prior, members, rows
from kit._mcmc.compiled.flips import pick
from kit._mcmc.compiled.layout import RANDOM, SIGMA, Chain, RandomEffects, Record, Scratch
from kit._mcmc.compiled.stretches import accepts, carried
from kit._util.native import inner


@inner
def _drawn(
    rng: np.random.Generator, old: float, score: float, square: float, variance: float, sigma: float
) -> float:
    variance /= 1 + square * variance
    return (score + square * old) * variance + sigma * sqrt(variance) * rng.standard_normal()


@inner
def add_effect(random: RandomEffects, level: int, by: float, residual: np.ndarray) -> None:
    for at in range(random.starts[level], random.starts[level + 1]):
        residual[random.rows[at]] += by * random.loadings[at]


@inner
def _effect_products(
    random: RandomEffects, level: int, residual: np.ndarray
) -> tuple[float, float]:
    score = square = 0.0
    for at in range(random.starts[level], random.starts[level + 1]):
        score += random.loadings[at] * residual[random.rows[at]]
        square += random.loadings[at] ** 2
    return score, square


@inner
def _prior_odds(chain: Chain, prior: Record, new: np.ndarray, at: int, value: float) -> float:
    """Of one global scale having this value."""
    rows.copy(chain.scales, new)
    new[at] = value
    return global_prior.log_density(prior, new) - global_prior.log_density(prior, chain.scales)


@inner
def _draw_sigma(
    chain: Chain,
    prior: Record,
    random: RandomEffects,
    scratch: Scratch,
    rng: np.random.Generator,
    count: int,
) -> None:
    """From its conditional under a flat prior on log σ, which Metropolis then corrects."""
    total = rows.dot(chain.residual, chain.residual)
    for at in range(count):
        total += chain.terms[at].value ** 2 / chain.terms[at].variance
    for which in range(len(random.ends) - 1):
        for level in range(random.ends[which], random.ends[which + 1]):
            total += (random.values[level] / chain.scales[RANDOM + which]) ** 2
    freedom = chain.status.rows + count + len(random.values)
    sigma = sqrt(total / 2 / rng.standard_gamma(freedom / 2))
    log_odds = _prior_odds(chain, prior, scratch.proposed, SIGMA, sigma)
    if log_odds > -rng.standard_exponential():
        chain.scales[SIGMA] = sigma


@inner
def draw_each(
    chain: Chain, prior: Record, random: RandomEffects, scratch: Scratch, rng: np.random.Generator
) -> None:
    """Each coefficient and then σ; or, by a coin, all of that backwards, which is reversible."""
    store, count = chain.store, members.list_all(chain, chain.status.least_size)
    is_backwards = rng.random() < 0.5
    for turn in range(count + 1):
        at = count - turn if is_backwards else turn
        if at < count:
            term, sigma = chain.terms[at], chain.scales[SIGMA]
            score, square = rows.products(store[term.left], store[term.right], chain.residual)
            old, term.value = (
                term.value,
                _drawn(rng, term.value, score, square, term.variance, sigma),
            )
            rows.add(store[term.left], store[term.right], old - term.value, chain.residual)
        elif prior.moves_sigma:
            _draw_sigma(chain, prior, random, scratch, rng, count)
    members.keep_values(chain, count)
    chain.status.work += count


@inner
def draw_block(chain: Chain, scratch: Scratch, rng: np.random.Generator) -> None:
    """The large terms together, since correlated ones would hold each other still."""
    store, block, lower = chain.store, scratch.block, scratch.factor
    least = max(config.BLOCK_SIZE, chain.status.least_size)
    count = members.list_all(chain, least)
    while count > max(len(block), chain.status.fixed):
        least *= 2
        count = members.list_all(chain, least)
    count, white = min(count, len(block)), lower[len(block)]
    for at in range(count):  # a row at a time: Cholesky's factor, and the first triangular solve
        term, column = chain.terms[at], block[at]
        for row in range(len(column)):
            column[row] = store[term.left, row] * store[term.right, row]
        for other in range(at + 1):
            value = rows.dot(column, block[other]) - rows.dot(lower[at, :other], lower[other])
            if other < at:
                lower[at, other] = value / lower[other, other]
            elif value + 1 / term.variance > 0:
                lower[at, at] = sqrt(value + 1 / term.variance)
            else:  # rounding has left no factor, whatever the coefficients are
                return
        slope = rows.dot(column, chain.residual) - term.value / term.variance
        white[at] = (slope - rows.dot(lower[at, :at], white)) / lower[at, at]
    for at in range(count):
        white[at] += chain.scales[SIGMA] * rng.standard_normal()
    for at in range(count - 1, -1, -1):
        term, change = chain.terms[at], white[at] / lower[at, at]
        for other in range(at):
            white[other] -= lower[at, other] * change
        term.value += change
        rows.add(store[term.left], store[term.right], -change, chain.residual)
    members.keep_values(chain, count)
    chain.status.work += count * (count + 8) // 8


@inner
def move_random(
    chain: Chain, prior: Record, random: RandomEffects, scratch: Scratch, rng: np.random.Generator
) -> None:
    """For one random term: draws each coefficient, forwards or backwards, or stretches the sd."""
    which, sigma = pick(rng, len(random.ends) - 1), chain.scales[SIGMA]
    start, end, ratio = random.ends[which], random.ends[which + 1], chain.scales[RANDOM + which]
    chain.status.work += (random.starts[end] - random.starts[start]) * 4 // len(chain.residual)
    if rng.random() < 0.5:
        is_backwards = rng.random() < 0.5
        for turn in range(end - start):
            level = end - 1 - turn if is_backwards else start + turn
            old = random.values[level]
            score, square = _effect_products(random, level, chain.residual)
            random.values[level] = _drawn(rng, old, score, square, ratio**2, sigma)
            add_effect(random, level, old - random.values[level], chain.residual)
        return
    step = 2 * rng.standard_normal() / sqrt(end - start) * exp(rng.random())
    log_odds = _prior_odds(chain, prior, scratch.proposed, RANDOM + which, ratio * exp(step))
    rows.copy(chain.residual, chain.trial)
    for is_accepted in (False, True):  # the first pass tries it, and the second makes it
        for level in range(start, end):
            old, size = random.values[level], _effect_products(random, level, chain.trial)[1]
            new, odds = carried(old, ratio**2, size * ratio**2, exp(2 * step), sigma)
            if is_accepted:
                random.values[level] = new
            else:
                log_odds += odds
                add_effect(random, level, old - new, chain.trial)
        if not is_accepted and not accepts(chain, rng, log_odds):
            return
    chain.scales[RANDOM + which] = ratio * exp(step)
