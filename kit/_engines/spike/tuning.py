"""What warm-up learns for the spike-and-slab sampler. It is frozen before the first draw.

Any tuning gives an exact sampler; a good one gives a fast one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from kit._engines.spike import config
from kit._engines.spike.compiled import births, proposals
from kit._engines.spike.marginal import Point
from kit._model.inclusion import MAINS, PAIRS, TRIPLES, InclusionPrior
from kit._model.terms import NO_FACTOR, Terms
from kit._search.scores import Scorer, largest
from kit._util.pytree import pytree


@pytree
class Weighted:
    keys: Int[np.ndarray, " u"]  # in order
    weights: Float[np.ndarray, " u"]

    @classmethod
    def mixed(cls, *parts: tuple[float, "Weighted"]) -> "Weighted":
        """Each part has this share of the weight. Their keys may repeat, and be in any order."""
        keys, which = np.unique(np.concatenate([p.keys for _, p in parts]), return_inverse=True)
        each = [share * p.weights / max(p.weights.sum(), 1e-300) for share, p in parts]
        weights = np.bincount(which, np.concatenate(each), len(keys)).astype(float)
        kept = np.sort(largest(weights, config.MOST_LISTED))
        return cls(keys=keys[kept], weights=weights[kept])

    def after(self, earlier: "Weighted | None") -> "Weighted":
        if earlier is None:
            return self
        return Weighted.mixed((config.FORGETTING, earlier), (1 - config.FORGETTING, self))


@pytree
class InclusionTuning:
    steps: int  # a sweep
    moves: Float[np.ndarray, " moves"]  # their shares of the steps
    sources: Float[np.ndarray, " sources"]  # their shares of the units that are proposed
    listed: Weighted  # units
    partners: Weighted  # variables, for products with a finding that is in
    stand_ins: Int[np.ndarray, " links"]  # these three are the `Links`
    couples: Int[np.ndarray, "count 2"]
    reach: int
    included: Float[np.ndarray, " classes"]  # how many findings of each, as a running mean
    class_odds: Float[np.ndarray, " classes"]  # the logs, of their rates


@dataclass(frozen=True, kw_only=True)
class Window:
    """A chain at the end of a window of warm-up, or at its start."""

    scorer: Scorer
    scanned: Terms  # the best pairs of the scan
    point: Point
    visited: Int[np.ndarray, " v"]  # the keys of each sweep's units
    sweeps: int
    earlier: InclusionTuning | None

    @property
    def prior(self) -> InclusionPrior:
        return self.point.marginal.prior

    def tuning(self) -> InclusionTuning:
        earlier, (included, size) = self.earlier, self.prior.census(self.point.units)
        if earlier is not None:
            included = (included + earlier.included) / 2
        mains = config.LISTED_MAINS + included[MAINS]
        products = config.LISTED_PRODUCTS + included[PAIRS:].sum()
        listed = Weighted.mixed((mains, self._mains), (products, self._products))
        listed = listed.after(earlier.listed if earlier else None)
        stand_ins, couples = self._stand_ins(), self._couples()
        steps = max(config.STEPS_PER_UNIT * len(self.visited) // self.sweeps, config.LEAST_STEPS)
        affordable = config.STEP_VALUES // self.scorer.problem.rows.size
        return InclusionTuning(
            steps=min(steps, max(affordable, config.LEAST_STEPS_WITH_MANY_ROWS)),
            moves=self._moves(len(listed.keys) > 0, len(stand_ins) > 0, len(couples) > 0),
            sources=self._sources(included, (mains + products) * (len(listed.keys) > 0)),
            listed=listed,
            partners=self._partners().after(earlier.partners if earlier else None),
            stand_ins=stand_ins,
            couples=couples,
            reach=self._reach,
            included=included,
            class_odds=np.log((1 + included) / (self.prior.rarity + (size - included).clip(min=0))),
        )

    def _moves(self, has_list: bool, has_stand_ins: bool, has_couples: bool) -> np.ndarray:
        shares, is_linked = np.zeros(proposals.MOVES), self._reach > 0
        shares[proposals.FLIP] = config.FLIPS
        shares[proposals.EXCHANGE] = config.EXCHANGES * has_list
        shares[proposals.BRANCH] = config.BRANCHES * self._has_pairs
        hubs = config.HUBS_WITH_TRIPLES if self.prior.structure.has_triples else config.HUBS
        shares[proposals.HUB] = hubs * self._has_pairs
        shares[proposals.COUPLE] = config.COUPLES * has_couples
        stand_in = config.STAND_INS_OF_LINKED if is_linked else config.STAND_IN_MOVES
        shares[proposals.STAND_IN] = stand_in * has_stand_ins
        shares[proposals.SLIDE] = config.SLIDES * is_linked
        shares[proposals.SPLIT] = config.SPLITS * is_linked
        shares[proposals.RENEW], shares[proposals.SCALE] = config.RENEWALS, config.SCALE_MOVES
        return shares / shares.sum()

    def _sources(self, included: np.ndarray, listed: float) -> np.ndarray:
        """A class is proposed about as often as one of its findings is chosen to leave."""
        prior, shares, rates = self.prior, np.zeros(births.SOURCES), included + 0.5
        shares[births.LISTED] = listed
        has_siblings = prior.structure.has_squares or (prior.share[prior.firsts] < 1).any()
        shares[births.AGAIN] = has_siblings * (1 + self.point.units.size / 2)
        shares[births.COLD] = 1 + config.COLD_MAINS * included[MAINS]
        sources = np.array([births.COLD + 1, births.CHILD, births.JOINED])
        shares[sources] = self._has_pairs * config.PRODUCT_HASTE * rates[PAIRS:TRIPLES]
        if prior.structure.has_triples:
            shares[sources + 1] = config.PRODUCT_HASTE * np.add.reduceat(rates[TRIPLES:], [0, 1, 2])
        return shares / shares.sum()

    @property
    def _has_pairs(self) -> bool:
        return bool(np.any(self.prior.structure.pairs_with))

    def _weighted(self, factors: Int[np.ndarray, "t order"], weights: np.ndarray) -> Weighted:
        """The units of those products of columns that the model has."""
        units, exists = self.prior.holding(factors)
        return Weighted(keys=self.prior.keys(units)[exists], weights=weights[exists])

    def _best(self, z: np.ndarray) -> tuple[Int[np.ndarray, " c"], Float[np.ndarray, " c"]]:
        """The places of the highest scores, and roughly their Bayes factors."""
        at = largest(z, config.CANDIDATES)
        return at, np.exp(np.minimum(z[at], config.MOST_Z) ** 2 / 2)

    @cached_property
    def _visits(self) -> tuple[Terms, Float[np.ndarray, " u"]]:
        keys, counts = np.unique(self.visited, return_counts=True)
        return self.prior.of_keys(keys), np.minimum(counts / self.sweeps, config.MOST_VISITS)

    def _smoothed(self, columns: np.ndarray, weights: np.ndarray) -> Weighted:
        steps = np.arange(-(side := self._reach // config.SMOOTHING), side + 1)
        near = (columns[:, None] + steps).clip(0, len(self.prior.variable) - 1)
        return Weighted(keys=near.ravel(), weights=weights.repeat(len(steps)))

    @cached_property
    def _mains(self) -> Weighted:
        (units, visits), (best, odds) = self._visits, self._best(self._scores[0])
        seen = self._smoothed(units.first[units.is_main], visits[units.is_main])
        return Weighted.mixed(
            (1, self._weighted(best[:, None], odds)),
            (1, self._weighted(seen.keys[:, None], seen.weights)),
        )

    @cached_property
    def _products(self) -> Weighted:
        (units, visits), hubs, d = self._visits, self._hubs, len(self.prior.variable)
        best, odds = self._best(self._scores[1:].ravel())
        scanned = self.scanned.take(slice(config.CANDIDATES))
        scanned_best, scanned_odds = self._best(self.scorer.terms(self._residual, scanned))
        parts = [
            self._weighted(np.column_stack([hubs[best // d], best % d]), odds),
            self._weighted(scanned.factors[scanned_best], scanned_odds),
            # The odds of the scan's best pairs swing widely with what else is in.
            self._weighted(scanned.factors, 1 / (config.FIRST_RANKS + np.arange(scanned.size))),
        ]
        if self.prior.structure.has_squares:
            best, odds = self._best(self.scorer.squares(self._residual))
            parts.append(self._weighted(np.column_stack([best, best]), odds))
        best, odds = self._best(self._triple_scores.ravel())
        triples = np.column_stack([self._hub_pairs.factors[best // d, :2], best % d])
        parts += [self._weighted(triples, odds)] if len(best) else []
        seen = self._weighted(units.factors[~units.is_main], visits[~units.is_main])
        return Weighted.mixed((config.SEEN_PRODUCTS, seen), *((1, each) for each in parts))

    @cached_property
    def _triple_scores(self) -> Float[np.ndarray, "pairs d"]:
        rows, residual = self.scorer.problem.rows, self.scorer.normalize(self._residual)
        if not self._hub_pairs.size:
            return np.zeros((0, len(rows.features)))
        columns = rows.columns(self._hub_pairs)
        lengths = np.sqrt(columns**2 @ self.scorer.problem.observed.precision).clip(min=1e-9)
        z = rows.features.project(columns * residual / lengths[:, None])
        return np.abs(z / self.scorer.product_size)

    def _partners(self) -> Weighted:
        """The variables of the products that have been in, or that score well with the hubs."""
        (units, visits), variable = self._visits, self.prior.variable
        best, odds = self._best(self._scores.max(0))
        scores = self._scores, self._triple_scores
        excess = np.sum([np.maximum(z**2 - config.FAINT_Z**2, 0).sum(0) for z in scores], 0)
        many = largest(excess, config.MOST_HUBS // 4)
        unit, place = np.nonzero((units.factors != NO_FACTOR) & ~units.is_main[:, None])
        seen = self._smoothed(units.factors[unit, place], visits[unit])
        return Weighted.mixed(
            (1, Weighted(keys=variable[best], weights=odds)),
            (1, Weighted(keys=variable[many], weights=excess[many] ** 2 + 1e-9)),
            (1, Weighted(keys=variable[seen.keys], weights=seen.weights)),
        )

    def _stand_ins(self) -> Int[np.ndarray, " links"]:
        variable = self.prior.variable
        found = [np.arange(0) if self.earlier is None else self.earlier.stand_ins]
        for correlation in np.abs(self._correlations[: len(self._hubs)]):
            near = np.flatnonzero(correlation >= config.LEAST_CORRELATION)
            near = np.unique(variable[near[largest(correlation[near], config.NEIGHBOURS)]])
            found.append((near[:, None] * len(variable) + near)[near[:, None] != near])
        return np.unique(np.concatenate(found))

    @cached_property
    def _reach(self) -> int:
        """How many of a hub's neighbours on one side are stand-ins for it, in the median."""
        variable, runs = self.prior.variable, []
        for hub, correlation in zip(
            np.append(self._hubs, self._probes), self._correlations, strict=True
        ):
            is_near = (np.abs(correlation) >= config.LEAST_CORRELATION) | (
                variable == variable[hub]
            )
            sides = variable[hub:], variable[hub::-1]
            ends = (np.append(each, False).argmin() for each in (is_near[hub:], is_near[hub::-1]))
            runs.append(
                max(abs(own[end - 1] - own[0]) for own, end in zip(sides, ends, strict=True))
            )
        return int(np.median(runs))

    def _couples(self) -> Int[np.ndarray, "count 2"]:
        """Two correlated columns with opposite effects each match the residual little alone."""
        prior, z, found = self.prior, self._projections[-1], []
        for probe, correlation in zip(
            self._probes, self._correlations[len(self._hubs) :], strict=True
        ):
            near = np.flatnonzero(np.abs(correlation) >= config.LEAST_CORRELATION)
            free = (1 - correlation[near] ** 2).clip(min=1e-6)
            beside = np.abs(z[probe] - correlation[near] * z[near]) / np.sqrt(free)
            if beside.max(initial=0) >= config.COUPLE_Z > abs(z[probe]):
                couple = prior.units(np.array([[probe], [near[beside.argmax()]]])).unique()
                found += [np.sort(couple.first)] * (couple.size == 2)
        found += [] if self.earlier is None else list(self.earlier.couples)
        distinct = list(dict.fromkeys(map(tuple, found)))
        return np.array(distinct[: config.MOST_COUPLES], int).reshape(-1, 2)

    @cached_property
    def _residual(self) -> Float[np.ndarray, " n"]:
        """Times the inverse of the covariance."""
        units, marginal = self.point
        return marginal.whitener.solved(marginal.regression(units).residual)

    @cached_property
    def _most_hubs(self) -> int:
        affordable = config.SCORING_COST / np.prod(
            self.scorer.problem.rows.features.shape, dtype=float
        )
        return int(np.clip(affordable, config.LEAST_HUBS, config.MOST_HUBS))

    def _often(self, values: np.ndarray) -> np.ndarray:
        distinct, counts = np.unique(values, return_counts=True)
        best = largest(counts, self._most_hubs)
        return distinct[best[counts[best] >= config.HUB_RATE * self.sweeps]]

    @cached_property
    def _hubs(self) -> Int[np.ndarray, " h"]:
        """Those of the present units first, since a stand-in may have been in only briefly."""
        visited = self.prior.of_keys(self.visited).factors
        covariates = np.flatnonzero(self.prior.is_covariate)[: config.LEAST_HUBS]
        often = self._often(visited[visited != NO_FACTOR])
        columns = dict.fromkeys(
            np.concatenate([self.point.units.features, covariates, often]).tolist()
        )
        return np.array(list(columns)[: self._most_hubs], int)

    @cached_property
    def _hub_pairs(self) -> Terms:
        """For triples: those of the units, and each two factors of a triple."""
        prior = self.prior
        if not prior.structure.has_triples:
            return prior.of_keys(np.arange(0))
        factors = prior.of_keys(self.visited).factors[:, [0, 1, 0, 2, 1, 2]].reshape(-1, 2)
        is_pair = (factors != NO_FACTOR).all(1) & (factors[:, 0] != factors[:, 1])
        return prior.of_keys(self._often(prior.keys(Terms(factors=factors[is_pair]))))

    @cached_property
    def _scores(self) -> Float[np.ndarray, "h+1 d"]:
        return self.scorer.features(self._residual, self._hubs)

    @cached_property
    def _probes(self) -> Int[np.ndarray, " p"]:
        return largest(self._scores[0], min(config.PROBES, self._most_hubs))

    @cached_property
    def _projections(self) -> Float[np.ndarray, "h+p+1 d"]:
        """Of the unit-length hubs and probes, and of the residual, on each unit-length column."""
        features, scorer = self.scorer.problem.rows.features, self.scorer
        precision, lengths = scorer.problem.observed.precision, np.sqrt(scorer.information)
        own = np.append(self._hubs, self._probes)
        vectors = features[own] * precision / lengths[own, None]
        return features.project(np.vstack([vectors, scorer.normalize(self._residual)])) / lengths

    @property
    def _correlations(self) -> Float[np.ndarray, "h+p d"]:
        return self._projections[:-1]
