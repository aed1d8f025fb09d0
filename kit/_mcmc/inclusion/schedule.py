"""Which moves a sweep of the spike-and-slab sampler makes, and in what order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from kit._mcmc.inclusion import config
from kit._mcmc.inclusion.heredity import heredity_pool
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
            *[self._couple] * bool(len(self.tuning.couples)),
            *[self._stand_in] * self.tuning.replacements,
            self._slabs,
            *[self._scales] * bool(self.step_sizes),
        ]

    def _anywhere(self, point: Point) -> Point:
        rounds = config.DENSE_ROUNDS if self.is_dense else 1
        return self._within(
            self.pools.draw(self.rng, point.units), self.tuning.slots, rounds, point
        )

    def _by_heredity(self, order: int, point: Point) -> Point:
        cold = config.CHILDREN_FACTOR * self.tuning.chances.cold
        pool, favoured = heredity_pool(self.rng, self.pools.prior, point.units, order, cold)
        wanted = min(favoured // config.FAVOURED_PER_SLOT, config.FAVOURED_IN_POOL)
        return self._within(pool, max(wanted, self.tuning.slots // 2), 1, point)

    def _within(self, pool: Pool, slots: int, rounds: int, point: Point) -> Point:
        """Both kinds of unit, in either order, which makes the whole reversible."""
        (units, marginal), rng, prior = point, self.rng, self.pools.prior
        wide_first = rng.random() < 0.5
        if wide_first:
            units = flip_wide(rng, marginal, units, pool)
        if (prior.widths(pool.units) == 1).any():
            own = Slots(rng, marginal, units, pool)
            own.redraw(rng, slots, rounds, self.tuning.mobility(prior.keys(own.units)))
            units = own.included
        return Point(units if wide_first else flip_wide(rng, marginal, units, pool), marginal)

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
