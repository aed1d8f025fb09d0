"""Several responses side by side, in joblib's processes or on a Dask cluster."""

import threading
import traceback
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs

from kit._command import results
from kit._command.analysis import Analysis
from kit._command.flags import in_flags
from kit._command.status import Status, status_of
from kit._command.terminal import warnings_as
from kit._data.names import pluralise
from kit._errors import InputError
from kit._util.progress import Progress

# Warning filters and Matplotlib's settings belong to the process, and a Dask worker has threads.
_ONE_AT_A_TIME = threading.Lock()


class Outcome(NamedTuple):
    response: str
    status: Status
    verdict: str
    notes: Sequence[str]
    findings: pd.DataFrame | None = None


def outcomes(
    analysis: Analysis, folders: Mapping[str, Path], client: Any
) -> Generator[Outcome, None, None]:
    """Each response's, as soon as it has ended, whether well or not."""
    if client is None:
        yield from _in_processes(analysis, folders)
    else:
        yield from _on_cluster(analysis, folders, client)


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A Dask client, once its cluster has a worker."""
    try:
        from dask.distributed import Client
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. Install kit with its dask extra, here and on the workers."
        ) from error
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r} ({error}). Give --scheduler the address "
            "that 'dask scheduler' prints."
        ) from error
    with client:
        client.wait_for_workers(1)
        yield client


def _in_processes(analysis: Analysis, folders: Mapping[str, Path]) -> Iterator[Outcome]:
    cores, waiting = effective_n_jobs(analysis.jobs), dict(folders)
    count = min(cores, len(folders))
    task = delayed(partial(_attempt, replace(analysis, jobs=cores // count)))
    try:
        run = Parallel(count, return_as="generator_unordered", batch_size=1)
        for outcome in run(task(*each) for each in folders.items()):
            del waiting[outcome.response]
            yield outcome
    except BrokenExecutor:
        # A process that dies takes the others along. One at a time, from their checkpoints, each
        # has all the memory, and only the one at fault fails.
        for response, folder in waiting.items():
            try:
                yield from Parallel(count)([task(response, folder)])
            except BrokenExecutor:
                yield _lost(response, "its process died, as happens when the memory runs out.")


def _on_cluster(analysis: Analysis, folders: Mapping[str, Path], client: Any) -> Iterator[Outcome]:
    from dask.distributed import as_completed

    analysis = replace(analysis, jobs=min(client.nthreads().values(), default=1))
    with warnings.catch_warnings():
        # As a task and not scattered, so that the data outlive the workers that hold them.
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(partial(replace, analysis), pure=False)
    futures = {
        client.submit(_attempt, shared, response, folder, pure=False): response
        for response, folder in folders.items()
    }
    for future in as_completed(futures):
        try:
            yield future.result()
        except Exception as error:  # the workers died, or cannot import kit
            yield _lost(futures[future], f"the cluster could not run it: {error}")


def _attempt(analysis: Analysis, response: str, folder: Path) -> Outcome:
    notes: list[str] = []
    fdr = analysis.study.options.fdr
    try:
        if not folder.parent.is_dir():
            raise InputError(
                f"the worker has no folder '{folder.parent}'. Give --out one that all machines "
                "see under the same path."
            )
        with _ONE_AT_A_TIME, in_flags(), warnings_as(notes.append):
            fit, findings = analysis.run(response, folder, notes.append, Progress(False))
    except Exception as error:  # which must not stop the other responses
        status = status_of(error)
        cause = traceback.format_exc().rstrip() if status is Status.FAILED else str(error)
        return Outcome(response, status, "no result.", [*notes, f"error: {cause}"])
    diagnostics = results.diagnostics_at(fit, fdr)
    parts = [
        pluralise(int(findings["selected"].sum()), "finding"),
        "converged" if diagnostics.converged else "NOT CONVERGED",
        f"{pluralise(len(diagnostics.problems), 'caveat')} in its report",
    ]
    if not diagnostics.exact:
        parts.insert(2, "approximate")
    return Outcome(response, results.status_at(fit, fdr), f"{', '.join(parts)}.", notes, findings)


def _lost(response: str, cause: str) -> Outcome:
    return Outcome(response, Status.FAILED, "no result.", [f"error: {cause}"])
