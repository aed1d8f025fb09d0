"""How long does a user wait, beside another release of kit? The two take turns in one run.

git worktree add ../other aaa2a1d && uv sync --project ../other
uv run experiments/benchmark_release.py --baseline ../other/.venv/bin/python
"""

import json
import os
import subprocess
import sys

import pandas as pd
import workloads
from measure import Row, options, record

TURNS = 3


def run(python: str, case: str) -> Row:
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    return json.loads(subprocess.check_output([python, workloads.__file__, case], env=environment))


def compare(case: str, baseline: str, turns: int) -> list[Row]:
    """Medians over the turns."""
    pairs = [(run(sys.executable, case), run(baseline, case)) for _ in range(turns)]
    ours, theirs = (pd.DataFrame(runs).median().to_dict() for runs in zip(*pairs, strict=True))
    ratio = ours["seconds"] / theirs["seconds"]
    return [{"release": "this", **ours, "ratio": ratio}, {"release": "baseline", **theirs}]


if __name__ == "__main__":
    chosen = options(__doc__, "release", workloads.WORKLOADS, needs_baseline=True)
    for case in chosen.cases:
        record(chosen.out, case, compare(case, chosen.baseline, 1 if chosen.quick else TURNS))
