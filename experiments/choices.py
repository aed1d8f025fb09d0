"""What kit and the lassos select from one data set, and what they predict for new rows."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import kit

Term = tuple[int, ...]  # one column's number, or two


class Choice(NamedTuple):
    terms: set[Term]
    predicted: np.ndarray


def selected_terms(fit: kit.Fit, **threshold: float) -> set[Term]:
    """From the two effect tables, of a fit to an array."""
    tables = fit.main_effects(**threshold), fit.interactions(**threshold)
    mains, pairs = (table.query("selected") for table in tables)
    names = [*zip(mains["feature"]), *zip(pairs["feature_a"], pairs["feature_b"], strict=True)]
    return {tuple(int(name.removeprefix("x")) for name in term) for term in names}


def of_kit(fit: kit.Fit, new: np.ndarray, **threshold: float) -> Choice:
    return Choice(selected_terms(fit, **threshold), fit.predict(new)["mean"].to_numpy())


def of_lassos(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> dict[str, Choice]:
    with tempfile.TemporaryDirectory() as folder:
        data, result = Path(folder, "data.npz"), Path(folder, "result.json")
        np.savez(data, X=X, y=y, new=new)
        script = Path(__file__).with_name("lassos.py")
        subprocess.run(["uv", "run", "--quiet", "--script", script, data, result], check=True)
        return {
            name: Choice(set(map(tuple, found["terms"])), np.array(found["predicted"]))
            for name, found in json.loads(result.read_text()).items()
        }
