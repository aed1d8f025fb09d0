import jax
import numpy as np
from numpy.testing import assert_allclose

from kit._sampling.memo import BATCH, SPARE, Memo


def test_a_memo_gives_the_inner_products_whatever_it_held_before():
    rng, size = np.random.default_rng(0), 2 * BATCH + 3
    columns, response = rng.normal(size=(4 * SPARE, 7)), rng.normal(size=7)

    @jax.jit
    def look_up(memo, keys):
        return memo.holding(keys, lambda at: jax.numpy.asarray(columns)[keys[at]], response)

    memo, keys = Memo.blank(size, 7), np.arange(size)
    for replaced in rng.integers(size + 1, size=30):  # enough to evict every slot several times
        others = np.setdiff1d(np.arange(len(columns)), keys)
        keys = rng.permutation([*keys[replaced:], *rng.choice(others, replaced, replace=False)])
        with jax.enable_x64():
            memo, at = jax.device_get(look_up(memo, keys))
        assert_allclose(memo.gram[at][:, at], columns[keys] @ columns[keys].T, atol=1e-12)
        assert_allclose(memo.cross[at], columns[keys] @ response, atol=1e-12)
