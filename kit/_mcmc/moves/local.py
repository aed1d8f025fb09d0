"""The Metropolis moves as one: a random mixture of proposals and the prior refresh, in turn."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jaxtyping import Float

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence, Progress
from kit._mcmc.moves.flip import Flip, PairFlip
from kit._mcmc.moves.head_nuts import HeadNuts
from kit._mcmc.moves.metropolis import MoveState, Proposal, Target, metropolis
from kit._mcmc.moves.prior_refresh import PriorRefresh
from kit._mcmc.moves.random_walk import RandomWalk
from kit._mcmc.moves.rescale import Rescale
from kit._mcmc.moves.swap import Swap
from kit._mcmc.point import Point
from kit._model.parameters import Globals
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Array
from kit._solvers.gram_cache import GramCache
from kit._util.pytree import pytree


class Proposer(Protocol):
    """A Metropolis proposal with its tuning. Add a new one to `PROPOSERS`."""

    @property
    def count(self) -> Array:
        """How many to make in each mixture, on average."""

    @classmethod
    def tuned(cls, evidence: Evidence, head: HeadNuts) -> "Proposer": ...

    def propose(
        self, uniforms: Float[Array, " 3"], prior: ScalePrior, state: MoveState
    ) -> Proposal: ...


PROPOSERS: tuple[type[Proposer], ...] = (Flip, PairFlip, Swap, RandomWalk, Rescale)


class LocalInfo(NamedTuple):
    accepted_blocks: Array
    tried_blocks: Array
    log_likelihood_before: Array
    log_likelihood_after: Array


@pytree
class LocalMoves:
    """Each part is reversible, and the mixture comes first and last, so the whole is too."""

    proposers: tuple[Proposer, ...]
    refresh: PriorRefresh
    refreshes: Array

    @classmethod
    def tuned(
        cls, evidence: Evidence, head: HeadNuts, earlier: "LocalMoves | None"
    ) -> "LocalMoves":
        return cls(
            proposers=tuple(each.tuned(evidence, head) for each in PROPOSERS),
            refresh=PriorRefresh.tuned(evidence, earlier.refresh if earlier else None),
            refreshes=np.int64(config.REFRESHES),
        )

    def adapted(self, info: LocalInfo, progress: Progress) -> "LocalMoves":
        refresh = self.refresh.adapted(info.accepted_blocks, info.tried_blocks, progress)
        return replace(self, refresh=refresh)

    def apply(
        self, key: Array, target: Target, point: Point, gram_cache: GramCache | None
    ) -> tuple[Globals, Array, LocalInfo, GramCache | None]:
        def one_round(at: Array, carry: tuple[MoveState, Array]) -> tuple[MoveState, Array]:
            mixture_key, refresh_key = random.split(random.fold_in(key, at))
            state = self._mixture(mixture_key, target, carry[0])
            state, counts = lax.cond(
                at < self.refreshes,
                lambda: self.refresh.apply(refresh_key, target, state),
                lambda: (state, jnp.zeros(2, int)),
            )
            return state, carry[1] + counts

        start = MoveState.at(point, target.likelihood, gram_cache)
        end, (accepted, tried) = lax.fori_loop(
            0, self.refreshes + 1, one_round, (start, jnp.zeros(2, int))
        )
        info = LocalInfo(accepted, tried, start.log_likelihood, end.log_likelihood)
        return end.scales, end.local, info, end.gram_cache

    def _mixture(self, key: Array, target: Target, state: MoveState) -> MoveState:
        ends = jnp.cumsum(jnp.array([each.count for each in self.proposers]))

        def padded(proposer: Proposer, uniforms: Array, state: MoveState) -> Proposal:
            proposal = proposer.propose(uniforms, target.prior, state)
            return proposal.padded(config.BLOCK_SLOTS, len(state.local))

        def one(count: Array, state: MoveState) -> MoveState:
            uniforms = random.uniform(random.fold_in(key, count), (5,))
            branches = [partial(padded, each, uniforms[2:], state) for each in self.proposers]
            proposal = lax.switch((uniforms[1] * ends[-1] >= ends).sum(), branches)
            return metropolis(uniforms[0], target, state, proposal)[0]

        return lax.fori_loop(0, jnp.ceil(ends[-1]).astype(int), one, state)
