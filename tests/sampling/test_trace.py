import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kit._model.trace import Draw, Recorder, Trace
from tests.oracles import quick, scales_of, values_of


@quick
@given(
    seed=st.integers(0, 2**32),
    count=st.integers(1, 12),
    cut=st.integers(0, 12),
    every=st.integers(1, 4),
)
def test_replay_gives_back_every_draw_from_the_changes_alone(seed, count, cut, every):
    rng = np.random.default_rng(seed)
    local, draws, recorders, changes = rng.random(9), [], (Recorder(), Recorder()), 0
    for at in range(count):
        is_new = (rng.random(9) < rng.choice([0, 0.3, 1])) & (at > 0)
        local, changes = np.where(is_new, rng.random(9), local), changes + is_new.sum()
        scales = scales_of(*rng.random(5))
        draws.append(Draw(scales=scales, local=local, coefficients=rng.random(2)))
        recorders[at >= cut].add(draws[-1], False, 1)
    first, second = (each.trace() for each in recorders)
    trace = Trace.join([first, None, second.after(first) if first and second else second])

    def numbers(draw):
        return np.concatenate([values_of(draw.scales), draw.local, draw.coefficients])

    assert len(trace.changed) == changes
    for _ in range(2):  # a replay must leave the trace as it was
        for found, expected in zip(trace.draws(every), draws[::every], strict=True):
            assert_array_equal(numbers(found), numbers(expected))
