"""Summaries of Gaussian mixtures, against SciPy."""

import numpy as np
import pytest
from scipy.stats import norm

from kit._posterior.effects import Summary
from kit._posterior.mixture import Mixture
from tests.posterior.oracle import summarise

RNG = np.random.default_rng(0)
SHAPE = (20, 2, 50)
SPIKES = np.exp(RNG.normal(-6, 5, SHAPE))
MIXTURES = {
    "plain": (RNG.normal(1, 0.3, SHAPE), RNG.uniform(0.1, 0.3, SHAPE)),
    "spike and slab": (SPIKES * RNG.normal(size=SHAPE), SPIKES**2),
    "two modes": (RNG.choice([0, 50.0], SHAPE, p=[0.31, 0.69]), np.exp(RNG.normal(-4, 2, SHAPE))),
    "narrow and far": (RNG.normal(1e3, 1e-4, SHAPE), np.full(SHAPE, 1e-8)),
    "one component": (RNG.normal(size=(20, 1, 1)), np.ones((20, 1, 1))),
}


@pytest.mark.parametrize("level", [0.555, 0.99])
@pytest.mark.parametrize("name", MIXTURES)
def test_summaries(name, level):
    means, variances = MIXTURES[name]
    found = np.transpose(Summary.of(Mixture(means, variances), level))
    for row, m, v in zip(found, means, variances, strict=True):
        expected = summarise(m.ravel(), v.ravel(), level)
        np.testing.assert_allclose(row[[0, 1, 4]], np.take(expected, [0, 1, 4]), 1e-8, 1e-12)
        # On the probability scale, since a quantile between two modes is barely determined.
        shares = [norm.cdf(bound, m, np.sqrt(v)).mean() for bound in row[2:4]]
        np.testing.assert_allclose(shares, [(1 - level) / 2, (1 + level) / 2], atol=1e-6)


def test_tiny_false_sign_rates_keep_their_digits_on_both_sides():
    mixture = Mixture(np.reshape([12.0, -12.0], (2, 1, 1)), np.ones((2, 1, 1)))
    np.testing.assert_allclose(mixture.false_rates().lfsr, norm.sf(12))


@pytest.mark.parametrize("level, max_lfsr", [(0.99, 0.005), (0.9, 0.05)])
@pytest.mark.parametrize("draws", [300, 1000])
def test_intervals_of_sampled_coefficients_agree_with_lfsr(level, max_lfsr, draws):
    wrong_signs = np.arange(60)[:, None, None]
    means = np.where(np.arange(draws) < wrong_signs, -1000.0, 1.0)
    summary = Summary.of(Mixture(np.vstack([means, -means]), np.zeros((120, 1, draws))), level)
    assert ((summary.lower * summary.upper > 0) == (summary.lfsr <= max_lfsr)).all()
