"""`method="active"`: the compiled moves alone. Nothing corrects the surrogate."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from kit._engines.base import Kept, Sweep, Warmup
from kit._engines.horseshoe.adaptation import WINDOW, Window
from kit._engines.horseshoe.surrogate import Coefficients, Surrogate
from kit._engines.horseshoe.surrogate_run import SurrogateRun
from kit._engines.horseshoe.surrogate_tuning import SurrogateTuning
from kit._engines.initialise import GuidedEngine
from kit._engines.position import Position
from kit._model.scales import Globals
from kit._model.trace import Draw
from kit._util.pytree import pytree

# Of a listed term. With more rows a term costs more, and the small ones add less noise.
ROWS, LEAST_SIZES = (2_000, 20_000), (0.01, 0.05)
SIDE = 200  # a run may cost what it would beside a kernel of so many rows
_UNKNOWN = Coefficients(np.zeros(0), np.zeros(0))


@pytree
class ActiveState:
    scales: Globals
    local: Float[np.ndarray, " d"]
    tuning: SurrogateTuning
    inclusion_rate: Float[np.ndarray, " d"]
    coefficients: Coefficients = _UNKNOWN  # to draw them afresh would cost more than a sweep

    def position(self, key: np.ndarray, sweeps: int) -> Position:
        return Position(key=key, sweeps=sweeps, scales=self.scales, local=self.local)


@dataclass(frozen=True, kw_only=True)
class Active(GuidedEngine):
    surrogate: Surrogate

    def start(self, rng: np.random.Generator, warmup: Warmup, at: Position | None) -> ActiveState:
        window = Window(self, *self.first_scales(rng, at), self.selection.residual, warmup)
        least_size = np.interp(np.log(self.problem.rows.size), np.log(ROWS), LEAST_SIZES)
        return _tuned(window, SurrogateTuning.tuned(window, None, float(least_size)))

    def sweep(self, sweep: Sweep, state: ActiveState) -> tuple[ActiveState, SurrogateRun]:
        rng, run = sweep.rng, SurrogateRun(self.surrogate, state.tuning, state.scales, state.local)
        if len(state.coefficients.listed) == run.size:
            run.coefficients = state.coefficients
        else:
            run.settle(rng)
        run.move(rng, state.tuning.rounds(min(self.problem.rows.size, SIDE)))
        scales, local = run.scales, run.local(rng)
        return replace(state, scales=scales, local=local, coefficients=run.coefficients), run

    def kept(self, sweep: Sweep, state: ActiveState, run: SurrogateRun) -> Kept:
        return Kept(state, Draw(scales=state.scales, local=state.local))

    def adapted(self, state: ActiveState, run: SurrogateRun, warmup: Warmup) -> ActiveState:
        tuning = state.tuning.adapted(run.counts(), 1.0, state.scales.tau, warmup)
        if warmup.sweep % WINDOW:
            return replace(state, tuning=tuning)
        residual = run.weighted_residual()
        window = Window(self, state.scales, state.local, residual, warmup, state.inclusion_rate)
        return _tuned(window, SurrogateTuning.tuned(window, tuning))


def _tuned(window: Window, tuning: SurrogateTuning) -> ActiveState:
    """Its coefficients are unknown, since another cut may list other terms."""
    rate = window.inclusion_rate
    return ActiveState(scales=window.scales, local=window.local, tuning=tuning, inclusion_rate=rate)
