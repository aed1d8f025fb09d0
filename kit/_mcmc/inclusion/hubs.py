"""Redrawing a hub: a main effect, with its pairs with the other main effects that are in.

Where such pairs are common, each main effect has several, and heredity holds it in for as long as
any of them is. This move is a slot for all of them at once. It proposes as if the pairs' columns
were orthogonal, so that it can sum over them, and a Metropolis step corrects for that.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._mcmc.inclusion import config
from kit._mcmc.inclusion.marginal import Marginal, Regression, log_bayes_factors
from kit._mcmc.inclusion.pool import Pool
from kit._mcmc.working_data import choose
from kit._model.covariance.slab import slab_variances
from kit._model.inclusion import MAINS, PAIRS, ascending
from kit._model.terms import NO_FACTOR, Terms


class _Fitted(NamedTuple):
    units: Terms
    inside: list[int]  # the main effects among them
    regression: Regression


class _Odds(NamedTuple):
    """Rough log odds of each main effect joining some units, and then of each of its pairs."""

    mains: Float[np.ndarray, " p"]
    pairs: Float[np.ndarray, "p inside"]

    def of(self, hub: int | None, has_pair: Bool[np.ndarray, " inside"]) -> float:
        return 0.0 if hub is None else self.mains[hub] + self.pairs[hub, has_pair].sum()


class Hubs:
    """Main effects are numbered by their place among the pool's whose variable has one column."""

    def __init__(
        self, rng: np.random.Generator, marginal: Marginal, units: Terms, pool: Pool
    ) -> None:
        self.marginal, prior = marginal, marginal.prior
        is_single = (prior.widths(pool.units) == 1) & (prior.share[pool.units.first] == 1)
        self.pool = pool.part(pool.units.is_main & is_single)
        self.columns = self.pool.units.first
        self.values = marginal.rows.features[self.columns]
        self.rough_values = self.values.astype(np.float32)
        self.white = marginal.whitener.apply(self.values)
        self.gram = self.white @ self.white.T
        self.exists = prior.structure.exists(self.columns[:, None], self.columns)
        self.main_variance, self.pair_variance = slab_variances(
            Terms(factors=np.array([[0, NO_FACTOR], [0, 1]])), marginal.scales
        )
        # A product's information is about the one column's times the other's mean square.
        squares = self.values**2
        self.mean_squares = squares.mean(1)
        self.information = squares @ marginal.observed.precision / marginal.scales.sigma**2

        self.rates = prior.draw_rates(rng, units)
        self.now = _Fitted(units, self.pool.inside.tolist(), marginal.regression(units))
        self.log_density = self._log_density(self.now)

    def redraw(self, rng: np.random.Generator, mobility: Float[np.ndarray, " p"]) -> None:
        """As in `Slots.redraw`."""
        old, inside = None, self.now.inside
        if rng.random() < config.TAKE_OUT:
            if not inside:
                return
            old = inside[rng.integers(len(inside))]
            if rng.random() >= mobility[old]:
                return
        rest, had_pair = self._without(old)
        odds = self._odds(rest)
        either_way = np.logaddexp(0, odds.pairs)
        weights = odds.mains + either_way.sum(1) + self.pool.boost + np.log(mobility)
        weights[self._is_barred(rest)] = -np.inf
        none = np.log((len(rest.inside) + 1) * (1 - config.TAKE_OUT) / config.TAKE_OUT)
        new, has_pair, proposed = None, had_pair, rest
        if (choice := choose(rng, np.append(weights, none))) < len(weights):
            new, chances = choice, np.exp(odds.pairs[choice] - either_way[choice])
            has_pair = rng.random(len(chances)) < chances
            proposed = self._with(rest, new, has_pair)
        elif old is None:
            return
        after = self._log_density(proposed)
        rough_gain = odds.of(new, has_pair) - odds.of(old, had_pair)
        if np.log(rng.random()) < after - self.log_density - rough_gain:
            self.now, self.log_density = proposed, after

    def _log_density(self, fitted: _Fitted) -> float:
        prior = self.marginal.prior
        return fitted.regression.log_density + prior.log_density(fitted.units, self.rates)

    def _without(self, hub: int | None) -> tuple[_Fitted, Bool[np.ndarray, " inside"]]:
        """Also returns with which of the others it had a pair."""
        units, inside, regression = self.now
        if hub is None:
            return self.now, np.full(len(inside), False)
        others = [each for each in inside if each != hub]
        is_hub = units.factors[:, :2] == self.columns[hub]
        is_partner = self._is_paired_with(units, others)
        pairs = is_partner & is_hub[..., None]
        is_kept = ~(pairs.any((1, 2)) | is_hub[:, 0] & units.is_main)
        dropped = np.flatnonzero(~is_kept.repeat(self.marginal.prior.widths(units)))
        regression = regression.without(len(self.marginal.rows.unpenalised) + dropped)
        return _Fitted(units.take(is_kept), others, regression), pairs.any((0, 1))

    def _with(self, rest: _Fitted, hub: int, has_pair: Bool[np.ndarray, " inside"]) -> _Fitted:
        marginal, partners = self.marginal, np.array(rest.inside, int)[has_pair]
        factors = np.full((1 + len(partners), marginal.prior.order), NO_FACTOR)
        factors[:, 0], factors[1:, 1] = self.columns[hub], self.columns[partners]
        added = Terms(factors=ascending(factors))
        products = marginal.whitener.apply(self.values[hub] * self.values[partners])
        regression = rest.regression.joined(
            np.concatenate([self.white[[hub]], products]), slab_variances(added, marginal.scales)
        )
        return _Fitted(Terms.join(rest.units, added), [*rest.inside, hub], regression)

    def _is_paired_with(self, units: Terms, mains: list[int]) -> Bool[np.ndarray, "u 2 mains"]:
        """For each factor of a unit, whether that is its pair with each of these."""
        other = np.where((units.order == 2)[:, None], units.factors[:, 1::-1], NO_FACTOR)
        return other[..., None] == self.columns[mains]

    def _is_barred(self, rest: _Fitted) -> Bool[np.ndarray, " p"]:
        """One that has such a pair already would take it along, so the move could not be undone."""
        paired = rest.units.factors[:, :2][self._is_paired_with(rest.units, rest.inside).any(2)]
        return (self.columns[:, None] == np.append(paired, self.columns[rest.inside])).any(1)

    def _odds(self, rest: _Fitted) -> _Odds:
        prior, inside = self.marginal.prior, np.array(rest.inside, int)
        residual = self.marginal.whitener.solved(rest.regression.residual)
        vectors = np.concatenate([residual[None], self.values[inside] * residual], dtype=np.float32)
        scores = self.rough_values @ vectors.T
        mains = log_bayes_factors(scores[:, 0], self._free_information(inside), self.main_variance)
        information = self.mean_squares[:, None] * self.information[inside]
        pairs = log_bayes_factors(scores[:, 1:], information, self.pair_variance)

        out, exists = np.log1p(-self.rates), self.exists[:, inside]
        entry = np.log(self.rates) - out
        # With a main effect, each pair that it could form moves up a class.
        mains += len(prior.firsts) * (out[PAIRS + 1] - out[PAIRS]) + exists.sum(1) * out[PAIRS + 2]
        return _Odds(mains + entry[MAINS], np.where(exists, pairs + entry[PAIRS + 2], -np.inf))

    def _free_information(self, inside: Int[np.ndarray, " inside"]) -> Float[np.ndarray, " p"]:
        """Of each main effect, given these ones."""
        cross = self.gram[inside]
        precision = cross[:, inside] + np.eye(len(inside)) / self.main_variance
        shared = np.einsum("kp,kp->p", cross, np.linalg.inv(precision) @ cross)
        return np.maximum(self.gram.diagonal() - shared, 0)
