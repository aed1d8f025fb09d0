"""Saving, loading and extending."""

import errno
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import kit
from kit._options import NOT_KEPT
from tests.posterior import cases


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def active():
    X, y, _ = kit.datasets.simulate(400, 30)
    fit = cases.quick(X, y, method="active", chains=1, warmup=20, draws=10)
    assert len(cases.selected(fit.groups())) == 6 and not fit.diagnostics.exact
    return fit, X[:3], {}


READ_BACK = """
import pickle, sys
from pathlib import Path
import kit
from kit._options import NOT_KEPT
from tests.posterior import cases
for path in Path(sys.argv[1]).glob("*.nc"):
    X, options, expected = pickle.loads(path.with_suffix(".pickle").read_bytes())
    cases.assert_identical(cases.results(kit.load(path), X, **options), expected)
    path.unlink()
"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator needs its own copy")
def test_jax_reads_the_features_in_place_before_and_after_saving(tmp_path):
    for fit in (cases.narrow(), cases.mode(), cases.wide()):
        fit.save(tmp_path / "fit.nc")
        for each in (fit, kit.load(tmp_path / "fit.nc")):
            features = each._analysis.record.data.design.rows.features.with_padding()[:]
            with jax.enable_x64():
                assert jax.device_put(features).unsafe_buffer_pointer() == features.ctypes.data


def test_a_new_process_reads_identical_results(tmp_path):
    narrow = cases.narrow_data()[0][:3]
    fits = [
        (cases.narrow(), narrow, {}),
        (cases.explicit(), narrow, {}),
        (cases.mode(), narrow, {}),
        (cases.wide(), cases.wide_data()[0][:3], {}),
        (cases.study(), cases.study_data()[:3], {"offset": "base"}),
        active(),
    ]
    for at, (fit, X, options) in enumerate(fits):
        fit.save(tmp_path / f"{at}.nc")
        expected = X, options, cases.results(fit, X, **options)
        (tmp_path / f"{at}.pickle").write_bytes(pickle.dumps(expected))
    run_python(READ_BACK, tmp_path)
    assert not list(tmp_path.glob("*.nc"))


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
@pytest.mark.parametrize(
    "data, method",
    [(cases.narrow_data, "auto"), (cases.wide_data, "auto"), (cases.narrow_data, "explicit")],
)
def test_extending_equals_a_longer_run(data, method, tmp_path):
    (X, y), path = data(), tmp_path / "fit.nc"
    short, long = (cases.quick(X, y, method=method, warmup=20, draws=n) for n in (10, 25))
    before, expected = cases.results(short, X[:3]), cases.results(long, X[:3])
    short.save(path)
    for extended in (short.extend(5).extend(10), kit.load(path).extend(15)):
        cases.assert_identical(cases.results(extended, X[:3]), expected)
    cases.assert_identical(cases.results(short, X[:3]), before)


def test_options_and_labels_of_any_type_come_back_but_no_array_does(tmp_path):
    X, y = cases.narrow_data()
    labels = pd.Index([np.int64(1), "1", 450.5, "é: $x$ y", "variable", 2], dtype=object)
    X = pd.DataFrame(X, columns=labels)
    X[1], X[2], X.iloc[0, 1] = pd.Categorical([*"ab"] * 40), np.arange(80) // 8, np.nan
    kept = {
        "prior": kit.SpikeAndSlab(expected=np.float32(2)),
        "seed": np.int64(3),
        "draws": np.uint8(20),
        "pairs": kit.Between([1, "1"], 450.5),
        "covariates": ("variable",),
        "random": (kit.Random(2, slopes=450.5),),
        "missing": "impute",
    }
    fit = cases.quick(X, y, offset=y / 10, **kept)
    fit.save(str(tmp_path / "fit.nc"))
    loaded = kit.load(tmp_path / "fit.nc")
    options = loaded._analysis.record.options
    assert {name: getattr(options, name) for name in kept} == kept and options.offset is NOT_KEPT
    assert repr(loaded) == repr(fit)
    assert list(map(repr, loaded.centers.index)) == list(map(repr, fit.centers.index))
    assert loaded.predict(X, offset=y).equals(fit.predict(X, offset=y))


def test_a_failed_write_leaves_the_old_file_whole(sample, tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "fit.nc"
    path.write_text("kept")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            sample.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert path.read_text() == "kept" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")
def test_overwriting_keeps_links_and_permissions(sample, tmp_path):
    path, link = tmp_path / "fit.nc", tmp_path / "link.nc"
    path.touch(0o600)
    link.symlink_to(path)
    sample.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert repr(kit.load(path)) == repr(sample)


def test_bad_destinations(sample, tmp_path):
    for path, cause in [(tmp_path, "is a folder"), (tmp_path / "no" / "fit.nc", "no folder")]:
        with pytest.raises(kit.InputError, match=cause):
            sample.save(path)


@pytest.fixture(scope="module")
def sample():
    return kit.load(Path(__file__).with_name("saved") / "format-2-map.nc")


@pytest.mark.parametrize("mode", [0o444, 0o464])
def test_a_read_only_file_is_not_overwritten(mode, sample, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_text("kept")
    path.chmod(mode)
    with pytest.raises(PermissionError, match="read-only") as caught:
        sample.save(path)
    assert caught.value.filename == str(path)
    assert path.read_text() == "kept" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs pipes and links")
def test_a_pipe_is_not_replaced_even_through_a_link(sample, tmp_path):
    pipe, link = tmp_path / "pipe", tmp_path / "link"
    os.mkfifo(pipe)
    link.symlink_to(pipe)
    for path in (pipe, link):
        with pytest.raises(kit.InputError, match=f"{path}' is a pipe"):
            sample.save(path)
    assert pipe.is_fifo()


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
@pytest.mark.parametrize("target", ["no/fit.nc", "link.nc"])
def test_a_failed_write_names_the_path_that_was_given(target, sample, tmp_path):
    link = tmp_path / "link.nc"
    link.symlink_to(tmp_path / target)
    with pytest.raises(OSError) as caught:
        sample.save(link)
    assert str(link) in str(caught.value) and "partial" not in str(caught.value)


def test_a_locked_file_opens(sample, tmp_path):
    fcntl, path = pytest.importorskip("fcntl"), tmp_path / "fit.nc"
    sample.save(path)
    with path.open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)  # as HDF5 does in a process that writes
        np.testing.assert_array_equal(kit.load(path).centers, sample.centers)


def test_damage_anywhere_is_refused(sample, tmp_path):
    path = tmp_path / "fit.nc"
    sample.save(path)
    whole = path.read_bytes()
    for at in [*range(0, len(whole), 251), 8, 28, 40, *range(len(whole) - 80, len(whole), 7)]:
        old = whole[at : at + 512]
        for new in {bytes([old[0] ^ 1]) + old[1:], bytes(len(old))} - {old}:
            path.write_bytes(whole[:at] + new + whole[at + 512 :])
            with pytest.raises(kit.InputError, match="damaged"):
                kit.load(path)


def rewrite(path, edit):
    edit(xr.load_dataset(path, engine="h5netcdf").drop_encoding()).to_netcdf(
        path, engine="h5netcdf"
    )


def naming_another_prior(dataset):
    return dataset.assign(manifest=dataset["manifest"].item().replace('"horseshoe"', '"Path"'))


DAMAGE = {
    "missing": (Path.unlink, "no file"),
    "empty": (lambda path: path.write_bytes(b""), "truncated"),
    "half": (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]), "trunc"),
    "a byte short": (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
    "text": (lambda path: path.write_text("a,b\n1,2\n"), "not a saved fit"),
    "other netCDF": (lambda path: rewrite(path, lambda _: xr.Dataset({"a": 1})), "not a saved fit"),
    "newer": (lambda path: rewrite(path, lambda d: d.assign_attrs(kit_format=99)), "99.*Upgrade"),
    "incomplete": (lambda path: rewrite(path, lambda d: d[["manifest"]]), "damaged"),
    "unknown prior": (lambda path: rewrite(path, naming_another_prior), "damaged"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_unreadable_files_are_refused_with_the_path_and_the_cause(kind, sample, tmp_path):
    path, (damage, cause) = tmp_path / "fit.nc", DAMAGE[kind]
    sample.save(path)
    damage(path)
    with pytest.raises(kit.InputError, match=cause) as caught:
        kit.load(path)
    assert str(path) in str(caught.value)
