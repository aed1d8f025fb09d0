"""With many rows, the results keep their N × N arrays in JAX."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kit
from kit._result import Fit, posterior_of
from kit._util import place
from tests.posterior import cases

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BRIEF = {"chains": 1, "warmup": 4, "draws": 8, "method": "kernel"}


def afresh(fit):
    """With no result kept."""
    record = fit._analysis.record
    return Fit(
        record, posterior_of(record.data, fit._analysis.stream.model, record.run, 1), False, []
    )


def related(n, d):
    X = pd.DataFrame(cases.centred(n, d)).add_prefix("x")
    X["x1"] = X["x0"] + 0.02 * X["x1"]
    y = X["x0"] + X["x2"] * X["x3"] + cases.noise(n)
    return X.assign(id=np.arange(n) % 12), y


@pytest.mark.parametrize(
    "options",
    [
        {"random": "id"},
        {"random": ["id", kit.Kinship()], "prior": kit.SpikeAndSlab(), "triples": True},
        {"random": "id", "prior": kit.SpikeAndSlab(background=True)},
    ],
    ids=["horseshoe", "kinship", "background"],
)
def test_the_device_gives_the_results_of_the_host(options, monkeypatch):
    X, y = related(48, 6)
    fit = cases.quick(X, y, **BRIEF | {"warmup": 20, "draws": 32} | options)

    def numbers(fit):
        tables = fit.main_effects(), fit.groups(), fit.findings(), fit.predict(X[:20])
        tables += fit.predict(X[:3]), fit.random_effects("id"), pd.DataFrame(fit.loo_predict())
        return [each.select_dtypes("number").to_numpy() for each in tables]

    expected = numbers(fit)
    monkeypatch.setattr(place, "MOST_HOST_ROWS", 10)
    on_device = afresh(fit)
    found = numbers(on_device)
    for own, other in zip(found, expected, strict=True):
        assert_allclose(own, other, rtol=1e-5, atol=1e-8)
    assert_allclose(on_device.variance_explained()["mean"].sum(), 1)
    copy = afresh(pickle.loads(pickle.dumps(on_device)))
    for own, other in zip(numbers(copy), found, strict=True):
        np.testing.assert_array_equal(own, other)


def test_no_result_makes_a_square_array_in_numpy():
    n = 1_500
    X, y = related(n, 8)
    options = {"random": "id", "prior": kit.Ridge(), "chains": 1, "warmup": 0, "draws": 2}
    fit = cases.quick(X, y, method="kernel", **options)

    def read(fit):
        fit.findings(), fit.main_effects(), fit.variance_explained(), fit.predict(X[:50])
        fit.loo_predict(), fit.sample_effects(["x0"]), fit.random_effects("id")

    read(fit)  # which imports and compiles
    fresh = afresh(fit)
    tracemalloc.start()
    try:
        read(fresh)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n**2
