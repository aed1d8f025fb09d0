"""Writing a fit's files, so that a user's text stays text and no file of theirs is lost."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from kit._checks.verdict import Diagnostics
from kit._command.terminal import Note, Status
from kit._errors import InputError
from kit._io.folders import FIT_FILE
from kit._io.writing import alone_with, beside, check_destination
from kit._result import Fit
from kit._results.summary import summary_of

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def findings_of(fit: Fit, fdr: float) -> pd.DataFrame:
    """With text in place of tuples, and the verdict in each row, since rows get copied alone."""
    table = fit.findings(fdr=fdr)
    return table.assign(
        features=[" × ".join(map(str, each)) for each in table["features"]],
        members=[
            " × ".join("; ".join(map(str, side)) for side in each) for each in table["members"]
        ],
        aliases=[
            "; ".join(" × ".join(map(str, term)) for term in each) for each in table["aliases"]
        ],
        converged=diagnostics_at(fit, fdr).converged,
    )


def summary_at(fit: Fit, fdr: float) -> str:
    return summary_of(fit._analysis, fdr).text()


def diagnostics_at(fit: Fit, fdr: float) -> Diagnostics:
    """They cover what is selected at this rate."""
    return fit._analysis.verdict(fdr).diagnostics


def status_at(fit: Fit, fdr: float) -> Status:
    return Status.DONE if diagnostics_at(fit, fdr).converged else Status.NOT_CONVERGED


def write_csv(table: pd.DataFrame, path: Path, note: Note) -> None:
    text = table.map(_as_text).rename(columns=_as_text).to_csv(index=False)
    _write(path, text.encode("utf-8-sig"), note)  # without the mark, Excel garbles accents


def _as_text(cell: Any) -> Any:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    guard = "'" * cell.lstrip(" ").startswith(FORMULA_STARTS)
    return guard + cell.replace("\r", "\n")  # pandas would not quote it, so it would start a row


def write_report(
    fit: Fit, path: Path, fdr: float, note: Note, line: str | None, remarks: Sequence[str]
) -> None:
    """`line` repeats the analysis, and `remarks` say what was done to the file's rows."""
    from kit._report import page  # and Matplotlib, which the other commands skip

    _write(path, page.render(fit._analysis, fdr=fdr, command=line, notes=remarks).encode(), note)


def _write(path: Path, content: bytes, note: Note) -> None:
    """A different file that was there gets a number in its name, since someone may have added to
    it."""
    check_destination(path)
    if path.exists() and path.read_bytes() == content:
        return
    with beside(path, [content], private_as=path) as new:
        if path.exists():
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
    No other command may write in it meanwhile. If it is new and stays empty, it is removed."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with beside(folder / FIT_FILE, [], private_as=folder / FIT_FILE):
            pass
    except OSError as error:
        raise InputError(
            f"cannot write in the folder '{folder}': {error.strerror}. Give another --out."
        ) from error
    busy = f"another command is writing in '{folder}'. Wait for it to end, or give another --out."
    try:
        with alone_with(folder / "kit", busy):
            yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
