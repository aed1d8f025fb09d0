"""What does each move buy? Two chains run with every move, and again without one, on data of the
kind that the move is meant for. It takes two to see what never moves within a chain.

The measure is the effective sample size of the slowest of σ, τ₁, τ₂ and the scales of the first
five features, for each second of processor time spent on kept draws. Compiling does not count.
Chains start without any pair, and `found` is the share of the true features' draws that are on.
"""

import time
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
from measure import sampler_for, watched_logs, worst_ess
from replicates import Scores, run_study

import kit
from kit._data.prepare import prepare
from kit._engines.horseshoe import surrogate_tuning
from kit._engines.horseshoe.compiled import config as compiled
from kit._engines.initialise import THRESHOLD_Z
from kit._util.threads import one_blas_thread

CHAINS, DRAWS = 2, 400
DATA = {
    "sparse": {"n": 200, "d": 1_000},
    "faint": {"n": 100, "d": 1_000, "noise": 4.0},
    "lone_pair": {"n": 100, "d": 1_000, "mains": 3, "pairs": ((3, 4),), "noise": 0.5},
    "correlated": {"n": 100, "d": 300, "correlation": 0.99, "noise": 2.0},
    "dense": {"n": 150, "d": 100, "mains": 50, "pairs": ()},
}
# The kinds of compiled move that each leaves out.
VARIANTS = {
    "default": (),
    "no_refresh": (compiled.REFRESH,),
    "no_informed_flip": (compiled.INFORMED,),
    "no_pair_flip": (compiled.PAIR_FLIP,),
    "no_swap": (compiled.SWAP,),
    "no_globals": (compiled.GLOBALS,),
    "no_rescale": (compiled.RESCALE,),
}
COMPARED = {
    "sparse": ["no_refresh", "no_globals"],
    "faint": ["no_informed_flip"],
    "lone_pair": ["no_pair_flip"],
    "correlated": ["no_swap"],
    "dense": ["no_rescale"],
}


def measure(data: str, variant: str, rng: np.random.Generator, quick: bool) -> Scores:
    X, y, _ = kit.datasets.simulate(**DATA[data])
    kinds = tuple(each for each in compiled.ROUND if each not in VARIANTS[variant])
    with patch.object(surrogate_tuning, "ROUND", kinds), one_blas_thread():
        sampler = sampler_for(prepare(X, y).problem, warmup=10 if quick else None)
        found, is_main = sampler.engine.selection, sampler.engine.selection.terms.is_main
        found = found._replace(terms=found.terms.take(is_main), effects=found.effects[is_main])
        sampler = replace(sampler, engine=replace(sampler.engine, selection=found))
        states = [sampler.advance(sampler.start(rng), sampler.warmup + 3)[0] for _ in range(CHAINS)]
        began = time.process_time()
        traces = [sampler.advance(state, 20 if quick else DRAWS)[1] for state in states]
        seconds = time.process_time() - began
    logs = np.array([watched_logs(trace) for trace in traces])
    ess, is_on = worst_ess(logs), np.exp(logs[..., 3:]) > THRESHOLD_Z / len(y) ** 0.5
    return {variant: {"ess": ess, "ess a second": ess / seconds, "found": is_on.mean()}}


SETTINGS = {
    f"{data}_{variant}": partial(measure, data, variant)
    for data, variants in COMPARED.items()
    for variant in ["default", *variants]
}

if __name__ == "__main__":
    run_study(__doc__, "ablation", SETTINGS, 4)
