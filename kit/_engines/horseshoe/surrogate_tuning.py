"""What warm-up learns for the compiled moves. It is frozen before the first draw.

Any tuning gives an exact sampler; a good one gives a fast one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._engines.horseshoe import config
from kit._engines.horseshoe.adaptation import Evidence
from kit._engines.horseshoe.compiled import layout
from kit._engines.horseshoe.compiled.config import RANDOM_TERM, RANDOM_TURNS, ROUND
from kit._engines.horseshoe.compiled.layout import NO_FEATURE, Proposals, record_of
from kit._engines.warmup import Warmup
from kit._model.scale_prior import ScalePrior
from kit._search.scores import Scorer, largest
from kit._util.arrays import chunks, padded
from kit._util.pytree import pytree


class Counts(NamedTuple):
    """Of one run."""

    rounds: float
    work: int  # in multiply-adds
    terms: int  # that are listed at its end
    times_on: Float[np.ndarray, " d"]
    accepted: Float[np.ndarray, "k 2"]


@pytree
class SurrogateTuning:
    cut: float
    least_size: float
    finest: float  # the least size, unless that lists too many terms
    room: int  # for the members' columns
    boost: float  # how much more a feature's strongest pair says of its scale than its main effect
    log_tau: float
    round: Int[np.ndarray, " moves"]
    features: Int[np.ndarray, " features"]
    promise: Float[np.ndarray, " d"]  # roughly how often each is on, or would be accepted
    promising: Int[np.ndarray, " p"]
    chance: Float[np.ndarray, " d"]
    neighbourhoods: Int[np.ndarray, "count size"]
    signs: Float[np.ndarray, "count size"]
    pairs: Int[np.ndarray, "pairs 2"]
    directions: Float[np.ndarray, "k g+1"]
    steps: Float[np.ndarray, " k"]
    # Since the last tuning, or lately:
    times_on: Float[np.ndarray, " d"]
    rounds_seen: float = 0.0
    round_cost: float = np.nan  # in multiply-adds
    caution: float = 1.0  # the share of the affordable rounds that a run makes

    @classmethod
    def tuned(
        cls,
        evidence: Evidence,
        earlier: "SurrogateTuning | None",
        least_size: float | None = None,
    ) -> "SurrogateTuning":
        scorer, scales, d = evidence.scorer, evidence.scales, len(evidence.local)
        information = scorer.problem.observed.precision.sum()
        strength = (scales.tau * evidence.local) ** 2 * scorer.information / information
        boost = 1 + scales.rho**2 * strength.max() * ("rho" in evidence.prior.sampled)
        log_tau, promise = np.log(scales.tau), _promise(evidence, strength, boost)
        least_size, kept = least_size or config.LEAST_SIZE, config.FORGETTING
        if earlier is not None:
            boost, log_tau = np.sqrt(boost * earlier.boost), earlier.log_tau
            seen = earlier.times_on / max(earlier.rounds_seen, 1)
            promise = kept * earlier.promise + (1 - kept) * np.maximum(promise, seen)
            least_size = earlier.least_size
        features = np.flatnonzero(evidence.shared.is_first)
        typical, is_always_in = typical_mean_square(scorer)
        listed = np.sqrt(least_size / information / boost / typical) / np.exp(log_tau)
        cut = _cut(listed, len(features), d)
        promising, chance = _chances(promise, len(features))
        neighbourhoods, signs = _neighbourhoods(scorer, promise + evidence.inclusion_rate)
        random_terms = len(scorer.problem.rows.random)
        directions = _directions(evidence.prior, random_terms)
        return cls(
            cut=cut,
            least_size=least_size,
            finest=earlier.finest if earlier else least_size,
            room=_room(evidence, cut, is_always_in),
            boost=float(boost),
            log_tau=float(log_tau),
            round=np.array([*ROUND, *[RANDOM_TERM] * RANDOM_TURNS * random_terms]),
            features=features,
            promise=promise.astype(np.float32),
            promising=promising,
            chance=chance,
            neighbourhoods=neighbourhoods,
            signs=signs,
            pairs=_pairs(evidence),
            directions=directions,
            steps=earlier.steps if earlier else np.full(len(directions), config.FIRST_GLOBAL_STEP),
            times_on=np.zeros(d, np.float32),
            round_cost=earlier.round_cost if earlier else np.nan,
            caution=earlier.caution if earlier else 1.0,
        )

    def adapted(
        self, counts: Counts, chance: float, tau: float, warmup: Warmup
    ) -> "SurrogateTuning":
        """After a run, which the exact likelihood had this chance of accepting."""
        accepted, tried = counts.accepted.T
        surplus = (accepted - config.GLOBAL_ACCEPTANCE * tried) / (tried + config.STEP_INERTIA)
        cost = counts.work / counts.rounds + config.ROUND_COST
        kept = config.RUN_FORGETTING
        caution = warmup.adapted(self.caution, chance, config.RUN_ACCEPTANCE)
        return replace(
            self,
            least_size=max(
                self.least_size * (counts.terms / config.MOST_LISTED) ** 0.5, self.finest
            ),
            log_tau=kept * self.log_tau + (1 - kept) * float(np.log(tau)),
            steps=np.minimum(self.steps * np.exp(surplus), config.MOST_GLOBAL_STEP),
            times_on=self.times_on + counts.times_on,
            rounds_seen=self.rounds_seen + counts.rounds,
            round_cost=float(np.nan_to_num(kept * self.round_cost + (1 - kept) * cost, nan=cost)),
            caution=float(np.clip(caution, config.LEAST_CAUTION, 1)),
        )

    def rounds(self, side: int) -> float:
        """Of a run, beside an exact likelihood whose matrix has this side."""
        budget = np.dot(config.RUN_BUDGET, [1, side**2, side**3, len(self.chance)])
        members = len(self.features) * (1 - 2 / np.pi * np.arctan(self.cut))
        enough = config.ROUNDS_PER_MEMBER * max(members, config.LEAST_MEMBERS)
        affordable = min(np.nan_to_num(budget / self.round_cost), enough)
        return float(self.caution * max(affordable, config.LEAST_ROUNDS))

    def proposals(self, information: float, share: float) -> Proposals:
        cold, on = _cold(len(self.features)), (information * self.boost) ** -0.5
        return Proposals(
            aim=record_of(layout.AIM, share=share, cold=cold, on=on),
            round=self.round,
            features=self.features,
            promising=self.promising,
            chance=self.chance,
            neighbourhoods=self.neighbourhoods,
            signs=self.signs,
            pairs=self.pairs,
            directions=self.directions,
            steps=self.steps,
        )


def typical_mean_square(scorer: Scorer) -> tuple[float, Bool[np.ndarray, " d"]]:
    """That which the cut is meant for, and the columns whose features dwarf it. Only features that
    are not standardised can, and they would have large terms at any λ."""
    shared = scorer.problem.structure.scales
    own = scorer.information[shared.start] / scorer.problem.observed.precision.sum()
    of_features = own[shared.is_first]
    count = min(config.MOST_MEMBERS, len(of_features)) // 2 + 1
    typical = float(of_features[largest(of_features, count)[-1]])
    return typical, own > config.DWARFING * typical


def _cold(features: int) -> float:
    return min(config.COLD_IN_POOL / features, config.MOST_COLD)


def _cut(listed: float, features: int, columns: int) -> float:
    """`listed` is the λ at which a typical draw lists a feature's first term."""
    share = 2 / np.pi * np.arctan(config.TAU_RANGE / listed)
    if share < 0.5 or columns > config.MOST_WITHOUT_CUT:
        share = min(share, config.MOST_MEMBERS / features)
    share = max(share, config.LEAST_MEMBERS / features)
    return 0.0 if share > 0.5 else float(1 / np.tan(np.pi / 2 * share))


def _room(evidence: Evidence, cut: float, is_always_in: np.ndarray) -> int:
    shared, raw = evidence.shared, evidence.prior.raw(evidence.local, evidence.scales)
    expected = max(len(raw) * (1 - 2 / np.pi * np.arctan(cut)), (raw > cut).sum())
    expected += is_always_in.sum()
    spare = config.SPARE_SDS * np.sqrt(expected * shared.widest) + config.SPARE_HEAD * shared.widest
    return int(min(expected + spare, len(raw))) + 2 * shared.widest


def _promise(evidence: Evidence, strength: np.ndarray, boost: float) -> Float[np.ndarray, " d"]:
    """Roughly the chance that turning each feature on would be accepted."""
    scorer, scales, residual = evidence.scorer, evidence.scales, evidence.residual
    partners = largest(strength, config.SCORED_PARTNERS * ("rho" in evidence.prior.sampled))
    size = config.TYPICAL_SIZE / boost * np.append(1.0, scales.rho**2 * strength[partners])
    z = scorer.features(residual, partners)
    log_odds = (size / (1 + size)) @ np.square(z, out=z) - np.log1p(size).sum()
    log_odds = np.maximum(log_odds, scorer.squares(residual) ** 2 - np.log(config.TYPICAL_SIZE))
    prior_odds = scales.tau * np.sqrt(scorer.information * boost) / 2
    odds = evidence.shared.totals(prior_odds * np.exp(np.minimum(log_odds / 2, 50)))
    return np.minimum(odds, 1)


def _chances(promise: np.ndarray, features: int) -> tuple[np.ndarray, np.ndarray]:
    """The promising features, and every column's chance."""
    best = largest(promise, config.MOST_PROMISING)
    options = np.minimum(np.geomspace(config.MOST_FACTOR, 0.1, 24)[:, None] * promise[best], 1)
    own = options[min((options.sum(1) > config.PROMISING_IN_POOL).sum(), len(options) - 1)]
    chance, is_kept = np.zeros(len(promise), np.float32), own > _cold(features)
    chance[best[is_kept]] = own[is_kept]
    return best[is_kept], chance


def _neighbourhoods(scorer: Scorer, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features nearest to each important one: a few, and also many if there are many. Also
    returns the signs of their correlations."""
    features, norms = scorer.problem.rows.features, np.sqrt(scorer.information)
    affordable = int(config.SWAP_COST / np.prod(features.shape, dtype=float))
    hubs = largest(importance, int(np.clip(affordable, *config.SWAP_HUBS)))
    hubs, found = hubs[importance[hubs] > config.LEAST_IMPORTANCE], []
    vectors = features[hubs] * scorer.problem.observed.precision / norms[hubs, None]
    for chunk in chunks(len(features), 8 * len(hubs)):  # small, since every chain does this
        correlations = features.project(vectors, chunk) / norms[chunk]
        hub, column = np.nonzero(np.abs(correlations) > config.LEAST_CORRELATION)
        found.append((hub, column + chunk.start, correlations[hub, column]))
    hub, column, correlation = map(np.concatenate, zip(*found, strict=True))
    is_first, width, sets = scorer.problem.structure.scales.is_first, max(config.NEIGHBOURS), {}
    for at in range(len(hubs)):
        own = np.flatnonzero((hub == at) & is_first[column])
        for count in config.NEIGHBOURS if len(own) > 1 else ():
            near = own[largest(np.abs(correlation[own]), count)]
            both = (
                padded(column[near], width, NO_FEATURE),
                padded(np.sign(correlation[near]), width),
            )
            sets[frozenset(column[near])] = both
    near, signs = np.reshape(list(sets.values()), (-1, 2, width)).transpose(1, 0, 2)
    return near.astype(int, order="C"), signs.astype(float, order="C")


def _pairs(evidence: Evidence) -> Int[np.ndarray, "pairs 2"]:
    candidates, count = evidence.candidate_pairs, config.PAIR_SLOTS
    if not candidates.size:
        return np.zeros((0, 2), int)
    z = evidence.scorer.terms(evidence.residual, candidates)
    ends = evidence.shared.start[candidates.factors]
    # A pair that is on has left no residual, but it needs this move to switch off and back.
    weight = np.exp((z**2 - z.max() ** 2) / 2) + evidence.inclusion_rate[ends].prod(1)
    best = largest(weight, count)
    return ends[best].repeat(1 + (count * weight[best] / weight[best].sum()).astype(int), axis=0)


def _directions(prior: ScalePrior, random_terms: int) -> Float[np.ndarray, "k g+1"]:
    """Of the logs of the global scales, and whether the large s stay as τ₁ moves."""
    choices = [
        ({"tau1": 1}, True),
        ({"tau1": 1, "rho": -1, "q": -1}, True),  # the pairs of a large and a small s stay too
        ({"tau1": 1, "rho": -2, "q": -2}, False),  # τ₂ stays
        ({"sigma": 1, "tau1": -1, "rho": 1, "q": 1, "slab": -1}, False),  # all prior sds stay
        ({"rho": 1}, False),
        ({"q": 1}, False),
        ({"slab": 1, "rho": -2, "q": -2}, False),  # the products' own slabs stay
    ]
    found = []
    for powers, holds_large in choices:
        if next(iter(powers)) in prior.sampled:
            found.append(np.append(np.zeros(layout.RANDOM + random_terms), holds_large))
            for name in powers.keys() & prior.sampled:
                found[-1][layout.NAMES.index(name)] = powers[name]
    return np.unique(np.reshape(found, (-1, layout.RANDOM + random_terms + 1)), axis=0)
