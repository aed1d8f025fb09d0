"""How any chain runs: an `Engine` makes one sweep, and the `Sampler` starts and advances it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kit._engines.position import Position
from kit._model.problem import Problem
from kit._model.trace import Draw, Recorder, Trace
from kit._util import stopping
from kit._util.pytree import pytree

State = Any  # an engine's: a tree of arrays and numbers, with a method `position(key, sweeps)`
Info = Any  # what a sweep leaves for its own engine to adapt by

# The generators of one sweep. Each purpose has its own, so none takes another's numbers.
OWN, FAMILY, KEPT_DATA, RESTART, COMPILED_MOVES = range(5)
# Shares of warm-up.
LED = 0.1  # in which no approximation is corrected: from a poor start, it only leads the way
EXPLORING = 0.25  # that is spent far from the posterior
SETTLING = 0.7  # after which the head is held, so its step size can settle
LAST_GAIN, FIRST_GAIN = 0.03, 1.5  # of a size's log: high after a poor start, low so that it holds


class Warmup(NamedTuple):
    sweep: int  # how many have been made
    length: int

    @property
    def is_over(self) -> bool:
        return self.sweep >= self.length

    @property
    def is_led(self) -> bool:
        return self.sweep < int(LED * self.length)

    @property
    def is_exploring(self) -> bool:
        return self.sweep < int(EXPLORING * self.length)

    @property
    def is_settling(self) -> bool:
        return self.sweep > SETTLING * self.length

    def adapted(self, size: float, acceptance: float, target: float) -> np.float64:
        """A proposal's size, moved towards the one that is accepted at the `target` rate, by
        Robbins and Monro's (1951) scheme."""
        gain = LAST_GAIN + FIRST_GAIN * (1 - self.sweep / self.length) ** 3
        return np.float64(size * np.exp(gain * (np.nan_to_num(acceptance) - target)))


@dataclass(frozen=True)
class Sweep:
    """Its random numbers follow from its place in its chain, so where a run is cut changes
    nothing."""

    key: np.ndarray
    warmup: Warmup

    @property
    def number(self) -> int:
        return self.warmup.sweep

    def generator(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self.key, self.number, purpose])

    @cached_property
    def rng(self) -> np.random.Generator:
        return self.generator(OWN)


class Kept(NamedTuple):
    state: State
    draw: Draw
    diverging: bool = False
    steps: int = 0


class Engine(ABC):
    """Pure functions of a state. All chains share one engine, and none writes to it."""

    @property
    @abstractmethod
    def problem(self) -> Problem: ...

    @abstractmethod
    def start(self, rng: np.random.Generator, warmup: Warmup, at: Position | None) -> State:
        """With nothing tuned: at a saved position, or else at a random one."""

    @abstractmethod
    def sweep(self, sweep: Sweep, state: State) -> tuple[State, Info]: ...

    @abstractmethod
    def kept(self, sweep: Sweep, state: State, info: Info) -> Kept:
        """It follows each sweep after warm-up."""

    def adapted(self, state: State, info: Info, warmup: Warmup) -> State:
        """It follows each sweep of warm-up."""
        return state

    def released(self, state: State) -> State:
        """Without what is too large to keep between calls, and can be computed again."""
        return state

    def compilations(self, sweep: Sweep, state: State) -> list[Callable[[], object]]:
        """Calls that each compile a part of the sweep, and may run side by side."""
        return []

    def settings(self) -> AbstractContextManager:
        """Under which the other methods are called."""
        return nullcontext()

    @property
    def draw_factor(self) -> int:
        """How many times the usual cap on the draws it can afford."""
        return 1


@pytree
class Chain:
    """All that a chain needs to go on."""

    key: np.ndarray
    sweeps: int
    state: State

    @property
    def position(self) -> Position:
        return self.state.position(self.key, self.sweeps)


@dataclass(frozen=True)
class Sampler:
    """A chain adapts in its first `warmup` sweeps, and in no other. A time limit may lower that
    number while the chains warm up, even to below a chain's sweeps."""

    engine: Engine
    warmup: int

    @property
    def problem(self) -> Problem:
        return self.engine.problem

    @property
    def draw_factor(self) -> int:
        return self.engine.draw_factor

    def start(self, rng: np.random.Generator, at: Position | None = None) -> Chain:
        with self.engine.settings():
            state = self.engine.released(self.engine.start(rng, Warmup(0, self.warmup), at))
        return Chain(key=rng.integers(2**32, size=2, dtype=np.uint32), sweeps=0, state=state)

    def resume(self, position: Position) -> Chain:
        """The chain as it was saved; or if its tuning is stale, one that will warm up again."""
        untuned = self.start(self._next(position).generator(RESTART), position)
        return untuned if position.tuning is None else position.tuning.restored(untuned)

    def compilations(self, chain: Chain) -> list[Callable[[], object]]:
        return self.engine.compilations(self._next(chain), chain.state)

    def advance(
        self, chain: Chain, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[Chain, Trace | None]:
        """By `sweeps`, or by fewer if `pause` says so."""
        recorder = Recorder()
        with self.engine.settings():
            for _ in range(sweeps):
                chain, kept = self.step(chain)
                if kept is not None:
                    recorder.add(kept.draw, kept.diverging, kept.steps)
                if pause():
                    break
        return replace(chain, state=self.engine.released(chain.state)), recorder.trace()

    def step(self, chain: Chain) -> tuple[Chain, Kept | None]:
        sweep, sweeps = self._next(chain), chain.sweeps + 1
        state, info = self.engine.sweep(sweep, chain.state)
        kept = self.engine.kept(sweep, state, info) if sweep.warmup.is_over else None
        state = (
            kept.state if kept else self.engine.adapted(state, info, Warmup(sweeps, self.warmup))
        )
        return Chain(key=chain.key, sweeps=sweeps, state=state), kept

    def find_mode(self, rng: np.random.Generator) -> tuple[Trace | None, bool]:
        """For an engine whose one sweep is that search. Also returns whether it came to its end."""
        _, trace = replace(self, warmup=0).advance(self.start(rng), 1)
        return trace, not stopping.requested()

    def _next(self, chain: Chain | Position) -> Sweep:
        return Sweep(chain.key, Warmup(chain.sweeps, self.warmup))
