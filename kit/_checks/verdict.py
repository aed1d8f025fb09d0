"""Whether to trust a fit: what each check needs is read from it, and their caveats gathered."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kit._checks.audit import Audit
from kit._checks.caveat import Caveat, Topic
from kit._checks.convergence import (
    MIN_DRAWS,
    Judged,
    chain_caveats,
    crowding,
    draw_more,
    has_run_away,
    judgements,
    split_caveats,
    too_short,
)
from kit._checks.data import CODE, COPIES, coded_rows, label_rows
from kit._checks.dependence import dependence_caveats, slope_caveats
from kit._checks.evidence import Evidence
from kit._checks.hidden_scale import hidden_scale, scale_caveats
from kit._checks.method import method_caveats, no_mode, run_caveats
from kit._checks.one_sided import one_sided_caveats
from kit._checks.pairs import pair_caveats
from kit._checks.refit import RefitTarget
from kit._checks.response import (
    floor_caveats,
    noise_caveats,
    outlier_caveats,
    pile_caveats,
    proportionality_caveats,
)
from kit._checks.strata import strata_caveats
from kit._checks.subject import Subject
from kit._data.data import Data
from kit._errors import Option, by_door
from kit._fitting.record import Record
from kit._model.priors import Horseshoe, SpikeAndSlab
from kit._naming import TermNames
from kit._posterior.blocks import BlockTest
from kit._posterior.false_discovery import FDR
from kit._posterior.findings import Findings
from kit._posterior.pooling import GroupTerm, singletons
from kit._posterior.posterior import MIN_CORRELATION, Posterior
from kit._posterior.stream import CHECKED_DRAWS
from kit._solvers.whitening import Whitening
from kit._util.threads import one_blas_thread

CURVED_SHARE = 0.1  # of a block's variance
RUNAWAY = "runaway"


@dataclass(frozen=True)
class Diagnostics:
    """Whether to trust a fit.

    Attributes:
        converged: The chains agree, have enough effective draws, and have not run away.
        problems: What failed, and any other caveat, each as sentences with a remedy. Those that
            share their remedy are one.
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
    caveats: list[Caveat]  # those that share their advice are neighbours
    notes: list[str]  # a line for each judgement of convergence

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        record: Record,
        of_data: list[Caveat],
        fdr: float = FDR,
        min_correlation: float = MIN_CORRELATION,
    ) -> "Verdict":
        """`of_data` are the caveats that were known before sampling."""
        method, found = record.options.chosen_method, posterior.findings(min_correlation)
        namer = TermNames(record.data.encoding, record.data.problem)
        subjects = _subjects(record.data, found, fdr)
        diverging, judged = posterior.stream.diverging, []
        caveats = [*method_caveats(posterior, record, subjects), *run_caveats(record)]
        if method.finds_mode:
            caveats += [no_mode(record)] if diverging.any() else []
        elif diverging.shape[1] < MIN_DRAWS:
            caveats.append(too_short("Convergence cannot be judged from so few draws."))
        else:
            *others, sure, faint = judgements(posterior, fdr, min_correlation)
            judged = [sure, faint, *others]
            caveats += [caveat for each in judged for caveat in each.caveats(namer)]
            if not all(each.is_met for each in judged):
                caveats += split_caveats(found, fdr, namer)
            caveats += chain_caveats(posterior.stream)
        caveats += _of_assumptions(posterior, record, found, subjects, of_data, fdr)
        if runaway := next((each for each in caveats if each.label == RUNAWAY), None):
            caveats = [
                replace(each, advice=runaway.advice) if each.advice == draw_more() else each
                for each in caveats
            ]
        groups = by_advice(sorted(caveats, key=lambda each: each.topic))
        caveats = [each for group in groups for each in group]
        mixing = [(each.ess, each.r_hat) for each in judged if isinstance(each, Judged)]
        ess, r_hat = np.hstack([np.empty((2, 0)), *mixing])
        diagnostics = Diagnostics(
            converged=not runaway and all(each.topic is not Topic.CONVERGENCE for each in caveats),
            problems=[in_words(group) for group in groups],
            min_ess=float(ess.min()) if ess.size else np.nan,
            max_r_hat=float(r_hat.max()) if ess.size else np.nan,
            divergences=0 if method.finds_mode else int(diverging.sum()),
            exact=method.is_exact,
            sampling_seconds=record.run.seconds,
        )
        return cls(diagnostics, caveats, [note for each in judged for note in each.notes()])


def by_advice(caveats: Iterable[Caveat]) -> list[list[Caveat]]:
    """Those that share their advice, at the place of the first."""
    groups: dict[str, list[Caveat]] = {}
    for each in caveats:
        groups.setdefault(each.advice, []).append(each)
    return list(groups.values())


def in_words(group: list[Caveat]) -> str:
    """The causes, and then the advice that they share."""
    return " ".join([*(each.cause for each in group), group[0].advice])


def model_caveats(
    audit: Audit, has_noise: bool = True, has_sound_data: bool = True
) -> list[Caveat]:
    """Every check of a model's assumptions. Without noise there are no residuals to check. A fault
    of the data can hide an effect from a refit, and alike rows would then seem to share it."""
    piles = pile_caveats(audit)
    hidden = hidden_scale(audit, has_pile=bool(piles))
    scale = list(scale_caveats(audit, hidden, piles))
    explained, settled, left = _withheld(scale), set(), audit
    if hidden is not None and explained:
        # What the curve explains is no noise, and its pairs have passed a robust test inside it.
        left = replace(audit, latents=hidden.latent[None], distributions=[])
        settled = {each.finding for each in audit.subjects if each.is_pair}
    caveats = []
    if has_noise:
        caveats = [
            *slope_caveats(left),
            *dependence_caveats(left, has_sound_data and not explained),
        ]
    caveats += [*scale, *noise_caveats(audit), *proportionality_caveats(audit)]
    caveats += [*strata_caveats(audit), *pair_caveats(audit, explained)]
    return [*caveats, *(outlier_caveats(audit, settled | _withheld(caveats)) if has_noise else [])]


def _withheld(caveats: list[Caveat]) -> set[GroupTerm]:
    return {finding for each in caveats if each.withholds for finding in each.findings}


def _of_assumptions(
    posterior: Posterior,
    record: Record,
    found: Findings,
    subjects: list[Subject],
    of_data: list[Caveat],
    fdr: float,
) -> list[Caveat]:
    stream, collapsed = posterior.stream, []
    if "sigma" in stream.model.prior.sampled:
        has_copies = any(each.label == COPIES for each in of_data)
        collapsed = floor_caveats(record.data, stream.scales().sigma, has_copies)
    try:
        with one_blas_thread():  # so that the numbers do not depend on the machine's cores
            audit = replace(_audit(posterior, record, subjects, found), fdr=fdr)
            return [
                *(with_findings(each, audit) for each in of_data),
                *collapsed,
                *_runaway_caveats(posterior, audit),
                *model_caveats(audit, not collapsed, has_sound_data=not of_data),
                *one_sided_caveats(audit),
            ]
    except (np.linalg.LinAlgError, MemoryError) as error:  # which must not cost the user the fit
        plots = by_door(
            python="kit.plots.predictions and kit.plots.pair", command="the report's plots"
        )
        cause = f"The checks of the model's assumptions could not be made ({type(error).__name__})."
        advice = f"Look at {plots} before you report a finding."
        selected = tuple(each.finding for each in subjects)
        return [*of_data, *collapsed, Caveat(Topic.MODEL, cause, advice, "not checked", selected)]


def with_findings(caveat: Caveat, audit: Audit) -> Caveat:
    """A fault of the data is a note on its columns' findings, unless some fall by it."""
    data, columns = audit.data, {*caveat.columns}
    fallen: tuple[GroupTerm, ...] = ()
    own = tuple(each for each in audit.findings if columns & {*each.features})
    if caveat.label == CODE:
        fallen = audit.fallen(
            partial(Evidence.without, is_dropped=coded_rows(data, caveat.columns))
        )
        fallen = tuple(each for each in fallen if each in own or not columns)
    elif caveat.label == COPIES:
        level = np.unique(label_rows(data.problem.rows), return_inverse=True)[1]
        fallen = audit.fallen(partial(Evidence.with_clusters, level=level))
    return replace(caveat, findings=own).withholding(fallen, audit.namer)


def _runaway_caveats(posterior: Posterior, audit: Audit) -> Iterator[Caveat]:
    if not (size := crowding(posterior)):
        return
    fallen, is_runaway = audit.fallen(Evidence.with_overfitting), has_run_away(posterior)
    if fallen or is_runaway:
        background = f"{Option('prior', SpikeAndSlab(background=True))}, or with "
        yield Caveat(
            Topic.MODEL,
            f"The model holds {size}. So many can fit the noise, and false findings then look "
            "certain.",
            "Heed any other caveat first. If the effects are many and small, fit again with "
            f"{background * posterior.stream.has_point_mass}{Option('prior', Horseshoe())}.",
            RUNAWAY if is_runaway else "crowded",
        ).withholding(fallen, audit.namer)


def _subjects(data: Data, found: Findings, fdr: float) -> list[Subject]:
    """The surest first."""
    order = np.argsort(found.p_false, kind="stable")
    index = order[found.is_selected(fdr)[order]]
    blocks = index[~found.is_number[index]]
    tests = dict(zip(blocks, found.tests(blocks), strict=True))
    return [
        _block(data, found.listed[at], tests[at])
        if at in tests
        else Subject.of_number(data.problem, found.listed[at])
        for at in index
    ]


def _block(data: Data, finding: GroupTerm, test: BlockTest) -> Subject:
    """Its largest straight term stands for it."""
    rows, variables, terms = data.problem.rows, data.encoding.variables, test.terms
    is_own = variables.is_straight(terms) & (terms.is_main != bool(finding.second))
    (lead,) = singletons(terms.take([np.where(is_own, np.abs(test.mean), -1).argmax()]))
    shape, curved = rows.combine(terms, test.mean), []
    for at in (at for at in lead.features if variables.has_curves[at]):
        is_curve = np.isin(terms.factors, variables.whole([at])[1:]).any(1)
        if rows.combine(terms, test.mean * is_curve).var() > CURVED_SHARE * shape.var():
            curved.append(at)
    return Subject(finding, lead, terms, shape, tuple(curved))


def _audit(posterior: Posterior, record: Record, subjects: list[Subject], found: Findings) -> Audit:
    stream, rows, outcome = posterior.stream, record.data.problem.rows, record.data.outcome
    some, every = stream.distribution(CHECKED_DRAWS), stream.distribution()
    typical, powers = every and every.typical(), stream.problem.powers
    selected = {each.finding for each in subjects}
    audit = Audit(
        data=record.data,
        subjects=subjects,
        target=RefitTarget(stream.problem.observed, outcome, typical, powers=powers),
        latents=stream.at_training_rows.draws,
        distributions=list(map(some.of_draws, np.ndindex(some.sigma.shape))) if some else [],
        initial_fit=record.setup.initial_fit,
        next_best=[each for each in found.listed if each not in selected],
    )
    if not rows.random:
        return audit
    scales, observed = stream.scales(), stream.gaussian.problem.observed
    ratios = np.median(scales.random_sds / scales.sigma, axis=(1, 2))
    whitening = Whitening.of(rows, observed.precision, ratios)
    whitened = RefitTarget(observed, outcome, whitening=whitening, powers=powers)
    effects = stream.plain.fitted(rows.with_only(rows.random), 1)[-1]
    return replace(audit, random_effects=effects, whitened=whitened)
