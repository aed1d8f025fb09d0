"""The warnings about pairs that only make up for a wrong assumption."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kit
from kit._checks import pairs as checks
from kit._checks.audit import Audit
from kit._checks.refit import Refit, RefitTarget
from kit._checks.response import outlier_caveats
from kit._checks.subject import Subject
from kit._data.prepare import prepare
from kit._errors import Option
from kit._model.problem import GaussianData
from kit._posterior.pooling import GroupTerm
from tests.oracles import distribution
from tests.posterior.cases import centred, noise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
N = 200
FAMILIES = ["gaussian", "student_t", "binomial", "poisson", "negative_binomial"]
PARAMETERS = {"student_t": 4.0, "negative_binomial": 0.1}


def worded(X, y, pairs, /, mains=(), **options):
    """By label. Each end of a pair is a column's number, or a tuple of them."""
    return {each.label: each.text for each in judged(X, y, pairs, mains, **options)[1]}


def judged(X, y, pairs, mains=(), /, **options):
    found = [GroupTerm((at,)) for at in mains]
    found += [GroupTerm(*(tuple(np.atleast_1d(end)) for end in pair)) for pair in pairs]
    data = prepare(X, y, contrasts="treatment", **options)
    outcome, sigma = data.outcome, 1 / data.y.spread
    distribution = outcome and outcome.distribution(PARAMETERS.get(outcome.family.name), sigma)
    audit = Audit(
        data=data,
        subjects=[Subject.of_number(data.problem, each) for each in found],
        target=RefitTarget(data.problem.observed, outcome, distribution),
        latents=np.zeros((1, len(y))),
    )
    found = list(checks.pair_caveats(audit))
    withheld = {at for each in found if each.withholds for at in each.findings}
    return audit, [*found, *outlier_caveats(audit, withheld)]


def caveats(*arguments, **options):
    return [text for label, text in worded(*arguments, **options).items() if label != "correlated"]


def respond(family, signal, seed=0):
    if family == "gaussian":
        return signal + noise(len(signal), seed)
    eta = {"student_t": signal, "binomial": 1.5 * signal}.get(family, 1 + 0.3 * signal)
    known = distribution(family, eta, parameter=PARAMETERS.get(family, 1.0))
    return known.frozen.rvs(random_state=np.random.default_rng([seed, 2]))


def least_squares(columns, y):
    return Refit(columns, RefitTarget(GaussianData(y, np.ones(len(y)))))


def curved_data():
    """x2 is curved, and x1 and x3 are its near copies. Only x4·x5 is a pair."""
    X = centred(N, 6)
    X[:, [1, 3]] = X[:, [2]] + 0.4 * X[:, [1, 3]]
    return X, X[:, 2] ** 2 + X[:, 4] * X[:, 5] + noise(N) / 2


def test_the_t_is_the_textbook_one():
    x, y = noise(30, 1), noise(30)
    line = stats.linregress(x, y)
    found = least_squares(np.vander(x, 3).T, y).t([1, 2], 1)
    assert found == pytest.approx(abs(line.slope) / line.stderr, 1e-5)


def test_the_robust_t_is_that_of_refits_without_each_row():
    X, y = centred(30, 3), noise(30)
    whole = np.linalg.lstsq(X, y)[0]
    shifts = [np.linalg.lstsq(np.delete(X, r, 0), np.delete(y, r))[0] - whole for r in range(30)]
    expected = abs(whole) / np.linalg.norm(shifts, axis=0)
    assert_allclose(
        [least_squares(X.T, y).robust_t([0, 1, 2], at) for at in range(3)], expected, 1e-5
    )


def test_a_familys_t_is_the_root_of_the_likelihood_ratio():
    x = np.arange(400) % 2
    y = respond("binomial", 0.4 * x)
    data = prepare(x[:, None], y, family="binomial")
    target = RefitTarget(data.problem.observed, data.outcome, data.outcome.distribution())
    found = Refit(np.array([np.ones(400), x - 0.5]), target).t([0, 1], 1)
    table = stats.contingency.crosstab(x, y).count
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    assert found**2 == pytest.approx(expected, 0.01)  # the faint prior makes the difference


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-5, 0), (3, 1e4)])
@pytest.mark.parametrize("pair", [(1, 3), ((1, 2), 3)])
def test_a_curved_feature_is_named_in_any_units(unit, origin, pair):
    X, y = curved_data()
    (found,) = caveats(unit * X + origin, unit * y + origin, [pair, (4, 5)], standardize=False)
    assert "curved effect of 'x2' can take the place of 'x1 " in found and "x4" not in found


def test_a_curved_covariate_is_a_rival():
    X, y = curved_data()
    (found,) = caveats(X, y, [(1, 2), (3, 4)], covariates=["x2"])  # numbered without it
    assert "curved effect of 'x2' can take the place of 'x1 × x3'" in found


@pytest.mark.parametrize("family", FAMILIES)
def test_a_curve_is_named_in_every_family(family):
    named = 0
    for seed in range(10):
        X = centred(400, 6, seed)
        X[:, :3] = 0.95 * noise(400, seed + 10)[:, None] + 0.32 * X[:, :3]
        y = respond(family, 0.7 * (X[:, 0] + X[:, 1] ** 2 - 1), seed)
        named += "A curved effect of" in "".join(
            worded(X, y, [(0, 1)], [0], family=family).values()
        )
    assert named >= 9


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("levels", [2, 4])
def test_a_pair_with_a_covariate_is_a_rival(family, levels):
    named = 0
    for seed in range(10):
        X = pd.DataFrame(centred(400, 4, seed)).add_prefix("x")
        site = np.arange(400) % levels
        X["x0"] += 2.5 * (site == 1)
        y = respond(family, 2 * (site == 1) * X["x1"].to_numpy(), seed)
        X["site"] = pd.Categorical(site)
        found = "".join(caveats(X, y, [(0, 1)], [1], family=family, covariates=["site"]))
        named += "'site=1 × x1'" in found and "can take the place of 'x0 × x1'" in found
    assert named >= 9


def test_a_rival_spares_a_real_pair_of_the_same_feature():
    X = centred(N, 6)
    X[:, 5] = X[:, 5] + 1.5 * X[:, 1]
    y = X[:, 0] * X[:, 5] + 0.5 * X[:, 0] * X[:, 2] + X[:, 3] * X[:, 4] + noise(N)
    (found,) = caveats(X, y, [(0, 1), (0, 2), (3, 4)], covariates=["x5"])
    assert "place of 'x0 × x1'." in found


def test_a_pair_that_between_leaves_out_is_a_rival():
    X = centred(N, 6)
    X[:, 1] += X[:, 5]
    y, pairs = X[:, 0] * X[:, 5] + noise(N), kit.Between("x0", ["x1", "x2"])
    assert "'x5 × x0', can take the place of 'x0 × x1'" in caveats(X, y, [(0, 1)], pairs=pairs)[0]


def test_a_small_factorial_design_is_checked():
    X = np.repeat(np.arange(8)[:, None] >> np.arange(3) & 1, 2, axis=0) - 0.5
    assert not worded(X, 9 * X[:, :2].sum(1) + 20 * X[:, :2].prod(1) + noise(16), [(0, 1)], [0, 1])


def test_a_cause_of_one_pair_puts_its_like_in_doubt():
    X = centred(N, 6)
    y = (
        np.exp(X[:, :4].sum(1) / 4)
        + 0.15 * X[:, 2] * X[:, 3]
        + X[:, 4] * X[:, 5] / 5
        + noise(N) / 10
    )
    (found,) = caveats(X, y, [(0, 1), (2, 3), (4, 5)], range(4))
    assert "'x0 × x1', 'x2 × x3'." in found


@pytest.mark.parametrize("limit", ["rows", "memory"])
def test_skipped_checks_are_named_with_the_pair(limit, monkeypatch):
    if limit == "memory":
        monkeypatch.setattr(checks, "MAX_ELEMENTS", 100)
    n = 14 if limit == "rows" else N
    found = worded(centred(n, 6), noise(n), [(0, 1)], range(4))
    assert "skipped for 'x0 × x1'" in found["not checked"]


def test_only_a_pair_of_correlated_features_may_stand_for_an_unmeasured_one():
    X = centred(400, 6)
    X[:, 1] += 0.3 * X[:, 0]
    y = X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] + noise(400)
    ((label, text),) = worded(X, y, [(0, 1), (2, 3)]).items()
    assert label == "correlated" and "of 'x0 × x1' are" in text


@pytest.mark.parametrize(("origin", "is_marker"), [(0, True), (1, False)])
def test_a_pair_of_linked_allele_counts_is_withheld_and_one_of_doses_is_not(origin, is_marker):
    alleles = np.random.default_rng(0).random((2, 400, 4)) < 0.4
    alleles[:, :200, 1] = alleles[:, :200, 0]
    X = alleles.sum(0)
    y = X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] + noise(400)
    audit, (found,) = judged(X + origin, y, [(0, 1), (2, 3)], range(4))
    assert found.label == ("linked markers" if is_marker else "correlated")
    assert found.withholds == is_marker and found.findings == audit.findings[4:5]


def test_a_class_and_a_sex_are_no_markers_however_they_are_coded():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"class": rng.integers(0, 3, 900)})
    X["male"], X["port"] = 1 * (rng.random(900) < 0.4 + X["class"] / 8), rng.integers(0, 3, 900)
    y = 3 * X["class"] * X["male"] + noise(900)
    assert set(worded(X, y, [(0, 1)], [0, 1])) == {"correlated"}
    X["class"] = X["class"] > 1
    y = 3 * X["class"] * X["male"] + noise(900)
    assert worded(X.astype("category"), y, [(0, 1)], [0, 1]) == {}


@pytest.mark.parametrize("is_map", [False, True])
def test_columns_of_zeros_and_ones_are_markers_only_along_a_map(is_map):
    chances = np.where(np.arange(30) == 1, 0.2, 0.2 if is_map else 0.5)
    X = (np.random.default_rng(0).random((400, 30)) < chances).cumsum(1) % 2
    found = worded(X, 3 * X[:, 0] * X[:, 1] + noise(400), [(0, 1)], [0, 1])
    assert set(found) == {"linked markers" if is_map else "correlated"}


def test_a_curve_takes_the_place_of_several_pairs_that_share_it():
    X = centred(400, 6)
    X[:, :3] = 0.95 * noise(400, 10)[:, None] + 0.32 * X[:, :3]
    audit, found = judged(X, 0.7 * X[:, 1] ** 2 + noise(400), [(0, 1), (1, 2)])
    assert [(each.label, each.findings, each.withholds) for each in found] == [
        ("curve", audit.findings, True)
    ]


def test_pairs_from_the_scale_of_y_are_named():
    X = centred(N, 6)
    y = np.exp(X[:, :4].sum(1) / 4) + noise(N) / 10
    assert "'x0 × x1'" in worded(X, y, [(0, 1), (2, 3)], range(4))["scale of y"]


@pytest.mark.parametrize("rare", [False, True])
def test_a_pair_of_one_row_is_doubted(rare):
    X, y = centred(N, 6), noise(N)
    X[0, :2], y[0] = 4, 12
    if rare:  # only that row has both
        X[:, :2] = np.arange(N)[:, None] % [2, 4] == [0, 1]
        X[0, :2] = 1
    (found,) = caveats(X, y, [(0, 1)])
    assert "rests on a few rows" in found or "rests on rows that are noisier" in found


def test_markers_that_never_meet_have_no_pair_of_their_own():
    X = centred(N, 6)
    X[:, :2] = np.arange(N)[:, None] % 3 == [0, 1]
    (found,) = caveats(X, 2 * X[:, :2].sum(1) + noise(N), [(0, 1)])
    assert "Main effects of the same features" in found


def test_an_uncentred_pair_can_stand_in_for_a_main_effect():
    X = centred(N, 6) + 10 * (np.arange(6) == 1)
    (found,) = caveats(X, X[:, 0] + noise(N), [(0, 1)], standardize=False)
    assert "Main effects of the same features" in found


def test_an_outlier_in_one_feature_does_not_hide_the_curve_of_another():
    X, y = curved_data()
    X[0, 4:], y[0] = (10, 0), 12
    assert "curved effect of 'x2'" in "".join(caveats(X, y, [(1, 3), (4, 5)]))


def test_known_uneven_noise_is_no_cause_for_doubt():
    X = centred(N, 6)
    sd = 0.2 + 3 * (X[:, 0] * X[:, 1]) ** 2
    y = 1.5 * X[:, 0] * X[:, 1] + sd * noise(N)
    assert caveats(X, y, [(0, 1)]) and not caveats(X, y, [(0, 1)], precision_weights=sd**-2)


@pytest.mark.parametrize("kind", ["faint", "markers", "beside a curve", "pooled"])
def test_a_real_pair_is_seldom_doubted(kind):
    doubted = 0
    for seed in range(100):
        X = centred(N, 6, seed)
        X, pair = np.sign(X) if kind == "markers" else X, (0, 1)
        if kind == "pooled":  # led by a stand-in
            X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
            X[:, 2], pair = X[:, 1] + X[:, 2] / 2, (0, (2, 1))
        y = X[:, :2].sum(1) + (0.4 if kind == "faint" else 1) * X[:, :2].prod(1) + noise(N, seed)
        y += (kind == "beside a curve") * 1.5 * X[:, 0] ** 2
        doubted += bool(caveats(X, y, [pair], [0, 1]))
    assert doubted <= 5


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_a_real_pair_is_seldom_doubted_in_any_family(family):
    doubted = 0
    for seed in range(40):
        X = centred(N, 6, seed)
        y = respond(family, X[:, 0] - X[:, 1] / 2 + X[:, :2].prod(1) + X[:, 5] / 2, seed)
        doubted += bool(caveats(X, y, [(0, 1)], [0, 1], family=family, covariates=["x5"]))
    assert doubted <= 2


def test_a_caveat_carries_its_remedy_and_can_name_one_finding():
    audit, found = judged(*curved_data(), [(1, 3), (1, 2), (4, 5)])
    (curve,) = (each for each in found if each.label == "curve")
    assert (curve.remedy, curve.columns) == (Option("curves", True), (2,))
    assert curve.findings == audit.findings[:2]
    own = curve.about_only(curve.findings[1], audit.namer)
    assert own.cause == "A curved effect of 'x2' can take the place of 'x1 × x2'."
