"""Drawing the coefficients, σ, and the sds of the random terms, given the other scales."""

from math import exp, log, sqrt

import numpy as np

from kit._engines.horseshoe.compiled import config, global_prior, members, random_terms, rows
from kit._engines.horseshoe.compiled.flips import pick
from kit._engines.horseshoe.compiled.layout import RANDOM, SIGMA, Chain, Record, Scratch
from kit._util.native import inner


@inner
def _drawn(
    rng: np.random.Generator, old: float, score: float, square: float, variance: float, sigma: float
) -> float:
    variance /= 1 + square * variance
    return (score + square * old) * variance + sigma * sqrt(variance) * rng.standard_normal()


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
    scratch: Scratch,
    rng: np.random.Generator,
    count: int,
) -> None:
    """From its conditional under a flat prior on log σ, which Metropolis then corrects."""
    total = rows.dot(chain.residual, chain.residual)
    for at in range(count):
        total += chain.terms[at].value ** 2 / chain.terms[at].variance
    freedom = chain.status.rows + count + chain.random.ends[-1]
    sigma = sqrt(total / 2 / rng.standard_gamma(freedom / 2))
    log_odds = _prior_odds(chain, prior, scratch.proposed, SIGMA, sigma)
    if log_odds > -rng.standard_exponential():
        chain.scales[SIGMA] = sigma


@inner
def draw_each(chain: Chain, prior: Record, scratch: Scratch, rng: np.random.Generator) -> None:
    """Each coefficient and then σ; or, by a coin, all of that backwards, which is reversible."""
    count = members.list_all(chain, chain.status.least_size)
    is_backwards = rng.random() < 0.5
    for turn in range(count + 1):
        at = count - turn if is_backwards else turn
        if at < count:
            term, sigma = chain.terms[at], chain.scales[SIGMA]
            random_terms.aim(chain, term)
            score, square = random_terms.products(chain, term, chain.residual)
            old, term.value = (
                term.value,
                _drawn(rng, term.value, score, square, term.variance, sigma),
            )
            random_terms.add(chain, term, old - term.value, chain.residual)
        elif prior.moves_sigma:
            _draw_sigma(chain, prior, scratch, rng, count)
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
def move_random(chain: Chain, prior: Record, scratch: Scratch, rng: np.random.Generator) -> None:
    """For one random term: draws each coefficient, forwards or backwards, or stretches the sd."""
    random, sigma, residual = chain.random, chain.scales[SIGMA], chain.residual
    which, n = pick(rng, len(random.ends) - 1), chain.store.shape[1]
    start, end, ratio = random.ends[which], random.ends[which + 1], chain.scales[RANDOM + which]
    chain.status.work += (random.starts[end] - random.starts[start]) // n
    if rng.random() < 0.5:
        is_backwards = rng.random() < 0.5
        for turn in range(end - start):
            level = end - 1 - turn if is_backwards else start + turn
            old, (score, square) = (
                residual[n + level],
                random_terms.level_products(chain, level, residual),
            )
            residual[n + level] = _drawn(rng, old, score * ratio, square * ratio**2, 1.0, sigma)
            random_terms.add_level(chain, level, (old - residual[n + level]) * ratio, residual)
        return
    new = ratio * exp(config.RANDOM_STEP * rng.standard_normal() / sqrt(end - start))
    log_odds = _prior_odds(chain, prior, scratch.proposed, RANDOM + which, new)
    rows.copy(residual, chain.trial)
    for level in range(start, end):  # as in `stretches`
        old, square = residual[n + level], random_terms.level_products(chain, level, residual)[1]
        held = sqrt((1 + square * ratio**2) / (1 + square * new**2))
        chain.trial[n + level] = old * held
        random_terms.add_level(chain, level, old * (ratio - held * new), chain.trial)
        log_odds += log(held)
    if rows.accepts(chain, rng, sigma, log_odds):
        chain.scales[RANDOM + which] = new
