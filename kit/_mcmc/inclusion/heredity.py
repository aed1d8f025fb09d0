"""Pools of the units that heredity favours at present, whatever warm-up has seen.

A pair's odds rise a thousandfold when its second main effect comes in. In an ordinary pool it would
then be rare, and once in would stick. These pools hold units of one order, and depend only on the
findings of the other orders. A move within one leaves those as they are, and so is exact.
"""

from itertools import combinations, product

import numpy as np
from jaxtyping import Int

from kit._mcmc.inclusion import config
from kit._mcmc.inclusion.pool import Pool
from kit._model.inclusion import InclusionPrior
from kit._model.terms import Terms


def heredity_pool(
    rng: np.random.Generator, prior: InclusionPrior, units: Terms, order: int
) -> Pool:
    keys = np.unique(prior.keys(prior.units(_favoured(prior, units, order))))
    widths, own = prior.widths(prior.of_keys(keys)), prior.keys(units)
    chance = np.minimum(config.FAVOURED_IN_POOL / max(len(keys), 1), 1) / widths**0.5
    is_inside = np.isin(keys, own)
    is_drawn = is_inside | (rng.random(len(keys)) < chance)
    return Pool(prior.of_keys(keys), -np.log(chance), np.flatnonzero(is_inside)).part(is_drawn)


def _favoured(prior: InclusionPrior, units: Terms, order: int) -> Int[np.ndarray, "t order"]:
    """The columns of the parents of findings that are in, and of those with two parents in."""
    found = prior.findings(units)
    favoured = {
        own for each in found if len(each) == order + 1 for own in combinations(each, order)
    }
    parents = {each for each in found if len(each) == order - 1}
    if order == 2:
        parents |= {(each,) for each in prior.covariates}
    joined = ({*one, *other} for one, other in combinations(parents, 2))
    favoured |= {tuple(sorted(each)) for each in joined if len(each) == order}
    columns = {each: prior.firsts_of(each) for finding in favoured for each in finding}
    products = [own for each in favoured for own in product(*map(columns.__getitem__, each))]
    return np.array(products, int).reshape(-1, order)
