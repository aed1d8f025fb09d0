"""Choosing the groups: as few stand-ins as it takes to make an effect's sign certain.

The search uses a rough false sign rate, which needs no covariance between terms. Whatever groups
it chooses, their posteriors are then computed exactly.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr

from kit._model.terms import NO_FACTOR
from kit._posterior.effects import Effects
from kit._posterior.pooling import GroupTerm, other_levels, unit_columns
from kit._util.arrays import chunks

DOUBTFUL_FINDINGS = 20  # how many are listed after those that are certain
# A member must lower the false sign rate this much: to reach certainty, or short of it.
GAIN_FOR_CERTAINTY, GAIN_IN_DOUBT = 5e-5, 5e-3
CLOSENESS_POWER = 8  # prefers near copies, since a far member bars others from the group

Sides = list[list[int]]  # the one or two groups of a finding; a square has the same list twice


def choose_groups(
    effects: Effects, among: Bool[np.ndarray, " t"], min_correlation: float, max_lfsr: float
) -> list[GroupTerm]:
    """The certain findings and the next best, including whatever any one chain is sure of."""
    search = _Search(effects, np.flatnonzero(among), min_correlation)
    order = np.argsort(-(search.z**2).mean((1, 2)), kind="stable")
    sure_alone = effects.lfsr[search.kept] <= max_lfsr
    sure_in_a_chain = effects.chain_lfsr[search.kept].min(1) <= max_lfsr
    for seed in order[sure_alone[order]]:
        search.accept(seed, search.sides_of(seed))

    covered = sure_alone.copy()
    doubtful: dict[int, np.ndarray] = {}  # by seed: the rate that pooling can reach in each chain
    for seed in order:
        if covered[seed] or not (len(doubtful) < DOUBTFUL_FINDINGS or sure_in_a_chain[seed]):
            continue
        if search.is_within_a_group(seed):
            continue
        sides, lfsr = search.grow(seed, max_lfsr / 2, GAIN_FOR_CERTAINTY, widen=True)
        if lfsr.mean() <= max_lfsr:
            search.accept(seed, sides)
        else:
            doubtful[seed] = lfsr
        if lfsr.mean() <= max_lfsr or not sure_in_a_chain[seed]:
            covered |= (search.weights(sides) != 0) & ~sure_in_a_chain
    for seed, lfsr in sorted(doubtful.items(), key=lambda each: each[1].min() > max_lfsr):
        if search.is_within_a_group(seed):
            continue
        # The verdict must see the group that the surest chain would select.
        chain = int(lfsr.argmin()) if lfsr.min() <= max_lfsr else None
        least_gain = GAIN_IN_DOUBT if chain is None else GAIN_FOR_CERTAINTY
        search.accept(seed, search.grow(seed, max_lfsr / 2, least_gain, False, chain)[0])
    return search.findings()


class _Search:
    """Features are numbered by their place in `features`, and terms by theirs in `kept`."""

    def __init__(self, effects: Effects, kept: np.ndarray, min_correlation: float) -> None:
        problem = effects.stream.problem
        rows, observed, structure = problem.rows, problem.observed, problem.structure
        self.kept = kept
        terms = effects.terms.take(self.kept)
        self.features = np.unique(terms.features)
        self.squared = structure.squared[self.features]
        self.terms = terms.among(self.features)
        self.columns, self.lengths = unit_columns(rows, self.features)
        self.min_correlation = min_correlation - 1e-12
        self.correlations: dict[int, np.ndarray] = {}

        self.root_information = np.concatenate(
            [
                np.sqrt(rows.columns(terms.take(chunk)) ** 2 @ observed.precision)
                for chunk in chunks(terms.size, rows.size)
            ]
        )
        self.variances, self.sigma = effects.mixture.variances, effects.sigma
        # Each draw's mean in least-squares standard errors.
        self.z = effects.mixture.means[self.kept] / self.sigma
        self.z *= self.root_information[:, None, None]
        self.group_of: dict[int, list[int]] = {}
        self.seeds: list[int] = []

    def sides_of(self, seed: int) -> Sides:
        """Copies of the groups that the seed's features are in, or new groups of one."""
        ends = [int(end) for end in self.terms.factors[seed] if end != NO_FACTOR]
        sides = [list(self.group_of.get(end, [end])) for end in ends]
        return [sides[0]] * len(sides) if sides[0] == sides[-1] else sides

    def is_within_a_group(self, seed: int) -> bool:
        """Whether it pairs two stand-ins for each other, where the model has no square of them."""
        sides = self.sides_of(seed)
        return len(sides) == 2 and sides[0] is sides[1] and not self.squared[sides[0]].any()

    def accept(self, seed: int, sides: Sides) -> None:
        self.seeds.append(seed)
        self.group_of.update({member: side for side in sides for member in side})

    def findings(self) -> list[GroupTerm]:
        named = (sorted(map(self._members, self.sides_of(seed))) for seed in self.seeds)
        return list(dict.fromkeys(GroupTerm(*sides) for sides in named))

    def _members(self, side: list[int]) -> tuple[int, ...]:
        """Only chance favours one exact copy over another, so the earliest leads."""
        copies = sorted(each for each in side if abs(self._correlation(side[0])[each]) > 1 - 1e-12)
        return tuple(self.features[list(dict.fromkeys(copies + side))].tolist())

    def weights(self, sides: Sides) -> Float[np.ndarray, " t"]:
        """Of each term in the pooled effect."""
        inside = [np.isin(np.arange(len(self.features)), side) for side in sides]
        return self._term_weights(sides, inside)[0]

    def grow(
        self, seed: int, target: float, least_gain: float, widen: bool, chain: int | None = None
    ) -> tuple[Sides, Float[np.ndarray, " chain"]]:
        """Add the term that does most in the draws where the effect is still missing, and repeat.

        Groups that earlier findings use may change only if `widen`. With a `chain`, only its draws
        count. Also returns the rough false sign rate in each chain.
        """
        sides, chains = self.sides_of(seed), slice(None) if chain is None else [chain]
        likeness = self._likeness(sides)
        near = np.flatnonzero(likeness)
        likeness, z = likeness[near], self.z[near][:, chains]
        sd = np.sqrt(self.variances[self.kept[near]][:, chains]) / self.sigma[chains]
        sd *= self.root_information[near, None, None]
        # In these units, a weighted sum of `z` is in the seed's standard errors.
        units = self.root_information[seed] / self.root_information[near].clip(min=1e-300)
        units *= np.sign(self.z[seed, chains].mean()) / self.weights(sides)[seed]

        def missing(sides: Sides) -> Float[np.ndarray, "chain draw"]:
            weights = self.weights(sides)[near] * units
            # The data fix the total of the members and their stand-ins to one standard error,
            # so the members' sum is as uncertain as the stand-ins' share.
            shared = np.einsum("t,tcd,tcd->cd", likeness**2 * (weights == 0), sd, sd)
            # The members' own sds bound their sum's, exactly so for one member.
            own = np.abs(weights[weights != 0, None, None]) * sd[weights != 0]
            spread = np.sqrt(1 + shared).clip(2 * own.max(0) - own.sum(0), own.sum(0))
            return ndtr(-np.tensordot(weights, z, 1) / (spread + 1e-100))

        doubt = missing(sides)
        while doubt.mean() > target:
            weights, crossed = self._term_weights(sides, self._may_join(sides, widen))
            options = np.flatnonzero(((weights != 0) & (self.weights(sides) == 0))[near])
            if not len(options):
                break
            factors = self.terms.factors.T
            ends = np.where(crossed, factors[::-1], factors)[: len(sides), near[options]]
            gain = (weights[near] * units * np.tensordot(z, doubt))[options]
            for side, end in zip(sides, ends, strict=True):
                gain *= np.abs(self._correlation(side[0])[end]) ** CLOSENESS_POWER
            wider = self._joined(sides, ends[:, gain.argmax()].tolist())
            if wider is None or doubt.mean() - (after := missing(wider)).mean() < least_gain:
                break
            sides, doubt = wider, after
        return sides, doubt.mean(1)

    def _likeness(self, sides: Sides) -> Float[np.ndarray, " t"]:
        """Roughly each term's correlation with that of the leads, or 0 if it could not join."""
        close = [np.abs(self._correlation(side[0])) for side in sides]
        for each, side in zip(close, sides, strict=True):
            each[(each < self.min_correlation) & ~np.isin(np.arange(len(each)), side)] = 0.0
        first, second = self.terms.first, self.terms.second
        if len(sides) == 1:
            return self.terms.is_main * close[0][first]
        either_way = (close[a][first] * close[1 - a][second] for a in (0, 1))
        return ~self.terms.is_main * np.maximum(*either_way)

    def _joined(self, sides: Sides, ends: list[int]) -> Sides | None:
        if sides[0] is not sides[-1]:
            if ends[0] == ends[1]:
                return None
            return [
                list(dict.fromkeys([*side, end])) for side, end in zip(sides, ends, strict=True)
            ]
        if abs(self._correlation(ends[0])[ends[-1]]) < self.min_correlation:
            return None
        return [list(dict.fromkeys(sides[0] + ends))] * len(sides)

    def _may_join(self, sides: Sides, widen: bool) -> list[Bool[np.ndarray, " features"]]:
        free = np.full(len(self.features), True)
        free[[*self.group_of, *sides[0], *sides[-1]]] = False
        masks = []
        for side in sides:
            close = np.abs([self._correlation(member) for member in side]).min(0)
            mask = free & (close >= self.min_correlation) & (widen or side[0] not in self.group_of)
            mask[side] = True
            masks.append(mask)
        return masks

    def _term_weights(self, sides: Sides, masks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The weights if these features were members, and whether a term's order is reversed."""
        first, second = self.terms.first, self.terms.second
        per_lead = [
            mask * np.where(self._correlation(lead) < 0, -1, 1) * self.lengths / self.lengths[lead]
            for mask, (lead, *_) in zip(masks, sides, strict=True)
        ]
        if len(sides) == 1:
            return self.terms.is_main * per_lead[0][first], np.full(len(first), False)
        straight, crossed = (per_lead[a][first] * per_lead[1 - a][second] for a in (0, 1))
        return ~self.terms.is_main * np.where(straight != 0, straight, crossed), straight == 0

    def _correlation(self, feature: int) -> Float[np.ndarray, " features"]:
        if feature not in self.correlations:
            self.correlations[feature] = self.columns @ self.columns[feature]
            self.correlations[feature][other_levels(self.columns, feature)] = 0.0
        return self.correlations[feature]
