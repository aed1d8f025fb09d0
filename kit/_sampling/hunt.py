"""Flips that follow the current residuals, for the kernel likelihood.

Where many features could each explain part of the noise, which of them are promising depends on
which others are on. Hints that were frozen in warm-up cannot follow that.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax, random
from jaxtyping import Bool, Float

from kit._model.kernel_likelihood import KernelLikelihood
from kit._model.parameters import Globals
from kit._model.terms import Array
from kit._sampling import moves
from kit._sampling.hints import ON, Hints

PARTNERS = 7  # steady features whose pairs count towards a score
SLAB_MEAN = 1.0  # of log(s / on) at a birth: these features are only middling
TYPICAL_SIZE = 2.0  # s / on, at which a birth is scored
MAX_LOG_ODDS = 3.0  # keeps one overrated feature from taking every proposal


class Quarry(NamedTuple):
    """The pool's terms: each main effect, then its pair with each partner. It depends on the
    hints and the globals alone, so a hunt changes none of it."""

    columns: Float[Array, "n p"]
    factors: Float[Array, "h n"]
    mean_square: Float[Array, "h p"]  # of factor times column; 0 where there is no such term
    on: Float[Array, " p"]  # the λ above which a feature is on
    variance: Float[Array, " p"]  # of the main effect, at a typical birth
    is_real: Bool[Array, " p"]

    @classmethod
    def of(cls, likelihood: KernelLikelihood, hints: Hints, scales: Globals) -> "Quarry":
        features, _, observed, structure = likelihood
        pool, partners, strength = hints.pool, hints.steady[:PARTNERS], hints.strength[:PARTNERS]
        factors = jnp.vstack([jnp.ones(features.shape[1]), strength[:, None] * features[partners]])
        allowed = jnp.array(structure.pairs_with)[structure.kind[partners]]
        exists = jnp.vstack([jnp.array(structure.has_main), allowed])[:, structure.kind[pool]]
        columns = features[pool]
        mean_square = exists * jnp.outer((factors**2).mean(1), (columns**2).mean(1))
        is_real = mean_square.sum(0) > 0
        on = ON / jnp.sqrt(jnp.where(is_real, mean_square.sum(0), 1.0) * observed.precision.sum())
        variance = (TYPICAL_SIZE * scales.sigma * on) ** 2
        columns = columns.T.astype(jnp.float32)
        return cls(columns, factors, mean_square, on / scales.tau, variance, is_real)

    def odds(self, solution: Float[Array, " n"]) -> Float[Array, " p"]:
        """Roughly the posterior odds of turning each on. With a = K⁻¹y, φᵀK⁻¹φ is near ‖a‖²·φ²."""
        score = (self.factors * solution).astype(jnp.float32) @ self.columns
        growth = 1 + self.variance * self.mean_square * (solution @ solution)
        fit = ((self.mean_square > 0) * score**2 * self.variance / growth).sum(0)
        log_odds = (fit - jnp.log(growth.prod(0))) / 2 - jnp.log1p(self.on)
        return self.is_real * jnp.exp(log_odds.clip(-30, MAX_LOG_ODDS))


def hunt(key: Array, target: moves.Target, walker: moves.Walker) -> moves.Walker:
    """Turn on a feature of the pool chosen by its odds, or turn off one chosen evenly.

    Each is the other's reverse, so the ratio gains the chances of choosing the feature, each at
    the state that it is chosen from.
    """
    likelihood, prior, hints = target
    assert isinstance(likelihood, KernelLikelihood)
    quarry, scales = Quarry.of(likelihood, hints, walker.scales), walker.scales

    def choices(local: Array, odds: Array, is_birth: Array) -> Float[Array, " p"]:
        is_on = prior.raw(local, scales) >= quarry.on
        weights = jnp.where(is_birth, odds * ~is_on, quarry.is_real & is_on)
        return weights / weights.sum()

    def step(count: Array, carry: tuple[moves.Walker, Array]) -> tuple[moves.Walker, Array]:
        (walker, odds), uniforms = carry, random.uniform(random.fold_in(key, count), (4,))
        is_birth, local = uniforms[0] < 0.5, walker.local[hints.pool]
        there = choices(local, odds, is_birth)
        at = moves.choose(uniforms[1], jnp.cumsum(there))[None]
        _, index, new, log_ratio = moves.flip_at(
            uniforms[2:3], prior, walker, hints.pool[at], quarry.on[at], SLAB_MEAN
        )
        # Step 0 changes nothing and is always accepted: it supplies the first odds.
        index = jnp.where(count == 0, len(walker.local), index)
        cache = likelihood.change(walker.cache, walker.local, index, new)
        log_likelihood, solution = likelihood.solve(cache, scales)
        new_odds = quarry.odds(solution)
        back = choices(local.at[at].set(new), new_odds, ~is_birth)
        log_ratio += log_likelihood - walker.log_likelihood + jnp.log(back[at] / there[at]).sum()
        accept = (count == 0) | (jnp.log(uniforms[3]) < log_ratio)  # NaN rejects
        walker = moves.settle(
            accept, walker, index, moves.Walker(scales, new, cache, log_likelihood)
        )
        return walker, jnp.where(accept, new_odds, odds)

    return lax.fori_loop(0, hints.hunts + 1, step, (walker, jnp.ones(len(hints.pool))))[0]
