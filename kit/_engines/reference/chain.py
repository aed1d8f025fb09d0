"""One chain on the explicit reference model, under NumPyro's own NUTS and warm-up.

It shares no move and no adaptation with the sampler that it checks.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float
from numpyro import handlers
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import constrain_fn, potential_energy

from kit._engines.position import Position
from kit._engines.reference.model import explicit_model
from kit._model.families.base import Outcome
from kit._model.parameters import Globals
from kit._model.problem import Problem
from kit._model.scale_prior import ScalePrior
from kit._model.trace import Draw, Recorder, Trace
from kit._util.arrays import Array
from kit._util.compiled import compiled
from kit._util.jax_settings import own_settings
from kit._util.pytree import pytree

ACCEPTANCE, FIRST_STEP_SIZE = 0.95, 0.01  # the horseshoe's funnels need small steps
# NumPyro keeps its effect handlers in one global list, so only one chain may run the model's
# Python at a time. That happens only while JAX traces.
_HANDLERS = threading.RLock()


@pytree
class ExplicitState:
    key: np.ndarray
    sweeps: int
    local: Float[np.ndarray, " d"]  # of the last sweep
    nuts: HMCState

    @property
    def position(self) -> Position:
        return Position(key=self.key, sweeps=self.sweeps, scales=None, local=self.local)


class ExplicitSampler(NamedTuple):
    problem: Problem
    prior: ScalePrior
    warmup: int
    outcome: Outcome | None = None

    @property
    def draw_factor(self) -> int:
        return 1

    def start(self, rng: np.random.Generator) -> ExplicitState:
        arguments, key = self._arguments(), rng.integers(2**32, size=2, dtype=np.uint32)
        with own_settings():
            # Only traced: if run, each operation would be compiled and kept.
            size = jax.eval_shape(lambda given: _flatten(given)[0], arguments).size
            reach = 2.0 if self.outcome is None else 0.2  # or a log link would overflow
            nuts = jax.device_get(
                _begin(key, arguments, rng.uniform(-reach, reach, size), self.warmup)
            )
        return ExplicitState(
            key=key, sweeps=0, local=np.ones(len(self.problem.rows.features)), nuts=nuts
        )

    def restart(self, position: Position) -> ExplicitState:
        """From a new start: its coordinates are NumPyro's, and so are not kept for good."""
        return self.start(position.generator())

    def compilations(self, state: ExplicitState) -> list[Callable[[], object]]:
        return []

    def advance(
        self, state: ExplicitState, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[ExplicitState, Trace | None]:
        recorder = Recorder()
        with own_settings():
            arguments = jax.device_put(self._arguments())
            for count in range(state.sweeps, state.sweeps + sweeps):
                nuts, sites = jax.device_get(_transition(state.nuts, arguments, self.warmup))
                draw = Draw(
                    scales=Globals(values=sites["scales"]),
                    local=sites["local"],
                    coefficients=sites["coefficients"],
                    parameter=sites.get("parameter"),
                )
                if count >= self.warmup:
                    recorder.add(draw, nuts.diverging, nuts.num_steps)
                state = replace(state, sweeps=count + 1, local=draw.local, nuts=nuts)
                if pause():
                    break
        return state, recorder.trace()

    def _arguments(self) -> tuple:
        terms, rows = self.problem.all_terms(), self.problem.rows
        scale_of = self.problem.structure.scales.start
        return (
            self.prior,
            scale_of,
            terms,
            rows.columns(terms),
            tuple(each.dense_loadings() for each in rows.random),
            self.outcome or self.problem.observed,
        )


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


def _kernel(arguments: tuple) -> NUTS:
    unflatten = _flatten(arguments)[1]

    def potential(position: Array) -> Array:
        with _HANDLERS:
            return potential_energy(explicit_model, arguments, {}, unflatten(position))

    return NUTS(potential_fn=potential, step_size=FIRST_STEP_SIZE, target_accept_prob=ACCEPTANCE)


@compiled(static_argnums=3)
def _begin(key: Array, arguments: tuple, position: Array, warmup: int) -> HMCState:
    return _kernel(arguments).init(key, warmup, position)


@compiled(static_argnums=2)
def _transition(state: HMCState, arguments: tuple, warmup: int) -> tuple[HMCState, dict]:
    kernel = _kernel(arguments)
    kernel.init(state.rng_key, warmup, state.z)  # which tells it the schedule of its warm-up
    state = kernel.sample(state, (), {})
    values = _flatten(arguments)[1](state.z)
    with _HANDLERS:
        sites = constrain_fn(explicit_model, arguments, {}, values, return_deterministic=True)
    return state, sites
