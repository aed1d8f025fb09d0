"""What running chains needs from a sampler."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from kit._engines.position import Position
from kit._model.problem import Problem
from kit._model.trace import Trace

State = Any  # a pytree of NumPy arrays and numbers, with `sweeps` and a `position`


class Sampler(Protocol):
    @property
    def problem(self) -> Problem: ...

    @property
    def warmup(self) -> int:
        """A chain adapts in the sweeps before this one, and in no other. A time limit may lower it
        with `dataclasses.replace` while the chains warm up, even to below a chain's sweeps."""

    @property
    def draw_factor(self) -> int:
        """How many times the usual cap on the draws it can afford."""

    def start(self, rng: np.random.Generator) -> State: ...

    def restart(self, position: Position) -> State:
        """At sweep 0, so that it warms up again, with random numbers that it has not used."""

    def compilations(self, state: State) -> list[Callable[[], object]]:
        """Calls that each compile a part of the next sweep, and may run side by side."""

    def advance(
        self, state: State, sweeps: int, pause: Callable[[], bool] = ...
    ) -> tuple[State, Trace | None]:
        """Run `sweeps` more, or fewer if `pause` says so. Where a run is cut changes nothing."""
