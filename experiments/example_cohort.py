"""Write the simulated cohort of the docs: PLINK files, and a table of two traits.

Height has three loci, of which the first and the last form a pair. Weight has one locus.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
SAMPLES, BLOCK, SPACING = 300, 5, 2_000_000  # the markers of a block are linked
MARKERS = {"1": 120, "2": 100, "3": 80, "4": 60, "5": 40}

if __name__ == "__main__":
    rng, count = np.random.default_rng(0), sum(MARKERS.values())
    haplotypes = rng.integers(0, 2, (2, SAMPLES, count // BLOCK), np.int8).repeat(BLOCK, 2)
    calls = (haplotypes ^ (rng.random(haplotypes.shape) < 0.05)).sum(0, np.int8)
    samples = [f"s{at}" for at in range(SAMPLES)]
    properties = {
        "iid": samples,
        "sid": [f"snp{at}" for at in range(count)],
        "chromosome": np.repeat(list(MARKERS), list(MARKERS.values())),
        "bp_position": SPACING * np.concatenate([1 + np.arange(n) for n in MARKERS.values()]),
        "allele_1": ["A"] * count,
        "allele_2": ["G"] * count,
    }
    to_bed(EXAMPLES / "cohort.bed", calls, properties=properties)
    a, b, c, d = (calls[:, [42, 172, 262, 332]] - 1.0).T
    traits = {
        "height": rng.normal(170 + 5 * a + 4 * b - 4 * d + 6 * a * d, 5),
        "weight": rng.normal(70 + 6 * c, 7),
    }
    pd.DataFrame(traits, pd.Index(samples, name="sample")).round(1).to_csv(EXAMPLES / "traits.csv")
