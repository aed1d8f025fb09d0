"""What does each move buy? Two chains run with every move, and again without one, on data of the
kind that the move is meant for. It takes two to see what never moves within a chain.

The measure is the effective sample size of the slowest of σ, τ₁, τ₂ and the scales of the first
five features, for each second of processor time spent on kept draws. Compiling does not count.
Chains start without any pair, and `found` is the share of the true features' draws that are on.
"""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
from measure import sampler_for, watched_logs, worst_ess
from replicates import Scores, run_study

import kit
from kit._data.design import prepare
from kit._mcmc import config
from kit._mcmc.moves import local
from kit._util.threads import one_blas_thread

CHAINS, DRAWS = 2, 400
DATA = {
    "sparse": {"n": 200, "d": 1_000},
    "narrow": {"n": 200, "d": 50},
    "faint": {"n": 100, "d": 1_000, "noise": 4.0},
    "lone_pair": {"n": 100, "d": 1_000, "mains": 3, "pairs": ((3, 4),), "noise": 0.5},
    "correlated": {"n": 100, "d": 300, "correlation": 0.99, "noise": 2.0},
    "dense": {"n": 150, "d": 100, "mains": 50, "pairs": ()},
}
# Each lists the kinds of proposal to leave out, and the constants to change.
VARIANTS = {
    "default": ([], {}),
    "no_flip": (["Flip"], {}),
    "no_pair_flip": (["PairFlip"], {}),
    "no_swap": (["Swap"], {}),
    "no_refresh": ([], {"REFRESHES": 0}),
    "no_surrogate": ([], {"FEW_FEATURES": 0}),
    "informed_flips": ([], {"DRAWS_BEFORE_INFORMED_FLIPS": 0}),
    "small_head": ([], {"HEAD_SLOTS": (32,)}),
}
COMPARED = {
    "sparse": ["no_refresh"],
    "narrow": ["no_surrogate"],
    "faint": ["no_flip", "informed_flips"],
    "lone_pair": ["no_pair_flip"],
    "correlated": ["no_swap"],
    "dense": ["small_head"],
}


def measure(data: str, variant: str, rng: np.random.Generator, quick: bool) -> Scores:
    (X, y, _), (left_out, constants) = kit.datasets.simulate(**DATA[data]), VARIANTS[variant]
    proposers = tuple(each for each in local.PROPOSERS if each.__name__ not in left_out)
    with ExitStack() as stack, one_blas_thread():
        stack.enter_context(patch.object(local, "PROPOSERS", proposers))
        for name, value in ({"DRAWS_BEFORE_INFORMED_FLIPS": np.inf} | constants).items():
            stack.enter_context(patch.object(config, name, value))
        sampler = sampler_for(prepare(X, y).problem, warmup=10 if quick else None)
        found, is_main = sampler.selection, sampler.selection.terms.is_main
        found = found._replace(terms=found.terms.take(is_main), effects=found.effects[is_main])
        sampler = replace(sampler, selection=found)
        states = [sampler.advance(sampler.start(rng), sampler.warmup + 1)[0] for _ in range(CHAINS)]
        began = time.process_time()
        traces = [sampler.advance(state, 20 if quick else DRAWS)[1] for state in states]
        seconds = time.process_time() - began
    logs = np.array([watched_logs(trace) for trace in traces])
    ess, is_on = worst_ess(logs), np.exp(logs[..., 3:]) > config.THRESHOLD_Z / len(y) ** 0.5
    return {variant: {"ess": ess, "ess a second": ess / seconds, "found": is_on.mean()}}


SETTINGS = {
    f"{data}_{variant}": partial(measure, data, variant)
    for data, variants in COMPARED.items()
    for variant in ["default", *variants]
}

if __name__ == "__main__":
    run_study(__doc__, "ablation", SETTINGS, 4)
