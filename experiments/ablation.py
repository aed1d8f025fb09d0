"""What does each move buy? One chain runs with every move, and again without each.

The measure is the effective sample size of the slowest of σ, τ₁, τ₂ and the scales of the first
five features, for each second of processor time spent on kept draws. Compiling does not count.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from measure import worst_ess
from replicates import Scores, run_study

import kit
from kit._data.design import prepare
from kit._mcmc import config
from kit._mcmc.moves import local
from kit._methods import Settings
from kit._setup import build_sampler
from kit._util.threads import one_blas_thread

DRAWS = 300
DATA = {
    "sparse": {"n": 200, "d": 1_000},
    "lone_pair": {"n": 200, "d": 1_000, "pairs": ((0, 1), (10, 20))},
    "correlated": {"n": 200, "d": 300, "correlation": 0.98},
    "dense": {"n": 300, "d": 200, "mains": 60, "pairs": ()},
}
VARIANTS: dict[str, Callable[[], Any]] = {
    "default": partial(patch.object, local, "PROPOSERS", local.PROPOSERS),
    **{
        f"no_{kind.__name__.lower()}": partial(
            patch.object,
            local,
            "PROPOSERS",
            tuple(each for each in local.PROPOSERS if each is not kind),
        )
        for kind in local.PROPOSERS
    },
    "one_refresh": partial(patch.object, config, "REFRESHES", 1),
    "small_head": partial(patch.object, config, "HEAD_SLOTS", config.HEAD_SLOTS[:1]),
    # By default they start only after these draws.
    "informed_flips": partial(patch.object, config, "DRAWS_BEFORE_INFORMED_FLIPS", 0),
}


def measure(data: str, variant: str, rng: np.random.Generator, quick: bool) -> Scores:
    X, y, _ = kit.datasets.simulate(**DATA[data])
    settings = Settings(kit.Horseshoe(), "auto", 1, 10 if quick else None, None, 0)
    with VARIANTS[variant](), one_blas_thread():
        sampler = build_sampler(settings, prepare(X, y).problem)
        state, _ = sampler.advance(sampler.start(rng), sampler.warmup + 1)
        began = time.process_time()
        _, trace = sampler.advance(state, 20 if quick else DRAWS)
        seconds = time.process_time() - began
    logs = [
        np.log([s.sigma, s.tau, s.rho * s.tau**2, *s.tau * scales[:5]])
        for s, scales, *_ in trace.draws()
    ]
    ess = worst_ess(np.array([logs]))
    return {variant: {"ess": ess, "seconds": seconds, "ess a second": ess / seconds}}


SETTINGS = {
    f"{data}_{variant}": partial(measure, data, variant) for data in DATA for variant in VARIANTS
}

if __name__ == "__main__":
    run_study(__doc__, "ablation", SETTINGS, 3)
