"""One transition of NumPyro's NUTS, and the warm-up of its step size."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import random
from jaxtyping import Float
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

from kit._model.terms import Array


class Transition(NamedTuple):
    position: Float[Array, " k"]
    gradient: Float[Array, " k"]
    acceptance: Array
    steps: Array
    diverging: Array


def nuts_transition(
    key: Array,
    potential: Callable[[Array], Array],
    position: Float[Array, " k"],
    step_size: Array,
    inverse_mass: Float[Array, " k"],
    max_depth: int,
) -> Transition:
    """A coordinate with zero inverse mass stays where it is."""
    momentum_key, tree_key = random.split(key)
    momentum = random.normal(momentum_key, position.shape) * jnp.where(
        inverse_mass > 0, inverse_mass**-0.5, 0.0
    )
    begin, leapfrog = velocity_verlet(potential, euclidean_kinetic_energy)
    tree = build_tree(
        leapfrog,
        euclidean_kinetic_energy,
        begin(position, momentum),
        inverse_mass,
        step_size,
        tree_key,
        max_tree_depth=max_depth,
    )
    acceptance = tree.sum_accept_probs / tree.num_proposals
    return Transition(
        tree.z_proposal, tree.z_proposal_grad, acceptance, tree.num_proposals, tree.diverging
    )


def steer(value: float, acceptance: float, target: float, sweep: int, warmup: int) -> float:
    """Move a proposal's size towards the one that is accepted at the `target` rate.

    The gain starts high, to recover from a poor start, and ends low, so that the last value holds.
    """
    gain = 0.03 + 1.5 * (1 - sweep / warmup) ** 3
    return float(value * np.exp(gain * (np.nan_to_num(acceptance) - target)))
