"""`method="active"`: the compiled moves alone. Nothing corrects the surrogate."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from kit._engines.horseshoe import config
from kit._engines.horseshoe.adaptation import Evidence
from kit._engines.horseshoe.surrogate import Surrogate
from kit._engines.horseshoe.surrogate_marginal import Coefficients
from kit._engines.horseshoe.surrogate_run import Run
from kit._engines.horseshoe.surrogate_tuning import SurrogateTuning
from kit._engines.initialise import initial_scales
from kit._engines.position import Position
from kit._engines.warmup import Warmup
from kit._model.parameters import Globals
from kit._model.problem import Problem
from kit._model.trace import Draw, Recorder, Trace
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer
from kit._util.pytree import pytree

_UNKNOWN = Coefficients(np.zeros(0), np.zeros(0))


@pytree
class ActiveState:
    key: np.ndarray
    sweeps: int
    scales: Globals
    local: Float[np.ndarray, " d"]
    coefficients: Coefficients  # to draw them afresh would cost more than a sweep
    tuning: SurrogateTuning
    inclusion_rate: Float[np.ndarray, " d"]

    @property
    def position(self) -> Position:
        return Position(key=self.key, sweeps=self.sweeps, scales=self.scales, local=self.local)


@dataclass(frozen=True, kw_only=True)
class ActiveSampler:
    """A `Sampler` of the surrogate's posterior."""

    surrogate: Surrogate
    scorer: Scorer
    selection: Selection
    warmup: int

    draw_factor = 1

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    def start(self, rng: np.random.Generator) -> ActiveState:
        prior, share = self.surrogate.prior, rng.uniform(0.5, 1)
        return self._untuned(rng, *initial_scales(rng, prior, self.scorer, self.selection, share))

    def restart(self, position: Position) -> ActiveState:
        assert position.scales is not None
        return self._untuned(position.generator(), position.scales, position.local)

    def _untuned(self, rng: np.random.Generator, scales: Globals, local: np.ndarray) -> ActiveState:
        evidence = self._evidence(scales, local, self.selection.residual, None)
        rows = self.problem.rows.size
        least_size = np.interp(np.log(rows), np.log(config.ACTIVE_ROWS), config.ACTIVE_LEAST_SIZES)
        return ActiveState(
            key=rng.integers(2**32, size=2, dtype=np.uint32),
            sweeps=0,
            scales=scales,
            local=local,
            coefficients=_UNKNOWN,
            tuning=SurrogateTuning.tuned(evidence, None, float(least_size)),
            inclusion_rate=evidence.inclusion_rate,
        )

    def compilations(self, state: ActiveState) -> list[Callable[[], object]]:
        return []

    def advance(
        self, state: ActiveState, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[ActiveState, Trace | None]:
        recorder = Recorder()
        for count in range(state.sweeps, state.sweeps + sweeps):
            state, run = self.step(state)
            if count < self.warmup:
                state = self._adapt(state, run)
            else:
                recorder.add(Draw(scales=state.scales, local=state.local), False, 0)
            del run  # its columns may take gigabytes
            if pause():
                break
        return state, recorder.trace()

    def step(self, state: ActiveState) -> tuple[ActiveState, Run]:
        """One sweep, with no adaptation."""
        rng = np.random.default_rng([*state.key, state.sweeps])
        run = Run(self.surrogate, state.tuning, state.scales, state.local)
        if len(state.coefficients.listed) == run.size:
            run.coefficients = state.coefficients
        else:
            run.settle(rng)
        side = min(self.problem.rows.size, config.ACTIVE_SIDE)
        run.move(rng, state.tuning.rounds(side))
        moved = replace(
            state, scales=run.scales, local=run.local(rng), coefficients=run.coefficients
        )
        return replace(moved, sweeps=state.sweeps + 1), run

    def _adapt(self, state: ActiveState, run: Run) -> ActiveState:
        warmup = Warmup(state.sweeps, self.warmup)
        tuning = state.tuning.adapted(run.counts(), 1.0, state.scales.tau, warmup)
        if state.sweeps % config.WINDOW:
            return replace(state, tuning=tuning)
        evidence = self._evidence(state.scales, state.local, run.weighted_residual(), state)
        return replace(
            state,
            coefficients=_UNKNOWN,  # another cut may list other terms
            tuning=SurrogateTuning.tuned(evidence, tuning),
            inclusion_rate=evidence.inclusion_rate,
        )

    def _evidence(
        self, scales: Globals, local: np.ndarray, residual: np.ndarray, earlier: ActiveState | None
    ) -> Evidence:
        return Evidence(
            scorer=self.scorer,
            prior=self.surrogate.prior,
            candidate_pairs=self.selection.candidates,
            scales=scales,
            local=local,
            residual=residual,
            earlier_rate=earlier.inclusion_rate if earlier else None,
            warmup=Warmup(earlier.sweeps if earlier else 0, self.warmup),
        )
