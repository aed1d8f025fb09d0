"""The families' chains: the joint-distribution test, and agreement with the explicit model.

All have the shape of `test_methods`, so few programs compile.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kit
from kit._data.design import prepare
from kit._engines.choice import build_sampler
from kit._engines.horseshoe import config
from kit._engines.horseshoe.delayed_acceptance import Known
from kit._engines.horseshoe.family_chain import AugmentedSampler
from kit._engines.horseshoe.point import Point
from kit._engines.working_data import augmented
from kit._model.families.binomial import Binomial
from kit._model.problem import GaussianData
from kit._posterior.loo import LeftOut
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
from tests.sampling.test_invariance import coarse, each_of, scales_in, stacked, take
from tests.sampling.test_methods import (
    NAMES,
    PAIRS,
    D,
    N,
    assert_same_chain,
    data,
    draws_of,
    joined,
    worst_z,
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


def after_warm_up(sampler, state):
    """As if it had fitted the state's working data, which then follow the family's parameter."""
    if isinstance(sampler, AugmentedSampler) or sampler.outcome.parameter_name is None:
        return state
    response, precision = state.working.observed
    averages = np.array([response, 0 * response, precision])
    return sampler.matched(replace(state, working=replace(state.working, averages=averages)))


class Joint:
    """Draws from the prior, with y drawn given them, are draws from the posterior of that y. So no
    statistic of them may change its mean in a step. See `test_invariance`."""

    def __init__(self, family, trials, method, replicates=REPLICATES, is_coarse=False):
        self.family, self.trials, self.rng = family, trials, np.random.default_rng(0)
        sampler, prior = self.sampler_and_prior(method)
        self.has_sigma = sampler.outcome.family.has_sigma
        self.sampler = sampler
        self.model = Explicit(Layout.of("plain", D), sampler.problem.rows, sampler.problem.observed)
        self.start = replace(sampler.start(self.rng), sweeps=2)  # NUTS is then due
        if is_coarse:
            self.start = replace(self.start, tuning=coarse(self.start.tuning))
        oracle, count = OraclePrior(prior, sampler.prior.information, D), 30 * replicates
        oracle.sigma = oracle.sigma if self.has_sigma else 1.0
        scales, local = oracle.sample(self.rng, count)
        parameter = self.parameters(count)
        coefficients = self.rng.normal(0, self.prior_sd(scales, local))
        latent = np.hstack([coefficients @ self.model.matrix.T, coefficients])
        draws = scales, local, parameter, latent[:, : len(self.start.working.latent)]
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
        return replace(self.sampler.outcome, values=y)

    def rough_data(self, y):
        """Any function of y will do, and a rough one makes the correction matter."""
        failures = self.trials - y + 0.5 if self.family == "binomial" else 1
        extra = {"binomial": 1 / failures, "poisson": 0, "negative_binomial": 0.5}[self.family]
        response = np.log((y + 0.5) / failures) - self.sampler.outcome.shift
        return GaussianData(response, 1 / (1 / (y + 0.5) + extra))

    def prior_sd(self, scales, local):
        each = zip(each_of(scales), local, strict=True)
        return np.array([self.model.prior_sd(*one) for one in each])

    def eta(self, latent):
        eta = self.sampler.outcome.shift + latent[:, :N]
        return eta if self.has_sigma else eta.clip(-30, 20)  # beyond, y is never tame

    def distribution(self, scales, local, parameter, latent):
        return distribution(
            self.family, self.eta(latent), self.trials, parameter[:, None], scales.sigma[:, None]
        )

    def statistics(self, scales, local, parameter, latent):
        fit = self.log_likelihood(scales, local, parameter, latent)
        effects = (latent[:, :N] @ np.linalg.pinv(self.model.matrix).T)[:, : D + 1]
        relative = np.abs(effects / self.prior_sd(scales, local)[:, : D + 1])
        logs = np.log(np.column_stack([*values_of(scales)[:3], scales.slab, parameter, local]))
        sizes = np.log(np.abs(effects) + 1e-4)
        return np.column_stack([logs, logs**2, fit, np.tanh(effects), sizes, np.tanh(relative)])

    def step(self, at):
        (scales, local, parameter, latent), y = take((self.draws, self.y), at)
        scales = scales_in(self.start.point.scales, scales)
        sampler = replace(self.sampler, outcome=self.outcome_with(y))
        if isinstance(sampler, AugmentedSampler):
            given = replace(self.start.working, parameter=parameter, latent=latent)
            observed = augmented(self.rng, sampler.outcome, given, scales.sigma)
        else:
            observed = self.rough_data(y)
        working = replace(self.start.working, parameter=parameter, latent=latent)
        size = self.start.head.size
        state = replace(
            self.start,
            key=np.array([at, 1], np.uint32),
            point=Point.fresh(sampler.device.likelihood, sampler.shared, scales, local, size),
            working=sampler.with_data(working, observed),
        )
        end = sampler.step(after_warm_up(sampler, state))[0]
        scales = scales_in(self.draws[0], end.point.scales)
        return scales, end.point.local, end.working.parameter, end.working.latent

    def worst_z(self):
        with own_settings():
            after = stacked([self.step(at) for at in range(len(self.y))])
        assert (after[0].tau != self.draws[0].tau).mean() > 0.3, "too few moves to tell"
        return np.abs(mean_z(self.statistics(*after) - self.statistics(*self.draws))).max()


@pytest.mark.parametrize(
    ("family", "trials", "method"),
    [
        ("student_t", 1, "kernel"),
        ("binomial", 3, "auto"),
        ("binomial", 20, "auto"),
        ("poisson", 1, "auto"),
        ("negative_binomial", 1, "kernel"),
    ],
)
def test_a_step_is_invariant(family, trials, method, monkeypatch):
    monkeypatch.setattr(Binomial, "augmentation_cycles", 3)
    assert Joint(family, trials, method).worst_z() < MAX_Z


@pytest.mark.parametrize(("family", "trials"), [("binomial", 3), ("student_t", 1), ("poisson", 1)])
def test_a_step_under_a_coarse_surrogate_is_invariant(family, trials):
    assert Joint(family, trials, "kernel", replicates=500, is_coarse=True).worst_z() < MAX_Z


def test_it_is_not_without_the_exact_step(monkeypatch):
    monkeypatch.setattr("kit._engines.warmup.Warmup.is_led", True)
    assert Joint("student_t", 1, "kernel", replicates=500, is_coarse=True).worst_z() > MAX_Z


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
def test_no_sweep_uses_the_likelihood_of_earlier_working_data(family, monkeypatch):
    monkeypatch.setattr(config, "NUTS_ROWS", 5)  # since NUTS also forgets it
    sampler = sampler_of(family, 1, "kernel", warmup=30)
    state = sampler.start(np.random.default_rng(0))
    for _ in range(40):
        with own_settings():
            kept, forgotten = (
                sampler.step(each)[1] for each in (state, replace(state, known=Known()))
            )
        assert kept.proposed.chance == pytest.approx(forgotten.proposed.chance)
        state = sampler.advance(state, 1)[0]


def test_the_check_fails_without_the_correction(monkeypatch):
    monkeypatch.setattr(
        "kit._engines.working_data.log_weights", lambda _, __, each: np.zeros(len(each))
    )
    assert Joint("poisson", 1, "auto", replicates=200).worst_z() > MAX_Z


@pytest.mark.parametrize("follows", [True, False])
def test_the_scales_move_at_a_large_dispersion_only_if_the_gaussian_follows_it(
    follows, monkeypatch
):
    if not follows:
        monkeypatch.setattr(config, "CYCLE_OPERATIONS", 0)
    sampler = sampler_of("negative_binomial", 1, "auto", warmup=100)
    state, _ = sampler.advance(sampler.start(np.random.default_rng(0)), 100)
    monkeypatch.setattr(config, "PARAMETER_MOVES", 0)
    held = replace(state.working, parameter=6 * np.ones_like(state.working.parameter))
    _, trace = sampler.advance(replace(state, working=held), 300)
    share = np.mean(np.diff([draw.scales.tau for draw in trace.draws()][100:]) != 0)
    assert (share > 0.6) == follows


@cache
def fitted(family, method):
    X, y, arguments = example(family, 1)
    is_count = family in ("poisson", "negative_binomial")
    draws = 1_500 if is_count else 500  # so few counts give predictions long tails
    lengths = {"warmup": 300, "draws": 1_200} if method == "explicit" else {"draws": draws}
    options = {"prior": prior_of(family), "chains": 2, "n_jobs": 1, "progress": False}
    return kit.fit(X, y, method=method, **arguments, **lengths, **options)


routes = pytest.mark.parametrize(
    ("family", "method"),
    [
        ("student_t", "kernel"),
        ("binomial", "kernel"),
        ("poisson", "kernel"),
        ("negative_binomial", "auto"),
    ],
)
NEW = {"X": data()[0][:2] / 2, "offset": [0.3, -0.2]}


@routes
def test_effects_and_predictions_agree_with_the_explicit_model(family, method):
    fits = fitted(family, method), fitted(family, "explicit")
    assert fits[0].diagnostics.exact
    assert (
        worst_z(*(draws_of(f, NAMES + PAIRS, NEW["X"], offset=NEW["offset"]) for f in fits)) < MAX_Z
    )


@routes
def test_the_table_of_predictions_matches_the_explicit_models_draws(family, method):
    table, explicit = fitted(family, method).predict(**NEW, level=0.8), fitted(family, "explicit")
    means, new = (
        explicit.sample_predictions(**NEW, observed=observed).values.reshape(-1, 2)
        for observed in (False, True)
    )
    error = (
        MAX_Z * sum(1 / f.diagnostics.min_ess for f in (explicit, fitted(family, method))) ** 0.5
    )
    assert_allclose((table["mean"] - means.mean(0)) / means.std(0), 0, atol=error)
    assert_allclose(table["sd"] / means.std(0), 1, atol=error)
    for draws, prefix in ((means, ""), (new, "obs_")):
        for bound, tail in (
            (table[f"{prefix}lower"].values, 0.1),
            (table[f"{prefix}upper"].values, 0.9),
        ):
            assert ((draws < bound).mean(0) < tail + 0.3 * error).all()
            assert ((draws <= bound).mean(0) > tail - 0.3 * error).all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@routes
def test_leave_one_out_matches_reweighting_the_explicit_models_draws(family, method):
    X, y, _ = example(family, 1)
    fit, explicit = fitted(family, method), fitted(family, "explicit")
    eta = explicit.sample_predictions(X, offset=OFFSET, scale="link").values.reshape(-1, N)
    posterior, named = (
        explicit.to_datatree([]).posterior,
        {"nu": "parameter", "dispersion": "parameter"},
    )
    own = {
        named.get(name, name): posterior[name].values.reshape(-1, 1)
        for name in ("sigma", *named)
        if name in posterior
    }
    weights = np.exp(-distribution(family, eta, **own).log_density(y))
    means = eta if family == "student_t" else distribution(family, eta, **own).frozen.mean()
    spread = weights.std(0) / weights.mean(0)
    loo = fit.loo()
    # Elsewhere plain reweighting is no oracle, or the fit warns of its own weights.
    tame = (spread < 1) & (loo.pareto_k.values <= loo.good_k)
    error = MAX_Z * sum(1 / f.diagnostics.min_ess for f in (explicit, fit)) ** 0.5
    assert tame.sum() > N / 3
    difference = loo.elpd_i.values + np.log(weights.mean(0))
    assert_allclose((difference / spread)[tame], 0, atol=error)
    expected = np.average(means, 0, weights)
    # The error of a weighted mean, by the delta method. After a zero count, large weights go with
    # large means, so the two spreads alone would understate it.
    sd = np.std(weights / weights.mean(0) * (means - expected), 0)
    if family == "negative_binomial":  # its tail is so long that either sample may lack a rare draw
        own = LeftOut.of(fit._stream)
        ratios = np.exp(-own.log_density.reshape(N, -1).T)
        errors = ratios / ratios.mean(0) * (own.mean.reshape(N, -1).T - expected)
        sd = np.maximum(sd, errors.std(0))
    assert_allclose(((fit.loo_predict() - expected) / sd)[tame], 0, atol=error)


@routes
def test_a_loaded_fit_has_the_same_results_and_goes_on_alike(family, method, tmp_path):
    fit = fitted(family, method)
    fit.save(tmp_path / "fit.nc")
    loaded = kit.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(**NEW), fit.predict(**NEW), check_exact=True)
    one, other = (
        build_sampler(each._record.settings, each._stream.model) for each in (fit, loaded)
    )
    resumed = loaded._record.run.states[0].resumed(other)
    assert_same_chain(one.advance(fit._record.run.states[0], 3), other.advance(resumed, 3))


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
    [("poisson", 1e4, 0), ("poisson", 0.05, 0), ("poisson", 3, 0), ("poisson", 1e4, 0.1)],
)
def test_extreme_counts_select_only_what_is_real(family, mean, effect):
    rng, X = np.random.default_rng(0), data()[0]
    y = rng.poisson(mean * np.exp(effect * X[:, 3])) + (np.arange(N) == 0)
    fit = kit.fit(X, y, family=family, chains=2, warmup=60, draws=200, n_jobs=1, progress=False)
    assert list(fit.groups().query("selected")["feature_a"]) == ["x3"] * (effect > 0)
    assert fit.diagnostics.max_r_hat < 1.1


def test_a_separated_response_has_a_finite_effect_and_converges():
    X = data()[0]
    fit = kit.fit(X, X[:, 3] < 0, family="binomial", chains=2, n_jobs=1, progress=False)
    effect = fit.main_effects(["x3"]).iloc[0]
    assert fit.diagnostics.converged and effect["selected"]
    assert -50 < effect["lower"] < effect["upper"] < 0
