"""Whether to trust a fit: every check's caveats, gathered."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kit._checks.caveat import NOT_CONVERGED, Caveat, Kind, in_order
from kit._checks.convergence import (
    Judged,
    frozen_caveats,
    judge_findings,
    judge_further_findings,
    judge_groups,
    judge_scales,
)
from kit._checks.data import with_findings
from kit._checks.inclusion import Agreement, runaway_caveats
from kit._checks.linkage import linkage_caveats
from kit._checks.misspecification import model_caveats
from kit._checks.mixing import MIN_DRAWS
from kit._checks.response import floor_caveats
from kit._checks.subjects import Subjects
from kit._checks.wording import word
from kit._fitting.record import Record
from kit._naming import TermNames
from kit._posterior.false_discovery import FDR
from kit._posterior.pooling import singletons
from kit._posterior.posterior import MIN_CORRELATION, Posterior
from kit._search.active_set import left_out_variance
from kit._util.threads import one_blas_thread

MAX_DIVERGENT_SHARE = 0.01


@dataclass(frozen=True)
class Diagnostics:
    """Whether to trust a fit.

    Attributes:
        converged: The chains agree, and have enough effective draws.
        problems: What failed, and any other caveat, each as sentences with a remedy.
        min_ess: The smallest bulk effective sample size of the findings, σ, τ₁, τ₂, the
            random effects' sds, and the family's own parameters.
        max_r_hat: Their largest rank-normalised R-hat.
        divergences: How many kept transitions diverged.
        exact: The method targets the model's posterior, with no approximation.
        sampling_seconds: The wall time of the kept draws.
    """

    converged: bool
    problems: list[str]
    min_ess: float
    max_r_hat: float
    divergences: int
    exact: bool
    sampling_seconds: float


class Verdict(NamedTuple):
    diagnostics: Diagnostics
    caveats: list[Caveat]  # one for each of `diagnostics.problems`
    judged: list[Judged]
    agreement: Agreement | None  # under spike and slab


def diagnose(
    posterior: Posterior,
    record: Record,
    namer: TermNames,
    of_data: list[Caveat],
    fdr: float = FDR,
    min_correlation: float = MIN_CORRELATION,
) -> Verdict:
    """`of_data` are the caveats that were known before sampling."""
    method = record.settings.chosen_method
    findings = posterior.findings(min_correlation)
    subjects = Subjects.of(posterior, findings, fdr)
    selected = subjects.selected
    diverging = np.array([trace.diverging for trace in posterior.stream.traces])
    judged: list[Judged] = []
    agreement = None
    caveats = [] if method.finds_mode else _of_time(record)
    if method.finds_mode:
        caveats += [Caveat(kind=Kind.NO_MODE, facts={"is_cut": not record.finished})] * bool(
            diverging.any()
        )
    elif diverging.shape[1] < MIN_DRAWS:
        caveats.append(Caveat(kind=Kind.TOO_SHORT_TO_JUDGE))
    else:
        if posterior.leads_with_findings:
            judged += judge_findings(findings, fdr)
        else:
            judged.append(groups := judge_groups(posterior))
            if not groups.caveats():  # or the advice is given already
                caveats += judge_further_findings(findings, fdr, groups)
        judged = [each for each in (*judged, judge_scales(posterior)) if each.subjects]
        caveats += [caveat for each in judged for caveat in each.caveats()]
        if record.setup.inclusion is not None:
            agreement = Agreement.of(findings)
            caveats += agreement.caveats()
        caveats += frozen_caveats(posterior.stream)
        if diverging.mean() >= MAX_DIVERGENT_SHARE:
            caveats.append(Caveat(kind=Kind.DIVERGENCES, facts={"share": diverging.mean()}))
    has_copies = any(each.kind is Kind.IDENTICAL_ROWS for each in of_data)
    known = [with_findings(each, selected) for each in of_data]
    known += floor_caveats(posterior, record.design, has_copies)
    try:
        with one_blas_thread():  # so that the numbers do not depend on the machine's cores
            caveats += model_caveats(posterior, record, subjects, known)
    except (np.linalg.LinAlgError, MemoryError) as error:  # which must not cost the user the fit
        facts = {"error": type(error).__name__}
        caveats.append(Caveat(kind=Kind.CHECKS_FAILED, findings=tuple(selected), facts=facts))
    caveats += runaway_caveats(posterior.stream, selected)
    caveats += linkage_caveats(record.design.encoding, selected)
    caveats = in_order(caveats + known + _of_method(posterior, record))
    ess, r_hat = np.hstack([each.mixing for each in judged]) if judged else np.full((2, 1), np.nan)
    diagnostics = Diagnostics(
        converged=not any(each.kind in NOT_CONVERGED for each in caveats),
        problems=[word(each, namer).text for each in caveats],
        min_ess=float(ess.min()),
        max_r_hat=float(r_hat.max()),
        divergences=0 if method.finds_mode else int(diverging.sum()),
        exact=method.is_exact,
        sampling_seconds=record.run.seconds,
    )
    return Verdict(diagnostics, caveats, judged, agreement)


def _of_time(record: Record) -> list[Caveat]:
    caveats = [Caveat(kind=Kind.UNFINISHED)] * (not record.finished)
    if (sweeps := record.setup.warmup) < (usual := record.settings.warmup_sweeps):
        caveats.append(Caveat(kind=Kind.SHORT_WARMUP, facts={"sweeps": sweeps, "usual": usual}))
    return caveats


def _of_method(posterior: Posterior, record: Record) -> list[Caveat]:
    method, outcome = record.settings.chosen_method, record.design.outcome
    selection, split = record.setup.selection, (stream := posterior.stream).model.split
    caveats = [Caveat(kind=Kind.MAP_APPROXIMATION)] * method.finds_mode
    if outcome is not None and not method.is_exact:
        facts = {"held": "sigma" if outcome.has_hidden_values else outcome.parameter_name}
        caveats.append(Caveat(kind=Kind.GAUSSIAN_APPROXIMATION, facts=facts))
    if split is not None:
        left_out = left_out_variance(stream.model.scorer, stream.traces, split.active)
        caveats.append(Caveat(kind=Kind.ACTIVE_APPROXIMATION, facts={"left_out": left_out}))
        terms = posterior.selected_terms()
        if weak := singletons(terms.take(split.active.locate(terms) < 0)):
            caveats.append(Caveat(kind=Kind.WEAK_TERMS_SELECTED, findings=tuple(weak)))
    if selection is not None and selection.searched < 1:
        search = {"share": selection.searched, "reach": selection.reach}
        caveats.append(Caveat(kind=Kind.PARTIAL_SEARCH, facts=search))
    if record.design.problem.structure.has_triples:
        caveats.append(Caveat(kind=Kind.UNSEARCHED_TRIPLES))
    return caveats
