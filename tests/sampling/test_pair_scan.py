import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kit
from kit._data.prepare import prepare
from kit._search import pair_scan, tiled_scan, tiles
from kit._search.forward_selection import forward_selection
from kit._search.scores import Scorer
from kit._search.tiles import Tiling
from tests.oracles import Explicit

N, D = 50, 23


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(Tiling, "of", lambda *_: Tiling(held=8, width=4, height=4, run=12))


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
    monkeypatch.setattr(pair_scan, "SCAN_BUDGET", 0)
    monkeypatch.setattr(pair_scan, "MOST_PARTIAL_SHARE", 1)
    monkeypatch.setattr(pair_scan, "PARTIAL_BUDGET", budget * 2000 * total)
    monkeypatch.setattr(pair_scan, "ROUNDS", 0)
    scan = pair_scan.scan_pairs(scorer, residual, count=D)

    # Each scanned feature lists one pair, and was tried with every other feature.
    unscanned = D - scan.pairs.size
    assert_allclose(scan.share, 1 - unscanned * (unscanned - 1) / 2 / total)
    assert budget <= scan.share < budget + D / total
    score = brute_force(model, scorer, residual)
    assert listed(scan)[0] == max(score, key=score.get) == (17, 20)


def test_products_within_a_category_do_not_count_as_pairs_looked_at(monkeypatch):
    monkeypatch.setattr(pair_scan, "ROUNDS", 0)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": pd.Categorical(np.arange(200) % 40), "x": rng.normal(size=200)})
    scorer = Scorer.build(prepare(X, y := rng.normal(size=200)).problem)
    scan = pair_scan.scan_pairs(scorer, y, 5, pair_scan.Search(extent="quick"))
    assert scan.share == 3 / 40 and scan.reach is not None


def test_a_list_of_pairs_takes_a_task_for_each_column_and_not_for_each_pair(monkeypatch):
    monkeypatch.setattr(Tiling, "of", lambda *_: Tiling(64, 64, 64, 64))
    rng, shares = np.random.default_rng(0), []
    X, pairs = rng.normal(size=(200, D)), np.argwhere(np.triu(rng.random((D, D)) < 0.5, 1))
    y = X[:, pairs[40]].prod(1)
    scorer = Scorer.build(prepare(X, y, pairs=[(f"x{i}", f"x{j}") for i, j in pairs]).problem)
    scan = pair_scan.scan_pairs(scorer, y, D, pair_scan.Search(shares.append))
    assert listed(scan)[0] == tuple(pairs[40]) and set(listed(scan)) <= set(map(tuple, pairs))
    assert scan.share == 1 and len(shares) <= D + 2


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_every_type_on_the_device_gives_the_exact_pairs(monkeypatch, dtype, n_jobs):
    monkeypatch.setattr(tiled_scan, "MOST_HOST_PRODUCTS", 0)
    monkeypatch.setattr(tiles, "_by_speed", lambda: [dtype])
    monkeypatch.setattr(Tiling, "of", lambda *_: Tiling(held=64, width=32, height=32, run=96))
    rng, d = np.random.default_rng(0), 300
    X = rng.binomial(2, rng.uniform(0.05, 0.5, d), (200, d)) + 0.05 * rng.normal(size=(200, d))
    X[:, 100:200] = X[:, :100] + 0.01 * rng.normal(size=(200, 100))  # so that there are near ties
    scorer, residual = Scorer.build(prepare(X, X.sum(1)).problem), rng.standard_t(3, 200)
    unit = scorer.problem.rows.features[:] / scorer.product_size[:, None]
    score = np.triu(np.abs(unit * residual @ unit.T), 1)
    first = np.argsort(-score.max(1))[:20]
    scan = pair_scan.scan_pairs(scorer, residual, 20, pair_scan.Search(n_jobs=n_jobs))
    assert listed(scan) == list(zip(first, score[first].argmax(1), strict=True))


def test_int8_does_not_round_the_controls_of_a_rare_outcome_away(monkeypatch):
    """Linked markers would then match the cases alone, and hide every real pair."""
    monkeypatch.setattr(tiled_scan, "MOST_HOST_PRODUCTS", 0)
    monkeypatch.setattr(tiles, "_by_speed", lambda: [np.int8])
    rng, n = np.random.default_rng(0), 20_000
    X = rng.binomial(2, 0.2, (n, 4)).repeat(2, axis=1)
    X = np.where(rng.random(X.shape) < 0.05, rng.permutation(X), X)
    is_case = rng.random(n) < 0.006 * np.exp(0.8 * (X[:, 0] - 0.4) * (X[:, 6] - 0.4))
    scorer = Scorer.build(prepare(X[:, :7], rng.normal(size=n)).problem)
    assert listed(pair_scan.scan_pairs(scorer, is_case - is_case.mean(), 1)) == [(0, 6)]


def test_columns_of_one_variable_do_not_hide_its_pair():
    rng = np.random.default_rng(0)
    model = Explicit.random(rng, "factors", 2000, 11)
    x, start = rng.choice([-1.0, 1.0], (11, 2000)), model.problem.structure.blocks.start
    i = next(at for at in range(10) if start[at] == start[at + 1] != start[10])
    scorer = Scorer.build(model.with_features(x).problem)
    assert listed(pair_scan.scan_pairs(scorer, x[i] * (3 * x[i + 1] + x[10]), 5))[0] == (i, 10)


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
@pytest.mark.parametrize("search, budget", [("all", 0), ("quick", 1e99)])
def test_the_option_overrules_the_budget(monkeypatch, search, budget):
    monkeypatch.setattr(pair_scan, "SCAN_BUDGET", budget)
    monkeypatch.setattr(pair_scan, "ROUNDS", 64)
    X = np.random.default_rng(0).normal(size=(N, D))
    brief = {"prior": kit.SpikeAndSlab(), "adapt": False, "chains": 1, "warmup": 5, "draws": 5}
    fit = kit.fit(X[:, 1:], X[:, 0], search=search, progress=False, **brief)
    is_partial = any("pairs without main effects" in each for each in fit.diagnostics.problems)
    assert is_partial == (search == "quick") and fit.options["search"] == search


def test_a_long_scan_is_made_once_and_its_list_is_scored_again(monkeypatch):
    """The weak pair is far down the list until the strong one is out of the residual."""
    monkeypatch.setattr(Tiling, "of", lambda *_: Tiling(512, 512, 512, 512))
    monkeypatch.setattr(pair_scan, "LONG_SCAN", 0)
    monkeypatch.setattr("kit._search.forward_selection.SHORTLIST", 2)
    rng, shares = np.random.default_rng(0), []
    X = rng.choice([-1.0, 1.0], (1000, 100))
    X[:, 2:8] = X[:, [0]] * rng.choice([-1, 1], (1000, 6), p=[0.1, 0.9])
    y = 2 * X[:, 0] * X[:, 50] + 0.5 * X[:, 20] * X[:, 70] + rng.normal(size=1000)
    scorer = Scorer.build(prepare(X, y).problem)
    found = forward_selection(scorer, search=pair_scan.Search(shares.append)).terms
    assert {(0, 50), (20, 70)} <= set(map(tuple, found.factors)) and shares.count(1.0) == 1
