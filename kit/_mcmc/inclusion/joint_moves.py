"""Moves that change several terms at once, which single slots would seldom do in turn."""

import numpy as np
from jaxtyping import Int

from kit._mcmc.inclusion.marginal import Marginal, Regression
from kit._mcmc.inclusion.pool import Pool
from kit._mcmc.working_data import choose
from kit._model.covariance.slab import slab_variances
from kit._model.inclusion import InclusionPrior, ascending
from kit._model.terms import NO_FACTOR, Terms
from kit._util.arrays import PADDING


def flip(
    rng: np.random.Generator,
    marginal: Marginal,
    units: Terms,
    sets: list[Terms],
    boosts: np.ndarray,
) -> Terms:
    """In random order, each set that is all in or all out may become the other, by Metropolis.
    `boosts` are added to the sets' log odds."""
    if not sets:
        return units
    regression, log_prior = marginal.regression(units), marginal.prior.log_density(units)
    for at in rng.permutation(len(sets)):
        if (flipped := flip_odds(marginal, regression, units, sets[at])) is None:
            continue
        proposed, gain = flipped
        after = marginal.prior.log_density(proposed)
        boost = boosts[at] * np.sign(proposed.size - units.size)
        if np.log(rng.random()) < gain + after - log_prior + boost:
            units, regression, log_prior = proposed, marginal.regression(proposed), after
    return units


def flip_odds(
    marginal: Marginal, regression: Regression, units: Terms, chosen: Terms
) -> tuple[Terms, float] | None:
    """The units with the chosen ones flipped, and the gain in log likelihood."""
    prior = marginal.prior
    is_chosen = (prior.keys(units)[:, None] == prior.keys(chosen)).any(1)
    if not is_chosen.any():
        terms = prior.terms(chosen)
        variances = slab_variances(terms, marginal.scales)
        return Terms.join(units, chosen), regression.gains(marginal.white(terms)[None], variances)[
            0
        ]
    if is_chosen.sum() < chosen.size:
        return None
    places = len(marginal.rows.unpenalised) + np.flatnonzero(is_chosen.repeat(prior.widths(units)))
    return units.take(~is_chosen), -regression.loss(places)


def flip_wide(rng: np.random.Generator, marginal: Marginal, units: Terms, pool: Pool) -> Terms:
    """Each of the pool's units of several terms."""
    wide = np.flatnonzero(marginal.prior.widths(pool.units) > 1)
    return flip(rng, marginal, units, [pool.units.take([at]) for at in wide], pool.boost[wide])


def movable_variables(prior: InclusionPrior, units: Terms) -> Int[np.ndarray, " v"]:
    """Those in several terms."""
    factors = prior.terms(units).factors
    used, counts = np.unique(prior.variable[factors[factors != NO_FACTOR]], return_counts=True)
    return used[counts > 1]


def replace_variable(
    rng: np.random.Generator,
    marginal: Marginal,
    units: Terms,
    neighbourhoods: Int[np.ndarray, "count size"],
) -> Terms:
    """A Gibbs step in which one variable gives way to a stand-in in all of its terms.

    Heredity ties a pair to its main effect's very column, so neither could move alone. The
    variables of a neighbourhood are of one kind, so the prior stays the same. So does the number of
    neighbourhoods and variables that could have been chosen, but for the ratio below.
    """
    prior = marginal.prior
    variables = np.where(units.factors == NO_FACTOR, NO_FACTOR, prior.variable[units.factors])
    movable = movable_variables(prior, units)
    if not len(movable):
        return units
    old = movable[rng.integers(len(movable))]
    holding = np.flatnonzero((neighbourhoods == old).any(1))
    if not len(holding):
        return units
    choices = neighbourhoods[holding[rng.integers(len(holding))]]
    is_taken = (choices[:, None] == variables.ravel()).any(1) & (choices != old)
    choices = choices[(choices != PADDING) & ~is_taken]
    has_old = (variables == old).any(1)
    others, terms = units.take(~has_old), prior.terms(units.take(has_old))

    def replaced(own: Terms, new: np.ndarray) -> np.ndarray:
        is_old = (prior.variable[own.factors] == old) & (own.factors != NO_FACTOR)
        return ascending(own.factors + is_old * (new - old)[..., None, None])

    white = marginal.white(Terms(factors=replaced(terms, choices).reshape(-1, prior.order)))
    gains = marginal.regression(others).gains(
        white.reshape(len(choices), terms.size, -1), slab_variances(terms, marginal.scales)
    )
    # From a variable that more neighbourhoods hold, this one is less likely to be chosen.
    gains -= np.log((neighbourhoods.ravel() == choices[:, None]).sum(1))
    new = replaced(units.take(has_old), choices[choose(rng, gains)])
    return Terms.join(others, Terms(factors=new))
