"""The pool: the few hundred units that one sweep chooses among.

It holds those that are in the model, and each other one with a chance q that warm-up fixes. Given
the pool, the posterior is the usual one on its subsets, with each unit's odds divided by q. So the
chain is exact, and reaches every unit (after Jankowiak, 2023; Liang, Livingstone and Griffin, 2022).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._mcmc.inclusion import config
from kit._model.inclusion import InclusionPrior
from kit._model.terms import NO_FACTOR, Terms
from kit._util.pytree import pytree


class Pool(NamedTuple):
    units: Terms  # in the order of their keys
    boost: Float[np.ndarray, " p"]  # log 1/q
    inside: Int[np.ndarray, " s"]  # the places of those that are in the model

    def part(self, is_kept: np.ndarray) -> "Pool":
        inside = (is_kept.cumsum() - 1)[self.inside[is_kept[self.inside]]]
        return Pool(self.units.take(is_kept), self.boost[is_kept], inside)


@dataclass(frozen=True)
class _Stratum:
    """Every product of a row of `left` with a column of each of `right`."""

    left: Int[np.ndarray, "l order"]
    right: list[Int[np.ndarray, " r"]]
    expected: float  # how many are drawn

    @cached_property
    def cells(self) -> float:
        return float(len(self.left) * np.prod([len(each) for each in self.right], dtype=float))

    @cached_property
    def rate(self) -> float:
        return min(self.expected / max(self.cells, 1), config.MOST_RATE)

    def draw(self, rng: np.random.Generator, order: int) -> Int[np.ndarray, "t order"]:
        """Each cell as often as a Poisson variable with this rate says."""
        count, own = rng.poisson(self.rate * self.cells), self.left.shape[1]
        factors, places = np.full((count, order), NO_FACTOR), rng.random((1 + order, count))
        factors[:, :own] = self.left[(places[-1] * len(self.left)).astype(int)]
        for at, each in enumerate(self.right):
            factors[:, own + at] = each[(places[at] * len(each)).astype(int)]
        return factors


@pytree
class PoolChances:
    """A unit can come from the list, or from any stratum that has it. A product with a hub has far
    higher odds than others. Without strata of its own it would seldom come, and then stick."""

    listed: Int[np.ndarray, " l"]  # keys, in order
    chance: Float[np.ndarray, " l"]
    hubs: Int[np.ndarray, " h"]  # columns
    hub_pairs: Int[np.ndarray, " e"]  # keys
    cold: float  # how many units each stratum draws


class Pools:
    """Draws pools by these chances."""

    def __init__(self, prior: InclusionPrior, chances: PoolChances) -> None:
        self.prior, self.chances = prior, chances
        structure, firsts, cold = prior.structure, prior.firsts, chances.cold
        of_role = [firsts[structure.role[firsts] == at] for at in range(len(structure.has_main))]
        squared, paired = firsts[structure.squared[firsts]], np.any(structure.pairs_with, 1)
        self.mains = _Stratum(firsts[:, None], [], cold)
        self.squares = _Stratum(np.column_stack([squared, squared]), [], cold / 2)
        self.of_hubs = _Stratum(chances.hubs[:, None], [firsts], cold * paired.any())
        self.of_hub_pairs = _Stratum(
            prior.of_keys(chances.hub_pairs).factors[:, :2], [firsts], cold
        )
        self.triples = _Stratum(firsts[:, None], [firsts] * 2, cold / 4 * structure.has_triples)
        roles = np.argwhere(np.triu(structure.pairs_with))
        pairs = [_Stratum(of_role[a][:, None], [of_role[b]], cold / 2) for a, b in roles]
        self.pair_rates = np.zeros((len(of_role),) * 2)  # two columns of one role have two cells
        for (a, b), stratum in zip(roles, pairs, strict=True):
            self.pair_rates[a, b] += stratum.rate
            self.pair_rates[b, a] += stratum.rate
        self.is_hub = np.zeros(len(prior.variable) + 1)
        self.is_hub[chances.hubs] = 1
        others = self.mains, self.squares, self.of_hubs, self.of_hub_pairs, self.triples
        self.strata = [each for each in (*others, *pairs) if each.rate * each.cells]

    def draw(self, rng: np.random.Generator, inside: Terms) -> Pool:
        prior, chances = self.prior, self.chances
        cold = prior.units(np.concatenate([each.draw(rng, prior.order) for each in self.strata]))
        if prior.whole.widest > 1:  # a unit costs by its width
            cold = cold.take(rng.random(cold.size) * prior.widths(cold) < 1)
        listed, own = (
            chances.listed[rng.random(len(chances.chance)) < chances.chance],
            prior.keys(inside),
        )
        keys = np.unique(np.concatenate([own, listed, prior.keys(cold)]))
        units = prior.of_keys(keys)
        return Pool(units, -np.log(self.chance(units)), np.searchsorted(keys, own))

    def chance(self, units: Terms) -> Float[np.ndarray, " u"]:
        """q."""
        prior, chances, first, second = self.prior, self.chances, units.first, units.second
        role = prior.structure.role
        rate = self.pair_rates[role[first], role[second]]
        rate += self.of_hubs.rate * (self.is_hub[first] + self.is_hub[second])
        rate = np.where(first == second, rate / 2 + self.squares.rate, rate)
        rate[units.is_main] = self.mains.rate
        if prior.structure.has_triples:
            triples = units.factors[is_triple := units.order == 3]
            pairs = prior.keys(Terms(factors=triples[:, [0, 1, 0, 2, 1, 2]].reshape(-1, 2)))
            hubs = np.isin(pairs, chances.hub_pairs).reshape(-1, 3).sum(1)
            rate[is_triple] = 6 * self.triples.rate + hubs * self.of_hub_pairs.rate
        cold = -np.expm1(-rate / prior.widths(units))
        if not len(chances.listed):
            return cold
        at = np.searchsorted(chances.listed, keys := prior.keys(units)) % len(chances.listed)
        return cold + (1 - cold) * chances.chance[at] * (chances.listed[at] == keys)
