"""The coefficients that spike and slab keeps, against their Gaussian given the rest of the draw."""

import numpy as np
import pandas as pd
from scipy.stats import kstest

import kit
from kit._model.covariance import UNPENALISED_VARIANCE
from tests.posterior import cases


def test_they_follow_the_regression_on_the_terms_that_are_in():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100, 13))).add_prefix("x")
    X["site"], weights = rng.choice(list("uvw"), 100), rng.uniform(0.3, 3, 100)
    y = X.iloc[:, :10].sum(axis=1) + X["x0"] * (X["site"] == "u") + rng.normal(0, weights**-0.5)
    options = {"covariates": "x9", "precision_weights": weights, "warmup": 15, "draws": 150}
    stream = cases.quick(X, y, prior=kit.SpikeAndSlab(), **options)._analysis.stream
    rows, (response, precision), errors = stream.problem.rows, stream.problem.observed, []
    for draw in stream.draws(300):
        columns = np.vstack([rows.unpenalised, rows.columns(draw.included)])
        variances = np.r_[[UNPENALISED_VARIANCE] * 2, draw.variances(draw.included)]
        weighted = columns * precision / draw.scales.sigma**2
        inverse = weighted @ columns.T + np.diag(1 / variances)
        mean = np.linalg.solve(inverse, weighted @ response)
        errors += list(
            (np.r_[draw.coefficients, draw.effects] - mean) @ np.linalg.cholesky(inverse)
        )
    assert len(errors) > 300 * 12 and kstest(errors, "norm").pvalue > 0.001
