"""Draw the Manhattan plot of the docs, from simulated genotypes with four loci and one pair."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

import kit

EXAMPLE = Path(__file__).parents[1] / "docs" / "manhattan.png"
SAMPLES, BLOCK, SPACING = 400, 20, 500_000  # the markers of a block are near copies
MARKERS = {"1": 400, "2": 340, "3": 300, "4": 240, "5": 200, "6": 160, "X": 260}


def simulate(folder: Path) -> tuple[kit.Genotypes, pd.Series]:
    rng, count = np.random.default_rng(0), sum(MARKERS.values())
    haplotypes = rng.integers(0, 2, (2, SAMPLES, count // BLOCK), np.int8).repeat(BLOCK, 2)
    calls = (haplotypes ^ (rng.random(haplotypes.shape) < 0.003)).sum(0, np.int8)
    a, b, c, d = (calls[:, [150, 610, 1130, 1750]] - 1.0).T
    y = 0.8 * a + 0.25 * b + 0.6 * c + 0.5 * d + a * c + rng.normal(size=SAMPLES)
    properties = {
        "iid": np.arange(SAMPLES).astype(str),
        "sid": [f"snp{at}" for at in range(count)],
        "chromosome": np.repeat(list(MARKERS), list(MARKERS.values())),
        "bp_position": SPACING * np.concatenate([1 + np.arange(n) for n in MARKERS.values()]),
    }
    to_bed(folder / "cohort.bed", calls, properties=properties)
    return kit.read_plink(folder / "cohort"), pd.Series(y, properties["iid"], name="trait")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=EXAMPLE, help="the image to write")
    path = parser.parse_args().out
    with tempfile.TemporaryDirectory() as folder:
        fit = kit.fit(*simulate(Path(folder)), prior=kit.SpikeAndSlab())
    print(fit)
    kit.plots.manhattan(fit).figure.savefig(path, dpi=110)
