"""How long do a thousand traits take, on 200 rows and 1,000 linked markers?

python experiments/many_traits.py [--traits 1000] [--jobs -1]
"""

import argparse
import time

import numpy as np
import pandas as pd

import kit

RECOMBINATION, PER_CHROMOSOME = 0.1, 50  # between neighbours; markers
EFFECT = 0.5  # of a standardised term, beside noise of sd 1


def workload(
    traits: int = 1_000, rows: int = 200, markers: int = 1_000
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """An intercross, and its traits. In turn they have no effect, two loci, and two loci of which
    one interacts with a third. A trait is the same however many there are."""
    rng = np.random.default_rng(0)
    rates = np.where(np.arange(markers) % PER_CHROMOSOME, RECOMBINATION, 0.5)
    counts = ((rng.random((2, rows, markers)) < rates).cumsum(2) % 2).sum(0)
    columns = ((counts - counts.mean(0)) / counts.std(0)).T
    values = {}
    for at in range(traits):
        a, b, c = columns[rng.choice(markers, 3, replace=False)]
        signal = (0, a + b, a + b + a * c)[at % 3]
        values[f"trait{at}"] = EFFECT * signal + rng.normal(size=rows)
    return pd.DataFrame(counts).add_prefix("m"), pd.DataFrame(values)


def timed(traits: int = 1_000, n_jobs: int = -1) -> dict[str, float]:
    X, responses = workload(traits)
    began = time.perf_counter()
    fits = kit.fit_many(X, responses, prior=kit.SpikeAndSlab(), n_jobs=n_jobs)
    selected = int(fits.findings()["selected"].sum())
    return {
        "traits": traits,
        "seconds": time.perf_counter() - began,
        "failed": len(fits.errors),
        "converged": sum(each.diagnostics.converged for each in fits.values()),
        "selected": selected,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traits", type=int, default=1_000)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    print(timed(args.traits, args.jobs))
