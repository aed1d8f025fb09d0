"""What `print(fit)` and a notebook show: the findings first, then the verdict."""

import html
import math
import textwrap
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kit._checks.convergence import Judged
from kit._checks.inclusion import MAX_ERROR, Agreement
from kit._checks.verdict import Verdict
from kit._checks.wording import ess_text, r_hat_text, word
from kit._data.censoring import LEFT, RIGHT
from kit._data.design import Design
from kit._data.groupings import Grouping
from kit._data.names import listing, pluralise
from kit._fitting.record import Record
from kit._model.families.ordinal import Grades
from kit._model.families.survival import EventTimes
from kit._model.structure import Blocks
from kit._naming import TermNames
from kit._posterior.effects import Summary, by_evidence
from kit._posterior.pooling import GroupTerm, leads, singletons
from kit._posterior.posterior import MAX_LFSR, TERM_COUNT, Posterior
from kit._results import tables
from kit._results.findings_table import FindingRows

SHOWN_FINDINGS, SHOWN_CANDIDATES, SHOWN_COVARIATES, SHOWN_GRADES = 25, 3, 10, 12
CANDIDATE_LFSR = 0.1  # a finding that is not selected is worth a mention below this
LEVEL, WIDTH = 0.99, 96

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


def summarise_fit(
    posterior: Posterior, record: Record, namer: TermNames, verdict: Verdict, fdr: float
) -> TextSummary:
    design, lines = record.design, _Lines(posterior, namer, verdict)
    draws = tables.scale_draws(namer, posterior)
    return TextSummary(
        [
            f"Fit of {design.encoding.response_name}: "
            + size_of(design, by_variable=posterior.leads_with_findings),
            *_family(design),
            "",
            *(lines.findings(fdr) if posterior.leads_with_findings else lines.groups()),
            *lines.covariates(),
            "",
            *scale_notes(record, draws),
            *data_notes(design, lines.shown),
            *convergence_notes(record, verdict),
            *verdict.diagnostics.problems,
        ]
    )


class _Lines:
    """The tables of effects. It remembers which columns they show."""

    def __init__(self, posterior: Posterior, namer: TermNames, verdict: Verdict) -> None:
        self.posterior, self.namer, self.caveats = posterior, namer, verdict.caveats
        self.shown: list[int] = []
        self.labels: dict[GroupTerm, list[str]] = defaultdict(list)
        for caveat in verdict.caveats:
            if label := word(caveat, namer).label:
                for finding in caveat.findings:
                    self.labels[finding].append(label)

    def findings(self, fdr: float) -> list[Block]:
        rows = FindingRows.of(self.posterior, self.posterior.findings(), self.namer, fdr)
        selected = np.flatnonzero(rows.is_selected)
        shown = selected[:SHOWN_FINDINGS]
        is_next = ~rows.is_selected & (rows.p_false <= 2 * CANDIDATE_LFSR)
        candidates, doubts = (
            np.flatnonzero(is_next)[:SHOWN_CANDIDATES],
            rows.doubts(self.caveats, self.namer),
        )

        def line(at: int) -> tuple[str, ...]:
            self.shown += rows.findings[at].features
            mean, sd, lower, upper, *_ = np.array(rows.numbers)[:, at]
            return (
                self.namer.display(rows.findings[at]),
                rows.shapes[at],
                *(("", "") if np.isnan(mean) else _estimate(mean, sd, lower, upper)),
                f"{rows.shares[at]:.1%}",
                probability(rows.p_false[at]),
                ", ".join(dict.fromkeys(each.label for each in doubts[at] if each.label)),
            )

        def table(index: np.ndarray) -> pd.DataFrame:
            titles = ["term", "shape", "effect", "99% interval", "share", "p_false", "see below"]
            return _without_empty_columns(pd.DataFrame(map(line, index), columns=titles))

        rule = f"at a false discovery rate of {100 * fdr:.10g}%"
        blocks: list[Block] = [f"Nothing is selected {rule}."]
        if len(selected):
            blocks = [f"Selected ({rule}):", table(shown)]
            blocks += _more(len(selected) - len(shown), "fit.findings()")
        if len(candidates):
            blocks += ["Not selected, but next:", table(candidates)]
        listed = [*shown, *candidates]
        if any(len(self.namer.members(side)) > 1 for at in listed for side in rows.findings[at]):
            blocks += ["(+n): pooled with n correlated stand-ins, which fit.findings() lists."]
        if np.isnan(rows.numbers.mean[shown]).any():
            blocks += ["fit.effect and kit.plots.effect show an effect that is no single number."]
        return blocks

    def groups(self) -> list[Block]:
        pooled, mixture = self.posterior.groups()
        summary = Summary.of(mixture, LEVEL)
        order = by_evidence(summary.mean, summary.sd, summary.lfsr)
        is_selected, is_next = (
            summary.lfsr[order] <= MAX_LFSR,
            summary.lfsr[order] <= CANDIDATE_LFSR,
        )
        selected, candidates = order[is_selected], order[is_next & ~is_selected][:SHOWN_CANDIDATES]
        shown, alone = selected[:SHOWN_FINDINGS], self.posterior.selected_only_alone()

        def table(index: np.ndarray) -> pd.DataFrame:
            return self._table([pooled[at] for at in index], Summary(*np.array(summary)[:, index]))

        rule = f"the sign is at least {1 - MAX_LFSR:.1%} certain"
        blocks: list[Block] = []
        if len(selected):
            blocks = [f"Selected ({rule}):", table(shown)]
            blocks += _more(len(selected) - len(shown), "fit.groups()")
        elif not alone:
            blocks = [f"Nothing is selected: there is no effect of which {rule}."]
        if alone:
            blocks += ["Selected alone, but not once pooled with correlated stand-ins:"]
            blocks += [self._single_terms(alone[:SHOWN_FINDINGS])]
            blocks += _more(len(alone[SHOWN_FINDINGS:]), "the tables of single terms")
        if len(candidates):
            blocks += ["Not selected, but next:", table(candidates)]
        blocks += self._pooling([pooled[at] for at in [*shown, *candidates]], len(shown))
        return [*blocks, "fit.findings() selects by false discovery rate, and can find more."]

    def covariates(self) -> list[Block]:
        stream = self.posterior.stream
        columns = stream.problem.unpenalised_terms
        terms = singletons(columns.take(stream.variables.is_straight(columns)))[1:]
        if not terms:
            return []
        more = _more(len(terms[SHOWN_COVARIATES:]), "fit.covariate_effects()")
        has_curves = stream.variables.is_curve[columns.first].any()
        title = (
            "Covariates (their lines; fit.effect has their curves):"
            if has_curves
            else "Covariates:"
        )
        return ["", title, self._single_terms(terms[:SHOWN_COVARIATES]), *more]

    def _pooling(self, findings: list[GroupTerm], selected: int) -> list[Block]:
        if all(len(side) < 2 for each in findings for side in each):
            return []
        text = "(+n): pooled with n correlated stand-ins, which fit.groups() lists."
        led = {frozenset(term.features) for term in singletons(leads(findings))}
        inside = [
            self.namer.display(term)
            for term in singletons(self.posterior.selected_terms())
            if frozenset(term.features) not in led
            and any(each.holds(term) for each in findings[:selected])
        ]
        if inside:
            text += f" They include {listing(inside, SHOWN_FINDINGS)}, also selected alone."
        return [text]

    def _single_terms(self, terms: list[GroupTerm]) -> pd.DataFrame:
        return self._table(terms, self.posterior.effects.summary(leads(terms), LEVEL))

    def _table(self, findings: list[GroupTerm], summary: Summary) -> pd.DataFrame:
        self.shown += [column for each in findings for column in each.features]
        numbers = np.array(summary[:4]) * self.namer.encoding.units(leads(findings))
        rows = [
            (
                self.namer.display(finding),
                *_estimate(mean, sd, lower, upper),
                probability(lfsr),
                ", ".join(dict.fromkeys(self.labels[finding])),
            )
            for finding, (mean, sd, lower, upper), lfsr in zip(
                findings, numbers.T, summary.lfsr, strict=True
            )
        ]
        table = pd.DataFrame(rows, columns=["term", "effect", "99% interval", "lfsr", "see below"])
        return _without_empty_columns(table)


def _without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]


def _estimate(mean: float, sd: float, lower: float, upper: float) -> tuple[str, str]:
    return rounded(mean, sd), f"{rounded(lower, sd)} to {rounded(upper, sd)}"


def probability(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 else "<0.001"


def size_of(design: Design, by_variable: bool) -> str:
    """It counts the user's columns, as findings do, or else the model's."""
    structure, start = design.problem.structure, design.encoding.variables.start
    if by_variable:
        own = np.flatnonzero(start[: len(structure.role)] == np.arange(len(structure.role)))
        structure = replace(structure, role=structure.role[own], blocks=Blocks.of(own))
    counts = {
        "row": design.problem.rows.size,
        "feature": len(structure.main_features),
        "pair": structure.pair_count,
    }
    if structure.has_triples:
        counts["triple"] = math.comb(counts["feature"], 3)
    return ", ".join(pluralise(count, noun) for noun, count in counts.items())


def scale_notes(record: Record, draws: dict[str, np.ndarray]) -> list[str]:
    """The noise, the number of terms and the random effects, from the draws of the scales."""
    design, means = record.design, {name: values.mean() for name, values in draws.items()}
    noise = design.family.describe_noise(means)
    return [*noise, *_spike_and_slab(record, draws), *_random(design, draws)]


def _spike_and_slab(record: Record, draws: dict[str, np.ndarray]) -> list[str]:
    if (prior := record.setup.inclusion) is None:
        return []
    beneath = ", over a background of small effects" * prior.has_background
    return [f"Terms in the model: {draws[TERM_COUNT].mean():.1f} on average{beneath}"]


def _random(design: Design, draws: dict[str, np.ndarray]) -> list[str]:
    blocks = []
    for effect in design.encoding.random:
        sds = [f"{draws[f'sd: {name}'].mean():.3g}" for name in effect.term_names]
        if isinstance(effect, Grouping):
            slopes = zip(effect.slopes, sds[1:], strict=True)
            text = "".join(f"; sd of the slope of {slope.name}: {sd}" for slope, sd in slopes)
            levels = pluralise(len(effect.levels), "level")
            blocks.append(f"Random effect of {effect.by} ({levels}), sd: {sds[0]}{text}")
        else:
            source = ", from the features" if effect.root is None else ""
            blocks.append(f"Random effect of {effect.name}{source}, sd: {sds[0]}")
    return blocks


def data_notes(design: Design, shown: list[int]) -> list[str]:
    """What was done to the data on the way in."""
    encoding, blocks = design.encoding, []
    names = {encoding.names[column] for column in shown}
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
    if is_summed:
        blocks += covariate_baseline(design)
    if dropped := int((~design.rows_used).sum()):
        # Genotypes are matched with y by id, and a fit does not record why a row is unused.
        unmatched = "" if encoding.markers is None else " or with no match in the response"
        blocks.append(f"Dropped {pluralise(dropped, 'row')} with missing values{unmatched}.")
    if encoding.imputed is None:
        blocks += ["Any missing values of the features were imputed."] * encoding.imputes
    elif encoding.imputed:
        blocks.append(
            f"Imputed {pluralise(sum(encoding.imputed.values()), 'missing value')} in "
            f"{listing(list(encoding.imputed))}, each by its column's mean or commonest level."
        )
    if design.inverse_r is not None:
        blocks.append(
            "With qr=True the prior is on Q, so the effects depend on the columns' order."
        )
    if left_out := encoding.left_out:
        blocks.append(f"Left out as constant: {listing(left_out)}.")
    return blocks


def covariate_baseline(design: Design) -> list[str]:
    """What the levels in the table of covariates are measured from, if it has any."""
    encoding = design.encoding
    factors = {
        label: encoding.categories[label]
        for label in encoding.covariate_columns
        if label in encoding.categories
    }
    if not factors:
        return []
    if encoding.contrasts != "sum":
        references = listing([each.names(at)[0] for at, each in factors.items()], SHOWN_FINDINGS)
        return [f"Each level is measured from its reference level: {references}."]
    return [
        f"Among the covariates, each level of {listing(list(factors), SHOWN_FINDINGS)} is measured "
        "from the mean of its category's levels, not from another level. With two levels, each "
        "effect is half of their difference."
    ]


def _family(design: Design) -> list[Block]:
    if design.outcome is None:
        return []
    link, event = design.outcome.family.link, design.encoding.event
    of = "" if event is None else f" that {design.encoding.response_name} is {event!r}"
    family = f"Family: {design.family.name}" + (f". Effects are on the {link}{of}." if link else "")
    return [family, *outcome_notes(design)]


def outcome_notes(design: Design) -> list[str]:
    """What was read as an event, a grade or a limit, so that a flag the wrong way round shows."""
    if (outcome := design.outcome) is None:
        return []
    rows, levels = len(outcome.values), outcome.levels
    if isinstance(levels, Grades):
        each = zip(levels.names, levels.counts, strict=True)
        counts = [f"{name} ({count:,.0f})" for name, count in each]
        shown = counts if len(counts) <= SHOWN_GRADES else [*counts[:3], "...", *counts[-3:]]
        return [f"Grades, lowest first, with their rows: {', '.join(shown)}"]
    below, above = (int(np.sum(outcome.censored == side)) for side in (LEFT, RIGHT))
    if isinstance(levels, EventTimes):
        return [f"Events: {rows - above:,} in {rows:,} rows; {above:,} censored"]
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


def convergence_notes(record: Record, verdict: Verdict) -> list[str]:
    if record.settings.chosen_method.finds_mode:
        return ["An approximation, at the mode of the scales."]
    diagnostics, chains = verdict.diagnostics, pluralise(record.settings.chains, "chain")
    return [
        f"{'Converged' if diagnostics.converged else 'NOT CONVERGED'}: {chains} of "
        f"{pluralise(record.run.common_draws, 'draw')}, "
        f"{pluralise(diagnostics.divergences, 'divergence')}.",
        *(_mixing(each) for each in verdict.judged if np.isfinite(each.mixing.ess).all()),
        *_agreement(verdict.agreement),
    ]


def _agreement(agreement: Agreement | None) -> list[str]:
    if agreement is None or not agreement.findings:
        return []
    error = r_hat_text(agreement.errors.max())
    return [f"  Inclusion probabilities: standard errors at most {error} ({MAX_ERROR} allowed)."]


def _mixing(judged: Judged) -> str:
    return (
        f"  {judged.title}: at least {ess_text(judged.mixing.ess.min())} effective draws "
        f"({judged.limits.ess} needed), and R-hat at most {r_hat_text(judged.mixing.r_hat.max())} "
        f"({judged.limits.r_hat} allowed)."
    )


def _aligned(table: pd.DataFrame) -> str:
    columns = []
    for title, cells in table.items():
        justify = str.ljust if title in ("term", "shape", "see below") else str.rjust
        width = max(map(len, [str(title), *cells]))
        columns.append([justify(cell, width) for cell in [str(title), *cells]])
    return "\n".join(("  " + "   ".join(line)).rstrip() for line in zip(*columns, strict=True))


def _wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
