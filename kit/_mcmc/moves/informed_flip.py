"""Flips that follow the current residuals: a locally informed move (Zanella, 2020) for the kernel.

Where many features could each explain part of the noise, which of them are promising depends on
which others are on. Weights that were frozen in warm-up cannot follow that.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jaxtyping import Bool, Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.flip import flip_at
from kit._mcmc.moves.metropolis import MoveState, Target, choose, select
from kit._mcmc.point import Point
from kit._model.parameters import Globals
from kit._model.terms import Array
from kit._search.scores import largest
from kit._solvers.kernel_likelihood import KernelLikelihood
from kit._util.pytree import pytree


@pytree
class InformedFlips:
    """Turn on a candidate chosen by its odds, or turn off one chosen evenly.

    Each is the other's reverse, so the ratio gains the chances of choosing the feature, each at
    the state that it is chosen from.
    """

    count: Array
    candidates: Int[Array, " m"]
    partners: Int[Array, " h"]  # padded with d
    pair_size: Float[Array, " h"]  # 0 for padding

    @classmethod
    def tuned(cls, evidence: Evidence) -> "InformedFlips":
        partners = evidence.largest_persistent(config.FLIP_PARTNERS)
        return cls(
            count=np.int64(config.INFORMED_FLIPS),
            candidates=largest(evidence.history.flip_weight, config.FLIP_CANDIDATES),
            partners=partners,
            pair_size=np.append(evidence.history.pair_size, 0.0)[partners],
        )

    def apply(
        self, key: Array, target: Target, point: Point, gram_cache: None
    ) -> tuple[Globals, Array, None, None]:
        likelihood, prior, scales = target.likelihood, target.prior, point.scales
        assert isinstance(likelihood, KernelLikelihood)
        terms = _CandidateTerms.of(likelihood, self, scales)

        def chances(local: Array, odds: Array, is_birth: Array) -> Float[Array, " m"]:
            is_on = prior.raw(local, scales) >= terms.on
            weights = jnp.where(is_birth, odds * ~is_on, terms.is_real & is_on)
            return weights / weights.sum()

        def step(count: Array, carry: tuple[MoveState, Array]) -> tuple[MoveState, Array]:
            (state, odds), uniforms = carry, random.uniform(random.fold_in(key, count), (4,))
            is_birth, local = uniforms[0] < 0.5, state.local[self.candidates]
            there = chances(local, odds, is_birth)
            at = choose(uniforms[1], jnp.cumsum(there))[None]
            # Step 0 changes nothing and is always accepted: it supplies the first odds.
            index = jnp.where(count == 0, len(state.local), self.candidates[at])
            flip = flip_at(
                uniforms[2:3], prior, state, index, terms.on[at], config.INFORMED_LOG_MEAN
            )
            cache = likelihood.change(state.cache, state.local, index, flip.new)
            value, solution = likelihood.solve(cache, scales)
            new_odds = terms.odds(solution)
            back = chances(local.at[at].set(flip.new), new_odds, ~is_birth)
            log_ratio = (
                flip.log_ratio + value - state.log_likelihood + jnp.log(back[at] / there[at]).sum()
            )
            accept = (count == 0) | (jnp.log(uniforms[3]) < log_ratio)  # NaN rejects
            return select(accept, state, flip, cache, value), jnp.where(accept, new_odds, odds)

        cache = point.cache(likelihood)
        start = MoveState(
            scales=scales, local=point.local, cache=cache, log_likelihood=jnp.zeros(())
        )
        end, _ = lax.fori_loop(0, self.count + 1, step, (start, jnp.ones(len(self.candidates))))
        return scales, end.local, None, None


class _CandidateTerms(NamedTuple):
    """Each candidate's main effect, then its pair with each partner. They depend on the tuning
    and the globals alone, so the move changes none of this."""

    columns: Float[Array, "n m"]
    factors: Float[Array, "h n"]
    mean_square: Float[Array, "h m"]  # of factor times column; 0 where there is no such term
    on: Float[Array, " m"]  # the λ above which a feature is on
    variance: Float[Array, " m"]  # of the main effect, at a typical birth
    is_real: Bool[Array, " m"]

    @classmethod
    def of(
        cls, likelihood: KernelLikelihood, move: InformedFlips, scales: Globals
    ) -> "_CandidateTerms":
        features, structure = likelihood.features, likelihood.structure
        products = move.pair_size[:, None] * features[move.partners]
        factors, columns = (
            jnp.vstack([jnp.ones(features.shape[1]), products]),
            features[move.candidates],
        )
        allowed = jnp.array(structure.pairs_with)[structure.kind[move.partners]]
        exists = jnp.vstack([jnp.array(structure.has_main), allowed])[
            :, structure.kind[move.candidates]
        ]
        mean_square = exists * jnp.outer((factors**2).mean(1), (columns**2).mean(1))
        is_real = mean_square.sum(0) > 0
        information = (
            jnp.where(is_real, mean_square.sum(0), 1.0) * likelihood.observed.precision.sum()
        )
        on = config.THRESHOLD_Z / jnp.sqrt(information)
        return cls(
            columns=columns.T.astype(jnp.float32),
            factors=factors,
            mean_square=mean_square,
            on=on / scales.tau,
            variance=(config.TYPICAL_BIRTH * scales.sigma * on) ** 2,
            is_real=is_real,
        )

    def odds(self, solution: Float[Array, " n"]) -> Float[Array, " m"]:
        """Roughly the posterior odds of turning each on. With a = K⁻¹y, φᵀK⁻¹φ is near ‖a‖²·φ²."""
        score = (self.factors * solution).astype(jnp.float32) @ self.columns
        growth = 1 + self.variance * self.mean_square * (solution @ solution)
        fit = ((self.mean_square > 0) * score**2 * self.variance / growth).sum(0)
        log_odds = (fit - jnp.log(growth.prod(0))) / 2 - jnp.log1p(self.on)
        return self.is_real * jnp.exp(log_odds.clip(-30, config.MAX_LOG_ODDS))
