"""Redrawing a slot: take one unit out, or none, and draw one in, or none, from the whole pool.

That adds, drops, and swaps between correlated stand-ins, all as one Gibbs step. Flipping each unit
in turn cannot swap, but adds and drops far more for its cost. Both move the pool's units of one
term. Any other is held as it is.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from kit._mcmc.inclusion import config
from kit._mcmc.inclusion.marginal import Marginal, Regression
from kit._mcmc.inclusion.odds import PriorOdds
from kit._mcmc.inclusion.pool import Pool
from kit._model.covariance.slab import slab_variances
from kit._model.terms import Terms


def _gain(information: np.ndarray, score: np.ndarray) -> Float[np.ndarray, " p"]:
    """A column's log Bayes factor, plus the log of its prior sd."""
    return (score * score / information - np.log(information)) / 2


class Swept:
    """The regression of every column of a pool, and of the response, on those that are inside.

    This is the sweep operator (Goodnight, 1979). A row of `matrix` is a column inside: its
    coefficient for each of the pool's, then for the response, then its posterior covariances.
    """

    def __init__(self, marginal: Marginal, held: Terms, movable: Terms) -> None:
        """The `held` terms, like the unpenalised columns, are always inside."""
        self.fixed, self.fixed_variances = (
            marginal.whitener.apply(marginal.columns(held)),
            marginal.variances(held),
        )
        columns, variances = marginal.white(movable), slab_variances(movable, marginal.scales)
        self.columns, self.variances, response = columns, variances, marginal.response
        self.response, self.size = response, len(columns)
        self.precision, self.norms = 1 / variances, np.einsum("pm,pm->p", columns, columns)

    def rebuild(self, inside: list[int]) -> None:
        p, first = self.size, len(self.fixed_variances)
        both = Regression(
            np.concatenate([self.fixed, self.columns[inside]]),
            self.response,
            np.concatenate([self.fixed_variances, self.variances[inside]]),
        )
        k, room = len(both.mean), len(both.mean) + config.SPARE_ROWS
        self.gram, self.matrix = np.zeros((room, p)), np.zeros((room, p + 1 + room))
        self.gram[:k] = both.columns @ self.columns.T
        shared = both.root @ self.gram[:k]
        self.matrix[:k, :p], self.matrix[:k, p] = both.root.T @ shared, both.mean
        self.matrix[:k, p + 1 : p + 1 + k] = both.root.T @ both.root
        # Each column's posterior precision, and its product with the residual, if it came in.
        self.information = self.norms - np.einsum("kp,kp->p", shared, shared) + self.precision
        self.score = self.columns @ both.residual
        self.row_of = dict(zip(inside, range(first, k), strict=True))
        self.free = list(range(k, room))

    def without(self, column: int | None) -> tuple[np.ndarray, np.ndarray]:
        """`information` and `score`, if this one were out."""
        if column is None:
            return self.information, self.score
        p, row = self.size, self.matrix[at := self.row_of[column]]
        scaled = row[:p] / row[p + 1 + at]
        return self.information + scaled * row[:p], self.score + scaled * row[p]

    def gains(self) -> Float[np.ndarray, " p"]:
        """The `_gain` of each column given the others, whether it is in or out."""
        information = np.maximum(self.information, self.precision)  # as it is, but for rounding
        score, p = self.score.copy(), self.size
        inside, rows = (np.fromiter(each, int) for each in (self.row_of, self.row_of.values()))
        information[inside] = 1 / self.matrix[rows, p + 1 + rows]
        score[inside] = self.matrix[rows, p] * information[inside]
        return _gain(information, score)

    def drop(self, column: int, information: np.ndarray, score: np.ndarray) -> None:
        """With what `without` gave."""
        self.information, self.score, at = information, score, self.row_of.pop(column)
        covariance = self.matrix[:, self.size + 1 + at]
        self.matrix -= (covariance / covariance[at])[:, None] * self.matrix[at]
        self.matrix[:, self.size + 1 + at] = 0.0
        self.free.append(at)

    def add(self, column: int) -> None:
        # Nearly all of a column can lie in those inside, and rounding then swamps the rest.
        if not self.free or self.information[column] < config.LEAST_PIVOT * self.norms[column]:
            self.rebuild([*self.row_of, column])
            return
        p, at = self.size, self.free.pop()
        self.row_of[column], self.gram[at] = at, self.columns @ self.columns[column]
        coefficients = self.matrix[:, column].copy()
        outside = self.gram[at] - coefficients @ self.gram
        coefficients[at] = -1.0
        row = np.concatenate([outside, self.score[column : column + 1], -coefficients])
        row /= self.information[column]
        self.matrix -= coefficients[:, None] * row
        self.information = self.information - outside * row[:p]
        self.score = self.score - outside * row[p]


class Slots:
    """Units are numbered by their place among the pool's that have one term."""

    def __init__(
        self, rng: np.random.Generator, marginal: Marginal, inside: Terms, pool: Pool
    ) -> None:
        prior = marginal.prior
        pool = pool.part(prior.widths(pool.units) == 1)
        self.held = inside.take(
            (prior.keys(inside)[:, None] != prior.keys(pool.units)[pool.inside]).all(1)
        )
        self.units, self.inside, self.most = pool.units, pool.inside.tolist(), prior.most
        self.swept = Swept(marginal, prior.terms(self.held), self.units)
        self.swept.rebuild(self.inside)
        self.prior, self.odds = prior, PriorOdds(prior, Terms.join(self.units, self.held))
        for unit in (*self.inside, *range(self.units.size, self.units.size + self.held.size)):
            self.odds.change(unit, 1)
        self.draw_rates(rng)
        self.constant = pool.boost - np.log(self.swept.variances) / 2
        self.if_out = self.constant.copy()
        self.if_out[self.inside] = -np.inf

    @property
    def included(self) -> Terms:
        return Terms.join(self.units.take(np.sort(self.inside).astype(int)), self.held)

    def draw_rates(self, rng: np.random.Generator) -> None:
        self.odds.set_rates(self.prior.draw_rates(rng, self.included))

    def flip_each(self, rng: np.random.Generator, rounds: int) -> None:
        """In random order, propose to add or drop every unit. Each round has rates of its own.

        Nothing changes between two accepted proposals, so all the refused ones cost one step.
        """
        for turn in range(rounds):
            if turn:
                self.draw_rates(rng)
            order = rng.permutation(self.units.size)
            thresholds, at = -rng.standard_exponential(len(order)), 0
            while (skipped := self._first_flip(order[at:], thresholds[at:])) is not None:
                unit, at = int(order[at + skipped]), at + skipped + 1
                if self.odds.is_in[unit]:
                    self._leave(unit)
                    self.swept.drop(unit, *self.swept.without(unit))
                elif len(self.inside) + self.held.size < self.most:
                    self._enter(unit)
                    self.swept.add(unit)

    def _first_flip(self, units: np.ndarray, thresholds: np.ndarray) -> int | None:
        odds = self.swept.gains() + self.constant
        odds = odds[units] + self.odds.log_odds()[units]
        is_accepted = np.where(self.odds.is_in[units], -odds, odds) > thresholds
        return int(is_accepted.argmax()) if is_accepted.any() else None

    def redraw(
        self, rng: np.random.Generator, count: int, rounds: int, mobility: Float[np.ndarray, " p"]
    ) -> None:
        """A unit that a slot picks is taken out with its `mobility`. So a unit's weight has the
        chance that the next slot would take it out, over that of none. Each round has `count`
        slots, and rates of its own."""
        if not self.units.size:
            return
        inside, ratio = self.inside, np.log(config.TAKE_OUT / (1 - config.TAKE_OUT))
        log_mobility = np.log(mobility)
        for slot, (whether, which, moves, choice) in enumerate(
            rng.random((rounds * count, 4)).tolist()
        ):
            if slot and slot % count == 0:
                self.draw_rates(rng)
            old = None
            if whether < config.TAKE_OUT:
                if not inside:
                    continue
                old = inside[int(which * len(inside))]
                if moves >= mobility[old]:
                    continue
                self._leave(old)
            elif len(inside) + self.held.size >= self.most:
                continue
            information, score = self.swept.without(old)
            weights = self._log_odds(information, score) + log_mobility
            none = np.log(len(inside) + 1) - ratio
            top = max(weights.max(), none)
            totals = np.exp(weights - top).cumsum()
            new = int(totals.searchsorted(choice * (totals[-1] + np.exp(none - top)), "right"))
            if old is not None and new != old:
                self.swept.drop(old, information, score)
            if new < len(totals):
                self._enter(new)
                if new != old:
                    self.swept.add(new)

    def probabilities(self) -> Float[np.ndarray, " p"]:
        """Roughly each unit's inclusion probability: of coming in now, or in another's place."""
        if not self.units.size:
            return np.zeros(0)
        total = np.exp(np.minimum(self._log_odds(*self.swept.without(None)), 0))
        for unit in list(self.inside):
            self._leave(unit)
            total += softmax(np.append(self._log_odds(*self.swept.without(unit)), 0))[:-1]
            self._enter(unit)
        return total.clip(max=1)

    def _log_odds(self, information: np.ndarray, score: np.ndarray) -> Float[np.ndarray, " p"]:
        information = np.maximum(information, self.swept.precision)  # as it is, but for rounding
        return _gain(information, score) + self.if_out + self.odds.log_odds()[: len(score)]

    def _leave(self, unit: int) -> None:
        self.inside.remove(unit)
        self.odds.change(unit, -1)
        self.if_out[unit] = self.constant[unit]

    def _enter(self, unit: int) -> None:
        self.inside.append(unit)
        self.odds.change(unit, 1)
        self.if_out[unit] = -np.inf
