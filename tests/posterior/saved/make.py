"""Write this format version's sample files, and beside each the numbers that it must give.

It writes only those that are missing, and the list of the version's keys. Files of older versions
stay as they are, and so do their findings, which release 0.1.0 computed:

    uv run python -m tests.posterior.saved.make
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr

import kit
from kit._data import columns
from kit._io.schema import FORMAT_VERSION
from tests.posterior import cases

SHORT = {"chains": 1, "warmup": 30, "draws": 10}


def numbers(fit, new):
    """Nothing here is random or ranked, so only rounding differs between machines."""
    names = list(fit.centers.index[:2])
    tables = {
        "mains": fit.main_effects(names),
        "pairs": fit.interactions([names] if len(fit.interactions()) else []),
        "covariates": fit.covariate_effects(),
        "scales": fit.hyperparameters().iloc[:, :4],
        "predictions": fit.predict(new, offset="base" if "base" in new else None),
    }
    if "baseline_trend" in tables["scales"].index:
        tables["survival"] = fit.predict_survival(new, [0.2, 1.0])
    return {
        name: table.select_dtypes("number").drop(columns="p_false", errors="ignore").values.tolist()
        for name, table in tables.items()
    }


def findings(fit):
    """By the features of each row, since the order of near ties may differ."""
    table = fit.findings()
    kept = ["members", "shape", "selected", "p_false", "share", "mean", "lower", "upper"]
    rows = json.loads(table[kept].to_json(orient="records"))
    return dict(zip(map(str, table["features"]), rows, strict=True))


def manifest(path):
    with xr.open_dataset(path, engine="h5netcdf") as data:
        return json.loads(data["manifest"].item())


def keys(tree, path=""):
    """The paths of the permanent part."""
    if isinstance(tree, list):
        return set().union(*(keys(each, path) for each in tree))
    if not isinstance(tree, dict) or "variable" in tree or path.endswith(".tuning"):
        return {path}
    return set().union(*(keys(each, f"{path}.{key}".lstrip(".")) for key, each in tree.items()))


def model(fit):
    """The posterior that the chains go on under: the prior, and its density at the last draw."""
    prior = fit._analysis.record.setup.prior
    *_, last = fit._analysis.record.run.kept[0].draws()
    scales = last.scales
    density = prior.log_density(scales) + prior.log_local_density(last.local, scales).sum()
    names = "tau0", "information", "slab_scale", "slab_df", "coupling", "has_locals", "regularized"
    values = [getattr(prior, name) for name in names]
    scale_names = "sigma", "tau1", "rho", "q", "slab"
    values += [name in prior.sampled for name in scale_names]
    values += [prior.fixed.get(name, 1.0) for name in scale_names]
    return [float(each) for each in (density, 1 / prior.tau_ceiling, *values)]


def samples():
    """By name: X, y and the options. They cover what is new in this version."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("abcd"))
    X["site"], X["w"] = rng.choice(list("uvw"), 120), rng.uniform(1, 5, 120)
    y = rng.normal(2 * X["a"] + X["a"] * X["b"] + X["d"] * (X["site"] == "u"))
    survey = {"covariates": [("site", "d")], "pairs": [("a", "b"), ("a", "c")], "missing": "drop"}
    times = X.assign(w=0.1 * X["w"], c=X["c"] > 1), 0.1 * X["w"] + np.exp(-y / 2)
    timed = {"family": "survival", "censored": "c", "entry": "w", "strata": "site"}
    calls = pd.DataFrame(rng.integers(3, size=(120, 4)).repeat(2, axis=1)).add_prefix("m")
    trait, spike = rng.normal(calls["m0"]), {"prior": kit.SpikeAndSlab()}
    calls = calls.mask(rng.random(calls.shape) < 0.05)
    return {
        "survey": (X, np.append(y[:-1], np.nan), survey | {"sampling_weights": "w"}),
        "strata": (*times, timed | spike),
        "packed": (calls, trait, spike | {"missing": "impute"}),
        "shared": (calls, trait, spike | {"missing": "impute"}),
    }


def written(path, X, y, options):
    """A shared fit comes with the file of its features. Calls are packed, however few."""
    with tempfile.TemporaryDirectory() as scratch, patch.object(columns, "COMPACT_VALUES", 1):
        if "shared" in path.name:
            kit.fit_many(X, pd.DataFrame({"y": y}), checkpoint=scratch, adapt=False, **options)
            shutil.copy(Path(scratch, "y", "fit.nc"), path)
            shutil.copy(*Path(scratch).glob("features-*.nc"), path.parent)
        else:
            cases.quick(X, y, **options).save(path)
    return kit.load(path)


def main(folder):
    for name, (X, y, options) in samples().items():
        path = folder / f"format-{FORMAT_VERSION}-{name}.nc"
        if path.exists():
            continue
        fit = written(path, X, y, SHORT | options)
        expected = {
            "new": X[:2].to_dict("list"),
            "numbers": numbers(fit, X[:2]),
            "model": model(fit),
        }
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
        path.with_suffix(".findings.json").write_text(json.dumps(findings(fit)) + "\n")
    found = set()
    with tempfile.TemporaryDirectory() as scratch:
        for path in folder.glob("format-*.nc"):
            kit.load(path).save(again := Path(scratch, "again.nc"))
            found |= keys(manifest(again))
    (folder / f"keys-{FORMAT_VERSION}.txt").write_text("\n".join(sorted(found)) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
