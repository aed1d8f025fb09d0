import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kit._mcmc.trace import Trace
from kit._model.parameters import Globals
from kit._solvers.base import Draw
from tests.oracles import quick


@quick
@given(
    seed=st.integers(0, 2**32),
    count=st.integers(1, 12),
    cut=st.integers(0, 12),
    every=st.integers(1, 4),
)
def test_replay_gives_back_every_draw_from_the_changes_alone(seed, count, cut, every):
    rng = np.random.default_rng(seed)
    local, draws, pieces, changes = rng.random(9), [], [], 0
    for _ in range(count):
        is_new = rng.random(9) < rng.choice([0, 0.3, 1])
        before, local = local, np.where(is_new, rng.random(9), local)
        draws.append(Draw(Globals(*rng.random(5)), local, rng.random(2)))
        pieces.append(Trace.of_draw(before, draws[-1], False, 1))
        changes += is_new.sum()
    trace = Trace.join([Trace.join(pieces[:cut]), None, Trace.join(pieces[cut:])])

    assert len(trace.changed) == changes
    for _ in range(2):  # a replay must leave the trace as it was
        for found, expected in zip(trace.draws(every), draws[::every], strict=True):
            assert_array_equal(np.concatenate(found[:3]), np.concatenate(expected[:3]))
