"""A y that cannot pass a limit is predicted, plotted and scored as it is recorded."""

import re
from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import kit
from kit._data.data import Data
from kit._data.noise import NoiseModel, NoisePart
from kit._options import Choice
from kit._report.page import render
from tests.posterior import cases

N, SD = 400, 2.0
pytestmark = pytest.mark.filterwarnings("ignore:.*(leave-one-out|leaving out a level|Dropped)")


@cache
def spending():
    """About half of the rows spend nothing. `truth` is each row's mean, by simulation."""
    X = pd.DataFrame(cases.centred(N, 4), columns=["a", "b", "c", "base"])
    eta = 3 * X["a"] + X["base"] + 10
    noise = SD * np.random.default_rng(1).normal(size=(4_000, 1))
    truth = np.maximum(eta.to_numpy() + noise, 10).mean(0)
    return X.assign(id=np.arange(N) % 50, y=np.maximum(eta + SD * cases.noise(N), 10)), truth


@cache
def limited():
    options = {"censored": "at_minimum", "offset": "base", "random": "id", "chains": 1}
    return cases.quick(spending()[0], "y", prior=kit.SpikeAndSlab(), **options)


@pytest.mark.parametrize("by", [None, "id"])
def test_left_out_predictions_are_of_the_recorded_y(by):
    predicted, truth = limited().loo_predict(by), spending()[1]
    assert predicted.min() >= 10
    # Three coefficients and σ, from the half of the rows that is measured.
    assert np.sqrt(np.mean((predicted - truth) ** 2)) < 1.5 * SD * np.sqrt(4 / (N / 2))
    at_limit = np.abs(truth - 10 - SD / np.sqrt(2 * np.pi)) < 0.2  # where clipping a mean gives 10
    assert predicted[at_limit].mean() == pytest.approx(truth[at_limit].mean(), abs=3 * SD / N**0.5)


def test_the_plots_score_it_as_recorded_and_ask_for_no_censoring():
    fit, (table, _) = limited(), spending()
    error = np.sqrt(np.mean((table["y"] - fit.loo_predict()) ** 2))
    assert f"RMSE {error:.3g}" in kit.plots.predictions(fit).get_title("left")
    assert "RMSE" in kit.plots.predictions(fit, table[:40], offset="base").get_title("left")
    points = kit.plots.residuals(fit).collections[0].get_offsets()
    np.testing.assert_allclose(points.sum(1), table["y"])
    plt.close("all")
    page, count = render(fit._analysis), (table["y"] == 10).sum()
    assert f"y has {count} at its least, 10." in repr(fit) and "concordance" not in page


def test_the_summary_describes_the_noise_the_serial_effect_and_who_dropped_the_rows():
    table = spending()[0].drop(columns="id").assign(y=lambda X: X["a"] + cases.noise(N))[:80]
    table.loc[:2, "y"] = np.nan
    options = {"random": kit.Serial(), "missing": "drop", "chains": 1}
    fit = cases.quick(table, "y", prior=kit.SpikeAndSlab(), **options)
    text = " ".join(repr(fit).split())
    assert "Dropped 3 rows" in text
    assert "Serial effect in the order of the rows" in text and "estimated once" in text
    data, noise = fit._analysis.data, NoiseModel([NoisePart.flat("a", table["a"])], 2.5, 0.0, 0.0)
    y = replace(data.y, noise=noise, dropped=None)  # as in a file that kept no reasons
    data, choice = Data(data.design, y), Choice((), "Two go.", dropped=2)
    record = replace(fit._analysis.record, data=data, choices=(choice,))
    text = " ".join(repr(kit.Fit(record, fit._analysis.posterior)).split())
    assert "Dropped 1 row " in text and re.search(rf"Noise sd: [\d.]+\. {noise.note}", text)
