"""A fit as the command presents it: the summary, the table of findings and the report."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kit._checks.verdict import Diagnostics
from kit._command.advice import in_flags
from kit._command.outputs import keeping, write_csv
from kit._command.status import Status
from kit._command.terminal import Note
from kit._posterior.posterior import MIN_CORRELATION
from kit._results.fit import Fit


def diagnostics_at(fit: Fit, fdr: float) -> Diagnostics:
    """They cover what is selected at this rate."""
    return fit._verdict_at(fdr, MIN_CORRELATION).diagnostics


def status_at(fit: Fit, fdr: float) -> Status:
    return Status.DONE if diagnostics_at(fit, fdr).converged else Status.NOT_CONVERGED


def summary(fit: Fit, fdr: float) -> str:
    """Reworded before its lines are broken, which could split a phrase."""
    whole = fit._summary(fdr)
    blocks = [in_flags(each) if isinstance(each, str) else each for each in whole.blocks]
    return whole._replace(blocks=blocks).text()


def findings(fit: Fit, fdr: float) -> pd.DataFrame:
    """With text in place of tuples, and the verdict in each row, since rows get copied alone."""
    table = fit.findings(fdr=fdr)
    return table.assign(
        features=[" × ".join(map(str, each)) for each in table["features"]],
        members=[
            " × ".join("; ".join(map(str, side)) for side in each) for each in table["members"]
        ],
        caveat=table["caveat"].map(in_flags, na_action="ignore"),
        converged=diagnostics_at(fit, fdr).converged,
    )


def save_table(table: pd.DataFrame, path: Path, note: Note) -> None:
    with keeping(path, note) as new:
        write_csv(table, new)


def save_report(
    fit: Fit,
    path: Path,
    fdr: float,
    note: Note,
    line: str | None = None,
    remarks: Sequence[str] = (),
) -> None:
    """`line` repeats the analysis, and `remarks` say what was done to the file's rows."""
    from kit._report.page import write_report  # and Matplotlib, which the other commands skip

    with keeping(path, note) as new:
        write_report(fit, new, fdr=fdr, command=line, reword=in_flags, notes=remarks)
