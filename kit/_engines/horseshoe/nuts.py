"""The No-U-Turn sampler (Hoffman and Gelman, 2014), in the multinomial form of Betancourt (2017).

Only the leapfrog steps are compiled. The tree's shape is drawn before them, and the next position
is chosen after them. That compiles in a fraction of the time that NumPyro's NUTS takes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from kit._util.arrays import Array

MAX_ENERGY_ERROR = 1000.0  # a step whose energy changes by more has diverged


class Tree(NamedTuple):
    """Step 0 is the start, and steps 2ʲ to 2ʲ⁺¹ − 1 are the doubling j."""

    momentum: Float[Array, " k"]
    inverse_mass: Float[Array, " k"]  # a coordinate with 0 stays where it is
    sizes: Float[Array, " t"]  # signed
    previous: Int[Array, " t"]  # the step that each goes on from
    other_end: Int[Array, " t"]  # of the trajectory

    @classmethod
    def draw(
        cls, rng: np.random.Generator, step_size: float, inverse_mass: np.ndarray, max_depth: int
    ) -> "Tree":
        sizes, previous = np.zeros(2**max_depth), np.arange(-1, 2**max_depth - 1).clip(min=0)
        other_end, ends = np.zeros_like(previous), {-1: 0, 1: 0}
        for depth, uniform in enumerate(rng.random(max_depth)):
            first, end, direction = 2**depth, 2 ** (depth + 1), 1 if uniform < 0.5 else -1
            sizes[first:end], other_end[first:end] = direction * step_size, ends[-direction]
            previous[first], ends[direction] = ends[direction], end - 1
        sd = np.where(inverse_mass > 0, inverse_mass, np.inf) ** -0.5
        return cls(sd * rng.standard_normal(len(sd)), inverse_mass, sizes, previous, other_end)


class Trajectory(NamedTuple):
    positions: Float[Array, "t k"]
    momenta: Float[Array, "t k"]
    gradients: Float[Array, "t k"]
    energies: Float[Array, " t"]
    length: Array
    has_turned: Bool[Array, ""]  # as a whole
    is_cut_short: Bool[Array, ""]  # the last doubling diverged, or turned within itself


class Transition(NamedTuple):
    position: Float[np.ndarray, " k"]
    gradient: Float[np.ndarray, " k"]
    acceptance: float
    steps: int
    diverging: bool


def integrate(
    potential: Callable[[Array], tuple[Array, Array]],
    start: Float[Array, " k"],
    tree: Tree,
) -> Trajectory:
    """`potential` also returns its gradient. Step 0 has length 0, so that it is compiled once."""
    count = len(tree.sizes)
    steps, spans = np.arange(count), 2 ** np.arange(1, count.bit_length())

    def leapfrog(so_far: Trajectory) -> Trajectory:
        at = so_far.length
        size, previous = tree.sizes[at], tree.previous[at]
        momentum = so_far.momenta[previous] - size / 2 * so_far.gradients[previous]
        position = so_far.positions[previous] + size * tree.inverse_mass * momentum
        value, gradient = potential(position)
        momentum -= size / 2 * gradient
        momenta = so_far.momenta.at[at].set(momentum)
        energies = so_far.energies.at[at].set(value + tree.inverse_mass @ momentum**2 / 2)

        # This step ends a subtree of each span that divides at + 1. The one from step 0 is whole.
        firsts = at + 1 - spans
        far = momenta[jnp.where(firsts == 0, tree.other_end[at], firsts)]
        is_inside = (steps >= firsts[:, None]) & (steps <= at)
        chord = (is_inside @ momenta - (far + momentum) / 2) * tree.inverse_mass
        ends_here = (at + 1) % spans == 0
        turned = ends_here & (jnp.minimum((chord * far).sum(1), chord @ momentum) <= 0)
        return Trajectory(
            positions=so_far.positions.at[at].set(position),
            momenta=momenta,
            gradients=so_far.gradients.at[at].set(gradient),
            energies=energies,
            length=at + 1,
            has_turned=turned.any(),
            is_cut_short=(turned & (firsts > 0)).any() | ~_is_stable(energies[at] - energies[0]),
        )

    def goes_on(so_far: Trajectory) -> Array:
        return (so_far.length < count) & ~so_far.has_turned & ~so_far.is_cut_short

    blank = jnp.zeros((count, len(start)))
    first = Trajectory(
        positions=blank.at[0].set(start),
        momenta=blank.at[0].set(tree.momentum),
        gradients=blank,
        energies=jnp.zeros(count),
        length=jnp.zeros((), int),
        has_turned=jnp.array(False),
        is_cut_short=jnp.array(False),
    )
    return lax.while_loop(goes_on, leapfrog, first)


def choose(rng: np.random.Generator, tree: Tree, trajectory: Trajectory) -> Transition:
    """Each whole doubling takes over with the ratio of its weight to that of all before it."""
    length, energies = int(trajectory.length), np.asarray(trajectory.energies)
    with np.errstate(invalid="ignore"):
        errors = energies[:length] - energies[0]
    weights = np.exp(np.where(_is_stable(errors), -errors, -np.inf).clip(max=700))
    doublings = (length - 1).bit_length() - bool(trajectory.is_cut_short)
    at, totals = 0, weights.cumsum()
    for first in 2 ** np.arange(doublings):
        own = weights[first : 2 * first].cumsum()
        if rng.random() * totals[first - 1] < own[-1]:
            at = first + np.searchsorted(own, rng.random() * own[-1], side="right")
    return Transition(
        position=np.asarray(trajectory.positions)[at],
        gradient=np.asarray(trajectory.gradients)[at],
        acceptance=weights[1:].clip(max=1).sum() / max(length - 1, 1),
        steps=length - 1,
        diverging=not _is_stable(errors[-1]),
    )


def _is_stable(energy_error: Array) -> Array:
    """NaN is not."""
    return abs(energy_error) < MAX_ENERGY_ERROR
