"""Chains with curves, a summed factor and random terms: the joint-distribution test for each
family, and agreement with the explicit model and with statsmodels."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kit
from kit._engines.choice import build_sampler
from kit._model.families.discrete import Binomial
from kit._model.problem import GaussianData
from kit._model.scales import random_names
from kit._setup import Model
from kit._util.jax_settings import own_settings
from tests.mixed import SCALE, Study, explicit_terms, model_in, with_response
from tests.oracles import MAX_Z, OraclePrior, distribution, mean_z
from tests.sampling import joint, reference
from tests.sampling.test_family_chains import PARAMETER_PRIORS
from tests.sampling.test_invariance import coarse, each_of, scales_in, stacked, take
from tests.sampling.test_methods import draws_of, run

pytestmark = [pytest.mark.long_run, pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")]

N, TRIALS, RANDOM = 24, 3, random_names(3)
STUDY = Study.of(np.random.default_rng(0), N, effects=("kinship", "id"))


class Joint:
    """As in `test_family_chains`. `sd_scale` is that of the prior which the truth is drawn from."""

    def __init__(self, family, space, replicates=400, sd_scale=1.0, is_coarse=False):
        self.family, self.rng, count = family, np.random.default_rng(0), 60 * replicates
        has_sigma = family in ("gaussian", "student_t")
        prior = kit.Horseshoe(expected=1) if has_sigma else kit.RegularizedHorseshoe(slab_scale=0.5)
        trials = {"trials": TRIALS} if family == "binomial" else {}
        design = STUDY.design(self.rng.integers(TRIALS + 1, size=N), family=family, **trials)
        settings, self.model = model_in(space, design, prior)
        self.sampler = sampler = build_sampler(settings, self.model)
        self.start = replace(sampler.start(self.rng), sweeps=2)  # NUTS is then due
        if is_coarse:
            self.start = replace(joint.retuned(self.start, coarse), sweeps=1)
        self.terms = terms = explicit_terms(design.problem)

        oracle = OraclePrior(prior, self.model.prior.information, 4)
        oracle.sigma = oracle.sigma if has_sigma else 1.0
        scales, local = oracle.sample(self.rng, count)
        sds = np.abs(stats.t(3, scale=sd_scale).rvs((len(RANDOM), count), self.rng))
        scales, local = scales.updated(**dict(zip(RANDOM, sds, strict=True))), local[:, SCALE]
        order = terms.terms.locate(design.problem.all_terms())
        loadings = [each.dense_loadings() for each in design.problem.rows.random]
        of_terms = terms.prior_sd(scales, local)[:, order]
        of_random = np.repeat(sds.T, list(map(len, loadings)), axis=1)
        coefficients = self.rng.normal(0, np.hstack([of_terms, of_random]))
        latent = coefficients @ np.vstack([terms.matrix.T[order], *loadings])
        kept = 1 if space == "kernel" else None
        parameter = self.rng.gamma(*PARAMETER_PRIORS.get(family, (1, 1)), count)
        draws = scales, local, parameter, np.hstack([latent, coefficients[:, :kept]])
        y = self.distribution(*draws).frozen.rvs(random_state=self.rng).astype(float)
        # Choosing by y alone keeps the draws exact.
        at_bounds = (y == 0) | ((y == TRIALS) & (family == "binomial"))
        tame = np.flatnonzero((at_bounds.mean(1) < 0.6) & (np.abs(y).max(1) < 50))[:replicates]
        assert len(tame) == replicates
        self.draws, self.y = take((draws, y), tame)

    def distribution(self, scales, local, parameter, latent):
        eta = latent[:, :N]
        if self.family not in ("gaussian", "student_t"):
            eta = (self.model.outcome.shift + eta).clip(-30, 20)  # beyond, y is never tame
        return distribution(self.family, eta, TRIALS, parameter[:, None], scales.sigma[:, None])

    def statistics(self, scales, local, parameter, latent):
        values = [scales[name] for name in ("sigma", "tau1", "rho", "slab", *RANDOM)]
        logs = np.log(np.column_stack([*values, parameter, local[:, [0, 1, 6, 9]]]))
        fit = self.distribution(scales, local, parameter, latent).log_density(self.y).sum(1)
        # How the scales match the latent values, or for a Gaussian the response.
        seen, misfits = self.y if self.family == "gaussian" else latent[:, :N], []
        for own, each, vector in zip(each_of(scales), local, seen, strict=True):
            root = self.terms.matrix * self.terms.prior_sd(own, each)
            matrix = root @ root.T + STUDY.covariance(own, STUDY.X, STUDY.X)
            matrix += np.eye(N) * (own.sigma**2 if self.family == "gaussian" else 0.01)
            misfits.append(np.log1p(vector @ np.linalg.solve(matrix, vector)))
        return np.column_stack([logs, logs**2, misfits, *[fit] * (self.family != "gaussian")])

    def rough_data(self, y):
        """Any function of y will do, but few moves pass if a zero is taken as precise."""
        precision = 1 / (1 / (y + 0.2) + 0.5 * (self.family == "negative_binomial"))
        response = np.where(y > 0, np.log(y + 0.2), -2.5) - self.model.outcome.shift
        return GaussianData(response, precision)

    def step(self, at):
        (scales, local, *rest), y = take((self.draws, self.y), at)
        scales, sampler, start = (
            scales_in(self.start.position.scales, scales),
            self.sampler,
            self.start,
        )
        if self.family == "gaussian":
            problem = with_response(sampler.problem, y)
            likelihood = Model.build(self.model.setup, problem).likelihood
            state = replace(
                start.state,
                point=sampler.engine.point_at(scales, local, start.state.head.size),
                observed=problem.observed,
                statistics=getattr(likelihood, "statistics", None),
            )
            end = sampler.step(replace(start, key=np.array([at, 1]), state=state))[0].position
            return scales_in(self.draws[0], end.scales), end.local, *rest
        sampler = joint.with_outcome(sampler, replace(self.model.outcome, values=y))
        draw = scales, local, *rest
        scales, *rest = joint.horseshoe_sweep(self.rng, sampler, start, *draw, self.rough_data)
        return scales_in(self.draws[0], scales), *rest

    def worst_z(self):
        with own_settings():
            after = stacked([self.step(at) for at in range(len(self.y))])
        moved = after[0]["random_1"] != self.draws[0]["random_1"]
        assert moved.mean() > 0.25, "too few moves to tell"
        return np.abs(mean_z(self.statistics(*after) - self.statistics(*self.draws))).max()


@pytest.mark.parametrize(
    ("family", "space"),
    [
        ("student_t", "weight"),
        ("binomial", "kernel"),
        ("binomial", "weight"),
        ("negative_binomial", "kernel"),
        ("negative_binomial", "weight"),
    ],
)
def test_a_step_is_invariant(family, space, monkeypatch):
    monkeypatch.setattr(Binomial, "augmentation_cycles", 2)
    assert Joint(family, space).worst_z() < MAX_Z


@pytest.mark.parametrize(
    ("family", "space"), [("gaussian", "weight"), ("gaussian", "kernel"), ("student_t", "kernel")]
)
def test_a_step_under_a_coarse_surrogate_is_invariant(family, space):
    assert Joint(family, space, replicates=800, is_coarse=True).worst_z() < MAX_Z


def test_the_check_fails_if_the_truth_has_another_prior():
    assert Joint("gaussian", "weight", replicates=800, sd_scale=0.2).worst_z() > MAX_Z


CASES = ["mixed", "clustered"]


def clustered_fit(method, draws=300):
    rng, level = np.random.default_rng(0), np.arange(240) // 4
    X = pd.DataFrame(rng.normal(size=(240, 12))).add_prefix("x")
    X = X.assign(of_cluster=rng.normal(size=60)[level], g=rng.choice(list("uvw"), 240), id=level)
    y = 2 * np.sin(X["x0"]) + X["x1"] * (X["g"] == "u") + X["of_cluster"]
    y += rng.normal(size=60)[level] + 0.5 * rng.normal(size=240)
    return run(X, y, method, curves=["x0"], contrasts="sum", random="id", draws=draws)


def summary_of_clustered(fit):
    selected = set(fit.findings().query("selected")["features"])
    assert selected == {("x0",), ("x1",), ("of_cluster",), ("x1", "g")}
    scales = fit.hyperparameters().loc[["sigma", "sd: id"]]
    table = pd.concat([fit.main_effects(["x0", "x1", "of_cluster"]), scales])
    return {"mean": table["mean"], "sd": table["sd"], "ess": scales["ess"].min()}


def fit_of(case, method, **lengths):
    if case == "clustered":  # the reference for "active" is the kernel, which is exact
        return clustered_fit("kernel", draws=600)
    X, rng = STUDY.X, np.random.default_rng(1)
    y = 0.5 * np.sin(X["a"]) + 0.1 * X["b"] + 0.5 * np.sin(X["id"]) + rng.normal(size=N)
    return run(X, y, method, prior=kit.Horseshoe(expected=1), **STUDY.options, **lengths)


def compared(fit):
    return draws_of(fit, ["a", "g", ("g", "b")], STUDY.X[:2].assign(id=[0, 7], animal=[5, 0]))


def levels_of(fit):
    """With so few levels the tails are heavy, and one draw can move an sd, but not a width."""
    table = pd.concat([fit.random_effects(by) for by in ("id", "animal")])
    return table.assign(width=table["upper"] - table["lower"])


def reference_of(case, fit):
    if case == "clustered":
        return summary_of_clustered(fit)
    levels = {f"levels {each}": levels_of(fit)[each] for each in ("mean", "sd", "width")}
    return reference.moments(compared(fit)) | levels


def test_effects_scales_and_predictions_agree_with_the_explicit_model():
    fit, expected = fit_of("mixed", "kernel"), reference.stored("mixed")
    assert reference.worst_z(compared(fit), expected) < MAX_Z
    levels, error = levels_of(fit), reference.tolerance(fit, expected)
    reference.assert_mean(levels["mean"], expected, "levels", error)
    assert_allclose(levels["width"] / expected["levels width"], 1, atol=error)


@cache
def visits():
    rng, level = np.random.default_rng(0), np.repeat(np.arange(150), 6)
    table = pd.DataFrame({"id": level, "t": rng.normal(5, 2, 900), "noise": rng.normal(size=900)})
    intercept, slope = rng.normal(0, [[3], [1]], (2, 150))[:, level]
    table["t"] -= table["t"].mean()
    return table.assign(y=10 + intercept + (2 + slope) * table["t"] + 2 * rng.normal(size=900))


def test_without_features_that_matter_the_random_effects_are_those_of_statsmodels():
    from statsmodels.regression.mixed_linear_model import MixedLM

    table, random = visits(), kit.Random("id", slopes=["t"])
    options = {"chains": 2, "warmup": 80, "draws": 300, "n_jobs": 1, "progress": False}
    fit = kit.fit(table, "y", covariates="t", random=random, **options)
    slope = {"t": "0 + t"}
    peer = MixedLM.from_formula("y ~ t", table, "1", slope, groups="id").fit()

    scales = fit.hyperparameters().loc[["sigma", "sd: id", "sd: t | id"]]
    expected = np.sqrt([peer.scale, peer.cov_re.iloc[0, 0], peer.vcomp[0]])
    # A posterior mean lies above the mode that REML finds, by about 5/4 of sd / levels.
    allowed = MAX_Z * scales["sd"] / scales["ess"] ** 0.5 + 1.25 * expected / 150
    assert (np.abs(scales["mean"] - expected) < allowed).all()
    error = MAX_Z / fit.diagnostics.min_ess**0.5
    t = fit.covariate_effects().iloc[0]
    assert t["mean"] == pytest.approx(peer.fe_params["t"], abs=error * t["sd"])
    assert t["sd"] == pytest.approx(peer.bse_fe["t"], rel=error / 2)
    own = fit.random_effects("id")
    predicted = np.array([each.to_numpy() for each in peer.random_effects.values()]).T.ravel()
    assert_allclose((own["mean"] - predicted) / own["sd"], 0, atol=error)
    assert not fit.findings()["selected"].any()


def test_active_takes_curves_summed_factors_and_clusters_and_is_close_to_exact():
    fit, exact = clustered_fit("active"), reference.stored("clustered")
    rough = summary_of_clustered(fit)
    error = MAX_Z * (1 / rough["ess"] + 1 / exact["ess"]) ** 0.5
    assert_allclose((rough["mean"] - exact["mean"]) / exact["sd"], 0, atol=0.1 + error)
    assert_allclose(rough["sd"] / exact["sd"], 1, atol=error)
