"""The head's coordinates: their density is the prior's times the Jacobian, whichever are free."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kit
from kit._data.design import prepare
from kit._mcmc import config
from kit._mcmc.head import HeadSpace, select_head
from kit._mcmc.nuts import nuts_transition
from kit._methods import Settings
from kit._model.parameters import Globals
from kit._setup import build_sampler
from tests.oracles import Explicit, OraclePrior, slopes

N, D, HEAD = 10, 7, np.array([1, 4, 5])


@pytest.mark.parametrize(
    "prior",
    [
        kit.Horseshoe(),
        kit.Horseshoe(expected=1, sigma="inverse_gamma", coupling=1),
        kit.Horseshoe(sigma=0.5),
        kit.Horseshoe(tau1=0.2),
        kit.RegularizedHorseshoe(),
        kit.RegularizedHorseshoe(slab_scale=0.3, slab_df=3),
    ],
    ids=repr,
)
def test_the_density_of_the_coordinates_is_the_prior(prior):
    rng, oracle = np.random.default_rng(0), OraclePrior(prior, N, D)
    problem = Explicit.random(rng, "squares", N, D).problem
    sampler = build_sampler(Settings(prior, "kernel", 1, 0, 1, 0), problem)
    tail = rng.uniform(0.2, 1, D) * ~np.isin(np.arange(D), HEAD)
    space = HeadSpace(
        sampler.likelihood, sampler.prior, None, tail, HEAD, tail.max(), np.array([1.0, 0.0, 1.0])
    )
    moving, decode = np.array([*sampler.prior.free, *[True] * len(HEAD)]), jax.jit(space.decode)

    def state(coordinates):
        position = np.zeros(len(moving))
        position[moving] = coordinates
        scales, head_local, log_prior = jax.device_get(decode(position))
        local = tail.copy()
        local[HEAD] = head_local
        return Globals(*map(float, scales)), local, log_prior

    def logs(coordinates):
        scales, local, _ = state(coordinates)
        return np.log([*scales, *oracle.raw(scales, local)[HEAD]])[moving]

    gaps = []
    with jax.enable_x64():
        for coordinates in rng.normal(-0.5, 0.7, (4, moving.sum())):
            scales, local, log_prior = state(coordinates)
            assert local[HEAD].min() > tail.max()
            assert_allclose(np.asarray(space.encode(scales, local[HEAD]))[moving], coordinates)
            raw = oracle.raw(scales, local)
            # The tail holds `local`, not λ, and d log λ / d log local is (λ / local)².
            expected = (
                oracle.log_density(scales, raw, squares=True)
                + 2 * np.log(raw / local)[tail > 0].sum()
                + np.linalg.slogdet(slopes(logs, coordinates))[1]
            )
            gaps.append(log_prior - expected)
    assert_allclose(gaps, gaps[0], atol=1e-8)


@pytest.mark.parametrize("size", [1, 3, 5])
def test_the_head_is_the_largest_scales_even_where_float32_ties(size):
    local = np.array([0.5, 2 + 1e-12, 9.0, 2 + 3e-12, 0.1, 2.0, 2 + 2e-12, 0.7, 0.2, 0.3, 0.4])
    with jax.enable_x64():
        head = jax.device_get(jax.jit(select_head)(local, np.arange(5) < size))
    order = np.argsort(-local)
    assert_array_equal(head, [*np.sort(order[:size]), *[len(local)] * (5 - size)])


def test_the_head_grows_in_warm_up_where_many_features_stay_on(monkeypatch):
    monkeypatch.setattr(config, "HEAD_SLOTS", (2, 5))
    monkeypatch.setattr(config, "SPARE_HEAD", 1)
    sizes = []
    for mains in (1, 4):
        problem = prepare(
            *kit.datasets.simulate(80, 6, mains=mains, pairs=(), noise=0.3)[:2]
        ).problem
        sampler = build_sampler(Settings(kit.Horseshoe(), "auto", 1, 150, 1, 0), problem)
        state, _ = sampler.advance(sampler.start(np.random.default_rng(0)), 151)
        assert set(range(mains)) <= set(state.point.head)
        sizes.append(len(state.point.head))
    assert sizes == [2, 5]


def test_nuts_stays_and_diverges_where_its_start_has_no_density():
    def potential(position):
        return jnp.where((position == 1).all(), jnp.nan, position @ position / 2)

    with jax.enable_x64():
        found = nuts_transition(jax.random.key(0), potential, jnp.ones(2), 0.3, jnp.ones(2), 3)
    assert found.diverging and (found.position == 1).all()
