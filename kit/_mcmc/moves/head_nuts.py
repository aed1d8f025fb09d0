"""NUTS (Hoffman and Gelman, 2014) on the global scales and the head, given the tail."""

from dataclasses import field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from kit._mcmc import config
from kit._mcmc.adaptation import Evidence, Progress
from kit._mcmc.head import GLOBALS, HeadSpace
from kit._mcmc.moves.metropolis import Target
from kit._mcmc.nuts import Transition, nuts_transition
from kit._mcmc.point import Point
from kit._model.parameters import DECLARED, Globals
from kit._model.terms import Array
from kit._solvers.gram_cache import GramCache
from kit._util.pytree import pytree


class HeadInfo(NamedTuple):
    transition: Transition
    head: Int[Array, " k"]


@pytree
class GradientSums:
    """Over the globals and then the features. A mean squared gradient estimates a curvature."""

    squares: Float[np.ndarray, " g+d"]
    visits: Float[np.ndarray, " g+d"]

    @classmethod
    def blank(cls, d: int) -> "GradientSums":
        return cls(squares=np.zeros(GLOBALS + d), visits=np.zeros(GLOBALS + d))

    def add(self, info: HeadInfo, move: "HeadNuts", rows: int) -> None:
        """In place."""
        gradient = info.transition.gradient
        # In equilibrium the slope in log σ has a variance of at most 2N.
        if not abs(Globals(*gradient[:GLOBALS]).sigma) < config.FAR * (2 * rows) ** 0.5:
            return
        index = np.concatenate([np.arange(GLOBALS), GLOBALS + info.head])
        is_used = index < len(self.visits)
        cap = config.GRADIENT_CAP / np.asarray(move.inverse_mass)[index[is_used]].clip(min=1e-12)
        self.squares[index[is_used]] += np.fmin(gradient[is_used] ** 2, cap)
        self.visits[index[is_used]] += 1

    def faded(self) -> "GradientSums":
        kept = config.GRADIENT_FORGETTING
        return GradientSums(squares=kept * self.squares, visits=kept * self.visits)


@pytree
class HeadNuts:
    """It never changes which scales are in the head, so it is an exact conditional update."""

    slots: Bool[Array, " k"]  # which are in use
    anchored: Float[Array, " d"]  # 1 for a persistent feature; see `HeadSpace`
    inverse_mass: Float[Array, " g+d"]
    step_size: Array
    backoffs: Array  # how often a divergence after warm-up has shortened the step
    max_depth: int = field(metadata={"static": True})

    @classmethod
    def tuned(
        cls, evidence: Evidence, sums: GradientSums, earlier: "HeadNuts | None", is_alone: bool
    ) -> "HeadNuts":
        """`is_alone` if no other move is made, so that the head holds every local scale."""
        anchored = evidence.is_persistent * 1.0
        if earlier is not None and evidence.progress.is_settling:
            return replace(earlier, anchored=anchored)
        slots = np.full(len(anchored) * evidence.prior.has_locals, True)
        if not is_alone:
            slots = _slots(evidence, 0 if earlier is None else len(earlier.slots))
        return cls(
            slots=slots,
            anchored=anchored,
            inverse_mass=_inverse_mass(evidence, sums, int(slots.sum())),
            step_size=np.float64(config.FIRST_STEP_SIZE) if earlier is None else earlier.step_size,
            backoffs=np.int64(0),
            max_depth=config.WHOLE_DEPTH if is_alone else config.HEAD_DEPTH,
        )

    def adapted(self, info: HeadInfo, progress: Progress) -> "HeadNuts":
        size, acceptance = float(self.step_size), info.transition.acceptance
        return replace(self, step_size=progress.adapted(size, acceptance, config.NUTS_ACCEPTANCE))

    def backed_off(self) -> "HeadNuts":
        if (count := np.int64(self.backoffs)) >= config.MAX_BACKOFFS:
            return self
        return replace(
            self, step_size=config.BACKOFF * np.float64(self.step_size), backoffs=count + 1
        )

    def apply(
        self, key: Array, target: Target, point: Point, gram_cache: GramCache | None
    ) -> tuple[Globals, Array, HeadInfo, GramCache | None]:
        likelihood: Any = target.likelihood
        head, tail_local = point.head, point.tail_local
        space = HeadSpace(
            likelihood=likelihood if gram_cache is None else likelihood.with_cache(gram_cache),
            prior=target.prior,
            tail=point.tail,
            tail_local=tail_local,
            head=head,
            cut=tail_local.max(),
            anchored=self.anchored[head],
        )
        index = jnp.concatenate([jnp.arange(GLOBALS), GLOBALS + head])
        inverse_mass = self.inverse_mass.at[index].get(mode="fill", fill_value=0.0)
        position = space.encode(point.scales, point.head_local)
        transition = nuts_transition(
            key, space.potential, position, self.step_size, inverse_mass, self.max_depth
        )
        scales, head_local, _ = space.decode(transition.position)
        # A fixed scale is weakly typed, and would make the next move compile all over again.
        scales = Globals(*(jnp.asarray(each, jnp.float64) for each in scales))
        local = point.local.at[head].set(head_local, mode="drop")
        return scales, local, HeadInfo(transition, head), None


def _slots(evidence: Evidence, least: int) -> Bool[np.ndarray, " k"]:
    """A persistent feature outside the head would be dragged along by τ₁, and so hold it back."""
    d, sizes = len(evidence.local), config.HEAD_SLOTS
    wanted = int(np.ceil(evidence.history.inclusion_rate.sum())) + config.SPARE_HEAD
    is_too_soon = evidence.progress.is_exploring or evidence.earlier is None
    needed = 0 if is_too_soon else evidence.is_persistent.sum() + config.SPARE_HEAD
    count = min(next((size for size in sizes if size >= max(needed, least)), sizes[-1]), d)
    return np.arange(count) < (d if count == d else wanted)


def _inverse_mass(evidence: Evidence, sums: GradientSums, size: int) -> Float[np.ndarray, " g+d"]:
    """One over the curvature, pulled towards a guess; 0 for a global that is not sampled."""
    d, rows = len(evidence.local), evidence.scorer.problem.rows.size
    guess = np.append([each.curvature(rows, size) for each in DECLARED], np.ones(d))
    weight = np.append(np.ones(GLOBALS), np.full(d, config.GUESS_WEIGHT))
    is_free = np.append(evidence.prior.free, np.ones(d))
    return is_free * (sums.visits + weight) / (sums.squares + weight * guess)
