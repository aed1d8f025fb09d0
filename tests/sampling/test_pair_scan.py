import numpy as np
import pytest
from numpy.testing import assert_allclose

from kit._search import pair_scan
from kit._search.scores import Scorer
from tests.oracles import Explicit

N, D = 50, 23


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(pair_scan, "TILE_ROWS", 4)
    monkeypatch.setattr(pair_scan, "TILE_COLUMNS", 7)


def brute_force(model, scorer, residual):
    """The score of each pair that the model has."""
    unit = model.rows.features[:] / scorer.product_size[:, None]
    pairs = [(i, j) for i, j in model.layout.products() if i != j]
    return {(i, j): abs(unit[i] * unit[j] @ residual) for i, j in pairs}


def listed(scan):
    return list(map(tuple, scan.pairs.factors))


def test_each_feature_gets_its_best_later_partner_best_first():
    rng = np.random.default_rng(0)
    model, residual = Explicit.random(rng, "plain", N, D), rng.normal(size=N)
    scorer = Scorer.build(model.problem)
    score = brute_force(model, scorer, residual)
    best = [max(((i, j) for j in range(i + 1, D)), key=score.get) for i in range(D - 1)]
    scan = pair_scan.scan_pairs(scorer, residual, count=15)
    assert listed(scan) == sorted(best, key=score.get, reverse=True)[:15]
    assert scan.share == 1


@pytest.mark.parametrize("design", ["squares", "between", "factors", "study"])
def test_any_planted_pair_comes_first_and_only_terms_are_listed(design):
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, design, 2000, 11)
    signs = rng.choice([-1.0, 1.0], (11, 2000))
    model = model.with_features(signs)
    scorer = Scorer.build(model.problem)
    pairs = [(i, j) for i, j in model.layout.products() if i != j]
    for i, j in pairs:
        scan = pair_scan.scan_pairs(scorer, -signs[i] * signs[j], count=100)
        assert listed(scan)[0] == (i, j)
        assert set(listed(scan)) <= set(pairs)
        assert scan.share == 1


def test_no_pairs_are_found_in_a_model_without_them():
    model = Explicit.random(np.random.default_rng(0), "mains", N, D)
    scan = pair_scan.scan_pairs(Scorer.build(model.problem), model.observed.response, count=5)
    assert (scan.pairs.size, scan.share) == (0, 1)


@pytest.mark.parametrize("budget", [0.1, 0.5])
def test_over_budget_the_share_is_that_of_the_pairs_looked_at(monkeypatch, budget):
    rng, total = np.random.default_rng(0), D * (D - 1) // 2
    model = Explicit.random(rng, "plain", 2000, D)
    x = rng.normal(size=(D, 2000))
    model = model.with_features(x)
    scorer, residual = Scorer.build(model.problem), x[17] * x[20] + rng.normal(size=2000)
    monkeypatch.setattr(pair_scan, "SCAN_BUDGET", budget * 2000 * total)
    monkeypatch.setattr(pair_scan, "ROUNDS", 0)
    scan = pair_scan.scan_pairs(scorer, residual, count=D)

    # Each scanned feature lists one pair, and was tried with every other feature.
    unscanned = D - scan.pairs.size
    assert_allclose(scan.share, 1 - unscanned * (unscanned - 1) / 2 / total)
    assert budget <= scan.share < budget + D / total
    score = brute_force(model, scorer, residual)
    assert listed(scan)[0] == max(score, key=score.get) == (17, 20)
