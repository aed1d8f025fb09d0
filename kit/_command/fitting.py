"""`kit fit`."""

import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from kit._command import batch, results
from kit._command.analysis import Analysis
from kit._command.model import check_options
from kit._command.outputs import FINDINGS_FILE, FIT_FILE, REPORT_FILE, folder_names, writing_in
from kit._command.status import Status, worst
from kit._command.study import Study
from kit._command.terminal import note, show
from kit._errors import InputError
from kit._util.progress import Progress


def fit(options: Namespace, progress: Progress) -> Status:
    options.responses = list(dict.fromkeys(options.responses))
    check_options(options)
    remarks: list[str] = []

    def remark(message: str) -> None:
        remarks.append(message)
        note(message)

    progress.begin("reading the files")
    analysis = Analysis(Study.read(options, remark), remarks, options.jobs)
    with ExitStack() as stack:
        client = None
        if options.scheduler is not None:
            progress.begin("waiting for the cluster")
            client = stack.enter_context(batch.connected(options.scheduler))
        fit_them = _fit_one if len(options.responses) == 1 else _fit_several
        return fit_them(analysis, client, progress)


def _fit_one(analysis: Analysis, client: Any, progress: Progress) -> Status:
    options = analysis.study.options
    folder = options.out or Path(f"kit-{folder_names(options.responses)[0]}")
    with ExitStack() as stack:
        if client is not None:
            stack.enter_context(joblib.parallel_config(backend="dask"))
        found, _ = analysis.run(options.responses[0], folder, note, progress)
    show(results.summary(found, options.fdr), sys.stdout)
    note(f"Wrote {REPORT_FILE}, {FINDINGS_FILE} and {FIT_FILE} to '{folder}'.")
    return results.status_at(found, options.fdr)


def _fit_several(analysis: Analysis, client: Any, progress: Progress) -> Status:
    options = analysis.study.options
    out, responses = options.out or Path("kit-results"), options.responses
    if (out / FIT_FILE).exists():
        raise InputError(f"'{out}' holds the fit of a single response. Give --out a new folder.")
    folders = {
        response: out.absolute() / name
        for response, name in zip(responses, folder_names(responses), strict=True)
    }
    ended: dict[str, batch.Outcome] = {}
    progress.begin("fitting the responses", "response", len(responses))
    with writing_in(out), closing(batch.outcomes(analysis, folders, client)) as outcomes:
        for outcome in outcomes:
            ended[outcome.response] = outcome
            progress.reach(len(ended))
            for message in outcome.notes:
                note(message, f"{outcome.response}: ")
            show(f"{outcome.response}: {outcome.verdict}", sys.stdout)
    progress.end()

    tables = {each: table for each in responses if (table := ended[each].findings) is not None}
    if tables:
        table = pd.concat(tables, names=["response", None]).reset_index("response")
        results.save_table(table, out / FINDINGS_FILE, note)
        note(f"Wrote {FINDINGS_FILE}, and a folder for each response, to '{out}'.")
    if lacking := [each for each in responses if each not in tables]:
        note(f"There is no result for {', '.join(map(repr, lacking))}.")
    return worst(each.status for each in ended.values())
