"""Pairs of nearby markers, which can be one untyped variant's main effect.

Two markers together tag a haplotype that neither tags alone, even if they hardly correlate (Wood
et al. 2014, Nature 514:E3; de los Campos, Sorensen and Toro 2019, G3 9:1429).
"""

from itertools import combinations

import numpy as np

from kit._checks.caveat import Caveat, Kind
from kit._data.encoding import Encoding
from kit._data.loci import FIRST_POSITION, UNPLACED, loci
from kit._posterior.pooling import GroupTerm

# In base pairs. It is generous for an outbred population. In a cross linkage reaches further, but
# there the two markers correlate, which has a caveat of its own.
NEARBY = 5_000_000


def linkage_caveats(encoding: Encoding, selected: list[GroupTerm]) -> list[Caveat]:
    if encoding.markers is None:
        return []
    nearby = tuple(
        each
        for each in selected
        if any(_are_near(encoding, *two) for two in combinations(set(each.sides), 2))
    )
    return [Caveat(kind=Kind.NEARBY_MARKERS, findings=nearby, facts={"within": NEARBY})] * bool(
        nearby
    )


def _are_near(encoding: Encoding, one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Any of a side's stand-ins may be the marker that acts."""
    both = loci(encoding, one).merge(loci(encoding, other), on="chromosome")
    is_near = np.abs(both["position_x"] - both["position_y"]) <= NEARBY
    is_near &= both[["position_x", "position_y"]].min(axis=1) >= FIRST_POSITION
    return bool((is_near & (both["chromosome"] != UNPLACED)).any())
