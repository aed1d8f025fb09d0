"""The Auto MPG experiment, in its quick form."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from experiments import auto_mpg


def test_the_cars_have_their_columns_and_a_hundred_of_noise():
    cars = auto_mpg.cars_with_noise(np.random.default_rng(0))
    assert cars.shape == (392, 108)
    assert cars.notna().all(axis=None)
    assert cars.loc[0, ["mpg", "weight", "year", "origin"]].tolist() == [18, 3504, 1970, "USA"]
    assert cars.filter(like="noise_").corrwith(cars["mpg"]).abs().max() < 4 / 392**0.5


def test_noise_counts_on_either_side_of_a_selected_finding_and_as_a_stand_in():
    members = [(("year", "noise_1"),), (("weight",), ("noise_2",)), (("noise_3",),)]
    found = pd.DataFrame({"members": members, "selected": [True, True, False]})
    assert auto_mpg.selected_noise(SimpleNamespace(findings=lambda: found)) == {
        "noise_1",
        "noise_2",
    }


@pytest.mark.examples
@pytest.mark.long_run
def test_the_fits_find_weight_and_year_and_predict_held_out_cars(capsys):
    auto_mpg.main(["--quick"])
    output = capsys.readouterr().out
    assert re.findall(r"314 rows, 107 features, ([\d,]+) pairs", output) == ["5,671", "0"]

    with_pairs, without, with_curves = re.findall(r"Selected .*\n((?:  .*\n)+)", output)
    for selected in (with_pairs, without):
        assert re.search(r"^  weight( \(\+\d\))? +line +-0\.00\d", selected, re.MULTILINE)
        assert re.search(r"^  year +line +0\.[5-8]", selected, re.MULTILINE)
    assert "×" in with_pairs
    assert "×" not in without
    assert re.search(r"^  year +curve", with_curves, re.MULTILINE)
    assert re.search(r"^ *year +mean +lower +upper$", output, re.MULTILINE)

    errors = re.findall(
        r"(?:pairs|only|curves) +([\d.]+) +\d+%", output.partition("78 held-out")[2]
    )
    assert len(errors) == 3
    assert all(2 < float(error) < 4 for error in errors)  # the sd of mpg is 7.8
