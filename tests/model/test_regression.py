"""The regression, Newton's method and the search for neighbours, against plain formulas."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from kit._data import columns
from kit._data.prepare import prepare
from kit._model.families import FAMILIES
from kit._model.families.base import Outcome
from kit._model.random_effects import Clusters
from kit._search import neighbours
from kit._search.neighbours import StandIns, nearest_columns, weighted_neighbours
from kit._search.scores import Scorer
from kit._solvers.glm import find_mode
from kit._solvers.regression import Regression
from kit._solvers.whitening import Whitening
from kit._util import arrays
from tests.data.test_imputation import linked
from tests.oracles import MAX_Z, Explicit, distribution, mean_z, rows_of


@pytest.mark.parametrize("k", [3, 9])  # each side is the shorter once
def test_a_regression_has_the_posterior_of_the_normal_equations(k):
    rng, m = np.random.default_rng(0), 6
    columns, responses, variances = rng.normal(size=(k, m)), rng.normal(size=(2, m)), rng.random(k)
    found = Regression(columns, responses[0], variances)
    covariance = np.linalg.inv(columns @ columns.T + np.diag(1 / variances))
    means = responses @ columns.T @ covariance
    assert_allclose([found.mean, *found.fit(responses)], means[[0, 0, 1]])
    assert_allclose(found.root.T @ found.root, covariance)
    marginal = multivariate_normal(cov=columns.T * variances @ columns + np.eye(m))
    assert_allclose(found.log_density, marginal.logpdf(responses[0]) + m / 2 * np.log(2 * np.pi))
    errors = np.array([found.draw(rng, 2.0) for _ in range(1_000)]) - means[0]
    assert np.abs(mean_z(np.hstack([errors, errors**2 - 4 * covariance.diagonal()]))).max() < MAX_Z


@pytest.mark.parametrize("levels", [0, 5])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_newtons_method_reaches_the_penalised_mode(family, levels):
    rng, n, sd = np.random.default_rng(0), 60, 0.7
    columns, shift, penalty = rng.normal(size=(3, n)), rng.normal(size=n), np.array([0.1, 1, 3])
    y = 1.0 * distribution(family, shift + 2 * columns[0]).frozen.rvs(random_state=rng)
    outcome = Outcome(
        family=FAMILIES[family], values=y, trials=np.ones(n), shift=shift, parameter=1.0
    )
    level, random = np.arange(n) % 5, None
    if levels:
        clusters = Clusters(level=level, weight=np.ones(n), size=levels, grouping=0)
        rows = replace(rows_of(columns), random=(clusters,))
        random = Whitening.of(rows, np.ones(n), np.array([sd]))
    every = np.vstack([columns, sd * (level == np.arange(levels)[:, None])])
    precisions = np.append(penalty, np.ones(levels))

    def loss(at):
        fit = distribution(family, shift + at @ every).log_density(y).sum()
        return precisions @ at**2 / 2 - fit

    best = minimize(loss, np.zeros(len(every)), method="BFGS", jac="3-point").x
    mode = find_mode(outcome, outcome.distribution(), columns, penalty, np.zeros(3), 1e-9, random)
    assert_allclose(mode.latent, best @ every, atol=1e-4)
    information = distribution(family, shift + mode.latent).frozen.var()
    laplace = np.linalg.inv(every * information @ every.T + np.diag(precisions))
    assert_allclose(mode.root.T @ mode.root, laplace[:3, :3], rtol=1e-6)


def test_neighbours_are_those_of_the_whole_correlation_matrix(monkeypatch):
    monkeypatch.setattr(arrays, "ELEMENTS_PER_CHUNK", 200)
    model, hubs = Explicit.random(np.random.default_rng(0), "plain", 12, 40, weighted=True), [3, 37]
    x = model.rows.features[:]
    products, correlations = x * model.observed.precision @ x.T, np.corrcoef(x)
    cosines = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    found = weighted_neighbours(Scorer.build(model.problem), np.array(hubs), 0.4)
    stand_ins = StandIns(model.rows, np.arange(40), 0.4)
    for hub, near in zip(hubs, found, strict=True):
        assert_array_equal(near.columns, np.flatnonzero(np.abs(cosines[hub]) >= 0.4))
        assert_allclose(near.correlations, cosines[hub, near.columns])
        own = correlations[hub]
        near = stand_ins.of(hub)
        assert near.columns.tolist() == np.flatnonzero(np.abs(own) >= 0.4).tolist()
        assert_allclose(near.correlations, own[near.columns])
    nearest = np.argsort(-np.abs(correlations[hubs]))[:, :4]
    assert_array_equal(nearest_columns(model.rows.features, x[hubs], 4), nearest)


def test_neighbours_do_not_depend_on_which_were_sought_before_or_beside_them(monkeypatch):
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)  # so that they are screened in float32
    monkeypatch.setattr(neighbours, "MOST_NEIGHBOURS", 7)
    X = linked(301, 60).repeat(3, axis=1)  # with ties at the cut
    one, other = (Scorer.build(prepare(X, np.arange(301)).problem) for _ in range(2))
    together, sizes = weighted_neighbours(one, np.arange(180), 0.2), np.abs(np.corrcoef(X.T))
    for hub in (0, 91, 179, 91):
        (alone,) = weighted_neighbours(other, np.array([hub]), 0.2)
        assert_array_equal(alone, together[hub])
        assert_allclose(np.sort(np.abs(alone.correlations)), np.sort(sizes[hub])[-7:])


@pytest.mark.parametrize(("shares", "are_stand_ins"), [([4, 4, 2], False), ([10, 9, 1], True)])
def test_two_levels_are_stand_ins_only_if_nearly_opposite(shares, are_stand_ins):
    rows = rows_of(np.eye(3).repeat(shares, axis=1))
    assert (1 in StandIns(rows, np.arange(3), 0.5).of(0).columns) == are_stand_ins
