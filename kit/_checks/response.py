"""Whether y is distributed as its family says: piles at an end, too much noise, or none."""

import numpy as np
from jaxtyping import Float

from kit._checks.caveat import Caveat, Kind
from kit._data.censoring import LEFT, RIGHT
from kit._data.design import Design
from kit._model.families.base import Family, Outcome
from kit._model.families.discrete import Discrete
from kit._model.parameters import NOISE_FLOOR
from kit._posterior.pooling import GroupTerm
from kit._posterior.posterior import Posterior
from kit._search.initial_fit import InitialFit

PILE_ROWS, PILE_SHARE, LARGE_PILE_SHARE = 5, 0.05, 0.2
PILE_RATIO = 0.75  # to the next value's rows; the tail of a rounded y falls off much faster
EXCESS_Z, EXCESS_RATIO = 4.0, 1.25  # of the rows at one count, or of a variance, over the family's
NEAR_FLOOR, COLLAPSED_SHARE = 2 * NOISE_FLOOR, 0.1  # σ, and the share of its draws
UNDERDISPERSED = 0.25  # of the variance that the family gives
SEPARATED = 0.998  # the area under the ROC curve; a refit's faint prior keeps it below 1
ROWS_PER_FINDING = 15  # of the rarer outcome; with fewer, real effects can separate the classes


def pile_caveats(
    design: Design,
    distributions: list[Family],
    latents: Float[np.ndarray, "draws n"],
    pairs: list[GroupTerm],
) -> list[Caveat]:
    """Given draws of the family, if y is not Gaussian, and of the terms' sum."""
    outcome, y = design.outcome, design.response
    if outcome is not None and (outcome.is_zero_or_one or outcome.levels is not None):
        return []
    y = tidy(y) if outcome is None else tidy(y) / outcome.trials
    sides = np.broadcast_to(0 if outcome is None else outcome.censored, y.shape)
    values, counts = np.unique(y, return_counts=True)
    caveats = []
    for end, at, beside, side in (("minimum", 0, 1, LEFT), ("maximum", -1, -2, RIGHT)):
        share = counts[at] / len(y)
        if counts[at] < PILE_ROWS or share < PILE_SHARE or side in sides[y == values[at]]:
            continue
        if outcome is not None and isinstance(distributions[0], Discrete):
            is_pile = _is_excess(outcome, distributions, latents, values[at], counts[at])
        else:
            is_pile = share >= LARGE_PILE_SHARE or counts[at] >= PILE_RATIO * counts[beside]
        if is_pile:
            facts = {"end": end, "value": values[at], "share": share}
            facts |= {"family": design.family, "values": len(values)}
            caveats.append(Caveat(kind=Kind.PILE, findings=tuple(pairs), facts=facts))
    return sorted(caveats, key=lambda each: -each.facts["share"])[: len(values) - 1]


def tidy(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Without the rounding errors of standardising and its reverse."""
    return values.round(12 - int(np.ceil(np.log10(np.abs(values).max())))) + 0.0


def _is_excess(
    outcome: Outcome, distributions: list[Family], latents: np.ndarray, rate: float, observed: int
) -> bool:
    count = rate * outcome.trials
    is_possible = np.isclose(count, count.round())
    chances = is_possible * np.exp(
        [
            distribution.log_density(count.round(), outcome.shift + latent)
            for distribution, latent in zip(distributions, latents, strict=True)
        ]
    )
    expected, variance = chances.sum(1).mean(), (chances * (1 - chances)).sum(1).mean()
    return observed > max(EXCESS_RATIO * expected, expected + EXCESS_Z * variance**0.5)


def floor_caveats(posterior: Posterior, design: Design, has_copies: bool) -> list[Caveat]:
    stream = posterior.stream
    if "sigma" not in stream.model.prior.sampled:
        return []
    if np.mean(stream.scales().sigma < NEAR_FLOOR) < COLLAPSED_SHARE:
        return []
    has_small_units = design.problem.observed.response.std() < 20 * NEAR_FLOOR
    facts = {"has_copies": has_copies, "has_small_units": has_small_units}
    return [Caveat(kind=Kind.SIGMA_AT_FLOOR, facts=facts)]


def noise_caveats(
    posterior: Posterior,
    design: Design,
    initial_fit: InitialFit,
    refitted: Float[np.ndarray, " n"] | None,
    selected: list[GroupTerm],
) -> list[Caveat]:
    """For a family. `refitted` is the sum of the terms in a refit of the findings."""
    outcome, findings = design.outcome, tuple(selected)
    assert outcome is not None
    if outcome.family.has_sigma:
        nu = np.median(posterior.scales.get("nu", np.inf))
        return [Caveat(kind=Kind.HEAVY_TAILS)] * bool(nu < 1)
    y, information = outcome.values, initial_fit.observed.precision
    no_noise = [Caveat(kind=Kind.NO_NOISE, findings=findings)] * bool(findings)
    if outcome.levels is not None:
        is_ordered = refitted is not None and _is_in_order(outcome, refitted, len(findings))
        return no_noise * is_ordered
    if outcome.is_zero_or_one:  # its variance follows from its mean, whatever the family
        if refitted is None or min(y.sum(), (1 - y).sum()) < ROWS_PER_FINDING * (len(findings) + 1):
            return []
        in_order = np.searchsorted(np.sort(refitted[y == 0]), refitted[y == 1]) / (y == 0).sum()
        return no_noise * bool(in_order.mean() > SEPARATED)
    # A squared residual varies more where the count is small.
    error = np.sqrt(np.mean(2 + np.minimum(1 / information, 25)) / len(y))
    if initial_fit.pearson < min(UNDERDISPERSED, 1 - EXCESS_Z * error):
        return no_noise * (not design.problem.rows.random)  # those fit some of the noise
    if (
        not outcome.family.advice.for_overdispersion
        or initial_fit.pearson < EXCESS_RATIO + EXCESS_Z * error
    ):
        return []
    facts = {"ratio": initial_fit.pearson, "family": outcome.family}
    facts["has_offset"] = design.offset is not None
    return [Caveat(kind=Kind.OVERDISPERSION, findings=findings, facts=facts)]


def _is_in_order(outcome: Outcome, refitted: Float[np.ndarray, " n"], findings: int) -> bool:
    """Whether the findings rank the grades, or the times of the events, almost without error."""
    from scipy.stats import kendalltau

    is_seen = np.broadcast_to(outcome.censored == 0, refitted.shape)
    y, counts = outcome.values[is_seen], np.unique(outcome.values[is_seen], return_counts=True)[1]
    if len(y) - counts.max() < ROWS_PER_FINDING * (findings + 1):
        return False

    def pairs_apart(values: np.ndarray) -> float:
        return len(values) ** 2 - np.sum(np.unique(values, return_counts=True)[1] ** 2.0)

    tau = kendalltau(y, refitted[is_seen]).statistic
    somers = abs(tau) * np.sqrt(pairs_apart(refitted[is_seen]) / pairs_apart(y))
    # The more levels y has, the more of its pairs are close enough for a faint term to swap.
    return bool((1 - somers) / 2 < (1 - SEPARATED) * min(len(counts) - 1, 10))


def with_pile_as_cause(caveats: list[Caveat]) -> list[Caveat]:
    """A pile names every pair already, and the advice to transform y would be wrong."""
    if all(each.kind is not Kind.PILE for each in caveats):
        return caveats
    return [each for each in caveats if each.kind not in (Kind.RIVAL_SCALE, Kind.FEW_ROWS)]
