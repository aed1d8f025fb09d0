"""Time and memory against D and against N, for kit and three plain NumPyro models. Needs Linux.

After Agrawal et al. Each sampler runs one chain on one core, for 1,000 iterations with warm-up.
A run that reaches the cap is extrapolated from the iterations that it made, and marked.
Iterations differ in worth: speed.py compares effective draws.
"""

import time

import numpy as np
import peers
from measure import Row, isolated, options, record

import kit
from kit._data.prepare import prepare
from kit._engines.choice import build_sampler
from kit._options import Options
from kit._setup import Model, Setup
from kit._util.threads import one_blas_thread

ITERATIONS, CAP_SECONDS = 1_000, 10
SHAPES = {
    "d": [(200, d) for d in (30, 100, 1_000, 10_000)],
    "n": [(n, 50) for n in (100, 400, 1_600)],
}
# Each peer with the most terms that it is tried on: past that, one iteration outlasts any cap.
PEERS = {
    "kernel NUTS": (peers.kernel_nuts, np.inf),
    "explicit": (peers.explicit, 50_000),
    "Woodbury": (peers.woodbury, 1_500),
}


def ours(n: int, d: int, cap: float) -> Row:
    problem = prepare(*kit.datasets.simulate(n, d)[:2]).problem
    began = time.perf_counter()
    settings = Options(adapt=False, chains=1)
    sampler = build_sampler(settings, Model.build(Setup.decide(settings, problem), problem))
    with one_blas_thread():
        state, _ = sampler.advance(sampler.start(np.random.default_rng(0)), 1)
        ready = time.perf_counter()
        state, _ = sampler.advance(state, ITERATIONS, lambda: time.perf_counter() > ready + cap)
    return _row(state.sweeps - 1, time.perf_counter() - ready, ready - began)


def peer(name: str, n: int, d: int, cap: float) -> Row:
    X, y, _ = kit.datasets.simulate(n, d)
    began = time.perf_counter()
    run = peers.run_peer(PEERS[name][0], X, y, ITERATIONS // 2, ITERATIONS // 2, cap)
    setup = time.perf_counter() - began - run.running_seconds
    row = _row(run.iterations, run.running_seconds, setup)
    return row | {"gradient_seconds": run.running_seconds / run.gradients}


def _row(iterations: int, seconds: float, setup_seconds: float) -> Row:
    return {
        "seconds": seconds * ITERATIONS / iterations,
        "extrapolated": iterations < ITERATIONS,
        "iterations": iterations,
        "setup_seconds": setup_seconds,
    }


def compare(n: int, d: int, cap: float) -> list[Row]:
    rows = {"kit": isolated(1, ours, n, d, cap)}
    for name, (_, most_terms) in PEERS.items():
        if d * (d + 1) // 2 <= most_terms:
            rows[name] = isolated(1, peer, name, n, d, cap)
    return [{"sampler": name, "n": n, "d": d} | row for name, row in rows.items()]


if __name__ == "__main__":
    chosen = options(__doc__, "scaling", SHAPES)
    cap = 1 if chosen.quick else CAP_SECONDS
    for case in chosen.cases:
        shapes = [(30, 6)] if chosen.quick else SHAPES[case]
        record(chosen.out, case, [row for shape in shapes for row in compare(*shape, cap)])
