"""Long runs of each compiled move, against importance sampling of the surrogate's posterior.

In `test_invariance` most draws of the prior give a move little to do, and its error has only a few
steps to grow. Here one small data set leaves every feature in doubt, and the move makes nearly all
of the steps between the states that it joins.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.linalg import helmert
from scipy.special import softmax

import kit
from kit._engines.horseshoe.compiled.config import (
    BLOCK,
    GIBBS,
    GLOBALS,
    INFORMED,
    PAIR_FLIP,
    REFRESH,
    RESCALE,
    SWAP,
)
from kit._engines.horseshoe.surrogate_run import SurrogateRun
from kit._model.problem import GaussianData
from kit._model.scales import Globals
from tests.oracles import MAX_Z, Explicit, Layout, OraclePrior, rows_of, sampler_for
from tests.sampling.test_invariance import changed

N, D, PRIOR = 8, 4, kit.Horseshoe()
TAU, RHO = 0.5, 1.5  # unless the run moves them
CUT = 0.6  # from 1 up, the odds in a refresh are even
LEAST_SIZE, ON = 0.3, 0.35
PROPOSALS, RECORDS, BATCHES = 400_000, 12_000, 100
# Each is a move, and just enough of the others to reach every state.
ROUNDS = {
    "refresh": [REFRESH] * 4 + [RESCALE, GIBBS],
    "informed": [INFORMED] * 4 + [RESCALE, GIBBS],
    "pair_flip": [PAIR_FLIP] * 80 + [REFRESH, RESCALE, GIBBS],
    "swap": [SWAP] * 20 + [REFRESH, RESCALE, GIBBS],
    "rescale": [RESCALE] * 8 + [REFRESH, GIBBS],
    "gibbs": [GIBBS] * 8 + [REFRESH, RESCALE],
    "block": [BLOCK] * 8 + [REFRESH, RESCALE, GIBBS],
    "globals": [GLOBALS] * 6 + [REFRESH, RESCALE, GIBBS],
}


@cache
def model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(D, N))
    x[1] = 0.6 * x[1] - x[0]
    y = 0.3 * (x[0] + x[2] * x[3]) + 0.2 * rng.normal(size=N)  # so that σ is far from 1
    return Explicit(Layout.of("plain", D), rows_of(x), GaussianData(y, np.ones(N)))


def statistics(sigma, tau, rho, local, residual):
    """All with light tails. A λ below the cut is no part of the state."""
    is_in, logs = local > CUT, np.log([sigma, tau, rho * tau]).T
    rank, one, other = np.arctan(local) * is_in, model().one, model().other
    pairs = [each[:, one] * each[:, other] for each in (is_in, ~is_in, rank)]
    leads = np.sign(rank[:, one] - rank[:, other])
    return np.column_stack([logs, logs**2, is_in, rank, rank**2, *pairs, leads, residual])


@cache
def expected(moves_globals):
    """The statistics' means and their errors. The intercept is flat, so only contrasts count."""
    scales, local = OraclePrior(PRIOR, N, D).sample(np.random.default_rng(1), PROPOSALS)
    if not moves_globals:
        scales = scales.updated(tau1=np.full(PROPOSALS, TAU), rho=np.full(PROPOSALS, RHO))
    one, other, contrasts = model().one, model().other, helmert(N)
    mains = (scales.tau[:, None] * local * (local > CUT)) ** 2
    variances = np.hstack([mains, scales.rho[:, None] ** 2 * mains[:, one] * mains[:, other]])
    squares = np.mean(model().rows.features[:] ** 2, 1)
    variances *= variances * N * np.append(squares, squares[one] * squares[other]) > LEAST_SIZE
    variances = variances.clip(max=1e10)  # beyond which float64 fails, and no weight is left
    columns, y = contrasts @ model().matrix[:, 1:], contrasts @ model().observed.response
    K = np.eye(N - 1) + np.tensordot(variances, np.einsum("it,jt->tij", columns, columns), 1)
    residual = np.linalg.solve(K, y)
    misfit, volume = residual @ y / scales.sigma**2, np.linalg.slogdet(K)[1]
    weights = softmax(-(misfit + volume) / 2 - (N - 1) * np.log(scales.sigma))
    assert 1 / (weights @ weights) > 5_000
    values = statistics(scales.sigma, scales.tau, scales.rho, local, residual @ contrasts)
    return weights @ values, np.sqrt(weights**2 @ (values - weights @ values) ** 2)


@cache
def surrogate_and_tuning():
    sampler = sampler_for(model().problem, PRIOR, "kernel")
    tuning = sampler.start(np.random.default_rng(0)).state.tuning
    tuning = changed(
        tuning,
        cut=CUT,
        least_size=LEAST_SIZE,
        room=D + 4,
        on=ON,
        cold=0.3,
        promising=np.array([0, 2]),
        chance=np.array([0.9, 0, 0.5, 0], np.float32),
        neighbourhoods=np.array([(0, 1, 2, -1), (3, 1, 2, 0)]),
        signs=np.array([(1.0, -1, 1, 0), (1, 1, -1, 1)]),
        pairs=np.array([(2, 3), (0, 1), (0, 1)]),
        steps=np.full(len(tuning.moves.steps), 1.0),
    )
    return replace(sampler.engine.surrogate, noise=1e-4), tuning


def worst_z(name):
    (surrogate, tuning), rng, seen = surrogate_and_tuning(), np.random.default_rng(2), []
    start = Globals.of(sigma=1.0, tau1=TAU, rho=RHO), np.ones(D)
    run = SurrogateRun(surrogate, changed(tuning, round=np.array(ROUNDS[name])), *start)
    run.coefficients = run.marginal().draw(rng, run.sigma)
    run.move(rng, 100)
    for _ in range(RECORDS):
        run.move(rng, 8)
        scales = run.scales
        seen.append((scales.sigma, scales.tau, scales.rho, run.local(rng), run.weighted_residual()))
    values = statistics(*map(np.array, zip(*seen, strict=True)))
    batches = values.reshape(BATCHES, RECORDS // BATCHES, -1).mean(1)
    means, errors = expected(name == "globals")
    own_errors = batches.std(0, ddof=1) / np.sqrt(BATCHES)
    assert (own_errors < values.std(0) / np.sqrt(500) + 1e-9).all(), "too slow a chain to tell"
    return np.abs((values.mean(0) - means) / (np.hypot(errors, own_errors) + 1e-9)).max()


@pytest.mark.parametrize("name", ROUNDS)
def test_a_long_run_of_a_move_has_the_surrogates_posterior(name):
    assert worst_z(name) < MAX_Z
