"""The Metropolis moves as one: a random mixture of proposals and the prior refresh, in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.flip import Flip, PairFlip
from kit._mcmc.moves.metropolis import MoveState, Proposal, metropolis
from kit._mcmc.moves.prior_refresh import Exchanges, PriorRefresh
from kit._mcmc.moves.swap import Swap
from kit._mcmc.point import Point
from kit._mcmc.target import Sweep, Target, on_host, program
from kit._mcmc.warmup import Warmup
from kit._util.arrays import PADDING, Array, padded
from kit._util.pytree import pytree


class Proposer(Protocol):
    """A Metropolis proposal with its tuning, as a pytree. Add a new one to `PROPOSERS`."""

    @property
    def count(self) -> Array:
        """How many to make in each mixture, on average."""

    @classmethod
    def tuned(cls, evidence: Evidence) -> "Proposer": ...

    def propose(self, uniforms: Float[Array, " 3"], target: Target, state: MoveState) -> Proposal:
        """In a program."""


PROPOSERS: tuple[type[Proposer], ...] = (Flip, PairFlip, Swap)


class LocalInfo(NamedTuple):
    accepted_blocks: int
    tried_blocks: int
    gain: float  # in log likelihood


class _Steps(NamedTuple):
    """A refresh and the mixture after it, padded to one shape."""

    length: Array
    kinds: Int[Array, " t"]  # a place among the proposers, or past them for an exchange
    uniforms: Float[Array, "4 t"]
    changed: Int[Array, "slots t"]
    new: Float[Array, "slots t"]


@pytree
class LocalMoves:
    """Each part is reversible, and the mixture comes first and last, so the whole is too."""

    proposers: tuple[Proposer, ...]
    refresh: PriorRefresh
    refreshes: int

    @classmethod
    def tuned(cls, evidence: Evidence, earlier: "LocalMoves | None") -> "LocalMoves":
        has_long_tail = evidence.shared.is_first.sum() > config.SHORT_TAIL
        return cls(
            proposers=tuple(each.tuned(evidence) for each in PROPOSERS),
            refresh=PriorRefresh.tuned(evidence, earlier.refresh if earlier else None),
            refreshes=config.REFRESHES if has_long_tail else 1,
        )

    def adapted(self, info: LocalInfo, warmup: Warmup) -> "LocalMoves":
        refresh = self.refresh.adapted(info.accepted_blocks, info.tried_blocks, warmup)
        return replace(self, refresh=refresh)

    def apply(self, sweep: Sweep, point: Point) -> tuple[Point, LocalInfo]:
        # The first exchange is of nothing, and gives the likelihood at the start.
        state, values = self._run(sweep, MoveState.at(sweep, point), Exchanges.blank(1))
        before, accepted, tried = values[0], 0, 0
        for _ in range(self.refreshes):
            scales, local = on_host(point.scales), np.asarray(state.local)
            exchanges = self.refresh.plan(sweep.rng, sweep.host.prior, scales, local)
            state, values = self._run(sweep, state, exchanges)
            accepted, tried = accepted + np.isfinite(values).sum(), tried + len(values)
        sweep.memo = state.memo
        info = LocalInfo(accepted, tried, gain=float(state.log_likelihood) - before)
        return sweep.moved(point, state.local), info

    @cached_property
    def _on_device(self) -> tuple[Proposer, ...]:
        return jax.device_put(self.proposers)

    def _run(
        self, sweep: Sweep, state: MoveState, exchanges: Exchanges
    ) -> tuple[MoveState, Float[np.ndarray, " blocks"]]:
        """Also returns the log likelihood after each exchange, or NaN if that was rejected."""
        rng, room = sweep.rng, config.MAX_BLOCKS + config.MAX_MIXTURE
        blocks, ends = len(exchanges.new), np.cumsum([0, *(each.count for each in self.proposers)])
        chosen = rng.uniform(0, ends[-1], min(int(np.ceil(ends[-1])), config.MAX_MIXTURE))
        kinds = np.full(room, len(self.proposers))
        kinds[blocks : blocks + len(chosen)] = np.searchsorted(ends[1:], chosen, side="right")
        steps = _Steps(
            length=np.int64(blocks + len(chosen)),
            kinds=kinds,
            uniforms=rng.random((4, room)),
            changed=padded(exchanges.changed.T, room, PADDING),
            new=padded(exchanges.new.T, room),
        )
        state, values = _take_steps(sweep.device, self._on_device, state, steps)
        return state, np.asarray(values)[:blocks]


@program
def _take_steps(
    target: Target, proposers: tuple[Proposer, ...], state: MoveState, steps: _Steps
) -> tuple[MoveState, Array]:
    """The likelihood appears once, since each copy of it would be compiled anew."""

    def one(at: Array, so_far: tuple[MoveState, Array]) -> tuple[MoveState, Array]:
        (state, values), uniforms = so_far, steps.uniforms[:, at]

        def proposed(proposer: Proposer) -> Proposal:
            return proposer.propose(uniforms[1:], target, state).padded(config.BLOCK_SLOTS)

        def exchanged() -> Proposal:
            changed, new, zero = steps.changed[:, at], steps.new[:, at], jnp.zeros(())
            return Proposal(changed=changed, new=new, log_ratio=zero)

        branches: list[Callable[[], Proposal]] = [
            *(partial(proposed, each) for each in proposers),
            exchanged,
        ]
        state, accept = metropolis(
            uniforms[0], target, state, lax.switch(steps.kinds[at], branches)
        )
        return state, values.at[at].set(jnp.where(accept, state.log_likelihood, jnp.nan))

    return lax.fori_loop(0, steps.length, one, (state, jnp.zeros(len(steps.kinds))))
