"""`kit.fit_many`: each result is that of `kit.fit`, and what can be shared is."""

import os
import pickle
import warnings
from collections import defaultdict
from pathlib import Path

import dask
import joblib
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from dask.distributed import Client, Future, LocalCluster
from scipy.sparse import csr_array

import kit
from kit import _many
from kit._data import columns, plan, random
from kit._data.genotypes import Calls
from kit._data.shared_table import SharedTable
from kit._fitting import run
from kit._io import netcdf
from kit._io.schema import FORMAT_VERSION
from kit._search import neighbours
from kit._solvers import dense_whitening
from kit._util.memory import Allowance
from kit._util.side_by_side import Lost, side_by_side
from tests import work

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")

OPTIONS = {"prior": kit.SpikeAndSlab(), "chains": 2, "warmup": 5, "draws": 10, "progress": False}
PLAIN = OPTIONS | {"adapt": False, "n_jobs": 1}


def study(width=4, traits=3):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(5, 2, (80, width))).add_prefix("x")
    return X, pd.DataFrame({f"t{at}": rng.normal(X[f"x{at}"]) for at in range(traits)})


def assert_same(found, expected):
    for table in ("findings", "hyperparameters"):
        tables = getattr(found, table)(), getattr(expected, table)()
        pd.testing.assert_frame_equal(*tables, check_exact=True)
    assert found.diagnostics.problems == expected.diagnostics.problems
    assert np.array_equal(found.rows_used, expected.rows_used)


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *x, **y: (calls.append(x), original(*x, **y))[1])
    return calls


def holds_features(fits, name):
    return fits._results[name].pickled.opened()[0]["design"]["rows"]["features"]["stored"].size > 1


def test_each_result_is_that_of_its_own_fit_with_gaps_and_choices():
    X, Y = study()
    rng = np.random.default_rng(1)
    X["site"], X["flat"] = ["rare", *rng.choice(["a", "b", "c"], 79)], 1.0
    Y["t0"] += 3 * np.sin(X["x0"]) + (X["x0"] - 5) ** 2
    Y["case"], Y["same"] = rng.random(80) < 0.5, 1.0
    Y.loc[:5, "t1"] = Y.loc[6:11, "t2"] = X.loc[20:22, "x0"] = np.nan  # t1 lacks a level
    table, options = X.join(Y), OPTIONS | {"missing": "impute", "n_jobs": 1}
    with pytest.warns(UserWarning) as warned:
        fits = kit.fit_many(table, list(Y), **options)
    texts = [str(each.message) for each in warned]
    assert any("column: 'flat'. Likewise for 't1', 't2', 'case'" in each for each in texts)
    assert any(each.startswith("1 response failed ('same')") for each in texts)
    assert list(fits) == ["t0", "t1", "t2", "case"] and "same" not in fits
    assert isinstance(fits.errors["same"], kit.InputError)
    with pytest.raises(KeyError, match="is constant"):
        fits["same"]

    table.loc[:, "x1"] = 0.0  # the fits have a copy
    fits = pickle.loads(pickle.dumps(fits))
    tables = {fdr: fits.findings(fdr=fdr) for fdr in (None, 0.9)}
    for name, found in fits.items():
        with warnings.catch_warnings(action="ignore"):
            expected = kit.fit(X.join(Y[name]), name, **options)
        assert_same(found, expected)
        assert found.options == expected.options and str(found) == str(expected)
        assert not holds_features(fits, name)
        for fdr, rows in tables.items():
            own = rows[rows["response"] == name].drop(columns=["response", "converged"])
            pd.testing.assert_frame_equal(own.reset_index(drop=True), expected.findings(fdr=fdr))
    assert fits["t0"].options["curves"] and fits["case"].options["family"] == "binomial"
    assert_same(fits["case"].extend(3), expected.extend(3))


def test_the_features_and_a_kinships_decompositions_are_made_once(monkeypatch):
    X, Y = study()
    Y.loc[:3, "t2"] = np.nan
    relatives = pd.DataFrame(np.kron(np.eye(20), np.ones((4, 4))) + np.eye(80))
    options = PLAIN | {"random": kit.Kinship(relatives), "missing": "drop"}
    made = [
        calls_of(monkeypatch, *each)
        for each in (
            (plan.Plan, "_encoding"),
            (random.KinshipMatrix, "root"),
            (dense_whitening._Parts, "__init__"),
        )
    ]
    with pytest.warns(UserWarning, match="For 't2': Dropped 4"):
        fits = kit.fit_many(X, Y, **options)
    assert list(map(len, made)) == [2, 1, 2]  # the third response has other rows
    assert_same(fits["t1"], kit.fit(X, Y["t1"], **options))
    assert fits["t1"].options["random"][0].matrix is relatives


def test_a_planned_pair_may_have_a_derived_column():
    X, Y = study(traits=1)
    X.loc[:29, "x3"] = np.nan
    options = PLAIN | {"covariates": [("missing(x3)", "x2")], "missing": "impute"}
    fits = kit.fit_many(X, Y, **options)
    assert_same(fits["t0"], kit.fit(X, Y["t0"], **options))
    assert not holds_features(fits, "t0")


def test_an_identifier_that_every_fit_refuses_is_not_left_in_the_folder(tmp_path):
    X, Y = study(traits=1)
    X["patient"] = [f"Smith {at}x" for at in range(len(X))]
    with pytest.warns(UserWarning, match="looks like an identifier"):
        kit.fit_many(X, Y, checkpoint=tmp_path, **PLAIN)
    assert "Smith" not in str(netcdf.read(next(tmp_path.glob("*.nc")), FORMAT_VERSION).tree)


def test_a_table_that_is_too_large_is_refused_without_being_copied(monkeypatch):
    monkeypatch.setattr("kit._fitting.limits.allowance", lambda: Allowance(10**3))
    copies = calls_of(monkeypatch, SharedTable, "of")
    with pytest.warns(UserWarning, match="needs about"):
        assert not kit.fit_many(*study(), **PLAIN) and not copies


def genotypes(counts):
    (d, n), ids = counts.shape, [f"s{at}" for at in range(counts.shape[1])]
    samples = pd.DataFrame({"family": "0", "sex": None}, ids)
    markers = pd.DataFrame({"chromosome": "1", "position": range(d)}, [f"m{x}" for x in range(d)])
    markers = markers.assign(allele="A", other_allele="C").rename_axis("marker")
    return kit.Genotypes(Calls.of([counts], d, n), samples, markers, samples[[]])


@pytest.mark.parametrize("kind", ["calls", "dosages", "sparse"])
def test_compact_features_are_kept_once_too(kind, monkeypatch):
    monkeypatch.setattr(columns, "COMPACT_VALUES", 1)
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 3, (4, 60), np.int8).repeat(2, axis=0)  # which predict each other
    counts[rng.random(counts.shape) < 0.05] = -1
    X = genotypes(counts * rng.choice([1, 0.9], counts.shape) if kind == "dosages" else counts)
    Y = pd.DataFrame(rng.normal(size=(60, 2)), X.samples.index).mask(np.eye(60, 2) > 0)
    X, options = csr_array(counts.T) if kind == "sparse" else X, PLAIN | {"missing": "impute"}
    with warnings.catch_warnings(action="ignore"):
        fits = kit.fit_many(X, Y, **options)
        assert_same(fits[1], kit.fit(X, Y[1], **options))
    assert not holds_features(fits, 0) and not holds_features(fits, 1)


@pytest.mark.parametrize("samples, markers", [(8_000, 500), (7_999, 500), (1_001, 400)])
def test_only_the_calls_that_are_used_travel_and_only_once(samples, markers, monkeypatch):
    monkeypatch.setattr(columns, "COMPACT_VALUES", 1)
    rng, sizes = np.random.default_rng(0), []
    for more in (0, 1):  # to take off all that is not calls
        X = genotypes(rng.integers(0, 3, (500 << more, 8_000), np.int8))
        X = X.select(X.samples.index[:samples][::-1], X.markers.index[-markers << more :])
        X = X.join(pd.DataFrame(rng.normal(size=(samples, 2)), X.samples.index, ["age", "y"]))
        monkeypatch.setattr(_many, "side_by_side", lambda work, *_: (x for x in ()))
        sent = calls_of(monkeypatch, _many, "side_by_side")
        kit.fit_many(X, ["y"], covariates="age", **PLAIN)
        sizes.append(len(pickle.dumps(sent[0][0])))
    assert 1 <= (sizes[1] - sizes[0]) / (samples * markers / 4) < 1.5


@pytest.mark.parametrize("dosage", [1, 0.9])
def test_a_few_of_the_genotypes_give_the_result_of_their_own_fit(dosage, monkeypatch):
    monkeypatch.setattr(columns, "COMPACT_VALUES", 1)
    rng = np.random.default_rng(0)
    X = genotypes(rng.integers(0, 3, (200, 90)) * dosage)
    X = X.select(X.samples.index[:10:-1], X.markers.index[::-5])
    X = X.join(pd.DataFrame(rng.integers(9, size=(79, 2)), X.samples.index, ["litter", "y"]))
    options = PLAIN | {"features": [*X.markers.index, "litter"]}
    assert_same(kit.fit_many(X, ["y"], **options)["y"], kit.fit(X, "y", **options))


def test_a_features_neighbours_are_sought_once_for_all_responses(monkeypatch):
    X, Y = study()
    sought = calls_of(monkeypatch, neighbours, "_confirmed")
    kit.fit_many(X, Y, **PLAIN)
    assert len(sought) == X.shape[1]


def test_repeated_samples_with_as_many_gaps_share_no_design():
    rng = np.random.default_rng(0)
    X = genotypes(rng.integers(0, 3, (5, 30), np.int8))
    visits = pd.DataFrame(rng.normal(size=(60, 3)), X.samples.index.repeat(2), ["age", "a", "b"])
    visits.iloc[0, 1] = visits.iloc[1, 2] = -9  # PLINK's gap, so the same ids remain
    X, options = X.join(visits), PLAIN | {"features": ["m0", "m1", "age"]}
    with warnings.catch_warnings(action="ignore"):
        fits = kit.fit_many(X, ["a", "b"], **options)
        assert_same(fits["b"], kit.fit(X, "b", **options))


def test_ctrl_c_keeps_the_finished_fits_and_the_same_call_goes_on(tmp_path, monkeypatch, capsys):
    X, Y = study()
    X, Y, options = pl.from_pandas(X), pl.from_pandas(Y), PLAIN | {"checkpoint": tmp_path / "run"}
    expected, advance = kit.fit_many(X, Y, **PLAIN), run._advance

    def interrupted(sampler, state, *rest):
        if state.sweeps == 5 and (tmp_path / "run" / "t1").exists():
            raise KeyboardInterrupt
        return advance(sampler, state, *rest)

    with monkeypatch.context() as patch, pytest.raises(kit.Interrupted) as stop:
        patch.setattr(run, "_advance", interrupted)
        kit.fit_many(X, Y, **options)
    assert list(stop.value.fit) == ["t0"]
    assert_same(stop.value.fit["t0"], expected["t0"])

    calls = calls_of(monkeypatch, run.Runner, "start")
    bars = calls_of(monkeypatch, _many.Progress, "begin")
    fits = kit.fit_many(X.hstack(Y), Y.columns, **options | {"progress": True})
    assert len(calls) == 1 and fits.findings().equals(expected.findings())
    shown = [phase for bar, phase, *_ in bars if bar.is_enabled]
    assert shown == ["reading the data", "fitting the responses"]

    # A fit that is saved by itself needs no other file.
    kit.load(tmp_path / "run/t1/fit.nc").save(tmp_path / "t1.nc")
    next(tmp_path.glob("run/features-*.nc")).unlink()
    assert_same(kit.load(tmp_path / "t1.nc"), expected["t1"])
    with pytest.raises(kit.InputError, match=r"'features-\w+\.nc', which is missing"):
        kit.load(tmp_path / "run/t1/fit.nc")


@pytest.mark.parametrize(
    "X, responses, options, message",
    [
        (np.eye(3), ["x0"], {}, "as a frame of their own"),
        (study()[0], ["x0", "x11"], {}, "Did you mean 'x1'"),
        (study()[0], [], {}, "no response to fit"),
        (study()[0], study()[1][["t0", "t0"]], {}, "distinct names"),
        (study()[0], ["x0", "x1"], {"covariates": "x1"}, "both a response"),
        (study()[0], ["x0", "x1"], {"covariates": [("x1", "x2")]}, "both a response"),
        (study()[0], ["x0", "x1"], {"pairs": [("x1", "x2")]}, "both a response"),
        (*study(), {"covariates": "x11"}, "covariates names 'x11'"),
        (*study(), {"checkpoint": Path(__file__)}, "is a folder"),
    ],
)
def test_bad_arguments_are_refused_before_any_fit(X, responses, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.fit_many(X, responses, progress=False, **options)


def test_a_process_keeps_its_work_and_one_that_dies_takes_no_other_item_along():
    found = dict(side_by_side(work.Counting(), ["greedy", *"abcdefg"], 2))
    assert isinstance(found.pop("greedy"), Lost) and sorted(found) == list("abcdefg")
    counts = defaultdict(list)
    for process, count in found.values():
        counts[process].append(count)
    assert max(map(max, counts.values())) > 1 and os.getpid() not in counts


def test_a_cluster_is_sent_the_data_once_and_a_killed_worker_loses_nothing(monkeypatch):
    X, Y = study(width=6, traits=6)
    expected, killed = kit.fit_many(X, Y, **PLAIN), []

    def kill_a_busy_worker(*_):
        if not killed:
            busy = max(cluster.scheduler.workers.values(), key=lambda each: len(each.processing))
            killed.append(len(busy.processing))
            psutil.Process(busy.pid).kill()

    monkeypatch.setattr(_many.Progress, "reach", kill_a_busy_worker)
    where = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        dask.config.set(scheduler=None),
        LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster,
        Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        sent = calls_of(monkeypatch, client, "submit")
        fits = kit.fit_many(X, Y, **PLAIN | {"n_jobs": -1})
    assert killed[0] > 0 and not fits.errors and fits.findings().equals(expected.findings())
    assert [isinstance(each[1], Future) for each in sent] == [False] + [True] * len(fits)
