"""The kernel's N × N arrays are JAX's. `tracemalloc` sees NumPy's arrays, and not those."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import kit
from kit._data.prepare import prepare
from kit._engines.choice import build_sampler
from kit._engines.horseshoe import chain, head
from kit._options import Options
from kit._setup import Model, Setup


@pytest.mark.long_run
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_sampling_makes_no_square_array_in_numpy(family, monkeypatch):
    n = 1_300
    monkeypatch.setattr(chain, "MAX_PARTICLES", 4)  # which a square array must outweigh
    monkeypatch.setattr(chain, "NUTS_ROWS", n)
    monkeypatch.setattr(head, "HEAD_DEPTH", 1)
    design = prepare(*kit.datasets.simulate(n, 60, family=family)[:2], family=family)
    options = Options(family=family, method="kernel", chains=1, warmup=2, draws=1)
    setup = Setup.decide(options, design.problem, design.outcome)

    def sample():
        sampler = build_sampler(options, Model.build(setup, design.problem, design.outcome))
        state = sampler.start(np.random.default_rng(0))
        return sampler.advance(replace(state, sweeps=1), 2)[1]

    sample()  # which compiles
    tracemalloc.start()
    try:
        trace, (_, peak) = sample(), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert trace.size == 1 and peak < 8 * n**2 / 2
