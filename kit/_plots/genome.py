"""The chromosomes, laid end to end along one axis."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._data.loci import UNPLACED

LAST = ("X", "Y", "XY", "Z", "W", "M", "MT", UNPLACED)  # after the autosomes
LEAST_WIDTH = 0.015  # of the genome, so that the mitochondrion's peak does not hide in another's
_ONES = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")


class Genome(NamedTuple):
    names: list[str]
    edges: Float[np.ndarray, " chromosomes+1"]
    place: pd.Series  # of each marker, by name

    @classmethod
    def of(cls, markers: pd.DataFrame) -> "Genome":
        chromosome = markers["chromosome"]
        # Where a map gives one position to all, their order is the best guide.
        position = markers["position"].groupby(chromosome)
        is_flat = position.transform("min") == position.transform("max")
        along = markers["position"].where(~is_flat, position.cumcount()).astype(float)
        ends = (
            along.groupby(chromosome).agg(["min", "max"]).loc[in_order(list(chromosome.unique()))]
        )
        lengths = ends["max"] - ends["min"]
        margin = max(lengths.sum(), 1.0) * LEAST_WIDTH / 2
        widths = np.maximum(lengths + margin / 2, 2 * margin)
        shift = widths.cumsum() - widths / 2 - (ends["min"] + ends["max"]) / 2
        place = along + shift.loc[chromosome].to_numpy()
        return cls(list(ends.index), np.append(0, widths.cumsum()), place)


def short_name(chromosome: str) -> str:
    return re.sub(r"^chr(omosome)?_?(?=.)", "", chromosome, flags=re.IGNORECASE)


def in_order(chromosomes: list[str]) -> list[str]:
    """1, 2, 10, X, MT. Yeast's are Roman numerals, of which X is one."""
    short = {name: short_name(name).upper() for name in chromosomes}
    romans = (
        [tens + ones for tens in ("", "X", "XX") for ones in _ONES] if "I" in short.values() else []
    )

    def key(name: str) -> tuple:
        own = str(romans.index(short[name])) if short[name] in romans else short[name]
        parts = re.split(r"([0-9]+)", own)
        numbered = [int(part) if at % 2 else part for at, part in enumerate(parts)]
        return (LAST.index(own) if own in LAST else -1), numbered

    return sorted(chromosomes, key=key)
