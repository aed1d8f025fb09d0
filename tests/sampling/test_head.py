"""The head's coordinates: their density is the prior's times the Jacobian, whichever are free."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kit
from kit._data.prepare import prepare
from kit._engines.horseshoe.head import HeadSpace
from kit._util.arrays import PADDING
from tests.oracles import Explicit, OraclePrior, sampler_for, slopes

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
    target = replace(
        sampler_for(problem, prior, "kernel").engine.target, shared=problem.structure.scales
    )
    tail, sampled = rng.uniform(0.2, 1, D) * ~np.isin(np.arange(D), HEAD), target.prior.sampled
    head, centred = np.append(HEAD, PADDING), np.array([1.0, 0.0, 1.0, 1.0])
    space = HeadSpace(tail=None, tail_local=tail, head=head, cut=tail.max(), centred=centred)

    def state(coordinates):
        scales, head_local, log_prior = space.decode(target, np.append(coordinates, 0.3))
        local = tail.copy()
        local[HEAD] = head_local[:-1]
        return scales, local, log_prior

    def logs(coordinates):
        scales, local, _ = state(coordinates)
        return np.log([*(scales[name] for name in sampled), *oracle.raw(scales, local)[HEAD]])

    gaps = []
    for coordinates in rng.normal(-0.5, 0.7, (4, len(sampled) + len(HEAD))):
        scales, local, log_prior = state(coordinates)
        assert local[HEAD].min() > tail.max()
        assert_allclose(space.encode(target.prior, scales, local[head])[:-1], coordinates)
        raw = oracle.raw(scales, local)
        # The tail holds `local`, not λ, and d log λ / d log local is (λ / local)².
        expected = (
            oracle.log_density(scales, raw, squares=True)
            + 2 * np.log(raw / local)[tail > 0].sum()
            + np.linalg.slogdet(slopes(logs, coordinates))[1]
        )
        gaps.append(log_prior - expected)
    assert_allclose(gaps, gaps[0], atol=1e-8)


def test_the_head_grows_in_warm_up_where_many_features_stay_on(monkeypatch):
    monkeypatch.setattr("kit._engines.horseshoe.head.HEAD_SLOTS", (2, 5))
    monkeypatch.setattr("kit._engines.horseshoe.head.SPARE_HEAD", 1)
    sizes = []
    for mains in (1, 4):
        problem = prepare(
            *kit.datasets.simulate(80, 11, mains=mains, pairs=(), noise=0.3)[:2]
        ).problem
        sampler = sampler_for(problem, warmup=150)
        state = sampler.advance(sampler.start(np.random.default_rng(0)), 151)[0].state
        assert set(range(mains)) <= set(state.point.head)
        sizes.append(state.head.slots)
    assert sizes == [2, 5]


def test_the_head_takes_every_scale_where_the_terms_crowd_the_rows():
    rng, sizes = np.random.default_rng(0), []
    X, noise = rng.normal(size=(160, 40)), rng.normal(size=160)
    total = X[:, :12].sum(1)
    for y in X[:, 0] + noise, 3 * total + total**2 + noise / 2:  # the second has 66 large pairs
        sampler = sampler_for(prepare(X, y).problem, warmup=50)
        chain, trace = sampler.advance(sampler.start(rng), 56)
        sizes.append((chain.state.head.size == 40, (trace.steps > 0).sum()))
    assert sizes == [(False, 2), (True, 6)]  # and NUTS runs in every sweep
