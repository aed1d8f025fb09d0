"""Genotypes at two bits a call. Samples are matched by id, and markers by name and allele."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Int8, UInt8

from kit._errors import InputError, Option, by_door
from kit._util.names import listing, pluralise, suggestion, to_python, warn

ABSENT = -1  # the place of an id that is not there, as in pandas' `get_indexer`
UNPLACED = "0"  # PLINK's chromosome for a marker whose place is not known
FIRST_POSITION = 1  # PLINK writes 0 for a position that is not known
_UNKNOWN_ALLELES = ("0", ".")  # what PLINK writes for an allele that no sample carries
PER_BYTE = 4
CALLS_PER_PASS = 2**20  # a few megabytes once decoded
_NO_CALL = 3  # any other code is a count of the allele
_SHIFTS = 2 * np.arange(PER_BYTE, dtype=np.uint8)
_CODES_IN_BYTE = np.arange(256, dtype=np.uint8)[:, None] >> _SHIFTS & 3


def runs_of_markers(markers: int, samples: int) -> Iterator[slice]:
    step = max(CALLS_PER_PASS // max(samples, 1), 1)
    return (slice(start, start + step) for start in range(0, markers, step))


def packed_width(samples: int) -> int:
    return -(-samples // PER_BYTE)


def pack(counts: Int8[np.ndarray, "k n"]) -> UInt8[np.ndarray, "k bytes"]:
    """A negative count is a missing call."""
    codes = np.minimum(counts.view(np.uint8), _NO_CALL)
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % PER_BYTE)])
    return codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6


def unpack(packed: UInt8[np.ndarray, "k bytes"], missing: np.generic) -> np.ndarray:
    """Every slot's count, in the type of `missing`, which stands for a missing call."""
    in_byte = np.array([0, 1, 2, missing], missing.dtype)[_CODES_IN_BYTE]
    return in_byte.take(packed, axis=0).reshape(len(packed), PER_BYTE * packed.shape[1])


@dataclass(frozen=True, eq=False)
class Calls:
    """Some samples and markers of a packed array, which all selections from it share."""

    packed: UInt8[np.ndarray, "all_markers bytes"]
    samples: Int[np.ndarray, " n"]
    markers: Int[np.ndarray, " d"]
    is_flipped: Bool[np.ndarray, " d"]  # so that the other allele is counted

    def of_samples(self, index: Any) -> "Calls":
        return replace(self, samples=self.samples[index])

    def of_markers(self, index: Any) -> "Calls":
        return replace(self, markers=self.markers[index], is_flipped=self.is_flipped[index])

    def counts(self, markers: Any) -> Float[np.ndarray, "k n"]:
        """Copies of the counted allele at these markers, with NaN for a missing call."""
        chosen, is_flipped = self.markers[markers], self.is_flipped[markers]
        used, slots = self._bytes_and_slots
        counts = np.empty((len(chosen), len(slots)))
        for run in runs_of_markers(len(chosen), self.packed.shape[1]):
            packed = self.packed[chosen[run]].take(used, axis=1)
            counts[run] = unpack(packed, np.float32("nan")).take(slots, axis=1)
        counts[is_flipped] = 2 - counts[is_flipped]
        return counts

    @cached_property
    def _bytes_and_slots(self) -> tuple[Int[np.ndarray, " bytes"], Int[np.ndarray, " n"]]:
        """The bytes of a marker that hold these samples, and each one's slot among them."""
        used, place = np.unique(self.samples // PER_BYTE, return_inverse=True)
        return used, PER_BYTE * place + self.samples % PER_BYTE

    def minor_allele_frequencies(self) -> Float[np.ndarray, " d"]:
        """Among the calls that are not missing; 0 if there is none."""
        result = np.empty(len(self.markers))
        for run in runs_of_markers(len(self.markers), len(self.samples)):
            counts = self.counts(run)
            counted, alleles = np.nansum(counts, axis=1), 2 * np.isfinite(counts).sum(axis=1)
            result[run] = np.minimum(counted, alleles - counted) / np.maximum(alleles, 1)
        return result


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
                f"{Option('min_maf', min_maf)} is no frequency of a rarer allele. Give a number "
                "from 0 to 0.5, such as 0.05 for 5%."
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
                "drop those columns."
            )
        subject = by_door(python="the frame", command="the table")
        places = match_ids(self._samples.index, frame.index, subject)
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
    places = names.get_indexer(_spelt_as(names, values))
    if len(absent := values[places == ABSENT]):
        raise InputError(
            f"{argument} names {listing(list(absent))}, which the genotypes do not have. "
            + suggestion(absent[0], list(names))
        )
    return pd.unique(places)


def places_of_ids(ids: pd.Index, labels: pd.Index, subject: str) -> Int[np.ndarray, " ids"]:
    """Where each id is among the labels, or `ABSENT`. `subject` names the labels' owner."""
    texts = _spelt_as(ids, labels)
    is_counter = _may_count_rows(labels, texts, ids)
    if is_counter or not texts.isin(ids).any():
        found = "just counts its rows" if is_counter else f"has {listing(list(labels[:3]))}"
        remedy = "Make the ids its index, as with set_index('sample')."
        if is_counter:
            remedy += " If those numbers are the ids, say so with rename_axis('sample')."
        raise InputError(
            f"{subject} has no sample id in common with the genotypes: "
            f"{by_door(python='its index', command='the column of --id')} {found}, and their ids, "
            f"from the second column of the .fam file, are {listing(list(ids))}. "
            + by_door(python=remedy, command="Name the column of ids in --id.")
        )
    known = np.flatnonzero(texts.isin(ids))
    if len(repeated := texts[known][texts[known].duplicated()].unique()):
        raise InputError(
            f"{subject} has more than one row for {pluralise(len(repeated), 'sample')}: "
            f"{listing(list(repeated))}. Keep one row for each, or take their mean."
        )
    places = np.full(len(ids), ABSENT)
    places[ids.get_indexer(texts[known])] = known
    return places


def _may_count_rows(labels: pd.Index, texts: pd.Index, ids: pd.Index) -> bool:
    """Row numbers that happen to be ids too would pair each sample with another's values. A frame
    keeps its row numbers when it is sorted or filtered."""
    if labels.name is not None or labels.dtype.kind not in "iu" or texts.equals(ids):
        return False
    are_the_ids = set(texts) == set(ids) and 0 not in labels
    return not are_the_ids and bool((labels[texts.isin(ids)] < max(len(ids), len(labels))).any())


def _spelt_as(ids: pd.Index, labels: pd.Index) -> pd.Index:
    """The labels as text. A CSV reader makes 7 of the id 007, and 7.0 if the column has a gap."""
    numbers = pd.Series(ids, [each.lstrip("0") or "0" for each in ids])
    id_of = numbers[~numbers.index.duplicated(keep=False)].to_dict()

    def text(label: Any) -> str:
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        return id_of.get(str(label), str(label)) if isinstance(label, int) else str(label).strip()

    return pd.Index([text(to_python(label)) for label in labels], dtype=ids.dtype)


def match_ids(ids: pd.Index, labels: pd.Index, subject: str) -> Int[np.ndarray, " ids"]:
    """As `places_of_ids`, with a warning of the samples that are on one side only."""
    places = places_of_ids(ids, labels, subject)
    only_ids, only_labels = ids[places == ABSENT], labels.delete(places[places != ABSENT])
    sides = [
        f"{pluralise(len(own), 'sample')} only in {where} ({listing(list(own), 3)})"
        for own, where in ((only_ids, "the genotypes"), (only_labels, subject))
        if len(own)
    ]
    if sides:
        matched = pluralise(len(ids) - len(only_ids), "sample")
        warn(f"Matched {matched} by id, and left out {' and '.join(sides)}.")
    return places


def counting_as(fitted: pd.DataFrame, new: Genotypes) -> Genotypes:
    """`new`, with the markers flipped whose two alleles are the other way round in `fitted`."""
    places = new._markers.index.get_indexer(fitted.index)
    if len(absent := fitted.index[places < 0]):
        raise InputError(
            f"the genotypes lack {pluralise(len(absent), 'marker')} that the fit uses: "
            f"{listing(list(absent))}. Markers are matched by name. Fit on those that both files "
            f"have, with {by_door(python='select(markers=...)', command='--match or --exclude')}."
        )
    wanted, found = _alleles(fitted), _alleles(new._markers.iloc[places])
    is_unknown = np.isin(found, _UNKNOWN_ALLELES)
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
