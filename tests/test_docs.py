"""The code in the README and the tutorial runs, and finds what the text says it does."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import kit

pytestmark = pytest.mark.long_run

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's Python blocks in order, in an empty folder, and returns their variables."""

    def run_page(page):
        text = (ROOT / page).read_text(encoding="utf-8")
        blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
        assert blocks, f"{page} has no Python block"
        variables = {"__name__": "__main__"}
        for block in blocks:
            # Blank lines in front, so that a traceback has the page's line numbers.
            code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(code, ROOT / page, "exec"), variables)
        return variables

    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    yield run_page
    plt.close("all")


def terms(table):
    return {(a, None if pd.isna(b) else b) for a, b in table[["feature_a", "feature_b"]].to_numpy()}


def test_the_readme_finds_the_simulated_effects(run):
    fits = [each for each in run("README.md").values() if isinstance(each, kit.Fit)]
    assert fits, "the README keeps no fit in a variable"
    truth = kit.datasets.simulate(200, 50)[2]
    assert terms(fits[0].groups().query("selected")) == terms(truth)
    assert fits[0].diagnostics.converged


def test_the_tutorial_finds_what_it_says(run, tmp_path):
    with pytest.warns(UserWarning, match="Dropped 8 of 406 rows"):
        found = run("docs/tutorial.md")
    fit, cars = found["fit"], found["cars"]
    assert fit.diagnostics.converged
    assert cars["horsepower"].isna().sum() == 6
    assert (cars[list(found["size"].members)].corr() > 0.8).all(axis=None)

    mains = found["mains"].set_index("feature")
    assert {"origin=Europe", "origin=Japan"} < set(mains.index)
    assert mains.loc["year", "lower"] > 0 > mains.loc["weight", "upper"]
    selected = found["findings"].query("selected")
    assert {"year", "weight"} <= {name for members in selected["members_a"] for name in members}
    assert 50 < found["pounds"][0] < found["pounds"][1] < 200
    assert found["shares"]["mean"].idxmax() == "main_effects"
    assert found["predicted"]["mean"].is_monotonic_increasing

    assert "year" in [label.get_text() for label in found["panels"]["A"].get_yticklabels()]
    assert plt.imread(tmp_path / "cars.png").std() > 0
    pd.testing.assert_frame_equal(found["loaded"].groups(), found["findings"])


def test_the_page_on_spike_and_slab_finds_its_faint_pair(run):
    fit = run("docs/spike-and-slab.md")["fit"]
    assert ("x10", "x20") in set(fit.findings().query("selected")["features"])
