"""Pairs that are never shrunk, against maximum likelihood; and lists of candidate pairs."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import chi2

import kit
from kit._adapt.choose import choose
from kit._data.prepare import prepare
from kit._model.covariance.interactions import Interactions
from kit._model.structure import MAX_ROLES, TermStructure
from kit._search.pair_scan import QUIET
from kit._util.arrays import PADDING
from kit.sklearn import KITRegressor
from tests.oracles import random_rows, random_scales

N = 600
PLANNED = [("arm", "age"), ("site", "arm")]
QUICK = {"prior": kit.SpikeAndSlab(), "adapt": False, "chains": 2, "n_jobs": 1, "progress": False}
# Of 400 effective draws, a mean has an error of 0.05 sds, and an sd one of 3.5%.
GAP, RATIO = 4 * 0.05, 4 * 0.035


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("uvwz"))
    X["age"] = rng.normal(50, 10, N)
    X["arm"] = rng.choice(["a", "b"], N, p=[0.35, 0.65])
    X["site"] = rng.choice(["A", "B", "C"], N, p=[0.5, 0.3, 0.2])
    is_b = X["arm"] == "b"
    eta = is_b * (0.03 * (X["age"] - 50) + 0.6 * (X["site"] == "B")) - 0.4 * (X["site"] == "C")
    return X.assign(
        y=10 + 3 * (eta + rng.normal(size=N)),
        yes=1 * (eta + rng.logistic(size=N) > 0),
        paired=eta + X["u"] * X["v"] + X["w"] * X["z"] + rng.normal(size=N),
    )


@pytest.fixture(scope="module")
def fit(trial):
    return kit.fit(trial, "y", covariates=PLANNED, features=[], **QUICK)


def assert_agrees(row, mean, sd):
    assert abs(row["mean"] - mean) < GAP * sd
    assert abs(row["sd"] / sd - 1) < RATIO


def test_contrasts_and_pairs_are_those_of_least_squares(trial, fit):
    """The oracle has R's coding. kit's main effects are averages over the rows."""
    found = smf.ols("y ~ arm * age + site * arm", trial).fit()

    def mean_at(**values):
        design = smf.ols("y ~ arm * age + site * arm", pd.concat([trial.assign(**values), trial]))
        return design.exog[:N].mean(0)

    def by_arm(**values):
        return mean_at(arm="b", **values) - mean_at(arm="a", **values)

    expected = {
        "age": mean_at(age=1.0) - mean_at(age=0.0),
        "arm=b vs a": by_arm(),
        "site=B vs A": mean_at(site="B") - mean_at(site="A"),
        "site=C vs A": mean_at(site="C") - mean_at(site="A"),
        "site=C vs B": mean_at(site="C") - mean_at(site="B"),
        "arm=b vs a × age": by_arm(age=1.0) - by_arm(age=0.0),
        "site=B vs A × arm=b vs a": by_arm(site="B") - by_arm(site="A"),
        "site=C vs A × arm=b vs a": by_arm(site="C") - by_arm(site="A"),
    }
    table = fit.covariate_effects().set_index("feature")
    assert list(table.index) == [
        "age",
        "arm=a",
        "arm=b",
        "site=A",
        "site=B",
        "site=C",
        *list(expected)[1:],
    ]
    for name, weights in expected.items():
        test = found.t_test(weights)
        assert_agrees(table.loc[name], test.effect.item(), test.sd.item())
    assert fit.diagnostics.converged and fit.findings().empty


def test_in_rs_coding_a_logistic_fit_has_rs_coefficients(trial):
    """Among features that have no effect, and which the prior leaves out."""
    trial = trial.assign(age=(trial["age"] - 50) / 10)
    found = smf.glm("yes ~ arm * age + site * arm", trial, family=sm.families.Binomial()).fit()
    coding = {"contrasts": "treatment", "standardize": False, "features": ["u", "v"]}
    fit = kit.fit(trial, "yes", covariates=PLANNED, family="binomial", **coding, **QUICK)
    table = fit.covariate_effects().set_index("feature")
    names = {"arm[T.b]": "arm=b", "arm[T.b]:age": "arm=b × age", "age": "age"}
    names |= {f"site[T.{x}]": f"site={x}" for x in "BC"}
    names |= {f"site[T.{x}]:arm[T.b]": f"site={x} × arm=b" for x in "BC"}
    assert set(table.index) == set(names.values())
    for theirs, ours in names.items():
        assert_agrees(table.loc[ours], found.params[theirs], found.bse[theirs])


def test_a_saved_fit_predicts_new_rows_with_its_pairs(trial, fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = kit.load(tmp_path / "fit.nc")
    new = pd.DataFrame({"site": ["B", "C", "A"], "arm": ["b", "a", "b"], "age": [80.0, 20, 50]})
    expected = smf.ols("y ~ arm * age + site * arm", trial).fit().get_prediction(new)
    for at, row in loaded.predict(new).iterrows():
        assert_agrees(row, expected.predicted_mean[at], expected.se_mean[at])
    assert_frame_equal(loaded.covariate_effects(), fit.covariate_effects())
    assert loaded.options == fit.options and fit.options["covariates"] == tuple(PLANNED)


def test_comparisons_and_the_report_follow_a_planned_pair(trial, fit, tmp_path):
    found = smf.ols("y ~ arm * (age + site)", trial).fit()
    table = fit.comparisons("arm", by="site", level=0.95)
    for site, (_, row) in zip("ABC", table.iterrows(), strict=True):
        in_site = f" + arm[T.b]:site[T.{site}]" * (site != "A")
        test = found.t_test(f"arm[T.b] + {trial['age'].mean()} * arm[T.b]:age{in_site}")
        sd = (row["upper"] - row["lower"]) / 3.92
        assert_agrees({"mean": row["mean"], "sd": sd}, test.effect.item(), test.sd.item())
    # The root of Wald's statistic is a distance in sds.
    walds = [
        found.wald_test_terms(scalar=True).table["statistic"][x] for x in ("arm:age", "arm:site")
    ]
    for p, wald, count in zip(fit._analysis.tables.planned_tests(), walds, (1, 2), strict=True):
        expected = (count * wald) ** 0.5
        assert abs(chi2.isf(p, count) ** 0.5 - expected) < GAP + RATIO * expected
    assert "All terms of site × arm together: p" in str(fit)
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Planned: arm × age" in page and "With site going from A to B, the change is" in page


def test_a_planned_pair_goes_by_its_names(fit):
    table = fit.covariate_effects().set_index("feature")
    draws = fit.sample_effects([("age", "arm")])
    assert_agrees(table.loc["arm=b vs a × age"], draws.mean().item(), draws.std().item())
    cells = fit.effect(("arm", "site")).pivot(index="site", columns="arm", values="mean")
    by_arm = cells["b"] - cells["a"]
    assert_agrees(
        row := table.loc["site=C vs A × arm=b vs a"], by_arm["C"] - by_arm["A"], row["sd"]
    )
    with pytest.raises(kit.InputError, match="planned pair"):
        fit.interactions([("age", "arm")])


def test_only_listed_pairs_are_found_also_by_an_estimator(trial):
    X, pairs = trial.drop(columns=["y", "yes", "paired"]), [("v", "u"), ("u", "w"), ("arm", "z")]
    estimator = KITRegressor(covariates=PLANNED, pairs=pairs + PLANNED, random_state=0, **QUICK)
    fit = estimator.fit(X, trial["paired"]).result_
    found = fit.findings().query("selected")["features"]
    assert [each for each in found if each[1:]] == [("u", "v")]
    listed = fit.interactions()[["feature_a", "feature_b"]].itertuples(index=False, name=None)
    assert set(listed) == {("u", "v"), ("u", "w"), ("z", "arm=a"), ("z", "arm=b")}


@pytest.mark.parametrize("kind", [int, "category"])
def test_a_trial_with_visits_and_no_other_column_gets_its_random_slope(kind):
    """Without it, the interval of arm × time would be about half as wide as it should."""
    rng, patient, time = np.random.default_rng(0), *np.divmod(np.arange(360), 6)
    arm, level, slope = rng.integers(0, 2, 60)[patient], *rng.normal(size=(2, 60))[:, patient]
    X = pd.DataFrame({"id": patient, "time": time, "arm": arm}).astype({"id": kind})
    y = level + 0.6 * slope * (time - 2.5) + rng.normal(size=360)
    chosen = choose(X, y, {"covariates": [("arm", "time")]}, QUIET)
    assert chosen.options.random == (kit.Random("id", "time"),)
    assert not chosen.data.problem.structure.shrunk_count


def test_without_a_search_nothing_reads_like_a_null_result(trial, tmp_path):
    short = {"prior": kit.SpikeAndSlab(), "chains": 1, "warmup": 15, "draws": 30, "adapt": False}
    with pytest.warns(kit.ConvergenceWarning):
        fit = kit.fit(trial[["arm", "age", "y"]], "y", covariates=[("arm", "age")], **short)
    fit.report(tmp_path / "report.html")
    for text in (str(fit), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "Planned pair" in text and "is selected" not in text


def test_a_planned_pair_is_no_candidate_between_two_sides(trial):
    pairs = kit.Between("arm", ["age", "site", "u"])
    data = prepare(trial, "y", features=["u", "v"], covariates=["site", PLANNED[0]], pairs=pairs)
    terms = data.problem.all_terms()
    found = {frozenset(map(data.encoding.variable_name, x)) for x in terms.factors[~terms.is_main]}
    assert found == {frozenset(["arm", "site"]), frozenset(["arm", "u"])}


def test_a_tuple_by_itself_is_two_covariates(trial):
    encoding = prepare(trial, "y", features="u", covariates=("arm", "age")).encoding
    assert encoding.covariate_columns == ["age", "arm"] and not encoding.planned


@pytest.mark.parametrize("seed", range(6))
def test_a_structure_has_the_pairs_of_its_sides_and_its_lists(seed):
    rng, block = np.random.default_rng(seed), np.array([0, 0, 0, 3, 4, 4, 6, 7, 8, 9])
    left, right, main = (rng.random((3, 10)) < [[seed / 6], [0.7], [0.8]])[:, block]
    every = list(combinations(np.unique(block), 2))
    added, removed = ([every[at] for at in rng.choice(len(every), 5)] for _ in range(2))
    sides = {"left": left, "right": right, "main": main, "squared": np.full(10, False)}
    structure = TermStructure.build(**sides, block=block, added=added, removed=removed)
    expected = [
        [i, j]
        for i, j in combinations(range(10), 2)
        if (pair := (block[i], block[j])) in every and pair not in removed
        if pair in added or (left[i] and right[j]) or (left[j] and right[i])
    ]
    assert np.argwhere(np.triu(structure.exists(*np.indices((10, 10))))).tolist() == expected
    assert structure.pair_count == len(expected) and (structure.is_shrunk() == main).all()


def test_the_kernel_of_many_listed_pairs_and_its_gradient_are_those_of_their_columns():
    rng, d = np.random.default_rng(0), 14
    pairs = np.array(list(combinations(range(d - 2), 2)))[rng.choice(66, 20, replace=False)]
    no, main = np.full(d, False), np.arange(d) != 2
    structure = TermStructure.build(
        left=no, right=no, main=main, squared=no, block=np.arange(d), added=pairs.tolist()
    )
    rows, (scales, local) = random_rows(rng, 9, d), random_scales(rng, d)

    def explicit(local):
        x = rows.features[:] * local[:, None] * scales.tau
        columns = scales.sigma * np.vstack([x[main], scales.rho * x[pairs].prod(1)])
        return columns.T @ columns

    kernel = Interactions.between(structure, rows, rows, False)
    head = np.array([*pairs[0], d - 1])
    tail = np.where(np.isin(np.arange(d), head), 0.0, local)
    sums = kernel.change(kernel.empty(), 0 * local, np.arange(d), tail)
    sums = kernel.add_head(sums, tail, np.append(head, PADDING), np.append(local[head], 7.0))
    assert len(structure.has_main) > 10 and len(sums.p1) == 2
    assert_allclose(sum(kernel.parts(sums, scales)), explicit(local))

    weights, steps = rng.normal(size=(9, 9)), 1e-5 * np.eye(d)[head]
    expected = [(weights * (explicit(local + x) - explicit(local - x))).sum() / 2e-5 for x in steps]
    assert_allclose(kernel.gradient(sums, scales, weights, tail, head, local[head]), expected, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": [("arm", "sight")]}, "Did you mean 'site'"),
        ({"covariates": [("arm", "arm")]}, "with itself"),
        ({"covariates": [("arm", "age", "site")]}, "names of two columns"),
        ({"covariates": [["arm", "age"]]}, "tuples for planned pairs"),
        ({"covariates": [("arm", "y")]}, "identical"),
        ({"covariates": [("many", "more")]}, "900 coefficients"),
        ({"covariates": ["age"], "features": [], "random": kit.Kinship()}, "no usable column"),
        ({"pairs": ["u", "v"]}, "list of pairs"),
        ({"pairs": [("u", "u")]}, "squares="),
        ({"pairs": [("u", "agee")]}, "Did you mean 'age'"),
        ({"pairs": [("u", "v")], "features": ["u"]}, "'v', but it can pair only"),
        ({"pairs": [("u", "v")], "prior": kit.SpikeAndSlab(), "triples": True}, "three of its"),
    ],
)
def test_bad_pairs_are_refused(trial, options, message):
    levels = pd.Categorical(np.arange(N) % 30)
    with pytest.raises(kit.InputError, match=message):
        prepare(trial.assign(many=levels, more=levels.sort_values()), "y", **options)


def test_tuples_as_labels_and_endless_lists_are_refused(trial):
    X = trial[["u", "v"]].set_axis([("a", "u"), ("a", "v")], axis=1)
    with pytest.raises(kit.InputError, match="column names must be text or numbers"):
        prepare(X, trial["y"], covariates=[("a", "u")])
    X = np.random.default_rng(0).normal(size=(5, MAX_ROLES + 2))
    with pytest.raises(kit.InputError, match="List fewer pairs"):
        prepare(X, X[:, 0] + 1, pairs=[(f"x{at}", f"x{at + 1}") for at in range(MAX_ROLES + 1)])


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_a_pair_that_the_rows_cannot_show_is_warned_of(trial):
    some, words = trial.query("site != 'A' or arm != 'a'"), "not settle the planned pair of 'site'"
    with pytest.warns(UserWarning, match=words):
        fit = kit.fit(some, "y", covariates=PLANNED, features=[], **QUICK)
    with pytest.warns(UserWarning, match=words):
        fit.comparisons("arm")
    assert words in " ".join(str(fit).split())
    without, whole = (smf.ols(f"y ~ arm * age + {x}", some).fit() for x in ("site", "arm * site"))
    f, _, count = whole.compare_f_test(without)
    found = chi2.isf(fit._analysis.tables.planned_tests()[1], 1) ** 0.5
    assert count == 1 and abs(found - f**0.5) < GAP + RATIO * f**0.5
    with pytest.warns(UserWarning) as caught:
        data = prepare(trial.query("site == 'A'"), "y", covariates=PLANNED)
    assert "Left out the planned pair of 'site' and 'arm'" in str(caught[-1].message)
    assert data.encoding.planned == [["arm", "age"]]
