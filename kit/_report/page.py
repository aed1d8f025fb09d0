"""A fit as one HTML page that needs no network."""

import os
from collections.abc import Sequence
from itertools import compress
from typing import Any

import jinja2
import pandas as pd

from kit._checks.caveat import Topic
from kit._errors import InputError, Option, by_door
from kit._io.netcdf import as_path
from kit._io.writing import check_destination, write_whole
from kit._plots.genome import draw_manhattan
from kit._plots.goodness import draw_predictions, draw_residuals
from kit._plots.hazards import draw_risk_groups
from kit._plots.surface import picture_draws
from kit._posterior.false_discovery import FDR
from kit._report import findings, settings
from kit._report.figures import Image, image
from kit._report.sentences import Estimate, Scale
from kit._results import summary
from kit._results.analysis import Analysis
from kit._results.observed import Observed
from kit._results.response_scale import ResponseScale


def write_report(analysis: Analysis, path: str | os.PathLike, **options: Any) -> None:
    """The `options` are those of `render`."""
    path = as_path("path", path)
    check_destination(path)
    if path.suffix.lower() not in (".html", ".htm", ""):  # which also keeps a saved fit safe
        raise InputError(f"a report is a web page, but its path is '{path}'. End that in .html.")
    write_whole(path, [render(analysis, **options).encode()])


def render(
    analysis: Analysis, *, fdr: float = FDR, command: str | None = None, notes: Sequence[str] = ()
) -> str:
    """The same fit gives the same text. `command` is a line that repeats the analysis, and `notes`
    say what was done to the data before the fit."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kit._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    record, data, verdict = analysis.record, analysis.data, analysis.verdict(fdr)
    (found, planned, of_margins), rows = findings.Entries.of(analysis, fdr), analysis.rows(fdr)
    predicted, roughness = analysis.left_out_prediction(limit=picture_draws(analysis))
    return environment.get_template("page.html.jinja").render(
        response=data.y.name,
        family=data.family,
        has_limits=data.outcome is not None and data.outcome.has_hidden_values,
        is_censored=bool(Observed.of_training(data.y).censored.any()),
        size=summary.size_of(data),
        scale=Scale.of(analysis),
        of_response=ResponseScale(data.y),
        rows_given=len(data.design.rows_used),
        rows_used=data.problem.rows.size,
        of_rows=[
            *notes,
            *summary.row_notes(record),
            *(x.text for x in record.choices if x.dropped),
        ],
        outcome=summary.outcome_notes(data),
        fdr=f"{100 * fdr:.10g}%",
        diagnostics=verdict.diagnostics,
        has_chains=not record.options.chosen_method.finds_mode,
        caveats=verdict.caveats,
        approximations=[each for each in verdict.caveats if each.topic is Topic.APPROXIMATION],
        of_margins=of_margins,
        has_search=data.problem.structure.shrunk_count > 0,
        has_pairs=data.problem.structure.pair_count > 0,
        searched_all=record.setup.selection is None or record.setup.selection.searched >= 1,
        choices=[each.text for each in record.choices if not each.dropped],
        as_written=Option("adapt", False),
        selected=list(compress(found, rows.is_selected)),
        planned=planned,
        withheld=list(compress(found, rows.is_withheld)),
        next_best=list(compress(found, ~rows.is_selected & ~rows.is_withheld)),
        has_stand_ins=any(len(analysis.namer.members(x)) > 1 for f in rows.findings for x in f),
        most_plotted=findings.MOST_PLOTTED,
        planned_tests=list(map(summary.probability, analysis.tables.planned_tests())),
        planned_terms=_estimates(analysis, analysis.tables.planned_effects()),
        covariates=_estimates(analysis, analysis.tables.covariate_contrasts()),
        has_covariate_curves=analysis.tables.has_covariate_curves,
        images=_images(analysis, predicted, fdr),
        roughness=roughness,
        shares=analysis.variance_explained().query("upper != 0").to_dict("index"),
        convergence=summary.convergence_notes(analysis, verdict),
        scales=summary.scale_notes(analysis, fdr),
        command=command,
        options=settings.options(record),
        notes=summary.column_notes(analysis, fdr),
        versions=settings.versions(),
        in_python=by_door(python="", command="In Python, "),
    )


def _images(analysis: Analysis, predicted: Any, fdr: float) -> dict[str, Image]:
    """Those of the whole fit, given its leave-one-out predictions."""
    images = {
        "predictions": image("Predicted against observed", draw_predictions, analysis, predicted),
        "residuals": image("Residuals against predictions", draw_residuals, analysis, predicted),
    }
    if analysis.data.family.is_relative:
        images["survival"] = image("Survival curves, by fitted hazard", draw_risk_groups, analysis)
    if (markers := analysis.data.encoding.markers) is not None and not markers.empty:
        images["manhattan"] = image("The evidence along the genome", draw_manhattan, analysis, fdr)
    return images


def _estimates(analysis: Analysis, table: pd.DataFrame) -> list[tuple[Any, str, str]]:
    scale, numbers = Scale.of(analysis), table[list(Estimate._fields)].to_numpy()
    return [
        (name, *scale.numbers(Estimate(*own)))
        for name, own in zip(table["feature"], numbers, strict=True)
    ]
