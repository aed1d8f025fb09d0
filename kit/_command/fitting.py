"""`kit fit`: one response here, or several side by side in processes or on a Dask cluster."""

import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import platformdirs
from joblib import parallel_config

import kit
from kit._command import outputs
from kit._command.flags import in_flags
from kit._command.outputs import writing_in
from kit._command.study import Study
from kit._command.terminal import Note, Status, error_text, note, show, status_of, warnings_as
from kit._errors import InputError
from kit._io.checkpoint import NotSaved
from kit._io.folders import FINDINGS_FILE, FIT_FILE, REPORT_FILE, folder_names
from kit._many import check_is_seen, each_response, folders_in, stacked
from kit._util.names import pluralise
from kit._util.progress import Progress
from kit._util.side_by_side import Lost


class Attempt(NamedTuple):
    status: Status
    notes: Sequence[str]
    verdict: str = "no result"
    findings: pd.DataFrame | None = None
    summary: str = ""  # if its files could not all be written


class Analysed(NamedTuple):
    fit: "kit.Fit"
    findings: pd.DataFrame
    status: Status
    is_written: bool


def fit(args: Namespace, progress: Progress) -> Status:
    args.responses = list(dict.fromkeys(args.responses))
    progress.begin("reading the files")
    study = Study.read(args, note)
    with nullcontext() if args.scheduler is None else _on_cluster(args.scheduler, progress):
        return (_fit_several if args.responses[1:] else _fit_one)(study, progress)


def _fit_one(study: Study, progress: Progress) -> Status:
    args = study.args
    folder = args.out or Path(f"kit-{folder_names(args.responses)[0]}")
    found = _analyse(study, args.responses[0], folder, note, progress)
    show(outputs.summary_at(found.fit, args.fdr), sys.stdout)
    if found.is_written:
        note(f"Wrote {REPORT_FILE}, {FINDINGS_FILE} and {FIT_FILE} to '{folder}'.")
    return found.status


def _analyse(study: Study, response: str, folder: Path, note: Note, progress: Progress) -> Analysed:
    """Fits a response and writes its files. A full disk must not cost the user the result."""
    args, remarks, path = study.args, list(study.remarks), folder / FIT_FILE

    def remark(message: str) -> None:
        remarks.append(message)
        note(message)

    with warnings_as(remark):
        X, keywords = study.observed(response, remark)
    _use_compile_cache()
    with writing_in(folder):
        if path.exists():
            note(f"Found '{path}' from an earlier run.")
        progress.end()
        # Once the run has finished, its checkpoint is the saved fit.
        keywords |= {"checkpoint": path, "progress": progress.is_enabled}
        with warnings_as(note) as kinds:
            found = kit.fit(X, response, **keywords)
        progress.begin("writing the report")
        findings, is_written = outputs.findings_of(found, args.fdr), NotSaved not in kinds
        try:
            outputs.write_csv(findings, folder / FINDINGS_FILE, note)
            outputs.write_report(found, folder / REPORT_FILE, args.fdr, note, args.line, remarks)
        except (InputError, OSError) as error:
            again = f" Once that is mended, the same command writes it from '{path}'."
            note(error_text(error) + again * is_written)
            is_written = False
        progress.end()
    status = outputs.status_at(found, args.fdr) if is_written else Status.BAD_INPUT
    return Analysed(found, findings, status, is_written)


def _use_compile_cache() -> None:
    """JAX reads these when it is imported. A folder that the user has chosen stays."""
    folder = platformdirs.user_cache_path("kit", appauthor=False) / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    # Keep them all: a fit has many small programs, and JAX's default keeps only the slow ones.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _fit_several(study: Study, progress: Progress) -> Status:
    out, responses = study.args.out or Path("kit-results"), study.args.responses
    if (out / FIT_FILE).exists():
        raise InputError(f"'{out}' holds the fit of a single response. Give --out a new folder.")
    ended: dict[str, Attempt] = {}
    with writing_in(out):
        work = partial(_attempt, study, folders_in(out, responses))
        run = each_response(work, responses, study.shared(out), study.keywords["n_jobs"], progress)
        with closing(run) as results:
            for response, attempt in results:
                if isinstance(attempt, Lost):
                    attempt = Attempt(Status.FAILED, [f"error: {attempt.cause}"])
                ended[response] = attempt
                for message in attempt.notes:
                    note(f"{response}: {message}")
                show(attempt.summary or f"{response}: {attempt.verdict}.", sys.stdout)
        tables = {each: own for each in responses if (own := ended[each].findings) is not None}
        if tables:
            outputs.write_csv(stacked(tables), out / FINDINGS_FILE, note)
            note(f"Wrote {FINDINGS_FILE}, and a folder for each response, to '{out}'.")
    if lacking := [each for each in responses if each not in tables]:
        note(f"There is no result for {', '.join(map(repr, lacking))}.")
    # The lowest code is the worst: a response without a result, before one that needs more draws.
    return min((each.status for each in ended.values() if each.status), default=Status.DONE)


def _attempt(study: Study, folders: Mapping[str, Path], response: str, cores: int) -> Attempt:
    notes: list[str] = []
    study, fdr = replace(study, keywords=study.keywords | {"n_jobs": cores}), study.args.fdr
    try:
        check_is_seen(folder := folders[response], "--out")
        with in_flags(), warnings_as(notes.append):
            found = _analyse(study, response, folder, notes.append, Progress(False))
    except Exception as error:  # which must not stop the other responses
        status = status_of(error)
        trace = f"error: {traceback.format_exc().rstrip()}"
        return Attempt(status, [*notes, trace if status is Status.FAILED else error_text(error)])
    diagnostics = outputs.diagnostics_at(found.fit, fdr)
    parts = [
        pluralise(int(found.findings["selected"].sum()), "finding"),
        "converged" if diagnostics.converged else "NOT CONVERGED",
        *["approximate"] * (not diagnostics.exact),
        f"{pluralise(len(diagnostics.problems), 'caveat')} in its report",
    ]
    summary = "" if found.is_written else outputs.summary_at(found.fit, fdr)
    return Attempt(found.status, notes, ", ".join(parts), found.findings, summary)


@contextmanager
def _on_cluster(address: str, progress: Progress) -> Iterator[None]:
    """With a Dask cluster as joblib's backend, once it has a worker."""
    progress.begin("waiting for the cluster")
    try:
        from dask.distributed import Client

        client = Client(address, set_as_default=False)  # or one that fails stays the default
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. Install kit with its dask extra, here and on the workers."
        ) from error
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r} ({error}). Give --scheduler the address "
            "that 'dask scheduler' prints."
        ) from error
    with client:
        client.wait_for_workers(1)
        with parallel_config("dask", client=client):
            yield
