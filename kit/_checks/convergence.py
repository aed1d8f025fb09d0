"""Whether the chains agree and are long enough: the rule that stops a run, and judges its fit."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from kit._checks.caveat import Caveat, Topic, named
from kit._errors import Option, by_door
from kit._model.priors import RegularizedHorseshoe, Ridge
from kit._model.scales import declared
from kit._naming import TermNames
from kit._posterior.false_discovery import FDR
from kit._posterior.findings import Findings
from kit._posterior.pooling import GroupTerm, singletons
from kit._posterior.posterior import MIN_CORRELATION, TERM_COUNT, Posterior
from kit._posterior.stream import Stream
from kit._util.names import listing


class Limits(NamedTuple):
    ess: int
    r_hat: float


STRICT, LOOSE = Limits(ess=400, r_hat=1.01), Limits(ess=100, r_hat=1.05)
MIN_DRAWS = 8  # a chain; fewer have no R-hat
SURE = 0.01  # a finding's `p_false` in any one chain, from which its limits are strict
MAX_ERROR = 0.025  # of an inclusion probability: that of 400 effective draws at one half
LIKELY = 0.5  # its inclusion is judged if any one chain includes a finding this often
SPLIT = 0.5  # between two chains' `p_false`
MAX_DIVERGENT_SHARE = 0.01
NEAR_CAP, AT_CAP_SHARE = 0.9, 0.05  # of the most terms allowed, in this share of the draws
# With fewer rows a term, the terms can fit the noise; then σ shrinks and more terms come in.
ROWS_PER_TERM, FEW_TERMS = 8, 16  # a few terms may have half as many rows each, and are quick


class Mixing(NamedTuple):
    """The effective sample size and R-hat of Vehtari et al. (2021)."""

    ess: Float[np.ndarray, " t"]
    r_hat: Float[np.ndarray, " t"]

    @classmethod
    def of(cls, draws: Float[np.ndarray, "t chain draw"]) -> "Mixing":
        """NaN for a constant, or for too few draws. A lone chain is compared with itself."""
        from arviz_stats.base import array_stats

        ess, r_hat = np.full((2, len(draws)), np.nan)
        _, chains, length = draws.shape
        varies = np.ptp(draws, axis=(1, 2)) > 0
        if length >= MIN_DRAWS and varies.any():
            draws = draws[varies]
            halves = draws[..., : length // 2 * 2].reshape(len(draws), 2 * chains, -1)
            with np.errstate(divide="ignore", invalid="ignore"):  # a chain may be stuck
                ess[varies] = array_stats.ess(draws, method="bulk")
                r_hat[varies] = array_stats.rhat(draws if chains > 1 else halves)
        return cls(ess, r_hat)


class Judged:
    """Quantities that share their limits: findings, or scales by name."""

    def __init__(
        self, title: str, subjects: list, draws: Float[np.ndarray, "t chain draw"], limits: Limits
    ) -> None:
        self.title, self.subjects, self.limits = title, subjects, limits
        self.chains, (self.ess, self.r_hat) = draws.shape[1], Mixing.of(draws)
        # A NaN fails both.
        self.disagree, self.are_few = ~(self.r_hat <= limits.r_hat), ~(self.ess >= limits.ess)
        self.is_met = not (self.disagree | self.are_few).any()

    def shortfall(self) -> float:
        """The ESS grows in proportion to the draws, and R-hat's excess over 1 falls likewise."""
        excess = (self.r_hat - 1) / (self.limits.r_hat - 1)
        return float(np.nanmax([1.0, *(self.limits.ess / self.ess), *excess]))

    def notes(self) -> Iterator[str]:
        if self.subjects and np.isfinite(self.ess).all():
            yield (
                f"  {self.title}: at least {self.ess.min() // 1:,.0f} effective draws "
                f"({self.limits.ess} needed), and R-hat at most {_rounded_up(self.r_hat.max())} "
                f"({self.limits.r_hat} allowed)."
            )

    def caveats(self, namer: TermNames) -> Iterator[Caveat]:
        if self.disagree.any():
            who = "The chains" if self.chains > 1 else "The early and late draws of the chain"
            figure = f"R-hat is up to {_rounded_up(self.r_hat.max())}, above {self.limits.r_hat}"
            yield self._caveat(namer, self.disagree, f"{who} disagree about", figure)
        if self.are_few.any():
            figure = f"as few as {self.ess.min() // 1:,.0f}, below {self.limits.ess}"
            yield self._caveat(namer, self.are_few, "There are too few effective draws of", figure)

    def _caveat(
        self, namer: TermNames, fails: Bool[np.ndarray, " t"], fault: str, figure: str
    ) -> Caveat:
        failed = list(compress(self.subjects, fails))
        findings = tuple(each for each in failed if isinstance(each, GroupTerm))
        names = named(namer, findings) or listing(list(map(namer.scale, failed)))
        return too_short(f"{fault} {names}: {figure}.", findings)


class Agreement:
    """On which findings the model includes. The chains need not agree on which stand-in it is."""

    def __init__(self, findings: list, is_included: Bool[np.ndarray, "f chain draw"]) -> None:
        is_judged = is_included.mean(2).max(1) >= LIKELY
        draws = is_included[is_judged].astype(float)
        self.findings, self.rates = list(compress(findings, is_judged)), draws.mean(2)
        # The Monte Carlo standard errors of the probabilities.
        self.errors = np.sqrt(draws.var((1, 2)) / np.nan_to_num(Mixing.of(draws).ess, nan=1.0))
        self.is_met = not (self.errors > MAX_ERROR).any()

    def shortfall(self) -> float:
        return float(self.errors.max() / MAX_ERROR) ** 2

    def notes(self) -> Iterator[str]:
        if self.findings:
            most = f"{_rounded_up(self.errors.max())} ({MAX_ERROR} allowed)"
            yield f"  Inclusion probabilities: standard errors at most {most}."

    def caveats(self, namer: TermNames) -> Iterator[Caveat]:
        if self.is_met:
            return
        order = np.argsort(-self.errors, kind="stable")
        findings = tuple(self.findings[at] for at in order if self.errors[at] > MAX_ERROR)
        least, most = f"{self.rates[order[0]].min():.2f}", f"{self.rates[order[0]].max():.2f}"
        given = f"the chains give probabilities from {least} to {most}"
        yield too_short(
            f"It is not yet settled whether the model includes {named(namer, findings)}. For the "
            f"first, {f'the probability is {most}' if least == most else given}, with a standard "
            f"error of {_rounded_up(self.errors.max())}, above {MAX_ERROR}.",
            findings,
            "unsettled",
        )


def judgements(
    posterior: Posterior, fdr: float = FDR, min_correlation: float = MIN_CORRELATION
) -> Iterator[Judged | Agreement]:
    """Cheapest first, so that a run which fails on its scales makes no pass over its draws."""
    yield _of_scales(posterior)
    found = posterior.findings(min_correlation)
    if found.is_included is not None:
        yield Agreement(found.listed, found.is_included)
    problem, variables = posterior.stream.problem, posterior.stream.variables
    if variables.is_planned.any() or not problem.structure.shrunk_count:  # they are the answer
        own = singletons(problem.unpenalised_terms)[1:]
        yield Judged("Covariates", own, posterior.effects.pooled(own).draws(), STRICT)
    yield from _of_findings(found, fdr)


def has_mixed(posterior: Posterior) -> bool:
    """Whether to stop drawing. More draws of a runaway would be slow, and would not mend it."""
    return has_run_away(posterior) or all(each.is_met for each in judgements(posterior))


def shortfall(posterior: Posterior) -> float:
    """How many times as many draws the run is likely to need, for the progress bar."""
    return next((each.shortfall() for each in judgements(posterior) if not each.is_met), 1.0)


def crowding(posterior: Posterior) -> str:
    """If the model holds so many terms that they can fit the noise: how many, in words. With more
    rows than candidates, as in a full factorial design, it has too few to choose among for that."""
    stream, rows = posterior.stream, posterior.stream.problem.rows.size
    if (counts := stream.term_counts) is None:
        return ""
    count = counts.mean(1).max()  # one chain may run away alone
    words = f"about {count:.0f} terms for {rows:,} rows"
    if np.mean(counts >= NEAR_CAP * stream.max_terms) >= AT_CAP_SHARE:
        return f"{words}, near the limit of {stream.max_terms}"
    most = max(rows / ROWS_PER_TERM, min(FEW_TERMS, 2 * rows / ROWS_PER_TERM))
    return words if count >= most and stream.problem.term_count > rows else ""


def has_run_away(posterior: Posterior) -> bool:
    """A few real effects are enough to crowd a small design, so there only evidence can tell."""
    counts = posterior.stream.term_counts
    return counts is not None and counts.mean(1).max() >= FEW_TERMS and bool(crowding(posterior))


def split_caveats(found: Findings, fdr: float, namer: TermNames) -> Iterator[Caveat]:
    """Selected findings that one chain takes for real and another for false."""
    is_split = found.is_selected(fdr) & (np.ptp(found.chain_p_false, axis=1) > SPLIT)
    if findings := tuple(compress(found.listed, is_split)):
        cause = f"Some chains find {named(namer, findings)}, and others do not."
        yield replace(too_short(cause, findings, "chains disagree"), withholds=True)


def chain_caveats(stream: Stream) -> Iterator[Caveat]:
    """Faults that more draws would not mend, so that a run does not wait for them to pass."""
    if (share := stream.diverging.mean()) >= MAX_DIVERGENT_SHARE:
        remedy = Option("prior", RegularizedHorseshoe())
        cause = f"{share:.1%} of transitions diverged, so the draws may be biased."
        advice = f"Fit again with a longer {Option('warmup')}, or with {remedy}."
        yield Caveat(Topic.CONVERGENCE, cause, advice, remedy=remedy)
    if stream.has_frozen_scales:
        remedy = Option("prior", Ridge())
        yield Caveat(
            Topic.CONVERGENCE,
            "A chain never moved the scales of most features, as can happen when very many of them "
            "matter. More draws will not mend that.",
            f"Fit again with {remedy}, or with fewer features.",
            remedy=remedy,
        )


def too_short(cause: str, findings: tuple[GroupTerm, ...] = (), label: str = "") -> Caveat:
    """For a fault that more draws would mend."""
    return Caveat(Topic.CONVERGENCE, cause, draw_more(), label, findings)


def draw_more() -> str:
    more = by_door(python="fit.extend(draws)", command="a larger --draws and a new --out")
    return f"Draw more with {more}, or fit again with a longer {Option('warmup')}."


def _of_scales(posterior: Posterior) -> Judged:
    stream, scales = posterior.stream, posterior.scales
    sampled = map(declared, stream.model.prior.sampled)
    names = [each.public_name for each in sampled if each.is_judged]
    if stream.traces[0].parameter is not None and (own := stream.distribution()) is not None:
        names += own.own_draws()
    if TERM_COUNT in scales and np.ptp(scales[TERM_COUNT]):
        names.append(TERM_COUNT)
    draws = np.reshape([scales[name] for name in names], (-1, *stream.scales().sigma.shape))
    return Judged("Scales", names, draws, LOOSE)


def _of_findings(found: Findings, fdr: float) -> Iterator[Judged]:
    """Those that any one chain is sure of, and the others that are selected. Those switch off now
    and then, so they mix more slowly."""
    is_sure = found.chain_p_false.min(1, initial=1) <= SURE
    index = np.flatnonzero(is_sure | found.is_selected(fdr))
    draws, is_sure = found.sizes(index).draws(), is_sure[index]
    for title, own, limits in ("Findings", is_sure, STRICT), ("Fainter findings", ~is_sure, LOOSE):
        yield Judged(title, [found.listed[at] for at in index[own]], draws[own], limits)


def _rounded_up(value: float) -> str:
    """As an ESS is rounded down, so that a miss never prints as the limit itself."""
    return f"{np.ceil(1000 * value) / 1000:.3f}"
