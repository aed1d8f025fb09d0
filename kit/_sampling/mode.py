"""`method="map"`: the mode of the log scales, for a quick look."""

from functools import partial

import jax
import numpy as np
import optax

from kit._model.hierarchy import Globals
from kit._model.likelihood import Draw
from kit._model.terms import Array
from kit._sampling.chain import HEAD_SLOTS, NO_COEFFICIENTS, MarginalSampler
from kit._sampling.head import HeadSpace
from kit._sampling.scores import largest
from kit._sampling.sweep import cache_tail
from kit._sampling.trace import Trace

MAX_STEPS = 300
GRADIENT_TOLERANCE = 0.02  # a fiftieth of a posterior sd, or less, along each coordinate
_OPTIMIZER = optax.lbfgs()


def find_mode(sampler: MarginalSampler, rng: np.random.Generator) -> Trace:
    """One draw, marked as diverging if the optimiser did not settle.

    The survey's features and the best of the rest are optimised. Every other log λ stays at its
    prior mode, 0, where a feature without evidence would end up anyway.
    """
    prior, found = sampler.prior, sampler.survey
    scales, start = sampler.disperse(rng, share=1.0)
    promise = sampler.scorer.promise(found.residual, found.terms.features[:16])
    promise[found.terms.features] = np.inf
    size = (HEAD_SLOTS + len(found.terms.features)) * prior.has_locals
    head = np.sort(largest(promise, size))
    local = np.full(len(start), prior.effective(1.0, scales))
    local[found.terms.features] = start[found.terms.features]
    tail_local = local.copy()
    tail_local[head] = 0.0
    # Padding keeps the shapes, and so the compiled step, the same from one data set to the next.
    head = np.pad(head, (0, -len(head) % (2 * HEAD_SLOTS)), constant_values=len(local))

    with jax.enable_x64():
        tail = cache_tail(sampler.likelihood, local, head)
        space = HeadSpace(
            sampler.likelihood, prior, tail, tail_local, head, 0.0, np.ones(len(head))
        )
        space = jax.device_put(space)
        position, state = _begin(space, scales, np.append(local, 0.0)[head])
        for _ in range(MAX_STEPS):
            position, state, steepness, (scales, head_local) = _step(space, position, state)
            if not steepness > GRADIENT_TOLERANCE:
                break
    real = head < len(local)
    local[head[real]] = np.asarray(head_local)[real]
    draw = Draw(Globals(*map(float, scales)), local, NO_COEFFICIENTS)
    return Trace.of_draw(local, draw, not float(steepness) <= GRADIENT_TOLERANCE, 0)


@jax.jit
def _begin(space: HeadSpace, scales: Globals, head_local: Array) -> tuple[Array, optax.OptState]:
    position = space.encode(scales, head_local)
    return position, jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), _OPTIMIZER.init(position))


@jax.jit
def _step(space: HeadSpace, position: Array, state: optax.OptState) -> tuple:
    potential = partial(HeadSpace.potential, space)
    value, gradient = optax.value_and_grad_from_state(potential)(position, state=state)
    update, state = _OPTIMIZER.update(
        gradient, state, position, value=value, grad=gradient, value_fn=potential
    )
    steepness = abs(optax.tree_utils.tree_get(state, "grad")).max()
    return position + update, state, steepness, space.decode(position + update)[:2]
