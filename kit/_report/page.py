"""A fit as one HTML page that needs no network."""

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jinja2

from kit._checks.caveat import APPROXIMATIONS
from kit._checks.wording import word
from kit._errors import InputError
from kit._io.netcdf import as_path, check_destination
from kit._plots.manhattan import draw_manhattan
from kit._posterior.false_discovery import FDR
from kit._posterior.posterior import MIN_CORRELATION
from kit._report import settings
from kit._report.checks import Checks
from kit._report.figures import Image, image
from kit._report.findings import MOST_PLOTTED, entries
from kit._report.sentences import Estimate, Scale
from kit._results import summary, tables
from kit._results.findings_table import FindingRows
from kit._results.fit import Fit

MOST_COVARIATES = 30
_ONE_AT_A_TIME = threading.Lock()  # threads share Matplotlib's style and the warning filters


def write_report(fit: Fit, path: str | os.PathLike, **options: Any) -> None:
    """The `options` are those of `render`."""
    path = as_path("path", path)
    check_destination(path)
    if path.suffix.lower() not in (".html", ".htm", ""):  # which also keeps a saved fit safe
        raise InputError(f"a report is a web page, but its path is '{path}'. End that in .html.")
    path.write_text(render(fit, **options), encoding="utf-8")


def render(
    fit: Fit,
    *,
    fdr: float = FDR,
    command: str | None = None,
    reword: Callable[[str], str] | None = None,
    notes: Sequence[str] = (),
) -> str:
    """The same fit gives the same text.

    Args:
        fit: The result of `kit.fit`.
        fdr: As in `Fit.findings`.
        command: A line that repeats the analysis.
        reword: It is given each text that may name a Python call or argument, so that it can
            name a command's flags instead.
        notes: What was done to the data before the fit.
    """
    tables.check_share("fdr", fdr)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kit._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["advice"] = reword or str
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the browser has its own
        contents = _contents(fit, fdr)
    return environment.get_template("page.html.jinja").render(
        contents, command=command, notes=notes
    )


def _contents(fit: Fit, fdr: float) -> dict[str, Any]:
    record, namer, posterior = fit._record, fit._namer, fit._posterior
    design, verdict = record.design, fit._verdict_at(fdr, MIN_CORRELATION)
    rows = FindingRows.of(posterior, posterior.findings(), namer, fdr)
    found, count = entries(fit, rows, verdict.caveats, fdr), int(rows.is_selected.sum())
    shown = [column for each in rows.findings[:count] for column in each.features]
    worded = [(each.kind in APPROXIMATIONS, word(each, namer)) for each in verdict.caveats]
    selection = record.setup.selection
    return {
        "response": design.encoding.response_name,
        "size": summary.size_of(design, by_variable=True),
        "scale": Scale.of(fit),
        "link": design.family.link,
        "on_link": Scale.of(fit).on_link(design.family),
        "outcome": summary.outcome_notes(design),
        "has_limits": design.outcome is not None and design.outcome.has_hidden_values,
        "fdr": f"{100 * fdr:.10g}%",
        "diagnostics": verdict.diagnostics,
        "has_chains": not record.settings.chosen_method.finds_mode,
        "caveats": [words for _, words in worded],
        "approximations": [words for is_one, words in worded if is_one],
        "has_pairs": design.problem.structure.pair_count > 0,
        "searched_all": selection is None or selection.searched >= 1,
        "manhattan": _manhattan(fit, fdr),
        "selected": found[:count],
        "next_best": found[count:],
        "most_plotted": MOST_PLOTTED,
        "covariates": _covariates(fit),
        "baseline": summary.covariate_baseline(design),
        "most_covariates": MOST_COVARIATES,
        "has_covariate_curves": design.encoding.variables.is_curve[
            design.encoding.feature_count :
        ].any(),
        "checks": Checks.of(fit),
        "convergence": summary.convergence_notes(record, verdict),
        "scales": summary.scale_notes(record, tables.scale_draws(namer, posterior)),
        "data": summary.data_notes(design, shown),
        "options": settings.options(record),
        "versions": settings.versions(),
    }


def _manhattan(fit: Fit, fdr: float) -> Image | None:
    if (markers := fit._encoding.markers) is None or markers.empty:
        return None
    return image(lambda ax: draw_manhattan(fit, fdr, ax), "The evidence along the genome")


def _covariates(fit: Fit) -> list[tuple[Any, str, str]]:
    table, scale = fit.covariate_effects(), Scale.of(fit)
    numbers = table[list(Estimate._fields)].to_numpy()
    return [
        (name, *scale.numbers(Estimate(*own)))
        for name, own in zip(table["feature"], numbers, strict=True)
    ]
