"""A full disk, a process that is killed, a second command, and too little address space."""

import errno
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import dask
import joblib
import psutil
import pytest
from dask.distributed import Client, LocalCluster

import kit
from kit._command.main import main
from kit._command.terminal import Status
from kit._fitting import run
from kit._util import side_by_side
from tests.posterior import cases

OPTIONS = shlex.split("--id id --exclude batch flat --prior spike-and-slab --no-adapt --chains 1")
OPTIONS += shlex.split("--warmup 10 --draws 10 --jobs 1")
ONE = ["fit", "traits.csv", "y", *OPTIONS, "--out", "out"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits and signals")


def fill_disk(monkeypatch, is_full):
    """Such that an empty file can still be made."""

    def fsync(descriptor):
        if (size := os.fstat(descriptor).st_size) and is_full(size):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)


def eventually(condition, seconds=30):
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("responses", [["y"], ["y", "z/1"]])
@pytest.mark.parametrize("room", [0, 10_000], ids=["for nothing", "for the findings alone"])
def test_a_full_disk_is_named_and_the_summary_is_printed(
    responses, room, here, no_report, monkeypatch, capsys
):
    fill_disk(monkeypatch, lambda size: size > room)
    assert main(["fit", "traits.csv", *responses, *OPTIONS, "--out", "out"]) == Status.BAD_INPUT
    printed = capsys.readouterr()
    assert printed.out.count("Selected (") == len(responses)
    assert "No space left on device" in printed.err
    assert "Create it" not in printed.err and "fit.nc to" not in printed.err
    left = {each.name for each in here.rglob("*.*") if not each.match("features-*.nc")}
    assert left <= {"traits.csv", "findings.csv"}


def test_a_report_that_cannot_be_written_leaves_the_old_one(tmp_path, monkeypatch):
    fit = cases.quick(*cases.narrow_data(), prior=kit.SpikeAndSlab(), warmup=10, draws=10)
    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr("kit._report.page.render", lambda _: "new")
    fill_disk(monkeypatch, lambda size: True)
    with pytest.raises(OSError, match=r"No space.*report\.html"):
        fit.report(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_each_file_is_made_in_its_own_folder_with_the_usual_rights(here, no_report, monkeypatch):
    """On Windows a file keeps the rights of the folder in which it was made."""
    moves, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda *ends: (moves.append(ends), replace(*ends))[1])
    main(ONE)
    assert {new.name for _, new in moves} == {"fit.nc", "findings.csv"}
    assert all(old.parent == new.parent for old, new in moves)
    assert {new.stat().st_mode for _, new in moves} == {Path("traits.csv").stat().st_mode}


@pytest.mark.parametrize("second", [["y"], ["z/1"], ["y", "z/1"]])
def test_a_second_command_with_the_same_folder_is_refused(
    second, here, no_report, monkeypatch, capsys
):
    fit, statuses = kit.fit, []

    def after_another_has_started(*given, **named):
        monkeypatch.setattr(kit, "fit", fit)
        statuses.append(main(["fit", "traits.csv", *second, *OPTIONS, "--out", "out"]))
        return fit(*given, **named)

    monkeypatch.setattr(kit, "fit", after_another_has_started)
    assert main(ONE) == Status.NOT_CONVERGED and statuses == [Status.BAD_INPUT]
    assert "another command is writing in 'out'" in capsys.readouterr().err
    assert sorted(os.listdir("out")) == ["findings.csv", "fit.nc"]
    (here / "out" / ".kit.lock").touch()  # as a killed command leaves it
    assert main(ONE) == Status.NOT_CONVERGED


def test_a_second_call_with_the_same_checkpoint_is_refused(tmp_path, monkeypatch):
    options = {"prior": kit.SpikeAndSlab(), "draws": 10, "checkpoint": tmp_path / "run.nc"}
    sample, refusals = run.Runner.sample, []

    def after_another_has_started(*given, **named):
        monkeypatch.setattr(run.Runner, "sample", sample)
        with pytest.raises(kit.InputError, match="another run is writing") as refusal:
            cases.quick(*cases.narrow_data(), seed=1, **options)
        refusals.append(refusal)
        return sample(*given, **named)

    monkeypatch.setattr(run.Runner, "sample", after_another_has_started)
    cases.quick(*cases.narrow_data(), **options)
    assert refusals and os.listdir(tmp_path) == ["run.nc"]


PARENT = """
from kit._util.side_by_side import side_by_side
from tests import work

list(side_by_side(work.waiting, "ab", 2))
"""


@on_linux
def test_processes_claim_no_graphics_card_and_end_with_their_parent(monkeypatch):
    def is_alive(child):
        return child.is_running() and child.status() != psutil.STATUS_ZOMBIE

    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    monkeypatch.chdir(Path(__file__).parents[2])
    with subprocess.Popen([sys.executable, "-c", PARENT], **pipes) as parent:
        pids, settings = zip(*(parent.stdout.readline().split() for _ in "ab"), strict=True)
        children = [psutil.Process(int(pid)) for pid in pids]
        parent.send_signal(signal.SIGKILL)
        have_ended = eventually(lambda: not any(map(is_alive, children)), 10)
        for child in filter(is_alive, children):
            child.kill()
    assert have_ended and settings == ("false", "false")


def local_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
    )


def test_a_fit_goes_on_when_the_workers_with_its_data_are_lost(monkeypatch):
    advance, calls, lost = run._advance, [], []
    options = {"prior": kit.SpikeAndSlab(), "warmup": 4, "draws": 4}
    expected = cases.quick(*cases.narrow_data(), **options).hyperparameters()

    def losing_a_worker(*arguments):
        calls.append(None)
        if len(calls) == 3:
            worker = dask.distributed.get_worker()
            lost.append(worker.address)
            scheduler.loop.add_callback(lose, worker.address)
            eventually(lambda: worker.address not in scheduler.workers)
        return advance(*arguments)

    async def lose(address):
        """As it is once the memory manager has dropped the other copies."""
        for other in [each for each in scheduler.workers.values() if each.address != address]:
            for task in [each for each in other.has_what if len(each.who_has) > 1]:
                scheduler.remove_replica(task, other)
        await scheduler.remove_worker(address, stimulus_id="test")

    monkeypatch.setattr(run, "SLICE_SECONDS", 0.0)
    monkeypatch.setattr(run, "_advance", _Relay(losing_a_worker))
    with dask.config.set(scheduler=None), local_cluster(2) as cluster, Client(cluster):
        scheduler = cluster.scheduler
        with joblib.parallel_config("dask"):
            fit = cases.quick(*cases.narrow_data(), n_jobs=-1, **options)
    assert lost and fit.hyperparameters().equals(expected)


class _Relay:
    """A closure that survives pickling, since the workers are in this process."""

    function = None

    def __init__(self, function):
        _Relay.function = staticmethod(function)

    def __call__(self, *arguments):
        return _Relay.function(*arguments)


def test_a_cluster_stops_a_response_whose_command_has_gone(monkeypatch):
    began, ended = threading.Event(), []

    def endless(*_):
        began.set()
        try:
            cases.quick(*cases.narrow_data(), prior=kit.SpikeAndSlab(), chains=1, warmup=10**6)
        except Exception as error:
            ended.append(type(error).__name__)

    monkeypatch.setattr(run, "SLICE_SECONDS", 0.05)
    with dask.config.set(scheduler=None), local_cluster(1) as cluster:
        with Client(cluster, set_as_default=False) as client:
            future = client.submit(side_by_side._attempt, _Relay(endless), None)
            assert began.wait(30)
            time.sleep(0.3)
            assert not ended and not future.done()
        assert eventually(lambda: ended == ["Stopped"])


@on_linux
@pytest.mark.parametrize("flag, kilobytes", [("-v", 1_000_000), ("-v", 2_500_000), ("-d", 900_000)])
def test_too_little_address_space_is_refused_at_once(flag, kilobytes, here):
    line = f"ulimit {flag} {kilobytes}; exec {shlex.join([sys.executable, '-m', 'kit', *ONE])}"
    ended = subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=60)
    assert ended.returncode == Status.BAD_INPUT
    assert ended.stderr.startswith(f"error: ulimit {flag} allows")


@on_linux
def test_python_refuses_too_little_address_space_too(monkeypatch):
    import resource

    monkeypatch.setattr(resource, "getrlimit", lambda _: (2 * 10**9,) * 2)
    for call in (lambda: cases.quick(*cases.narrow_data()), lambda: kit.load("fit.nc")):
        with pytest.raises(kit.InputError, match=r"ulimit -v allows this process 2\.0 GB"):
            call()
