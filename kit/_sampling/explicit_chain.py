"""One chain of NUTS on the explicit reference model, as a pure function of its state."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import random
from jax.flatten_util import ravel_pytree
from jaxtyping import Float
from numpyro import handlers
from numpyro.infer.util import constrain_fn, potential_energy

from kit._compiled import compiled
from kit._jax_settings import own_settings
from kit._model.explicit import SampledConditioner, explicit_model
from kit._model.families.base import Outcome
from kit._model.hierarchy import Hierarchy
from kit._model.likelihood import Draw
from kit._model.parameters import Globals
from kit._model.terms import Array, Problem
from kit._sampling.nuts import Transition, nuts_transition, steer
from kit._sampling.position import Position
from kit._sampling.trace import Trace

ACCEPTANCE, MAX_DEPTH = 0.95, 10  # the horseshoe's funnels need small steps
MASS_UPDATES = (0.1, 0.2, 0.4, 0.75)  # as shares of the warm-up
# NumPyro keeps its effect handlers in one global list, so only one chain may run the model's
# Python at a time. That happens only while JAX traces.
_HANDLERS = threading.RLock()


class ExplicitState(NamedTuple):
    key: np.ndarray
    sweeps: int
    unconstrained: Float[np.ndarray, " k"]
    local: Float[np.ndarray, " d"]
    step_size: float
    inverse_mass: Float[np.ndarray, " k"]
    power_sums: Float[np.ndarray, "3 k"]  # of position⁰, ¹ and ², since the mass last changed

    @property
    def position(self) -> Position:
        return Position(self.key, self.sweeps, None, self.local)


class ExplicitSampler(NamedTuple):
    problem: Problem
    prior: Hierarchy
    warmup: int
    outcome: Outcome | None = None

    def conditioner(self, trace: Trace) -> SampledConditioner:
        return SampledConditioner(self.problem)

    def start(self, rng: np.random.Generator) -> ExplicitState:
        with own_settings():  # only traced: run, each operation would be compiled and kept
            size = jax.eval_shape(lambda given: _flatten(given)[0], self._arguments()).size
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        position, local = rng.uniform(-2, 2, size), np.ones(len(self.problem.rows.features))
        if self.outcome is not None:
            position /= 10  # or a log link would start beyond float64
        return ExplicitState(key, 0, position, local, 0.01, np.ones(size), np.zeros((3, size)))

    def restart(self, position: Position) -> ExplicitState:
        """From a new start: its coordinates are NumPyro's, and so are not kept for good."""
        return self.start(position.generator())

    def advance(
        self, state: ExplicitState, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[ExplicitState, Trace | None]:
        kept = []
        with own_settings():
            arguments = jax.device_put(self._arguments())
            for count in range(state.sweeps, state.sweeps + sweeps):
                tuning = np.float64(state.step_size), state.inverse_mass
                transition, (scales, local, coefficients, nuisance) = jax.device_get(
                    _transition(state.key, count, arguments, state.unconstrained, *tuning)
                )
                if count >= self.warmup:
                    draw = Draw(Globals(*scales), local, coefficients, None, nuisance)
                    kept.append(
                        Trace.of_draw(state.local, draw, transition.diverging, transition.steps)
                    )
                state = state._replace(
                    sweeps=count + 1, unconstrained=transition.position, local=local
                )
                if count < self.warmup:
                    state = self._adapt(state, transition.acceptance)
                if pause():
                    break
        return state, Trace.join(kept)

    def _arguments(self) -> tuple:
        terms, rows = self.problem.all_terms(), self.problem.rows
        ones = np.ones(len(rows.features))
        return self.prior, ones, terms, rows.columns(terms), self.outcome or self.problem.observed

    def _adapt(self, state: ExplicitState, acceptance: float) -> ExplicitState:
        step_size = steer(state.step_size, acceptance, ACCEPTANCE, state.sweeps, self.warmup)
        sums = state.power_sums + state.unconstrained ** np.arange(3)[:, None]
        if state.sweeps not in [round(share * self.warmup) for share in MASS_UPDATES]:
            return state._replace(step_size=step_size, power_sums=sums)
        count, total, squares = sums
        variance = (squares - total**2 / count + 5e-3) / (count + 5)
        # The step must suit the coordinate that now moves fastest, compared with before.
        step_size /= np.sqrt(np.quantile(variance / state.inverse_mass, 0.05))
        return state._replace(step_size=step_size, inverse_mass=variance, power_sums=0 * sums)


def _flatten(arguments: tuple) -> tuple[Array, Callable[[Array], Any]]:
    with _HANDLERS:
        sites = handlers.trace(handlers.seed(explicit_model, 0)).get_trace(*arguments)
    return ravel_pytree(
        {
            name: site["value"]
            for name, site in sites.items()
            if site["type"] == "sample" and not site["is_observed"]
        }
    )


@compiled()
def _transition(
    key: Array,
    count: Array,
    arguments: tuple,
    position: Array,
    step_size: Array,
    inverse_mass: Array,
) -> tuple[Transition, tuple[Array, ...]]:
    unflatten = _flatten(arguments)[1]

    def potential(position: Array) -> Array:
        with _HANDLERS:
            return potential_energy(explicit_model, arguments, {}, unflatten(position))

    key = random.fold_in(key, count)
    transition = nuts_transition(key, potential, position, step_size, inverse_mass, MAX_DEPTH)
    with _HANDLERS:
        sites = constrain_fn(
            explicit_model, arguments, {}, unflatten(transition.position), return_deterministic=True
        )
    return transition, (
        sites["scales"],
        sites["local"],
        sites["coefficients"],
        sites.get("nuisance"),
    )
