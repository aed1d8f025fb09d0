"""Genotypes at two bits a call, or a byte a dosage. Samples are matched by id, and markers by name
and allele."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, UInt8

from kit._data.ids import ABSENT, names_in_common, places_of, spelt_as, warn_of_unmatched
from kit._errors import InputError, Option, by_door
from kit._model.packed import PackedCodes, aligned_zeros, pack, packed_width
from kit._util.names import listing, pluralise, suggestion

SAMPLE = "sample"  # the column of ids, where a sample has several rows
UNPLACED = "0"  # PLINK's chromosome for a marker whose place is not known
FIRST_POSITION = 1  # PLINK writes 0 for a position that is not known
_UNKNOWN_ALLELES = ("0", ".")  # what PLINK writes for an allele that no sample carries
CALLS_PER_PASS = 2**20  # a few megabytes once decoded
DOSAGE_STEPS = (
    127  # to a copy: the most for which 0, 1 and 2 are exact and a byte is left for a gap
)
_NO_DOSAGE = 2 * DOSAGE_STEPS + 1
_CHROMOSOME_IN_NAME = re.compile(r"(?:^|(?<=:))(?:chr)?(\w+)(?=:\d)", re.IGNORECASE)
_NUMBERED = {"X": "23", "Y": "24", "XY": "25", "PAR1": "25", "PAR2": "25", "MT": "26", "M": "26"}


def runs_of_markers(markers: int, samples: int) -> Iterator[slice]:
    step = max(CALLS_PER_PASS // max(samples, 1), 1)
    return (slice(start, start + step) for start in range(0, markers, step))


def _in_steps(counts: np.ndarray) -> UInt8[np.ndarray, "k n"]:
    steps = np.rint(counts * np.float32(DOSAGE_STEPS))
    return np.where(counts < 0, _NO_DOSAGE, steps).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Calls:
    """Some samples and markers of a packed array, which all selections from it share."""

    packed: UInt8[np.ndarray, "all_markers bytes"]
    has_dosages: bool  # each of which takes a byte
    samples: Int[np.ndarray, " n"]
    markers: Int[np.ndarray, " d"]
    is_flipped: Bool[np.ndarray, " d"]  # so that the other allele is counted

    @classmethod
    def of(cls, runs: Iterable[np.ndarray], d: int, n: int) -> "Calls":
        """From the counts of a few markers at a time. A negative count is a missing call."""
        packed, has_dosages, done = aligned_zeros((d, packed_width(n)), np.uint8), False, 0
        for counts in runs:
            whole = counts.astype(np.int8, copy=False)
            if not has_dosages and whole is not counts and (whole != counts).any():
                calls = PackedCodes.whole(packed[:done], n)
                packed, has_dosages = np.empty((d, n), np.uint8), True
                for run in runs_of_markers(done, n):
                    packed[:done][run] = _in_steps(calls[run])
            packed[done : done + len(counts)] = _in_steps(counts) if has_dosages else pack(whole)
            done += len(counts)
        return cls(packed, has_dosages, np.arange(n), np.arange(d), np.zeros(d, bool))

    def of_samples(self, index: Any) -> "Calls":
        return replace(self, samples=self.samples[index])

    def of_markers(self, index: Any) -> "Calls":
        return replace(self, markers=self.markers[index], is_flipped=self.is_flipped[index])

    def compact(self) -> "Calls":
        """Without the calls that it does not use. If there are none, it is not copied."""
        markers, of_markers = np.unique(self.markers, return_inverse=True)
        samples, of_samples = np.unique(self.samples, return_inverse=True)
        if not self.has_dosages:
            packed = (
                PackedCodes(calls=self.packed, markers=markers, samples=samples).detached().calls
            )
        elif self.packed.shape != (len(markers), len(samples)):
            packed = self.packed[np.ix_(markers, samples)]
        else:
            return self
        return replace(self, packed=packed, samples=of_samples, markers=of_markers)

    def counts(self, markers: Any) -> Float[np.ndarray, "k n"]:
        """Copies of the counted allele at these markers, with NaN for a missing call."""
        is_flipped = self.is_flipped[markers]
        if self.has_dosages:
            steps = self.packed[np.ix_(self.markers[markers], self.samples)]
            is_gap = steps == _NO_DOSAGE
            steps[is_flipped] = 2 * DOSAGE_STEPS - steps[is_flipped]
            return np.where(is_gap, np.nan, steps / DOSAGE_STEPS)
        counts = self.codes.values(markers)
        counts[is_flipped] = 2 - counts[is_flipped]
        return counts

    @property
    def codes(self) -> PackedCodes:
        """If there are no dosages. None is flipped. If cached, a pickle would have them twice."""
        return PackedCodes(calls=self.packed, markers=self.markers, samples=self.samples)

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
    """Each sample's count of one allele at each marker, held at two bits a call or a byte a dosage.

    `kit.read_plink` makes it, and it is accepted wherever X is. Its markers are the features. A
    pandas Series beside it, such as y, is matched by sample id.
    """

    _calls: Calls
    _samples: pd.DataFrame
    _markers: pd.DataFrame
    _joined: pd.DataFrame

    @property
    def samples(self) -> pd.DataFrame:
        """By sample id: `family`, `father`, `mother`, `sex`, `phenotype` and further traits."""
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
        count = self._samples.index.nunique()
        samples = pluralise(count, "sample") + f" in {len(self):,} rows" * (count < len(self))
        size = f"{samples}, {pluralise(len(self._markers), 'marker')}"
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
            once = chosen._calls.of_samples(~chosen._samples.index.duplicated())
            chosen = chosen._of_markers(once.minor_allele_frequencies() >= min_maf)
        return chosen

    def join(self, frame: pd.DataFrame | pd.Series) -> "Genotypes":
        """With further columns, matched by the frame's index, for the samples that are in both.

        A joined column is used only where an argument of `kit.fit` names it: as y, in
        `covariates`, `features` or `random`, and so on. The index holds the ids, or has two levels:
        the families and the ids.

        If the frame has several rows for a sample, the result has those rows, in the frame's
        order, and their ids in a column `sample`, for `random="sample"`.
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
        subject, ids = by_door(python="the frame", command="the table"), self._samples.index
        labels = names_in_common(self._samples, frame.index, subject)
        rows = np.flatnonzero(labels.isin(ids))
        if ids.is_unique and not labels[rows].is_unique:
            both = self._of_samples(ids.get_indexer(labels[rows]))
            if SAMPLE not in names and SAMPLE not in self._markers.index:
                frame = frame.assign(**{SAMPLE: labels.to_numpy()})
        else:
            remedy = "So have the genotypes, in another order. Join all such columns in one frame."
            places = places_of(ids, labels, subject, remedy)
            both, rows = self._of_samples(places != ABSENT), places[places != ABSENT]
        warn_of_unmatched(ids, labels, subject)
        added = frame.iloc[rows].set_axis(both._samples.index)
        return replace(both, _joined=pd.concat([both._joined, added], axis=1))

    def _of_samples(self, index: Any) -> "Genotypes":
        samples, joined = self._samples.iloc[index], self._joined.iloc[index]
        return replace(self, _calls=self._calls.of_samples(index), _samples=samples, _joined=joined)

    def _of_markers(self, index: Any) -> "Genotypes":
        markers = self._markers.iloc[index]
        return replace(self, _calls=self._calls.of_markers(index), _markers=markers)


def compact(X: Any) -> Any:
    """Genotypes as they should be sent to other processes. Any other X is left as it is."""
    return replace(X, _calls=X._calls.compact()) if isinstance(X, Genotypes) else X


def hard_calls(X: Any) -> Calls | None:
    """If X is genotypes without dosages."""
    return X._calls if isinstance(X, Genotypes) and not X._calls.has_dosages else None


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
    wanted = spelt_as(names, values)
    if len(absent := values[~wanted.isin(names)]):
        raise InputError(
            f"{argument} names {listing(list(absent))}, which the genotypes do not have. "
            + suggestion(absent[0], list(names))
        )
    return names.get_indexer_for(wanted.unique())


def counting_as(fitted: pd.DataFrame, new: Genotypes) -> Genotypes:
    """`new`, with the markers flipped whose two alleles are the other way round in `fitted`."""
    new = replace(new, _markers=new._markers.set_axis(_named_as(fitted.index, new._markers.index)))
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


def _named_as(fitted: pd.Index, names: pd.Index) -> pd.Index:
    """A name that gives a place is the same whether it spells the chromosome X, chrX or 23. Only
    absent markers are sought so, since 23 is an autosome in some species."""
    if not len(absent := fitted[~fitted.isin(names)]):
        return names

    def plain(name: str) -> str:
        return _CHROMOSOME_IN_NAME.sub(lambda x: _NUMBERED.get(x[1].upper(), x[1]), name)

    wanted = {plain(name): name for name in absent}
    spare = {plain(name): name for name in names[~names.isin(fitted)]}
    renamed = {spare[key]: wanted[key] for key in wanted.keys() & spare.keys()}
    return names.map(lambda name: renamed.get(name, name))


def _alleles(markers: pd.DataFrame) -> np.ndarray:
    """In capitals, except where only the case tells the two apart, as with A and a."""
    written = markers[["allele", "other_allele"]]
    capitals = np.column_stack([written[name].str.upper().to_numpy(object) for name in written])
    return np.where(capitals[:, :1] == capitals[:, 1:], written.to_numpy(object), capitals)
