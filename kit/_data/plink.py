"""Reading and checking PLINK 1's three files: https://www.cog-genomics.org/plink/1.9/formats."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kit._data.genotypes import PER_BYTE, Calls, Genotypes, pack, packed_width, runs_of_markers
from kit._errors import InputError
from kit._util.names import listing, pluralise, warn

_SUFFIXES = (".bed", ".bim", ".fam")
_BED_START = b"\x6c\x1b\x01"  # the last byte says that each marker's calls lie together
_FAM = ("family", "sample", "father", "mother", "sex", "phenotype")
_BIM = ("chromosome", "marker", "centimorgans", "position", "allele", "other_allele")
_PROBED_MARKERS = 1_000  # of the last bytes of so many, which takes milliseconds
_TELLING_MARKERS = 30  # at fewer, a real sample may well have two copies of every allele
_TOGETHER = "Use the three files as PLINK wrote them together, and subset them with PLINK."


def read_plink(prefix: str | os.PathLike) -> Genotypes:
    """The genotypes in `prefix`.bed, .bim and .fam. It needs the `plink` extra.

    The allele counted is the first of the .bim file's two. A marker named `.` is called by its
    chromosome and position, and those are added to a name that is repeated.

    Raises:
        kit.InputError: A file is missing or damaged, or the three do not belong together.
    """
    try:
        from bed_reader import open_bed
    except ImportError as error:
        raise ImportError(
            'reading PLINK files needs bed-reader: pip install "kernel-interaction-trick[plink]"'
        ) from error

    bed, bim, fam = _paths(prefix)
    samples, markers = _read_fields(fam, _FAM), _read_fields(bim, _BIM)
    n, d = len(samples), len(markers)
    width = packed_width(n)
    _check_size(bed, n, d, width)
    # The slots that fill up each marker's last byte are read too: they show a wrong .fam.
    with open_bed(bed, iid_count=PER_BYTE * width, sid_count=d, num_threads=1) as reader:
        _check_last_byte(reader, fam, n, d)
        samples, markers = _samples(samples, fam), _markers(markers, bim)
        packed = np.empty((d, width), np.uint8)
        for run in runs_of_markers(d, n):
            packed[run] = pack(reader.read(np.s_[:, run], dtype="int8").T)
    calls = Calls(packed, np.arange(n), np.arange(d), np.zeros(d, bool))
    return Genotypes(calls, samples, markers, pd.DataFrame(index=samples.index))


def _paths(prefix: Any) -> list[Path]:
    if not isinstance(prefix, str | os.PathLike):
        raise InputError(f"prefix takes the files' path without .bed, but it is {prefix!r:.60}.")
    stem = Path(prefix).expanduser()
    stem = stem.with_suffix("") if stem.suffix in _SUFFIXES else stem
    paths = [Path(f"{stem}{suffix}") for suffix in _SUFFIXES]
    if absent := [f"'{path}'" for path in paths if not path.is_file()]:
        raise InputError(
            f"there is no file {' or '.join(absent)}. Give the path that the .bed, .bim and .fam "
            "files share. To make them from a VCF or a .pgen file, use plink2 --make-bed."
        )
    return paths


def _read_fields(path: Path, names: tuple[str, ...]) -> pd.DataFrame:
    expected = f"Each line must have {len(names)} fields: {', '.join(names)}."
    try:
        fields = pd.read_csv(
            path, sep=r"\s+", header=None, dtype=str, na_filter=False, quoting=csv.QUOTE_NONE
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read '{path}': {str(error).strip()}. {expected}") from error
    if fields.shape[1] != len(names):
        raise InputError(f"'{path}' has {pluralise(fields.shape[1], 'field')} a line. {expected}")
    if len(short := np.flatnonzero(fields.iloc[:, -1] == "")):
        raise InputError(f"line {short[0] + 1:,} of '{path}' is cut short. {expected}")
    return fields.set_axis(list(names), axis=1)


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


def _samples(fields: pd.DataFrame, fam: Path) -> pd.DataFrame:
    ids = fields.pop("sample")
    if len(repeated := ids[ids.duplicated()].unique()):
        ids = fields["family"] + "_" + ids
        if ids.duplicated().any():
            raise InputError(
                f"'{fam}' lists {listing(list(repeated))} more than once in a family. Give each "
                "sample an id of its own."
            )
        warn(
            f"The ids {listing(list(repeated))} occur in several families, so each sample is "
            f"called by its family and its id, as in {ids.iloc[0]!r}."
        )
    fields["sex"] = fields["sex"].map({"1": "male", "2": "female"})
    phenotype = pd.to_numeric(fields["phenotype"], errors="coerce")
    is_status = phenotype.dropna().isin([-9, 0, 1, 2]).all()  # then 0 is a gap too
    fields["phenotype"] = phenotype.mask(phenotype.isin([-9, 0] if is_status else [-9]))
    return fields.set_axis(pd.Index(ids, name="sample"))


def _markers(fields: pd.DataFrame, bim: Path) -> pd.DataFrame:
    position = pd.to_numeric(fields["position"], errors="coerce")
    if len(bad := np.flatnonzero(~np.isfinite(position))):
        raise InputError(
            f"line {bad[0] + 1:,} of '{bim}' has {fields['position'].iloc[bad[0]]!r} for a "
            "position. Its fourth field must be a number of base pairs."
        )
    markers = fields.assign(position=position.round().astype(np.int64))
    markers = markers.set_axis(pd.Index(_unique_names(markers), name="marker"))
    return markers[["chromosome", "position", "allele", "other_allele"]]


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
