"""Pools of the units that heredity favours at present, whatever warm-up has seen.

A pair's odds rise a hundredfold or more with each of its main effects that comes in. In an ordinary
pool it would then be rare, and once in would stick. These pools hold units of one order, and depend
only on the findings of the other orders. A move within one keeps those, and so is exact.
"""

from itertools import combinations

import numpy as np
from jaxtyping import Int

from kit._mcmc.inclusion import config
from kit._mcmc.inclusion.pool import Pool, Stratum, thinned
from kit._model.inclusion import InclusionPrior
from kit._model.terms import Terms

Findings = set[tuple[int, ...]]


def heredity_pool(
    rng: np.random.Generator, prior: InclusionPrior, units: Terms, order: int, cold: float
) -> tuple[Pool, int]:
    """Each parent of a finding that is in, and each finding with two parents in, is likely to be in
    it. Of those with one parent in, about `cold` are. Also returns how many are favoured so."""
    found = prior.findings(units)
    parents = {each for each in found if len(each) == order - 1}
    parents |= {(each,) for each in prior.covariates if order == 2}
    favoured = {own for f in found if len(f) == order + 1 for own in combinations(f, order)}
    joined = ({*one, *other} for one, other in combinations(parents, 2))
    favoured |= {tuple(sorted(each)) for each in joined if len(each) == order}
    listed = np.unique(prior.keys(prior.units(_columns(prior, favoured, order))))
    share = min(config.FAVOURED_PER_CHILD * cold / max(len(listed), 1), 1)
    stratum = Stratum(_columns(prior, parents, order - 1), [prior.firsts], cold)

    children = prior.units(stratum.draw(rng, prior.order))
    is_drawn = rng.random(len(listed)) * prior.widths(prior.of_keys(listed)) ** 0.5 < share
    own = prior.keys(units)
    drawn = own, listed[is_drawn], prior.keys(thinned(rng, prior, children))
    candidates = prior.of_keys(keys := np.unique(np.concatenate(drawn)))
    variables, widths = prior.variable[candidates.factors], prior.widths(candidates)
    # A square belongs to a main effect, so a move of the pairs must hold it.
    is_movable = candidates.order == order
    is_movable &= candidates.first != candidates.second
    own_parents = (combinations(factors, order - 1) for factors in variables[:, :order].tolist())
    counts = [len(parents.intersection(each)) for each in own_parents]
    missed = np.exp(-stratum.rate * np.array(counts) / widths)
    chance = is_movable * (1 - missed * (1 - np.isin(keys, listed) * share / widths**0.5))
    pool = Pool(candidates, -np.log(chance.clip(min=1e-300)), np.searchsorted(keys, own))
    return pool.part(chance > 0), len(listed)


def _columns(prior: InclusionPrior, found: Findings, order: int) -> Int[np.ndarray, "t order"]:
    """The factors of all their units."""
    return prior.units_of(np.array(sorted(found), int).reshape(len(found), order))
