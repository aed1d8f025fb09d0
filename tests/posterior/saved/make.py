"""Write this format version's sample files, and beside each the numbers that it must give.

It writes only those that are missing. Files of older versions stay as they are:

    uv run python -m tests.posterior.saved.make
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import kit
from kit import _run
from kit._io.schema import FORMAT_VERSION
from tests.posterior import cases

SHORT = {"chains": 1, "warmup": 30, "draws": 10}
UNFINISHED = {"chains": 2, "warmup": 30, "draws": 20}
COUNTS = cases.STUDY | {"family": "negative_binomial", "precision_weights": None}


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
    return {
        name: table.select_dtypes("number").to_numpy().tolist() for name, table in tables.items()
    }


def model(fit):
    """The posterior that the chains go on under: the prior, and its density at the last draw."""
    prior = fit._stream.model.prior
    *_, last = fit._stream.traces[0].draws()
    scales = last.scales
    density = prior.log_density(scales) + prior.log_local_density(last.local, scales).sum()
    names = "tau0", "information", "slab_scale", "slab_df", "coupling", "has_locals", "regularized"
    values = [getattr(prior, name) for name in names]
    scale_names = "sigma", "tau1", "rho", "q", "slab"
    values += [name in prior.sampled for name in scale_names]
    values += [prior.fixed.get(name, 1.0) for name in scale_names]
    return [float(each) for each in (density, 1 / prior.tau_ceiling, *values)]


def samples():
    """By name: X, y and the options."""
    (X, y), study = cases.wide_data(), cases.study_data().dropna()
    wide = pd.DataFrame(X).add_prefix("x")
    narrow, events = wide.iloc[:, :6], np.where(y > 0, "yes", "no")
    counts = np.random.default_rng(0).poisson(3, len(study))
    return {
        "study": (study, "y", cases.STUDY),
        "binary": (wide, events, {"family": "binomial", "event": "yes"}),
        "qr": (narrow, y, {"pairs": False, "qr": True}),
        "counts": (study.assign(y=counts, base=study["base"] / 20), "y", COUNTS),
        "explicit": (narrow, y, {"method": "explicit"}),
        "map": (narrow, y, {"method": "map"}),
        "ridge": (narrow, y, {"prior": kit.Ridge()}),
        "student": (wide.iloc[:, :12], y, {"family": "student_t"}),
        "active": (wide, y, {"method": "active"}),
        "unfinished": (narrow, y, {"chains": UNFINISHED["chains"]}),
    }


def write_unfinished(path, X, y):
    """Stopped by Ctrl-C when one chain has 13 draws and the other 10."""
    lengths = [UNFINISHED["warmup"] + draws for draws in (13, 10)]

    def advance(sampler, state, until, *_):
        if until > UNFINISHED["warmup"]:
            if not lengths:
                raise KeyboardInterrupt
            until = lengths.pop(0)
        return sampler.advance(state, until - state.sweeps)

    with patch.object(_run, "_advance", advance), suppress(KeyboardInterrupt):
        cases.quick(X, y, checkpoint=path, **UNFINISHED)


def main(folder):
    for name, (X, y, options) in samples().items():
        path = folder / f"format-{FORMAT_VERSION}-{name}.nc"
        if path.exists():
            continue
        fit = cases.quick(X, y, **SHORT | options)
        if name == "unfinished":
            write_unfinished(path, X, y)
        else:
            fit.save(path)
        expected = {
            "new": X[:2].to_dict("list"),
            "numbers": numbers(fit, X[:2]),
            "model": model(fit),
        }
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
