"""Counting the same allele in new genotypes as a fit did."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kit._data.genotypes import Genotypes
from kit._data.names import listing, pluralise
from kit._errors import InputError

_UNKNOWN = ("0", ".")  # what PLINK writes for an allele that no sample carries


def counting_as(fitted: pd.DataFrame, new: Genotypes) -> Genotypes:
    """`new`, with the markers flipped whose two alleles are the other way round in `fitted`."""
    places = new._markers.index.get_indexer(fitted.index)
    if len(absent := fitted.index[places < 0]):
        raise InputError(
            f"the genotypes lack {pluralise(len(absent), 'marker')} that the fit uses: "
            f"{listing(list(absent))}. Markers are matched by name. Fit on those that both files "
            "have, with select(markers=...)."
        )
    wanted, found = _alleles(fitted), _alleles(new._markers.iloc[places])
    is_unknown = np.isin(found, _UNKNOWN)
    is_same = ((found == wanted) | is_unknown).all(axis=1)
    is_swapped = ((found == wanted[:, ::-1]) | is_unknown).all(axis=1) & ~is_same
    if len(others := np.flatnonzero(~is_same & ~is_swapped)):
        raise InputError(
            f"the genotypes have other alleles than the fit at {pluralise(len(others), 'marker')}: "
            f"{listing(list(fitted.index[others]))}. The first is {'/'.join(found[others[0]])}, "
            f"and was {'/'.join(wanted[others[0]])} in the fit. Put both files on the same strand "
            "and genome build, or fit without those markers."
        )
    is_flipped = new._calls.is_flipped.copy()
    is_flipped[places] ^= is_swapped
    return replace(new, _calls=replace(new._calls, is_flipped=is_flipped))


def _alleles(markers: pd.DataFrame) -> np.ndarray:
    """In capitals, except where only the case tells the two apart, as with A and a."""
    written = markers[["allele", "other_allele"]]
    capitals = np.column_stack([written[name].str.upper().to_numpy(object) for name in written])
    return np.where(capitals[:, :1] == capitals[:, 1:], written.to_numpy(object), capitals)
