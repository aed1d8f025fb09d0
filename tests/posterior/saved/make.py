"""Write this format version's sample files, and beside each the numbers that it must give.

Run it once for each new version, and leave the files of older versions as they are:

    uv run python -m tests.posterior.saved.make
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from kit._posterior.storage import FORMAT_VERSION
from tests.posterior import cases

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


def main(folder):
    (X, y), study = cases.wide_data(), cases.study_data().dropna()
    wide = pd.DataFrame(X).add_prefix("x")
    short = {"chains": 1, "warmup": 30, "draws": 10}
    events, counts = np.where(y > 0, "yes", "no"), np.random.default_rng(0).poisson(3, len(study))
    # Older versions' files already hold the Gaussian family's other methods.
    for name, fit, new in [
        ("study", cases.quick(study, "y", **cases.STUDY, **short), study[:2]),
        ("binary", cases.quick(wide, events, family="binomial", event="yes", **short), wide[:2]),
        ("qr", cases.quick(wide.iloc[:, :6], y, pairs=False, qr=True, **short), wide.iloc[:2, :6]),
        (
            "counts",
            cases.quick(study.assign(y=counts, base=study["base"] / 20), "y", **COUNTS, **short),
            study[:2],
        ),
    ]:
        path = folder / f"format-{FORMAT_VERSION}-{name}.nc"
        fit.save(path)
        expected = {"new": new.to_dict("list"), "numbers": numbers(fit, new)}
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
