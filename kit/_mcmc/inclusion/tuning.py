"""What warm-up learns for the spike-and-slab sampler. It is frozen before the first draw.

Any tuning gives an exact sampler; a good one gives a fast one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from kit._mcmc.inclusion import config
from kit._mcmc.inclusion.joint_moves import flip_odds, movable_variables
from kit._mcmc.inclusion.marginal import Marginal, Regression
from kit._mcmc.inclusion.pool import Pool, PoolChances
from kit._mcmc.inclusion.slots import Slots
from kit._model.inclusion import InclusionPrior
from kit._model.terms import NO_FACTOR, Terms
from kit._search.scores import Scorer, largest
from kit._util.arrays import PADDING, padded
from kit._util.pytree import pytree


@pytree
class Estimates:
    """Running means over the windows, of the inclusion probabilities."""

    keys: Int[np.ndarray, " u"]  # in order
    probability: Float[np.ndarray, " u"]

    @classmethod
    def added(cls, keys: list[np.ndarray], values: list[np.ndarray]) -> "Estimates":
        distinct, which = np.unique(np.concatenate(keys), return_inverse=True)
        total = np.bincount(which, np.concatenate(values), len(distinct))
        is_kept = total * config.MOST_FACTOR >= config.LEAST_CHANCE
        return cls(keys=distinct[is_kept], probability=total[is_kept])

    def best(self, count: int) -> Int[np.ndarray, " count"]:
        return self.keys[largest(self.probability, count)]


@pytree
class InclusionTuning:
    chances: PoolChances
    size: float  # how many units are in, on average
    hereditary: float  # and how many of those are pairs with both their main effects
    replacements: int
    neighbourhoods: Int[np.ndarray, "count size"]  # of variables, padded
    couples: Int[np.ndarray, "count 2"]  # of columns whose main effects may only work together
    estimates: Estimates
    firm: Int[np.ndarray, " f"]  # the keys of the units that nothing could replace

    @property
    def slots(self) -> int:
        """The pools of heredity see to the hereditary pairs."""
        others = max(self.size - self.hereditary, 0)
        return int(config.LEAST_SLOTS + config.SLOTS_PER_UNIT * others)

    @property
    def hub_slots(self) -> int:
        return config.HUB_SLOTS * (self.hereditary >= config.PAIRS_FOR_HUBS)

    def mobility(self, prior: InclusionPrior, units: Terms) -> Float[np.ndarray, " p"]:
        """A firm unit would come straight back. So would a cold product, with its weight of 1/q."""
        keys, listed = prior.keys(units), self.chances.listed
        is_listed = listed.searchsorted(keys) < listed.searchsorted(keys, "right")
        is_firm = (keys[:, None] == self.firm).any(1)
        return np.where(is_firm | ~(is_listed | units.is_main), config.LOW_MOBILITY, 1.0)


@dataclass(frozen=True, kw_only=True)
class Window:
    """A chain at the end of a window of warm-up, or at its start."""

    scorer: Scorer
    scanned: Terms  # the best pairs of the scan
    marginal: Marginal
    units: Terms
    visited: Int[np.ndarray, " v"]  # the keys of each sweep's units
    sweeps: int
    earlier: InclusionTuning | None

    @property
    def prior(self) -> InclusionPrior:
        return self.marginal.prior

    def tuning(self, rng: np.random.Generator) -> InclusionTuning:
        keys, values = self._estimated(rng)
        latest = Estimates.added(keys, values)
        if self.earlier is not None:
            old, kept = self.earlier.estimates, config.FORGETTING
            keys = [old.keys, *keys]
            values = [kept * old.probability, *((1 - kept) * each for each in values)]
        estimates, size = Estimates.added(keys, values), len(self.visited) / self.sweeps
        neighbourhoods = self._neighbourhoods()
        movable = np.isin(movable_variables(self.prior, self.units), neighbourhoods).sum()
        hereditary = self._hereditary()
        if hereditary >= config.PAIRS_FOR_HUBS:
            movable /= config.FEWER_REPLACEMENTS
        return InclusionTuning(
            chances=self._chances(self._with_floor(estimates), size),
            size=size,
            hereditary=hereditary,
            replacements=int(np.ceil(movable / config.VARIABLES_PER_REPLACEMENT)),
            neighbourhoods=neighbourhoods,
            couples=self._couples(),
            estimates=estimates,
            firm=latest.keys[latest.probability >= config.FIRM],
        )

    def _hereditary(self) -> float:
        """Of variables with one column. Their number wanders, so a low window counts for less."""
        visited = self.prior.of_keys(self.visited)
        mains = visited.first[visited.is_main & (self.prior.share[visited.first] == 1)]
        pairs = visited.factors[(visited.order == 2) & (visited.first != visited.second), :2]
        sweeps_in = np.bincount(mains, minlength=len(self.prior.variable))[pairs].min(1)
        latest = sweeps_in.sum() / self.sweeps**2
        earlier = 0.0 if self.earlier is None else self.earlier.hereditary
        return float(latest + config.FORGETTING * max(earlier - latest, 0))

    def _with_floor(self, estimates: Estimates) -> Estimates:
        """The odds of the scan's best pairs swing widely with what else is in."""
        scanned = self.prior.units(self.scanned.factors).unique()
        floor = config.SCANNED_FLOOR / (config.FIRST_RANKS + np.arange(scanned.size))
        return Estimates.added(
            [estimates.keys, self.prior.keys(scanned)], [estimates.probability, floor]
        )

    def _chances(self, estimates: Estimates, size: float) -> PoolChances:
        """A unit with high odds and a small chance would seldom come, and then stick."""
        prior, probability = self.prior, estimates.probability
        share = config.POOL_VALUES / config.LISTED_IN_POOL / self.marginal.rows.size
        share = float(np.clip(share, config.LEAST_POOL_SHARE, 1))
        room = max(share * config.LISTED_IN_POOL, config.LEAST_LISTED_PER_UNIT * size)
        chance, is_wide = (
            np.empty(len(probability)),
            prior.widths(prior.of_keys(estimates.keys)) > 1,
        )
        for part, count in ((~is_wide, room), (is_wide, max(config.WIDE_IN_POOL, size))):
            factors = np.geomspace(config.MOST_FACTOR, 1, 16)[:, None]
            options = np.minimum(factors * probability[part], 1)
            chance[part] = options[min((options.sum(1) > count).sum(), len(options) - 1)]
        return PoolChances(listed=estimates.keys, chance=chance, cold=share * config.COLD_IN_POOL)

    def _estimated(self, rng: np.random.Generator) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Keys and parts of their estimates: from the window's visits, and from exact odds now."""
        prior, own = self.prior, self.prior.keys(self.units)
        sources = [prior.keys(prior.units(each)) for each in self._candidates()]
        if self.earlier is not None:
            sources.append(self.earlier.estimates.best(2 * config.CANDIDATES))
        # The best of every source come first.
        ranks = np.concatenate([np.arange(len(each)) / max(len(each), 1) for each in sources])
        keys = np.concatenate([own, np.concatenate(sources)[np.argsort(ranks, kind="stable")]])
        keys = keys[np.sort(np.unique(keys, return_index=True)[1])]
        is_wide = prior.widths(prior.of_keys(keys)) > 1
        most = max(config.CANDIDATE_VALUES // self.marginal.rows.size, config.LEAST_CANDIDATES)
        wide = keys[is_wide][: len(own) + config.WIDE_CANDIDATES]
        narrow = np.sort(keys[~is_wide][: len(own) + most])
        keys = np.union1d(narrow, own)
        pool = Pool(prior.of_keys(keys), np.zeros(len(keys)), np.searchsorted(keys, own))
        exact = (
            Slots(rng, self.marginal, self.units, pool).probabilities(),
            self._wide_probabilities(wide),
        )
        visits = np.full(len(self.visited), 1 / self.sweeps)
        return [narrow, wide, self.visited], [each / 2 for each in (*exact, visits)]

    def _wide_probabilities(self, keys: np.ndarray) -> np.ndarray:
        prior, units, odds = self.prior, self.units, []
        regression, now = self._regression, prior.log_density(units)
        for key in keys[:, None]:
            flipped = flip_odds(self.marginal, regression, units, prior.of_keys(key))
            assert flipped is not None
            change = flipped[1] + prior.log_density(flipped[0]) - now
            odds.append(change * (flipped[0].size - units.size))
        return expit(np.array(odds))

    def _candidates(self) -> list[Int[np.ndarray, "t order"]]:
        """Lists of products of columns, each with its best first."""
        prior, hubs, count = self.prior, self._hubs, config.CANDIDATES
        d, z = len(prior.variable), self._scores[1:].ravel()
        hub, partner = np.divmod(largest(z, count), d)
        variables = np.isin(prior.variable[prior.firsts], prior.variable[hubs])
        near = np.append(hubs, prior.firsts[variables])[: int(count**0.5) * 2]
        a, b = np.tril_indices(len(near))
        found = [
            largest(self._scores[0], count)[:, None],
            np.column_stack([hubs[hub], partner]),
            self.scanned.factors[:count],
            np.append(hubs, prior.firsts[variables])[:, None],
            np.column_stack([near[a], near[b]]),
            self._stand_in_products(),
        ]
        if prior.structure.has_squares:
            squared = largest(self.scorer.squares(self._residual), count)
            found.append(np.column_stack([squared, squared]))
        if (pairs := self._hub_pairs).size:
            rows = self.marginal.rows
            z = (
                rows.features.project(rows.columns(pairs) * self._residual)
                / self.scorer.product_size
            )
            pair, third = np.divmod(largest(np.abs(z).ravel(), count), d)
            found.append(np.column_stack([pairs.factors[pair, :2], third]))
            pair, third = np.divmod(np.arange(pairs.size * len(hubs)), len(hubs))
            found.append(np.column_stack([pairs.factors[pair, :2], hubs[third]]))
        return found

    def _stand_in_products(self) -> Int[np.ndarray, "t order"]:
        """Each unit with each of its columns replaced by each of its stand-ins, nearest first."""
        found, ranks = [np.zeros((0, self.prior.order), int)], [np.arange(0)]
        for factors in self.units.factors:
            for at, column in enumerate(factors.tolist()):
                if len(others := self._stand_ins.get(column, ())):
                    found.append(np.tile(factors, (len(others), 1)))
                    found[-1][:, at] = others
                    ranks.append(np.arange(len(others)))
        return np.concatenate(found)[np.argsort(np.concatenate(ranks), kind="stable")]

    def _neighbourhoods(self) -> Int[np.ndarray, "count size"]:
        prior, structure = self.prior, self.prior.structure
        width = np.bincount(prior.variable)
        found = []
        for hub, others in self._stand_ins.items():
            variables = np.array(list(dict.fromkeys(prior.variable[np.append(hub, others)])))
            kinds = structure.role, structure.squared, width, prior.whole.width, prior.share
            is_alike = np.all([each[variables] == each[variables[0]] for each in kinds], axis=0)
            if len(alike := variables[is_alike][: config.NEIGHBOURS]) > 1:
                found.append(padded(np.sort(alike), config.NEIGHBOURS, PADDING))
        earlier = [] if self.earlier is None else list(self.earlier.neighbourhoods)
        return _distinct([*found, *earlier], config.NEIGHBOURS, 2 * config.MOST_HUBS)

    def _couples(self) -> Int[np.ndarray, "count 2"]:
        """Two correlated columns with opposite effects each match the residual little alone."""
        prior, z, found = self.prior, self._signed_scores, []
        for probe, correlation in zip(
            self._probes, self._correlations[len(self._hubs) :], strict=True
        ):
            near = np.flatnonzero(np.abs(correlation) >= config.LEAST_CORRELATION)
            free = (1 - correlation[near] ** 2).clip(min=1e-6)
            beside = np.abs(z[probe] - correlation[near] * z[near]) / np.sqrt(free)
            if beside.max(initial=0) >= config.COUPLE_Z > abs(z[probe]):
                couple = prior.units(np.array([[probe], [near[beside.argmax()]]])).unique()
                found += [np.sort(couple.first)] * (couple.size == 2)
        earlier = [] if self.earlier is None else list(self.earlier.couples)
        return _distinct([*found, *earlier], 2, config.MOST_COUPLES)

    @cached_property
    def _regression(self) -> Regression:
        return self.marginal.regression(self.units)

    @cached_property
    def _residual(self) -> Float[np.ndarray, " n"]:
        """Times the inverse of the covariance."""
        return self.marginal.whitener.solved(self._regression.residual)

    @cached_property
    def _most_hubs(self) -> int:
        affordable = config.SCORING_COST / np.prod(self.marginal.rows.features.shape, dtype=float)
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
        columns = dict.fromkeys(np.concatenate([self.units.features, covariates, often]).tolist())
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
        features, scorer = self.marginal.rows.features, self.scorer
        precision, lengths = scorer.problem.observed.precision, np.sqrt(scorer.information)
        own = np.append(self._hubs, self._probes)
        vectors = features[own] * precision / lengths[own, None]
        return features.project(np.vstack([vectors, scorer.normalize(self._residual)])) / lengths

    @property
    def _correlations(self) -> Float[np.ndarray, "h+p d"]:
        return self._projections[:-1]

    @property
    def _signed_scores(self) -> Float[np.ndarray, " d"]:
        return self._projections[-1]

    @cached_property
    def _stand_ins(self) -> dict[int, Int[np.ndarray, " s"]]:
        """Of each hub, nearest first."""
        found = {}
        for hub, correlation in zip(self._hubs.tolist(), self._correlations, strict=False):
            near = np.flatnonzero(np.abs(correlation) >= config.LEAST_CORRELATION)
            near = near[near != hub]
            found[hub] = near[largest(np.abs(correlation[near]), config.STAND_INS)]
        return found


def _distinct(rows: list[np.ndarray], width: int, count: int) -> Int[np.ndarray, "count width"]:
    """The first so many."""
    return np.array(list(dict.fromkeys(map(tuple, rows)))[:count], int).reshape(-1, width)
