"""The chains for grades, times and censored values: the joint-distribution test under both sparse
priors, and agreement with the explicit model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kit
from kit._data.design import prepare
from kit._engines.horseshoe import config
from kit._model.families.ordinal import Ordinal
from kit._model.problem import GaussianData
from tests import ordered
from tests.oracles import MAX_Z, sampler_for
from tests.ordered import ORACLES
from tests.sampling import test_family_chains, test_inclusion
from tests.sampling.test_methods import NAMES, PAIRS, N, data, worst_z

pytestmark = [pytest.mark.long_run, pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")]
OFFSET = np.linspace(-0.3, 0.3, N)
every_outcome = pytest.mark.parametrize("name", ORACLES)


def prior_of(name):
    return kit.Horseshoe() if name == "censored" else kit.RegularizedHorseshoe(slab_scale=0.5)


def example(name):
    X, signal = data(noise=0.0)
    y, arguments = ordered.example(name, np.random.default_rng(0), OFFSET + 0.6 * signal)
    return X, y, arguments | {"offset": OFFSET}


class OfOracle:
    """What both joint-distribution tests need to know of these outcomes."""

    def parameters(self, count):
        return self.oracle.parameters(self.rng, count)

    def is_tame(self, y):
        return (self.oracle.is_extreme(y).mean(-1) < 0.6) & (np.ptp(y, axis=-1) > 0)

    def outcome_with(self, y):
        return replace(self.sampler.outcome, values=y, censored=self.oracle.sides(y))

    def rough_data(self, y):
        outcome = self.outcome_with(y)
        response, precision = outcome.working_data(outcome.distribution(), np.zeros(len(y)))
        return GaussianData(response, 0.7 * precision + 0.05)


class UnderHorseshoe(OfOracle, test_family_chains.Joint):
    def sampler_and_prior(self, method):
        X, y, arguments = example(self.family)
        design, prior = prepare(X, y, **arguments), prior_of(self.family)
        sampler = sampler_for(design.problem, prior, method, 0, design.outcome)
        self.oracle = ORACLES[self.family](design.outcome)
        unbounded = replace(sampler.prior, tau_ceiling=np.inf)
        surrogate = replace(sampler.surrogate, prior=unbounded)
        return replace(sampler, prior=unbounded, surrogate=surrogate), prior

    def sample_y(self, scales, local, parameter, latent):
        given = self.eta(latent), parameter[:, None], scales.sigma[:, None]
        return self.oracle.sample(self.rng, *given)

    def log_likelihood(self, scales, local, parameter, latent):
        given = self.eta(latent), parameter[:, None], scales.sigma[:, None]
        return self.oracle.log_density(self.y, *given).sum(1)


class UnderSpikeAndSlab(OfOracle, test_inclusion.Joint):
    def first_y(self):
        return ordered.example(self.family, self.rng, np.zeros(test_inclusion.N))

    @property
    def oracle(self):
        return ORACLES[self.family](self.sampler.outcome)

    def sample_y(self, scales, parameter, latent):
        return self.oracle.sample(self.rng, self.eta(latent), parameter, scales.sigma)

    def misfit(self, y, scales, parameter, latent):
        return self.oracle.log_density(y, self.eta(latent), parameter, scales.sigma).sum()


@pytest.mark.parametrize(
    ("name", "method"), [("ordinal", "auto"), ("survival", "kernel"), ("censored", "kernel")]
)
def test_a_step_is_invariant(name, method, monkeypatch):
    monkeypatch.setattr(Ordinal, "augmentation_cycles", 2)
    assert UnderHorseshoe(name, 1, method, replicates=500).worst_z() < MAX_Z


@pytest.mark.parametrize(
    ("name", "options"), [("ordinal", {"random": True}), ("survival", {}), ("censored", {})]
)
def test_a_sweep_of_spike_and_slab_is_invariant(name, options, monkeypatch):
    monkeypatch.setattr(config, "PARAMETER_STEP_SIZES", (0.5, 1.2))  # so that Metropolis matters
    assert UnderSpikeAndSlab("plain", name, **options).worst_z() < MAX_Z


def test_so_is_one_on_the_route_for_the_grades_of_very_many_rows(monkeypatch):
    monkeypatch.setattr("kit._model.families.ordinal.MAX_AUGMENTED_ROWS", 0)
    assert UnderSpikeAndSlab("plain", "ordinal").worst_z(300) < MAX_Z
    assert UnderHorseshoe("ordinal", 1, "auto", replicates=300).worst_z() < MAX_Z


def test_the_check_fails_if_the_cut_points_are_left_behind(monkeypatch):
    monkeypatch.setattr(
        "kit._engines.working_data.stretched", lambda _, at, by: replace(at, latent=by * at.latent)
    )
    assert UnderSpikeAndSlab("plain", "ordinal").worst_z() > MAX_Z


@cache
def fitted(name, method):
    X, y, arguments = example(name)
    draws = 1_200 if name == "survival" else 600  # its correction rejects every other sweep
    lengths = {"warmup": 300, "draws": 1_000} if method == "explicit" else {"draws": draws}
    options = {"prior": prior_of(name), "chains": 2, "n_jobs": 1, "progress": False}
    return kit.fit(X, y, method=method, **arguments, **lengths, **options)


def both(name):
    return fitted(name, "kernel"), fitted(name, "explicit")


def error_of(fits):
    """The tolerance of a difference of means, in posterior sds."""
    return MAX_Z * sum(1 / each.diagnostics.min_ess for each in fits) ** 0.5


def explicit_draws(name, X, offset):
    """η with its intercept, the parameter and σ, with one axis for the draws."""
    fit = fitted(name, "explicit")
    traces, design, rows = (
        fit._stream.traces,
        fit._record.design,
        fit._encoding.rows(X, offset=offset),
    )
    terms = rows.rows.columns(design.problem.all_terms())
    eta = np.vstack([each.coefficients for each in traces]) @ terms
    eta = eta * fit._encoding.response_spread + fit._encoding.response_center + offset
    sigma = fit._stream.scales().sigma.reshape(-1, 1) * fit._encoding.response_spread
    parameter = None if name == "censored" else np.vstack([t.parameter for t in traces])[:, None]
    return eta, parameter, sigma, ORACLES[name](design.outcome)


NEW = {"X": data()[0][:2] / 2, "offset": np.array([0.3, -0.2])}


@every_outcome
def test_effects_and_parameters_agree_with_the_explicit_model(name):
    def draws(fit):
        posterior = fit.to_datatree([]).posterior
        own = [key for key in posterior if key.startswith(("cut", "baseline"))]
        assert bool(own) == (name != "censored")
        scales = [(np.array if key in own else np.log)(posterior[key]) for key in sorted(posterior)]
        values = fit.sample_effects(NAMES + PAIRS), fit.sample_predictions(**NEW, scale="link")
        return np.concatenate([scales, *(np.moveaxis(each.values, 2, 0) for each in values)])

    assert fitted(name, "kernel").diagnostics.exact
    assert worst_z(*map(draws, both(name))) < MAX_Z


def assert_summarises(table, draws, error):
    """A table's mean and 80% interval."""
    assert_allclose((table["mean"] - draws.mean(0)) / draws.std(0), 0, atol=error)
    for bound, tail in (("lower", 0.1), ("upper", 0.9)):
        assert_allclose((draws < table[bound].to_numpy()).mean(0), tail, atol=0.3 * error)


def test_the_grades_probabilities_match_the_explicit_models_draws():
    table, error = fitted("ordinal", "kernel").predict(**NEW, level=0.8), error_of(both("ordinal"))
    eta, parameter, _, oracle = explicit_draws("ordinal", **NEW)
    chances = oracle.chances(eta, parameter)
    ours = table[["p_0", "p_1", "p_4", "p_9"]].to_numpy()
    assert_allclose((ours - chances.mean(0)) / chances.std(0), 0, atol=error)
    assert_summarises(table, chances @ oracle.values, error)
    assert_allclose(ours @ oracle.values, table["mean"])
    for row, (lower, upper) in zip(ours, table[["obs_lower", "obs_upper"]].values, strict=True):
        assert row[oracle.values < lower].sum() < 0.1 <= row[oracle.values <= lower].sum()
        assert row[oracle.values > upper].sum() <= 0.1 < row[oracle.values >= upper].sum()


def test_survival_and_the_relative_hazard_match_the_explicit_models_draws():
    fit, error = fitted("survival", "kernel"), error_of(both("survival"))
    eta, parameter, _, oracle = explicit_draws("survival", **NEW)
    at = [2, len(oracle.levels.values) - 2]
    later = np.exp(-np.exp(eta)[..., None] * oracle.hazards(parameter).cumsum(-1)[..., at])
    table = fit.predict_survival(**NEW, times=oracle.levels.values[at], level=0.8)
    assert list(table["row"]) == [0, 0, 1, 1]
    assert_summarises(table, later.reshape(-1, 4), error)
    at_centers = explicit_draws("survival", fit.centers.to_numpy()[None], np.zeros(1))[0]
    assert_summarises(fit.predict(**NEW, level=0.8), np.exp(eta - at_centers), error)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@every_outcome
def test_leave_one_out_matches_reweighting_the_explicit_models_draws(name):
    X, y, _ = example(name)
    eta, parameter, sigma, oracle = explicit_draws(name, X, OFFSET)
    weights = np.exp(-oracle.log_density(y, eta, parameter, sigma))
    spread, loo = weights.std(0) / weights.mean(0), fitted(name, "kernel").loo()
    tame = (spread < 1) & (loo.pareto_k.values <= loo.good_k)  # or reweighting is no oracle
    assert tame.sum() > N / 3
    difference = loo.elpd_i.values + np.log(weights.mean(0))
    assert_allclose((difference / spread)[tame], 0, atol=error_of(both(name)))
