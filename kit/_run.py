"""Running the chains side by side, and deciding when to stop and when to save."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kit._mcmc.position import Position
from kit._mcmc.sampler import Sampler, State
from kit._mcmc.trace import Trace
from kit._time_limit import TimeLimit
from kit._util import stopping
from kit._util.compiled import keeping_programs
from kit._util.parallel import Workers, in_threads
from kit._util.progress import Progress
from kit._util.threads import one_blas_thread

FIRST_ROUND_DRAWS = 800  # over all chains; fewer rarely reach the required ESS
ROUND_GROWTH = 1.4
MOST_DRAWS = 32_000
SLICE_SECONDS = 2.0  # between looks at the progress bar and the checkpoint
SAVE_SECONDS = 10.0


class Run(NamedTuple):
    """How far the chains have come."""

    states: list[State]
    traces: list[Trace | None]
    seconds: float = 0.0  # spent on kept draws

    @property
    def draws(self) -> list[int]:
        return [trace.size if trace is not None else 0 for trace in self.traces]

    @property
    def common_draws(self) -> int:
        """Chains that were cut short differ in length. Results use what all of them have."""
        return min(self.draws, default=0)

    @property
    def kept(self) -> list[Trace]:
        count = self.common_draws
        return [trace.first(count) for trace in self.traces if trace is not None]


NOT_STARTED = Run([], [])


def draw_cap(rows: int, terms: int) -> int:
    """Over all chains."""
    return int(np.clip(3_200_000 / min(rows, terms), 4_000, MOST_DRAWS))


def rounds(sampler: Sampler, chains: int) -> list[int]:
    """The draws a chain after which convergence is judged. The last is the cap."""
    cap = draw_cap(sampler.problem.rows.size, sampler.problem.term_count)
    cap = min(sampler.draw_factor * cap, MOST_DRAWS) // chains
    targets = [max(FIRST_ROUND_DRAWS // chains, 100)]
    while targets[-1] < cap:
        targets.append(min(int(targets[-1] * ROUND_GROWTH), cap))
    return targets


class Runner:
    """Chains are threads, so they share the data and the compiled moves, unless joblib is
    configured otherwise. Neither that nor the slices of time change the draws.

    `run` is how far they have come, also after an exception. `save` returns whether it succeeded.
    """

    def __init__(
        self,
        sampler: Sampler,
        n_jobs: int | None,
        progress: Progress,
        limit: TimeLimit | None = None,
        save: Callable[[Run], bool] = lambda run: False,
    ) -> None:
        self._warmup, self._workers = sampler.warmup, Workers(sampler, n_jobs)
        self._progress, self._limit, self._save = progress, limit or TimeLimit(), save
        self._sampler = sampler
        self._slices: list[_Slice] = []
        self.run = NOT_STARTED

    def start(self, chains: int, seed: int) -> Run:
        self._progress.begin("starting the chains")
        rngs = np.random.default_rng(seed).spawn(chains)
        states: dict[int, State] = {}
        self._workers.run(_start, {at: (rng,) for at, rng in enumerate(rngs)}, states)
        return Run([states[at] for at in range(chains)], [None] * chains)

    def sample(self, run: Run, targets: list[int], is_enough: Callable[[Run], bool]) -> bool:
        """Go on to each target of kept draws a chain, until `is_enough` or the last.

        Returns False if the time limit came first. Every chain then has a draw.
        """
        self.run, self._save_at = run, time.monotonic()
        # A resumed run skips the targets that it has already been judged at.
        targets = [each for each in targets[:-1] if each >= max(run.draws)] + targets[-1:]
        del run  # or the first states would stay in memory beside the later ones
        try:
            with keeping_programs():
                self._resume()
                self._compile()
                if not self._warm_up():
                    return False
                for target in targets:
                    if not self._reach(self._warmup + target, "sampling", self._may_stop):
                        return False
                    self._progress.begin("checking convergence")
                    if target == targets[-1] or is_enough(self.run):
                        break
        except KeyboardInterrupt:
            self._checkpoint()
            raise
        return True

    def _may_stop(self) -> bool:
        return self.run.common_draws > 0

    def _resume(self) -> None:
        """A chain that was read from a file has only its position so far."""
        states = dict(enumerate(self.run.states))
        saved = {at: (state,) for at, state in states.items() if isinstance(state, Position)}
        if saved:
            self._workers.run(_resumed, saved, states)
            self.run = self.run._replace(states=list(states.values()))

    def _compile(self) -> None:
        """Left to the chains, all of them would wait for each program in turn."""
        if self._workers.is_local and self._workers.count > 1:
            self._progress.begin("compiling")
            calls = self._sampler.compilations(self.run.states[0])
            in_threads(dict(enumerate(calls)), self._workers.count, {})

    def _warm_up(self) -> bool:
        # The first slice compiles, so it takes a second one to tell how long the rest would need.
        if self._reach(self._warmup, "warming up", lambda: len(self._slices) > 1):
            return True
        if self._may_stop():  # it was warming up again
            return False
        timed = self._slices[1:]
        pace = sum(each.seconds for each in timed) / sum(each.sweeps for each in timed)
        done, total = self._done(self._warmup), len(self.run.states) * self._warmup
        raise self._limit.in_warmup(done / total, pace * (total - done), self._checkpoint())

    def _reach(self, sweeps: int, phase: str, may_stop: Callable[[], bool]) -> bool:
        total = len(self.run.states) * sweeps
        if self._done(sweeps) < total:
            self._progress.begin(phase, "sweep", total, self._done(sweeps))
        while behind := [at for at, done in enumerate(self._sweeps) if done < sweeps]:
            if self._limit.has_passed() and may_stop():
                return False
            self._slice(behind, sweeps)
            self._progress.reach(self._done(sweeps))
            if time.monotonic() > self._save_at:
                self._checkpoint()
        return True

    @property
    def _sweeps(self) -> list[int]:
        """Each chain's warm-up and kept draws, of which some may date from an earlier warm-up."""
        chains = zip(self.run.states, self.run.draws, strict=True)
        warmup = self._warmup
        return [state.sweeps if state.sweeps < warmup else warmup + kept for state, kept in chains]

    def _done(self, sweeps: int) -> int:
        return sum(min(done, sweeps) for done in self._sweeps)

    def _slice(self, chains: list[int], until: int) -> None:
        """Each of the chains makes at least one sweep."""
        turns = math.ceil(len(chains) / self._workers.count)  # which share the time that is left
        seconds = min(SLICE_SECONDS, self._limit.left / turns)
        states, done = self.run.states, self._sweeps
        arguments = {
            at: (states[at], states[at].sweeps + until - done[at], seconds) for at in chains
        }
        results: dict[int, tuple[State, Trace | None]] = {}
        began, before = time.monotonic(), self._done(until)
        try:
            self._workers.run(_advance, arguments, results)
        finally:  # Ctrl-C keeps what the chains have made
            took = time.monotonic() - began
            states, traces = list(self.run.states), list(self.run.traces)
            for at, (state, trace) in results.items():
                if trace is not None and (earlier := traces[at]) is not None:
                    trace = trace.after(earlier)
                states[at], traces[at] = state, Trace.join([traces[at], trace])
            self.run = Run(states, traces, self.run.seconds + took * (until > self._warmup))
        self._slices.append(_Slice(self._done(until) - before, took))

    def _checkpoint(self) -> bool:
        began = time.monotonic()
        is_saved = self._save(self.run)
        # A large file is written less often, so that saving takes a twentieth of the time.
        self._save_at = began + max(SAVE_SECONDS, 20 * (time.monotonic() - began))
        return is_saved


class _Slice(NamedTuple):
    sweeps: int  # over all chains
    seconds: float


def _start(sampler: Sampler, rng: np.random.Generator) -> State:
    with one_blas_thread():
        return sampler.start(rng)


def _resumed(sampler: Sampler, position: Position) -> State:
    with one_blas_thread():
        return position.resumed(sampler)


def _advance(
    sampler: Sampler, state: State, until: int, seconds: float
) -> tuple[State, Trace | None]:
    end = time.monotonic() + seconds
    with one_blas_thread():  # also in another process
        return sampler.advance(
            state, until - state.sweeps, lambda: time.monotonic() >= end or stopping.requested()
        )
