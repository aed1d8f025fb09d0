"""`method="map"`: the mode of the log scales, for a quick look."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from kit._engines.base import Kept, Sweep, Warmup
from kit._engines.horseshoe.head import HeadSpace
from kit._engines.horseshoe.lbfgs import Descent
from kit._engines.horseshoe.target import Target, program
from kit._engines.initialise import GuidedEngine
from kit._engines.position import Position
from kit._model.scales import Globals
from kit._model.trace import Draw
from kit._search.scores import largest
from kit._util import stopping
from kit._util.arrays import PADDING, Array, padded, put
from kit._util.compiled import compiled, keeping_programs, quick_compile
from kit._util.jax_settings import own_settings
from kit._util.place import Place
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


@dataclass(frozen=True, kw_only=True)
class ModeSearch(GuidedEngine):
    """Its one sweep is the whole search, and its draw is marked as diverging if the optimiser did
    not settle. If it is asked to stop, the draw is the best point so far.

    The features found and the best of the rest are optimised. Every other log λ stays at its
    prior mode, 0, where a feature without evidence would end up anyway.

    The start is sparse. Where very many effects are small, the likelihood is flat around it, and
    the prior makes a false peak there. So denser points are tried too.
    """

    target: Target

    @contextmanager
    def settings(self) -> Iterator[None]:
        threads = one_blas_thread() if self._is_small else nullcontext()
        with threads, own_settings(), keeping_programs(), np.errstate(all="ignore"):
            yield

    @property
    def _is_small(self) -> bool:
        return min(self.problem.rows.size, self.problem.term_count) <= SMALL_SIDE

    def start(self, rng: np.random.Generator, warmup: Warmup, at: Position | None) -> Draw:
        scales, local = self.first_scales(rng, at, share=1.0)
        start = self.problem.structure.scales.start
        is_found = np.isin(start, start[self.selection.terms.features])
        local = np.where(is_found, local, self.prior.effective(1.0, scales))
        return Draw(scales=scales, local=local)

    def sweep(self, sweep: Sweep, state: Draw) -> tuple[Draw, bool]:
        found, shared = self.selection.terms.features, self.problem.structure.scales
        z = self.scorer.best_z(self.selection.residual, found[:16])
        z[found] = np.inf
        size = (CANDIDATES + len(found)) * self.prior.has_locals
        head = np.unique(shared.start[largest(z, size)])
        tail_local = state.local * ~np.isin(shared.start, head)
        # Padding keeps the shapes, and so the program, the same from one data set to the next.
        head = padded(head, len(head) + -len(head) % (2 * CANDIDATES), PADDING)
        climber = _Climber(self.target, head, tail_local, self._is_small)
        peak = climber.climb(state.scales, state.local[head])
        if not stopping.requested():
            heights = [(climber.potential_at(*each), each) for each in self._denser(peak)]
            potential, best = min(heights, key=lambda each: each[0])
            if potential < peak.potential + NEARLY_AS_HIGH:
                other = climber.climb(*best)
                peak = other if other.potential < peak.potential - GRADIENT_TOLERANCE else peak
        local = put(state.local, *shared.spread(head, peak.head_local))
        return Draw(scales=peak.scales, local=local), peak.has_settled and not stopping.requested()

    def kept(self, sweep: Sweep, state: Draw, has_settled: bool) -> Kept:
        return Kept(state, state, diverging=not has_settled)

    def _denser(self, peak: _Peak) -> Iterator[tuple[Globals, np.ndarray]]:
        """Points at which the peak's large effects keep their sizes, and the rest explain more."""
        old, sampled = peak.scales, self.prior.sampled
        breadth = self.scorer.information.sum() / self.problem.rows.size  # D, if standardised
        pair_shares = PAIR_SHARES if "rho" in sampled else (0.0,)
        for of_mains, of_pairs in itertools.product(MAIN_SHARES, pair_shares):
            left = 1 - of_mains - of_pairs
            sigma = old.sigma * np.sqrt(left) if "sigma" in sampled else old.sigma
            tau = np.sqrt(of_mains / left / breadth) if "tau1" in sampled else old.tau
            scales = old.updated(sigma=sigma, tau1=tau)
            if of_pairs:
                scales = scales.updated(rho=np.sqrt(2 * of_pairs / left) / breadth / tau**2)
            held = peak.head_local * (old.sigma * old.tau) / (sigma * tau)
            yield scales, np.maximum(held, peak.head_local.clip(max=1))


class _Climber:
    def __init__(
        self, target: Target, head: np.ndarray, tail_local: np.ndarray, is_small: bool
    ) -> None:
        self.descend = _descend_unoptimised if is_small else _descend_optimised
        self.target, self.sent_target = target, Place.DEVICE.put(target)
        likelihood = self.sent_target.likelihood
        self.space = HeadSpace(
            tail=likelihood.moved(likelihood.empty(), 0 * tail_local, tail_local),
            tail_local=padded(tail_local, likelihood.width),
            head=head,
            cut=np.float64(0),
            centred=np.ones(len(head)),
        )
        self.sent_space = Place.DEVICE.put(self.space)

    def potential_at(self, scales: Globals, head_local: np.ndarray) -> float:
        return float(self._begin(scales, head_local).value)

    def climb(self, scales: Globals, head_local: np.ndarray) -> _Peak:
        """Where it is cut into calls changes nothing."""
        descent, stride = self._begin(scales, head_local), 1
        while descent.goes_on(GRADIENT_TOLERANCE, MAX_EVALUATIONS):
            began = time.monotonic()
            descent = self._advance(descent, min(descent.evaluations + stride, MAX_EVALUATIONS))
            stride *= 2 if time.monotonic() - began < CALL_SECONDS else 1
            if stopping.requested():
                break
        scales, head_local, _ = self.space.decode(self.target, descent.position)
        has_settled = bool(descent.value < np.inf and descent.steepness <= GRADIENT_TOLERANCE)
        return _Peak(scales.map(np.float64), head_local, float(descent.value), has_settled)

    def _begin(self, scales: Globals, head_local: np.ndarray) -> Descent:
        position = self.space.encode(self.target.prior, scales, head_local)
        return self._advance(Descent.at(position), 1)

    def _advance(self, descent: Descent, until: int) -> Descent:
        descent = self.descend(self.sent_space, self.sent_target, descent, np.int64(until))
        return jax.device_get(descent)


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
