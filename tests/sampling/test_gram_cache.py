import jax
import numpy as np
from numpy.testing import assert_allclose

from kit._mcmc.gram_cache import BATCH, SPARE, GramCache


def test_the_cache_gives_the_inner_products_whatever_it_held_before():
    rng, size = np.random.default_rng(0), 2 * BATCH + 3
    columns, response = rng.normal(size=(4 * SPARE, 7)), rng.normal(size=7)

    @jax.jit
    def look_up(gram_cache, keys):
        return gram_cache.fetch(keys, lambda at: jax.numpy.asarray(columns)[keys[at]], response)

    gram_cache, keys = GramCache.blank(size, 7), np.arange(size)
    for replaced in rng.integers(size + 1, size=30):  # enough to evict every slot several times
        others = np.setdiff1d(np.arange(len(columns)), keys)
        keys = rng.permutation([*keys[replaced:], *rng.choice(others, replaced, replace=False)])
        with jax.enable_x64():
            gram_cache, at = jax.device_get(look_up(gram_cache, keys))
        assert_allclose(gram_cache.gram[at][:, at], columns[keys] @ columns[keys].T, atol=1e-12)
        assert_allclose(gram_cache.cross[at], columns[keys] @ response, atol=1e-12)
