"""`method="map"`: the mode of the log scales, for a quick look."""

import itertools
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import jax
import numpy as np

from kit._engines.horseshoe.chain import MarginalSampler
from kit._engines.horseshoe.head import HeadSpace
from kit._engines.horseshoe.lbfgs import Descent
from kit._engines.horseshoe.target import Target, on_host, program
from kit._engines.initialise import initial_scales
from kit._model.parameters import Globals
from kit._model.trace import Draw, Recorder, Trace
from kit._search.scores import largest
from kit._util import stopping
from kit._util.arrays import PADDING, Array, padded, put
from kit._util.compiled import compiled, keeping_programs, quick_compile
from kit._util.jax_settings import own_settings
from kit._util.threads import one_blas_thread

MAX_EVALUATIONS = 600  # of one climb
CANDIDATES = 32  # features that are optimised besides those found
GRADIENT_TOLERANCE = 0.02  # a fiftieth of a posterior sd, or less, along each coordinate
# Shares of a mode's noise to hand to many small main effects, and to many small pairs.
MAIN_SHARES, PAIR_SHARES = (0.02, 0.15, 0.45), (0.0, 0.15, 0.45)
NEARLY_AS_HIGH = 5.0  # in log density; from further below, a climb seldom ends higher
# Up to this side of a matrix, compiling takes longer than the climb, and BLAS's threads mostly
# wait for each other.
SMALL_SIDE = 500
CALL_SECONDS = 0.1  # about how long the device works between two looks at Ctrl-C and the clock


class _Peak(NamedTuple):
    scales: Globals
    head_local: np.ndarray
    potential: float
    has_settled: bool


def find_mode(sampler: MarginalSampler, rng: np.random.Generator) -> tuple[Trace | None, bool]:
    """One draw, marked as diverging if the optimiser did not settle; and whether the search came
    to its end. If it is asked to stop, the draw is the best point so far.

    The features found and the best of the rest are optimised. Every other log λ stays at its
    prior mode, 0, where a feature without evidence would end up anyway.

    The start is sparse. Where very many effects are small, the likelihood is flat around it, and
    the prior makes a false peak there. So denser points are tried too.
    """
    is_small = min(sampler.problem.rows.size, sampler.problem.term_count) <= SMALL_SIDE
    with one_blas_thread() if is_small else nullcontext():
        return _search(sampler, rng, is_small)


def _search(
    sampler: MarginalSampler, rng: np.random.Generator, is_small: bool
) -> tuple[Trace | None, bool]:
    prior, found = sampler.prior, sampler.selection
    scales, start = initial_scales(rng, prior, sampler.scorer, found, share=1.0)
    z = sampler.scorer.best_z(found.residual, found.terms.features[:16])
    z[found.terms.features] = np.inf
    shared, likelihood = sampler.problem.structure.scales, sampler.likelihood
    size = (CANDIDATES + len(found.terms.features)) * prior.has_locals
    head = np.unique(shared.start[largest(z, size)])
    is_found = np.isin(shared.start, shared.start[found.terms.features])
    local = np.where(is_found, start, prior.effective(1.0, scales))
    tail_local = local * ~np.isin(shared.start, head)
    # Padding keeps the shapes, and so the program, the same from one data set to the next.
    head = padded(head, len(head) + -len(head) % (2 * CANDIDATES), PADDING)
    with own_settings():
        sent = sampler.device.likelihood
        tail = sent.moved(sent.empty(), 0 * local, tail_local)
    space = HeadSpace(
        tail=tail,
        tail_local=padded(tail_local, likelihood.width),
        head=head,
        cut=np.float64(0),
        centred=np.ones(len(head)),
    )
    with own_settings(), keeping_programs(), np.errstate(all="ignore"):
        climber = _Climber(space, sampler, is_small)
        peak = climber.climb(scales, local[head])
        if not climber.is_cut:
            heights = [(climber.potential_at(*each), each) for each in _denser(sampler, peak)]
            potential, best = min(heights, key=lambda each: each[0])
            if potential < peak.potential + NEARLY_AS_HIGH:
                other = climber.climb(*best)
                peak = other if other.potential < peak.potential - GRADIENT_TOLERANCE else peak
    recorder, local = Recorder(), put(local, *shared.spread(head, peak.head_local))
    recorder.add(Draw(scales=peak.scales, local=local), climber.is_cut or not peak.has_settled, 0)
    return recorder.trace(), not climber.is_cut


class _Climber:
    def __init__(self, space: HeadSpace, sampler: MarginalSampler, is_small: bool) -> None:
        self.descend = _descend_unoptimised if is_small else _descend_optimised
        self.space, self.target, self.is_cut = space, sampler.host, False
        self.sent_space, self.sent_target = jax.device_put(space), sampler.device

    def potential_at(self, scales: Globals, head_local: np.ndarray) -> float:
        return float(self._begin(scales, head_local).value)

    def climb(self, scales: Globals, head_local: np.ndarray) -> _Peak:
        """Where it is cut into calls changes nothing."""
        descent, stride = self._begin(scales, head_local), 1
        while descent.goes_on(GRADIENT_TOLERANCE, MAX_EVALUATIONS) and not self.is_cut:
            began = time.monotonic()
            descent = self._advance(descent, min(descent.evaluations + stride, MAX_EVALUATIONS))
            stride *= 2 if time.monotonic() - began < CALL_SECONDS else 1
            self.is_cut = stopping.requested()
        scales, head_local, _ = self.space.decode(self.target, descent.position)
        has_settled = bool(descent.value < np.inf and descent.steepness <= GRADIENT_TOLERANCE)
        return _Peak(on_host(scales), head_local, float(descent.value), has_settled)

    def _begin(self, scales: Globals, head_local: np.ndarray) -> Descent:
        position = self.space.encode(self.target.prior, scales, head_local)
        return self._advance(Descent.at(position), 1)

    def _advance(self, descent: Descent, until: int) -> Descent:
        descent = self.descend(self.sent_space, self.sent_target, descent, np.int64(until))
        return jax.device_get(descent)


def _denser(sampler: MarginalSampler, peak: _Peak) -> Iterator[tuple[Globals, np.ndarray]]:
    """Points at which the peak's large effects keep their sizes, and the rest explain more."""
    old, sampled = peak.scales, sampler.prior.sampled
    breadth = sampler.scorer.information.sum() / sampler.problem.rows.size  # D, if standardised
    for of_mains, of_pairs in itertools.product(
        MAIN_SHARES, PAIR_SHARES[: None if "rho" in sampled else 1]
    ):
        left = 1 - of_mains - of_pairs
        sigma = old.sigma * np.sqrt(left) if "sigma" in sampled else old.sigma
        tau = np.sqrt(of_mains / left / breadth) if "tau1" in sampled else old.tau
        scales = old.updated(sigma=sigma, tau1=tau)
        if of_pairs:
            scales = scales.updated(rho=np.sqrt(2 * of_pairs / left) / breadth / tau**2)
        held = peak.head_local * (old.sigma * old.tau) / (sigma * tau)
        yield scales, np.maximum(held, peak.head_local.clip(max=1))


def _descend(space: HeadSpace, target: Target, descent: Descent, until: Array) -> Descent:
    return jax.lax.while_loop(
        lambda each: each.goes_on(GRADIENT_TOLERANCE, until),
        lambda each: each.told(*space.potential(target, each.trial)),
        descent,
    )


_descend_optimised = program(_descend)
# It compiles in a quarter of the time, and runs at half the speed.
_UNOPTIMISED = quick_compile() | {"xla_backend_optimization_level": 0}
_descend_unoptimised = compiled(compiler_options=_UNOPTIMISED)(_descend)
