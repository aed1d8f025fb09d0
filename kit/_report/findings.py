"""Each finding as the report shows it: a sentence, its doubts, a few differences and a plot."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kit._checks.caveat import NOT_CONVERGED, Caveat
from kit._checks.subjects import concerns
from kit._checks.wording import Wording, word
from kit._data.loci import FIRST_POSITION, UNPLACED, loci
from kit._data.names import listing
from kit._naming import Group
from kit._plots.partial import Surface, mixtures, partials
from kit._plots.sides import Side
from kit._plots.style import LEVEL
from kit._posterior.effects import Summary
from kit._posterior.pooling import Finding
from kit._report.comparisons import Comparisons
from kit._report.figures import Image, partial_images
from kit._report.sentences import Estimate, Scale, Step
from kit._results.findings_table import FindingRows
from kit._results.fit import Fit
from kit._results.prediction import PREDICTION_DRAWS, draws_for_rows
from kit._results.summary import probability

MOST_PLOTTED = 30  # findings, so that the page stays small enough to send
MOST_POINTS, NAMED_STAND_INS = 1_000, 20
# A 99% interval is steady from this many draws, even if each gives one value and no Gaussian.
MOST_DRAWS = 8 * PREDICTION_DRAWS
UNCONVERGED = Wording("The chains have not converged for it.", "See the verdict.", "not converged")


class Difference(NamedTuple):
    words: str
    value: str
    interval: str


class Entry(NamedTuple):
    title: str
    shape: str
    share: str
    p_false: str
    is_weak: bool  # its p_false is above the rate, which spike and slab allows
    doubts: list[Wording]
    sentence: str
    notes: list[str]
    differences: list[Difference]
    images: list[Image]


def entries(fit: Fit, rows: FindingRows, caveats: list[Caveat], fdr: float) -> list[Entry]:
    """One for each row. The first of those selected get a plot."""
    scale = Scale.of(fit)
    selected = [each for each, is_in in zip(rows.findings, rows.is_selected, strict=True) if is_in]
    found, surfaces = [], []
    for at, finding in enumerate(rows.findings):
        sides = _sides(fit, finding)
        leads = [side.groups[0][0] for side in sides]
        names = [str(fit._encoding.variable_name(lead)) for lead in leads]
        estimate = Estimate(*np.array(rows.numbers)[:4, at])
        if np.isnan(estimate.mean):
            sentence = scale.of_shape(names, rows.shapes[at], sides[0].level_names is not None)
        else:
            sentence = scale.of_number(names, [Step.of(fit, lead) for lead in leads], estimate)
        if at < min(len(selected), MOST_PLOTTED):
            surfaces.append(Surface.of(fit, sides))
        entry = Entry(
            title=fit._namer.display(finding),
            shape=rows.shapes[at],
            share=f"{rows.shares[at]:.1%}",
            p_false=probability(rows.p_false[at]),
            is_weak=rows.p_false[at] > fdr,
            doubts=_doubts(fit, finding, caveats),
            sentence=sentence,
            notes=_partners(fit, finding, selected)
            + _places(fit, finding)
            + _stand_ins(fit, finding),
            differences=[],
            images=[],
        )
        found.append(entry)
    if not surfaces:
        return found
    limit = min(draws_for_rows(fit._stream), MOST_DRAWS)
    differences = _differences(fit, surfaces, ~np.isnan(rows.numbers.mean), limit)
    for at, partial in enumerate(partials(fit, surfaces, MOST_POINTS, limit)):
        images = partial_images(fit, partial)
        found[at] = found[at]._replace(differences=differences[at], images=images)
    return found


def _sides(fit: Fit, finding: Finding) -> list[Side]:
    """In the order of a plot: a number runs across, or else the side with the most levels."""
    categories, sides = fit._encoding.categories, []
    for lead, *others in map(fit._namer.members, finding.sides):
        numbers = [lead, *(name for name in others if name not in categories)]
        sides.append(Side.of(fit, lead if lead in categories else Group(numbers)))
    return sorted(sides, key=lambda side: side.is_discrete and 1 + 1 / len(side.levels()[0]))


def _differences(
    fit: Fit, surfaces: list[Surface], is_number: np.ndarray, limit: int
) -> list[list[Difference]]:
    tables = [Comparisons.of(each, is_number[at]) for at, each in enumerate(surfaces)]
    asked = {at: (surfaces[at], each.weights) for at, each in enumerate(tables) if each.words}
    found: list[list[Difference]] = [[] for _ in surfaces]
    if not asked:
        return found
    scale, spread = Scale.of(fit), fit._encoding.response_spread
    for at, mixture in zip(asked, mixtures(fit, list(asked.values()), limit), strict=True):
        numbers = np.transpose(Summary.of(mixture, LEVEL)[:4]) * spread
        for words, own in zip(tables[at].words, numbers, strict=True):
            found[at].append(Difference(words, *scale.numbers(Estimate(*own))))
    return found


def _doubts(fit: Fit, finding: Finding, caveats: list[Caveat]) -> list[Wording]:
    """Those of `Fit.findings`, but without the other findings that share them."""
    found = []
    for caveat in caveats:
        if own := tuple(each for each in caveat.findings if concerns(each, finding)):
            is_of_draws = caveat.kind in NOT_CONVERGED
            found.append(
                UNCONVERGED if is_of_draws else word(replace(caveat, findings=own), fit._namer)
            )
    return list(dict.fromkeys(found))


def _places(fit: Fit, finding: Finding) -> list[str]:
    """Of each side that has markers."""
    notes = []
    for side in finding.sides:
        spans = loci(fit._encoding, side).groupby("chromosome", sort=False)["position"]
        if places := [_place(str(name), own) for name, own in spans]:
            notes.append(f"{fit._namer.display(Finding(side))} lies on {', and on '.join(places)}.")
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


def _stand_ins(fit: Fit, finding: Finding) -> list[str]:
    notes = []
    for lead, *others in map(fit._namer.members, finding.sides):
        if others:
            notes.append(
                f"The data cannot tell {lead!r} from its correlated stand-ins, so their effects "
                f"are pooled, and any of them may be the cause: {listing(others, NAMED_STAND_INS)}."
            )
        if others and any(name in fit._encoding.categories for name in (lead, *others)):
            notes.append(
                "A category cannot share an axis with its stand-ins, so the plot and the table "
                "show only part of the effect."
            )
    return notes


def _partners(fit: Fit, finding: Finding, selected: list[Finding]) -> list[str]:
    """An effect that depends on another feature must not be read alone."""
    wider = [fit._namer.display(each) for each in selected if {*finding.sides} < {*each.sides}]
    if not wider:
        return []
    encoding, where = fit._encoding, "its mean"
    if not encoding.is_standardised:
        has_centred = encoding.variables.is_centred[: encoding.feature_count].any()
        where = "zero" + ", or averaged over the rows if it is a category" * bool(has_centred)
    return [f"That is with each other feature at {where}. See also {listing(wider, MOST_PLOTTED)}."]
