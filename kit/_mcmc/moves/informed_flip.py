"""Flips that follow the current residuals: a locally informed move (Zanella, 2020) for the kernel.

Where many features could each explain part of the noise, which of them are promising depends on
which others are on. Weights that were frozen in warm-up cannot follow that.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.flip import flip_at
from kit._mcmc.moves.metropolis import MoveState, choose, select
from kit._mcmc.point import Point
from kit._mcmc.target import Sweep, Target, program
from kit._model.features import padded_columns
from kit._model.parameters import Globals
from kit._search.scores import largest
from kit._solvers.function_space import FunctionSpace
from kit._util.arrays import PADDING, Array, padded
from kit._util.pytree import pytree


class FlipInfo(NamedTuple):
    gain: float  # in log likelihood


@pytree
class InformedFlips:
    """Turn on a candidate chosen by its odds, or turn off one chosen evenly.

    Each is the other's reverse, so the ratio gains the chances of choosing the feature, each at
    the state that it is chosen from.
    """

    candidates: Int[Array, " m"]  # padded
    partners: Int[Array, " h"]  # padded
    pair_size: Float[Array, " h"]  # 0 for padding

    @classmethod
    def tuned(cls, evidence: Evidence) -> "InformedFlips":
        partners = evidence.largest_persistent(config.FLIP_PARTNERS)
        best = largest(evidence.history.flip_weight, config.FLIP_CANDIDATES)
        return cls(
            candidates=padded(
                best[evidence.shared.is_first[best]], padded_columns(len(best)), PADDING
            ),
            partners=partners,
            pair_size=evidence.history.pair_size[partners] * (partners != PADDING),
        )

    def apply(self, sweep: Sweep, point: Point) -> tuple[Point, FlipInfo]:
        uniforms = sweep.rng.random((config.INFORMED_FLIPS + 1, 4))
        local, gain = _flip_in_turn(sweep.device, self, MoveState.at(sweep, point), uniforms)
        return sweep.moved(point, local), FlipInfo(float(gain))


@program
def _flip_in_turn(
    target: Target, move: InformedFlips, start: MoveState, all_uniforms: Float[Array, "t 4"]
) -> tuple[Float[Array, " d"], Array]:
    likelihood, prior, scales = target.likelihood, target.prior, start.scales
    assert isinstance(likelihood, FunctionSpace)
    terms = _CandidateTerms.of(likelihood, move, scales)

    def chances(local: Array, odds: Array, is_birth: Array) -> Float[Array, " m"]:
        is_on = prior.raw(local, scales) >= terms.on
        weights = jnp.where(is_birth, odds * ~is_on, terms.is_real & is_on)
        return weights / weights.sum()

    def step(so_far: tuple[MoveState, Array], count: Array) -> tuple[tuple, Array]:
        (state, odds), uniforms = so_far, all_uniforms[count]
        is_birth, local = uniforms[0] < 0.5, state.local[move.candidates]
        there = chances(local, odds, is_birth)
        at = choose(uniforms[1], jnp.cumsum(there))[None]
        # Step 0 changes nothing and is always accepted: it supplies the first odds.
        index = jnp.where(count == 0, PADDING, move.candidates[at])
        flip = flip_at(uniforms[2:3], prior, state, index, terms.on[at], config.INFORMED_LOG_MEAN)
        proposal = flip.of_columns(target)
        cache = likelihood.change(state.cache, state.local, proposal.changed, proposal.new)
        factor = likelihood.factor(cache, scales)
        value, new_odds = factor.log_density, terms.odds(factor.solution)
        back = chances(local.at[at].set(flip.new), new_odds, ~is_birth)
        log_ratio = flip.log_ratio + jnp.log(back[at] / there[at]).sum()
        gain = value - state.log_likelihood + log_ratio
        accept = (count == 0) | (jnp.log(uniforms[3]) < gain)  # NaN rejects
        state = select(accept, state, proposal, cache, value)
        return (state, jnp.where(accept, new_odds, odds)), state.log_likelihood

    first = start, jnp.ones(len(move.candidates))
    (end, _), values = lax.scan(step, first, jnp.arange(len(all_uniforms)))
    return end.local, values[-1] - values[0]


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
        cls, likelihood: FunctionSpace, move: InformedFlips, scales: Globals
    ) -> "_CandidateTerms":
        interactions, is_row = likelihood.covariance.interactions, likelihood.observed.precision > 0
        features, structure = interactions.left, interactions.structure
        factors = jnp.vstack([is_row, move.pair_size[:, None] * features[move.partners]])
        columns = features[move.candidates] * (move.candidates != PADDING)[:, None]
        has_main = jnp.array(structure.has_main)[structure.role[move.candidates]]
        allowed = jnp.array(structure.pairs_with)[structure.role[move.partners]]
        exists = jnp.vstack([has_main, allowed[:, structure.role[move.candidates]]])
        mean_square = (
            exists * jnp.outer((factors**2).sum(1), (columns**2).sum(1)) / is_row.sum() ** 2
        )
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
