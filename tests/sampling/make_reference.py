"""Writes `reference.json`: for the cases that are named, or else for all."""

import json
import sys

import numpy as np

from tests.sampling import test_family_chains, test_methods, test_mixed_chains, test_ordered_chains
from tests.sampling.reference import PATH

LENGTHS = {"warmup": 500, "draws": 3_000}
MODULES = test_methods, test_family_chains, test_ordered_chains, test_mixed_chains


def rounded(values):
    return np.vectorize(lambda each: float(f"{each:.5g}"))(values).tolist()


if __name__ == "__main__":
    for module in MODULES:
        for case in filter(lambda each: each in sys.argv or not sys.argv[1:], module.CASES):
            fit = module.fit_of(case, "explicit", **LENGTHS)
            found = module.reference_of(case, fit) | {"min_ess": fit.diagnostics.min_ess}
            every = json.loads(PATH.read_text()) if PATH.exists() else {}
            every[case] = {name: rounded(values) for name, values in found.items()}
            lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in every.items())
            PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
