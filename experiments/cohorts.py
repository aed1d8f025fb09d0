"""Simulated markers with linkage, and traits with known effects: cohorts as PLINK files, and a
cross with many traits."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

CHROMOSOMES, SPACING = 20, 10_000  # base pairs between markers
# A haplotype copies one of a few founders, and changes founder now and then. Blocks are unlinked.
BLOCK, FOUNDERS, SWITCH = 50, 8, 0.02
CALLS_AT_ONCE, GAP = 2**23, 3
BED_START, BED_CODES = b"\x6c\x1b\x01", (0b11, 0b10, 0b00, 0b01)  # of 0, 1 and 2 copies, and a gap
RECOMBINATION, PER_CHROMOSOME = 0.1, 50  # of the cross: between neighbours; markers
EFFECT = 0.5  # of its standardised terms, beside noise of sd 1


class Cohort(NamedTuple):
    prefix: Path  # for `kit.read_plink`
    trait: Path  # a CSV file with the columns `sample` and `trait`, in another order
    loci: list[str]  # the markers with main effects
    pair: tuple[str, str]  # two others, which have none


def write_cohort(
    folder: Path, n: int, d: int, loci: int = 10, z: float = 9.0, gaps: float = 0.002, seed: int = 0
) -> Cohort:
    """n samples and d markers, with this share of the calls missing. Each of the loci, and the
    pair, has exactly this |z| in least squares on the true terms."""
    rng, prefix, done, columns = np.random.default_rng(seed), folder / "cohort", 0, []
    causal = (np.arange(loci + 2) * d + d // 3) // (loci + 2)
    with prefix.with_suffix(".bed").open("wb") as bed:
        bed.write(BED_START)
        for counts in linked_counts(n, d, rng):
            counts.flat[rng.integers(counts.size, size=rng.poisson(gaps * counts.size))] = GAP
            columns += [counts[at].copy() for at in causal - done if 0 <= at < len(counts)]
            bed.write(as_bed(counts).tobytes())
            done += len(counts)

    ids, (chromosome, place) = 1_000 + np.arange(n), np.divmod(np.arange(d), -(-d // CHROMOSOMES))
    with prefix.with_suffix(".bim").open("w") as bim:
        places = enumerate(zip(chromosome + 1, SPACING * (place + 1), strict=True))
        bim.writelines(f"{on}\trs{at}\t0\t{position}\tA\tG\n" for at, (on, position) in places)
    prefix.with_suffix(".fam").write_text("".join(f"{each} {each} 0 0 0 -9\n" for each in ids))
    trait = pd.DataFrame({"sample": ids, "trait": trait_of(np.array(columns), z, rng)})
    trait.sample(frac=1, random_state=rng).to_csv(folder / "trait.csv", index=False)
    first, *names, last = (f"rs{at}" for at in causal)
    return Cohort(prefix, folder / "trait.csv", names, (first, last))


def linked_counts(n: int, d: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """(markers, n) counts of some blocks at a time. Each marker varies among the founders."""
    step = BLOCK * max(CALLS_AT_ONCE // (BLOCK * n), 1)
    for start in range(0, d, step):
        blocks = -(-min(step, d - start) // BLOCK)
        carriers = rng.integers(1, FOUNDERS // 2 + 1, (BLOCK, blocks, 1))
        # A bit for each founder: of those who carry the allele, and of the one that is copied.
        alleles = np.packbits(rng.permuted(np.arange(FOUNDERS) < carriers, axis=2), axis=2)
        copied = 1 << rng.integers(FOUNDERS, size=(blocks, 2 * n), dtype=np.uint8)
        counts = np.empty((blocks, BLOCK, n), np.uint8)
        for marker in range(BLOCK):
            switching = rng.integers(copied.size, size=rng.poisson(SWITCH * copied.size))
            copied.ravel()[switching] = 1 << rng.integers(FOUNDERS, size=len(switching))
            carries = (copied & alleles[marker] != 0).view(np.uint8)
            counts[:, marker] = carries[:, :n] + carries[:, n:]
        yield counts.reshape(-1, n)[: d - start]


def as_bed(counts: np.ndarray) -> np.ndarray:
    """Four calls to a byte, with zeros in the spare slots."""
    codes = np.frombuffer(counts.tobytes().translate(bytes(BED_CODES * 64)), np.uint8)
    fours = np.pad(codes.reshape(counts.shape), [(0, 0), (0, -counts.shape[1] % 4)]).view("<u4")
    return (fours | fours >> 6 | fours >> 12 | fours >> 18).astype(np.uint8)


def trait_of(counts: np.ndarray, z: float, rng: np.random.Generator) -> np.ndarray:
    """The first and the last marker are the pair. A gap counts as its marker's mean. The noise is
    orthogonal to the terms, so that least squares returns the effects that were put in."""
    x = np.where(counts == GAP, np.nan, counts)
    x = np.nan_to_num(x - np.nanmean(x, 1, keepdims=True))
    n, (first, *loci, last) = x.shape[1], x
    terms = np.vstack([np.ones(n), first, last, *loci, first * last])
    noise, inverse = rng.standard_normal(n), np.linalg.inv(terms @ terms.T)
    noise -= inverse @ (terms @ noise) @ terms
    noise *= np.sqrt((n - len(terms)) / (noise @ noise))
    effects = z * rng.choice([-1, 1], len(terms)) * np.sqrt(inverse.diagonal())
    return effects[3:] @ terms[3:] + noise


def intercross(n: int, d: int, count: int) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, list]]:
    """Its markers, its traits and the terms of each. In turn a trait has no effect, two loci, and
    two loci of which one interacts with a third."""
    rng = np.random.default_rng(0)
    rates = np.where(np.arange(d) % PER_CHROMOSOME, RECOMBINATION, 0.5)
    X = pd.DataFrame(((rng.random((2, n, d)) < rates).cumsum(2) % 2).sum(0)).add_prefix("m")
    columns, values, truth = (X - X.mean()) / X.std(ddof=0), {}, {}
    for at in range(count):
        a, b, c = rng.choice(X.columns, 3, replace=False)
        truth[f"trait{at}"] = terms = [(a,), (b,), (a, c)][: (0, 2, 3)[at % 3]]
        signal = sum(columns[list(term)].prod(axis=1) for term in terms)
        values[f"trait{at}"] = EFFECT * signal + rng.normal(size=n)
    return X, pd.DataFrame(values), truth
