"""Writing files, so that a user's text stays text and no file of theirs is lost."""

import filecmp
import hashlib
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from kit._command.terminal import Note
from kit._errors import InputError
from kit._io.netcdf import check_destination

FIT_FILE, FINDINGS_FILE, REPORT_FILE = "fit.nc", "findings.csv", "report.html"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LONGEST_NAME = 60  # characters, of up to 4 bytes each; a file system allows 255 bytes
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def as_text(cell: Any) -> Any:
    """A group's members as one cell, and an apostrophe before what would run as a formula."""
    if isinstance(cell, tuple):
        cell = "; ".join(map(str, cell))
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def write_csv(table: pd.DataFrame, path: Path) -> None:
    # Without the byte-order mark, Excel garbles accents.
    table.map(as_text).rename(columns=as_text).to_csv(path, index=False, encoding="utf-8-sig")


@contextmanager
def keeping(path: Path, note: Note) -> Iterator[Path]:
    """Gives a path to write, which then takes the place of `path`. A different file that was
    there gets a number in its name, since someone may have added to it."""
    check_destination(path)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        yield (new := Path(folder, path.name))
        if path.exists():
            if filecmp.cmp(path, new, shallow=False):
                return
            numbered = (path.with_stem(f"{path.stem}.{n}") for n in itertools.count(1))
            kept = path.rename(next(each for each in numbered if not each.exists()))
            note(f"Kept the earlier '{path}' as '{kept.name}'.")
        new.replace(path)


def check_output(path: Path, suffixes: Sequence[str], *inputs: Path) -> None:
    check_destination(path)
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"'{path}' is an input of this command. Give --out another name.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out must end in {suffixes[0]}, but it is '{path}'.")


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """It is made and tried first, so that minutes of sampling do not end with nowhere to write.
    If it is new and stays empty, it is removed again."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"cannot write in the folder '{folder}': {error.strerror}. Give another --out."
        ) from error
    try:
        yield
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def folder_names(responses: Sequence[str]) -> list[str]:
    """One for each, valid on any system, and distinct also where case does not count."""
    plain = [re.sub(r"[^\w.-]+", "_", each)[:LONGEST_NAME].strip("._-") for each in responses]
    counts = Counter(name.casefold() for name in (*plain, "", FIT_FILE, FINDINGS_FILE, REPORT_FILE))
    return [
        name
        if counts[name.casefold()] == 1 and not _WINDOWS_DEVICE.fullmatch(name)
        else f"{name.replace('.', '_')}_{hashlib.sha256(response.encode()).hexdigest()[:8]}"
        for name, response in zip(plain, responses, strict=True)
    ]
