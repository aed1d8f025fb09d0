"""One transition of NumPyro's NUTS."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax, random
from jaxtyping import Float

from kit._model.terms import Array


class Transition(NamedTuple):
    position: Float[Array, " k"]
    gradient: Float[Array, " k"]
    acceptance: Array
    steps: Array
    diverging: Array


class _Result(NamedTuple):
    transition: Transition
    energy: Array  # the potential


def nuts_transition(
    key: Array,
    potential: Callable[[Array], Array],
    position: Float[Array, " k"],
    step_size: Array,
    inverse_mass: Float[Array, " k"],
    max_depth: int,
) -> Transition:
    """A coordinate with zero inverse mass stays where it is."""
    from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

    momentum_key, tree_key = random.split(key)
    momentum = random.normal(momentum_key, position.shape) * jnp.where(
        inverse_mass > 0, inverse_mass**-0.5, 0.0
    )
    leapfrog = velocity_verlet(potential, euclidean_kinetic_energy)[1]

    def grow(turn: Array, earlier: _Result) -> _Result:
        """The first turn is one step of length 0 from an impossibly high energy. It is sure to be
        accepted, and so gives the energy and gradient at the start. Computed apart, they would
        double the time to compile."""
        start = position, momentum, earlier.energy, earlier.transition.gradient
        depths = jnp.where(turn == 0, 1, max_depth), max_depth
        tree = build_tree(
            leapfrog,
            euclidean_kinetic_energy,
            start,
            inverse_mass,
            turn * step_size,
            tree_key,
            max_tree_depth=depths,
        )
        transition = Transition(
            position=tree.z_proposal,
            gradient=tree.z_proposal_grad,
            acceptance=tree.sum_accept_probs / tree.num_proposals,
            steps=tree.num_proposals,
            diverging=tree.diverging,
        )
        # From a start that has no finite energy, every step must diverge.
        return _Result(transition, jnp.where(tree.diverging, jnp.nan, tree.z_proposal_pe))

    blank = Transition(
        position, jnp.zeros_like(position), jnp.zeros(()), jnp.zeros((), int), jnp.array(False)
    )
    return lax.fori_loop(0, 2, grow, _Result(blank, jnp.full((), 1e300))).transition
