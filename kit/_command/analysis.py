"""One response, from the study to the files of its folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import platformdirs

import kit
from kit._command import results
from kit._command.model import fit_arguments
from kit._command.outputs import FINDINGS_FILE, FIT_FILE, REPORT_FILE, writing_in
from kit._command.study import Study
from kit._command.terminal import Note, warnings_as
from kit._util.progress import Progress


@dataclass(frozen=True)
class Analysis:
    """`remarks` are the notes from reading the study, and `jobs` is the cores for each response."""

    study: Study
    remarks: Sequence[str]
    jobs: int

    def run(
        self, response: str, folder: Path, note: Note, progress: Progress
    ) -> tuple[kit.Fit, pd.DataFrame]:
        """Returns the fit and its findings."""
        options, remarks = self.study.options, list(self.remarks)

        def remark(message: str) -> None:
            remarks.append(message)
            note(message)

        with warnings_as(remark):
            X, features, event = self.study.observed(response, remark)
        arguments = fit_arguments(options, features, self.study.kinship)
        if (folder / FIT_FILE).exists():
            note(f"Found '{folder / FIT_FILE}' from an earlier run.")
        use_compile_cache()
        progress.end()
        with writing_in(folder):
            fit = kit.fit(
                X,
                response,
                features=features,
                event=event,
                n_jobs=self.jobs,
                checkpoint=folder / FIT_FILE,  # once the run has finished, this is the saved fit
                progress=progress.is_enabled,
                **arguments,
            )
        progress.begin("writing the report")
        findings = results.findings(fit, options.fdr)
        results.save_table(findings, folder / FINDINGS_FILE, note)
        results.save_report(fit, folder / REPORT_FILE, options.fdr, note, options.line, remarks)
        progress.end()
        return fit, findings


def use_compile_cache() -> None:
    """JAX reads these when it is imported. A folder that the user has chosen stays."""
    folder = platformdirs.user_cache_path("kit", appauthor=False) / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    # Keep them all: a fit has many small programs, and JAX's default keeps only the slow ones.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
