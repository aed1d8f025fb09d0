"""Which moves a sweep makes, and in what order.

A move is a value that holds its own tuning, and a schedule is a tuple of moves. Each move is
reversible, so any schedule keeps the posterior. Each is compiled apart, when it is first used.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import random

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence, Progress
from kit._mcmc.moves.head_nuts import GradientSums, HeadInfo, HeadNuts
from kit._mcmc.moves.informed_flip import InformedFlips
from kit._mcmc.moves.local import LocalInfo, LocalMoves
from kit._mcmc.moves.metropolis import Target
from kit._mcmc.point import Point, moved, program
from kit._model.parameters import Globals
from kit._model.terms import Array
from kit._solvers.gram_cache import GramCache
from kit._util.pytree import pytree


class Move(Protocol):
    def apply(
        self, key: Array, target: Target, point: Point, gram_cache: Any
    ) -> tuple[Globals, Array, Any, GramCache | None]:
        """The new global and local scales, what warm-up learns from, and any newer cache."""


Schedule = tuple[Move, ...]


class Plan(NamedTuple):
    """Which moves a model has."""

    local_moves: bool  # otherwise NUTS moves every scale
    informed_flips: bool


class SweepInfo(NamedTuple):
    of_head: list[HeadInfo]
    of_local: list[LocalInfo]

    @property
    def diverging(self) -> bool:
        return any(each.transition.diverging for each in self.of_head)

    @property
    def steps(self) -> int:
        return sum(each.transition.steps for each in self.of_head)


@pytree
class Moves:
    head: HeadNuts
    local: LocalMoves | None
    informed: InformedFlips | None

    @classmethod
    def tuned(
        cls, plan: Plan, evidence: Evidence, sums: GradientSums, earlier: "Moves | None"
    ) -> "Moves":
        """At the end of each window of warm-up."""
        head, local = (earlier.head, earlier.local) if earlier else (None, None)
        head = HeadNuts.tuned(evidence, sums, head, is_alone=not plan.local_moves)
        return cls(
            head=head,
            local=LocalMoves.tuned(evidence, head, local) if plan.local_moves else None,
            informed=InformedFlips.tuned(evidence) if plan.informed_flips else None,
        )

    def adapted(self, info: SweepInfo, progress: Progress) -> "Moves":
        """After each sweep of warm-up."""
        local = self.local.adapted(info.of_local[-1], progress) if self.local else None
        return replace(self, head=self.head.adapted(info.of_head[-1], progress), local=local)

    def sweep(self, draws: int) -> Schedule:
        """For a chain that has made this many draws since warm-up."""
        if self.local is None:
            return (self.head,)
        if self.informed is None or draws < config.DRAWS_BEFORE_INFORMED_FLIPS:
            return self.local, self.head
        return self.informed, replace(self.local, refreshes=np.int64(1)), self.head

    def palindrome(self, cycles: int) -> Schedule:
        """It is its own reverse, and so is reversible as a whole, as delayed acceptance needs."""
        assert self.local is not None
        return (self.local, self.head) * cycles + (self.local,)


def run(
    schedule: Schedule,
    key: Array,
    sweep: int,
    target: Target,
    point: Point,
    slots: Array,
    gram_cache: GramCache | None = None,
) -> tuple[Point, SweepInfo]:
    """Each move of each sweep has random numbers of its own. `slots` are the head's."""
    infos = []
    for at, move in enumerate(schedule):
        scales, local, info, newer = apply(
            move, key, np.array([sweep, at]), target, point, gram_cache
        )
        if isinstance(move, HeadNuts):
            point = replace(point, scales=scales, local=local)
        else:  # it may have changed the tail, and which scales are the largest
            point = moved(target.likelihood, point, scales, local, slots)
        infos.append(info)
        gram_cache = gram_cache if newer is None else newer
    infos = jax.device_get(infos)
    return point, SweepInfo(
        of_head=[each for each in infos if isinstance(each, HeadInfo)],
        of_local=[each for each in infos if isinstance(each, LocalInfo)],
    )


@program
def apply(
    move: Move,
    key: Array,
    counter: Array,
    target: Target,
    point: Point,
    gram_cache: GramCache | None,
) -> tuple[Globals, Array, Any, GramCache | None]:
    key = random.fold_in(random.fold_in(key, counter[0]), counter[1])
    return move.apply(key, target, point, gram_cache)
