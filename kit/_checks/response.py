"""Whether y is distributed as its family says: piles at an end, too much noise or none, and hazards
or odds that are not proportional."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from kit._checks.audit import Audit
from kit._checks.caveat import LESS_CERTAIN, Caveat, Topic, named
from kit._checks.evidence import Evidence, Fallen
from kit._checks.subject import Subject
from kit._data.censoring import LEFT, RIGHT
from kit._data.data import Data
from kit._errors import Option, by_door
from kit._model.families.base import Outcome
from kit._model.families.discrete import Discrete
from kit._model.families.ordered import ByLevel, Ordered
from kit._model.scale_prior import NOISE_FLOOR
from kit._model.terms import Terms
from kit._naming import TermNames
from kit._posterior.pooling import Finding, GroupTerm
from kit._util.arrays import TINY, chunks
from kit._util.moments import tidy

PILE_ROWS, PILE_SHARE, LARGE_PILE_SHARE = 5, 0.05, 0.2
PILE_RATIO = 0.75  # to the next value's rows; the tail of a rounded y falls off much faster
EXCESS_Z, EXCESS_RATIO = 4.0, 1.25  # of the rows at one count, or of a variance, over the family's
NEAR_FLOOR, COLLAPSED_SHARE = 2 * NOISE_FLOOR, 0.1  # σ, and the share of its draws
UNDERDISPERSED = 0.25  # of the variance that the family gives
SEPARATED = 0.998  # the area under the ROC curve; a refit's faint prior keeps it below 1
ROWS_PER_FINDING = 15  # of the rarer outcome; with fewer, real effects can separate the classes
REVERSAL = 2.0  # a trend's z over the effect's, from which the effect has no one sign
FALSE_ALARMS = 0.005  # the chance of any, in a fit whose hazards or odds are proportional


def pile_caveats(audit: Audit) -> list[Caveat]:
    outcome, y = audit.data.outcome, tidy(audit.data.y.values)
    if outcome is not None and (outcome.is_zero_or_one or outcome.levels is not None):
        return []
    y = y if outcome is None else y / outcome.trials
    sides = np.broadcast_to(0 if outcome is None else outcome.censored, y.shape)
    values, counts = np.unique(y, return_counts=True)
    piles = []
    for at, beside, side in ((0, 1, LEFT), (-1, -2, RIGHT)):
        share = counts[at] / len(y)
        if counts[at] < PILE_ROWS or share < PILE_SHARE or side in sides[y == values[at]]:
            continue
        if outcome is not None and issubclass(outcome.family, Discrete):
            is_pile = _is_excess(audit, outcome, values[at], y == values[at])
        else:
            is_pile = share >= LARGE_PILE_SHARE or counts[at] >= PILE_RATIO * counts[beside]
        if is_pile:
            piles.append(at)
    piles = sorted(piles, key=lambda at: -counts[at])[: len(values) - 1]
    return [_pile(audit, values, at, counts[at] / len(y)) for at in piles]


def _is_excess(audit: Audit, outcome: Outcome, rate: float, is_there: np.ndarray) -> bool:
    count, draws = rate * outcome.trials, zip(audit.distributions, audit.latents, strict=True)
    logs = [each.log_density(count.round(), outcome.shift + latent) for each, latent in draws]
    chances = np.isclose(count, count.round()) * np.exp(logs)
    counts = audit.data.problem.counts
    observed, expected = counts @ is_there, (chances @ counts).mean()
    is_simple = audit.data.problem.powers is None  # or who was sampled may depend on y
    variance = (
        (chances * (1 - chances) if is_simple else (is_there - chances) ** 2) @ counts**2
    ).mean()
    return observed > max(EXCESS_RATIO * expected, expected + EXCESS_Z * variance**0.5)


def _pile(audit: Audit, values: np.ndarray, at: int, share: float) -> Caveat:
    """`at` is the first or the last of y's distinct values."""
    family, binomial, remedy = audit.data.family, Option("family", "binomial"), None
    end, limit = ("maximum", "ceiling") if at else ("minimum", "floor")
    advice = f"To check a pair, fit whether y is at its {end}, with {binomial}."
    if len(values) == 2:
        advice, remedy = f"y has only two values, so use {binomial}.", binomial
    elif family.has_sigma:
        advice = (
            f"If y is a grade, use {Option('family', 'ordinal')}. If the pile is a limit of "
            f"measurement, mark its rows in {Option('censored')}. {advice}"
        )
    elif values[at] == 0 and family.name == "poisson":
        advice += f" Try {Option('family', 'negative_binomial')} too."
    cause = (
        f"y has a pile at its {end}: {share:.0%} of the rows are at {values[at]:.10g}, which "
        f"{Option('family', family.name)} does not expect. Such a {limit} flattens effects and "
        "makes false pairs."
    )
    return Caveat(Topic.MODEL, cause, advice, limit, remedy=remedy)


def floor_caveats(data: Data, sigma: np.ndarray, has_copies: bool) -> list[Caveat]:
    """Given draws of σ."""
    if np.mean(sigma < NEAR_FLOOR) < COLLAPSED_SHARE:
        return []
    if data.problem.observed.response.std() < 20 * NEAR_FLOOR:
        why = ", which is large beside y in these units."
        leave = by_door(python="standardize=True", command="out --no-standardize")
        advice = f"Leave {leave}, or give y in smaller units."
    elif has_copies:
        why = ", since the model can match the identical rows exactly."
        advice = "Drop the copies and fit again: more draws will not help."
    else:
        why = ": y has next to no noise, and is an exact function of the columns."
        advice = (
            "Check for a leak, such as a column that is derived from y, and for copies of rows. If "
            "y is exact, the effects hold, but the scales may never converge."
        )
    return [Caveat(Topic.DATA, f"The noise scale sigma has collapsed to its floor{why}", advice)]


def noise_caveats(audit: Audit) -> Iterator[Caveat]:
    """For a y that is not Gaussian."""
    data, findings, first_fit = audit.data, audit.findings, audit.initial_fit
    outcome, typical = data.outcome, audit.target.distribution
    if outcome is None or typical is None or first_fit is None:
        return
    if typical.has_sigma:
        if typical.own_draws().get("nu", np.inf) < 1:
            yield Caveat(
                Topic.MODEL,
                "nu is below 1, so the noise has heavier tails than a Cauchy's. A very large "
                "effect of a few rows can pass for outliers.",
                f"Compare with {Option('family', 'gaussian')}, or transform y.",
            )
        return
    if outcome.levels is not None or outcome.is_zero_or_one:  # its variance follows from its mean
        refitted = audit.refitted
        is_exact = refitted is not None and _is_in_order(outcome, refitted, len(findings))
    else:
        # A squared residual varies more where the count is small.
        counts = data.problem.counts
        spreads = 2 + np.minimum(counts / first_fit.observed.precision, 25)
        margin, pearson = (
            EXCESS_Z * np.sqrt(spreads @ counts**2) / counts.sum(),
            first_fit.pearson(counts),
        )
        is_exact = pearson < min(UNDERDISPERSED, 1 - margin)
        is_exact &= not data.problem.rows.random  # those fit some of the noise
        if typical.own_parameter is None and pearson >= EXCESS_RATIO + margin:
            fallen = audit.fallen(Evidence.with_extra_noise)
            yield _overdispersion(data, pearson).withholding(fallen, audit.namer)
    if is_exact and findings:
        yield Caveat(
            Topic.DATA,
            "y has next to no noise: it follows almost exactly from "
            f"{named(audit.namer, findings)}.",
            "Check for a leak: a column that is derived from y, or y from the columns.",
            "no noise",
            findings,
        )


def _overdispersion(data: Data, ratio: float) -> Caveat:
    name = data.family.name
    remedy = Option("family", "negative_binomial") if name == "poisson" else None
    logits = f"fit the logits of the proportions with {Option('family', 'gaussian')}"
    cure = f"use {remedy}" if remedy else logits
    offset = "" if data.y.offset is None else " Check too that the offset is a logarithm."
    return Caveat(
        Topic.MODEL,
        f"Around the terms that stand out, y has at least {ratio:.1f} times the variance that "
        f"{Option('family', name)} allows. {LESS_CERTAIN}",
        f"Unless many small effects are the cause, {cure}.{offset}",
        "extra noise",
        remedy=remedy,
    )


def outlier_caveats(audit: Audit, settled: Collection[GroupTerm] = ()) -> Iterator[Caveat]:
    """Findings that owe their evidence to the noise's being even and Gaussian, where it is not."""
    if (evidence := audit.evidence) is None:
        return
    is_left = np.array([each not in settled for each in audit.findings])
    if audit.data.problem.powers is not None:  # the sandwich then stands for both tests below
        if weak := evidence.among(evidence.with_sampling_weights() & is_left):
            cause = (
                f"The evidence for {named(audit.namer, weak)} rests on rows with large weights or "
                "much noise, and is no more than chance could give once that is allowed for."
            )
            advice = "Check the largest weights. Otherwise, only more rows can settle it."
            yield Caveat(Topic.MODEL, cause, advice, "weighty rows", weak, withholds=True)
        return
    is_few = np.full(len(is_left), False)
    if audit.data.family.has_sigma:  # any other likelihood knows its own skew
        is_few = evidence.with_heavy_tails() & is_left
    look = by_door(python="kit.plots.predictions", command="the report's plot of predictions")
    if few := evidence.among(is_few):
        cause = (
            f"The evidence for {named(audit.namer, few)} rests on a few rows, and noise with tails "
            "like these could give as much."
        )
        advice = f"Look at {look}. Leave out very rare features, and transform skewed ones."
        yield Caveat(Topic.MODEL, cause, advice, "few rows", few, withholds=True)
    if noisy := evidence.among(evidence.with_uneven_noise() & is_left & ~is_few):
        cause = (
            f"The evidence for {named(audit.namer, noisy)} rests on rows that are noisier than "
            "the rest."
        )
        advice = f"Look at {look}."
        if audit.data.family.has_sigma:
            advice += f" If the noise grows with some columns, name them in {Option('noise')}."
        yield Caveat(Topic.MODEL, cause, advice, "noisy rows", noisy, withholds=True)


def _is_in_order(outcome: Outcome, refitted: Float[np.ndarray, " n"], findings: int) -> bool:
    """Whether the findings rank the classes, the grades or the events' times almost without error.
    For two classes, Somers' D is twice the area under the ROC curve, less one."""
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


def proportionality_caveats(audit: Audit) -> Iterator[Caveat]:
    """For the findings, and for the covariates, since a treatment is often one of those.

    Also for the features of each pair. One that only changes the spread of y may have no main
    effect, and yet seems to weaken every other effect.
    """
    outcome, typical = audit.data.outcome, audit.target.distribution
    if outcome is None or not isinstance(typical, Ordered) or not typical.parameter.size:
        return
    namer, problem = audit.namer, audit.data.problem
    mains = {each.finding: _main_columns(each, namer) for each in audit.subjects}
    single = sorted({*problem.unpenalised_terms.first[1:].tolist()}.union(*mains.values()))
    tested: dict = dict(zip(single, problem.rows.columns(Terms.mains(single)), strict=True))
    for each in audit.subjects:
        if each.shape is not None:
            tested[each.finding] = each.shape
        elif each.finding.second:
            tested[each.finding] = problem.rows.columns(each.terms.take([0]))[0]
    if not tested:
        return
    columns, latent = np.array(list(tested.values())), audit.latents.mean(0)
    z = dict(
        zip(tested, abs(trend_scores(columns, outcome, typical.parameter, latent)), strict=True)
    )
    bar = -ndtri(FALSE_ALARMS / 2 / len(z))
    if not (clear := sorted((each for each in z if z[each] > bar), key=lambda each: -z[each])):
        return
    whole = namer.encoding.variables.whole  # several levels of one category may fail
    causes = (Finding(whole([each])) if isinstance(each, int) else each for each in clear)
    names, most = named(namer, dict.fromkeys(causes)), f"(|z| up to {z[clear[0]]:.1f})"
    if typical.name == "ordinal":
        caveat = Caveat(
            Topic.MODEL,
            f"The odds are not proportional: the odds ratio of {names} changes with the grade "
            f"{most}, as when a feature changes the spread of the grades. Its estimate is an "
            "average over the cut points.",
            "Fit the rows with a low and a high value of that feature apart.",
            "changes with grade",
        )
    else:
        caveat = Caveat(
            Topic.MODEL,
            f"The hazards are not proportional: the hazard ratio of {names} changes with time "
            f"{most}. Its estimate is an average over follow-up, and survival curves are off.",
            f"If it is a category to adjust for, name it in {Option('strata')}. Or fit early and "
            "late follow-up apart: first censor every row at some time, and then "
            "keep only the rows still at risk after it.",
            "changes with time",
        )
    trends = {each: z[each] for each in clear}
    touched = tuple(each for each, own in mains.items() if {each, *own}.intersection(clear))
    caveat = replace(caveat, findings=touched)
    yield caveat.withholding(audit.fallen(partial(_made_by_trends, audit, trends)), namer)


def _made_by_trends(audit: Audit, trends: dict, evidence: Evidence) -> Fallen:
    """`trends` has the z of each column or finding that fails. An effect falls if it changes by far
    more than its size. And a feature that fails seems to weaken or strengthen all the other
    effects alike, so its pairs must go beyond that."""
    namer, rows, variables = audit.namer, audit.data.problem.rows, audit.data.encoding.variables
    keys = (
        each.finding.first[0] if each.shape is None and not each.finding.second else each.finding
        for each in evidence.subjects
    )
    is_fallen = np.array([trends.get(each, 0.0) for each in keys]) > REVERSAL * evidence.t
    if audit.data.family.name == "survival":  # hazards that cross are a real effect too
        is_fallen &= evidence.is_pair
    failed = [
        each if isinstance(each, int) else each.first[0]
        for each in trends
        if isinstance(each, int) or not each.second
    ]
    for start in variables.starts(failed):
        own = variables.whole([start])
        lines = rows.columns(Terms.mains([at for at in own if not variables.is_curve[at]]))
        known = np.vstack([lines, np.ones(rows.size)]).T
        others = evidence.additive - known @ np.linalg.lstsq(known, evidence.additive)[0]
        has_it = [start in map(namer.main_column, each.features) for each in evidence.findings]
        is_fallen |= evidence.beside(lines * others, evidence.is_pair & has_it)
    return is_fallen


def _main_columns(subject: Subject, namer: TermNames) -> list[int]:
    """Those that it rests on. For a product, the line or every level of each leading variable."""
    variables, leads = namer.encoding.variables, [int(side[0]) for side in subject.lead.sides]
    if not subject.finding.second:
        return leads if subject.shape is None else []
    return [namer.main_column(at) for at in variables.whole(leads) if not variables.is_curve[at]]


def trend_scores(
    columns: Float[np.ndarray, "m n"],
    outcome: Outcome,
    parameter: Float[np.ndarray, " k"],
    latent: Float[np.ndarray, " n"],
) -> Float[np.ndarray, " m"]:
    """For each column, the z of the score test that its effect changes steadily over the levels,
    beside all the columns' effects and a shift of each level (Grambsch and Therneau, 1994).
    Under sampling weights, its variance is the sandwich."""
    m, columns = len(columns), columns - columns.mean(1, keepdims=True)
    score, information, meat = np.zeros((3, 1))
    for chunk in chunks(len(latent), 8 * len(parameter)):
        part = outcome.take(chunk)
        own = cast(Ordered, part.distribution(parameter))
        levels = own.by_level(part.values, part.shift + latent[chunk]).times(part.powers)
        scores, added = _summed(columns[:, chunk], levels)
        score, information = score + scores.sum(1), information + added
        meat = meat + (scores @ scores.T if np.ndim(outcome.powers) else added)
    shared, whole = information[:m, m:], information.diagonal()[:m]
    explained = shared @ np.linalg.pinv(information[m:, m:], 1e-12, hermitian=True)
    efficient = np.hstack([np.eye(m), -explained])
    variance = np.sum(efficient @ meat * efficient, 1).clip(min=1e-6 * whole + TINY)
    return efficient @ score / np.sqrt(variance)


def _summed(columns: Float[np.ndarray, "m n"], levels: ByLevel) -> tuple[np.ndarray, np.ndarray]:
    """The rows' scores and the information: of the columns' trends, effects, and the shifts."""
    contrasts = np.array([levels.position, np.ones_like(levels.position)])
    weights = [levels.information_times(each) for each in contrasts]
    own = np.block([[(columns * (w @ each)) @ columns.T for each in contrasts] for w in weights])
    with_shifts = np.vstack([columns @ each for each in weights])
    scores = np.vstack([*(columns * (levels.score @ each) for each in contrasts), levels.score.T])
    return scores, np.block([[own, with_shifts], [with_shifts.T, levels.total_information]])
