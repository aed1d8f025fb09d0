"""Drawing the coefficients, σ, and the sds of the random terms, given the other scales."""

from math import exp, log, sqrt

from numpy.random import Generator

from kit._engines.horseshoe.compiled import config, members, rows
from kit._engines.horseshoe.compiled.layout import RANDOM, SIGMA, Chain
from kit._engines.horseshoe.compiled.priors import of_globals
from kit._engines.primitives import accepts, copy, dot, draw_jointly, extend, pick
from kit._util.native import inlined, inner


@inner
def drawn(rng: Generator, score: float, square: float, variance: float, sigma: float) -> float:
    """A coefficient, whose `score` is on the residual without it."""
    variance /= 1 + square * variance
    return score * variance + sigma * sqrt(variance) * rng.standard_normal()


@inner
def _prior_odds(chain: Chain, at: int, value: float) -> float:
    """Of one global scale having this value."""
    copy(chain.scales, chain.proposed)
    prior, chain.proposed[at] = chain.source.prior, value
    return of_globals(prior, chain.proposed) - of_globals(prior, chain.scales)


@inlined
def _draw_sigma(chain: Chain, rng: Generator, count: int) -> None:
    """From its conditional under a flat prior on log σ, which Metropolis then corrects."""
    total = dot(chain.residual, chain.residual)
    for at in range(count):
        total += chain.terms[at].value ** 2 / chain.terms[at].variance
    freedom = chain.source.rows + count + chain.random.ends[-1]
    sigma = sqrt(total / 2 / rng.standard_gamma(freedom / 2))
    if accepts(rng, _prior_odds(chain, SIGMA, sigma)):
        chain.scales[SIGMA] = sigma


@inlined
def draw_each(chain: Chain, rng: Generator) -> None:
    """Each coefficient and then σ; or, by a coin, all of that backwards, which is reversible."""
    count = members.list_all(chain, chain.tuned.least_size)
    is_backwards = rng.random() < 0.5
    for turn in range(count + 1):
        at = count - turn if is_backwards else turn
        if at < count:
            term, old = chain.terms[at], chain.terms[at].value
            score, square = rows.aim(chain, term, chain.residual)
            term.value = drawn(
                rng, score + square * old, square, term.variance, chain.scales[SIGMA]
            )
            rows.add_aimed(chain, term, old - term.value, chain.residual)
        elif chain.source.prior.is_sampled[SIGMA]:
            _draw_sigma(chain, rng, count)
    members.keep_values(chain, count)
    chain.status.work += count


@inlined
def draw_block(chain: Chain, rng: Generator) -> None:
    """The large terms together, since correlated ones would hold each other still."""
    store, block, lower, changes = chain.store, chain.block, chain.factor, chain.factor[-1]
    least = max(config.BLOCK_SIZE, chain.tuned.least_size)
    count = members.list_all(chain, least)
    while count > max(len(block), chain.status.fixed):
        least *= 2
        count = members.list_all(chain, least)
    count = min(count, len(block))
    for at in range(count):
        term, column = chain.terms[at], block[at]
        for row in range(len(column)):
            column[row] = store[term.left, row] * store[term.right, row]
        for other in range(at + 1):
            lower[at, other] = dot(column, block[other])
        changes[at] = dot(column, chain.residual) - term.value / term.variance
        if not extend(lower, changes, at, term.variance):  # whatever the coefficients are
            return
    draw_jointly(rng, lower, changes[:count], chain.scales[SIGMA])
    for at in range(count):
        chain.terms[at].value += changes[at]
        rows.add_term(chain, chain.terms[at], -changes[at], chain.residual)
    members.keep_values(chain, count)
    chain.status.work += count * (count + 8) // 8


@inlined
def move_random(chain: Chain, rng: Generator) -> None:
    """For one random term: draws each coefficient, forwards or backwards, or stretches the sd."""
    random, sigma, residual = chain.random, chain.scales[SIGMA], chain.residual
    which, n = pick(rng, len(random.ends) - 1), chain.store.shape[1]
    start, end, ratio = random.ends[which], random.ends[which + 1], chain.scales[RANDOM + which]
    chain.status.work += (random.starts[end] - random.starts[start]) // n
    if rng.random() < 0.5:
        is_backwards = rng.random() < 0.5
        for turn in range(end - start):
            level = end - 1 - turn if is_backwards else start + turn
            score, square = rows.level_products(chain, level, residual)
            old, square = residual[n + level], square * ratio**2
            residual[n + level] = drawn(rng, score * ratio + square * old, square, 1.0, sigma)
            rows.add_level(chain, level, (old - residual[n + level]) * ratio, residual)
        return
    new = ratio * exp(config.RANDOM_STEP * rng.standard_normal() / sqrt(end - start))
    log_odds = _prior_odds(chain, RANDOM + which, new)
    copy(residual, chain.trial)
    for level in range(start, end):  # as in `stretches`
        old, square = residual[n + level], rows.level_products(chain, level, residual)[1]
        held = sqrt((1 + square * ratio**2) / (1 + square * new**2))
        chain.trial[n + level] = old * held
        rows.add_level(chain, level, old * (ratio - held * new), chain.trial)
        log_odds += log(held)
    if rows.accepts_trial(chain, rng, sigma, log_odds):
        chain.scales[RANDOM + which] = new
