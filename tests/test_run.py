"""Running the chains: in parallel, on a cluster, and from a checkpoint."""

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
from kit._engines.horseshoe.chain import MarginalSampler
from kit._fitting import run as _run
from kit._io import files
from tests.posterior import cases

X, Y = cases.narrow_data()


def assert_same_fit(one, other, X=X):
    cases.assert_identical(cases.results(one, X[:3]), cases.results(other, X[:3]))


@pytest.mark.parametrize("data", [cases.narrow_data, cases.wide_data])
def test_the_result_depends_on_the_seed_but_not_on_jobs_or_slices(data, monkeypatch):
    (X, y), options = data(), {"chains": 3, "warmup": 25, "draws": 12}
    first = cases.quick(X, y, **options)
    for n_jobs in (2, -1, None):
        assert_same_fit(cases.quick(X, y, n_jobs=n_jobs, **options), first, X)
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

    monkeypatch.setattr(MarginalSampler, "__getstate__", counting, raising=False)
    cluster = LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        with get_task_stream(client) as tasks:
            fit = cases.quick(X, Y, n_jobs=-1)
        assert any("_advance" in task["key"] for task in tasks.data)
        assert len(sent) == 1
        assert_same_fit(fit, cases.narrow())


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
    cases.quick(*cases.narrow_data(), checkpoint=sys.argv[1])
except kit.Interrupted:
    raise KeyboardInterrupt  # Python dies of the signal for this very class only
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name, stall, saved", [("SIGKILL", 30, 1), ("SIGINT", 110, 110)])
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
    if saved <= 80:
        with pytest.raises(kit.InputError, match="repeat the call"):
            kit.load(path)
    else:
        assert "of 30 draws" in repr(kit.load(path))
    unbroken = cases.narrow()
    monkeypatch.delattr(_run.Runner, "start")
    assert_same_fit(cases.quick(X, Y, checkpoint=path), unbroken)
    assert_same_fit(kit.load(path), unbroken)


def test_a_run_in_rounds_resumes_to_the_same_stop(tmp_path, monkeypatch):
    path, options = tmp_path / "run.nc", {"draws": None, "warmup": 20}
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
    return path, cases.quick(X, Y, checkpoint=path, **cases.SHORT)


def test_a_finished_checkpoint_is_not_sampled_again(finished, monkeypatch):
    path, fit = finished
    monkeypatch.delattr(_run.Runner, "sample")
    assert_same_fit(cases.quick(X, Y, checkpoint=path, n_jobs=2, **cases.SHORT), fit)


@pytest.mark.parametrize(
    "change, named",
    [
        ({"X": X + np.eye(80, 6) * 1e-6}, "values of X"),
        ({"X": X * 2}, "values of X"),
        ({"X": pd.DataFrame(X)}, "feature names"),
        ({"X": X[1:], "y": Y[1:]}, "rows"),
        ({"y": Y + 1}, "values of y"),
        ({"precision_weights": np.full(80, 2)}, "precision_weights"),
        ({"offset": np.zeros(80)}, "offset"),
        ({"pairs": False}, "pairs"),
        ({"squares": True}, "squares"),
        ({"standardize": False}, "standardize"),
        ({"covariates": ["x5"]}, "covariates"),
        ({"missing": "impute"}, "missing"),
        ({"prior": kit.Horseshoe(expected=2)}, "expected=2"),
        ({"method": "kernel"}, "method='auto', not 'kernel'"),
        ({"seed": 1, "draws": 41}, "draws=40, not 41; seed=0, not 1"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_untouched(finished, change, named):
    path, before = finished[0], finished[0].read_bytes()
    with pytest.raises(kit.InputError, match=named):
        cases.quick(**{"X": X, "y": Y} | cases.SHORT | change, checkpoint=path)
    assert path.read_bytes() == before


def test_a_checkpoint_never_overwrites_another_kind_of_file(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("a,b\n")
    with pytest.raises(kit.InputError, match="not a saved fit"):
        cases.quick(X, Y, checkpoint=path)
    assert path.read_text() == "a,b\n"
