"""Reading and checking PLINK's files: https://www.cog-genomics.org/plink/2.0/formats."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from kit._data.fam import read_fam, read_fields, refuse_repeats
from kit._data.genotypes import SAMPLE, Calls, Genotypes, runs_of_markers
from kit._data.ids import in_full
from kit._errors import InputError
from kit._model.compiled.layout import PER_BYTE
from kit._model.packed import packed_width
from kit._util.names import each_warning_once, listing, pluralise, warn

# The files of the calls, and for each those that may hold its markers and its samples.
_COMPANIONS = {
    ".bed": ((".bim",), (".fam",)),
    ".pgen": ((".pvar", ".pvar.zst", ".bim"), (".psam", ".fam")),
}
_BED_START = b"\x6c\x1b\x01"  # the last byte says that each marker's calls lie together
_BIM = ("chromosome", "marker", "centimorgans", "position", "allele", "other_allele")
_MARKERS = ["chromosome", "position", "allele", "other_allele"]
_PROBED_MARKERS = 1_000  # of the last bytes of so many, which takes milliseconds
_TELLING_MARKERS = 30  # at fewer, a real sample may well have two copies of every allele
_TOGETHER = "Use the three files as PLINK wrote them together, and subset them with PLINK."
Prefix = str | os.PathLike


def read_plink(prefix: Prefix | Sequence[Prefix]) -> Genotypes:
    """The genotypes in `prefix`.bed, .bim and .fam, or in .pgen, .pvar and .psam with their
    dosages. It needs the `plink` extra. Several prefixes hold other markers of the same samples, as
    with a file for each chromosome.

    The allele counted is the first of the .bim file's two, or the .pvar file's ALT. A marker named
    `.` is called by its chromosome and position, and those are added to a name that is repeated.

    Raises:
        kit.InputError: A file is missing or damaged, or they do not belong together.
    """
    with each_warning_once():
        sets = [_Fileset.read(*paths) for paths in dict.fromkeys(map(_paths, _listed(prefix)))]
    samples, places = _samples(sets)
    markers = _markers(sets)
    runs = (run for each, own in zip(sets, places, strict=True) for run in each.counts(own))
    calls = Calls.of(runs, len(markers), len(samples))
    return Genotypes(calls, samples, markers, pd.DataFrame(index=samples.index))


class _Fileset(NamedTuple):
    path: Path  # of the calls
    samples: pd.DataFrame
    markers: pd.DataFrame

    @classmethod
    def read(cls, path: Path, bim: Path, fam: Path) -> "_Fileset":
        samples, markers = (
            read_fam(fam),
            _read_bim(bim) if path.suffix == ".bed" else _read_pvar(bim),
        )
        if path.suffix == ".bed":
            _check_size(path, len(samples), len(markers), packed_width(len(samples)))
            with _open_bed(path, len(samples), len(markers)) as reader:
                _check_last_byte(reader, fam, len(samples), len(markers))
        refuse_repeats(samples, fam)
        return cls(path, samples, markers)

    @property
    def is_kept(self) -> Bool[np.ndarray, " d"]:
        """PLINK takes a negative position for a mark to skip the marker."""
        return self.markers["position"].to_numpy() >= 0

    def counts(self, samples: Int[np.ndarray, " n"]) -> Iterator[np.ndarray]:
        """Of a few markers at a time, and negative for a missing call."""
        runs = self._of_bed() if self.path.suffix == ".bed" else self._of_pgen()
        is_kept, is_in_order = self.is_kept, np.array_equal(samples, np.arange(len(samples)))
        for run, counts in runs:
            kept = counts[is_kept[run]]
            yield kept[:, : len(samples)] if is_in_order else kept.take(samples, axis=1)

    def _of_bed(self) -> Iterator[tuple[slice, np.ndarray]]:
        n, d = len(self.samples), len(self.markers)
        with _open_bed(self.path, n, d) as reader:
            for run in runs_of_markers(d, n):
                yield run, reader.read(np.s_[:, run], dtype="int8").T

    def _of_pgen(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The copies that are not REF, which also suits a marker with several ALT alleles."""
        n, d, library = len(self.samples), len(self.markers), _library("pgenlib")
        alleles = 2 + self.markers["allele"].str.count(",").to_numpy(int)
        offsets = np.append(0, alleles.cumsum()).astype(np.uintp) if alleles.max() > 2 else None
        with (
            _through_pgenlib(self.path),
            library.PgenReader(os.fsencode(self.path), n, d, allele_idx_offsets=offsets) as reader,
        ):
            for run in runs_of_markers(d, n):
                start, stop, _ = run.indices(d)
                of_ref = np.empty((stop - start, n), np.float32)
                reader.read_dosages_range(start, stop, of_ref, allele_idx=0)
                yield run, np.where(of_ref < 0, of_ref, 2 - of_ref)


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(
            f"reading these PLINK files needs {name.replace('_', '-')}: "
            'pip install "kernel-interaction-trick[plink]"'
        ) from error


def _open_bed(bed: Path, n: int, d: int) -> Any:
    """The slots that fill up each marker's last byte are read too: they show a wrong .fam."""
    slots = PER_BYTE * packed_width(n)
    return _library("bed_reader").open_bed(bed, iid_count=slots, sid_count=d, num_threads=1)


@contextmanager
def _through_pgenlib(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, UnicodeError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"cannot read '{path}', which is damaged or does not fit the other two files "
            f"({cause}). {_TOGETHER}"
        ) from error


def _listed(prefix: Any) -> list[Prefix]:
    is_several = pd.api.types.is_list_like(prefix)
    listed = list(prefix) if is_several else [prefix]
    if not listed or not all(isinstance(each, str | os.PathLike) for each in listed):
        raise InputError(
            "prefix takes the files' path without .bed or .pgen, or a list of such paths, but it "
            f"is {prefix!r:.60}."
        )
    return listed


def _paths(prefix: Prefix) -> tuple[Path, Path, Path]:
    """Of the calls, the markers and the samples. A prefix that ends in a suffix chooses by it."""
    stem, kinds = str(Path(prefix).expanduser()), list(_COMPANIONS)
    for kind, (bims, fams) in _COMPANIONS.items():
        if own := [each for each in (kind, *bims, *fams) if stem.endswith(each)]:
            stem, kinds = stem.removesuffix(own[0]), kinds if own[0] in (".bim", ".fam") else [kind]
            break

    def first(suffixes: Sequence[str]) -> Path:
        paths = [Path(stem + suffix) for suffix in suffixes]
        return next(filter(Path.is_file, paths), paths[0])

    calls = first(kinds)
    markers, samples = map(first, _COMPANIONS[calls.suffix])
    if absent := [f"'{path}'" for path in (calls, markers, samples) if not path.is_file()]:
        raise InputError(
            f"there is no file {' or '.join(absent)}. Give the path that the .bed, .bim and .fam "
            "files share, or the .pgen, .pvar and .psam files. To make them from a VCF, use plink2 "
            "--make-bed or --make-pgen."
        )
    if calls != (pgen := first(kinds[::-1])):
        warn(f"Read '{calls}', which holds no dosages. To read '{pgen}' instead, give that name.")
    return calls, markers, samples


def _check_size(bed: Path, n: int, d: int, width: int) -> None:
    with bed.open("rb") as file:
        start, size = file.read(len(_BED_START)), file.seek(0, os.SEEK_END)
    if not _BED_START.startswith(start):
        raise InputError(
            f"'{bed}' does not start as a PLINK .bed file does. Write it with plink2 --make-bed."
        )
    held, expected = size - len(_BED_START), len(_BED_START) + width * d
    if size == expected:
        return
    cause = "It is truncated" if size < expected else "It is too long"
    if held > 0 and held % d == 0:
        most = PER_BYTE * held // d
        cause = f"That fits {most - 3:,} to {most:,} samples, so the .fam file has the wrong length"
        cause += ", or the .bed file is truncated" * (size < expected)
    elif held > 0 and held % width == 0:
        cause += f", or the .bim file should have {pluralise(held // width, 'line')}"
    raise InputError(
        f"'{bed}' has {pluralise(size, 'byte')}, but the {pluralise(n, 'sample')} of the .fam file "
        f"and the {pluralise(d, 'marker')} of the .bim file take {expected:,}. {cause}. {_TOGETHER}"
    )


def _check_last_byte(reader: Any, fam: Path, n: int, d: int) -> None:
    """A .fam file up to three lines off fits the size, and may give every sample another's calls.

    Spare slots are the same at every marker. PLINK leaves them 0, which reads as two copies.
    """
    probed = np.unique(np.linspace(0, d - 1, _PROBED_MARKERS).astype(int))
    last = reader.read(np.s_[(n - 1) // PER_BYTE * PER_BYTE :, probed], dtype="int8")
    real, spare = np.split(last, [(n - 1) % PER_BYTE + 1])
    found = f"'{fam}' has the wrong length: it lists {pluralise(n, 'sample')}, but the .bed file"
    if (spare != spare[:, :1]).any():
        raise InputError(f"{found} has calls for more. {_TOGETHER}")
    if len(real) > 1 and d >= _TELLING_MARKERS and (real[-1] == 2).all():
        raise InputError(
            f"{found} is blank where the last should be. {_TOGETHER} If that sample does have two "
            "copies of every first allele, move it up with plink2 --indiv-sort."
        )


def _samples(sets: list[_Fileset]) -> tuple[pd.DataFrame, list[Int[np.ndarray, " n"]]]:
    """Those that every set has, in the order of the first, and their places in each."""
    frames = [each.samples for each in sets]
    ids = [frame[SAMPLE] for frame in frames]
    repeated = list(dict.fromkeys(x for each in ids for x in each[each.duplicated()]))
    names = [in_full(x["family"], x[SAMPLE]) if repeated else pd.Index(x[SAMPLE]) for x in frames]
    if repeated:
        warn(
            f"The ids {listing(repeated)} occur in several families, so each sample is called by "
            f"its family and its id, as in {names[0][0]!r}."
        )
    shared = names[0]
    for each, own in zip(sets, names, strict=True):
        if not own.is_unique:
            raise InputError(
                f"two samples of '{each.path}' would be called {own[own.duplicated()][0]!r}. Give "
                "each sample an id of its own."
            )
        if not len(shared := shared[shared.isin(own)]):
            raise InputError(
                f"'{each.path}' has no sample in common with the files before it. Several prefixes "
                "must hold other markers of the same samples. Merge other samples with PLINK."
            )
    if len(others := reduce(pd.Index.union, names).difference(shared)):
        count = pluralise(len(others), "sample")
        warn(f"Left out {count} that some of the files lack: {listing(list(others), 3)}.")
    places = [own.get_indexer(shared) for own in names]
    index = pd.Index(list(shared), name=SAMPLE)
    samples, *rest = (x.iloc[at].set_axis(index) for x, at in zip(frames, places, strict=True))
    for other in rest:  # often only the file of X has the sexes
        for name in other:
            if name not in samples or samples[name].isna().all():
                samples[name] = other[name]
    return samples.drop(columns=SAMPLE), places


def _read_bim(bim: Path) -> pd.DataFrame:
    fields = read_fields(bim, _BIM)
    position = pd.to_numeric(fields["position"], errors="coerce")
    if len(bad := np.flatnonzero(~np.isfinite(position))):
        raise InputError(
            f"line {bad[0] + 1:,} of '{bim}' has {fields['position'].iloc[bad[0]]!r} for a "
            "position. Its fourth field must be a number of base pairs."
        )
    return fields.assign(position=position.round().astype(np.int64))[["marker", *_MARKERS]]


def _read_pvar(pvar: Path) -> pd.DataFrame:
    rows = []
    with _through_pgenlib(pvar), _library("pgenlib").PvarReader(os.fsencode(pvar)) as reader:
        for at in range(reader.get_variant_ct()):
            ref, *alt = (reader.get_allele_code(at, k) for k in range(reader.get_allele_ct(at)))
            name, chromosome = reader.get_variant_id(at), reader.get_variant_chrom(at)
            place = chromosome.decode(), reader.get_variant_pos(at)
            rows.append((name.decode(), *place, b",".join(alt).decode(), ref.decode()))
    return pd.DataFrame(rows, columns=["marker", *_MARKERS])


def _markers(sets: list[_Fileset]) -> pd.DataFrame:
    markers = pd.concat([each.markers for each in sets], ignore_index=True)
    is_kept = np.concatenate([each.is_kept for each in sets])
    if not is_kept.any():
        raise InputError(
            f"every marker of '{sets[0].path}' has a negative position, which tells PLINK to skip "
            "it. Write 0 for a position that is not known."
        )
    if skipped := list(markers["marker"][~is_kept]):
        count = pluralise(len(skipped), "marker")
        warn(f"Left out {count} with a negative position, as PLINK does: {listing(skipped, 3)}.")
    paths = np.repeat([str(each.path) for each in sets], [len(each.markers) for each in sets])
    is_known = is_kept & ((markers["marker"] != ".") | (markers["position"] > 0))
    once = markers.assign(path=paths)[is_known].drop_duplicates() if sets[1:] else markers[:0]
    if len(again := once[once.duplicated(list(markers))]):
        raise InputError(
            f"'{again['path'].iloc[0]}' has {listing(list(again['marker']), 3)}, as an earlier "
            "file does. Several prefixes must hold other markers of the same samples."
        )
    markers = markers[is_kept]
    return markers[_MARKERS].set_axis(pd.Index(_unique_names(markers), name="marker"))


def _unique_names(markers: pd.DataFrame) -> pd.Series:
    """They do not depend on the alleles' order, so that they match those of another file."""
    names = markers["marker"].copy()
    odd = markers[(names == ".") | names.duplicated(keep=False)]
    place = odd["chromosome"] + ":" + odd["position"].astype(str)
    names[odd.index] = place.where(odd["marker"] == ".", odd["marker"] + ":" + place)
    odd = markers[names.duplicated(keep=False)]
    alleles = np.sort(odd[["allele", "other_allele"]].to_numpy(object), axis=1)
    names[odd.index] = [":".join(each) for each in zip(names[odd.index], *alleles.T, strict=True)]
    while (is_repeat := names.duplicated()).any():
        repeats = names[is_repeat]
        names[is_repeat] = repeats + "#" + (repeats.groupby(repeats).cumcount() + 2).astype(str)
    return names
