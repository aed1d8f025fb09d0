"""The chains for grades, times and censored values: the joint-distribution test under both sparse
priors, and agreement with the explicit model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kit
from kit._data.prepare import prepare
from kit._engines import family_moves
from kit._engines.latent import matching
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import Survival
from kit._model.problem import GaussianData
from tests import ordered
from tests.oracles import MAX_Z, sampler_for
from tests.ordered import ORACLES
from tests.sampling import reference, test_family_chains, test_inclusion
from tests.sampling.reference import stored
from tests.sampling.test_methods import NAMES, PAIRS, N, data, run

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
        return replace(self.outcome, values=y, censored=self.oracle.sides(y))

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
        engine = sampler.engine.gaussian
        unbounded = replace(engine.prior, tau_ceiling=np.inf)
        parts = {
            name: replace(getattr(engine, name), prior=unbounded)
            for name in ("target", "surrogate")
        }
        route = replace(sampler.engine, gaussian=replace(engine, prior=unbounded, **parts))
        return replace(sampler, engine=route), prior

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
        return ORACLES[self.family](self.outcome)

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
    monkeypatch.setattr(
        family_moves, "PARAMETER_STEP_SIZES", (0.5, 1.2)
    )  # so that Metropolis matters
    assert UnderSpikeAndSlab("plain", name, **options).worst_z() < MAX_Z


def test_so_is_one_on_the_route_for_the_grades_of_very_many_rows(monkeypatch):
    monkeypatch.setattr("kit._model.families.ordinal.MAX_AUGMENTED_ROWS", 0)
    assert UnderSpikeAndSlab("plain", "ordinal").worst_z(300) < MAX_Z
    assert UnderHorseshoe("ordinal", 1, "auto", replicates=300).worst_z() < MAX_Z


def test_the_check_fails_if_the_cut_points_are_left_behind(monkeypatch):
    grown = (
        family_moves.grown
    )  # in the move's density, where the factor is an array, they still grow
    monkeypatch.setattr(
        family_moves, "grown", lambda of, cuts, by: grown(of, cuts, by) if np.ndim(by) else cuts
    )
    assert UnderSpikeAndSlab("plain", "ordinal").worst_z() > MAX_Z


CASES = list(ORACLES)
NEW = {"X": data()[0][:2] / 2, "offset": np.array([0.3, -0.2])}


def fit_of(name, method, **lengths):
    X, y, arguments = example(name)
    return run(X, y, method, prior=prior_of(name), **arguments, **lengths)


@cache
def fitted(name):
    draws = 1_000 if name == "survival" else 500  # its correction rejects every other sweep
    return fit_of(name, "kernel", draws=draws)


@cache
def prepared(name):
    X, y, arguments = example(name)
    return prepare(X, y, **arguments)


def compared(name, fit):
    posterior = fit.to_datatree([]).posterior
    own = [key for key in posterior if key.startswith(("cut", "baseline"))]
    assert bool(own) == (name != "censored")
    scales = [(np.array if key in own else np.log)(posterior[key]) for key in sorted(posterior)]
    values = fit.sample_effects(NAMES + PAIRS), fit.sample_predictions(**NEW, scale="link")
    return np.concatenate([scales, *(np.moveaxis(each.values, 2, 0) for each in values)])


def some_times():
    times = prepared("survival").outcome.levels.values
    return [2, len(times) - 2], times[[2, -2]]


def reference_of(name, fit):
    given, traces, (X, y, _) = prepared(name), fit._analysis.stream.traces, example(name)
    oracle, coefficients = ORACLES[name](given.outcome), np.vstack([t.coefficients for t in traces])
    sigma = np.hstack([each.scales.sigma for each in traces])[:, None] * given.y.spread
    parameter = None if name == "censored" else np.vstack([t.parameter for t in traces])[:, None]

    def eta(X, offset):
        """With its intercept."""
        columns = given.new_rows(X, offset=offset).rows.columns(given.problem.all_terms())
        return coefficients @ columns * given.y.spread + given.y.center + offset

    found = reference.moments(compared(name, fit))
    found |= reference.left_out(oracle.log_density(y, eta(X, OFFSET), parameter, sigma))
    if name == "ordinal":
        chances = oracle.chances(eta(**NEW), parameter)
        found |= {"chances mean": chances.mean(0), "chances sd": chances.std(0)}
        found |= reference.summary("grade", chances @ oracle.values)
    if name == "survival":
        hazards = oracle.hazards(parameter).cumsum(-1)[..., some_times()[0]]
        later = np.exp(-np.exp(eta(**NEW))[..., None] * hazards)
        found |= reference.summary("survival", later.reshape(-1, 4))
        found |= reference.summary("hazard", np.exp(eta(**NEW) - eta(X.mean(0)[None], np.zeros(1))))
    return found


@every_outcome
def test_effects_and_parameters_agree_with_the_explicit_model(name):
    assert fitted(name).diagnostics.exact
    assert reference.worst_z(compared(name, fitted(name)), stored(name)) < MAX_Z


def assert_summarises(table, name, quantity):
    """A table's mean and 80% interval."""
    error = reference.tolerance(fitted(name), stored(name))
    reference.assert_mean(table["mean"], stored(name), quantity, error)
    reference.assert_interval(table, stored(name)[quantity], error)


def test_the_grades_probabilities_match_the_explicit_models_draws():
    fit, expected = fitted("ordinal"), stored("ordinal")
    table, grades = fit.predict(**NEW, level=0.8), np.array([0, 1, 4, 9])
    ours = table[[f"p_{each}" for each in grades]].to_numpy()
    reference.assert_mean(ours, expected, "chances", reference.tolerance(fit, expected))
    assert_summarises(table, "ordinal", "grade")
    assert_allclose(ours @ grades, table["mean"])
    for row, (lower, upper) in zip(ours, table[["obs_lower", "obs_upper"]].values, strict=True):
        assert row[grades < lower].sum() < 0.1 <= row[grades <= lower].sum()
        assert row[grades > upper].sum() <= 0.1 < row[grades >= upper].sum()


def test_survival_and_the_relative_hazard_match_the_explicit_models_draws():
    table = fitted("survival").predict_survival(**NEW, times=some_times()[1], level=0.8)
    assert list(table["row"]) == [0, 0, 1, 1]
    assert_summarises(table, "survival", "survival")
    assert_summarises(fitted("survival").predict(**NEW, level=0.8), "survival", "hazard")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@every_outcome
def test_leave_one_out_matches_reweighting_the_explicit_models_draws(name):
    reference.assert_leave_one_out(fitted(name), stored(name))


@every_outcome
def test_the_explicit_model_has_the_outcomes_likelihood(name):
    outcome = prepared(name).outcome
    found, parameter = test_family_chains.explicit_likelihood(outcome, OFFSET, 0.7)
    oracle, y = ORACLES[name](outcome), outcome.values
    if name == "censored":  # its limits, as they are once y is standardised
        oracle.LOW, oracle.HIGH = (np.where(outcome.censored == at, y, np.nan) for at in (-1, 1))
    assert_allclose(found, oracle.log_density(y, OFFSET, parameter, 0.7), atol=1e-6)


def test_the_gaussian_promises_an_early_event_no_more_than_it_could_gain():
    """With the hazard h, an event's log likelihood is f − h·exp(f)."""
    hazard = np.append(np.geomspace(1e-6, 0.05, 10), np.ones(390))
    response, precision = matching(
        np.zeros(400), 1 - hazard, hazard, Survival.most_working_residual
    )
    assert np.allclose(precision * response, 1 - hazard)
    assert (precision * response**2 / 2 <= 1.1 * (hazard - 1 - np.log(hazard))).all()
