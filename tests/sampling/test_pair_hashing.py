from itertools import combinations

import numpy as np
import pytest
from scipy.stats import binom

import kit
from kit._data.prepare import prepare
from kit._search import pair_hashing, pair_scan
from kit._search.pair_hashing import hash_pairs
from kit._search.scores import Scorer


def scorer_of(X):
    return Scorer.build(prepare(X, np.arange(len(X)) * 1.0).problem)


def hashed(scorer, residual, rounds, n_jobs=1):
    return hash_pairs(scorer, residual, 64, rounds, lambda share: None, n_jobs)


def test_a_round_matches_exactly_the_pairs_whose_signs_follow_the_residuals(monkeypatch):
    monkeypatch.setattr(pair_hashing, "SPARE_BITS", 1)
    monkeypatch.setattr(pair_hashing, "MOST_MATCHES", 100)
    rng = np.random.default_rng(0)
    X, residual = rng.normal(size=(90, 120)), rng.normal(size=90)
    X[:, 1] = X[:, 0]
    search, signs = pair_hashing._Search(scorer_of(X), residual), np.sign(X - X.mean(0))
    for seed in range(5):
        chosen = np.random.default_rng(seed).choice(64, search.bits, replace=False)
        rows = np.argsort(-np.abs(residual))[chosen]
        agreement = (signs[rows].T * np.sign(residual[rows])) @ signs[rows]
        expected = [
            each for each in combinations(range(120), 2) if abs(agreement[each]) == len(rows)
        ]
        found = np.sort(search._matched(np.random.default_rng(seed)), axis=0)
        assert sorted(zip(*found.tolist(), strict=True)) == expected and len(expected) > 20


@pytest.mark.parametrize("genotypes", [False, True])
def test_pairs_of_the_stated_size_are_found_as_often_as_it_says(genotypes, monkeypatch):
    rng, tries = np.random.default_rng(0), 40
    shape = 200, 1_000
    X = (
        rng.binomial(2, rng.uniform(0.2, 0.5, 1_000), shape)
        if genotypes
        else rng.normal(size=shape)
    )
    scorer, noise = scorer_of(X), rng.normal(size=200)
    reach = hashed(scorer, noise, 64).reach

    monkeypatch.setattr(pair_hashing._Search, "reach", lambda *_: 1.0)  # which takes most time

    def found(share):
        pair = np.sort(rng.choice(1_000, 2, replace=False))
        product = scorer.problem.rows.features[pair].prod(0)
        residual = share**0.5 * (product - product.mean()) / product.std()
        residual += (1 - share) ** 0.5 * rng.normal(size=200)
        return (hashed(scorer, residual, 64).pairs.factors == pair).all(1).any()

    assert reach < 0.9
    assert sum(found(reach) for _ in range(tries)) >= binom.ppf(1e-4, tries, pair_hashing.POWER)
    assert sum(found(reach / 3) for _ in range(tries)) < 0.8 * tries


def test_the_result_does_not_depend_on_the_threads():
    rng = np.random.default_rng(0)
    scorer, residual = scorer_of(rng.normal(size=(100, 500))), rng.normal(size=100)
    one, two = (hashed(scorer, residual, 100, n_jobs) for n_jobs in (1, 2))
    assert np.array_equal(one.pairs.factors, two.pairs.factors) and one.reach == two.reach


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
@pytest.mark.parametrize("run", [{"prior": kit.SpikeAndSlab(), "draws": 30}, {"method": "map"}])
def test_past_the_budget_a_fit_finds_a_lone_pair_and_says_what_it_could_miss(monkeypatch, run):
    monkeypatch.setattr(pair_scan, "SCAN_BUDGET", 1e4)
    monkeypatch.setattr(pair_scan, "PARTIAL_BUDGET", 1e4)
    monkeypatch.setattr(pair_scan, "ROUNDS", 256)
    rng = np.random.default_rng(0)
    X = rng.choice([-1.0, 1.0], (200, 1_000))  # so no feature is more promising than another
    fit = kit.fit(
        X, X[:, 900] * X[:, 950] + rng.normal(size=200), chains=1, warmup=15, progress=False, **run
    )
    assert fit.findings().query("selected")["features"][0] == ("x900", "x950")
    assert any("of the residual variance" in each for each in fit.diagnostics.problems)
    assert any('pass search="all"' in each for each in fit.diagnostics.problems)
