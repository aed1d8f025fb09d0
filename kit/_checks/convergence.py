"""Whether the chains agree and are long enough."""

from typing import NamedTuple

import numpy as np

from kit._checks.caveat import Caveat, Kind
from kit._checks.inclusion import Agreement, runaway_caveats
from kit._checks.mixing import Mixing
from kit._checks.subjects import concerns
from kit._model.parameters import declared
from kit._model.trace import Trace
from kit._posterior.false_discovery import FDR
from kit._posterior.findings import Findings
from kit._posterior.pooling import Groups, GroupTerm
from kit._posterior.posterior import MAX_LFSR, TERM_COUNT, Posterior
from kit._posterior.stream import Stream


class Limits(NamedTuple):
    r_hat: float
    ess: int


FROZEN_DRAWS = 50  # a chain; a shorter one may leave a scale alone by chance
FINDING_LIMITS, SCALE_LIMITS = Limits(r_hat=1.01, ess=400), Limits(r_hat=1.05, ess=100)


class Judged(NamedTuple):
    """Quantities that share their limits: the findings, or the scales by name."""

    title: str
    subjects: list[GroupTerm] | list[str]
    mixing: Mixing
    limits: Limits
    chains: int

    def caveats(self) -> list[Caveat]:
        (ess, r_hat), found = self.mixing, []
        if (bad := ~(r_hat <= self.limits.r_hat)).any():
            facts = {"r_hat": r_hat.max(), "limit": self.limits.r_hat, "chains": self.chains}
            found.append(self._about(bad, Kind.HIGH_R_HAT, facts))
        if (bad := ~(ess >= self.limits.ess)).any():
            facts = {"ess": ess.min(), "limit": self.limits.ess}
            found.append(self._about(bad, Kind.LOW_ESS, facts))
        return found

    def _about(self, bad: np.ndarray, kind: Kind, facts: dict) -> Caveat:
        subjects = [self.subjects[at] for at in np.flatnonzero(bad)]
        findings = tuple(each for each in subjects if isinstance(each, GroupTerm))
        scales = [each for each in subjects if isinstance(each, str)]
        return Caveat(kind=kind, findings=findings, facts=facts | {"scales": scales})


def has_mixed(posterior: Posterior) -> bool:
    """Whether to stop drawing. The scales come first, since they cost no pass over the draws."""
    if runaway_caveats(posterior.stream, []):  # more draws would be slow, and would not mend it
        return True
    if judge_scales(posterior).caveats():
        return False
    if not posterior.leads_with_findings:
        return not judge_groups_cheaply(posterior).caveats()
    if posterior.effects.inclusion is not None and Agreement.of(posterior.findings()).caveats():
        return False
    return not any(each.caveats() for each in judge_findings(posterior.findings(), FDR))


def frozen_caveats(stream: Stream) -> list[Caveat]:
    """If no run of compiled moves is accepted, NUTS still moves the head, and the global scales
    can seem to have mixed. Every sweep then changes the same few local scales."""

    def is_frozen(trace: Trace) -> bool:
        moved = len(np.unique(trace.changed))
        return moved < len(trace.before) and moved <= trace.change_counts.max()

    is_judged = stream.model.prior.has_locals and stream.traces[0].size >= FROZEN_DRAWS
    return [Caveat(kind=Kind.FROZEN_SCALES)] * (is_judged and any(map(is_frozen, stream.traces)))


def judge_scales(posterior: Posterior) -> Judged:
    stream, scales = posterior.stream, posterior.scales
    names = [
        each.public_name for each in map(declared, stream.model.prior.sampled) if each.is_judged
    ]
    if stream.traces[0].parameter is not None and (own := stream.distribution()) is not None:
        names += own.own_draws()
    if TERM_COUNT in scales and np.ptp(scales[TERM_COUNT]):
        names.append(TERM_COUNT)
    mixing = Mixing.of(
        np.reshape([scales[name] for name in names], (-1, *stream.scales().sigma.shape))
    )
    return Judged("Scales", names, mixing, SCALE_LIMITS, len(stream.traces))


def judge_groups_cheaply(posterior: Posterior) -> Judged:
    """Only the groups of one term, if they fail: the others need a further pass over the draws."""
    singles = [each for each in posterior.pooled() if each.is_single]
    if singles:
        judged = judge_groups(posterior, Groups(singles, posterior.mixture(singles)))
        if judged.caveats():
            return judged
    return judge_groups(posterior)


def judge_groups(posterior: Posterior, groups: Groups | None = None) -> Judged:
    """Those that any one chain would select."""
    pooled, mixture = groups or posterior.groups()
    judged = np.flatnonzero(mixture.false_sign_rates()[1].min(1) <= MAX_LFSR)
    mixing, chains = Mixing.of(mixture.take(judged).draws()), len(posterior.stream.traces)
    return Judged("Findings", [pooled[at] for at in judged], mixing, FINDING_LIMITS, chains)


def judge_findings(found: Findings, fdr: float) -> tuple[Judged, Judged]:
    """Those that any one chain is sure of, and the others that are selected. Those switch off now
    and then, so they mix more slowly, and have the limits of the scales."""
    is_sure = found.chain_p_false.min(1, initial=1) <= 2 * MAX_LFSR
    index = np.flatnonzero(is_sure | found.is_selected(fdr))
    return _judged(found, index, is_sure[index])


def judge_further_findings(found: Findings, fdr: float, groups: Judged) -> list[Caveat]:
    """For a fit that stopped on its groups. What else is selected does not count against that."""
    judged = [each for each in groups.subjects if isinstance(each, GroupTerm)]
    is_new = [not any(concerns(each, finding) for each in judged) for finding in found.listed]
    index = np.flatnonzero(found.is_selected(fdr) & np.array(is_new, bool))
    caveats = _judged(found, index, np.full(len(index), False))[1].caveats()
    rough = tuple(dict.fromkeys(finding for each in caveats for finding in each.findings))
    return [Caveat(kind=Kind.ROUGH_FINDING, findings=rough)] * bool(rough)


def _judged(found: Findings, index: np.ndarray, is_sure: np.ndarray) -> tuple[Judged, Judged]:
    ess, r_hat = Mixing.of(found.sizes(index).draws())

    def some(title: str, part: np.ndarray, limits: Limits) -> Judged:
        subjects: list[GroupTerm] = [found.listed[at] for at in index[part]]
        return Judged(
            title, subjects, Mixing(ess[part], r_hat[part]), limits, len(found.stream.traces)
        )

    return some("Findings", is_sure, FINDING_LIMITS), some(
        "Fainter findings", ~is_sure, SCALE_LIMITS
    )
