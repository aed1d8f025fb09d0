"""What can be seen to be wrong before sampling, and what only looks like it."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kit
from kit._checks.data import data_caveats
from kit._data.prepare import prepare
from kit._naming import TermNames
from kit._posterior.pooling import GroupTerm
from tests.posterior.cases import centred, noise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
N = 300


def worded(X, y=None, **options):
    data = prepare(X, noise(len(X)) if y is None else y, **options)
    return [(each.label, each.text) for each in data_caveats(data)]


def frame(d=4, **columns):
    return pd.DataFrame(centred(N, d)).add_prefix("x").assign(**columns)


CLEAN = {
    "normal": lambda rng: rng.normal(size=N),
    "age": lambda rng: rng.integers(20, 76, N),
    "pressure": lambda rng: rng.normal(120, 10, N).round(),
    "genotype": lambda rng: rng.binomial(2, 0.3, N),
    "grade": lambda rng: rng.integers(1, 6, N),
    "share": lambda rng: rng.random(N),
    "income": lambda rng: rng.lognormal(10, 1, N),
    "skewed": lambda rng: rng.lognormal(size=N),
}


@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"covariates": ["z"]}])
@pytest.mark.parametrize(
    ("column", "codes", "rows"),
    [
        ("normal", [-1000], 2),
        ("normal", [99], 100),
        ("normal", [-999, -998], 3),
        ("normal", [-999, 999], 3),
        ("age", [99], 8),
        ("pressure", [0], 10),
        ("genotype", [-9], 5),
        ("genotype", [9], 5),
        ("grade", [99], 30),
        ("genotype", [-1], 8),
        ("genotype", [127], 8),
        ("grade", [9], 8),
        ("grade", [9, 8], 8),
        ("grade", [-1], 8),
        ("grade", [-99, 99], 8),
        ("grade", [255], 8),
        ("income", [-999], 8),
        ("normal", [1e20], 8),
        ("normal", [-3.4e38], 8),
        ("share", [-1], 6),
        ("skewed", [9999.99], 2),
    ],
)
def test_a_missing_code_is_named_with_its_column(column, codes, rows, options):
    z = CLEAN[column](np.random.default_rng(0)).astype(float)
    z[: rows * len(codes)] = np.repeat(codes, rows)
    ((label, text),) = worded(frame(z=z), **options)
    assert label == "missing code" and f"'z' is {codes[0]:g} in {rows} rows" in text


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_missing_code_in_y_is_named(family):
    y = np.random.default_rng(0).poisson(20, N)
    y[:3] = 9999
    ((_, text),) = worded(frame(), y, family=family)
    assert "y is 9999 in 3 rows" in text and "impute" not in text


def test_a_strong_effect_on_counts_leaves_no_code_in_y():
    rng, treated = np.random.default_rng(0), np.arange(N) < 0.7 * N
    assert worded(frame(), rng.poisson(np.exp(7.5 * treated - 3)), family="poisson") == []
    y = rng.binomial(99, np.where(treated, 0.4, 0.9999))
    assert worded(frame(), y, family="binomial", trials=99) == []


def test_honest_columns_have_no_code():
    rng = np.random.default_rng(0)
    rare = (rng.random((N, 200)) < 0.02) * 1.0
    blocks = [
        *(np.column_stack([make(rng) for _ in range(200)]) for make in CLEAN.values()),
        rng.poisson(1.5, (N, 500)),
        rng.normal(2, 1, (N, 500)).round(),
        rng.negative_binomial(0.5, 0.1, (N, 1000)),
        rng.lognormal(size=(N, 200)) * (rng.random((N, 200)) < 0.3),
        rng.standard_t(2, (N, 200)).round(1),
        rng.choice([0, 1, 10, 100, 1000], (N, 5)),  # doses
        np.where(rng.random((N, 200)) < 0.05, np.nan, rare),
        (2 * rare + rng.exponential(0.01, rare.shape)).clip(max=2).round(3),  # imputed dosages
    ]
    assert worded(np.hstack(blocks), missing="impute", pairs=False) == []


def indicators(rng, levels=4):
    return np.eye(levels)[rng.integers(levels, size=N)]


SETS = {
    "indicators": (indicators, "1"),
    "with a gap": (lambda rng: indicators(rng) * (np.arange(N) > 0)[:, None], "1"),
    "scaled indicators": (lambda rng: stats.zscore(indicators(rng)), "1"),
    "shares": (lambda rng: rng.dirichlet([1, 2, 3, 8], N), "1"),
    "rounded percentages": (lambda rng: (100 * rng.dirichlet([3] * 4, N)).round(1), "100"),
    "hours": (lambda rng: 24 * rng.dirichlet([3] * 4, N), "24"),
}


@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("others", [4, 1000])
@pytest.mark.parametrize("is_adjacent", [True, False])
def test_columns_with_a_constant_sum_are_named(kind, others, is_adjacent):
    (make, total), X = SETS[kind], frame(others)
    for at, column in enumerate(make(np.random.default_rng(0)).T):
        X.insert(1 + at * (2 - is_adjacent), f"s{at}", column)
    ((_, text),) = worded(X)
    assert f"'s0', 's1', 's2', 's3' sum to {total} in all or nearly all rows" in text
    assert worded(X.drop(columns="s1")) == []


def test_beside_one_finding_a_constant_sum_still_names_all_its_columns():
    data = prepare(np.random.default_rng(0).dirichlet(np.ones(3), N), noise(N))
    (caveat,), findings = data_caveats(data), (GroupTerm((0,)), GroupTerm((1,)))
    namer = TermNames(data.encoding, data.problem)
    own = replace(caveat, findings=findings).about_only(findings[1], namer)
    assert "'x0', 'x1', 'x2' sum to 1" in own.cause and own.findings == findings[1:]


def test_a_whole_of_more_shares_than_rows_is_named():
    ((_, text),) = worded(np.random.default_rng(0).dirichlet(np.ones(2 * N), N))
    assert f"'x24' and {2 * N - 25} more sum to 1" in text


def test_many_sets_are_counted():
    rng = np.random.default_rng(0)
    found = worded(np.hstack([indicators(rng, 3) for _ in range(5)]))
    assert len(found) == 3 and "2 other sets" in found[-1][1]


def test_a_very_rare_reference_level_is_named_as_the_cause():
    ((_, text),) = worded(
        frame(site=["a", *np.resize(["b", "c", "d"], N - 1)]), contrasts="treatment"
    )
    assert "reference level 'site=a' is so rare" in text and "Pass the category" not in text


def test_categories_copies_and_linked_genotypes_are_no_constant_sums():
    rng = np.random.default_rng(0)
    male = rng.integers(2, size=N)
    table = frame(site=rng.choice(list("abcd"), N), male=male, female=1 - male)
    assert worded(table, contrasts="treatment") == worded(table, contrasts="sum") == []
    for _ in range(20):
        founders = rng.integers(2, size=(4, 40))
        assert worded(founders[rng.integers(4, size=(2, N))].sum(0)[:, founders.std(0) > 0]) == []


@pytest.mark.parametrize("family", ["gaussian", "student_t", "binomial", "poisson"])
@pytest.mark.parametrize(("n", "d"), [(60, 20), (N, 3), (N, 500)])
def test_resampled_rows_are_counted(family, n, d):
    rng = np.random.default_rng(0)
    y = {"binomial": rng.integers(2, size=N), "poisson": rng.poisson(3, N)}.get(family, noise(N))
    rows = rng.choice(n, n)
    ((_, text),) = worded(centred(N, d)[rows], y[rows], family=family)
    assert f"{n - len(set(rows))} of the {n} repeat" in text and "identical" in text


@pytest.mark.parametrize(("is_replicated", "copies"), [(False, 1), (True, 5)])
def test_a_few_copies_count_where_y_is_continuous(is_replicated, copies):
    X, rows = centred(N, 5), np.arange(N + copies) % N
    ((_, text),) = worded((np.sign(X) if is_replicated else X)[rows], noise(N)[rows])
    assert f"{copies} of the {N + copies}" in text


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_replicates_that_tie_by_chance_are_no_copies(family):
    X = np.repeat(list(itertools.product([0, 1], repeat=5)), 6, axis=0)
    for rng in np.random.default_rng(0).spawn(40):
        eta = (X - 0.5) @ rng.normal(0, 2, 5)
        y = {
            "gaussian": rng.normal(20 * eta, 0.3).round(1),
            "binomial": rng.logistic(eta) > 0,
            "poisson": rng.poisson(np.exp(eta)),
        }[family]
        order = np.argsort(y, kind="stable")
        assert "identical rows" not in dict(worded(X[order], y[order], family=family))


def test_a_kinship_from_few_features_is_named():
    ((_, text),) = worded(frame(), random=kit.Kinship())
    assert "too few or too alike" in text and "4 directions" in text
    assert worded(frame(200), random=kit.Kinship()) == []
