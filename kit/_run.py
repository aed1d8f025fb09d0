"""Running the chains side by side, and deciding when to stop and when to save."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from kit._sampling.sampler import Sampler, State
from kit._sampling.trace import Trace
from kit._threads import one_blas_thread

FIRST_ROUND_DRAWS = 800  # over all chains; fewer rarely reach the required ESS
ROUND_GROWTH = 1.4
SLICE_SECONDS = 2.0  # between looks at the progress bar, the checkpoint and Ctrl-C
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
    def kept(self) -> list[Trace]:
        return [trace for trace in self.traces if trace is not None]


def draw_cap(rows: int, terms: int) -> int:
    """Over all chains."""
    return int(np.clip(3_200_000 / min(rows, terms), 4_000, 32_000))


def rounds(sampler: Sampler, chains: int) -> list[int]:
    """The draws a chain after which convergence is judged. The last is the cap."""
    cap = draw_cap(sampler.problem.rows.size, sampler.problem.term_count) // chains
    targets = [max(FIRST_ROUND_DRAWS // chains, 100)]
    while targets[-1] < cap:
        targets.append(min(int(targets[-1] * ROUND_GROWTH), cap))
    return targets


@dataclass
class Runner:
    """Chains are threads, so they share the data and one compiled sweep, unless joblib is
    configured otherwise. Slices of time vary from run to run, but never change the draws."""

    sampler: Sampler
    n_jobs: int | None
    progress: bool
    save: Callable[[Run], None] | None = None

    def start(self, chains: int, seed: int) -> Run:
        rngs = np.random.default_rng(seed).spawn(chains)
        with one_blas_thread():
            states = self._parallel(delayed(self.sampler.start)(rng) for rng in rngs)
        return Run(states, [None] * chains)

    def sample(self, run: Run, targets: list[int], is_enough: Callable[[Run], bool]) -> Run:
        """Go on to each target of kept draws a chain, until `is_enough` or the last."""
        self._run, self._save_at = run, time.monotonic()
        with tqdm(disable=not self.progress, unit="sweep", leave=False, delay=0.1) as self._bar:
            try:
                # A resumed run skips the targets that it has already been judged at.
                for target in (each for each in targets if each >= max(run.draws)):
                    self._bar.total = len(run.states) * (self.sampler.warmup + target)
                    self._reach(self.sampler.warmup, "warming up")
                    self._reach(self.sampler.warmup + target, "sampling")
                    if target == targets[-1] or is_enough(self._run):
                        break
            except KeyboardInterrupt:
                self._checkpoint()
                raise
        return self._run

    def _reach(self, sweeps: int, phase: str) -> None:
        while behind := [at for at, state in enumerate(self._run.states) if state.sweeps < sweeps]:
            self._bar.set_description(phase, refresh=False)
            states, traces, seconds = (
                list(self._run.states),
                list(self._run.traces),
                self._run.seconds,
            )
            began = time.perf_counter()
            with one_blas_thread():  # the chains already fill the cores
                results = self._parallel(
                    delayed(_advance)(self.sampler, states[at], sweeps) for at in behind
                )
            for at, (state, trace) in zip(behind, results, strict=True):
                states[at], traces[at] = state, Trace.join([traces[at], trace])
            seconds += (time.perf_counter() - began) * (sweeps > self.sampler.warmup)
            self._run = Run(states, traces, seconds)
            self._bar.update(sum(state.sweeps for state in states) - self._bar.n)
            if time.monotonic() > self._save_at:
                self._checkpoint()

    def _checkpoint(self) -> None:
        if self.save is not None:
            began = time.monotonic()
            self.save(self._run)
            # A large file is written less often, so that saving takes a twentieth of the time.
            self._save_at = began + max(SAVE_SECONDS, 20 * (time.monotonic() - began))

    @property
    def _parallel(self) -> Parallel:
        return Parallel(self.n_jobs, prefer="threads", batch_size=1)


def _advance(sampler: Sampler, state: State, until: int) -> tuple[State, Trace | None]:
    deadline = time.monotonic() + SLICE_SECONDS
    with one_blas_thread():  # also in another process
        return sampler.advance(state, until - state.sweeps, lambda: time.monotonic() > deadline)
