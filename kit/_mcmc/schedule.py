"""Which moves a sweep makes, and in what order.

A move is a value that holds its own tuning, and a schedule is a tuple of moves. Each move is
reversible, so any schedule keeps the posterior. Each is compiled apart, when it is first used.
"""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence
from kit._mcmc.moves.head_nuts import GradientSums, HeadInfo, HeadNuts
from kit._mcmc.moves.informed_flip import InformedFlips
from kit._mcmc.moves.local import LocalInfo, LocalMoves
from kit._mcmc.point import Point
from kit._mcmc.target import Sweep
from kit._mcmc.warmup import Warmup
from kit._util.pytree import pytree


class MoveInfo(Protocol):
    """It may also hold what warm-up learns from."""

    @property
    def gain(self) -> float:
        """In log likelihood. Delayed acceptance depends on it."""


class Move(Protocol):
    def apply(self, sweep: Sweep, point: Point) -> tuple[Point, MoveInfo]: ...


Schedule = tuple[Move, ...]


class SweepConfig(NamedTuple):
    """Which moves a model has."""

    local_moves: bool  # otherwise NUTS moves every scale
    informed_flips: bool


class SweepInfo(NamedTuple):
    of_head: list[HeadInfo]
    of_local: list[LocalInfo]
    gain: float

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
        cls, plan: SweepConfig, evidence: Evidence, sums: GradientSums, earlier: "Moves | None"
    ) -> "Moves":
        """At the end of each window of warm-up."""
        head, local = (earlier.head, earlier.local) if earlier else (None, None)
        head = HeadNuts.tuned(evidence, sums, head, is_alone=not plan.local_moves)
        return cls(
            head=head,
            local=LocalMoves.tuned(evidence, local) if plan.local_moves else None,
            informed=InformedFlips.tuned(evidence) if plan.informed_flips else None,
        )

    def adapted(self, info: SweepInfo, warmup: Warmup) -> "Moves":
        """After each sweep of warm-up."""
        local = self.local.adapted(info.of_local[-1], warmup) if self.local else None
        return replace(self, head=self.head.adapted(info.of_head[-1], warmup), local=local)

    def sweep(self, draws: int) -> Schedule:
        """For a chain that has made this many draws since warm-up."""
        if self.local is None:
            return (self.head,)
        if self.informed is None or draws < config.DRAWS_BEFORE_INFORMED_FLIPS:
            return self.local, self.head
        return self.informed, replace(self.local, refreshes=1), self.head

    def cycles(self, count: int) -> Schedule:
        """For a surrogate."""
        assert self.local is not None
        return (self.local, self.head) * count


def reversible(schedule: Schedule, rng: np.random.Generator) -> Schedule:
    """Forwards or backwards, by a coin. Each is the other's reverse, so the mixture is its own,
    as a proposal must be for a later step to accept or reject it by a ratio of densities."""
    return schedule[::-1] if rng.random() < 0.5 else schedule


def run(schedule: Schedule, sweep: Sweep, point: Point) -> tuple[Point, SweepInfo]:
    infos = []
    for move in schedule:
        point, info = move.apply(sweep, point)
        infos.append(info)
    return point, SweepInfo(
        of_head=[each for each in infos if isinstance(each, HeadInfo)],
        of_local=[each for each in infos if isinstance(each, LocalInfo)],
        gain=sum(each.gain for each in infos),
    )
