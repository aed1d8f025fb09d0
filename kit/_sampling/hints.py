"""Where and how far to propose: learned in warm-up, frozen before the first kept draw.

Any hints give an exact sampler; good ones give a fast one. Their shapes depend on D alone.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._model.hierarchy import Hierarchy
from kit._model.parameters import DECLARED, Globals
from kit._model.terms import Array, TermList
from kit._sampling.head import GLOBALS
from kit._sampling.scores import Scorer, largest

ON = 2.0  # a scale is on above this many standard errors of its main effect
BLOCK_SLOTS = 16  # scales that one Metropolis step can change
PAIR_SLOTS, HUBS, TWINS_PER_HUB = 32, 64, 16
SPARE_HEAD = 8  # slots beyond the features that are usually on, for those that come and go
FORGETTING = 0.7  # what one lesson keeps of the earlier ones
REFRESHES = 3  # between two NUTS transitions
FLIPS, PAIR_FLIPS, SWAPS, RESCALES = 1.5, 0.5, 5.0, 3.0  # before and after each refresh
POOL = 1024  # features that a hunt scores; that takes about half as long as a likelihood


class Hints(NamedTuple):
    on: Float[Array, " d"]  # the s above which a feature is on
    typical_on: Array
    ceiling: Float[Array, " d"]  # a refresh leaves alone scales above this many times `on`
    feature_odds: Float[Array, " d"]  # cumulative, like the other odds
    on_odds: Float[Array, " d"]
    pairs: Int[Array, "p 2"]
    pair_odds: Float[Array, " p"]
    twins: Int[Array, "t 2"]
    closeness: Float[Array, " t"]
    refreshes: Array
    jumps: Float[Array, " 5"]  # how many single flips, pair flips, swaps, nudges and rescales
    hunts: Array  # none, until the chain sets some
    pool: Int[Array, " m"]  # the features that a hunt may flip
    strength: Float[Array, " b"]  # ρ·s of each steady feature, on average
    head_size: Array
    steady: Int[Array, " b"]  # features that are usually on, padded with d
    anchored: Float[Array, " d"]  # 1 for each such feature; see `HeadSpace`
    global_inverse_mass: Float[Array, " g"]
    inverse_mass: Float[Array, " d"]


class Memory(NamedTuple):
    """What warm-up has seen, with older sweeps fading."""

    promise: Float[np.ndarray, " d"]  # how much a flip of each feature is worth trying
    usually_on: Float[np.ndarray, " d"]
    strength: Float[np.ndarray, " d"]  # ρ·s: the size of a feature's pairs, beside main effects
    # Over the globals and then the features: sums of squared gradients, and how many there are.
    curvature: Float[np.ndarray, " g+d"]
    visits: Float[np.ndarray, " g+d"]

    @classmethod
    def blank(cls, d: int) -> "Memory":
        return cls(*(np.zeros(size) for size in (d, d, d, GLOBALS + d, GLOBALS + d)))

    def see_gradient(self, hints: Hints, head: np.ndarray, gradient: np.ndarray) -> None:
        """Record in place. Capping each square keeps the early descent out of the mass."""
        used = np.concatenate([np.full(GLOBALS, True), head < len(self.promise)])
        head = head[used[GLOBALS:]]
        inverse_mass = np.concatenate([hints.global_inverse_mass, hints.inverse_mass[head]])
        index = np.concatenate([np.arange(GLOBALS), GLOBALS + head])
        cap = 12 / inverse_mass.clip(min=1e-12)
        self.curvature[index] += np.fmin(gradient[used] ** 2, cap)
        self.visits[index] += 1


class Coach(NamedTuple):
    """Turns a chain's residuals and scales into hints."""

    scorer: Scorer
    prior: Hierarchy
    candidates: TermList
    slots: int

    def learn(
        self,
        memory: Memory,
        hints: Hints | None,
        scales: Globals,
        local: np.ndarray,
        residual: np.ndarray,
        settling: bool = False,
    ) -> tuple[Memory, Hints]:
        """Once `settling`, the head's size and masses are held, so the step size can settle."""
        d, on = len(local), ON / np.sqrt(self.scorer.information)
        size = scales.tau * local / on
        lit = largest(size, min(int((size > 1).sum()), 16))
        z = self.scorer.promise(residual, lit)
        odds = scales.tau / on * np.exp(np.minimum(z**2 / 2, 50)) / 3
        keep = 0.0 if hints is None else FORGETTING
        promise = keep * memory.promise + (1 - keep) * np.where(size > 1, 0.2, odds.clip(max=1))
        usually_on = keep * memory.usually_on + (1 - keep) * (size > 1)
        steady = usually_on > 0.85
        strength = keep * memory.strength + (1 - keep) * scales.rho * scales.tau * local

        pairs, pair_odds = self._pairs(residual, usually_on)
        twins, closeness = self._twins(promise + usually_on)
        # A swap can succeed only between near copies, of which one is on.
        swaps = min(SWAPS, 1.5 * closeness @ usually_on[twins[:, 0]]) * (d > 1)
        head_size = min(self.slots, int(np.ceil(usually_on.sum())) + SPARE_HEAD)
        if self.slots == d:
            head_size = d
        nudges = np.clip(steady.sum() + 4 - head_size, 0, 64) / 3 * (head_size < d)
        pair_flips = PAIR_FLIPS * (self.candidates.size > 0)
        rescales = RESCALES * (self.prior.free.sigma or self.prior.free.tau)
        anchors = largest(size * steady, min(steady.sum(), BLOCK_SLOTS))
        anchors = np.pad(anchors, (0, BLOCK_SLOTS - len(anchors)), constant_values=d)
        learned = Hints(
            on,
            np.median(on),
            np.where(steady, 0.25, 5.0),
            np.cumsum(0.95 * promise / promise.sum() + 0.05 / d),
            np.cumsum(usually_on + 0.01 / d),
            pairs,
            pair_odds,
            twins,
            closeness,
            np.array(REFRESHES),
            np.array([FLIPS, pair_flips, swaps, nudges, rescales]),
            np.array(0),
            largest(promise, POOL),
            np.append(strength, 0.0)[anchors],
            np.array(head_size),
            anchors,
            steady * 1.0,
            *self._inverse_masses(memory, head_size),
        )
        if settling and hints is not None:
            learned = learned._replace(
                head_size=hints.head_size,
                global_inverse_mass=hints.global_inverse_mass,
                inverse_mass=hints.inverse_mass,
            )
        faded = (0.85 * memory.curvature, 0.85 * memory.visits)
        return Memory(promise, usually_on, strength, *faded), learned

    def _inverse_masses(self, memory: Memory, head_size: int) -> tuple[np.ndarray, np.ndarray]:
        """One over the mean squared gradient, which is the curvature, pulled towards a guess."""
        guess = np.ones(len(memory.visits))
        guess[:GLOBALS] = [
            each.curvature(self.scorer.problem.rows.size, head_size) for each in DECLARED
        ]
        weight = np.where(np.arange(len(guess)) < GLOBALS, 1.0, 10.0)
        inverse_mass = (memory.visits + weight) / (memory.curvature + weight * guess)
        return inverse_mass[:GLOBALS] * self.prior.free, inverse_mass[GLOBALS:]

    def _pairs(self, residual: np.ndarray, usually_on: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.candidates.size:
            return np.zeros((PAIR_SLOTS, 2), int), np.arange(1.0, PAIR_SLOTS + 1)
        z = self.scorer.terms(residual, self.candidates)
        # A pair that is on has left no residual, but it needs this move to switch off and back.
        both_on = usually_on[self.candidates.first] * usually_on[self.candidates.second]
        weight = np.exp((z**2 - z.max() ** 2) / 2) + both_on
        best = np.resize(largest(weight, PAIR_SLOTS), PAIR_SLOTS)
        return np.stack(self.candidates.take(best), 1), np.cumsum(weight[best] + 0.01)

    def _twins(self, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest columns to each important one, and the weight of swapping them."""
        (features, _), observed, _ = self.scorer.problem
        norms, hubs = np.sqrt(self.scorer.information), largest(importance, HUBS)
        correlation = np.abs((features[hubs] * observed.precision) @ features.T)
        correlation /= norms
        correlation /= norms[hubs, None]
        correlation[np.arange(len(hubs)), hubs] = -1e-3
        count = max(min(TWINS_PER_HUB, len(features) - 1), 1)
        near = np.stack([largest(row, count) for row in correlation])
        twins = np.stack([np.repeat(hubs, count), near.ravel()], 1)
        return twins, np.take_along_axis(correlation, near, 1).ravel() ** 8 + 1e-12
