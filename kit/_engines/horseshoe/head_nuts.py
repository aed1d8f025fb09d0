"""NUTS on the global scales and the head, given the tail."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._engines.horseshoe import config, nuts
from kit._engines.horseshoe.adaptation import Evidence
from kit._engines.horseshoe.head import HeadSpace
from kit._engines.horseshoe.point import Point
from kit._engines.horseshoe.target import Target, on_host, program
from kit._engines.warmup import Warmup
from kit._model.features import padded_columns
from kit._model.parameters import declared
from kit._model.scale_prior import ScalePrior
from kit._util.arrays import PADDING, Array, padded, put
from kit._util.pytree import pytree


class HeadInfo(NamedTuple):
    transition: nuts.Transition
    coordinates: Int[np.ndarray, " g+k"]  # their places among the globals and then the features


@pytree
class GradientSums:
    """Over the sampled globals, then the features. Their mean square estimates a curvature."""

    squares: Float[np.ndarray, " g+d"]
    visits: Float[np.ndarray, " g+d"]

    @classmethod
    def blank(cls, prior: ScalePrior, d: int) -> "GradientSums":
        size = len(prior.sampled) + d
        return cls(squares=np.zeros(size), visits=np.zeros(size))

    def add(self, info: HeadInfo, move: "HeadNuts", prior: ScalePrior, rows: int) -> None:
        """In place."""
        index = info.coordinates
        gradient = info.transition.gradient[: len(index)]
        # In equilibrium the gradient in log σ has a variance of at most 2N.
        in_sigma = dict(zip(prior.sampled, gradient, strict=False)).get("sigma", 0.0)
        if abs(in_sigma) < config.FAR * (2 * rows) ** 0.5:
            cap = config.GRADIENT_CAP / move.inverse_mass[index]
            self.squares[index] += np.fmin(gradient**2, cap)
            self.visits[index] += 1

    def faded(self) -> "GradientSums":
        kept = config.GRADIENT_FORGETTING
        return GradientSums(squares=kept * self.squares, visits=kept * self.visits)


@pytree
class HeadNuts:
    """It never changes which scales are in the head, so it is an exact conditional update."""

    size: int
    slots: int  # that its program has room for
    centred: Float[np.ndarray, " d"]  # 1 for a persistent feature; see `HeadSpace`
    inverse_mass: Float[np.ndarray, " g+d"]
    step_size: float
    backoffs: int = 0  # how often a divergence after warm-up has shortened the step
    max_depth: int
    is_rough: bool  # NUTS is exact with any gradient, as long as the density is

    @classmethod
    def tuned(
        cls, evidence: Evidence, sums: GradientSums, earlier: "HeadNuts | None", is_alone: bool
    ) -> "HeadNuts":
        """`is_alone` if no other move is made, so that the head holds every local scale."""
        centred = evidence.is_persistent * 1.0
        if earlier is not None and evidence.warmup.is_settling:
            return replace(earlier, centred=centred)
        size = int(evidence.shared.is_first.sum()) * evidence.prior.has_locals
        slots = padded_columns(size)
        if not is_alone:
            size, slots = _size_and_slots(evidence, size, earlier.slots if earlier else 0)
        data = evidence.scorer.problem.observed
        signal = np.mean(data.precision * data.response**2) / evidence.scales.sigma**2
        return cls(
            size=size,
            slots=slots,
            centred=centred,
            inverse_mass=_inverse_mass(evidence, sums, size),
            step_size=earlier.step_size if earlier else config.FIRST_STEP_SIZE,
            max_depth=config.WHOLE_DEPTH if is_alone else config.HEAD_DEPTH,
            is_rough=bool(signal < config.ROUGH_SIGNAL),
        )

    def adapted(self, info: HeadInfo, warmup: Warmup) -> "HeadNuts":
        size = warmup.adapted(self.step_size, info.transition.acceptance, config.NUTS_ACCEPTANCE)
        return replace(self, step_size=size)

    def backed_off(self) -> "HeadNuts":
        if self.backoffs >= config.MAX_BACKOFFS:
            return self
        return replace(self, step_size=config.BACKOFF * self.step_size, backoffs=self.backoffs + 1)

    def apply(
        self, rng: np.random.Generator, host: Target, device: Target, point: Point
    ) -> tuple[Point, HeadInfo]:
        """`device` is `host`, in JAX's arrays."""
        tail_local = point.tail_local
        used, count = point.head[host.shared.is_first[point.head]], len(host.prior.sampled)
        head, coordinates = padded(used, self.slots, PADDING), np.append(range(count), count + used)
        space = HeadSpace(
            tail=point.tail,
            tail_local=padded(tail_local, host.likelihood.width),
            head=head,
            cut=tail_local.max(),
            centred=self.centred[head],
        )
        coordinates = coordinates.astype(int)
        inverse_mass = padded(self.inverse_mass[coordinates], count + self.slots)
        tree = nuts.Tree.draw(rng, self.step_size, inverse_mass, self.max_depth)
        if self.is_rough:
            device = replace(device, likelihood=device.likelihood.roughly())
        with np.errstate(all="ignore"):  # a start with no density diverges
            start = space.encode(host.prior, point.scales, point.local[head])
            transition = nuts.choose(rng, tree, _integrate(device, space, start, tree))
            scales, head_local, _ = space.decode(host, transition.position)
        local = put(point.local, *host.shared.spread(head, head_local))
        info = HeadInfo(transition=transition, coordinates=coordinates)
        return replace(point, scales=on_host(scales), local=local), info


@program
def _integrate(target: Target, space: HeadSpace, start: Array, tree: nuts.Tree) -> nuts.Trajectory:
    return nuts.integrate(partial(space.potential, target), start, tree)


def _size_and_slots(evidence: Evidence, scale_count: int, least_slots: int) -> tuple[int, int]:
    """A feature that is on but outside the head would be dragged along by τ₁, and hold it back."""
    usually_on = evidence.inclusion_rate.sum()
    wanted = int(np.ceil(usually_on)) + config.SPARE_HEAD
    is_too_soon = evidence.warmup.is_exploring or evidence.earlier_rate is None
    needed = max(evidence.is_persistent.sum() + config.SPARE_HEAD, int(usually_on))
    needed = 0 if is_too_soon else needed
    needed = max(min(needed, scale_count), least_slots)
    slots = next((size for size in config.HEAD_SLOTS if size >= needed), config.HEAD_SLOTS[-1])
    # A tail of a few tiny scales is hardly ever renewed, and would pin τ₁.
    if slots == config.HEAD_SLOTS[-1] and slots < scale_count <= 2 * min(wanted, slots):
        slots = padded_columns(scale_count)
    return scale_count if scale_count <= slots else min(wanted, slots), slots


def _inverse_mass(evidence: Evidence, sums: GradientSums, size: int) -> Float[np.ndarray, " g+d"]:
    """One over the curvature, pulled towards a guess."""
    d, rows, names = len(evidence.local), evidence.scorer.problem.rows.size, evidence.prior.sampled
    guess = np.append([declared(name).curvature(rows, size) for name in names], np.ones(d))
    weight = np.append(np.ones(len(names)), np.full(d, config.GUESS_WEIGHT))
    return (sums.visits + weight) / (sums.squares + weight * guess)
