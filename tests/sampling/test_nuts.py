"""NUTS on its own, on densities whose draws are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kit._engines.horseshoe import nuts
from kit._util.jax_settings import own_settings
from tests.oracles import MAX_Z, mean_z

SHAPES = np.array([0.7, 2.0, 9.0])  # of gamma variables, whose logs are skewed and unlike in width


def log_gamma(position):
    return (jnp.exp(position) - SHAPES * position).sum(), jnp.exp(position) - SHAPES


def transitions(potential, starts, step_size, inverse_mass, depth=4):
    rng = np.random.default_rng(1)
    trees = [nuts.Tree.draw(rng, step_size, inverse_mass, depth) for _ in starts]
    with own_settings():
        integrate = jax.jit(jax.vmap(lambda start, tree: nuts.integrate(potential, start, tree)))
        found = jax.device_get(
            integrate(starts, nuts.Tree(*map(np.stack, zip(*trees, strict=True))))
        )
    return [
        nuts.choose(rng, tree, jax.tree.map(lambda leaf, at=at: leaf[at], found))
        for at, tree in enumerate(trees)
    ]


def worst_z(step_size, potential=log_gamma):
    starts = np.log(np.random.default_rng(0).gamma(SHAPES, size=(12_000, 3)))
    found = transitions(potential, starts, step_size, np.array([1.0, 0.7, 0.2]))
    ends = np.array([each.position for each in found])
    assert (ends != starts).all(1).mean() > 0.5

    def statistics(draws):
        return np.hstack([draws, np.abs(draws - starts.mean(0)), np.exp(draws)])

    return np.abs(mean_z(statistics(ends) - statistics(starts))).max()


@pytest.mark.parametrize("step_size", [0.15, 0.9])  # the tree is often full, or has large errors
def test_a_transition_is_invariant(step_size):
    assert worst_z(step_size) < MAX_Z


def test_a_wrong_gradient_changes_nothing_but_a_wrong_density_does():
    def biased(value_by, gradient_by):
        def potential(position):
            value, gradient = log_gamma(position)
            return value + value_by * position[0], gradient + gradient_by

        return potential

    assert worst_z(0.5, biased(0.0, 0.2)) < MAX_Z < worst_z(0.5, biased(0.2, 0.0))


def test_a_trajectory_ends_when_it_has_turned():
    def normal(position):
        return position @ position / 2, position

    starts = np.random.default_rng(0).normal(size=(20, 200))
    found = transitions(normal, starts, 0.13, np.ones(200), depth=7)
    assert {each.steps for each in found} == {31}  # the first whole tree that lasts longer than π


def test_a_coordinate_without_inverse_mass_stays():
    (found,) = transitions(log_gamma, np.ones((1, 3)), 0.1, np.array([1.0, 0.0, 1.0]))
    assert list(found.position == 1) == [False, True, False]


def test_it_stays_and_diverges_where_its_start_has_no_density():
    def potential(position):
        return jnp.where((position == 1).all(), jnp.nan, position @ position / 2), position

    (found,) = transitions(potential, np.ones((1, 2)), 0.3, np.ones(2))
    assert found.diverging and (found.position == 1).all()
