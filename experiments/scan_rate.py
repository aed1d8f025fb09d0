"""How many pairs a second does the scan score at 5,000 samples, beside PLINK 1.9? Needs Linux.

Each runs in a new process on two cores, and none counts the time of reading the files. kit's time
includes JAX's compiling. `--fast-epistasis` takes only cases and controls, so it gets the trait cut
at its median. It cannot adjust for other effects, as kit does by scanning their residuals.
"""

import tempfile
from pathlib import Path

import pandas as pd
from cohorts import Cohort, write_cohort
from measure import Row, isolated, options, record, timed
from speed import CORES, plink_rate

import kit
from kit._data.prepare import prepare
from kit._search import tiles
from kit._search.pair_scan import Search, scan_pairs
from kit._search.scores import Scorer
from kit._util.place import Place
from kit._util.threads import one_blas_thread

ROWS, MARKERS, LISTED = 5_000, 60_000, 2_000
PLINK_MARKERS = {"--epistasis": 2_500, "--fast-epistasis": 20_000}  # some tens of seconds each


def trait_of(cohort: Cohort) -> pd.Series:
    return pd.read_csv(cohort.trait, index_col="sample")["trait"]


def of_kit(cohort: Cohort) -> Row:
    problem = prepare(kit.read_plink(cohort.prefix), trait_of(cohort), missing="impute").problem
    scorer, search = Scorer.build(problem), Search(n_jobs=CORES, extent="all")
    with one_blas_thread():
        seconds = timed(lambda: scan_pairs(scorer, problem.observed.response, LISTED, search))[1]
    kind = tiles.number_like(problem.rows.size, Place.DEVICE).dtype
    return {"method": f"kit, in {kind}", "pairs_a_second": problem.structure.pair_count / seconds}


def of_plink(cohort: Cohort, test: str, count: int) -> Row:
    trait = trait_of(cohort)
    if test == "--fast-epistasis":
        trait = 1 + (trait > trait.median())
    return {"method": test, "pairs_a_second": plink_rate(cohort.prefix, trait, test, count)}


if __name__ == "__main__":
    chosen = options(__doc__, "scan_rate", ["cohort"])
    less = 10 if chosen.quick else 1
    with tempfile.TemporaryDirectory() as folder:
        cohort = write_cohort(Path(folder), ROWS, MARKERS // less)
        rows = [isolated(CORES, of_kit, cohort)]
        rows += [isolated(CORES, of_plink, cohort, x, n // less) for x, n in PLINK_MARKERS.items()]
    ours = rows[0]["pairs_a_second"]
    record(chosen.out, "cohort", [x | {"kit_over_it": ours / x["pairs_a_second"]} for x in rows])
