"""Running the chains side by side, and deciding when to stop and when to save."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from kit._engines.base import Chain, Sampler
from kit._engines.position import Position
from kit._fitting.pace import Pace
from kit._fitting.time_limit import SLICE_SHARE, TimeLimit, WarmupBudget, sweeps_to
from kit._model.trace import Trace
from kit._util import stopping
from kit._util.compiled import keeping_programs
from kit._util.progress import Progress
from kit._util.threads import in_threads
from kit._util.workers import Workers

FIRST_ROUND_DRAWS = 800  # over all chains; fewer rarely reach the required ESS
ROUND_GROWTH = 1.4
MOST_DRAWS = 32_000
SLICE_SECONDS = 2.0  # between looks at the progress bar and the checkpoint
SAVE_SECONDS = 10.0
REHEARSAL_SHARE = 1 / 3  # of the time for draws, after which the final checks are timed


class Run(NamedTuple):
    """How far the chains have come."""

    states: list[Any]  # each a `Chain`, or its `Position` as it was read from a file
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


def rounds(sampler: Sampler, chains: int) -> list[int]:
    """The draws a chain after which convergence is judged. The last is the cap."""
    side = min(sampler.problem.rows.size, sampler.problem.term_count)  # of what a draw factorises
    cap = int(np.clip(3_200_000 / side, 4_000, MOST_DRAWS))  # over all chains
    cap = min(sampler.draw_factor * cap, MOST_DRAWS) // chains
    targets = [max(FIRST_ROUND_DRAWS // chains, 100)]
    while targets[-1] < cap:
        targets.append(min(int(targets[-1] * ROUND_GROWTH), cap))
    return targets


class Judge(Protocol):
    """What looks at the draws."""

    def is_enough(self, run: Run) -> bool: ...

    def shortfall(self, run: Run) -> float:
        """How many times as many draws a run that is not enough is likely to need."""

    def rehearse(self, run: Run) -> float:
        """The seconds that the checks at the end would take, if the run ended here."""


class Runner:
    """Chains are threads, so they share the data and the compiled moves, unless joblib is
    configured otherwise. Neither that nor the slices of time change the draws.

    `run` is how far they have come, also after an exception, and `warmup` is its length, which the
    `budget` may shorten. `save` returns whether it succeeded.
    """

    def __init__(
        self,
        sampler: Sampler,
        n_jobs: int | None,
        progress: Progress,
        budget: WarmupBudget | None = None,
        save: Callable[[Run], bool] = lambda run: False,
    ) -> None:
        self._sampler, self._n_jobs, self._workers = sampler, n_jobs, Workers(sampler, n_jobs)
        self._progress, self._save = progress, save
        self._budget = budget or WarmupBudget(TimeLimit())
        self._limit, self._pace = self._budget.limit, Pace()
        self._ahead: list[int] = []  # the targets that the run is likely to need
        self._is_lower_bound = False  # no round has been judged, and more may follow
        self.run = Run([], [])

    @property
    def warmup(self) -> int:
        return self._sampler.warmup

    def start(self, chains: int, seed: int) -> Run:
        self._progress.begin("starting the chains")
        rngs = np.random.default_rng(seed).spawn(chains)
        states: dict[int, Chain] = {}
        self._workers.run(Sampler.start, {at: (rng,) for at, rng in enumerate(rngs)}, states)
        return Run([states[at] for at in range(chains)], [None] * chains)

    def sample(self, run: Run, targets: list[int], judge: Judge | None = None) -> bool:
        """Go on to each target of kept draws a chain, until the `judge` has enough or the last.

        Returns False if the time limit came first. Every chain then has a draw.
        """
        self.run, self._save_at = run, time.monotonic()
        # A resumed run skips the targets that it has already been judged at.
        targets = [each for each in targets[:-1] if each >= max(run.draws)] + targets[-1:]
        self._ahead, self._is_lower_bound = targets[:1], len(targets) > 1
        del run  # or the first states would stay in memory beside the later ones
        try:
            with keeping_programs():
                self._resume()
                self._compile()
                return self._warm_up() and self._draw(targets, judge)
        except KeyboardInterrupt:
            self._checkpoint()
            raise

    def _resume(self) -> None:
        """A chain that was read from a file has only its position so far."""
        states = dict(enumerate(self.run.states))
        saved = {at: (state,) for at, state in states.items() if isinstance(state, Position)}
        if saved:
            self._workers.run(Sampler.resume, saved, states)
            self.run = self.run._replace(states=list(states.values()))

    def _compile(self) -> None:
        """Left to the chains, all of them would wait for each program in turn."""
        if self._workers.are_threads and self._workers.count > 1:
            self._progress.begin("compiling")
            calls = self._sampler.compilations(self.run.states[0])
            in_threads(dict(enumerate(calls)), self._workers.count, {})

    def _warm_up(self) -> bool:
        """No draw is kept until every chain has ended it, so until then its length may change."""
        self._show("warming up", self.warmup)
        while sweeps_to(self.warmup, self._sweeps):
            if self.run.common_draws:  # it is warming up again, and has those to return
                if self._limit.has_passed():
                    return False
            elif len(self._pace.recent) >= (1 if self._limit.has_passed() else 2):
                self._fit_warmup_to_limit()
            if sweeps_to(self.warmup, self._sweeps):
                self._go_on(self.warmup, min(self._limit.left, SLICE_SHARE * self._limit.seconds))
        return True

    def _fit_warmup_to_limit(self) -> None:
        done, pace = self._sweeps, self._pace.best
        length = self._budget.length(self.warmup, done, pace, self._ahead[0])
        if length < self.warmup:
            self._sampler = replace(self._sampler, warmup=length)
            self._workers = Workers(self._sampler, self._n_jobs)
            self._show("warming up", length)
        elif self._budget.gives_up(length, done, pace):
            share = self._done(length) / (len(done) * length)
            raise self._limit.in_warmup(share, pace * sweeps_to(length, done), self._checkpoint())

    def _draw(self, targets: list[int], judge: Judge | None) -> bool:
        rehearse_below = self._limit.left * (1 - REHEARSAL_SHARE)  # never, without a limit
        for at, target in enumerate(targets):
            until = self.warmup + target
            self._show("sampling", until)
            while sweeps_to(until, self._sweeps):
                draws, left = self.run.common_draws, self._limit.left
                if judge and draws and 0 < left <= rehearse_below < math.inf:
                    self._progress.begin("timing the checks")
                    self._pace.final_check, rehearse_below = judge.rehearse(self.run) / draws, 0
                    self._show("sampling", until)
                seconds = self._pace.time_for_draws(self._limit.left, draws, len(self.run.states))
                if draws and seconds <= 0:
                    return False
                if left > rehearse_below > 0:
                    seconds = min(seconds, left - rehearse_below)
                self._go_on(until, seconds)
            if judge is None or target == targets[-1] or self._is_enough(judge, targets[at + 1 :]):
                break
        return True

    def _is_enough(self, judge: Judge, later: list[int]) -> bool:
        self._progress.begin("checking convergence")
        began, draws = time.monotonic(), self.run.common_draws
        if judge.is_enough(self.run):
            return True
        self._pace.round_check, self._is_lower_bound = (time.monotonic() - began) / draws, False
        needed = draws * judge.shortfall(self.run) if self._progress.is_enabled else 0
        self._ahead = later[: 1 + sum(target < needed for target in later)]
        return False

    def _show(self, phase: str, until: int) -> None:
        if sweeps_to(until, self._sweeps):
            self._forecast()
            self._progress.begin(phase, "sweep", len(self.run.states) * until, self._done(until))

    def _forecast(self) -> None:
        if self._pace.recent:
            sweeps = sweeps_to(self.warmup + self._ahead[-1], self._sweeps)
            seconds, left = self._pace.time_for(sweeps, self._ahead), self._limit.left
            self._progress.expect(min(seconds, left), self._is_lower_bound and seconds < left)

    def _go_on(self, until: int, seconds: float) -> None:
        behind = [at for at, done in enumerate(self._sweeps) if done < until]
        turns = math.ceil(len(behind) / self._workers.count)  # which share the time
        # The first slice only compiles, so that the second tells the pace.
        each = min(SLICE_SECONDS, seconds / turns) if self._pace.has_compiled else 0
        self._slice(behind, until, each)
        stopping.check()
        self._forecast()
        self._progress.reach(self._done(until))
        if time.monotonic() > self._save_at:
            self._checkpoint()

    @property
    def _sweeps(self) -> list[int]:
        """Each chain's warm-up and kept draws, of which some may date from an earlier warm-up.

        A chain that was already past the end of a shortened warm-up counts as at its end.
        """
        chains = zip(self.run.states, self.run.draws, strict=True)
        warmup = self.warmup
        return [state.sweeps if state.sweeps < warmup else warmup + kept for state, kept in chains]

    def _done(self, sweeps: int) -> int:
        return sum(min(done, sweeps) for done in self._sweeps)

    def _slice(self, chains: list[int], until: int, seconds: float) -> None:
        """Each of the chains makes at least one sweep."""
        states, done = self.run.states, self._sweeps
        arguments = {
            at: (states[at], states[at].sweeps + until - done[at], seconds) for at in chains
        }
        results: dict[int, tuple[Chain, Trace | None]] = {}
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
            self.run = Run(states, traces, self.run.seconds + took * (until > self.warmup))
        self._pace.add(self._done(until) - before, took)

    def _checkpoint(self) -> bool:
        began = time.monotonic()
        is_saved = self._save(self.run)
        # A large file is written less often, so that saving takes a twentieth of the time.
        self._save_at = began + max(SAVE_SECONDS, 20 * (time.monotonic() - began))
        return is_saved


def _advance(
    sampler: Sampler, state: Chain, until: int, seconds: float
) -> tuple[Chain, Trace | None]:
    end = time.monotonic() + seconds
    return sampler.advance(
        state, until - state.sweeps, lambda: time.monotonic() >= end or stopping.requested()
    )
