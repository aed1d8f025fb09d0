from typing import Any

import kit._data.prepare
from kit._data.data import Data
from kit._model.priors import SpikeAndSlab


def prepare(X: Any, y: Any, **keywords: Any) -> Data:  # SHIM: with the old defaults
    prior = {"prior": SpikeAndSlab()} if keywords.get("triples") else {}
    return kit._data.prepare.prepare(X, y, **{"contrasts": "treatment"} | prior | keywords)
