"""The benchmarks' own logic. They take too long to run here, and no test depends on a timing."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpyro.infer.util import log_density

import kit
from kit._model.problem import GaussianData
from tests.oracles import Explicit, Layout, rows_of, scales_of


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "experiments")
    return importlib.import_module


@pytest.mark.parametrize("name", ["kernel_nuts", "woodbury"])
def test_a_peer_has_our_likelihood(script, name):
    X, y, _ = kit.datasets.simulate(12, 4)
    X, y, local = X / X.std(0), y / y.std(), np.array([3.0, 0.5, 1.0, 2.0])
    values = {"sigma": 0.7, "tau1_unit": 0.9, "rho": 1.5, "lambda": local}
    site = log_density(getattr(script("peers"), name), (X, y), {}, values)[1]["y"]
    model = Explicit(Layout.of("plain", 4), rows_of(X.T), GaussianData(y, np.ones(12)))
    expected = model.log_likelihood(scales_of(0.7, 0.9 / 12**0.5, 1.5), local)
    assert site["fn"].log_prob(y) == pytest.approx(expected - 6 * np.log(2 * np.pi), abs=0.01)


def test_a_new_run_replaces_only_its_own_rows(script, tmp_path):
    record, path = script("measure").record, tmp_path / "results.csv"
    for case, seconds in [("a", 1), ("b", 2), ("a", 3)]:
        record(path, case, [{"seconds": seconds}])
    assert pd.read_csv(path).set_index("case")["seconds"].to_dict() == {"a": 3, "b": 2}


def test_a_study_resumes_to_the_result_of_an_unbroken_one(script, tmp_path):
    def study(folder, replicates):
        arguments = ["--out", str(tmp_path / folder), "--jobs", "1"]
        script("replicates").run_study("", "toy", {"a": toy}, replicates, arguments=arguments)
        return pd.read_csv(tmp_path / folder / "toy.csv").iloc[0]

    def toy(rng, quick):
        values.append(rng.normal())
        return {"method": {"measure": values[-1]}}

    values = []
    whole, _, resumed = study("whole", 5), study("parts", 2), study("parts", 5)
    assert values[:5] == values[5:]
    expected = [np.mean(values), np.std(values[:5], ddof=1) / 5**0.5, 5]
    for found in (whole, resumed):
        assert list(found[["mean", "standard_error", "replicates"]]) == pytest.approx(
            expected, 1e-3
        )


def test_methods_are_kept_apart_on_the_same_data(script, tmp_path):
    def study(*arguments):
        arguments = [*arguments, "--out", str(tmp_path), "--jobs", "1"]
        kinds = {"methods": ["early", "late"], "groups": {"first": ["a"]}}
        script("replicates").run_study(
            "", "toy", {"a": toy, "b": toy}, 2, arguments=arguments, **kinds
        )
        return pd.read_csv(tmp_path / "toy.csv").set_index(["setting", "method"])

    def toy(rng, quick, method):
        calls.append(method)
        return {method: {"measure": rng.normal()}}

    calls = []
    study("first", "--methods", "early")
    study("a")
    found = study("a", "--methods", "late", "--again")
    assert calls == ["early"] * 2 + ["late"] * 4
    assert list(found["replicates"]) == [2, 2]
    early, late = found["mean"]
    assert early == pytest.approx(late, 1e-3)


def test_findings_are_scored_by_their_stand_ins_and_aliases(script):
    cases = script("case")
    case = cases.Case(None, None, cases.terms("a", "b", "a b", "e"), allowed=cases.terms("f"))
    rows = [
        ([("near_a", "a")], [], True),
        ([("c",), ("d",)], [("b", "a")], True),
        ([("a",), ("c",)], [], True),  # the only false one
        ([("f",)], [], True),
        ([("e",)], [], False),
    ]
    findings = pd.DataFrame(rows, columns=["members", "aliases", "selected"])
    findings["features"] = [tuple(side[0] for side in each) for each in findings["members"]]
    found = script("plain_call").scores(findings.assign(withheld=False, shape="line"), case)
    assert [found[name] for name in ("fdr", "pair_fdr", "power")] == [1 / 4, 1 / 2, 2 / 4]
    assert not found["right_outcome"]


def test_a_selection_is_scored_against_the_truth(script):
    choice = script("choices").Choice({(0,), (7,), (0, 1), (2, 3), (4, 5)}, np.array([1.0, 3.0]))
    found = script("selection").scores(choice, {(0,), (1,), (0, 1)}, np.array([1.0, 1.0]))
    assert found["false discovery rate"] == 3 / 5
    assert (found["power for main effects"], found["power for pairs"]) == (1 / 2, 1)
    assert (found["F1 for pairs"], found["held-out MSE"]) == (1 / 2, 2)


def test_the_ridge_cox_peer_has_the_partial_likelihood_of_statsmodels(script):
    rng, at = np.random.default_rng(0), np.array([0.5, -1.0])
    X, time, is_event = rng.normal(size=(30, 2)), rng.integers(1, 12, 30), rng.random(30) < 0.6
    fit, gradient = script("ordered_outcomes").partial_likelihood(at, X, time, is_event)
    known = sm.PHReg(time, X, status=is_event)
    np.testing.assert_allclose([fit, *gradient], [known.loglike(at), *known.score(at)])


def test_the_table_of_speed_has_only_this_machines_rows(script):
    speed = script("speed")
    row = {"rows": 200, "features": 1_000, "cores": 2, "seconds": 12.3, "peak_gb": 0.77}
    row |= {"converged": False, "found": 5, "true_terms": 6, "others": 1, "peer": "NUTS"}
    row |= {"peer_seconds": 1_230, "machine": speed.machine()}
    results = pd.DataFrame([row | {"case": "wide"}, row | {"case": "tall", "machine": "another"}])
    assert speed.table(results).splitlines()[4:] == [
        "| Simulated | 200 × 1,000 | Default | 12, not converged | 0.8 | 5 of 6 | 1 | NUTS | 100 |"
    ]
    assert speed.TABLE.search((speed.DOCS / "evidence.md").read_text(encoding="utf-8"))
