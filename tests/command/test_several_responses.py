"""Responses side by side, in processes and on a Dask cluster."""

import os
import shlex
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster, get_task_stream

import kit
from kit._command.main import main
from kit._command.terminal import Status
from kit._io import netcdf
from kit._io.schema import FORMAT_VERSION

OPTIONS = shlex.split("--id id --prior spike-and-slab --chains 2 --warmup 10 --draws 10")
OPTIONS += ["--exclude", "batch"]


@pytest.fixture(scope="module")
def cluster():
    """Its worker is in this process, and makes a client of its own Dask's default."""
    with (
        dask.config.set(scheduler=None),
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
    ):
        yield cluster


def tasks_of(cluster, arguments):
    """The exit code, and the names of what ran on the cluster."""
    with Client(cluster, set_as_default=False) as client, get_task_stream(client) as stream:
        status = main([*arguments, "--scheduler", cluster.scheduler_address])
    return status, [each["key"] for each in stream.data]


def test_an_address_that_is_none_is_bad_input(here, capsys):
    assert main(["fit", "traits.csv", "y", "--scheduler", "nonsense://127.0.0.1:1"]) == 2
    assert "Give --scheduler the address" in capsys.readouterr().err
    assert dask.config.get("scheduler", None) is None  # or later Dask work would wait for ever


def test_processes_and_a_cluster_agree_and_a_failure_stops_no_other(
    here, cluster, no_report, capsys
):
    command = ["fit", "traits.csv", "flat", "y", "z/1", *OPTIONS]
    assert main([*command, "--jobs", "2"]) == Status.BAD_INPUT
    printed = capsys.readouterr()
    assert "flat: error: " in printed.err and "y: Dropped 2 of 80 rows" in printed.err
    assert "z/1: 1 finding, NOT CONVERGED" in printed.out
    shared, *others = sorted(os.listdir("kit-results"))
    assert shared.startswith("features-") and others == ["findings.csv", "y", "z_1"]
    assert sorted(os.listdir("kit-results/z_1")) == ["findings.csv", "fit.nc", "report.html"]
    table = pd.read_csv("kit-results/findings.csv")
    selected = table.query("selected").groupby("response")["features"].agg(set).to_dict()
    assert selected == {"y": {"'=a", "b", "'=a × b"}, "z/1": {"c"}}
    assert "z/1" not in kit.load("kit-results/y/fit.nc").centers

    status, tasks = tasks_of(cluster, [*command, "--out", "dask"])
    assert status == Status.BAD_INPUT and sum("attempt" in each for each in tasks) == 3
    pd.testing.assert_frame_equal(pd.read_csv("dask/findings.csv"), table)


def test_the_chains_of_one_response_go_to_the_cluster(here, cluster, no_report):
    status, tasks = tasks_of(cluster, ["fit", "traits.csv", "y", "--match", "^.$", *OPTIONS])
    assert status == Status.NOT_CONVERGED and any("run_chain" in each for each in tasks)


def test_a_fault_in_one_response_is_shown_and_stops_no_other(here, no_report, monkeypatch, capsys):
    fit = kit.fit
    monkeypatch.setattr(kit, "fit", lambda X, y, **more: 1 / 0 if y == "y" else fit(X, y, **more))
    assert main(["fit", "traits.csv", "y", "z/1", *OPTIONS, "--jobs", "1"]) == Status.FAILED
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert set(pd.read_csv("kit-results/findings.csv")["response"]) == {"z/1"}


def test_the_folder_has_the_data_once_and_each_fit_opens_and_resumes(here, no_report, capsys):
    ids = pd.read_csv("traits.csv")["id"]
    relatives = np.kron(np.eye(20), np.ones((4, 4))) + np.eye(80)
    pd.DataFrame(relatives, ids, ids).to_csv("kin.csv")
    options = [*OPTIONS, "flat", "--kinship", "kin.csv", "--no-adapt", "--jobs", "1"]
    main(["fit", "traits.csv", "y", *options, "--exclude", "z/1", "--out", "out/y"])
    whole = Path("out/y/fit.nc").read_bytes()  # as earlier releases wrote each response
    command = ["fit", "traits.csv", "y", "z/1", *options]
    for out in ("out", "new"):
        assert main([*command, "--out", out]) == Status.NOT_CONVERGED
    assert Path("out/y/fit.nc").read_bytes() == whole
    assert Path("out/findings.csv").read_bytes() == Path("new/findings.csv").read_bytes()

    features, kinship = sorted(Path("new").glob("*.nc"))
    for path in Path("new").glob("*/fit.nc"):  # whose rows differ
        design = netcdf.read(path, FORMAT_VERSION).tree["design"]
        assert design["rows"]["features"]["stored"].size == 1
        assert design["encoding"]["random"][0]["root"] is None
    expected = kit.load("out/y/fit.nc").findings()
    pd.testing.assert_frame_equal(kit.load("new/y/fit.nc").findings(), expected, check_exact=True)

    features.write_bytes(features.read_bytes()[:-100])
    kinship.unlink()
    capsys.readouterr()
    assert main(["show", "new/y"]) == Status.BAD_INPUT
    assert f"'{kinship.name}', which is missing" in capsys.readouterr().err
    assert main([*command, "--out", "new"]) == main(["show", "new/y"]) == Status.NOT_CONVERGED
    assert main(["show", str(features)]) == Status.BAD_INPUT
    assert "holds only what several fits share" in capsys.readouterr().err
    assert main(["show", "new"]) == Status.BAD_INPUT
    assert f"such as '{Path('new/y')}'" in capsys.readouterr().err
