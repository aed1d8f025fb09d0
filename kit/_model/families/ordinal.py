"""Grades, by the cumulative logit of McCullagh (1980): P(y ≤ grade j) = expit(cut j − η).

The parameter is the gaps between the cut points. Their logs have a wide normal prior.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import cast

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from kit._model.families.base import (
    Advice,
    Family,
    FamilyParameter,
    Given,
    Levels,
    NullFit,
    Outcome,
    Simulation,
    softplus,
)
from kit._model.families.discrete import MAX_AUGMENTED_ROWS
from kit._model.families.ordered import ByLevel, LogPosterior, Ordered, pick
from kit._model.families.polya_gamma import polya_gamma
from kit._model.problem import GaussianData
from kit._util.arrays import Array

# A gap's prior median is this range over the number of cut points.
CUT_RANGE, LOG_GAP_SD = 4.0, 2.0
SIMULATED_GRADES, SIMULATED_GAP = 5, 1.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Grades(Levels):
    names: tuple[str, ...]

    @cached_property
    def shares(self) -> Float[np.ndarray, " grades"]:
        """Half a row more keeps an unused grade's cut points finite and apart."""
        return (self.counts + 0.5) / (self.counts + 0.5).sum()

    @cached_property
    def below(self) -> Float[np.ndarray, " cuts"]:
        return self.shares.cumsum()[:-1]

    @property
    def typical_log_gap(self) -> float:
        return float(np.log(CUT_RANGE / len(self.below)))

    @property
    def centring_weights(self) -> np.ndarray:
        return self.below * (1 - self.below) * (self.shares[:-1] + self.shares[1:])

    @property
    def information(self) -> np.ndarray:
        gaps = np.diff(logit(self.below))
        of_below = gaps[:, None] * self.cumulate * self.below * (1 - self.below)
        of_shares = np.diff(of_below, axis=1, prepend=0, append=0)
        prior = np.eye(len(of_shares)) / LOG_GAP_SD**2
        return self.counts.sum() * (of_shares / self.shares) @ of_shares.T + prior


class Ordinal(Ordered):
    name, link, ratio = "ordinal", "log-odds of a higher grade", "odds ratio"
    own_parameter = FamilyParameter("the cut points", (1e-6, 50.0), grows_with_effects=True)
    augmentation_cycles = 6
    advice = Advice(instead_of_weights="If a row stands for several cases, repeat it.")
    simulation = Simulation(least_main=0.8, most_main=1.2, pair=1.0)

    @classmethod
    def null_fit(cls, given: Given) -> NullFit:
        named = given.grades or {}
        values = np.array(list(named), float)
        counts = np.bincount(np.searchsorted(values, given.values), given.counts, len(values))
        grades = Grades(values=values, counts=counts, names=tuple(named.values()))
        level = -np.average(logit(grades.below), weights=grades.centring_weights)
        return NullFit(float(level - given.offset.mean()), np.diff(logit(grades.below)), grades)

    @classmethod
    def simulated(cls, noise: float) -> Family:
        values = 1.0 + np.arange(SIMULATED_GRADES)
        levels = Grades(values=values, counts=np.ones_like(values), names=())
        return cls(parameter=np.full(SIMULATED_GRADES - 2, SIMULATED_GAP), levels=levels)

    @classmethod
    def can_augment(cls, outcome: Outcome) -> bool:
        return len(outcome.values) <= MAX_AUGMENTED_ROWS

    @classmethod
    def cases(cls, outcome: Outcome) -> float:
        counts = cast(Grades, outcome.levels).counts
        return counts.sum() - counts.max()

    @property
    def grades(self) -> Grades:
        return cast(Grades, self.levels)

    @cached_property
    def cuts(self) -> Float[np.ndarray, "... cuts"]:
        return self.parameter @ self.grades.cumulate

    def own_draws(self) -> dict[str, Array]:
        names = (f"cut: {below} | {above}" for below, above in pairwise(self.grades.names))
        has_gaps = len(self.grades.names) > 2  # or the only cut point is zero
        return dict(zip(names, np.moveaxis(self.cuts, -1, 0), strict=True)) if has_gaps else {}

    def augment(self, rng: np.random.Generator, y: Array, eta: Array) -> GaussianData:
        """A grade's probability is expit(upper − η)·expit(η − lower) times a constant, so each of
        its cut points gives one Pólya-Gamma precision, as a binary y does."""
        ends = np.array(self._ends(y))
        side, row = np.nonzero(np.isfinite(ends))
        powers = np.broadcast_to(self.powers, y.shape)[row]
        precision = polya_gamma(rng, powers, eta[row] - ends[side, row])
        total, pull = np.bincount(row, precision), powers * (0.5 - side)
        return GaussianData(np.bincount(row, precision * ends[side, row] + pull) / total, total)

    def mean(self, eta: Array) -> Array:
        values = self.grades.values
        return values[-1] - self.cumulative(eta) @ np.diff(values)

    def cumulative(self, eta: Array) -> Float[np.ndarray, "... cuts"]:
        """The probability of each grade or a lower one."""
        return expit(self.cuts - np.asarray(eta)[..., None])

    def log_density(self, y: Array, eta: Array) -> Array:
        lower, upper = self._ends(y)
        return np.log(-np.expm1(lower - upper)) - softplus(eta - upper) - softplus(lower - eta)

    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        lower, upper = self._ends(y)
        below, above = expit(lower - eta), expit(eta - upper)
        return below - above, below * (1 - below) + above * (1 - above)

    def by_level(self, y: np.ndarray, eta: np.ndarray) -> ByLevel:
        """With Fisher's information. A feature that changes the spread of the grades has an effect
        that changes in step with the cut points (McCullagh, 1980)."""
        away, grade = eta[:, None] - self.cuts, np.searchsorted(self.grades.values, y)[:, None]
        log_slope, cut = -softplus(away) - softplus(-away), np.arange(len(self.cuts))
        log_chance = self.log_density(self.grades.values, eta[:, None])
        # How fast the log chance of the grade below each cut point falls, and that above it rises.
        below, above = np.exp(log_slope - log_chance[:, :-1]), np.exp(log_slope - log_chance[:, 1:])
        slope = np.exp(log_slope)
        return ByLevel(
            score=above * (grade == cut + 1) - below * (grade == cut),
            weight=slope * (below + above),
            coupling=-slope[:, :-1] * below[:, 1:],
            position=self.cuts,
        )

    def sample(self, rng: np.random.Generator, eta: Array) -> Array:
        hidden = np.asarray(rng.logistic(eta))
        return self.grades.values[(hidden[..., None] > self.cuts).sum(-1)]

    def link_variance(self, y: np.ndarray) -> Array:
        return np.pi**2 / 3

    def log_prior(self) -> Array:
        away = np.log(self.parameter) - self.grades.typical_log_gap
        return -(away**2).sum(-1) / (2 * LOG_GAP_SD**2)

    def parameter_posterior(self, y: np.ndarray, eta: np.ndarray) -> LogPosterior:
        grades, grade = self.grades, np.searchsorted(self.grades.values, y)
        powers = np.broadcast_to(self.powers, y.shape)
        inner = np.bincount(grade, powers, len(grades.values))[1:-1]
        has_upper, has_lower = grade < len(grades.values) - 1, grade > 0
        cut = np.append(grade[has_upper], grade[has_lower] - 1)
        sign = np.repeat([1.0, -1.0], [has_upper.sum(), has_lower.sum()])
        signed = sign * np.append(eta[has_upper], eta[has_lower])
        powers = np.append(powers[has_upper], powers[has_lower])

        def at(logs: np.ndarray) -> tuple[float, np.ndarray]:
            gaps, away = np.exp(logs), (logs - grades.typical_log_gap) / LOG_GAP_SD
            beyond, within = signed - sign * (gaps @ grades.cumulate)[cut], -np.expm1(-gaps)
            density = inner @ np.log(within) - powers @ softplus(beyond) - away @ away / 2
            of_cuts = np.bincount(cut, powers * sign * expit(beyond), len(gaps) + 1)
            of_gaps = grades.cumulate @ of_cuts + inner * (1 - within) / within
            return density, gaps * of_gaps - away / LOG_GAP_SD

        return at

    def _ends(self, y: Array) -> tuple[np.ndarray, np.ndarray]:
        """The cut points below and above each y."""
        grade = np.searchsorted(self.grades.values, y)
        far = np.full_like(self.cuts[..., :1], np.inf)
        ends = np.concatenate([-far, self.cuts, far], -1)
        return pick(ends, grade), pick(ends, grade + 1)
