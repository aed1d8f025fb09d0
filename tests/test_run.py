"""Running the chains: in parallel, on a cluster, and from a checkpoint."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream

import kit
from kit._data.prepare import prepare
from kit._engines.base import Sampler
from kit._fitting import run as _run
from kit._io import checkpoint, files
from kit._model.features import Features
from kit._search import tiled_scan
from kit._search.pair_scan import Search, scan_pairs
from kit._search.scores import Scorer
from kit._search.tiles import Tiling
from tests.posterior import cases

X, Y = cases.narrow_data()
BRIEF = {"prior": kit.SpikeAndSlab(), "warmup": 10, "draws": 10}  # it compiles nothing


def assert_same_fit(one, other, X=X):
    cases.assert_identical(cases.results(one, X[:3]), cases.results(other, X[:3]))


@pytest.mark.parametrize("data", [cases.narrow_data, cases.wide_data])
def test_the_result_depends_on_the_seed_but_not_on_jobs_or_slices(data, monkeypatch):
    (X, y), options = data(), {"chains": 3, "warmup": 25, "draws": 12}
    first = cases.quick(X, y, **options)
    assert_same_fit(cases.quick(X, y, n_jobs=2, **options), first, X)
    monkeypatch.setattr(_run, "SLICE_SECONDS", 0.0)
    assert_same_fit(cases.quick(X, y, **options), first, X)
    other = cases.quick(X, y, seed=1, **options)
    sigmas = [fit.to_datatree([])["posterior"]["sigma"][:, -1] for fit in (first, other)]
    assert len(np.unique(sigmas)) == 6


def test_a_dask_cluster_is_sent_the_data_once_and_gives_the_local_result(monkeypatch):
    sent = []

    def counting(sampler):
        sent.append(sampler)
        return vars(sampler)

    monkeypatch.setattr(Sampler, "__getstate__", counting, raising=False)
    cluster = LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        for options in (BRIEF, BRIEF | {"prior": None}):
            sent.clear()
            with get_task_stream(client) as tasks:
                fit = cases.quick(X, Y, n_jobs=-1, **options)
            assert any("_run_chain" in task["key"] for task in tasks.data) and len(sent) == 1
            assert_same_fit(fit, cases.quick(X, Y, **options))


def test_tiles_spread_over_a_cluster_and_a_lost_worker_loses_nothing(monkeypatch):
    monkeypatch.setattr(tiled_scan, "MOST_HOST_PRODUCTS", 0)
    monkeypatch.setattr(Tiling, "of", lambda *_: Tiling(held=8, width=8, height=8, run=8))
    X, y = cases.wide_data()
    scorer, sent, shares, ran = Scorer.build(prepare(X, y).problem), [], [], set()
    local = scan_pairs(scorer, y, 30).pairs
    monkeypatch.setattr(
        Features, "__reduce_ex__", lambda *each: sent.append(1) or object.__reduce_ex__(*each)
    )

    def kill_a_worker(share):
        shares.append(share)
        if len(shares) == 4:
            ran.update(task["worker"] for task in client.get_task_stream())
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        client.get_task_stream()
        spread = scan_pairs(scorer, y, 30, Search(kill_a_worker, n_jobs=-1)).pairs
    assert np.array_equal(spread.factors, local.factors) and local.size == 30
    assert len(ran) == 2 and len(sent) == 1 and len(shares) > 6


# The child saves after its first sweep, and at a given one waits for the parent's signal.
CHILD = """
import signal, sys, time
import kit
from kit._fitting import run as _run
from tests.posterior import cases
signal.signal(signal.SIGINT, signal.default_int_handler)
_run.SLICE_SECONDS, _run.SAVE_SECONDS = 0.0, 1e9
advance = _run._advance

def stalling(sampler, state, *rest):
    if state.sweeps == int(sys.argv[2]):
        print("stalled", flush=True)
        time.sleep(600)
    return advance(sampler, state, *rest)

_run._advance = stalling
try:
    cases.quick(
        *cases.narrow_data(), prior=kit.SpikeAndSlab(), warmup=10, draws=10, checkpoint=sys.argv[1]
    )
except kit.Interrupted:
    raise KeyboardInterrupt  # Python dies of the signal for this very class only
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name, stall, saved", [("SIGKILL", 5, 1), ("SIGINT", 14, 14)])
def test_a_stopped_run_resumes_to_the_unbroken_result(name, stall, saved, tmp_path, monkeypatch):
    path = tmp_path / "run.nc"
    command = [sys.executable, "-c", CHILD, str(path), str(stall)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"stalled\n"
            child.send_signal(getattr(signal, name))
            assert child.wait(300) == -getattr(signal, name)
        finally:
            child.kill()
    assert [state.sweeps for state in files.read(path).run.states] == [saved, saved]
    if saved <= 10:
        with pytest.raises(kit.InputError, match="repeat the call"):
            kit.load(path)
    else:
        assert "of 4 draws" in repr(kit.load(path))
    unbroken = cases.quick(X, Y, **BRIEF)
    monkeypatch.delattr(_run.Runner, "start")
    assert_same_fit(cases.quick(X, Y, checkpoint=path, **BRIEF), unbroken)
    assert_same_fit(kit.load(path), unbroken)


def test_a_run_in_rounds_resumes_to_the_same_stop(tmp_path, monkeypatch):
    path, options = tmp_path / "run.nc", BRIEF | {"draws": None}
    monkeypatch.setattr("kit._fit.rounds", lambda *_: [10, 20, 30, 40])
    monkeypatch.setattr("kit._fit.has_mixed", lambda found: found.stream.traces[0].size != 10)
    unbroken = cases.quick(X, Y, **options)
    assert "of 20 draws" in repr(unbroken)

    def interrupt(found):
        if found.stream.traces[0].size == 20:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("kit._fit.has_mixed", interrupt)
        cases.quick(X, Y, checkpoint=path, **options)
    assert_same_fit(cases.quick(X, Y, checkpoint=path, **options), unbroken)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "run.nc"
    return path, cases.quick(X, Y, checkpoint=path, **BRIEF)


def test_a_finished_checkpoint_is_not_sampled_again(finished, monkeypatch):
    path, fit = finished
    monkeypatch.delattr(_run.Runner, "sample")
    spelt_out = {"features": [f"x{at}" for at in range(6)], "n_jobs": 2}
    assert_same_fit(cases.quick(X, Y, checkpoint=path, **spelt_out, **BRIEF), fit)


@pytest.mark.parametrize(
    "change, named",
    [
        ({"X": X + np.eye(80, 6) * 1e-6}, "values of the features"),
        ({"X": X * 2}, "values of the features"),
        ({"X": pd.DataFrame(X)}, "other columns"),
        ({"X": X[1:], "y": Y[1:]}, "rows"),
        ({"y": Y + 1}, "values of the response"),
        ({"precision_weights": np.full(80, 2)}, "precision_weights"),
        ({"offset": np.zeros(80)}, "offset"),
        ({"pairs": False}, "pairs"),
        ({"squares": True}, "squares"),
        ({"standardize": False}, "standardize"),
        ({"covariates": ["x5"]}, "covariates"),
        ({"missing": "impute"}, "missing"),
        ({"prior": kit.SpikeAndSlab(expected=2)}, "expected=2"),
        ({"method": "kernel"}, 'method="auto", not method="kernel"'),
        ({"seed": 1, "draws": 41}, "draws=10, not draws=41; seed=0, not seed=1"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_untouched(finished, change, named):
    path, before = finished[0], finished[0].read_bytes()
    with pytest.raises(kit.InputError, match=named):
        cases.quick(**{"X": X, "y": Y} | BRIEF | change, checkpoint=path)
    assert path.read_bytes() == before


def test_a_checkpoint_never_overwrites_another_kind_of_file(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("a,b\n")
    with pytest.raises(kit.InputError, match="not a saved fit"):
        cases.quick(X, Y, checkpoint=path)
    assert path.read_text() == "a,b\n"


def test_large_data_are_written_once_and_a_killed_run_still_resumes(tmp_path, monkeypatch):
    path, killed = tmp_path / "run.nc", tmp_path / "killed"
    options = BRIEF | {"warmup": 2, "draws": 4}
    monkeypatch.setattr(checkpoint, "LARGE_DATA_BYTES", 0)
    monkeypatch.setattr(_run, "SLICE_SECONDS", 0.0)
    wholes, write_chains = [], files.write_chains

    def after_every_slice(runner, *arguments, advance=_run.Runner._slice):
        advance(runner, *arguments)
        runner._save_at = -1

    def watched(path, checksum, record):
        write_chains(path, checksum, record)
        wholes.append(path.read_bytes())
        if record.run.common_draws == 3:
            shutil.copytree(tmp_path, killed)

    with monkeypatch.context() as patch:
        patch.setattr(_run.Runner, "_slice", after_every_slice)
        patch.setattr(files, "write_chains", watched)
        whole = cases.quick(X, Y, checkpoint=path, **options)
    assert len(wholes) == 5 and len(set(wholes)) == 1 and set(tmp_path.iterdir()) == {path, killed}
    assert "of 3 draws" in repr(kit.load(killed / "run.nc"))
    with pytest.raises(kit.InputError, match=r"Open '.*run\.nc' instead"):
        kit.load(killed / "run.nc.chains")
    assert_same_fit(cases.quick(X, Y, checkpoint=killed / "run.nc", **options), whole)
    assert list(killed.iterdir()) == [killed / "run.nc"]
