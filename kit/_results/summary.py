"""What `print(fit)` and a notebook show: the findings first, then the verdict."""

import html
import math
import textwrap
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kit._checks.verdict import Verdict, by_advice
from kit._data.censoring import LEFT, RIGHT
from kit._data.data import Data
from kit._errors import Option, by_door
from kit._fitting.record import Record
from kit._model.families.ordinal import Grades
from kit._model.families.survival import EventTimes
from kit._model.structure import Blocks
from kit._naming import TermNames
from kit._posterior.false_discovery import FDR
from kit._posterior.posterior import TERM_COUNT
from kit._results.analysis import Analysis
from kit._results.findings_table import FindingRows
from kit._results.study_design import design_notes
from kit._util.names import listing, pluralise

SHOWN_FINDINGS, SHOWN_WITHHELD, SHOWN_NEXT, SHOWN_COVARIATES, SHOWN_GRADES = 25, 8, 3, 10, 12
SHOWN_ALIASES = 8  # of one finding
NOTABLE = 0.2  # the p_false below which a finding that is not selected is worth a mention
WIDTH = 96
ITEM = "  - "  # starts a line of a list

Block = str | pd.DataFrame


class TextSummary(NamedTuple):
    blocks: list[Block]

    def text(self) -> str:
        return "\n".join(
            _aligned(block) if isinstance(block, pd.DataFrame) else _wrapped(block)
            for block in self.blocks
        )

    def html(self) -> str:
        parts = (
            block.to_html(index=False, border=0)
            if isinstance(block, pd.DataFrame)
            else f"<p>{html.escape(block)}</p>"
            for block in self.blocks
            if len(block)
        )
        # These classes keep notebooks from reading a name with $ as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def summary_of(analysis: Analysis, fdr: float = FDR) -> TextSummary:
    data, rows, verdict = analysis.data, analysis.rows(fdr), analysis.verdict(fdr)
    has_search = data.problem.structure.shrunk_count > 0  # or every column is a covariate
    return TextSummary(
        [
            f"Fit of {data.y.name}: {size_of(data)}",
            *_family(data),
            *_choices(analysis.record),
            *(["", *_findings(rows, analysis.namer, fdr)] if has_search else []),
            *_covariates(analysis),
            "",
            *scale_notes(analysis, fdr),
            *column_notes(analysis, fdr),
            *row_notes(analysis.record),
            *convergence_notes(analysis, verdict),
            *_caveats(verdict),
        ]
    )


def _caveats(verdict: Verdict) -> list[str]:
    groups = by_advice(verdict.caveats)
    return [line for *some, last in groups for line in [*(x.cause for x in some), last.text]]


def _choices(record: Record) -> list[Block]:
    heading = f"Chosen from the data ({Option('adapt', False)} fits the model as written):"
    return ["", heading, *(f"{ITEM}{each.text}" for each in record.choices)] * bool(record.choices)


def _findings(rows: FindingRows, namer: TermNames, fdr: float) -> list[Block]:
    selected, withheld = np.flatnonzero(rows.is_selected), np.flatnonzero(rows.is_withheld)
    shown, doubted = selected[:SHOWN_FINDINGS], withheld[:SHOWN_WITHHELD]
    where = by_door(python="fit.findings()", command="findings.csv")
    is_next = ~rows.is_selected & ~rows.is_withheld & (rows.p_false <= NOTABLE)
    following = np.flatnonzero(is_next)[:SHOWN_NEXT]

    def line(at: int) -> tuple[str, ...]:
        mean, sd, lower, upper, *_ = np.array(rows.numbers)[:, at]
        return (
            namer.display(rows.findings[at]),
            rows.shapes[at],
            *(("", "") if np.isnan(mean) else _estimate(mean, sd, lower, upper)),
            f"{rows.shares[at]:.1%}",
            probability(rows.p_false[at]),
            rows.labels(at),
        )

    def table(index: np.ndarray, last: str = "see below") -> pd.DataFrame:
        titles = ["term", "shape", "effect", "99% interval", "share", "p_false", last]
        lines = pd.DataFrame(map(line, index), columns=titles)
        return lines.loc[:, (lines != "").any()]

    rule = f"at a false discovery rate of {100 * fdr:.10g}%"
    blocks: list[Block] = [f"Nothing is selected {rule}."]
    if len(selected):
        blocks = [f"Selected ({rule}):", table(shown), *_more(len(selected) - len(shown), where)]
    if len(withheld):
        blocks += [
            "",
            "Withheld (not selected, for a reason given below):",
            table(doubted, "reason"),
        ]
        reasons = Counter(map(rows.labels, withheld[len(doubted) :])).most_common()
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in reasons)
        blocks += _more(len(withheld) - len(doubted), f"{where} ({counts})")
    if len(following):
        blocks += ["Not selected, but next:", table(following)]
    printed = [rows.findings[at] for at in [*shown, *doubted, *following]]
    if aliased := [each for each in printed if each.aliases]:
        blocks += [
            "(or ...): aliases, whose columns are equal or nearly so. The effect is of all of them "
            "together, and any may be its cause. The data cannot tell",
            *(f"{ITEM}{namer.with_aliases(each, SHOWN_ALIASES)}" for each in aliased),
        ]
    if any(len(namer.members(side)) > 1 for each in printed for side in each):
        blocks += [f"(+n): pooled with n correlated stand-ins, which {where} lists."]
    if np.isnan(rows.numbers.mean[shown]).any():
        calls = by_door(python="fit.effect and kit.plots.effect show", command="The report shows")
        blocks += [f"{calls} an effect that is no single number."]
    return blocks


def _covariates(analysis: Analysis) -> list[Block]:
    tables, python = analysis.tables, by_door(python="", command=" in Python")
    encoding = analysis.data.encoding
    remark = f" (their lines; fit.effect{python} has their curves)" * tables.has_covariate_curves
    return [
        *_unshrunk("Planned pairs:", tables.planned_effects(), python),
        *(
            f"All terms of {one} × {other} together: p {'= ' * (p >= 0.001)}{probability(p)}"
            for (one, other), p in zip(encoding.planned, tables.planned_tests(), strict=True)
            if encoding.planned_between(one, other)[1:]
        ),
        *_unshrunk(f"Covariates{remark}:", tables.covariate_contrasts(), python),
    ]


def _unshrunk(title: str, table: pd.DataFrame, python: str) -> list[Block]:
    if table.empty:
        return []
    numbers = table[["feature", "mean", "sd", "lower", "upper", "lfsr"]].head(SHOWN_COVARIATES)
    lines = [
        (str(name), *_estimate(*effect), probability(lfsr))
        for name, *effect, lfsr in numbers.itertuples(index=False)
    ]
    return [
        "",
        title,
        pd.DataFrame(lines, columns=["term", "effect", "99% interval", "lfsr"]),
        *_more(len(table) - len(lines), f"fit.covariate_effects(){python}"),
    ]


def _estimate(mean: float, sd: float, lower: float, upper: float) -> tuple[str, str]:
    return rounded(mean, sd), f"{rounded(lower, sd)} to {rounded(upper, sd)}"


def probability(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 else "<0.001"


def size_of(data: Data) -> str:
    """It counts the user's columns, as findings do."""
    structure, start = data.problem.structure, data.encoding.variables.start
    own = np.flatnonzero(start[: len(structure.role)] == np.arange(len(structure.role)))
    structure = replace(structure, role=structure.role[own], blocks=Blocks.of(own))
    counts = {
        "row": data.problem.rows.size,
        "feature": len(structure.main_features),
        "pair": structure.pair_count,
    }
    if structure.has_triples:
        counts["triple"] = math.comb(counts["feature"], 3)
    return ", ".join(pluralise(count, noun) for noun, count in counts.items())


def scale_notes(analysis: Analysis, fdr: float) -> list[str]:
    """The noise, the number of terms and the random effects."""
    means = {name: values.mean() for name, values in analysis.tables.scale_draws().items()}
    sigma = analysis.noise(fdr) if analysis.data.family.has_sigma else None
    blocks = analysis.data.family.describe_noise(
        means | ({} if sigma is None else {"sigma": sigma})
    )
    if sigma is None and analysis.data.family.has_sigma:
        blocks[-1] += ", by the model alone, since the findings leave no rows to spare"
    if (noise := analysis.data.y.noise) is not None:
        blocks[-1] += f". {noise.note}"
    if TERM_COUNT in means:
        beneath = ", over a background of small effects" * (not analysis.stream.has_point_mass)
        blocks.append(f"Terms in the model: {means[TERM_COUNT]:.1f} on average{beneath}")
    for effect in analysis.data.encoding.random:
        sds = [f"{means[f'sd: {name}']:.3g}" for name in effect.term_names]
        blocks.append(effect.describe(sds))
    return blocks


def row_notes(record: Record) -> list[str]:
    """Which were dropped or filled in. A choice that drops rows says so itself."""
    data, encoding, blocks = record.data, record.data.encoding, []
    by_choice = sum(each.dropped for each in record.choices)
    if data.y.dropped is not None:
        blocks += data.y.dropped.notes
    elif dropped := int((~data.design.rows_used).sum()) - by_choice:  # older files kept no reason
        unmatched = "" if encoding.markers is None else " or with no match in the response"
        blocks.append(f"Dropped {pluralise(dropped, 'row')} with missing values{unmatched}.")
    if encoding.imputed is None:
        blocks += ["Any missing values of the features were imputed."] * encoding.imputes
    elif encoding.imputed:
        blocks.append(
            f"Imputed {pluralise(sum(encoding.imputed.values()), 'missing value')} in "
            f"{listing(list(encoding.imputed))}, {encoding.how_filled}."
        )
    return blocks


def column_notes(analysis: Analysis, fdr: float) -> list[str]:
    """How they were coded, and which were left out."""
    data, encoding, blocks = analysis.data, analysis.data.encoding, []
    shown = [column for each in analysis.rows(fdr).selected for column in each.features]
    names = set(analysis.namer.labels([*shown, *analysis.tables.covariate_terms.first]))
    is_summed = encoding.contrasts == "sum"
    subject = (
        "In a finding with two levels, the second's effect" if is_summed else "A level's effect"
    )
    factors = sorted(
        encoding.categories.items(), key=lambda each: names.isdisjoint(each[1].names(each[0]))
    )
    if references := [
        each.names(label)[0]
        for label, each in factors
        if each.has_reference or (len(each.levels) == 2 and label in encoding.feature_columns)
    ]:
        blocks.append(
            f"{subject} is its difference from the reference level: "
            f"{listing(references, SHOWN_FINDINGS)}."
        )
    if data.design.inverse_r is not None:
        blocks.append(
            f"With {Option('qr', True)} the prior is on Q, so the effects depend on the columns' "
            "order."
        )
    if left_out := encoding.left_out:
        blocks.append(f"Left out as constant: {listing(left_out)}.")
    return blocks


def _family(data: Data) -> list[Block]:
    if data.outcome is None:
        return [*outcome_notes(data)]
    link, event = data.outcome.family.link, data.y.event
    of = "" if event is None else f" that {data.y.name} is {event!r}"
    family = f"Family: {data.family.name}" + (f". Effects are on the {link}{of}." if link else "")
    return [family, *outcome_notes(data)]


def outcome_notes(data: Data) -> list[str]:
    return [*_reading_notes(data), *design_notes(data.y)]


def _reading_notes(data: Data) -> list[str]:
    """What was read as an event, a grade or a limit, so that a flag the wrong way round shows."""
    if (outcome := data.outcome) is None:
        return []
    rows, levels = len(outcome.values), outcome.levels
    if isinstance(levels, Grades):
        each = zip(levels.names, (outcome.values == levels.values[:, None]).sum(1), strict=True)
        counts = [f"{name} ({count:,.0f})" for name, count in each]
        shown = counts if len(counts) <= SHOWN_GRADES else [*counts[:3], "...", *counts[-3:]]
        return [f"Grades, lowest first, with their rows: {', '.join(shown)}"]
    below, above = (int(np.sum(outcome.censored == side)) for side in (LEFT, RIGHT))
    if isinstance(levels, EventTimes):
        return [f"Events: {rows - above:,} in {rows:,} rows; {above:,} censored"]
    if (limits := data.y.limits) is not None:
        ends = zip(("least", "greatest"), limits, (below, above), strict=True)
        piles = [f"{count:,} at its {end}, {at:.6g}" for end, at, count in ends if count]
        return [
            f"Of {rows:,} rows, {data.y.name} has {', and '.join(piles)}. Effects are on it as if "
            "it had no limit, and predictions are of it as recorded"
        ] * bool(piles)
    sides = f"{below:,} below a limit and {above:,} above one"
    return [f"Censored: {sides}, of {rows:,} rows"] * outcome.has_hidden_values


def rounded(value: float, sd: float) -> str:
    """To the second digit of its sd."""
    if not 0 < sd < math.inf:
        return f"{value:z.3e}"
    decimals = 1 - math.floor(math.log10(sd))
    if -5 <= decimals <= 6:
        return f"{value:z.{max(decimals, 0)}f}"
    return f"{value:z.{decimals + math.floor(math.log10(max(abs(value), sd)))}e}"


def _more(count: int, where: str) -> list[Block]:
    return [f"  ... and {count:,} more, in {where}."] if count else []


def convergence_notes(analysis: Analysis, verdict: Verdict) -> list[str]:
    record, diagnostics = analysis.record, verdict.diagnostics
    if record.options.chosen_method.finds_mode:
        return ["An approximation, at the mode of the scales."]
    can_diverge = analysis.stream.term_counts is None  # terms come and go without trajectories
    divergences = f", {pluralise(diagnostics.divergences, 'divergence')}" * can_diverge
    return [
        f"{'Converged' if diagnostics.converged else 'NOT CONVERGED'}: "
        f"{pluralise(record.options.chains, 'chain')} of "
        f"{pluralise(record.run.common_draws, 'draw')}{divergences}.",
        *verdict.notes,
    ]


def _aligned(table: pd.DataFrame) -> str:
    columns = []
    for title, cells in table.items():
        justify = str.ljust if title in ("term", "shape", "see below", "reason") else str.rjust
        width = max(map(len, [str(title), *cells]))
        columns.append([justify(cell, width) for cell in [str(title), *cells]])
    return "\n".join(("  " + "   ".join(line)).rstrip() for line in zip(*columns, strict=True))


def _wrapped(text: str) -> str:
    indent = " " * len(ITEM) if text.startswith(ITEM) else "  "
    return textwrap.fill(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)
