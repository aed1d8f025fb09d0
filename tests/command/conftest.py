import re

import numpy as np
import pandas as pd
import pytest

from kit._command import outputs, terminal
from kit._options import ABOUT

# An argument, a call or a library. The tests' own columns have no such names.
PYTHON = re.compile(
    rf"(?<![\w-])({'|'.join(ABOUT)}|unseen|min_maf|decimal|thousands|expected|tau1|sigma)="
    r"|\b(kit|fit|pandas|numpy)\.(?!nc\b)[A-Za-z]|\b(astype|set_index)\("
)


@pytest.fixture(autouse=True)
def no_message_names_python(monkeypatch):
    """In every test of the command. Only a sentence that says so may send the user to Python."""
    shown, write = [], terminal.tqdm.write

    def record(text, **more):
        shown.append(text)
        write(text, **more)

    monkeypatch.setattr(terminal.tqdm, "write", record)
    yield
    texts = (" ".join(text.split()) for text in shown if "Traceback" not in text)
    sentences = (each for text in texts for each in text.split(". "))
    assert not [each for each in sentences if PYTHON.search(each) and "Python" not in each]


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
    monkeypatch.setattr(outputs, "write_report", lambda *_: None)
