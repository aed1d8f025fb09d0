"""The pool: the few hundred units that one sweep chooses among.

It holds those that are in the model, and each other one with a chance q that warm-up fixes. Given
the pool, the posterior is the usual one on its subsets, with each unit's odds divided by q. So the
chain is exact, and reaches every unit (after Jankowiak, 2023; Liang et al., 2022).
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
class Stratum:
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


def thinned(rng: np.random.Generator, prior: InclusionPrior, units: Terms) -> Terms:
    """A unit costs by its width, so its rate is divided by that."""
    return units.take(rng.random(units.size) * prior.widths(units) < 1)


@pytree
class PoolChances:
    """A unit can come from the list, or as any other of its kind can."""

    listed: Int[np.ndarray, " l"]  # keys, in order
    chance: Float[np.ndarray, " l"]
    cold: float  # how many units each stratum draws


class Pools:
    """Draws pools by these chances."""

    def __init__(self, prior: InclusionPrior, chances: PoolChances) -> None:
        self.prior, self.chances = prior, chances
        structure, firsts, cold = prior.structure, prior.firsts, chances.cold
        of_role = [firsts[structure.role[firsts] == at] for at in range(len(structure.has_main))]
        squared = firsts[structure.squared[firsts]]
        self.mains = Stratum(firsts[:, None], [], cold)
        self.squares = Stratum(np.column_stack([squared, squared]), [], cold / 2)
        self.triples = Stratum(firsts[:, None], [firsts] * 2, cold / 4 * structure.has_triples)
        roles = np.argwhere(np.triu(structure.pairs_with))
        pairs = [Stratum(of_role[a][:, None], [of_role[b]], cold) for a, b in roles]
        self.pair_rates = np.zeros((len(of_role),) * 2)  # two columns of one role have two cells
        for (a, b), stratum in zip(roles, pairs, strict=True):
            self.pair_rates[a, b] += stratum.rate
            self.pair_rates[b, a] += stratum.rate
        others = self.mains, self.squares, self.triples
        self.strata = [each for each in (*others, *pairs) if each.rate * each.cells]

    def draw(self, rng: np.random.Generator, inside: Terms) -> Pool:
        prior, chances = self.prior, self.chances
        cold = prior.units(np.concatenate([each.draw(rng, prior.order) for each in self.strata]))
        cold = thinned(rng, prior, cold)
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
        rate[first == second] = rate[first == second] / 2 + self.squares.rate
        rate[units.is_main], rate[units.order == 3] = self.mains.rate, 6 * self.triples.rate
        cold = -np.expm1(-rate / prior.widths(units))
        if not len(chances.listed):
            return cold
        at = np.searchsorted(chances.listed, keys := prior.keys(units)) % len(chances.listed)
        return cold + (1 - cold) * chances.chance[at] * (chances.listed[at] == keys)
