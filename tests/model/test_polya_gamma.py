import numpy as np
import pytest

from kit._model.families.polya_gamma import kept, polya_gamma
from tests.oracles import MAX_Z, mean_z

DRAWS = 100_000


@pytest.mark.parametrize("shape", [1, 2.5, 16])
@pytest.mark.parametrize("tilt", [0, 0.5, -3, 10, 50, 180, -400, 1000])
def test_draws_have_the_exact_moments(shape, tilt):
    """From the definition: a sum of Gamma(shape) draws, with these weights."""
    terms = 200_000
    weights = 1 / (2 * np.pi**2 * (np.arange(terms) + 0.5) ** 2 + tilt**2 / 2)
    rest = 1 / (2 * np.pi**2 * terms)  # the sum of all later ones
    mean, variance = shape * (weights.sum() + rest), shape * (weights**2).sum()
    third, transform = 2 * shape * (weights**3).sum(), np.log1p(weights / mean).sum() + rest / mean

    x = polya_gamma(np.random.default_rng(0), np.full(DRAWS, shape), np.full(DRAWS, tilt))
    found = np.column_stack([x, (x - mean) ** 2, (x - mean) ** 3, np.exp(-x / mean)])
    errors = found - [mean, variance, third, np.exp(-shape * transform)]
    assert np.abs(mean_z(errors / errors.std(0))).max() < MAX_Z


def test_the_proposed_jumps_cover_the_real_ones():
    chance = kept(np.geomspace(1e-14, 100, 100_000))
    assert chance.min() >= 0 and chance.max() <= 1 + 1e-12
