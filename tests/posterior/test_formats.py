"""Files that earlier releases wrote must keep working. `saved/make.py` writes them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import kit
from kit import _options as _methods
from kit._engines import position
from kit._fitting import run as _run
from kit._io import checkpoint, files, schema
from kit._io.schema import FORMAT_VERSION
from kit._model import scale_prior
from kit._model.families import binomial
from tests.oracles import MAX_Z
from tests.posterior import cases
from tests.posterior.saved.make import model, numbers

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
FOLDER = Path(__file__).with_name("saved")
FILES = sorted(FOLDER.glob("format-*.nc"))
X, Y = cases.narrow_data()
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def a_scale(fit):
    scales = fit.to_datatree([])["posterior"]
    return scales["tau1" if "tau1" in scales else "slab_main_effects"].to_numpy()


def test_every_version_has_a_file():
    versions = {int(path.stem.split("-")[1]) for path in FILES}
    assert versions == set(range(1, FORMAT_VERSION + 1)), "run tests/posterior/saved/make.py"


@every_file
def test_a_saved_file_gives_its_numbers_whatever_the_defaults_now_are(path, monkeypatch, tmp_path):
    monkeypatch.setattr(scale_prior, "SLAB_SCALE", 9.0)
    monkeypatch.setattr(scale_prior, "EVENTS_PER_LARGE_EFFECT", 50)
    monkeypatch.setattr(_methods, "MAX_TERMS", 1)
    monkeypatch.setattr(binomial, "MAX_AUGMENTED_TRIALS", 0)
    fit, expected = kit.load(path), json.loads(path.with_suffix(".json").read_text())
    found = numbers(fit, pd.DataFrame(expected["new"]))
    for name, values in expected["numbers"].items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-6, err_msg=name)
    np.testing.assert_allclose(model(fit), expected["model"], rtol=1e-9)
    fit.save(tmp_path / "again.nc")
    again = kit.load(tmp_path / "again.nc")
    assert model(again) == model(fit) and again.main_effects().equals(fit.main_effects())


@pytest.mark.parametrize(
    "path", [each for each in FILES if "map" not in each.stem], ids=lambda path: path.stem
)
def test_a_saved_file_can_be_extended(path):
    fit = kit.load(path)
    longer = fit.extend(5)
    assert (
        np.array_equal(a_scale(longer)[:, :-5], a_scale(fit))
        and np.ptp(a_scale(longer)[:, -5:], axis=1).all()
    )
    # Draws are stored as changes, which must bridge the new warm-up.
    for trace, state in zip(longer._stream.traces, longer._record.run.states, strict=True):
        *_, last = trace.draws()
        if last.included is None:
            np.testing.assert_array_equal(last.local, state.position.local)


@pytest.mark.parametrize(
    ("name", "solver", "route"),
    [
        ("1-kernel", "kernel", "direct"),
        ("1-active", "active", "direct"),
        ("2-binary", "kernel", "augmented"),
        ("2-student", "kernel", "augmented"),
        ("2-counts", "weight_space", "corrected"),
        ("2-map", "weight_space", "direct"),
        ("2-explicit", "explicit", "direct"),
    ],
)
def test_an_upgrade_restores_what_the_old_release_decided(name, solver, route):
    setup = files.read(FOLDER / f"format-{name}.nc").setup
    assert (setup.solver.value, setup.route.value) == (solver, route)


def test_a_chain_with_stale_tuning_warms_up_again_and_keeps_its_posterior(tmp_path, monkeypatch):
    fit = cases.narrow()
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(position, "SAMPLER_VERSION", position.SAMPLER_VERSION + 1)
    retuned, continued = kit.load(tmp_path / "fit.nc").extend(300), fit.extend(300)
    assert [state.sweeps for state in retuned._record.run.states] == [80 + 300] * 2
    tables = [
        each.hyperparameters().loc[["intercept", "sigma", "m_eff"]] for each in (retuned, continued)
    ]
    error = np.sqrt(sum(table["sd"] ** 2 / table["ess"] for table in tables))
    assert (abs(tables[0]["mean"] - tables[1]["mean"]) < MAX_Z * error).all()
    assert not np.isin(a_scale(retuned)[:, -300:], a_scale(continued)).any()


def test_the_permanent_part_names_no_class():
    text = xr.load_dataset(FOLDER / "format-3-counts.nc", engine="h5netcdf")["manifest"].item()
    keys = []
    json.loads(text, object_pairs_hook=lambda pairs: keys.extend(key for key, _ in pairs))
    assert len(keys) > 100 and "class" not in keys and all(key == key.lower() for key in keys)


def test_a_changed_constant_of_the_model_is_not_silently_applied(monkeypatch):
    monkeypatch.setitem(schema.CONSTANTS, "noise_floor", 0.01)
    with pytest.raises(kit.InputError, match="noise_floor"):
        kit.load(FOLDER / "format-2-ridge.nc")


def test_large_data_are_written_once_and_a_killed_run_still_resumes(tmp_path, monkeypatch):
    path, killed, options = tmp_path / "run.nc", tmp_path / "killed", {"warmup": 4, "draws": 6}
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
    assert len(wholes) == 9 and len(set(wholes)) == 1 and set(tmp_path.iterdir()) == {path, killed}
    assert np.array_equal(a_scale(kit.load(killed / "run.nc")), a_scale(whole)[:, :3])
    with pytest.raises(kit.InputError, match=r"Open '.*run\.nc' instead"):
        kit.load(killed / "run.nc.chains")
    assert np.array_equal(
        a_scale(cases.quick(X, Y, checkpoint=killed / "run.nc", **options)), a_scale(whole)
    )
    assert list(killed.iterdir()) == [killed / "run.nc"]
