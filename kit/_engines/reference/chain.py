"""One chain on the explicit reference model, under NumPyro's own NUTS and warm-up.

It shares no move and no adaptation with the sampler that it checks.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float
from numpyro import handlers
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import constrain_fn, potential_energy

from kit._engines.base import Engine, Kept, Sweep, Warmup
from kit._engines.position import Position
from kit._engines.reference.model import explicit_model
from kit._model.families.base import Outcome
from kit._model.problem import Problem
from kit._model.scale_prior import ScalePrior
from kit._model.scales import Globals
from kit._model.trace import Draw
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
    local: Float[np.ndarray, " d"]  # of the last sweep
    nuts: HMCState

    def position(self, key: np.ndarray, sweeps: int) -> Position:
        return Position(key=key, sweeps=sweeps, scales=None, local=self.local)


class Explicit(Engine):
    def __init__(self, problem: Problem, prior: ScalePrior, outcome: Outcome | None) -> None:
        self._problem, terms, rows = problem, problem.all_terms(), problem.rows
        self._reach = 2.0 if outcome is None else 0.2  # of a start, or a log link would overflow
        loadings = tuple(each.dense_loadings() for each in rows.random)
        scale_of, data = problem.structure.scales.start, outcome or problem.observed
        columns = rows.columns(terms)
        self._arguments = prior, scale_of, terms, columns, loadings, data, problem.counts

    @property
    def problem(self) -> Problem:
        return self._problem

    def settings(self) -> AbstractContextManager:
        return own_settings()

    def start(self, rng: np.random.Generator, warmup: Warmup, at: Position | None) -> ExplicitState:
        """Always afresh: its coordinates are NumPyro's, and so are not kept for good."""
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        # Only traced: if run, each operation would be compiled and kept.
        size = jax.eval_shape(lambda given: _flatten(given)[0], self._arguments).size
        position = rng.uniform(-self._reach, self._reach, size)
        nuts = jax.device_get(_begin(key, self._arguments, position, warmup.length))
        return ExplicitState(local=np.ones(len(self.problem.rows.features)), nuts=nuts)

    def sweep(self, sweep: Sweep, state: ExplicitState) -> tuple[ExplicitState, dict]:
        nuts, sites = jax.device_get(_transition(state.nuts, self._arguments, sweep.warmup.length))
        return ExplicitState(local=sites["local"], nuts=nuts), sites

    def kept(self, sweep: Sweep, state: ExplicitState, sites: dict) -> Kept:
        draw = Draw(
            scales=Globals(values=sites["scales"]),
            local=sites["local"],
            coefficients=sites["coefficients"],
            parameter=sites.get("parameter"),
        )
        return Kept(state, draw, state.nuts.diverging, state.nuts.num_steps)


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
