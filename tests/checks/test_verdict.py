"""Whole fits of data that break an assumption. Six features, so that little is compiled."""

import numpy as np
import pytest
from scipy.special import expit

from kit._checks.caveat import ABOUT_THE_RUN, Kind
from tests.posterior import cases
from tests.posterior.cases import centred, noise, quick

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
N = 300
FAMILIES = ["gaussian", "student_t", "binomial", "poisson", "negative_binomial"]


def problems(X, y, **options):
    """By kind, without those about the run."""
    fit = quick(X, y, **{"chains": 1, "warmup": 50, "draws": 50} | options)
    found = zip(fit._verdict.caveats, fit.diagnostics.problems, strict=True)
    return {caveat.kind: text for caveat, text in found if caveat.kind not in ABOUT_THE_RUN}


def respond(family, signal):
    rng = np.random.default_rng(1)
    if family == "binomial":
        return rng.random(len(signal)) < expit(1.5 * signal)
    if family in ("poisson", "negative_binomial"):
        return rng.poisson(np.exp(1 + 0.4 * signal))
    return rng.normal(signal)


@pytest.mark.parametrize("family", FAMILIES)
def test_repeated_measures_are_named_and_single_ones_are_not(family):
    who = np.random.default_rng(0).permutation(N) // 5
    X = centred(N // 5, 6)[who]
    found = problems(X, respond(family, X[:, 0] + 1.5 * noise(N // 5)[who]), family=family)
    assert "Name the subject or the family in random=" in found[Kind.SHARED_RESIDUALS]
    assert problems(X, respond(family, X[:, 0] + X[:, 1] * X[:, 2]), family=family) == {}


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize(("sign", "end"), [(1, "maximum"), (-1, "minimum")])
def test_a_pile_is_named_and_no_logarithm_is_advised(family, sign, end):
    X = centred(N, 6)
    y = sign * np.minimum(X[:, :3].sum(1) + noise(N) / 2, 0.5)
    found = problems(X, y + 0.1, family=family)
    assert f"pile at its {end}" in found[Kind.PILE] and "'x0 × x1'" in found[Kind.PILE]
    assert "logarithm" not in "".join(found.values())


@pytest.mark.parametrize(("end", "value"), [("minimum", 0), ("maximum", 9)])
def test_a_pile_of_counts_is_named(end, value):
    X, rng = centred(N, 6), np.random.default_rng(1)
    y = rng.poisson(np.exp(2 + 0.4 * X[:, 0]))
    y = np.minimum(y, value) if value else y * (rng.random(N) < 0.7)
    assert f"pile at its {end}" in problems(X, y, family="poisson")[Kind.PILE]


def test_a_rounded_y_and_rare_counts_have_no_pile():
    X = centred(N, 6)
    assert problems(X, (X[:, 0] + noise(N)).round()) == {}
    assert problems(X, respond("poisson", X[:, 0] - 7), family="poisson") == {}


def test_a_collapsed_sigma_is_put_down_to_its_cause():
    X = centred(80, 6)
    y = 2 * X[:, 0] + X[:, 0] * X[:, 1]
    ((kind, text),) = problems(X, y).items()
    assert kind is Kind.SIGMA_AT_FLOOR and "leak" in text
    text = problems(X, 1e-5 * (y + noise(80)), standardize=False)[Kind.SIGMA_AT_FLOOR]
    assert "units" in text and "leak" not in text
    rows = np.arange(80) % 15
    with pytest.warns(UserWarning, match="65 of the 80"):
        assert "identical rows" in problems(X[rows], (y + noise(80))[rows])[Kind.SIGMA_AT_FLOOR]


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_derived_outcome_is_named_in_other_families(family):
    X = centred(N, 6)
    y = X[:, 0] > 0 if family == "binomial" else np.exp(3 + X[:, 0] / 2).round()
    assert "leak" in problems(X, y, family=family)[Kind.NO_NOISE]


def test_event_indicators_with_an_offset_are_not_overdispersed():
    X, rng = centred(N, 6), np.random.default_rng(1)
    event, end = rng.exponential(np.exp(-X[:, 0])), rng.exponential(4, N)
    offset = np.log(np.minimum(event, end))
    assert problems(X, event < end, family="poisson", offset=offset) == {}


def test_a_finding_in_doubt_is_marked_in_the_summary():
    X = centred(N, 6)
    X[:, 1] += X[:, 0]
    fit = quick(X, X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] + noise(N), **cases.SHORT)
    lines = {line.split("  ")[1]: line for line in str(fit).splitlines() if line.startswith("  x")}
    assert lines["x0 × x1"].endswith("correlated") and lines["x2 × x3"].endswith("<0.001")


def test_each_threshold_stands_beside_its_own_figure():
    fit = quick(*cases.narrow_data(), chains=1, warmup=0, draws=20)
    text, scales = " ".join(str(fit).split()), fit.hyperparameters().loc[["sigma", "tau1", "tau2"]]
    assert f"Scales: at least {int(scales['ess'].min())} effective draws (100 needed)" in text
    assert "Findings: at least" in text and "(400 needed)" in text
    assert "draws of the chain disagree" in text and "chains disagree" not in text


def test_a_check_that_fails_does_not_cost_the_fit(monkeypatch):
    def singular(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr("kit._checks.verdict.model_caveats", singular)
    assert "could not be made (LinAlgError)" in problems(*cases.narrow_data())[Kind.CHECKS_FAILED]
