"""Files that earlier releases wrote must keep working. `saved/make.py` writes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kit
from kit._posterior.storage import FORMAT_VERSION
from tests.posterior.saved.make import numbers

FILES = sorted(Path(__file__).with_name("saved").glob("format-*.nc"))


def test_every_version_has_a_file():
    versions = {int(path.stem.split("-")[1]) for path in FILES}
    assert versions == set(range(1, FORMAT_VERSION + 1)), "run tests/posterior/saved/make.py"


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_file_gives_its_numbers_and_can_be_extended(path):
    fit, expected = kit.load(path), json.loads(path.with_suffix(".json").read_text())
    found = numbers(fit, pd.DataFrame(expected["new"]))
    for name, values in expected["numbers"].items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-6, err_msg=name)
    if path.stem.endswith("map"):
        return  # it has no chains
    before, after = (each.to_datatree([])["posterior"]["tau1"] for each in (fit, fit.extend(5)))
    assert after[:, :-5].equals(before) and np.ptp(after[:, -5:].to_numpy(), axis=1).all()
