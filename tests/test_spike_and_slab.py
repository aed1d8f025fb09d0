"""`kit.SpikeAndSlab` as users meet it. tests/sampling/test_inclusion.py checks its sampler."""

from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import kit
from kit._data.prepare import prepare
from kit._fitting import run as _run
from kit._model.terms import Terms
from kit._model.trace import IncludedTerms
from kit._model.variables import Variables
from kit._posterior.false_discovery import selected_under_point_mass
from kit._posterior.inclusion import Inclusion, InclusionEvidence
from kit._posterior.mixture import Mixture
from kit._posterior.stand_ins import choose_findings
from kit.sklearn import KITRegressor
from tests.oracles import MAX_Z, WIDE_SD
from tests.posterior.cases import quick, with_traces
from tests.spike import SLABS, columns_of

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
PRIOR, BACKGROUND = kit.SpikeAndSlab(), kit.SpikeAndSlab(background=True)
SHORT = {"prior": PRIOR, "chains": 2, "warmup": 45, "draws": 100, "progress": False}


def short(X, y, **options):
    return kit.fit(X, y, **SHORT | options)


def selected(fit):
    return {frozenset(each) for each in fit.findings().query("selected")["features"]}


def sets(*names):
    return {frozenset(each.split()) for each in names}


def credible_sets(X, terms, is_in):
    """Of draws that each include the `terms` that `is_in` says."""
    problem, variables = prepare(X, np.arange(len(X)) ** 0.5).problem, Variables.plain(X.shape[1])
    listed = terms.take(np.nonzero(np.transpose(is_in))[1])
    chain = IncludedTerms(counts=np.sum(is_in, 0), terms=listed, effects=np.zeros(0))
    evidence = InclusionEvidence(Inclusion([chain], every=1), variables, spare=terms.take([0]))
    return choose_findings(problem, variables, evidence, 0.5, cancelling=lambda _: [])


def frame(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n, d))).add_prefix("x"), rng


@cache
def study():
    """With a curve, a factor's pair, a triple and clusters."""
    X, rng = frame(160, 6)
    X["f"], X["g"] = pd.Categorical(rng.choice(list("abc"), 160)), np.arange(160) % 16
    x = X.iloc[:, :6] - X.iloc[:, :6].mean()
    level = X["f"].cat.codes - X["f"].cat.codes.mean()
    y = np.cos(2 * x.x0) + x.x1 * x.x2 * (1 + x.x3) + level * x.x4 + rng.normal(size=16)[X["g"]]
    options = {"curves": ["x0"], "contrasts": "sum", "triples": True, "random": "g"}
    return X, y + 0.4 * rng.normal(size=160), options


@cache
def of_study(background=False):
    X, y, options = study()
    return short(X, y, **options, prior=BACKGROUND if background else PRIOR)


def test_a_default_fit_finds_the_truth():
    fit = kit.fit(*kit.datasets.simulate(200, 50)[:2], prior=PRIOR, progress=False)
    assert selected(fit) == sets("x0", "x1", "x2", "x3", "x4", "x0 x1")
    assert fit.diagnostics.converged and fit.diagnostics.exact and not fit.diagnostics.problems


@pytest.mark.parametrize("background", [False, True])
def test_a_curve_a_factors_pair_and_a_triple_are_found_among_clusters(background):
    fit = of_study(background)
    assert selected(fit) == sets("x0", "x1 x2", "x1 x2 x3", "x4 f")
    shapes = dict(fit.findings()[["features", "shape"]].to_numpy())
    assert (shapes["x0",], shapes["x4", "f"], shapes["x1", "x2", "x3"]) == (
        "curve",
        "levels",
        "line",
    )
    triple = fit.interactions([("x3", "x1", "x2")]).iloc[0]
    assert triple["lower"] < 1 < triple["upper"] and triple["p_included"] == 1
    assert triple["feature_c"] == "x3" and pd.isna(fit.interactions([("x1", "x2")])["feature_c"][0])
    assert_frame_equal(fit.interactions(fit.interactions()), fit.interactions())
    shares = fit.variance_explained()["mean"]
    assert shares.sum() == pytest.approx(1) and 0.1 < shares["triples"] < 0.35
    assert "none of its three pairs" in " ".join(
        fit.diagnostics.problems
    ) and "x1 × x2 × x3" in str(fit)
    assert ("tau2" in fit.hyperparameters().index) == background


def test_every_plot_is_drawn():
    plt.switch_backend("agg")
    for name in sorted(set(kit.plots.__all__) - {"manhattan", "survival"}):
        assert getattr(kit.plots, name)(of_study()).has_data()
    plt.close("all")


@pytest.mark.parametrize("kind", ["clusters", "kinship", "background"])
def test_results_equal_the_model_written_out_at_the_same_draws(kind):
    X, rng = frame(40, 3)
    group, same = np.arange(40) % 8, np.eye(8)[np.arange(40) % 8] @ np.eye(8)[np.arange(40) % 8].T
    y = X.x0 + 0.4 * X.x0 * X.x1 + rng.normal(size=8)[group] + 0.5 * rng.normal(size=40)
    related = (same + np.eye(40)) / 2 if kind == "kinship" else same
    options = (
        {"random": kit.Kinship(pd.DataFrame(related))} if kind == "kinship" else {"random": "g"}
    )
    X = X if kind == "kinship" else X.assign(g=group)
    prior = BACKGROUND if kind == "background" else PRIOR
    fit = short(X, y, **options, prior=prior, standardize=False, chains=1, draws=200)
    terms = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)]
    columns, means, variances, left_out = columns_of(X.to_numpy().T, terms), [], [], []
    for draw in fit._analysis.stream.traces[0].draws():
        scales, inside = draw.scales, {tuple(f[f >= 0]) for f in draw.included.factors}
        v = np.array([(t in inside) * scales[SLABS[len(t) - 1]] ** 2 for t in terms])
        if kind == "background":
            v += np.repeat([scales.tau, scales.rho * scales.tau**2], 3) ** 2
        cross = (v := v * scales.sigma**2)[:, None] * columns
        K = columns.T @ cross + WIDE_SD**2 + scales["random_0"] ** 2 * related
        inverse = np.linalg.inv(K + scales.sigma**2 * np.eye(40))
        means.append(np.vstack([cross, K]) @ inverse @ y)
        variances.append(
            np.append(v, K.diagonal())
            - np.diag(np.vstack([cross, K]) @ inverse @ np.vstack([cross, K]).T)
        )
        left_out.append(
            stats.norm.logpdf(inverse @ y / inverse.diagonal(), 0, inverse.diagonal() ** -0.5)
        )
    names = [tuple(f"x{at}" for at in term) for term in terms]
    tables = fit.main_effects(["x0", "x1", "x2"]), fit.interactions(names[3:]), fit.predict(X)
    found = pd.concat(tables)["mean"].to_numpy()
    # Sampled coefficients add noise, which is independent from draw to draw.
    assert (
        np.abs(found - np.mean(means, 0)) <= MAX_Z * np.sqrt(np.mean(variances, 0) / 200) + 1e-8
    ).all()
    assert_allclose(
        fit._analysis.left_out(None).log_density[:, 0], np.transpose(left_out), atol=1e-5
    )


def test_a_point_mass_counts_fully_in_lfsr_and_once_in_p_false():
    draws = np.array([[[0.0] * 2 + [1.0] * 7 + [-1.0]]])
    rates = Mixture(draws, 0 * draws).false_rates()
    assert_allclose([rates.lfsr[0], rates.p_false[0]], [0.3, 0.4])


def test_the_list_is_the_longest_whose_mean_p_false_is_low_enough():
    def count(p_false, p_zero=None):
        rates = np.array(p_false), np.array(p_zero or p_false)
        return selected_under_point_mass(*rates, 0.05).sum()

    assert count([0, 0, 0, 0.19, 0.3]) == 4
    assert count([0, 0, 0, 0.19, 0.19]) == 3
    assert count([0] * 50 + [0.5]) == 50
    # A term that is surely in, but of doubtful sign, cannot be paid for by the others.
    assert count([0, 0, 0, 0.19, 0.3], [0, 0, 0, 0, 0.3]) == 3


def test_a_feature_that_is_never_in_has_an_effect_of_exactly_zero():
    X, y, _ = kit.datasets.simulate(100, 1_500)
    fit = short(X, y, pairs=False)
    table = fit.main_effects(fdr=0.05)
    never = table.query("p_included == 0")
    assert len(never) > 1_000 and (never[["mean", "sd", "lower", "upper"]] == 0).all(axis=None)
    assert (never[["lfsr", "p_false"]] == 1).all(axis=None)
    assert (table["lfsr"] >= 1 - table["p_included"] - 1e-12).all()
    assert table["p_included"].sum() == pytest.approx(
        fit.hyperparameters()["mean"]["included_terms"]
    )


def test_a_fit_whose_draws_include_no_term_has_its_tables():
    X, rng = frame(2_000, 3)
    y = rng.normal(size=2_000)
    fit = short(X, y - X @ np.linalg.lstsq(X, y)[0], pairs=False, chains=1, warmup=5, draws=2)
    assert not fit.main_effects()["p_included"].any() and "Nothing is selected" in str(fit)
    assert (fit.findings()["p_false"] == 1).all() and not fit.groups()["selected"].any()


def test_a_draw_that_includes_no_term_explains_no_variance():
    X, y, _ = kit.datasets.simulate(200, 4, mains=0, pairs=())
    fit = quick(X, y, prior=kit.SpikeAndSlab(), chains=1, warmup=20, draws=50)
    assert set(fit._analysis.stream.term_counts.ravel()) > {0}
    shares = fit.variance_explained()
    assert shares["mean"].to_numpy().sum() == pytest.approx(1)
    assert shares.loc["main_effects", "lower"] == 0 < shares.loc["main_effects", "mean"]


def test_stand_ins_are_pooled_in_a_main_effect_and_in_its_pair():
    X, rng = frame(150, 30)
    X[["x1", "x2"]] = X[["x0"]].to_numpy() + 0.01 * rng.normal(size=(150, 2))
    fit = short(X, X.x0 * (1 + X.x5 - X.x5.mean()) + X.x5 + rng.normal(size=150), draws=200)
    members = {
        frozenset(map(frozenset, each)) for each in fit.findings().query("selected")["members"]
    }
    assert members == {
        frozenset(sets(*each)) for each in (["x0 x1 x2"], ["x5"], ["x0 x1 x2", "x5"])
    }
    alone = fit.main_effects(["x0", "x1", "x2"])
    assert alone["p_included"].between(0.15, 0.6).all() and alone["selected"].sum() == 1
    assert (fit.groups().query("selected")["p_included"] == 1).sum() == 3


@pytest.mark.parametrize(("beside", "groups"), [(10, [{0, 1, 2}]), (70, [{0, 1}, {2}])])
def test_a_near_copy_that_is_seldom_in_beside_a_member_joins_its_group(beside, groups):
    X, rng = frame(100, 3)
    X, draw = 0.1 * X + rng.normal(size=(100, 1)), np.arange(100)
    found = credible_sets(X, Terms.mains(np.arange(3)), [draw < 80, draw >= 80, draw < beside])
    assert [set(each.first) for each in found] == groups


def test_a_firm_pair_is_not_hidden_by_pooling_its_correlated_features():
    X, rng = frame(100, 2)
    X = 0.4 * X + rng.normal(size=(100, 1))
    draw, terms = np.arange(100), Terms.join(Terms.mains(np.arange(2)), Terms.products([0], [1]))
    assert ((0,), (1,), ()) in credible_sets(X, terms, [draw < 55, draw >= 65, draw < 98])


def test_every_likely_term_is_listed_however_many_there_are():
    X, rng = frame(200, 450)
    found = credible_sets(X, Terms.mains(np.arange(450)), rng.random((450, 400)) < 0.97)
    assert len(found) == 450


def test_likely_effects_that_cancel_are_not_hidden_by_pooling():
    """Each is left out of a few draws, and in some of those the other is in."""
    X, rng = frame(150, 2)
    X["x1"] = 0.6 * X.x0 + 0.8 * X.x1
    fit = short(X, X.x0 - X.x1 + 0.5 * rng.normal(size=150), pairs=False, chains=1)
    (trace,) = fit._analysis.stream.traces
    terms, effects = trace.included.terms, trace.included.effects
    draw = np.repeat(np.arange(100), trace.included.counts)
    keep = draw != terms.first
    included = IncludedTerms(
        counts=np.bincount(draw[keep]), terms=terms.take(keep), effects=effects[keep]
    )
    assert selected(with_traces(fit, [replace(trace, included=included)])) == sets("x0", "x1")


def test_a_pair_is_led_by_a_member_that_has_it():
    X, rng = frame(150, 4)
    X["x1"] = X.x0
    fit = short(X, X.x0 * (2 + X.x2) + rng.normal(size=150), pairs=kit.Between(["x1"], ["x2"]))
    assert (("x1", "x0"), ("x2",)) in list(fit.findings().query("selected")["members"])
    for table in (fit.interactions(), fit.groups().dropna()):
        assert table.query("selected")[["feature_a", "feature_b"]].sum(axis=1).item() == "x1x2"


def test_a_triple_of_two_stand_ins_is_not_taken_for_a_pair():
    X, rng = frame(150, 3)
    X["x1"] = X.x0 + 0.02 * X.x1
    X -= X.mean()
    y = X.x0**2 * (1 + X.x2) + 0.3 * rng.normal(size=150)
    assert selected(short(X, y, triples=True, squares=True)) >= sets("x0 x1 x2")


def test_two_columns_that_only_work_together_are_found():
    X, rng = frame(200, 100)
    X["x1"] = X.x0 + 0.15 * X.x1
    table = short(X, 7 * (X.x0 - X.x1) + rng.normal(size=200), pairs=False).main_effects()
    assert set(table.query("selected")["feature"]) == {"x0", "x1"}


def test_heredity_alone_does_not_make_a_factor_a_finding():
    """Inclusion alone would give under 0.2. A p-value is that low in all four one time in 625."""

    def p_false(seed):
        X, rng = frame(300, 60, seed)
        X -= X.mean()
        levels = np.arange(300) % 12
        slopes = rng.normal(size=(12, 4))
        y = (X.iloc[:, :4] * (slopes - slopes.mean(0))[levels]).sum(axis=1) + rng.normal(size=300)
        fit = short(X.assign(g=pd.Categorical(levels)), y, contrasts="sum", chains=1, draws=800)
        found = fit._analysis.posterior.findings()
        (at,) = (
            at for at, each in enumerate(found.listed) if each.features == tuple(range(60, 72))
        )
        assert found.is_included[at].mean() > 0.8
        assert selected(fit) >= sets("g x0", "g x1", "g x2", "g x3")
        return found.p_false[at]

    assert any(p_false(seed) > 0.2 for seed in range(4))


@pytest.mark.parametrize("family", ["student_t", "binomial", "poisson", "negative_binomial"])
def test_each_family_finds_the_truth(family):
    X, y, truth = kit.datasets.simulate(600, 20, mains=2, family=family)
    fit = short(X, y, family=family, chains=1)
    assert selected(fit) == sets("x0", "x1", "x0 x1")
    table = pd.concat([fit.main_effects(["x0", "x1"]), fit.interactions([("x0", "x1")])])
    assert (
        np.abs(table["mean"].to_numpy() - truth["effect"]) < MAX_Z * table["sd"].to_numpy()
    ).all()


def test_chains_that_include_different_terms_have_not_converged():
    X, rng = frame(80, 5)
    fit = short(X, X.x0 + X.x1 + 0.3 * rng.normal(size=80), pairs=False)
    assert "not yet settled" not in " ".join(fit.diagnostics.problems)
    first, second = fit._analysis.record.run.traces
    terms = second.included.terms
    moved = replace(terms, factors=np.where(terms.factors == 1, 4, terms.factors))
    split = with_traces(
        fit, [first, replace(second, included=replace(second.included, terms=moved))]
    )
    assert not split.diagnostics.converged
    assert any("not yet settled" in each and "'x4'" in each for each in split.diagnostics.problems)


def test_a_runaway_set_of_terms_is_named_and_ends_the_run():
    X, rng = frame(90, 40)
    fit = short(X, X.sum(axis=1) + rng.normal(size=90), pairs=False, draws=None, chains=4)
    assert any("near the limit of 30" in each for each in fit.diagnostics.problems)
    assert fit._analysis.record.run.common_draws == 200 and "runaway" in str(fit)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_the_draws_do_not_depend_on_how_the_run_is_cut_or_spread(family, tmp_path, monkeypatch):
    X, y, _ = kit.datasets.simulate(60, 8, mains=2, family=family)
    options = {"family": family, "warmup": 20, "triples": True}
    whole = short(X, y, **options, draws=16, n_jobs=1)
    monkeypatch.setattr(_run, "SLICE_SECONDS", 0.0)
    short(X, y, **options, draws=9, checkpoint=tmp_path / "run.nc")
    parts = kit.load(tmp_path / "run.nc").extend(7)
    assert_frame_equal(parts.hyperparameters(), whole.hyperparameters(), check_exact=True)
    assert_frame_equal(parts.findings(), whole.findings(), check_exact=True)
    with pytest.raises(kit.InputError, match="other triples="):
        short(X, y, **options | {"triples": False}, draws=9, checkpoint=tmp_path / "run.nc")


def test_the_estimator_takes_the_prior_and_triples():
    X, y, options = study()
    model = KITRegressor(**SHORT | options | {"chains": 1, "draws": 30}, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.9 and "feature_c" in model.result_.interactions()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": None, "triples": True}, "needs prior=kit.SpikeAndSlab"),
        ({"triples": "yes"}, "triples="),
        ({"triples": True, "pairs": False}, "all three of its pairs"),
        ({"method": "map"}, "needs a continuous prior"),
        ({"qr": True, "pairs": False}, "could not say which features"),
        ({"prior": BACKGROUND, "random": kit.Kinship()}, "already holds the kinship"),
        ({"prior": kit.SpikeAndSlab(expected=3)}, "not below the number of features"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    X, rng = frame(20, 3)
    with pytest.raises(kit.InputError, match=message):
        short(X, rng.normal(size=20), **options)


def test_shapes_past_the_limits_are_refused():
    X, rng = frame(200_000, 2)
    with pytest.raises(kit.InputError, match=r"holds at most [\d,]+ rows"):
        short(X, rng.normal(size=len(X)), prior=BACKGROUND)
    X = X[:5_001]
    levels = pd.DataFrame(rng.integers(40, size=(len(X), 2))).astype("category")
    with pytest.raises(kit.InputError, match="one has 1,600"):
        short(levels, X.x0, contrasts="sum")
    with pytest.raises(kit.InputError, match="background="):
        kit.SpikeAndSlab(background="no")
