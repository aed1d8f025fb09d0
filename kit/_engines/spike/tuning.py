"""What warm-up learns for the spike-and-slab sampler. It is frozen before the first draw.

Any tuning gives an exact sampler; a good one gives a fast one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._engines.spike.compiled import births, proposals
from kit._engines.spike.compiled.layout import InclusionTuning, Menu
from kit._engines.spike.marginal import Point
from kit._model.inclusion import MAINS, PAIRS, TRIPLES, InclusionPrior
from kit._model.terms import NO_FACTOR, Terms
from kit._search.neighbours import Neighbours, weighted_neighbours
from kit._search.scores import Scorer, largest

STEPS_PER_UNIT, LEAST_STEPS = 80, 1_000  # so a run takes a few times as long as the sweep's Python
STEP_VALUES, LEAST_STEPS_WITH_MANY_ROWS = 10**7, 200  # steps × rows, at most
FORGETTING = 0.7  # the share of the weights that a window keeps
CANDIDATES, MOST_LISTED = 1_000, 8_192  # from each source, and in all; a list must fit the cache
MOST_Z = 5.0  # a score counts as no higher, or one unit would take all the proposals
FAINT_Z = 2.0  # what a variable's scores have beyond this adds up to its promise as a hub
MOST_VISITS = 0.2  # of the sweeps that count for a unit, since one that is in cannot be added
FIRST_RANKS = 50  # the scan's pair of rank r has the weight 1 / (50 + r), whatever its score
# The list counts as so many more units than are in, since a few doubtful products can mix slowest.
LISTED_MAINS, LISTED_PRODUCTS = 2, 18
SEEN_PRODUCTS = 1.5  # the weight of those that have been in, beside each source of scores
COLD_MAINS = 0.2  # the share of the proposed main effects that ignores the list
MOST_HUBS, LEAST_HUBS, SCORING_COST = 64, 8, 1e9  # within that cost, in multiply-adds
HUB_RATE = 0.1  # a hub, whose products are scored, is in at least this share of the sweeps
LEAST_CORRELATION = 0.5  # of a stand-in
NEIGHBOURS = 16  # a hub and its nearest stand-ins, any of which may replace any other
SMOOTHING = 4  # a visit also counts for the columns within a quarter of the reach
PROBES, MOST_COUPLES = 32, 16  # columns for which a partner is sought, and couples that are kept
COUPLE_Z, COUPLE_PARTNERS = 4.0, 256  # of a probe beside its partner, one of so many neighbours


class _Weighted(NamedTuple):
    keys: Int[np.ndarray, " u"]
    weights: Float[np.ndarray, " u"]


def _mixed(parts: list[_Weighted], shares: list[float] | None = None) -> _Weighted:
    """Each part has its share of the weight, by default an equal one. The keys come in order."""
    keys, which = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
    each = zip(shares or np.ones(len(parts)), parts, strict=True)
    scaled = [share * part.weights / max(part.weights.sum(), 1e-300) for share, part in each]
    weights = np.bincount(which, np.concatenate(scaled), len(keys)).astype(float)
    kept = np.sort(largest(weights, MOST_LISTED))
    return _Weighted(keys[kept], weights[kept])


def _menu(latest: _Weighted, earlier: Menu | None) -> Menu:
    if earlier is not None:
        kept = _Weighted(earlier.keys, np.diff(earlier.starts))
        latest = _mixed([kept, latest], [FORGETTING, 1 - FORGETTING])
    return Menu.of(*latest)


def _best(z: np.ndarray) -> _Weighted:
    """The places of the highest scores, and roughly their Bayes factors."""
    at = largest(z.ravel(), CANDIDATES)
    return _Weighted(at, np.exp(np.minimum(z.flat[at], MOST_Z) ** 2 / 2))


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
        shares = [LISTED_MAINS + included[MAINS], LISTED_PRODUCTS + included[PAIRS:].sum()]
        latest = _mixed([self._mains(), self._products()], shares)
        listed = _menu(latest, earlier.listed if earlier else None)
        stand_ins, couples, has_list = self._stand_ins(), self._couples(), len(listed.keys) > 0
        steps = max(STEPS_PER_UNIT * len(self.visited) // self.sweeps, LEAST_STEPS)
        affordable = max(STEP_VALUES // self.scorer.problem.rows.size, LEAST_STEPS_WITH_MANY_ROWS)
        return InclusionTuning(
            steps=min(steps, affordable),
            moves=self._moves(has_list, len(stand_ins) > 0, len(couples) > 0),
            sources=self._sources(included, sum(shares) * has_list),
            listed=listed,
            partners=_menu(self._partners(), earlier.partners if earlier else None),
            stand_ins=stand_ins,
            couples=couples,
            reach=self._reach,
            included=included,
            class_odds=np.log((1 + included) / (self.prior.rarity + (size - included).clip(min=0))),
        )

    def _moves(self, has_list: bool, has_stand_ins: bool, has_couples: bool) -> np.ndarray:
        """Relative to the flips, where they have anything to do. A hub costs ten of the others."""
        shares, structure, is_linked = (
            np.ones(proposals.MOVES),
            self.prior.structure,
            self._reach > 0,
        )
        shares[proposals.EXCHANGE] = 0.05 * has_list
        shares[proposals.BRANCH] = 0.15 * np.any(structure.pairs_with)
        shares[proposals.HUB] = (
            0.05 if structure.has_triples else 0.005 * np.any(structure.pairs_with)
        )
        shares[proposals.COUPLE] = 0.01 * has_couples
        shares[proposals.STAND_IN] = (0.05 if is_linked else 0.2) * has_stand_ins
        shares[proposals.SLIDE], shares[proposals.SPLIT] = 0.3 * is_linked, 0.15 * is_linked
        shares[proposals.RENEW], shares[proposals.SCALE] = 0.01, 0.2
        return shares / shares.sum()

    def _sources(self, included: np.ndarray, listed: float) -> np.ndarray:
        """A class is proposed about as often as one of its findings is chosen to leave."""
        prior, shares = self.prior, np.zeros(births.SOURCES)
        has_siblings = prior.structure.has_squares or (prior.share[prior.firsts] < 1).any()
        shares[births.LISTED], shares[births.COLD] = listed, 1 + COLD_MAINS * included[MAINS]
        shares[births.AGAIN] = has_siblings * (1 + self.point.units.size / 2)
        rates = proposals.PRODUCT_HASTE * (included + 0.5)
        sources = np.array([births.COLD + 1, births.CHILD, births.JOINED])
        shares[sources] = np.any(prior.structure.pairs_with) * rates[PAIRS:TRIPLES]
        shares[sources + 1] = prior.structure.has_triples * np.add.reduceat(
            rates[TRIPLES:], [0, 1, 2]
        )
        return shares / shares.sum()

    def _units(self, weights: np.ndarray, *factors: np.ndarray) -> _Weighted:
        """The units of those products of columns that the model has."""
        units, exists = self.prior.holding(np.column_stack(factors))
        return _Weighted(self.prior.keys(units)[exists], weights[exists])

    @cached_property
    def _visits(self) -> tuple[Terms, Float[np.ndarray, " u"]]:
        keys, counts = np.unique(self.visited, return_counts=True)
        return self.prior.of_keys(keys), np.minimum(counts / self.sweeps, MOST_VISITS)

    def _smoothed(self, columns: np.ndarray, weights: np.ndarray) -> _Weighted:
        steps = np.arange(-(side := self._reach // SMOOTHING), side + 1)
        near = (columns[:, None] + steps).clip(0, len(self.prior.variable) - 1)
        return _Weighted(near.ravel(), weights.repeat(len(steps)))

    def _mains(self) -> _Weighted:
        units, visits = self._visits
        seen = self._smoothed(units.first[units.is_main], visits[units.is_main])
        return _mixed([self._units(odds, at) for at, odds in (_best(self._scores[0]), seen)])

    def _products(self) -> _Weighted:
        (units, visits), d = self._visits, len(self.prior.variable)
        parts = [self._units(visits[~units.is_main], units.factors[~units.is_main])]
        at, odds = _best(self._scores[1:])
        parts.append(self._units(odds, self._hubs[at // d], at % d))
        scanned = self.scanned.take(slice(CANDIDATES))
        at, odds = _best(self.scorer.terms(self._residual, scanned))
        parts.append(self._units(odds, scanned.factors[at]))
        # The odds of the scan's best pairs swing widely with what else is in.
        parts.append(self._units(1 / (FIRST_RANKS + np.arange(scanned.size)), scanned.factors))
        if self.prior.structure.has_squares:
            at, odds = _best(self.scorer.squares(self._residual))
            parts.append(self._units(odds, at, at))
        if self._hub_pairs.size:
            at, odds = _best(self._triple_scores)
            parts.append(self._units(odds, self._hub_pairs.factors[at // d, :2], at % d))
        return _mixed(parts, [SEEN_PRODUCTS] + [1] * (len(parts) - 1))

    def _partners(self) -> _Weighted:
        """The variables of the products that have been in, or that score well with the hubs."""
        (units, visits), scores = self._visits, (self._scores, self._triple_scores)
        excess = np.sum([np.maximum(z**2 - FAINT_Z**2, 0).sum(0) for z in scores], 0)
        many = largest(excess, MOST_HUBS // 4)
        unit, place = np.nonzero((units.factors != NO_FACTOR) & ~units.is_main[:, None])
        seen = self._smoothed(units.factors[unit, place], visits[unit])
        parts = _best(self._scores.max(0)), (many, excess[many] ** 2 + 1e-9), seen
        return _mixed([_Weighted(self.prior.variable[at], weights) for at, weights in parts])

    def _stand_ins(self) -> Int[np.ndarray, " links"]:
        variable = self.prior.variable
        found = [np.arange(0) if self.earlier is None else self.earlier.stand_ins]
        for hub in self._hubs:
            near = np.unique(variable[self._neighbours[hub].nearest(NEIGHBOURS).columns])
            found.append((near[:, None] * len(variable) + near)[near[:, None] != near])
        return np.unique(np.concatenate(found))

    @cached_property
    def _reach(self) -> int:
        """How many of a hub's neighbours on one side are stand-ins for it, in the median."""
        variable, reaches = self.prior.variable, []
        for hub in np.append(self._hubs, self._probes):
            own = np.arange(*np.searchsorted(variable, [variable[hub], variable[hub] + 1]))
            near = np.union1d(self._neighbours[hub].columns, own)
            gaps = near - np.arange(len(near))  # which is the same all along an unbroken run
            reaches.append(np.abs(variable[near[gaps == gaps[near == hub]]] - variable[hub]).max())
        return int(np.median(reaches))

    def _couples(self) -> Int[np.ndarray, "count 2"]:
        """Two correlated columns with opposite effects each match the residual little alone."""
        scorer, residual, found = self.scorer, self.scorer.normalize(self._residual), []
        for probe in self._probes:
            near, correlations = self._neighbours[probe].nearest(COUPLE_PARTNERS)
            own = np.append(probe, near)
            z = scorer.problem.rows.features[own] @ residual / np.sqrt(scorer.information[own])
            beside = np.abs(z[0] - correlations * z[1:]) / (1 - correlations**2).clip(1e-6) ** 0.5
            if beside.max(initial=0) >= COUPLE_Z > abs(z[0]):
                couple = self.prior.units(np.array([[probe], [near[beside.argmax()]]])).unique()
                found += [np.sort(couple.first)] * (couple.size == 2)
        found += [] if self.earlier is None else list(self.earlier.couples)
        return np.array(list(dict.fromkeys(map(tuple, found)))[:MOST_COUPLES], int).reshape(-1, 2)

    @cached_property
    def _residual(self) -> Float[np.ndarray, " n"]:
        """Times the inverse of the covariance."""
        units, marginal = self.point
        return marginal.whitener.solved(marginal.regression(units).residual)

    @property
    def _most_hubs(self) -> int:
        affordable = SCORING_COST / np.prod(self.scorer.problem.rows.features.shape, dtype=float)
        return int(np.clip(affordable, LEAST_HUBS, MOST_HUBS))

    def _often(self, values: np.ndarray) -> np.ndarray:
        distinct, counts = np.unique(values, return_counts=True)
        best = largest(counts, self._most_hubs)
        return distinct[best[counts[best] >= HUB_RATE * self.sweeps]]

    @cached_property
    def _hubs(self) -> Int[np.ndarray, " h"]:
        """Those of the present units first, since a stand-in may have been in only briefly."""
        visited = self.prior.of_keys(self.visited).factors
        covariates = np.flatnonzero(self.prior.is_covariate)[:LEAST_HUBS]
        often = self._often(visited[visited != NO_FACTOR])
        columns = np.concatenate([self.point.units.features, covariates, often])
        return np.array(list(dict.fromkeys(columns.tolist()))[: self._most_hubs], int)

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
    def _triple_scores(self) -> Float[np.ndarray, "pairs d"]:
        rows, residual = self.scorer.problem.rows, self.scorer.normalize(self._residual)
        if not self._hub_pairs.size:
            return np.zeros((0, len(rows.features)))
        columns = rows.columns(self._hub_pairs)
        lengths = np.sqrt(columns**2 @ self.scorer.problem.observed.precision).clip(min=1e-9)
        z = rows.features.project(columns * residual / lengths[:, None], rough=True)
        return np.abs(z / self.scorer.product_size)

    @cached_property
    def _probes(self) -> Int[np.ndarray, " p"]:
        return largest(self._scores[0], min(PROBES, self._most_hubs))

    @cached_property
    def _neighbours(self) -> dict[int, Neighbours]:
        """Of the hubs and the probes."""
        own = np.union1d(self._hubs, self._probes)
        return dict(zip(own, weighted_neighbours(self.scorer, own, LEAST_CORRELATION), strict=True))
