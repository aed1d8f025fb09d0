import numpy as np
import pandas as pd
import pytest

from kit._command import results


@pytest.fixture(scope="session")
def traits():
    """`y` has two main effects and their pair, `z/1` one main effect, and `flat` is constant."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 3)).round(3), columns=["=a", "b", "c"])
    table["batch"] = rng.choice(["01", "1", "NA"], 80)
    table["id"] = [f"s{n}" for n in range(80)]
    table["y"] = 2 * (table["=a"] + table["b"] + table["=a"] * table["b"]) + rng.normal(0, 0.5, 80)
    table["z/1"] = 3 * table["c"] + rng.normal(0, 0.5, 80)
    table["flat"] = 1.0
    table.loc[:1, "y"] = np.nan
    return table


@pytest.fixture
def here(traits, tmp_path, monkeypatch):
    """An empty folder but for traits.csv."""
    monkeypatch.chdir(tmp_path)
    traits.to_csv("traits.csv", index=False)
    return tmp_path


@pytest.fixture
def no_report(monkeypatch):
    """Its plots take longer than these fits."""
    monkeypatch.setattr(results, "save_report", lambda *_: None)
