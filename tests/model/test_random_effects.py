"""Both solvers, with curves, a summed factor and random terms, against the model written out."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import kit
from kit._data.prepare import prepare
from kit._model.scales import Globals, random_names
from kit._model.structure import Blocks
from kit._model.trace import Draw
from kit._solvers.contrasts import Contrasts
from kit._solvers.dense_whitening import DenseWhitener
from kit._solvers.kernel_conditioner import KernelConditioner
from kit._solvers.weight_conditioner import WeightConditioner
from kit._solvers.whitening import Whitening
from kit._util.arrays import PADDING, padded
from kit._util.jax_settings import own_settings
from tests.mixed import SCALE, SOLVERS, Study, explicit_terms, model_in
from tests.oracles import MAX_Z, cache_of, mean_z, quick, slopes

EFFECTS = [("id",), ("kinship",), ("site", "id"), ("kinship", "site"), ("kinship", "site", "id")]
both_spaces = pytest.mark.parametrize("space", SOLVERS)


class Case:
    def __init__(self, space, seed=0, **shape):
        self.rng = rng = np.random.default_rng(seed)
        self.study = study = Study.of(rng, **shape)
        n = len(study.X)
        self.design = study.design(rng.normal(size=n), precision_weights=rng.uniform(0.3, 3, n))
        self.problem = self.design.problem
        self.terms, self.model = explicit_terms(self.problem), model_in(space, self.design)[1]
        names = ["sigma", "tau1", "rho", *random_names(len(self.problem.rows.random))]
        scales = Globals(values={name: np.exp(rng.uniform(-1.5, 0.5)) for name in names})
        self.draw = Draw(scales=scales, local=np.exp(rng.uniform(-2, 1, 4))[SCALE])
        self.conditioner = (
            KernelConditioner(self.problem)
            if space == "kernel"
            else WeightConditioner(self.problem, self.model.likelihood.statistics)
        )

    def covariance(self, scales, local):
        """Of the response."""
        root, X = self.terms.matrix * self.terms.prior_sd(scales, local), self.study.X
        noise = np.diag(scales.sigma**2 / self.problem.observed.precision)
        return root @ root.T + self.study.covariance(scales, X, X) + noise

    def log_density(self, scales, local):
        response, precision = self.problem.observed
        value = multivariate_normal.logpdf(response, cov=self.covariance(scales, local))
        is_kernel = self.model.setup.solver is SOLVERS["kernel"]
        constant = 0 if is_kernel else np.log(precision).sum() / 2
        return value + len(response) / 2 * np.log(2 * np.pi) - constant

    def posterior(self, cross, prior):
        gain = np.linalg.solve(self.covariance(self.draw.scales, self.draw.local), cross.T).T
        return gain @ self.problem.observed.response, prior - gain @ cross.T

    def at_rows(self, new):
        rows, (scales, local) = (
            self.design.new_rows(new).rows,
            (self.draw.scales, self.draw.local),
        )
        columns, variances = self.terms.design(rows), self.terms.prior_sd(scales, local) ** 2
        cross = columns * variances @ self.terms.matrix.T
        cross += self.study.covariance(scales, new, self.study.X)
        prior = columns * variances @ columns.T + self.study.covariance(scales, new, new)
        return self.conditioner.rows(rows), self.posterior(cross, prior)

    def new_rows(self):
        """Two of a new cluster, a relative without rows, and a new site."""
        new = self.study.X[:5].assign(a=[0.1, 1, 2, 3, 30], b=[1, -2, 3, 0, 5])
        return new.assign(id=[0, 7, 7, 10, 8], animal=[0, 1, 5, 5, 4], site=[*"pqpqr"])


@both_spaces
@settings(quick, max_examples=10)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(12, 45),
    levels=st.integers(3, 9),
    effects=st.sampled_from(EFFECTS),
)
def test_the_density_effects_and_predictions_match_the_written_model(
    space, seed, n, levels, effects
):
    case = Case(space, seed, n=n, levels=levels, effects=effects)
    scales, local, likelihood = case.draw.scales, case.draw.local, case.model.likelihood
    factor = likelihood.factor(cache_of(likelihood, local), scales)
    assert_allclose(factor.log_density, case.log_density(scales, local), rtol=1e-8)

    variances = case.terms.prior_sd(scales, local) ** 2
    expected = case.posterior((case.terms.matrix * variances).T, np.diag(variances))
    for found, wanted in zip(
        case.conditioner.terms(case.terms.terms).joint(case.draw), expected, strict=True
    ):
        assert_allclose(found, wanted, atol=1e-7)
    functional, (mean, covariance) = case.at_rows(case.study.X)
    assert_allclose(functional.joint(case.draw).covariance, covariance, atol=1e-7)
    functional, (mean, covariance) = case.at_rows(case.new_rows())
    assert_allclose(functional.moments(case.draw), [mean, covariance.diagonal()], 1e-6, 1e-7)
    assert_allclose(functional.joint(case.draw).covariance, covariance, 1e-6, 1e-7)


@both_spaces
def test_joint_draws_share_a_new_level_between_its_rows(space):
    case = Case(space)
    functional, (mean, covariance) = case.at_rows(case.new_rows())
    errors = np.array([functional.sample(case.draw, case.rng) for _ in range(1_500)]) - mean
    products = (errors[:, :, None] * errors[:, None] - covariance).reshape(len(errors), -1)
    assert np.abs(mean_z(np.hstack([errors, products]))).max() < MAX_Z


def test_the_solvers_agree_on_the_variance_of_each_part():
    draws = []
    for space in SOLVERS:
        case = Case(space)
        draws.append([case.conditioner.part_variances(case.draw, case.rng)[1:] for _ in range(800)])
    assert np.shape(draws)[2] == 7 and np.abs(mean_z(np.subtract(*draws))).max() < MAX_Z


@both_spaces
def test_the_gradient_matches_the_written_model(space):
    case = Case(space)
    scales, local, likelihood = case.draw.scales, case.draw.local, case.model.likelihood
    head, names = np.arange(len(local)), list(scales.values)
    with own_settings():
        found = jax.jit(lambda own, *rest: own.head_gradient(*rest))(
            likelihood, likelihood.empty(), np.zeros(likelihood.width), head, local, scales
        )

    def density(logs):
        values = dict(zip(names, np.exp(logs), strict=False))
        return case.log_density(Globals(values=values), np.exp(logs[len(names) :]))

    at = np.append([scales[name] for name in names], local)
    gradient = np.append([found.by_scales[name] for name in names], found.by_head)
    # The columns of a category share one scale, so the sampler uses only their sum.
    scale = np.append(np.arange(len(names)), len(names) + case.problem.structure.scales.start)
    assert_allclose(np.bincount(scale, gradient * at - slopes(density, np.log(at))), 0, atol=1e-6)


def test_a_level_is_measured_from_the_mean_of_the_levels():
    case = Case("weight")
    terms = case.terms.terms
    mean, covariance = case.conditioner.terms(terms).joint(case.draw)
    first, second = (np.where(np.isin(each, [6, 7, 8]), 6, each) for each in terms.factors.T)
    together = (first[:, None] == first) & (second[:, None] == second)
    has_level = (first == 6) | (second == 6)
    centring = np.eye(terms.size) - has_level[:, None] * together / 3
    centred = Contrasts(case.conditioner, case.design.encoding.variables)
    found = centred.terms(terms.take(slice(None, None, 2))).moments(case.draw)
    assert_allclose(found.mean, (centring @ mean)[::2], atol=1e-10)
    assert_allclose(found.variance, np.diag(centring @ covariance @ centring.T)[::2])


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_whitener_has_the_covariance_of_the_noise_and_the_random_terms(is_dense):
    case = Case("weight")
    problem, scales, X = case.problem, case.draw.scales, case.study.X
    precision, eye = case.rng.uniform(0.3, 3, len(X)), np.eye(len(X))
    first = (
        DenseWhitener.of(problem, has_background=False)
        if is_dense
        else Whitening.of(problem.rows, problem.observed.precision)
    )
    whitener = pickle.loads(pickle.dumps(first)).given(scales, precision)
    random = case.study.covariance(scales, X, X)
    covariance = random + np.diag(scales.sigma**2 / precision)
    white, root = whitener.apply(eye), whitener.prior_draws(np.eye(whitener.size))
    for inverse in (white @ white.T, whitener.solved(white)):
        assert_allclose(inverse, np.linalg.inv(covariance), atol=1e-9)
    assert_allclose(root.T @ root, random, atol=1e-9)
    constant = 0 if is_dense else np.log(precision).sum()
    assert_allclose(2 * whitener.log_volume, np.linalg.slogdet(covariance)[1] + constant)


def test_kinship_from_the_features_is_their_scaled_gram_matrix_without_the_curves():

    X = pd.DataFrame(np.random.default_rng(0).gamma(2, size=(20, 4)))
    design = prepare(X, np.arange(20.0), curves=True, random=kit.Kinship())
    (term,), z = design.problem.rows.random, ((X - X.mean()) / X.std(ddof=0)).to_numpy()
    (new,) = design.new_rows(X[:3]).rows.random
    assert_allclose(new.covariance(term, is_diagonal=False), z[:3] @ z.T / 4)


@quick
@given(widths=st.lists(st.integers(1, 6), min_size=1, max_size=8), seed=st.integers(0, 99))
def test_a_shared_scale_spreads_to_exactly_its_columns(widths, seed):
    labels, rng = np.repeat(range(len(widths)), widths), np.random.default_rng(seed)
    blocks = Blocks.of(labels)
    chosen = rng.permutation(np.flatnonzero(blocks.is_first))[: rng.integers(1, 9)]
    index = rng.permutation(padded(chosen, len(chosen) + 2, PADDING))
    columns, values = blocks.spread(index, index + 0.5)
    found = sorted(zip(columns[columns != PADDING], values[columns != PADDING], strict=True))
    assert found == [(at, own + 0.5) for at, own in enumerate(blocks.start) if own in chosen]
