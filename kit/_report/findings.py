"""Each finding as the report shows it: in words and a plot, with its doubts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from kit._checks.caveat import Caveat, Topic
from kit._data.genotypes import FIRST_POSITION, UNPLACED
from kit._plots.surface import Side
from kit._posterior.pooling import Finding
from kit._report.figures import Image, margin_images
from kit._report.margins import Margin, Subject, margins
from kit._report.sentences import Estimate, Scale, Step
from kit._report.statements import Size, Statement, Table
from kit._results.analysis import Analysis
from kit._results.findings_table import FindingRows
from kit._results.marginal import Focal
from kit._results.response_scale import ResponseScale
from kit._results.summary import probability
from kit._util.names import Label, listing

MOST_PLOTTED = 30  # findings, so that the page stays small enough to send
NAMED_STAND_INS = 20
UNCONVERGED = Caveat(
    Topic.CONVERGENCE, "The chains have not converged for it.", "", "not converged"
)


@dataclass(kw_only=True)
class Entry:
    title: str
    shape: str
    share: str
    p_false: str
    is_weak: bool  # its p_false is above the rate, which holds only for the list as a whole
    doubts: list[Caveat]
    reason: str  # why it is withheld, if it is
    aliases: str  # a sentence, if it has any
    notes: list[str]
    coefficient: str  # a sentence, if its effect is one number
    shown: "Shown | None" = None  # if it is selected


class Shown(NamedTuple):
    """An effect on the scale of the response."""

    sentences: str
    size: Size
    tables: list[Table]
    images: list[Image]

    @classmethod
    def of(cls, analysis: Analysis, margin: Margin) -> "Shown":
        scale = ResponseScale(analysis.data.y)
        said, images = Statement(margin, scale), margin.plot and margin_images(margin.plot, scale)
        return cls(said.sentences, said.size, said.tables, images or [])


class Entries(NamedTuple):
    found: list[Entry]  # one for each row of `Fit.findings`
    planned: dict[str, Shown]  # by the title of each pair
    approximations: list[str]

    @classmethod
    def of(cls, analysis: Analysis, fdr: float) -> "Entries":
        rows = analysis.rows(fdr)
        found = [_entry(analysis, rows, at, fdr) for at in range(len(rows.findings))]
        subjects = [
            _subject(analysis, finding, rows.shapes[at] == "curve", at < MOST_PLOTTED)
            for at, finding in enumerate(rows.selected)
        ]
        pairs = analysis.data.encoding.planned[:MOST_PLOTTED]
        own, approximations = margins(analysis, subjects + [_planned(analysis, x) for x in pairs])
        shown = [Shown.of(analysis, margin) for margin in own]
        for entry, each in zip(found, shown[: len(subjects)], strict=False):
            entry.shown = each
        titles = (f"{one} × {other}" for one, other in pairs)
        return cls(found, dict(zip(titles, shown[len(subjects) :], strict=True)), approximations)


def _entry(analysis: Analysis, rows: FindingRows, at: int, fdr: float) -> Entry:
    finding, estimate = rows.findings[at], Estimate(*np.array(rows.numbers)[:4, at])
    coefficient, is_number = "", bool(np.isfinite(estimate.mean))
    if is_number and rows.is_selected[at]:
        steps = [Step.of(analysis, side.lead) for side in Side.all_of(analysis, finding)]
        coefficient = Scale.of(analysis).of_number(steps, estimate)
    notes = _partners(analysis, finding, rows.selected, is_number) + _places(analysis, finding)
    return Entry(
        title=analysis.namer.display(finding),
        shape=rows.shapes[at],
        share=f"{rows.shares[at]:.1%}",
        p_false=probability(rows.p_false[at]),
        is_weak=rows.p_false[at] > fdr,
        doubts=_doubts(analysis, finding, rows.doubts[at]),
        reason=rows.labels(at) if rows.is_withheld[at] else "",
        aliases=_aliases(analysis, finding),
        notes=notes + _stand_ins(analysis, finding),
        coefficient=coefficient,
    )


def _planned(analysis: Analysis, names: list[Label]) -> Subject:
    """The effect of the first name, by the second."""
    sides = [Side.of(analysis, name) for name in names]
    is_curved = any(analysis.stream.variables.has_curves[side.lead] for side in sides)
    return Subject(sides, [Focal.of(analysis, [side.lead]) for side in sides], is_curved, True)


def _subject(analysis: Analysis, finding: Finding, is_curved: bool, is_plotted: bool) -> Subject:
    """A number is followed along its range. Of categories, the one with the fewest levels is
    compared within the others, as a treatment is within groups."""
    variables = analysis.stream.variables
    focals = {variables.start[side[0]]: Focal.of(analysis, side) for side in finding.sides}
    sides = Side.all_of(analysis, finding)
    if all(side.is_discrete for side in sides):
        sides.sort(key=lambda side: len(side.levels()[0]))
    is_curved |= bool(variables.has_curves[list(finding.features)].any())
    return Subject(sides, [focals[variables.start[x.lead]] for x in sides], is_curved, is_plotted)


def _doubts(analysis: Analysis, finding: Finding, caveats: list[Caveat]) -> list[Caveat]:
    """Without the other findings that share them."""
    own = (
        UNCONVERGED if each.topic is Topic.CONVERGENCE else each.about_only(finding, analysis.namer)
        for each in caveats
    )
    return list({each.cause: each for each in own}.values())


def _places(analysis: Analysis, finding: Finding) -> list[str]:
    """Of each side that has markers."""
    notes = []
    for side in finding.sides:
        spans = analysis.data.encoding.loci(side).groupby("chromosome", sort=False)["position"]
        if places := [_place(str(name), own) for name, own in spans]:
            notes.append(
                f"{analysis.namer.display(Finding(side))} lies on {', and on '.join(places)}."
            )
    return [" ".join(notes)] * bool(notes)


def _place(chromosome: str, positions: pd.Series) -> str:
    if chromosome == UNPLACED:
        return "an unknown chromosome"
    known, spans = positions[positions >= FIRST_POSITION], []
    if len(known):
        spans.append(f"{known.min():,}" + f" to {known.max():,}" * (known.nunique() > 1))
    if len(known) < len(positions):
        spans.append("an unknown position")
    return f"chromosome {chromosome}, at {' and at '.join(spans)}"


def _aliases(analysis: Analysis, finding: Finding) -> str:
    if not finding.aliases:
        return ""
    return (
        f"The data cannot tell {analysis.namer.with_aliases(finding, NAMED_STAND_INS)}, since "
        "their columns are equal or nearly so. The effect shown is of all of them together, and "
        "any may be its cause. Only further rows in which they differ could tell them apart."
    )


def _stand_ins(analysis: Analysis, finding: Finding) -> list[str]:
    notes = []
    for lead, *others in map(analysis.namer.members, finding.sides):
        if others:
            notes.append(
                f"The data cannot tell {lead!r} from its correlated stand-ins, so their effects "
                f"are pooled, and any of them may be the cause: {listing(others, NAMED_STAND_INS)}."
            )
    return notes


def _partners(
    analysis: Analysis, finding: Finding, selected: list[Finding], is_number: bool
) -> list[str]:
    """An effect that depends on another feature must not be read alone."""
    wider = [analysis.namer.display(each) for each in selected if {*finding.sides} < {*each.sides}]
    if not wider:
        return []
    encoding, where = analysis.data.encoding, "its mean"
    if not analysis.record.options.standardize:
        has_centred = encoding.variables.is_centred[: encoding.feature_count].any()
        where = "zero" + ", or averaged over the rows if it is a category" * bool(has_centred)
    held = f"That is with each other feature at {where}. " * is_number
    return [
        f"{held}This effect depends on other features. See also {listing(wider, MOST_PLOTTED)}."
    ]
