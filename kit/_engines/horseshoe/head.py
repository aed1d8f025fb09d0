"""NUTS on the global scales and the head: the k largest local scales.

The other scales, the tail, keep s/τ₁, so the likelihood's cache for them holds for the whole
trajectory. Head scales stay above the largest of the tail (the cut) and are ordered by feature,
so the move never changes which scales it moves, or how. That makes it an exact conditional update.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from kit._engines.base import Warmup
from kit._engines.horseshoe import nuts
from kit._engines.horseshoe.adaptation import Window
from kit._engines.horseshoe.target import Point, Target, program
from kit._model.features import padded_columns
from kit._model.scale_prior import ScalePrior, log_half_cauchy
from kit._model.scales import Globals, declared
from kit._solvers.base import Cache
from kit._util.arrays import PADDING, Array, namespace, padded, put
from kit._util.pytree import pytree

HEAD_SLOTS = (32, 64, 128)  # each is a program to compile, and only dense data need the larger
SPARE_HEAD = 8  # slots beyond the features that are usually on, for those that come and go
# With so many listed terms a row, their coefficients hold each other, and the compiled moves slow.
# NUTS then takes every scale, unless there are too many columns.
CROWDED, MOST_CROWDED_COLUMNS = 2, 400
LEAST_CROWD = 256  # terms; fewer mix anyway, and would not pay for a further program
HEAD_DEPTH, CROWDED_DEPTH, WHOLE_DEPTH = 3, 4, 8  # of the tree; the last if there is no other move
FIRST_STEP_SIZE = 0.2
ACCEPTANCE = 0.85  # above the usual 0.8, since a scale that turns on narrows the posterior
# Below this ratio of the response's variance to the noise's, float32 gives the kernel's gradient to
# about three digits of its largest entry, in half the time.
ROUGH_SIGNAL = 1e3
GRADIENT_FORGETTING = 0.85  # a window; slow, since a feature is in the head only now and then
GRADIENT_CAP = 12  # times the present curvature; it keeps the early descent out of the masses
GUESS_WEIGHT = 10.0  # sweeps that a guess of a local scale's curvature is worth; a global's, one
FAR = 20  # standard deviations of the slope in log σ, beyond which slopes are not curvature
# Warm-up can miss the narrowest part of a hard posterior, so a later divergence shortens the step.
# After a few, the kernel is fixed for good, and the chain's limit is still the posterior.
BACKOFF, MAX_BACKOFFS = 0.85, 6


@pytree
class HeadSpace:
    """The coordinates that NUTS moves, and their density given the tail.

    The data fix the sizes of effects, σ·s, better than they fix σ. So the coordinates are the logs
    of σ, στ₁, ρ/σ, q/σ, the slab's excess over its bound, and each λ's excess over the cut, times
    στ₁ if it is `centred`, which suits a clear effect (Papaspiliopoulos et al., 2007). A slab's
    prior fixes ρ·slab² and q·slab², so those two are taken times its square, or they would hold it
    still. All of that is a shear of the plain logs.
    """

    tail: Cache
    tail_local: Float[Array, " d"]  # zero at the head
    head: Int[Array, " k"]  # the first column of each scale, padded
    cut: Array
    centred: Float[Array, " k"]

    def encode(self, prior: ScalePrior, scales: Globals, head_local: np.ndarray) -> np.ndarray:
        size, is_used = scales.sigma * scales.tau, self.head != PADDING
        sheared = scales.along_sigma(1 / scales.sigma).along_slab(1 / scales.slab)
        sheared = sheared.updated(sigma=scales.sigma, slab=scales.slab - size * self.cut)
        excess = prior.raw(head_local * is_used, scales) - prior.raw(self.cut, scales)
        excess = np.where(is_used, excess * size**self.centred, 1.0)
        return np.log(np.append([sheared[name] for name in prior.sampled], excess).clip(min=1e-300))

    def decode(self, target: Target, position: Array) -> tuple[Globals, Array, Array]:
        """The globals, the head's local scales, and the log prior density of `position`."""
        prior, xp, is_used = target.prior, namespace(position), self.head != PADDING
        count = len(prior.sampled)
        sheared = Globals(values=dict(zip(prior.sampled, xp.exp(position[:count]), strict=True)))
        sigma = prior.with_fixed(sheared).sigma
        scales = prior.with_fixed(sheared.along_sigma(sigma).updated(sigma=sigma))
        size, log_prior = sigma * scales.tau, 0.0
        if prior.regularized:
            slab = sheared.slab + size * self.cut
            scales = scales.along_slab(slab).updated(slab=slab)
            own = self.tail_local * target.shared.is_first
            log_prior = prior.log_local_density(own, scales).sum()
            log_prior += xp.log(sheared.slab / scales.slab)

        log_excess = position[count:] - self.centred * xp.log(size)
        raw = prior.raw(self.cut, scales) + xp.exp(log_excess)
        head_density = log_half_cauchy(raw) - xp.log(raw) + log_excess
        log_prior += prior.log_density(scales) + xp.where(is_used, head_density, 0.0).sum()
        return scales, xp.where(is_used, prior.effective(raw, scales), 0.0), log_prior

    def potential(self, target: Target, position: Array) -> tuple[Array, Array]:
        """The negative log posterior density, and its gradient."""

        def decoded(position: Array) -> tuple[tuple, Array]:
            scales, head_local, log_prior = self.decode(target, position)
            columns, new = target.shared.spread(self.head, head_local)
            return (scales, new, log_prior), columns

        (scales, new, log_prior), pull_back, columns = jax.vjp(decoded, position, has_aux=True)
        fit = target.likelihood.head_gradient(self.tail, self.tail_local, columns, new, scales)
        (gradient,) = pull_back((fit.by_scales, fit.by_head, np.float64(1)))
        return -fit.value - log_prior, -gradient


class HeadInfo(NamedTuple):
    transition: nuts.Transition
    coordinates: Int[np.ndarray, " g+k"]  # their places among the globals and then the features


@pytree
class HeadNuts:
    """Its vectors of g + d are over the sampled globals, then the features."""

    size: int
    slots: int  # that its program has room for
    centred: Float[np.ndarray, " d"]  # 1 for a persistent feature; see `HeadSpace`
    inverse_mass: Float[np.ndarray, " g+d"]
    step_size: float
    backoffs: int = 0  # how often a divergence after warm-up has shortened the step
    max_depth: int
    is_rough: bool  # NUTS is exact with any gradient, as long as the density is
    # The mean square of a gradient in warm-up estimates a curvature.
    squares: Float[np.ndarray, " g+d"]
    visits: Float[np.ndarray, " g+d"]

    @classmethod
    def tuned(cls, window: Window, earlier: "HeadNuts | None", is_alone: bool) -> "HeadNuts":
        """`is_alone` if no other move is made, so that the head holds every local scale."""
        centred, names = window.is_persistent * 1.0, window.prior.sampled
        if earlier is not None and window.warmup.is_settling:
            return replace(earlier, centred=centred)
        size = int(window.shared.is_first.sum()) * window.prior.has_locals
        slots, depth = padded_columns(size), WHOLE_DEPTH
        if earlier is not None and not is_alone and (earlier.is_crowded or _is_crowded(window)):
            slots, depth = max(slots, earlier.slots), CROWDED_DEPTH
        elif not is_alone:
            size, slots = _size_and_slots(window, size, earlier.slots if earlier else 0)
            depth = HEAD_DEPTH
        response, precision = window.scorer.problem.observed
        of_globals = [declared(name).curvature(len(response), size) for name in names]
        guess = np.append(of_globals, np.ones_like(centred))
        weight = np.repeat([1, GUESS_WEIGHT], [len(names), len(centred)])
        squares, visits = (earlier.squares, earlier.visits) if earlier else (0 * guess, 0 * guess)
        signal = np.mean(precision * response**2) / window.scales.sigma**2
        return cls(
            size=size,
            slots=slots,
            centred=centred,
            inverse_mass=(visits + weight) / (squares + weight * guess),
            step_size=earlier.step_size if earlier else FIRST_STEP_SIZE,
            max_depth=depth,
            is_rough=bool(signal < ROUGH_SIGNAL),
            squares=GRADIENT_FORGETTING * squares,
            visits=GRADIENT_FORGETTING * visits,
        )

    @property
    def is_crowded(self) -> bool:
        return self.max_depth == CROWDED_DEPTH

    def adapted(self, info: HeadInfo, warmup: Warmup, prior: ScalePrior, rows: int) -> "HeadNuts":
        index, squares, visits = info.coordinates, self.squares.copy(), self.visits.copy()
        gradient = info.transition.gradient[: len(index)]
        # In equilibrium the gradient in log σ has a variance of at most 2N.
        in_sigma = dict(zip(prior.sampled, gradient, strict=False)).get("sigma", 0.0)
        if abs(in_sigma) < FAR * (2 * rows) ** 0.5:
            squares[index] += np.fmin(gradient**2, GRADIENT_CAP / self.inverse_mass[index])
            visits[index] += 1
        size = warmup.adapted(self.step_size, info.transition.acceptance, ACCEPTANCE)
        return replace(self, step_size=size, squares=squares, visits=visits)

    def backed_off(self) -> "HeadNuts":
        if self.backoffs >= MAX_BACKOFFS:
            return self
        return replace(self, step_size=BACKOFF * self.step_size, backoffs=self.backoffs + 1)

    def apply(
        self, rng: np.random.Generator, host: Target, device: Target, point: Point
    ) -> tuple[Point, HeadInfo]:
        """`device` is `host`, in JAX's arrays."""
        tail_local = point.tail_local
        used, count = point.head[host.shared.is_first[point.head]], len(host.prior.sampled)
        head = padded(used, self.slots, PADDING)
        space = HeadSpace(
            tail=point.tail,
            tail_local=padded(tail_local, host.likelihood.width),
            head=head,
            cut=tail_local.max(),
            centred=self.centred[head],
        )
        coordinates = np.append(np.arange(count), count + used)
        inverse_mass = padded(self.inverse_mass[coordinates], count + self.slots)
        tree = nuts.Tree.draw(rng, self.step_size, inverse_mass, self.max_depth)
        if self.is_rough:
            device = replace(device, likelihood=device.likelihood.roughly())
        with np.errstate(all="ignore"):  # a start with no density diverges
            start = space.encode(host.prior, point.scales, point.local[head])
            transition = nuts.choose(rng, tree, _integrate(device, space, start, tree))
            scales, head_local, _ = space.decode(host, transition.position)
        local = put(point.local, *host.shared.spread(head, head_local))
        point = replace(point, scales=scales.map(np.float64), local=local)
        return point, HeadInfo(transition, coordinates)


@program
def _integrate(target: Target, space: HeadSpace, start: Array, tree: nuts.Tree) -> nuts.Trajectory:
    return nuts.integrate(partial(space.potential, target), start, tree)


def _is_crowded(window: Window) -> bool:
    columns, rows = window.scorer.problem.rows.features.shape
    has_many = window.listed > max(CROWDED * rows, LEAST_CROWD)
    return has_many and columns <= MOST_CROWDED_COLUMNS and not window.warmup.is_exploring


def _size_and_slots(window: Window, scale_count: int, least_slots: int) -> tuple[int, int]:
    """A feature that is on but outside the head would be dragged along by τ₁, and hold it back."""
    usually_on = window.inclusion_rate.sum()
    wanted = int(np.ceil(usually_on)) + SPARE_HEAD
    is_too_soon = window.warmup.is_exploring or window.earlier_rate is None
    needed = max(window.is_persistent.sum() + SPARE_HEAD, int(usually_on))
    needed = 0 if is_too_soon else needed
    needed = max(min(needed, scale_count), least_slots)
    slots = next((size for size in HEAD_SLOTS if size >= needed), HEAD_SLOTS[-1])
    # A tail of a few tiny scales is hardly ever renewed, and would pin τ₁.
    if slots == HEAD_SLOTS[-1] and slots < scale_count <= 2 * min(wanted, slots):
        slots = padded_columns(scale_count)
    return scale_count if scale_count <= slots else min(wanted, slots), slots
