"""With too many terms to list, the tables must still hold all that brute force would select."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

import kit
from kit._posterior import shortlist
from kit._posterior.posterior import Posterior
from tests.posterior import cases
from tests.posterior.oracle import Oracle


def brute_force(fit, X, y):
    oracle = Oracle(fit, X, y)
    assert len(oracle.names) > shortlist.ALL_TERMS
    means, variances = oracle.every_term()[:, 1:]
    below = norm.cdf(0, means, np.sqrt(variances)).mean(1)
    return dict(zip(oracle.names[1:], np.minimum(below, 1 - below), strict=True))


def assert_nothing_is_missed(fit, lfsr, limit, least):
    tables = fit.main_effects(), fit.interactions(min_rows=200)
    found = set().union(*(cases.selected(at.assign(selected=at["lfsr"] <= limit)) for at in tables))
    sure, possible = ({t for t in lfsr if lfsr[t] <= limit * k} for k in (0.999, 1.001))
    assert len(sure) >= least and sure <= found <= possible


def test_horseshoe():
    fit = cases.wide()
    lfsr = brute_force(fit, *cases.wide_data())
    assert_nothing_is_missed(fit, lfsr, 0.005, least=4)
    assert_nothing_is_missed(fit, lfsr, 0.4, least=5)
    best = sorted((each for each in lfsr if isinstance(each, tuple)), key=lfsr.get)[:10]
    table = fit.interactions()
    assert set(best) <= set(zip(table["feature_a"], table["feature_b"], strict=True))


@pytest.fixture(scope="module")
def ridge():
    """Pairs without main effects, some with a feature in common, among 150 features."""
    X = cases.centred(600, 150)
    pairs = [(3, 140), (3, 77), (135, 149), (60, 61)]
    y = X[:, 9] + sum(X[:, a] * X[:, b] for a, b in pairs) + 0.3 * cases.noise(600)
    fit = cases.quick(X, y, prior=kit.Ridge(sigma=0.2, tau1=0.1), chains=1, warmup=15, draws=4)
    return fit, brute_force(fit, X, y)


def test_ridge(ridge):
    assert_nothing_is_missed(*ridge, limit=0.05, least=4)
    assert_nothing_is_missed(*ridge, limit=0.25, least=20)


def test_the_list_grows_when_more_is_selected_than_it_holds(ridge, monkeypatch):
    monkeypatch.setattr(shortlist, "BY_RESIDUAL", 1)
    fit, lfsr = ridge
    model, found = fit._analysis.stream.model, fit._analysis.record.setup.selection
    none = found.terms.take(slice(0))
    setup = model.setup._replace(selection=found._replace(terms=none, candidates=none))
    stream = replace(fit._analysis.stream, model=replace(model, setup=setup))
    assert_nothing_is_missed(kit.Fit(fit._analysis.record, Posterior(stream)), lfsr, 0.02, least=2)
