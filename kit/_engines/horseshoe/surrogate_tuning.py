"""What warm-up learns for the compiled moves. It is frozen before the first draw.

Any tuning gives an exact sampler; a good one gives a fast one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._engines.base import Warmup
from kit._engines.horseshoe.adaptation import FORGETTING, Window
from kit._engines.horseshoe.compiled.config import RANDOM_TERM, RANDOM_TURNS, ROUND
from kit._engines.horseshoe.compiled.layout import NAMES, NO_FEATURE, Tuned
from kit._model.scale_prior import ScalePrior
from kit._search.neighbours import weighted_neighbours
from kit._search.scores import Scorer, largest
from kit._util.arrays import padded
from kit._util.pytree import pytree

LEAST_SIZE = 0.05  # of a listed term; a smaller one changes the log likelihood by about 0.03
MOST_LISTED = 6_000  # terms; with more, the least size is raised, to bound time and memory
TAU_RANGE = 2.5  # the cut leaves out no such term until τ₁ is so many times its typical value
LEAST_MEMBERS, MOST_MEMBERS = 40, 400  # on average; each that is renewed costs the kernel N²
MOST_WITHOUT_CUT = 2_500  # columns, that are all members if most of them matter
DWARFING = 9.0  # times the typical mean square, above which a feature is always a member
SPARE_SDS, SPARE_FEATURES = 6, 8  # room for so many sds of the number of columns, and then more

LEAST_ROUNDS, ROUNDS_PER_MEMBER = 3, 0.16  # of a run; with more, its ends are independent anyway
TERMS_PER_MEMBER = 4  # at most, in that count: a few members with many terms need as long a run
RUN_ACCEPTANCE, LEAST_CAUTION = 0.35, 0.01  # under that rate, runs get shorter
RUN_FORGETTING = 0.85  # the share of a running mean that a run keeps
ROUND_COST = 150_000  # of the pools, in multiply-adds
# What a run may cost, which is about as much as the rest of a sweep: the factors of 1, of the
# square and the cube of the exact matrix's side, and of the number of columns.
RUN_BUDGET = 8e7, 1_500, 0.1, 200

SCORED_PARTNERS = 8  # the strongest features, whose pairs with every other feature are scored
TYPICAL_SIZE = 12.0  # of a feature's largest term, when an informed flip turns it on
PROMISING_IN_POOL, COLD_IN_POOL, MOST_COLD = 100, 100, 0.3  # on average; and as a share
MOST_PROMISING, MOST_FACTOR = 3_000, 30.0  # a chance is at most so many times the promise
PAIR_SLOTS = 32  # candidate pairs; beyond the best few, their weights are negligible
SWAP_HUBS, SWAP_COST = (16, 64), 2e9  # features whose neighbours are listed, within that cost
LEAST_IMPORTANCE, LEAST_CORRELATION = 0.1, 0.55  # of such a feature, and of a neighbour
FEW, MANY = 8, 64  # neighbours, in the small neighbourhood of a feature and in its large one
FIRST_STEP, MOST_STEP = 0.3, 2.0  # of the log of a global scale
STEP_ACCEPTANCE, STEP_INERTIA = 0.4, 10  # about the best for a random walk; in proposals


class Counts(NamedTuple):
    """Of one run."""

    rounds: float
    work: int  # in multiply-adds
    terms: int  # that are listed at its end
    times_on: Float[np.ndarray, " d"]
    accepted: Float[np.ndarray, "k 2"]


@pytree
class SurrogateTuning:
    moves: Tuned
    round: Int[np.ndarray, " moves"]  # the kinds of move, of which one at a time is chosen evenly
    members: float  # how many the prior expects, or what their terms count for
    room: int  # for the members' columns
    finest: float  # the least size, unless that lists too many terms
    typical: float  # the mean square that the cut is meant for
    # Running means, and counts since the last tuning:
    log_tau: float
    promise: Float[np.ndarray, " d"]  # roughly how often each is on, or would be accepted
    times_on: Float[np.ndarray, " d"]
    rounds_seen: float = 0.0
    round_cost: float = np.nan  # in multiply-adds
    caution: float = 1.0  # the share of the affordable rounds that a run makes

    @classmethod
    def tuned(
        cls, window: Window, earlier: "SurrogateTuning | None", least_size: float = 0.0
    ) -> "SurrogateTuning":
        scorer, scales, d = window.scorer, window.scales, len(window.local)
        features, random_terms = window.shared.is_first.sum(), len(scorer.problem.rows.random)
        strength = (scales.tau * window.local) ** 2 * scorer.mean_square
        # How much more a feature's strongest pair says of its scale than its main effect does.
        boost = 1 + scales.rho**2 * strength.max() * ("rho" in window.prior.sampled)
        on = (scorer.problem.observed.precision.sum() * boost) ** -0.5
        promise = _promise(window, strength, boost)
        directions = _directions(window.prior, random_terms)
        if earlier is None:
            log_tau, typical = float(np.log(scales.tau)), typical_mean_square(scorer)
            least_size = least_size or LEAST_SIZE
        else:
            log_tau, typical = earlier.log_tau, earlier.typical
            least_size, on = earlier.moves.least_size, np.sqrt(on * earlier.moves.on)
            seen = earlier.times_on / max(earlier.rounds_seen, 1)
            promise = FORGETTING * earlier.promise + (1 - FORGETTING) * np.maximum(promise, seen)
        share = _share_of_members(on * np.sqrt(least_size / typical) / np.exp(log_tau), features, d)
        cut = 0.0 if share == 1 else float(1 / np.tan(np.pi / 2 * share))
        cold = float(min(COLD_IN_POOL / features, MOST_COLD))
        promising, chance = _chances(promise, cold)
        neighbourhoods, signs = _neighbourhoods(scorer, promise + window.inclusion_rate)
        return cls(
            moves=Tuned(
                cut=cut,
                least_size=least_size,
                on=float(on),
                cold=cold,
                promising=promising,
                chance=chance,
                neighbourhoods=neighbourhoods,
                signs=signs,
                pairs=_pairs(window),
                directions=directions,
                steps=earlier.moves.steps if earlier else np.full(len(directions), FIRST_STEP),
            ),
            round=np.array([*ROUND, *[RANDOM_TERM] * RANDOM_TURNS * random_terms]),
            members=float(max(share * features, window.listed / TERMS_PER_MEMBER)),
            room=_room(window, share, cut, typical),
            finest=earlier.finest if earlier else least_size,
            typical=typical,
            log_tau=log_tau,
            promise=promise.astype(np.float32),
            times_on=np.zeros(d, np.float32),
            round_cost=earlier.round_cost if earlier else np.nan,
            caution=earlier.caution if earlier else 1.0,
        )

    def adapted(
        self, counts: Counts, chance: float, tau: float, warmup: Warmup
    ) -> "SurrogateTuning":
        """After a run, which the exact likelihood had this chance of accepting."""
        (accepted, tried), kept = counts.accepted.T, RUN_FORGETTING
        surplus = (accepted - STEP_ACCEPTANCE * tried) / (tried + STEP_INERTIA)
        steps = np.minimum(self.moves.steps * np.exp(surplus), MOST_STEP)
        least_size = max(self.moves.least_size * (counts.terms / MOST_LISTED) ** 0.5, self.finest)
        cost = counts.work / counts.rounds + ROUND_COST
        caution = warmup.adapted(self.caution, chance, RUN_ACCEPTANCE)
        return replace(
            self,
            moves=self.moves._replace(least_size=least_size, steps=steps),
            log_tau=kept * self.log_tau + (1 - kept) * float(np.log(tau)),
            times_on=self.times_on + counts.times_on,
            rounds_seen=self.rounds_seen + counts.rounds,
            round_cost=float(np.nan_to_num(kept * self.round_cost + (1 - kept) * cost, nan=cost)),
            caution=float(np.clip(caution, LEAST_CAUTION, 1)),
        )

    def rounds(self, side: int) -> float:
        """Of a run, beside an exact likelihood whose matrix has this side."""
        budget = np.dot(RUN_BUDGET, [1, side**2, side**3, len(self.promise)])
        enough = ROUNDS_PER_MEMBER * max(self.members, LEAST_MEMBERS)
        affordable = min(np.nan_to_num(budget / self.round_cost), enough)
        return float(self.caution * max(affordable, LEAST_ROUNDS))


def typical_mean_square(scorer: Scorer) -> float:
    own = scorer.mean_square[scorer.problem.structure.scales.is_first]
    return float(own[largest(own, min(MOST_MEMBERS, len(own)) // 2 + 1)[-1]])


def dwarfing(scorer: Scorer, typical: float) -> Bool[np.ndarray, " d"]:
    """Only features that are not standardised can be. They would have large terms at any λ."""
    return scorer.mean_square[scorer.problem.structure.scales.start] > DWARFING * typical


def _share_of_members(listed: float, features: int, columns: int) -> float:
    """Under the prior. `listed` is the λ at which a typical draw lists a feature's first term."""
    share = 2 / np.pi * np.arctan(TAU_RANGE / listed)
    if share < 0.5 or columns > MOST_WITHOUT_CUT:
        share = min(share, MOST_MEMBERS / features)
    share = max(share, LEAST_MEMBERS / features)
    return 1.0 if share > 0.5 else share


def _room(window: Window, share: float, cut: float, typical: float) -> int:
    widest, raw = window.shared.widest, window.prior.raw(window.local, window.scales)
    expected = max(len(raw) * share, (raw > cut).sum()) + dwarfing(window.scorer, typical).sum()
    spare = SPARE_SDS * np.sqrt(expected * widest) + SPARE_FEATURES * widest
    return int(min(expected + spare, len(raw))) + 2 * widest


def _promise(window: Window, strength: np.ndarray, boost: float) -> Float[np.ndarray, " d"]:
    """Roughly the chance that turning each feature on would be accepted."""
    scorer, scales, residual = window.scorer, window.scales, window.residual
    partners = largest(strength, SCORED_PARTNERS * ("rho" in window.prior.sampled))
    size = TYPICAL_SIZE / boost * np.append(1.0, scales.rho**2 * strength[partners])
    z = scorer.features(residual, partners)
    log_odds = (size / (1 + size)) @ np.square(z, out=z) - np.log1p(size).sum()
    log_odds = np.maximum(log_odds, scorer.squares(residual) ** 2 - np.log(TYPICAL_SIZE))
    prior_odds = scales.tau * np.sqrt(scorer.information * boost) / 2
    odds = window.shared.totals(prior_odds * np.exp(np.minimum(log_odds / 2, 50)))
    return np.minimum(odds, 1)


def _chances(promise: np.ndarray, cold: float) -> tuple[np.ndarray, np.ndarray]:
    """The promising features, and every column's chance."""
    best = largest(promise, MOST_PROMISING)
    options = np.minimum(np.geomspace(MOST_FACTOR, 0.1, 24)[:, None] * promise[best], 1)
    own = options[min((options.sum(1) > PROMISING_IN_POOL).sum(), len(options) - 1)]
    chance, is_kept = np.zeros(len(promise), np.float32), own > cold
    chance[best[is_kept]] = own[is_kept]
    return best[is_kept], chance


def _neighbourhoods(scorer: Scorer, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features nearest to each important one: a few, and also many if there are many. Also
    returns the signs of their correlations."""
    affordable = int(SWAP_COST / np.prod(scorer.problem.rows.features.shape, dtype=float))
    hubs, sets = largest(importance, int(np.clip(affordable, *SWAP_HUBS))), {}
    hubs = hubs[importance[hubs] > LEAST_IMPORTANCE]
    for near in weighted_neighbours(scorer, hubs, LEAST_CORRELATION):
        near = near.take(scorer.problem.structure.scales.is_first[near.columns])
        for own in map(near.nearest, (FEW, MANY) if len(near.columns) > 1 else ()):
            signs = padded(np.sign(own.correlations), MANY)
            sets[frozenset(own.columns)] = padded(own.columns, MANY, NO_FEATURE), signs
    columns, signs = np.reshape(list(sets.values()), (-1, 2, MANY)).transpose(1, 0, 2)
    return columns.astype(int, order="C"), signs.astype(float, order="C")


def _pairs(window: Window) -> Int[np.ndarray, "pairs 2"]:
    if not window.candidate_pairs.size:
        return np.zeros((0, 2), int)
    z = window.scorer.terms(window.residual, window.candidate_pairs)
    ends = window.shared.start[window.candidate_pairs.factors]
    # A pair that is on has left no residual, but it needs this move to switch off and back.
    weight = np.exp((z**2 - z.max() ** 2) / 2) + window.inclusion_rate[ends].prod(1)
    best = largest(weight, PAIR_SLOTS)
    return ends[best].repeat(1 + (PAIR_SLOTS * weight[best] / weight[best].sum()).astype(int), 0)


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
            named = [powers.get(name, 0) * (name in prior.sampled) for name in NAMES]
            found.append([*named, *[0] * random_terms, float(holds_large)])
    return np.unique(np.reshape(found, (-1, len(NAMES) + random_terms + 1)), axis=0)
