"""Genotypes with their samples and markers, and any columns that were joined to them."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from kit._data.calls import Calls
from kit._data.ids import ABSENT, places_of_ids, spelt_as, warn_of_unmatched
from kit._data.names import listing, pluralise, suggestion
from kit._errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Genotypes:
    """Each sample's count of one allele at each marker, held at two bits a call.

    `kit.read_plink` makes it, and it is accepted wherever X is. Its markers are the features. A
    pandas Series beside it, such as y, is matched by sample id.
    """

    _calls: Calls
    _samples: pd.DataFrame
    _markers: pd.DataFrame
    _joined: pd.DataFrame

    @property
    def samples(self) -> pd.DataFrame:
        """By sample id: `family`, `father`, `mother`, `sex` and `phenotype`, as in the .fam."""
        return self._samples.copy()

    @property
    def markers(self) -> pd.DataFrame:
        """By name: `chromosome`, `position`, the counted `allele`, and the `other_allele`."""
        return self._markers.copy()

    @property
    def shape(self) -> tuple[int, int]:
        """The samples, and the markers with any joined columns."""
        return len(self), len(self._markers) + self._joined.shape[1]

    def __len__(self) -> int:
        return len(self._samples)

    def __repr__(self) -> str:
        size = f"{pluralise(len(self), 'sample')}, {pluralise(len(self._markers), 'marker')}"
        joined = list(self._joined.columns)
        return f"<Genotypes: {size}{f'; joined {listing(joined)}' * bool(joined)}>"

    def select(self, samples: Any = None, markers: Any = None, min_maf: float = 0) -> "Genotypes":
        """Some of the samples and markers. No call is copied.

        Args:
            samples: Ids, in the order wanted, or true or false for each sample.
            markers: Names, in the order wanted, or true or false for each marker.
            min_maf: The least frequency of a marker's rarer allele, in the samples kept.
        """
        if not isinstance(min_maf, Real) or not 0 <= min_maf <= 0.5:
            raise InputError(
                f"min_maf={min_maf!r:.60} is no frequency of a rarer allele. Give a number from 0 "
                "to 0.5, such as 0.05 for 5%."
            )
        chosen = self._of_samples(_chosen("samples", samples, self._samples.index))
        chosen = chosen._of_markers(_chosen("markers", markers, self._markers.index))
        if min_maf > 0:
            chosen = chosen._of_markers(chosen._calls.minor_allele_frequencies() >= min_maf)
        return chosen

    def join(self, frame: pd.DataFrame | pd.Series) -> "Genotypes":
        """With further columns, matched by the frame's index, for the samples that are in both.

        A joined column is used only where an argument of `kit.fit` names it: as y, in
        `covariates`, `features` or `random`, and so on.
        """
        if not isinstance(frame, pd.DataFrame | pd.Series):
            raise InputError(
                f"join takes a pandas frame, but got a {type(frame).__name__}. Give a frame whose "
                "index holds the sample ids."
            )
        frame = pd.DataFrame(frame)
        names = [*self._joined.columns, *frame.columns]
        if taken := [
            name for name in names if name in self._markers.index or names.count(name) > 1
        ]:
            raise InputError(
                f"the genotypes would have {listing(list(dict.fromkeys(taken)))} twice. Rename or "
                "drop those columns of the frame."
            )
        places = places_of_ids(self._samples.index, frame.index, "the frame")
        warn_of_unmatched(self._samples.index, frame.index, places, "the frame")
        both = self._of_samples(places != ABSENT)
        added = frame.iloc[places[places != ABSENT]].set_axis(both._samples.index)
        return replace(both, _joined=pd.concat([both._joined, added], axis=1))

    def _of_samples(self, index: Any) -> "Genotypes":
        samples, joined = self._samples.iloc[index], self._joined.iloc[index]
        return replace(self, _calls=self._calls.of_samples(index), _samples=samples, _joined=joined)

    def _of_markers(self, index: Any) -> "Genotypes":
        markers = self._markers.iloc[index]
        return replace(self, _calls=self._calls.of_markers(index), _markers=markers)


def _chosen(argument: str, given: Any, names: pd.Index) -> np.ndarray:
    """The places of the names that an argument of `select` asks for."""
    if given is None:
        return np.arange(len(names))
    values = pd.Index(list(given) if pd.api.types.is_list_like(given) else [given])
    if values.inferred_type == "boolean":
        if isinstance(given, pd.Series):  # by its labels, whatever their order
            return np.sort(_chosen(argument, given.index[values.to_numpy(bool)], names))
        if len(values) != len(names):
            raise InputError(
                f"{argument} has {len(values):,} true or false values, but the genotypes have "
                f"{len(names):,} {argument}. Give one for each, or a list of their names."
            )
        return np.flatnonzero(values)
    places = names.get_indexer(spelt_as(names, values))
    if len(absent := values[places == ABSENT]):
        raise InputError(
            f"{argument} names {listing(list(absent))}, which the genotypes do not have. "
            + suggestion(absent[0], list(names))
        )
    return pd.unique(places)
