"""A run that is cut short, by a time limit or by Ctrl-C, loses nothing."""

import errno
import re
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import kit
from kit import _fit
from kit._checks.verdict import Verdict
from kit._engines.base import Sampler
from kit._engines.horseshoe import map as mode
from kit._fitting import run as _run
from kit._fitting import time_limit as _time_limit
from kit._fitting.scan_watch import ScanWatch
from kit._io import checkpoint, files, scan_checkpoint
from kit._options import Options
from kit._search import pair_scan
from kit._search.tiles import Tiling
from kit._util import progress, stopping
from tests.posterior import cases

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")

X, Y = cases.narrow_data()
RUN = {"warmup": 10, "draws": 20}  # 60 sweeps over the two chains
UNFINISHED = {"chains": 2, "warmup": 30, "draws": 20}
quick = partial(cases.quick, prior=kit.SpikeAndSlab())  # which compiles nothing
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def draws(fit):
    return fit.to_datatree([])["posterior"]["sigma"].to_numpy()


@pytest.fixture(scope="module")
def unbroken():
    return draws(quick(X, Y, **RUN))


@pytest.fixture
def after_each_sweep(monkeypatch):
    def install(action):
        step = Sampler.step

        def watched(sampler, state):
            result = step(sampler, state)
            action(result[0])
            return result

        monkeypatch.setattr(Sampler, "step", watched)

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
        cut = kit.fit(
            X,
            Y,
            prior=kit.SpikeAndSlab(),
            chains=2,
            n_jobs=1,
            time_limit=38,
            checkpoint=path,
            **RUN,
        )
    assert clock.now == 38 and "of 9 draws" in repr(cut)
    cut.save(saved)
    for fit in (cut, kit.load(path), kit.load(saved)):
        assert not fit._analysis.record.finished and np.array_equal(draws(fit), unbroken[:, :9])
        longer = fit.extend(11)
        assert longer._analysis.record.finished and np.array_equal(draws(longer), unbroken)
    clock.now = 0
    resumed = quick(X, Y, time_limit=1000, checkpoint=path, **RUN)
    assert clock.now == 60 - 38
    assert resumed._analysis.record.finished and np.array_equal(draws(resumed), unbroken)


def test_the_clock_starts_at_the_call(clock, monkeypatch):
    monkeypatch.setattr(_fit, "choose", slowed(_fit.choose, clock, 100))
    assert draws(quick(X, Y, time_limit=128, **RUN)).shape == (2, 4)


@pytest.mark.parametrize("limit", [30, 30.5, 31])
def test_a_limit_just_after_warm_up_gives_each_chain_a_draw(limit, clock):
    assert draws(quick(X, Y, chains=3, time_limit=limit, **RUN)).shape == (3, 1)


def test_a_limit_in_warm_up_says_how_long_it_needs_without_the_compiling(
    unbroken, clock, after_each_sweep, tmp_path
):
    path, compiling = tmp_path / "run.nc", [50]
    after_each_sweep(lambda _: clock.wait(compiling.pop() if compiling else 0))
    with pytest.raises(kit.InputError, match=r"20% of warm-up.* 16 seconds more.*keeps the"):
        quick(X, Y, time_limit=0.5, checkpoint=path, **RUN)
    with pytest.raises(kit.InputError, match="before every chain had a draw"):
        kit.load(path)
    clock.now = 0
    assert np.array_equal(draws(quick(X, Y, checkpoint=path, **RUN)), unbroken)
    assert clock.now == 60 - 4


@pytest.fixture
def usual(monkeypatch):
    """Options for the default warm-up, which is made 60 sweeps."""
    sweeps = property(lambda settings: 60 if settings.warmup is None else settings.warmup)
    monkeypatch.setattr(Options, "warmup_sweeps", sweeps)
    return {"warmup": None, "draws": 100}


def warmup_of(fit):
    """Which the fit must own up to, if it is not the usual one."""
    sweeps = fit._analysis.record.setup.warmup
    said = re.findall(r"shortened warm-up from 60 sweeps to (\d+)", " ".join(repr(fit).split()))
    assert said == [str(sweeps)] * (sweeps < 60)
    return sweeps


@pytest.mark.parametrize(
    "limit, wanted, warmup, kept",
    [(80, 100, 20, 20), (80, 5, 35, 5), (130, 5, 60, 5), (300, 100, 60, 90), (0.5, 100, 2, 1)],
)
def test_warm_up_shrinks_to_leave_time_for_draws(limit, wanted, warmup, kept, usual, clock):
    fit = quick(X, Y, time_limit=limit, **usual | {"draws": wanted})
    assert (warmup_of(fit), draws(fit).shape) == (warmup, (2, kept))
    assert clock.now == 2 * (warmup + kept)


def test_compiling_is_not_taken_for_the_pace(usual, clock, after_each_sweep):
    compiling = [10, 0, 20]  # in the first two slices
    after_each_sweep(lambda _: clock.wait(compiling.pop() if compiling else 0))
    assert warmup_of(quick(X, Y, time_limit=30 + 240, **usual)) == 60


def test_no_draw_comes_from_a_chain_that_adapts(usual, clock, monkeypatch):
    """One chain is so much the faster that it is past the end of the shortened warm-up."""
    advance, keys, last_adapted, first_kept = Sampler.advance, [], {}, {}

    def uneven(sampler, state, sweeps, pause):
        keys.append(key := tuple(state.key))
        new, trace = advance(sampler, state, sweeps, lambda: key != keys[0] and pause())
        clock.wait((state.sweeps - new.sweeps + 1) * (key == keys[0]))
        if state.sweeps < sampler.warmup:
            assert not first_kept
            last_adapted[key] = min(new.sweeps, sampler.warmup) - 1
        if trace is not None:
            first_kept.setdefault(key, new.sweeps - trace.size)
        return new, trace

    monkeypatch.setattr(Sampler, "advance", uneven)
    fit = quick(X, Y, time_limit=12, **usual)
    assert list(first_kept.values()) == [60, warmup_of(fit)] and warmup_of(fit) < 60
    assert all(first_kept[key] == last + 1 for key, last in last_adapted.items())
    assert draws(fit.extend(3)).shape == (2, draws(fit).shape[1] + 3)


@pytest.mark.parametrize("large", [False, True])
def test_a_shortened_run_goes_on_alike_by_every_way(large, usual, clock, monkeypatch, tmp_path):
    path, killed, write = tmp_path / "run.nc", tmp_path / "killed", checkpoint.Writer.write

    def copying(writer, record, **options):
        is_written = write(writer, record, **options)
        if record.run.common_draws and not killed.exists():
            shutil.copytree(tmp_path, killed)
        return is_written

    options = usual | {"draws": 30}
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "LARGE_DATA_BYTES", 0 if large else np.inf)
        patch.setattr(checkpoint.Writer, "write", copying)
        patch.setattr(_run, "SAVE_SECONDS", 10)
        cut = quick(X, Y, time_limit=90, checkpoint=path, **options)
    assert (killed / "run.nc.chains").exists() == large
    more = 30 - draws(cut).shape[1]
    whole = cut.extend(more)
    for fit in (
        kit.load(path).extend(more),
        quick(X, Y, checkpoint=path, **options),
        quick(X, Y, checkpoint=killed / "run.nc", time_limit=1000, **options),
    ):
        assert warmup_of(fit) == warmup_of(whole) == 22
        assert np.array_equal(draws(fit), draws(whole))
        assert [state.sweeps for state in fit._analysis.record.run.states] == [22 + 30] * 2


def test_a_checkpoint_keeps_the_whole_warm_up_unless_only_a_shorter_one_gives_draws(
    usual, clock, tmp_path
):
    options = usual | {"draws": 20}
    whole = draws(quick(X, Y, **options))
    fit = quick(X, Y, time_limit=130, checkpoint=tmp_path / "long.nc", **options)
    assert np.array_equal(draws(fit), whole[:, :5])
    for limit in (30, 60):  # too short for the least warm-up; and then resumed
        clock.now, options["checkpoint"] = 0, tmp_path / "short.nc"
        with (
            pytest.warns(UserWarning, match="too short for any draws"),
            pytest.raises(kit.InputError, match=r"ran out.*keeps the work"),
        ):
            quick(X, Y, time_limit=limit, **options)
        assert clock.now == limit
    assert np.array_equal(draws(quick(X, Y, **options)), whole)


def test_a_given_warm_up_that_cannot_fit_is_refused_in_the_first_tenth(
    clock, monkeypatch, tmp_path
):
    with pytest.raises(kit.InputError, match=r"too short.*above 2,000 seconds.*shorter warmup="):
        quick(X, Y, warmup=1000, time_limit=100)
    assert clock.now <= 10
    clock.now, warned = 0, []
    monkeypatch.setattr(_time_limit, "warn", lambda _: warned.append(clock.now))
    with pytest.raises(kit.InputError, match="keeps the work"):
        quick(X, Y, warmup=1000, time_limit=100, checkpoint=tmp_path / "run.nc")
    assert len(warned) == 1 and warned[0] <= 10 and clock.now == 100


def test_the_final_checks_end_within_the_limit(clock, monkeypatch):
    diagnose = Verdict.of

    def slow(posterior, record, *rest):
        clock.wait(record.run.common_draws)
        return diagnose(posterior, record, *rest)

    monkeypatch.setattr(Verdict, "of", slow)
    quick(X, Y, warmup=10, draws=1000, time_limit=200)
    assert 200 - 3 <= clock.now <= 200  # a further draw would take 3 seconds


def test_the_bar_tells_the_time_left_of_the_whole_fit(clock, monkeypatch):
    told = {}
    monkeypatch.setattr(
        progress.Progress, "expect", lambda _, *given: told.update({clock.now: given})
    )
    monkeypatch.setattr(_fit, "rounds", lambda *_: [10, 20, 30, 40])
    monkeypatch.setattr(_fit, "has_mixed", lambda found: found.stream.traces[0].size == 30)
    monkeypatch.setattr(_fit, "shortfall", lambda found: 25 / found.stream.traces[0].size)
    quick(X, Y, warmup=10, draws=None, progress=True)
    assert min(told) < 10 and clock.now == 80
    for now, (seconds, is_lower_bound) in told.items():
        assert (now + seconds, is_lower_bound) == ((40, True) if now < 40 else (80, False))


def test_the_time_left_counts_down_through_the_phases(clock, monkeypatch, capsys):
    monkeypatch.setattr(progress, "time", clock)
    bar = progress.Progress(True)
    clock.wait(1)
    for is_lower_bound, text in [(True, "in ~01:05 or later]"), (False, "in ~01:05]")]:
        bar.expect(75, is_lower_bound)
        clock.wait(10)
        bar.begin("checking convergence")
        assert text in capsys.readouterr().err
    clock.wait(70)
    bar.begin("checking the fit")
    bar.end()
    assert "ends in" not in capsys.readouterr().err


def test_the_shortfall_is_that_of_the_slowest_quantity():
    fit = cases.quick(X, Y, warmup=10, draws=10)
    table = fit.hyperparameters().loc[["sigma", "tau1", "tau2"]]
    slowest = max(100 / table["ess"].min(), (table["r_hat"].max() - 1) / 0.05)
    assert _fit.shortfall(fit._analysis.posterior) == pytest.approx(slowest)


@pytest.mark.parametrize("bad", [0, -1, np.nan, "60", True, np.True_, np.timedelta64(5, "m")])
def test_a_bad_limit_is_refused(bad):
    with pytest.raises(kit.InputError, match="seconds above 0"):
        kit.fit(X, Y, time_limit=bad)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_a_limit_ends_a_long_search_for_pairs(family, clock, monkeypatch):
    monkeypatch.setattr(Tiling, "of", lambda *_: Tiling(8, 8, 8, 8))  # so 80 features have 55 tasks
    monkeypatch.setattr(ScanWatch, "__call__", slowed(ScanWatch.__call__, clock, 1))
    with pytest.raises(kit.InputError, match="too short for the search for pairs") as caught:
        quick(*cases.wide_data(), family=family, time_limit=35)
    assert clock.now <= 3.5
    assert 45 <= int(re.search(r"at least (\d+) seconds", str(caught.value))[1]) <= 56


@pytest.fixture
def long_scan(monkeypatch):
    """The shares of the scan that were reported, one for each of its 55 tasks."""
    monkeypatch.setattr(Tiling, "of", lambda *_: Tiling(8, 8, 8, 8))
    monkeypatch.setattr(pair_scan, "LONG_SCAN", 0)
    shares, watch = [], ScanWatch.__call__

    def watched(self, share):
        shares.extend([share] * (0 < share < 1))
        watch(self, share)

    monkeypatch.setattr(ScanWatch, "__call__", watched)
    return shares


def test_a_long_scan_goes_on_from_its_checkpoint(long_scan, clock, monkeypatch, tmp_path):
    (X, y), path, kept = cases.wide_data(), tmp_path / "run.nc", tmp_path / "run.nc.scan"
    whole, shares = quick(X, y, **RUN), long_scan.copy()
    long_scan.clear()
    clock.now = 0
    monkeypatch.setattr(ScanWatch, "__call__", slowed(ScanWatch.__call__, clock, 1))
    with pytest.raises(kit.InputError, match=r"\d+% of the search for pairs.*repeat the"):
        quick(X, y, checkpoint=path, time_limit=20, **RUN)
    assert 15 < len(long_scan) <= 20
    before = kept.read_bytes()
    for other in ({"X": X[:, ::-1]}, {"y": y[::-1]}):
        with pytest.raises(kit.InputError, match="other data"):
            quick(**{"X": X, "y": y} | other, checkpoint=path, **RUN)
    assert kept.read_bytes() == before
    resumed = quick(X, y, checkpoint=path, **RUN)
    assert long_scan == shares and list(tmp_path.iterdir()) == [path]
    assert np.array_equal(draws(resumed), draws(whole))


def test_a_long_scan_outlasts_a_kill_and_ctrl_c(long_scan, monkeypatch, tmp_path):
    (X, y), watch = cases.wide_data(), ScanWatch.__call__
    (here := tmp_path / "here").mkdir()

    def stopped(self, share):
        watch(self, share)
        if len(long_scan) == 5:
            shutil.copytree(here, tmp_path / "killed")
            monkeypatch.setattr(scan_checkpoint.ScanKeeper, "keep_if_due", lambda *_: None)
        if len(long_scan) == 9:
            raise KeyboardInterrupt

    monkeypatch.setattr(scan_checkpoint, "SAVE_SECONDS", 0)
    with patch.object(ScanWatch, "__call__", stopped), pytest.raises(kit.Interrupted):
        quick(X, y, checkpoint=here / "run.nc", **RUN)
    for folder, done in (tmp_path / "killed", 5), (here, 9):
        long_scan.clear()
        quick(X, y, checkpoint=folder / "run.nc", **RUN)
        assert len(long_scan) == 55 - done


def test_a_limit_gives_the_best_point_so_far_and_a_later_call_the_mode(
    clock, monkeypatch, tmp_path
):
    whole, options = cases.mode(), {"method": "map", "checkpoint": tmp_path / "run.nc"}
    monkeypatch.setattr(mode, "CALL_SECONDS", 0)  # an evaluation a call
    monkeypatch.setattr(mode._Climber, "_advance", slowed(mode._Climber._advance, clock, 1))
    clock.now = 0
    cut = cases.quick(X, Y, time_limit=7, **options)
    assert clock.now == 7 + 1 and not cut.diagnostics.converged  # the search is one sweep
    assert "best point so far" in cut.diagnostics.problems[0] and "extend" not in repr(cut)
    assert np.array_equal(draws(cases.quick(X, Y, **options)), draws(whole))


def test_ctrl_c_stops_the_search_for_the_mode(monkeypatch):
    advance = mode._Climber._advance

    def interrupted(climber, descent, until):
        if until > 2:
            raise KeyboardInterrupt
        return advance(climber, descent, until)

    monkeypatch.setattr(mode._Climber, "_advance", interrupted)
    with pytest.raises(kit.Interrupted, match="no draws"):
        cases.quick(X, Y, method="map")


def test_the_program_for_large_matrices_finds_the_same_mode(monkeypatch):
    small = draws(cases.mode())
    monkeypatch.setattr(mode, "SMALL_SIDE", 0)
    np.testing.assert_allclose(draws(cases.quick(X, Y, method="map")), small, rtol=1e-6)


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
    return [thread for thread in threading.enumerate() if thread.name.startswith("kit")]


@needs_signals
@pytest.mark.parametrize("extends", [False, True])
def test_ctrl_c_stops_the_threads_and_keeps_their_draws(
    extends, unbroken, ctrl_c, after_each_sweep
):
    short = quick(X, Y, warmup=10, draws=3, n_jobs=2)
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
        short.extend(17) if extends else quick(X, Y, n_jobs=2, **RUN)
    assert pressed and not chain_threads()
    fit = caught.value.fit
    assert not fit._analysis.record.finished and np.array_equal(draws(fit), unbroken[:, :7])
    assert np.array_equal(draws(fit.extend(13)), unbroken)


@needs_signals
def test_ctrl_c_stops_a_pass_over_the_draws(ctrl_c):
    stream, seen = quick(X, Y, n_jobs=2, **RUN)._analysis.stream, []

    def work(at, trace):
        for draw in trace.draws():
            if at == 0:
                seen.append(draw)
                press_ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        stream.over_chains(work)
    assert len(seen) == 1 and not chain_threads()


@pytest.mark.parametrize(
    "where, kept", [("_fit.choose", None), ("_fitting.run._advance", None), ("_fit.checked", 20)]
)
def test_ctrl_c_before_and_after_the_draws(where, kept, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"kit.{where}", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        quick(X, Y, **RUN)
    fit = caught.value.fit
    assert (
        fit is None
        if kept is None
        else fit._analysis.record.finished and draws(fit).shape == (2, kept)
    )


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


@pytest.mark.parametrize("version", [2, "present"])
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
    assert fit._analysis.record.run.draws == [13, 10] and "of 10 draws" in repr(fit)
    assert fit.extend(2)._analysis.record.run.draws == [13, 12] and clock.now == new_warmup + 2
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
        fit = quick(X, Y, checkpoint=path, **RUN)
    first, last = (str(each.message) for each in caught)
    assert len(tries) > 2 and "goes on" in first and "fit.save" in last
    assert np.array_equal(draws(fit), unbroken)
    with pytest.warns(UserWarning, match="No space"), pytest.raises(kit.InputError) as refusal:
        quick(X, Y, checkpoint=path, time_limit=5, **RUN)
    assert "keeps the work" not in str(refusal.value)
