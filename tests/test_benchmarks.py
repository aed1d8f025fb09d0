"""The benchmarks' own logic. They take too long to run here, and no test depends on a timing."""

import importlib
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density

import kit
from kit._model.hierarchy import Globals
from kit._model.terms import Observed, Rows
from paper_figs.__main__ import main as draw_figures
from tests.oracles import Explicit, Layout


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
    model = Explicit(Layout.of("plain", 4), Rows(X.T, np.ones((1, 12))), Observed(y, np.ones(12)))
    expected = model.log_likelihood(Globals(0.7, 0.9 / 12**0.5, 1.5, 1.0, 1.0), local)
    assert site["fn"].log_prob(y) == pytest.approx(expected - 6 * np.log(2 * np.pi), abs=0.01)


def test_a_new_run_replaces_only_its_own_rows(script, tmp_path):
    record, path = script("measure").record, tmp_path / "results.csv"
    for case, seconds in [("a", 1), ("b", 2), ("a", 3)]:
        record(path, case, [{"seconds": seconds}])
    assert pd.read_csv(path).set_index("case")["seconds"].to_dict() == {"a": 3, "b": 2}


def test_a_known_pair_is_matched_through_near_copies(script):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "b", "c"])
    X["near_a"] = X["a"] + 0.1 * X["c"]
    groups = pd.DataFrame(
        {"members_a": [("a",), ("b",)], "members_b": [(), ("near_a",)], "lfsr": [0.1, 0.2]}
    )
    found = [
        script("real_data").best_lfsr(groups, term, X) for term in [("a", "b"), ("a",), ("c",)]
    ]
    np.testing.assert_array_equal(found, [0.2, 0.1, np.nan])


def test_the_figures_are_drawn_from_the_recorded_results(tmp_path):
    draw_figures(["--out", str(tmp_path)])
    assert plt.imread(tmp_path / "scaling.png").std() > 0
