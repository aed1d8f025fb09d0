"""The families' chains: the joint-distribution test, and agreement with the explicit model.

All have the shape of `test_methods`, so few programs compile.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers

import kit
from kit._data.prepare import prepare
from kit._engines.base import Sweep, Warmup
from kit._engines.horseshoe import chain as horseshoe
from kit._engines.horseshoe.delayed_acceptance import Known
from kit._engines.latent import Corrected
from kit._engines.reference.model import _log_likelihood
from kit._model.families.discrete import Binomial
from kit._model.problem import GaussianData
from kit._util.jax_settings import own_settings
from tests.oracles import (
    MAX_Z,
    Explicit,
    Layout,
    OraclePrior,
    distribution,
    mean_z,
    sampler_for,
    values_of,
)
from tests.sampling import joint, reference
from tests.sampling.reference import stored
from tests.sampling.test_invariance import coarse, scales_in, stacked, take
from tests.sampling.test_methods import (
    NAMES,
    PAIRS,
    D,
    N,
    assert_same_chain,
    data,
    draws_of,
    joined,
    run,
)

pytestmark = [pytest.mark.long_run, pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")]

REPLICATES = 800
OFFSET = np.linspace(-0.5, 0.5, N)
PARAMETER_PRIORS = {"student_t": (2, 10), "negative_binomial": (0.5, 2)}  # gamma shapes and scales


def prior_of(family):
    return kit.Horseshoe() if family == "student_t" else kit.RegularizedHorseshoe(slab_scale=0.5)


def example(family, trials):
    """X, y, and the other arguments of a fit."""
    X, signal = data(noise=0.0)
    eta = OFFSET + signal * (1.0 if family == "student_t" or trials == 1 else 0.4) + 0.5
    parameter = 3.0 if family == "student_t" else 0.3
    y = distribution(family, eta, trials, parameter).frozen.rvs(
        random_state=np.random.default_rng(0)
    )
    return X, y, {"family": family, "offset": OFFSET} | ({"trials": trials} if trials > 1 else {})


def sampler_of(family, trials, method, warmup=0):
    X, y, arguments = example(family, trials)
    design = prepare(X, y, **arguments)
    return sampler_for(design.problem, prior_of(family), method, warmup, design.outcome)


class Joint:
    """Draws from the prior, with y drawn given them, are draws from the posterior of that y. So no
    statistic of them may change its mean in a step. See `test_invariance`."""

    def __init__(self, family, trials, method, replicates=REPLICATES, is_coarse=False):
        self.family, self.trials, self.rng = family, trials, np.random.default_rng(0)
        sampler, prior = self.sampler_and_prior(method)
        self.sampler, self.outcome = sampler, sampler.engine.outcome
        self.has_sigma, engine = self.outcome.family.has_sigma, sampler.engine.gaussian
        self.model = Explicit(Layout.of("plain", D), sampler.problem.rows, sampler.problem.observed)
        self.start = replace(sampler.start(self.rng), sweeps=2)  # NUTS is then due
        if is_coarse:
            self.start = joint.retuned(self.start, coarse)
        oracle, count = OraclePrior(prior, engine.prior.information, D), 30 * replicates
        oracle.sigma = oracle.sigma if self.has_sigma else 1.0
        scales, local = oracle.sample(self.rng, count)
        parameter = self.parameters(count)
        coefficients = self.rng.normal(0, self.model.prior_sd(scales, local))
        latent = np.hstack([coefficients @ self.model.matrix.T, coefficients])
        draws = scales, local, parameter, latent[:, : N + 1] if engine.keeps_data else latent
        y = self.sample_y(*draws)
        tame = np.flatnonzero(self.is_tame(y))[:replicates]
        assert len(tame) == replicates
        self.draws, self.y = take((draws, y), tame)

    def sampler_and_prior(self, method):
        return sampler_of(self.family, self.trials, method), prior_of(self.family)

    def parameters(self, count):
        return self.rng.gamma(*PARAMETER_PRIORS.get(self.family, (1, 1)), count)

    def sample_y(self, *draws):
        return self.distribution(*draws).frozen.rvs(random_state=self.rng).astype(float)

    def log_likelihood(self, *draws):
        return self.distribution(*draws).log_density(self.y).sum(1)

    def is_tame(self, y):
        """Choosing by y alone keeps the draws exact. Counts at bounds would hold most moves."""
        at_bounds = (y == 0) | ((y == self.trials) & (self.family == "binomial"))
        return (at_bounds.mean(1) < 0.4) & (np.abs(y).max(1) < 50)

    def outcome_with(self, y):
        return replace(self.outcome, values=y)

    def rough_data(self, y):
        """Any function of y will do, and a rough one makes the correction matter."""
        failures = self.trials - y + 0.5 if self.family == "binomial" else 1
        extra = {"binomial": 1 / failures, "poisson": 0, "negative_binomial": 0.5}[self.family]
        response = np.log((y + 0.5) / failures) - self.outcome.shift
        return GaussianData(response, 1 / (1 / (y + 0.5) + extra))

    def eta(self, latent):
        eta = self.outcome.shift + latent[:, :N]
        return eta if self.has_sigma else eta.clip(-30, 20)  # beyond, y is never tame

    def distribution(self, scales, local, parameter, latent):
        return distribution(
            self.family, self.eta(latent), self.trials, parameter[:, None], scales.sigma[:, None]
        )

    def statistics(self, scales, local, parameter, latent):
        fit = self.log_likelihood(scales, local, parameter, latent)
        effects = (latent[:, :N] @ np.linalg.pinv(self.model.matrix).T)[:, : D + 1]
        relative = np.abs(effects / self.model.prior_sd(scales, local)[:, : D + 1])
        logs = np.log(np.column_stack([*values_of(scales)[:3], scales.slab, parameter, local]))
        sizes = np.log(np.abs(effects) + 1e-4)
        return np.column_stack([logs, logs**2, fit, np.tanh(effects), sizes, np.tanh(relative)])

    def step(self, at):
        (scales, local, parameter, latent), y = take((self.draws, self.y), at)
        sampler = joint.with_outcome(self.sampler, self.outcome_with(y))
        draw = scales_in(self.start.position.scales, scales), local, parameter, latent
        scales, *rest = joint.horseshoe_sweep(self.rng, sampler, self.start, *draw, self.rough_data)
        return scales_in(self.draws[0], scales), *rest

    def worst_z(self):
        with own_settings():
            after = stacked([self.step(at) for at in range(len(self.y))])
        assert (after[0].tau != self.draws[0].tau).mean() > 0.3, "too few moves to tell"
        return np.abs(mean_z(self.statistics(*after) - self.statistics(*self.draws))).max()


@pytest.mark.parametrize(
    ("family", "trials", "method"),
    [("binomial", 3, "auto"), ("binomial", 20, "auto"), ("negative_binomial", 1, "kernel")],
)
def test_a_step_is_invariant(family, trials, method, monkeypatch):
    monkeypatch.setattr(Binomial, "augmentation_cycles", 3)
    assert Joint(family, trials, method).worst_z() < MAX_Z


@pytest.mark.parametrize(("family", "trials"), [("binomial", 3), ("student_t", 1), ("poisson", 1)])
def test_a_step_under_a_coarse_surrogate_is_invariant(family, trials):
    assert Joint(family, trials, "kernel", replicates=500, is_coarse=True).worst_z() < MAX_Z


def test_it_is_not_without_the_exact_step(monkeypatch):
    monkeypatch.setattr(Warmup, "is_led", True)
    assert Joint("student_t", 1, "kernel", replicates=500, is_coarse=True).worst_z() > MAX_Z


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
def test_no_sweep_uses_the_likelihood_of_earlier_working_data(family, monkeypatch):
    monkeypatch.setattr(horseshoe, "NUTS_ROWS", 5)  # since NUTS also forgets it
    sampler = sampler_of(family, 1, "kernel", warmup=30)
    chain = sampler.start(np.random.default_rng(0))
    for count in range(40):
        own, sweep = chain.state.gaussian, Sweep(chain.key, Warmup(count, 30))
        with own_settings():
            kept, forgotten = (
                sampler.engine.gaussian.compiled_moves(sweep, each)[1]
                for each in (own, replace(own, known=Known()))
            )
        assert kept.chance == pytest.approx(forgotten.chance)
        chain = sampler.advance(chain, 1)[0]


def test_the_check_fails_without_the_correction(monkeypatch):
    monkeypatch.setattr(Corrected, "log_weights", lambda _, __, each: np.zeros(len(each)))
    assert Joint("poisson", 1, "auto", replicates=200).worst_z() > MAX_Z


@pytest.mark.parametrize("follows", [True, False])
def test_the_scales_move_at_a_large_dispersion_only_if_the_gaussian_follows_it(
    follows, monkeypatch
):
    if not follows:
        monkeypatch.setattr(horseshoe, "CYCLE_OPERATIONS", 0)
    sampler = sampler_of("negative_binomial", 1, "auto", warmup=100)
    chain, _ = sampler.advance(sampler.start(np.random.default_rng(0)), 100)
    monkeypatch.setattr("kit._engines.family_moves.move_parameter", lambda *_: np.float64(6))
    _, trace = sampler.advance(chain, 300)
    share = np.mean(np.diff([draw.scales.tau for draw in trace.draws()][100:]) != 0)
    assert (share > 0.6) == follows


CASES = {
    "student_t": "kernel",
    "binomial": "kernel",
    "poisson": "kernel",
    "negative_binomial": "auto",
}
NEW = {"X": data()[0][:2] / 2, "offset": [0.3, -0.2]}
every_family = pytest.mark.parametrize("family", CASES)


def fit_of(family, method, **lengths):
    X, y, arguments = example(family, 1)
    return run(X, y, method, prior=prior_of(family), **arguments, **lengths)


@cache
def fitted(family):
    is_count = family in ("poisson", "negative_binomial")  # so few give predictions long tails
    return fit_of(family, CASES[family], draws=1_000 if is_count else 500)


def compared(fit):
    return draws_of(fit, NAMES + PAIRS, NEW["X"], offset=NEW["offset"])


def laws_of(family, fit):
    """Of y at each draw and row, with η."""
    eta = fit.sample_predictions(data()[0], offset=OFFSET, scale="link").values.reshape(-1, N)
    posterior, names = fit.to_datatree([]).posterior, {"nu": "parameter", "dispersion": "parameter"}
    own = {
        names.get(name, name): posterior[name].values.reshape(-1, 1)
        for name in ("sigma", *names)
        if name in posterior
    }
    return distribution(family, eta, **own), eta


def means_left_out(family, fit):
    """By plain reweighting, and the sds of their errors by the delta method. After a zero count,
    large weights go with large means, so the two spreads alone would understate those."""
    laws, eta = laws_of(family, fit)
    weights = np.exp(-laws.log_density(example(family, 1)[1]))
    means = eta if family == "student_t" else laws.frozen.mean()
    expected = np.average(means, 0, weights)
    return expected, np.std(weights / weights.mean(0) * (means - expected), 0)


def reference_of(family, fit):
    found = reference.moments(compared(fit))
    for name, observed in (("mean", False), ("new", True)):
        draws = fit.sample_predictions(**NEW, observed=observed).values.reshape(-1, 2)
        found |= reference.summary(name, draws)
    found |= reference.left_out(laws_of(family, fit)[0].log_density(example(family, 1)[1]))
    return found | dict(zip(("left out", "left out sd"), means_left_out(family, fit), strict=True))


@every_family
def test_effects_and_predictions_agree_with_the_explicit_model(family):
    assert fitted(family).diagnostics.exact
    assert reference.worst_z(compared(fitted(family)), stored(family)) < MAX_Z


@every_family
def test_the_table_of_predictions_matches_the_explicit_models_draws(family):
    table, expected = fitted(family).predict(**NEW, level=0.8), stored(family)
    error = reference.tolerance(fitted(family), expected)
    reference.assert_mean(table["mean"], expected, "mean", error)
    assert_allclose(table["sd"] / expected["mean sd"], 1, atol=error)
    reference.assert_interval(table, expected["mean"], error)
    reference.assert_interval(table, expected["new"], error, "obs_")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@every_family
def test_leave_one_out_matches_reweighting_the_explicit_models_draws(family):
    fit, expected = fitted(family), stored(family)
    tame, sd = reference.assert_leave_one_out(fit, expected), expected["left out sd"]
    if family == "negative_binomial":  # its tail is so long that either sample may lack a rare draw
        sd = np.maximum(sd, means_left_out(family, fit)[1])
    errors = (fit.loo_predict() - expected["left out"]) / sd
    assert_allclose(errors[tame], 0, atol=reference.tolerance(fit, expected))


def explicit_likelihood(outcome, eta, sigma):
    """Each row's log likelihood in the explicit model, at the parameter that it drew."""
    with own_settings(), handlers.trace() as sites, handlers.seed(rng_seed=0):
        found = np.asarray(_log_likelihood(outcome, eta, sigma))
    return found, np.asarray(sites["parameter"]["value"]) if sites else 1.0


@every_family
def test_the_explicit_model_has_the_familys_likelihood(family):
    outcome = sampler_of(family, 1, "auto").engine.outcome
    found, parameter = explicit_likelihood(outcome, OFFSET, 0.7)
    expected = distribution(family, OFFSET, 1, parameter, 0.7).log_density(outcome.values)
    assert_allclose(found, expected, rtol=1e-5)


@every_family
@pytest.mark.parametrize("is_spike", [False, True])
def test_a_loaded_fit_has_the_same_results_and_goes_on_alike(family, is_spike, tmp_path):
    X, y, arguments = example(family, 1)
    prior, method = (kit.SpikeAndSlab(), "auto") if is_spike else (prior_of(family), CASES[family])
    fit = run(X, y, method, prior=prior, chains=1, warmup=20, draws=5, **arguments)
    fit.save(tmp_path / "fit.nc")
    one, other = (each.extend(3).predict(**NEW) for each in (fit, kit.load(tmp_path / "fit.nc")))
    pd.testing.assert_frame_equal(one, other, check_exact=True)


@pytest.mark.parametrize(("family", "method"), [("binomial", "auto"), ("poisson", "kernel")])
def test_where_a_run_is_cut_changes_nothing(family, method):
    sampler = sampler_of(family, 1, method, warmup=25)
    state, so_far = sampler.start(np.random.default_rng(0)), None
    whole = sampler.advance(state, 42)
    for _ in range(6):
        state, trace = sampler.advance(state, 7)
        so_far = joined(so_far, trace)
    assert_same_chain((state, so_far), whole)


@pytest.mark.parametrize(
    ("family", "mean", "effect"),
    [("poisson", 1e4, 0), ("poisson", 0.05, 0), ("poisson", 1e4, 0.1)],
)
def test_extreme_counts_select_only_what_is_real(family, mean, effect):
    rng, X = np.random.default_rng(0), data()[0]
    y = rng.poisson(mean * np.exp(effect * X[:, 3])) + (np.arange(N) == 0)
    fit = kit.fit(X, y, family=family, chains=2, warmup=60, draws=200, n_jobs=1, progress=False)
    assert list(fit.findings().query("selected")["features"]) == [("x3",)] * (effect > 0)
    assert fit.diagnostics.max_r_hat < 1.1


def test_a_separated_response_has_a_finite_effect_and_converges():
    X = data()[0]
    fit = kit.fit(X, X[:, 3] < 0, family="binomial", chains=2, n_jobs=1, progress=False)
    effect = fit.main_effects(["x3"]).iloc[0]
    assert fit.diagnostics.converged and effect["selected"]
    assert -50 < effect["lower"] < effect["upper"] < 0
