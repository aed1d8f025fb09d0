"""Which moves a sweep of the spike-and-slab sampler makes, and in what order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from kit._mcmc.inclusion import config
from kit._mcmc.inclusion.heredity import heredity_pool
from kit._mcmc.inclusion.hubs import Hubs
from kit._mcmc.inclusion.joint_moves import flip, flip_wide, replace_variable
from kit._mcmc.inclusion.marginal import Marginal
from kit._mcmc.inclusion.pool import Pool, Pools
from kit._mcmc.inclusion.scale_moves import draw_slabs, walk
from kit._mcmc.inclusion.slots import Slots
from kit._mcmc.inclusion.tuning import InclusionTuning
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Terms


class Point(NamedTuple):
    """What a move changes."""

    units: Terms
    marginal: Marginal


Move = Callable[[Point], Point]  # it is reversible for the posterior given the Gaussian data
Step = Callable[[Slots], None]  # of a move within one pool


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Of one sweep."""

    rng: np.random.Generator
    prior: ScalePrior
    pools: Pools
    tuning: InclusionTuning
    step_sizes: dict[str, float]
    is_dense: bool  # a sweep then costs N³, so more of the other moves cost little more
    acceptance: dict[str, float] = field(
        default_factory=dict
    )  # of the scales, once they have moved

    def moves(self, sweep: int) -> list[Move]:
        orders = enumerate(config.HEREDITY_EVERY[: self.pools.prior.order], 1)
        return [
            self._anywhere,
            *[
                partial(self._by_heredity, order)
                for order, every in orders
                if (sweep + order) % every == 0 or (self.is_dense and order > 1)
            ],
            *[self._hubs] * bool(self.tuning.hub_slots),
            *[self._couple] * bool(len(self.tuning.couples)),
            *[self._stand_in] * self.tuning.replacements,
            self._slabs,
            *[self._scales] * bool(self.step_sizes),
        ]

    def _anywhere(self, point: Point) -> Point:
        rounds, tuning = config.DENSE_ROUNDS if self.is_dense else 1, self.tuning

        steps: list[Step] = [
            lambda own: own.flip_each(self.rng, rounds),
            lambda own: own.redraw(
                self.rng, tuning.slots, rounds, tuning.mobility(own.prior, own.units)
            ),
        ]
        return self._within(self.pools.draw(self.rng, point.units), steps, point)

    def _by_heredity(self, order: int, point: Point) -> Point:
        cold = config.CHILDREN_FACTOR * self.tuning.chances.cold
        pool, favoured = heredity_pool(self.rng, self.pools.prior, point.units, order, cold)
        affordable = config.UNITS_IN_ROUNDS // max(self.tuning.size, 1)
        rounds = min(favoured // config.FAVOURED_PER_ROUND, affordable, config.MOST_ROUNDS)
        rounds = config.DENSE_ROUNDS if self.is_dense else max(int(rounds), 1)
        return self._within(pool, [lambda own: own.flip_each(self.rng, rounds)], point)

    def _within(self, pool: Pool, steps: list[Step], point: Point) -> Point:
        """The wide units, then each step of the others, or all backwards: that is reversible."""
        (units, marginal), rng, prior = point, self.rng, self.pools.prior
        is_forwards = rng.random() < 0.5
        if is_forwards:
            units = flip_wide(rng, marginal, units, pool)
        if (prior.widths(pool.units) == 1).any():
            own = Slots(rng, marginal, units, pool)
            for step in steps if is_forwards else reversed(steps):
                step(own)
            units = own.included
        return Point(units if is_forwards else flip_wide(rng, marginal, units, pool), marginal)

    def _hubs(self, point: Point) -> Point:
        hubs = Hubs(self.rng, point.marginal, point.units, self.pools.draw(self.rng, point.units))
        mobility = self.tuning.mobility(self.pools.prior, hubs.pool.units)
        for _ in range(self.tuning.hub_slots):
            hubs.redraw(self.rng, mobility)
        return point._replace(units=hubs.now.units)

    def _couple(self, point: Point) -> Point:
        couples = self.tuning.couples
        chosen = self.pools.prior.units(couples[self.rng.integers(len(couples)), :, None])
        units = flip(self.rng, point.marginal, point.units, [chosen], np.zeros(1))
        return point._replace(units=units)

    def _stand_in(self, point: Point) -> Point:
        units = replace_variable(self.rng, point.marginal, point.units, self.tuning.neighbourhoods)
        return point._replace(units=units)

    def _slabs(self, point: Point) -> Point:
        marginal = draw_slabs(self.rng, point.marginal, point.units, self.prior)
        return point._replace(marginal=marginal)

    def _scales(self, point: Point) -> Point:
        units, marginal = point
        steps = 1 if marginal.rows.random or self.is_dense else config.CHEAP_SCALE_STEPS
        marginal, acceptance = walk(self.rng, marginal, units, self.prior, self.step_sizes, steps)
        self.acceptance.update(acceptance)
        return Point(units, marginal)
