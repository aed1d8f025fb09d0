"""What running chains and reading their draws need from a sampler."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from kit._model.families.base import Outcome
from kit._model.hierarchy import Hierarchy
from kit._model.likelihood import Conditioner
from kit._model.terms import Problem
from kit._sampling.position import Position
from kit._sampling.trace import Trace

State = Any  # a named tuple of NumPy arrays and numbers, with `sweeps` and a `position`


class Sampler(Protocol):
    @property
    def problem(self) -> Problem: ...

    @property
    def prior(self) -> Hierarchy: ...

    @property
    def outcome(self) -> Outcome | None: ...

    @property
    def warmup(self) -> int: ...

    def start(self, rng: np.random.Generator) -> State: ...

    def restart(self, position: Position) -> State:
        """At sweep 0, so that it warms up again, with random numbers that it has not used."""

    def advance(
        self, state: State, sweeps: int, pause: Callable[[], bool] = ...
    ) -> tuple[State, Trace | None]:
        """Run `sweeps` more, or fewer if `pause` says so. Where a run is cut changes nothing."""

    def conditioner(self, trace: Trace) -> Conditioner: ...
