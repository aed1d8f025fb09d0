"""A run that is cut short, by a time limit or by Ctrl-C, loses nothing."""

import errno
import re
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import kit
from kit import _fit, _run, _time_limit
from kit._io import files
from kit._mcmc.chain import MarginalSampler
from kit._search import pair_scan
from kit._util import stopping
from kit.sklearn import KITClassifier, KITRegressor
from tests.posterior import cases

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")

X, Y = cases.narrow_data()
RUN = {"warmup": 10, "draws": 20}  # 60 sweeps over the two chains
UNFINISHED = {"chains": 2, "warmup": 30, "draws": 20}
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def draws(fit):
    return fit.to_datatree([])["posterior"]["tau1"].to_numpy()


@pytest.fixture(scope="module")
def unbroken():
    return draws(cases.quick(X, Y, **RUN))


@pytest.fixture
def after_each_sweep(monkeypatch):
    def install(action):
        step = MarginalSampler.step

        def watched(sampler, state):
            result = step(sampler, state)
            action(result[0])
            return result

        monkeypatch.setattr(MarginalSampler, "step", watched)

    return install


@pytest.fixture
def clock(monkeypatch, after_each_sweep):
    """A sweep takes one second, and nothing else takes any time."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    clock.wait = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(_run, "time", clock)
    monkeypatch.setattr(_time_limit, "time", clock)
    monkeypatch.setattr(_run, "SAVE_SECONDS", 1e9)  # a write takes longer than these runs
    after_each_sweep(lambda _: clock.wait(1))
    return clock


def slowed(function, clock, seconds):
    return lambda *given, **named: (clock.wait(seconds), function(*given, **named))[1]


def test_a_limit_returns_the_draws_so_far_and_the_run_can_go_on(unbroken, clock, tmp_path):
    path, saved = tmp_path / "run.nc", tmp_path / "saved.nc"
    with pytest.warns(kit.ConvergenceWarning):
        cut = kit.fit(X, Y, chains=2, n_jobs=1, time_limit=38, checkpoint=path, **RUN)
    assert clock.now == 38 and "of 9 draws" in repr(cut)
    cut.save(saved)
    for fit in (cut, kit.load(path), kit.load(saved)):
        assert not fit._record.finished and np.array_equal(draws(fit), unbroken[:, :9])
        longer = fit.extend(11)
        assert longer._record.finished and np.array_equal(draws(longer), unbroken)
    clock.now = 0
    resumed = cases.quick(X, Y, time_limit=1000, checkpoint=path, **RUN)
    assert clock.now == 60 - 38
    assert resumed._record.finished and np.array_equal(draws(resumed), unbroken)


def test_the_clock_starts_at_the_call(clock, monkeypatch):
    monkeypatch.setattr(_fit, "prepare", slowed(_fit.prepare, clock, 100))
    assert draws(cases.quick(X, Y, time_limit=128, **RUN)).shape == (2, 4)


@pytest.mark.parametrize("limit", [30, 30.5, 31])
def test_a_limit_just_after_warm_up_gives_each_chain_a_draw(limit, clock):
    assert draws(cases.quick(X, Y, chains=3, time_limit=limit, **RUN)).shape == (3, 1)


def test_a_limit_in_warm_up_says_how_long_it_needs_without_the_compiling(
    unbroken, clock, after_each_sweep, tmp_path
):
    path, compiling = tmp_path / "run.nc", [50]
    after_each_sweep(lambda _: clock.wait(compiling.pop() if compiling else 0))
    with pytest.raises(kit.InputError, match=r"20% of warm-up.* 16 seconds more.*keeps the"):
        cases.quick(X, Y, time_limit=0.5, checkpoint=path, **RUN)
    with pytest.raises(kit.InputError, match="before every chain had a draw"):
        kit.load(path)
    clock.now = 0
    assert np.array_equal(draws(cases.quick(X, Y, checkpoint=path, **RUN)), unbroken)
    assert clock.now == 60 - 4


@pytest.mark.parametrize("estimator, y", [(KITRegressor, Y), (KITClassifier, Y > 50)])
@pytest.mark.parametrize("bad", [0, -1, np.nan, "60", True, np.True_, np.timedelta64(5, "m")])
def test_a_bad_limit_is_refused(estimator, y, bad):
    with pytest.raises(kit.InputError, match="seconds above 0"):
        estimator(time_limit=bad).fit(X, y)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_a_limit_ends_a_long_search_for_pairs(family, clock, monkeypatch):
    monkeypatch.setattr(pair_scan, "TILE_ROWS", 8)
    monkeypatch.setattr(pair_scan, "TILE_COLUMNS", 8)  # so 80 features have 55 tiles
    monkeypatch.setattr(_fit._ScanWatch, "__call__", slowed(_fit._ScanWatch.__call__, clock, 1))
    with pytest.raises(kit.InputError, match="in the search for pairs") as caught:
        cases.quick(*cases.wide_data(), family=family, time_limit=10)
    assert clock.now == 10
    assert 45 <= int(re.search(r"at least (\d+) seconds", str(caught.value))[1]) <= 56


def test_a_limit_ends_the_search_for_the_mode(clock, monkeypatch):
    def endless(*_):
        for _ in range(100):
            clock.wait(1)
            stopping.check()

    monkeypatch.setattr("kit._mcmc.map.find_mode", endless)
    with pytest.raises(kit.InputError, match=r"found the mode.*more than 7 seconds"):
        cases.quick(X, Y, method="map", time_limit=7)


def press_ctrl_c():
    """From a chain's thread, which goes on once it has been asked to stop."""
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    for _ in range(3_000):
        if stopping.requested():
            return
        time.sleep(0.01)
    raise AssertionError("the thread was not asked to stop")


@pytest.fixture
def ctrl_c(monkeypatch):
    monkeypatch.setattr(_run, "SLICE_SECONDS", 1e9)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def chain_threads():
    return [thread for thread in threading.enumerate() if thread.name == "kit"]


@needs_signals
@pytest.mark.parametrize("extends", [False, True])
def test_ctrl_c_stops_the_threads_and_keeps_their_draws(
    extends, unbroken, ctrl_c, after_each_sweep
):
    short = cases.quick(X, Y, warmup=10, draws=3, n_jobs=2)
    both, pressed = threading.Barrier(2, timeout=60), []

    def interrupt_both(state):
        if state.sweeps == 10 + 7 and not pressed:
            if both.wait() == 0:
                press_ctrl_c()
                press_ctrl_c()  # an impatient second one
                time.sleep(0.1)
                pressed.append(True)
            both.wait()

    after_each_sweep(interrupt_both)
    with pytest.raises(kit.Interrupted, match="7 draws") as caught:
        short.extend(17) if extends else cases.quick(X, Y, n_jobs=2, **RUN)
    assert pressed and not chain_threads()
    fit = caught.value.fit
    assert not fit._record.finished and np.array_equal(draws(fit), unbroken[:, :7])
    assert np.array_equal(draws(fit.extend(13)), unbroken)


@needs_signals
def test_ctrl_c_stops_a_pass_over_the_draws(ctrl_c):
    stream, seen = cases.quick(X, Y, n_jobs=2, **RUN)._stream, []

    def work(at, trace):
        for draw in trace.draws():
            if at == 0:
                seen.append(draw)
                press_ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        stream.over_chains(work)
    assert len(seen) == 1 and not chain_threads()


@pytest.mark.parametrize(
    "where, kept", [("_fit.prepare", None), ("_run._advance", None), ("_fit.checked", 20)]
)
def test_ctrl_c_before_and_after_the_draws(where, kept, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"kit.{where}", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        cases.quick(X, Y, **RUN)
    fit = caught.value.fit
    assert fit is None if kept is None else fit._record.finished and draws(fit).shape == (2, kept)


def write_unfinished(path, X, y):
    """As the sample files were: stopped by Ctrl-C when one chain has 13 draws and the other 10."""
    lengths = [UNFINISHED["warmup"] + draws for draws in (13, 10)]

    def advance(sampler, state, until, *_):
        if until > UNFINISHED["warmup"]:
            if not lengths:
                raise KeyboardInterrupt
            until = lengths.pop(0)
        return sampler.advance(state, until - state.sweeps)

    with patch.object(_run, "_advance", advance), suppress(KeyboardInterrupt):
        cases.quick(X, y, checkpoint=path, **UNFINISHED)


@pytest.mark.parametrize("version", [2, 3, "present"])
def test_chains_of_unequal_length_lose_nothing(version, clock, tmp_path):
    """The chains of an older sampler warm up again."""
    (wide, y), path = cases.wide_data(), tmp_path / "run.nc"
    X = pd.DataFrame(wide[:, :6]).add_prefix("x")
    if version == "present":
        write_unfinished(path, X, y)
        new_warmup = clock.now = 0
    else:
        saved = Path(__file__).parent / f"posterior/saved/format-{version}-unfinished.nc"
        shutil.copyfile(saved, path)
        new_warmup = 2 * UNFINISHED["warmup"]
    fit = kit.load(path)
    assert fit._record.run.draws == [13, 10] and "of 10 draws" in repr(fit)
    assert fit.extend(2)._record.run.draws == [13, 12] and clock.now == new_warmup + 2
    resumed = cases.quick(X, y, checkpoint=path, **UNFINISHED)
    assert clock.now == 2 * new_warmup + 2 + 17
    pd.testing.assert_frame_equal(fit.extend(2).extend(8).groups(), resumed.groups())


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), kit.InputError("No space")])
def test_a_checkpoint_that_cannot_be_written_warns_and_the_run_goes_on(
    error, unbroken, clock, monkeypatch, tmp_path
):
    tries, path = [], tmp_path / "run.nc"

    def failing(*given):
        tries.append(given)
        raise error

    monkeypatch.setattr(files, "write", failing)
    monkeypatch.setattr(_run, "SAVE_SECONDS", 10)
    with pytest.warns(UserWarning, match="Could not write.*No space") as caught:
        fit = cases.quick(X, Y, checkpoint=path, **RUN)
    first, last = (str(each.message) for each in caught)
    assert len(tries) > 2 and "goes on" in first and "fit.save" in last
    assert np.array_equal(draws(fit), unbroken)
    with pytest.warns(UserWarning, match="No space"), pytest.raises(kit.InputError) as refusal:
        cases.quick(X, Y, checkpoint=path, time_limit=5, **RUN)
    assert "keeps the work" not in str(refusal.value)
