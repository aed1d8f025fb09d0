"""Effects and predictions given the scales, against regression on explicit features."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from kit._model.terms import Terms
from kit._model.trace import Draw, Recorder
from kit._solvers import kernel_conditioner, running_covariance
from kit._solvers.kernel_conditioner import KernelConditioner
from kit._solvers.weight_conditioner import SampledConditioner, WeightConditioner
from kit._solvers.weight_space import WeightSpace
from kit._util import place
from tests.oracles import (
    DESIGNS,
    MAX_Z,
    Explicit,
    Layout,
    mean_z,
    quick,
    random_rows,
    random_scales,
    rows_of,
    scales_of,
    values_of,
)

spaces = pytest.mark.parametrize("space", ["kernel", "weight"])
designs = pytest.mark.parametrize("design", DESIGNS)


@st.composite
def shapes(draw):
    n, d, covariates = (draw(st.integers(*span)) for span in [(3, 40), (1, 10), (0, 2)])
    return np.random.default_rng(draw(st.integers(0, 2**32))), n, d, covariates, draw(st.booleans())


def conditioner_of(space, model):
    problem = model.problem
    if space != "weight":
        return KernelConditioner(problem, small=2.0)
    return WeightConditioner(problem, WeightSpace.build(problem, problem.all_terms()).statistics)


def draw_of(scales, local):
    return Draw(scales=scales, local=local)


def assert_moments(found, matrix, mean, covariance, rtol=1e-8):
    """Of `matrix @ coefficients`. A mean's error is judged against its size and its sd."""
    variance = np.einsum("ap,pq,aq->a", matrix, covariance, matrix)
    size = np.abs(matrix @ mean) + np.sqrt(variance)
    assert_allclose((found.mean - matrix @ mean) / size, 0, atol=1e-8)
    assert_allclose(found.variance, variance, rtol=rtol)


@pytest.fixture
def in_float64(monkeypatch):
    monkeypatch.setattr(kernel_conditioner, "FAINT_INFORMATION", 0.0)


@spaces
@designs
@pytest.mark.usefixtures("in_float64")
@quick
@given(shape=shapes())
def test_effects_sums_and_predictions_match_along_a_chain(space, design, shape):
    rng, n, d, covariates, weighted = shape
    model = Explicit.random(rng, design, n, d, covariates, weighted)
    conditioner, size = conditioner_of(space, model), model.terms.size
    order, new = rng.permutation(size), random_rows(rng, 4, d, covariates)
    weights = rng.normal(size=(3, size)) * (rng.random((3, size)) < 0.4)
    weights[:, -1] = 1.0
    readers = [
        (conditioner.terms(model.terms.take(order)), np.eye(size)[order]),
        (conditioner.terms(model.terms, csr_array(weights)), weights),
        (conditioner.rows(new), model.design(new)),
    ]
    scales, local = random_scales(rng, d)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel_conditioner, "NEGLIGIBLE_INFORMATION", 0.0)
        patch.setattr(running_covariance, "FEATURES_PER_UPDATE", 3)
        for dominant in (None, 20, None):
            size_before, (scales, fresh) = scales.tau * local, random_scales(rng, d, dominant)
            is_kept = (rng.random(d) < 0.5) & (size_before < 3) & (scales.tau * local < 3)
            local = np.where(is_kept, local, fresh)
            draw = draw_of(scales, local)
            for reader, matrix in readers:
                assert_moments(reader.moments(draw), matrix, *model.posterior(scales, local))


@designs
@quick
@given(shape=shapes())
def test_the_shortcut_for_tiny_terms_costs_at_most_a_thousandth(design, shape):
    rng, n, d, covariates, weighted = shape
    model = Explicit.random(rng, design, n, d, covariates, weighted)
    conditioner, (scales, local) = conditioner_of("kernel", model), random_scales(rng, d)
    found = conditioner.terms(model.terms).moments(draw_of(scales, local))
    assert_moments(found, np.eye(model.terms.size), *model.posterior(scales, local), rtol=1e-3)


def test_float32_for_faint_terms_keeps_five_digits(monkeypatch):
    monkeypatch.setattr(kernel_conditioner, "NEGLIGIBLE_INFORMATION", 0.0)
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "plain", 40, 10, covariates=1, weighted=True)
    for sigma in (1.0, 0.1, 0.01):
        scales, local = scales_of(sigma, 0.1), np.exp(rng.uniform(-4, 2, 10))
        conditioner = conditioner_of("kernel", model)
        found = conditioner.terms(model.terms).moments(draw_of(scales, local))
        expected = model.posterior(scales, local)[1].diagonal()
        assert_allclose(found.variance, expected, rtol=1e-5)


def test_the_device_follows_a_chain(monkeypatch):
    monkeypatch.setattr(place, "MOST_HOST_ROWS", 0)
    monkeypatch.setattr("kit._model.covariance.outer_products.LEAST_TILED_ROWS", 0)
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "study", 27, 9, covariates=1, weighted=True)  # tiles then overlap
    conditioner, new = conditioner_of("kernel", model), random_rows(rng, 4, 9, 1)
    weights = rng.normal(size=(3, model.terms.size))
    readers = [
        (conditioner.terms(model.terms), np.eye(model.terms.size), 1e-3),
        (conditioner.terms(model.terms, csr_array(weights)), weights, 1e-8),
        (conditioner.rows(new), model.design(new), 1e-8),
        (conditioner.rows(model.rows), model.matrix, 1e-8),
    ]
    for dominant in (None, 20, None):
        scales, local = random_scales(rng, 9, dominant)
        draw = draw_of(scales, local)
        assert not isinstance(conditioner.solved(draw).triangle, np.ndarray)
        for reader, matrix, rtol in readers:
            found = reader.moments(draw)
            assert_moments(found, matrix, *model.posterior(scales, local), rtol)
            assert_allclose(reader.mean(draw), found.mean)


@pytest.mark.parametrize("most_host_rows", [0, 100])
def test_categories_that_share_a_scale_match_along_a_chain(most_host_rows, monkeypatch):
    """Two categories, of which one has a level that no row has, then curves and a number."""
    monkeypatch.setattr(place, "MOST_HOST_ROWS", most_host_rows)
    monkeypatch.setattr(running_covariance, "FEATURES_PER_UPDATE", 3)
    rng, n, block = np.random.default_rng(0), 27, np.repeat(range(4), [5, 3, 2, 1])
    indicators = np.vstack(
        [np.arange(k)[:, None] == rng.integers(m, size=n) for k, m in [(5, 4), (3, 3)]]
    )
    features = np.vstack([indicators - indicators.mean(1)[:, None], rng.normal(size=(3, n))])
    layout = Layout.of("plain", len(block))._replace(block=block, scale=block)
    model = Explicit(layout, rows_of(features), Explicit.random(rng, "plain", n, 1).observed)
    conditioner, local = conditioner_of("kernel", model), np.ones(4)
    reader, scales = conditioner.rows(model.rows), scales_of(0.5, 0.5)
    for changed, new in [([0, 2], 0.3), ([0], 30.0), ([1], 3.0), ([0, 3], 1.5), ([1, 2], 0.1)]:
        local[changed] = new
        found = reader.moments(draw_of(scales, local[block]))
        assert_moments(found, model.matrix, *model.posterior(scales, local[block]))
    roots = conditioner.solved(draw_of(scales, local[block])).prior.covariance.interactions.roots
    assert (np.asarray(roots.place) >= 0).sum() == 8


@pytest.mark.parametrize("most_host_rows", [0, 100])
def test_draws_at_rows_have_the_posterior_covariance(most_host_rows, monkeypatch):
    monkeypatch.setattr(place, "MOST_HOST_ROWS", most_host_rows)
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "plain", 15, 3, covariates=1, weighted=True)  # a singular prior
    conditioner, (scales, local) = conditioner_of("kernel", model), random_scales(rng, 3)
    draw = draw_of(scales, local)
    mean, covariance = model.posterior(scales, local)
    for rows in (model.rows, random_rows(rng, 3, 3, 1).take([0, 1, 2, 1])):
        reader, matrix = conditioner.rows(rows), model.design(rows)
        center = reader.sample(draw, UnitNoise(None))
        root = np.array([reader.sample(draw, UnitNoise(k)) for k in range(30)]) - center
        assert_allclose(center, matrix @ mean, atol=1e-8)
        assert_allclose(root.T @ root, matrix @ covariance @ matrix.T, atol=1e-8)


def test_a_huge_scale_leaves_no_trace_in_the_next_draw():
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "plain", 20, 8)
    conditioner, (scales, local) = conditioner_of("kernel", model), random_scales(rng, 8)
    reader = conditioner.rows(model.rows)
    huge = np.where(np.arange(8) < 2, 1e3 / scales.tau, local)
    reader.moments(draw_of(scales.updated(rho=1e-3), huge))
    found = reader.moments(draw_of(scales, local))
    assert_moments(found, model.matrix, *model.posterior(scales, local))


@spaces
@quick
@given(seed=st.integers(0, 2**32), n=st.integers(3, 30), d=st.integers(2, 8))
def test_probe_points_give_the_same_effects(space, seed, n, d):
    """Agrawal et al. read effects off a Gaussian process at e_i, −e_i, e_j and e_i + e_j."""
    rng = np.random.default_rng(seed)
    model, (scales, local) = Explicit.random(rng, "squares", n, d), random_scales(rng, d)
    sigma, tau, rho, square, _ = values_of(scales)
    s, (i, j), unit = tau * local, rng.permutation(d)[:2], np.eye(d)

    def kernel(one, other):
        linear, quadratic = (one * s**2) @ other.T, (one**2 * s**4) @ other.T**2
        pairs = rho**2 / 2 * (linear**2 - quadratic)
        return 100 + sigma**2 * (linear + pairs + square**2 * quadratic)

    x, probes = model.rows.features[:].T, np.array([unit[i], -unit[i], unit[j], -unit[j]])
    probes = np.vstack([probes, unit[i] + unit[j], np.zeros(d)])
    gain = np.linalg.solve(kernel(x, x) + sigma**2 * np.eye(n), kernel(x, probes)).T
    mean = gain @ model.observed.response
    covariance = kernel(probes, probes) - gain @ kernel(x, probes)
    contrasts = np.array([[0.5, -0.5, 0, 0, 0, 0], [-1, 0, -1, 0, 1, 1], [0.5, 0.5, 0, 0, 0, -1]])

    conditioner = conditioner_of(space, model)
    terms = Terms.join(Terms.mains([i]), Terms.products([i, i], [j, i]))
    reader = conditioner.terms(terms, csr_array(np.eye(3)))
    found = reader.moments(draw_of(scales, local))
    assert_allclose(found.mean, contrasts @ mean, rtol=1e-8, atol=1e-9)
    expected = (contrasts @ covariance @ contrasts.T).diagonal()
    assert_allclose(found.variance, expected, rtol=1e-8, atol=1e-11)


class UnitNoise:
    """In place of a generator: draw k is the mean plus column k of the covariance's root."""

    def __init__(self, which):
        self.which = which

    def standard_normal(self, size):
        return 1.0 * (np.arange(np.prod(size)) == self.which).reshape(size)


@spaces
@designs
def test_joint_draws_have_the_posterior_mean_and_covariance(space, design):
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, design, 15, 8, covariates=1, weighted=True)
    conditioner, (scales, local) = conditioner_of(space, model), random_scales(rng, 8)
    draw, size = draw_of(scales, local), model.terms.size
    mean, covariance = model.posterior(scales, local)
    repeats = [0, 1, 2, 1]  # make the covariance singular
    new, weights = random_rows(rng, 3, 8, 1).take(repeats), rng.normal(size=(3, size))[repeats]
    for reader, matrix in [
        (conditioner.terms(model.terms), np.eye(size)),
        (conditioner.terms(model.terms, csr_array(weights)), weights),
        (conditioner.rows(new), model.design(new)),
    ]:
        center = reader.sample(draw, UnitNoise(None))
        root = np.array([reader.sample(draw, UnitNoise(k)) for k in range(size)]) - center
        expected = matrix @ covariance @ matrix.T
        sd = np.sqrt(expected.diagonal())
        assert_allclose((center - matrix @ mean) / sd, 0, atol=1e-8)
        assert_allclose((root.T @ root - expected) / np.outer(sd, sd), 0, atol=1e-8)


def explicit_parts(model, coefficients):
    parts = [coefficients * (model.part == part) @ model.matrix.T for part in range(3)]
    return np.stack([part.var(-1) for part in [*parts, sum(parts)]], -1)


@pytest.mark.parametrize(
    ("space", "design"),
    [("kernel", "mains"), ("device", "mains")]
    + [(space, "study") for space in ("kernel", "many mains", "weight")],
)
def test_the_variance_of_each_part_has_the_posterior_distribution(space, design, monkeypatch):
    if space == "device":
        monkeypatch.setattr(place, "MOST_HOST_ROWS", 0)
    if space == "many mains":
        monkeypatch.setattr(kernel_conditioner, "MOST_DRAWN_MAINS_PER_ROW", 0)
    rng, draws = np.random.default_rng(0), 1500
    model = Explicit.random(rng, design, 12, 8, covariates=2, weighted=True)
    scales, local = random_scales(rng, 8)[0].updated(tau1=0.4, rho=1.0), rng.uniform(0.3, 2, 8)
    model = model.given(model.simulate(rng, scales, local))
    conditioner = conditioner_of(space, model)
    draw = draw_of(scales, local)
    found = np.array([conditioner.part_variances(draw, rng) for _ in range(draws)])
    coefficients = rng.multivariate_normal(*model.posterior(scales, local), draws)
    expected = explicit_parts(model, coefficients)
    center = expected.mean(0)
    differences = np.hstack([found - expected, np.abs(found - center) - np.abs(expected - center)])
    assert np.abs(mean_z(differences)).max() < MAX_Z


def test_sampled_coefficients_are_read_as_they_are():
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "study", 12, 8, covariates=1)
    values, recorder = rng.normal(size=model.terms.size), Recorder()
    stored = values[model.terms.locate(model.problem.all_terms())]
    recorder.add(draw := replace(draw_of(*random_scales(rng, 8)), coefficients=stored), False, 0)
    conditioner = SampledConditioner(model.problem, recorder.trace())
    new = rows_of(rng.normal(size=(8, 3)), rng.normal(size=(2, 3)))
    assert_allclose(conditioner.terms(model.terms).sample(draw, rng), values)
    assert_allclose(conditioner.rows(new).mean(draw), model.design(new) @ values)
    assert_allclose(conditioner.part_variances(draw, rng), explicit_parts(model, values))
