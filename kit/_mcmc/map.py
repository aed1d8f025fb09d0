"""`method="map"`: the mode of the log scales, for a quick look."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax

from kit._mcmc.chain import NO_COEFFICIENTS, MarginalSampler
from kit._mcmc.head import HeadSpace
from kit._mcmc.initialise import initial_scales
from kit._mcmc.point import cache_of
from kit._mcmc.trace import Trace
from kit._model.parameters import Globals
from kit._model.terms import Array
from kit._search.scores import largest
from kit._solvers.base import Draw
from kit._util import stopping
from kit._util.compiled import compiled

MAX_STEPS = 300
CANDIDATES = 32  # features that are optimised besides those found
GRADIENT_TOLERANCE = 0.02  # a fiftieth of a posterior sd, or less, along each coordinate
# Shares of a mode's noise to hand to many small main effects, and to many small pairs.
MAIN_SHARES, PAIR_SHARES = (0.02, 0.15, 0.45), (0.0, 0.15, 0.45)
NEARLY_AS_HIGH = 5.0  # in log density; from further below, a climb seldom ends higher
_OPTIMIZER = optax.lbfgs()


class _Peak(NamedTuple):
    scales: Globals
    head_local: np.ndarray
    potential: float
    has_settled: bool


def find_mode(sampler: MarginalSampler, rng: np.random.Generator) -> Trace:
    """One draw, marked as diverging if the optimiser did not settle.

    The features found and the best of the rest are optimised. Every other log λ stays at its
    prior mode, 0, where a feature without evidence would end up anyway.

    The start is sparse. Where very many effects are small, the likelihood is flat around it, and
    the prior makes a false peak there. So denser points are tried too.
    """
    prior, found = sampler.prior, sampler.selection
    scales, start = initial_scales(rng, prior, sampler.scorer, found, share=1.0)
    z = sampler.scorer.best_z(found.residual, found.terms.features[:16])
    z[found.terms.features] = np.inf
    size = (CANDIDATES + len(found.terms.features)) * prior.has_locals
    head = np.sort(largest(z, size))
    local = np.full(len(start), prior.effective(1.0, scales))
    local[found.terms.features] = start[found.terms.features]
    tail_local = local.copy()
    tail_local[head] = 0.0
    # Padding keeps the shapes, and so the compiled step, the same from one data set to the next.
    head = np.pad(head, (0, -len(head) % (2 * CANDIDATES)), constant_values=len(local))

    tail = cache_of(sampler.likelihood, tail_local)
    space = HeadSpace(sampler.likelihood, prior, tail, tail_local, head, 0.0, np.ones(len(head)))
    space = jax.device_put(space)
    peak = _climb(space, scales, np.append(local, 0.0)[head])
    heights = [(float(_potential(space, *each)), each) for each in _denser(sampler, peak)]
    potential, best = min(heights, key=lambda each: np.nan_to_num(each[0], nan=np.inf))
    if potential < peak.potential + NEARLY_AS_HIGH:
        other = _climb(space, *best)
        peak = other if other.potential < peak.potential - GRADIENT_TOLERANCE else peak
    real = head < len(local)
    local[head[real]] = peak.head_local[real]
    draw = Draw(peak.scales, local, NO_COEFFICIENTS)
    return Trace.of_draw(local, draw, not peak.has_settled, 0)


def _climb(space: HeadSpace, scales: Globals, head_local: np.ndarray) -> _Peak:
    position, state = _begin(space, scales, head_local)
    for _ in range(MAX_STEPS):
        stopping.check()
        position, state, steepness, (scales, head_local) = _step(space, position, state)
        if not steepness > GRADIENT_TOLERANCE:
            break
    return _Peak(
        scales=Globals(*map(np.float64, scales)),
        head_local=np.asarray(head_local),
        potential=float(optax.tree_utils.tree_get(state, "value")),
        has_settled=float(steepness) <= GRADIENT_TOLERANCE,
    )


def _denser(sampler: MarginalSampler, peak: _Peak) -> Iterator[tuple[Globals, np.ndarray]]:
    """Points at which the peak's large effects keep their sizes, and the rest explain more."""
    old, free = peak.scales, sampler.prior.free
    breadth = sampler.scorer.information.sum() / sampler.problem.rows.size  # D, if standardised
    for of_mains, of_pairs in itertools.product(
        MAIN_SHARES, PAIR_SHARES[: None if free.rho else 1]
    ):
        left = 1 - of_mains - of_pairs
        sigma = old.sigma * np.sqrt(left) if free.sigma else old.sigma
        tau = np.sqrt(of_mains / left / breadth) if free.tau else old.tau
        rho = np.sqrt(2 * of_pairs / left) / breadth / tau**2 if of_pairs else old.rho
        held = peak.head_local * (old.sigma * old.tau) / (sigma * tau)
        yield (
            old._replace(sigma=sigma, tau=tau, rho=rho),
            np.maximum(held, peak.head_local.clip(max=1)),
        )


@compiled()
def _potential(space: HeadSpace, scales: Globals, head_local: Array) -> Array:
    return space.potential(space.encode(scales, head_local))


@compiled()
def _begin(space: HeadSpace, scales: Globals, head_local: Array) -> tuple[Array, optax.OptState]:
    position = space.encode(scales, head_local)
    return position, jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), _OPTIMIZER.init(position))


@compiled()
def _step(space: HeadSpace, position: Array, state: optax.OptState) -> tuple:
    potential = partial(HeadSpace.potential, space)
    value, gradient = optax.value_and_grad_from_state(potential)(position, state=state)
    update, state = _OPTIMIZER.update(
        gradient, state, position, value=value, grad=gradient, value_fn=potential
    )
    steepness = abs(optax.tree_utils.tree_get(state, "grad")).max()
    return position + update, state, steepness, space.decode(position + update)[:2]
