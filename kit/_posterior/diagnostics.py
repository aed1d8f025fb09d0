"""Whether the chains can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from jaxtyping import Float

from kit._data.names import counted, listing
from kit._model.hierarchy import Globals
from kit._posterior.assumptions import doubts
from kit._posterior.pooling import Pooled
from kit._posterior.posterior import MAX_LFSR, Posterior
from kit._posterior.record import Record

FINDING_R_HAT, FINDING_ESS = 1.01, 400
SCALE_R_HAT, SCALE_ESS = 1.05, 100
MAX_DIVERGENT_SHARE = 0.01
OVERDISPERSED = 1.25  # the ratio of variances that is worth a warning, beyond chance
MIN_DRAWS = 8  # a chain; fewer have no R-hat
_MORE_DRAWS = "Draw more with fit.extend(draws), or fit again with a longer warmup=."
_APPROXIMATIONS = {
    "active": 'method="active" is approximate: it takes weak terms to correlate only by chance. '
    'Where the shape allows, method="auto" is exact.',
    "map": 'method="map" uses one value of the scales, so its intervals are too narrow. '
    'Report results from method="auto".',
}


@dataclass(frozen=True)
class Diagnostics:
    """Whether to trust a fit.

    Attributes:
        converged: The chains agree, and have enough effective draws.
        problems: What failed, and any other caveat, each as sentences with a remedy.
        min_ess: The smallest bulk effective sample size of the findings, σ, τ₁, τ₂, and the
            family's ν or dispersion.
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


class Mixing(NamedTuple):
    ess: Float[np.ndarray, " t"]
    r_hat: Float[np.ndarray, " t"]

    @classmethod
    def of(cls, draws: Float[np.ndarray, "t chain draw"]) -> "Mixing":
        """NaN for a constant, or for too few draws. A lone chain is compared with itself."""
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

    def problems(self, names: list[str], max_r_hat: float, min_ess: float) -> list[str]:
        found, labels = [], np.array(names, object)
        if (bad := ~(self.r_hat <= max_r_hat)).any():
            found.append(
                f"The chains disagree about {listing(list(labels[bad]))}: R-hat is up to "
                f"{self.r_hat.max():.3f}, above {max_r_hat}. {_MORE_DRAWS}"
            )
        if (bad := ~(self.ess >= min_ess)).any():
            found.append(
                f"There are too few effective draws of {listing(list(labels[bad]))}: as few as "
                f"{self.ess.min():.0f}, below {min_ess}. {_MORE_DRAWS}"
            )
        return found


def has_mixed(posterior: Posterior) -> bool:
    """Whether to stop drawing. The scales come first, since they cost no pass over the draws."""
    return not _of_scales(posterior)[1] and not _of_findings(posterior, str)[1]


def diagnose(posterior: Posterior, name: Callable[[Pooled], str], record: Record) -> Diagnostics:
    method, survey = record.settings.method, record.setup.survey
    diverging = np.array([trace.diverging for trace in posterior.stream.traces])
    failures, ess, r_hat = [], np.full(1, np.nan), np.full(1, np.nan)
    if method == "map":
        if diverging.any():
            failures.append('The optimiser did not settle on a mode. Use method="auto".')
    elif diverging.shape[1] < MIN_DRAWS:
        failures.append(f"Convergence cannot be judged from so few draws. {_MORE_DRAWS}")
    else:
        scales, about_scales = _of_scales(posterior)
        findings, about_findings = _of_findings(posterior, name)
        failures = about_findings + about_scales
        if scales.ess.size + findings.ess.size:
            ess, r_hat = np.hstack([scales, findings])
        if diverging.mean() >= MAX_DIVERGENT_SHARE:
            failures.append(
                f"{diverging.mean():.1%} of transitions diverged, so the draws may be biased. "
                "Fit again with a longer warmup=, or with prior=kit.RegularizedHorseshoe()."
            )
    caveats = [_APPROXIMATIONS[method]] if method in _APPROXIMATIONS else []
    if method == "active" and (outside := _selected_outside_active(posterior)):
        caveats.append(
            f"Its weak terms include {counted(outside, 'selected term')}. Weak terms have rough "
            "intervals, and predictions leave them out. Narrow features= or pairs=."
        )
    caveats += _of_family(posterior, record)
    if record.design.outcome is None and posterior.stream.problem.structure.pair_count:
        caveats += doubts(posterior.stream.problem, posterior.selected()).caveats(name)
    if survey is not None and (searched := survey.searched) < 1:
        caveats.append(
            f"The search for pairs without main effects reached {searched:.1%} of all pairs, those "
            "of the most promising features. For a full search, narrow features= or pairs=."
        )
    return Diagnostics(
        converged=not failures,
        problems=failures + caveats,
        min_ess=float(ess.min()),
        max_r_hat=float(r_hat.max()),
        divergences=0 if method == "map" else int(diverging.sum()),
        exact=method not in _APPROXIMATIONS,
        sampling_seconds=record.run.seconds,
    )


def _of_family(posterior: Posterior, record: Record) -> list[str]:
    outcome, expansion, caveats = record.design.outcome, record.setup.expansion, []
    if outcome is None or expansion is None:
        return []
    if record.settings.method in _APPROXIMATIONS:
        held = (
            f", and holds {name} at its value there" if (name := outcome.kind.nuisance_name) else ""
        )
        caveats.append(
            f"It also takes the likelihood to be Gaussian around a first fit{held}. That is rough "
            'where the rows or the events are few: there, use method="auto".'
        )
    if "nu" in posterior.scales and np.median(posterior.scales["nu"]) < 1:
        caveats.append(
            "nu is below 1, so the noise has heavier tails than a Cauchy's. A very large effect of "
            'a few rows can pass for outliers: compare with family="gaussian", or transform y.'
        )
    is_rigid = outcome.family == "poisson" or outcome.trials.max() > 1
    if is_rigid and expansion.pearson > OVERDISPERSED + 4 * (2 / len(outcome.values)) ** 0.5:
        remedy = 'use family="negative_binomial"'
        if outcome.family == "binomial":
            remedy = 'fit the logits of the proportions with family="gaussian"'
        caveats.append(
            f"Around the terms that stand out, y has at least {expansion.pearson:.1f} times the "
            f'variance that family="{outcome.family}" allows, so noise may pass for effects. '
            f"Unless many small effects are the cause, {remedy}."
            + " Check too that the offset is a logarithm."
            * (record.design.offset is not None)
        )
    return caveats


def _selected_outside_active(posterior: Posterior) -> int:
    sampler: Any = posterior.stream.sampler
    selected = posterior.effects.terms.take(posterior.effects.lfsr <= MAX_LFSR)
    return int((sampler.likelihood.reduced.terms.locate(selected) < 0).sum())


def _of_scales(posterior: Posterior) -> tuple[Mixing, list[str]]:
    free, scales = Globals(*posterior.stream.sampler.prior.free), posterior.scales
    judged = {"sigma": free.sigma, "tau1": free.tau, "tau2": free.rho}
    law = posterior.stream.law()
    if law is not None and law.nuisance_name and posterior.stream.traces[0].nuisance is not None:
        judged[law.nuisance_name] = True
    names = [name for name, is_free in judged.items() if is_free]
    mixing = Mixing.of(np.reshape([scales[name] for name in names], (-1, *scales["tau1"].shape)))
    return mixing, mixing.problems(names, SCALE_R_HAT, SCALE_ESS)


def _of_findings(posterior: Posterior, name: Callable[[Pooled], str]) -> tuple[Mixing, list[str]]:
    pooled, mixture = posterior.findings()
    judged = np.flatnonzero(mixture.false_sign_rates()[1].min(1) <= MAX_LFSR)
    mixing = Mixing.of(mixture.take(judged).draws())
    return mixing, mixing.problems([name(pooled[at]) for at in judged], FINDING_R_HAT, FINDING_ESS)
