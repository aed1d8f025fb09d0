"""Summaries of an equal mixture of Gaussians, one component a draw."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri

from kit._solvers.base import Moments
from kit._util.arrays import TINY, chunks


class FalseRates(NamedTuple):
    """Over all chains, and within each."""

    lfsr: Float[np.ndarray, " t"]  # min(P(β ≥ 0), P(β ≤ 0)), as in Stephens (2017)
    p_false: Float[np.ndarray, " t"]  # 1 − |P(β > 0) − P(β < 0)|
    chain_p_false: Float[np.ndarray, "t chain"]
    p_zero: Float[np.ndarray, " t"]


class Mixture(NamedTuple):
    """The posterior of t quantities. The variances are 0 where the quantities were sampled."""

    means: Float[np.ndarray, "t chain draw"]
    variances: Float[np.ndarray, "t chain draw"]

    @classmethod
    def of_chains(cls, chains: list[list[Moments]]) -> "Mixture":
        return cls(*np.ascontiguousarray(np.transpose(chains, (2, 3, 0, 1))))

    @classmethod
    def join(cls, *mixtures: "Mixture") -> "Mixture":
        return cls(*map(np.concatenate, zip(*mixtures, strict=True)))

    def take(self, index: np.ndarray | slice) -> "Mixture":
        return Mixture(self.means[index], self.variances[index])

    @property
    def mean(self) -> Float[np.ndarray, " t"]:
        return self.means.mean((1, 2))

    @property
    def sd(self) -> Float[np.ndarray, " t"]:
        return np.sqrt(self.means.var((1, 2)) + self.variances.mean((1, 2)))

    def estimates(self, level: float) -> Float[np.ndarray, "4 t"]:
        """The mean, the sd and the interval."""
        return np.array([self.mean, self.sd, *self.interval(level)])

    def false_rates(self) -> "FalseRates":
        below, above, zero = self._sides()
        lfsr, chain_lfsr = np.minimum(below.mean(1), above.mean(1)), np.minimum(below, above)
        return FalseRates(lfsr, 2 * lfsr - zero.mean(1), 2 * chain_lfsr - zero, zero.mean(1))

    def _sides(self) -> Float[np.ndarray, "3 t chain"]:
        """P(β ≤ 0), P(β ≥ 0) and P(β = 0)."""
        if not self.variances.any():
            return np.array(
                [each.mean(2) for each in (self.means <= 0, self.means >= 0, self.means == 0)]
            )
        z = self.means / np.sqrt(self.variances + TINY)
        # Both tails from the smaller one, so that 1e-40 is not rounded to 1 − 1.
        small = ndtr(-np.abs(z))
        below, above = (np.where(side, small, 1 - small).mean(2) for side in (z > 0, z <= 0))
        zero = ((self.means == 0) & (self.variances == 0)).mean(2)  # so far, half on each side
        return np.array([below + zero / 2, above + zero / 2, zero])

    def draws(self) -> Float[np.ndarray, "t chain draw"]:
        """One value a component: right for each quantity alone, and the same on every call."""
        noise = np.random.default_rng(0).standard_normal(self.means.shape[1:])
        return self.means + np.sqrt(self.variances) * noise

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The central interval."""
        count, chains, draws = self.means.shape
        means, variances = (part.reshape(count, chains * draws) for part in self)
        tail, bounds = (1 - level) / 2, np.empty((2, count))
        for chunk in chunks(count, 16 * chains * draws):
            sds = np.sqrt(variances[chunk])
            bounds[0, chunk] = _lower_quantile(means[chunk], sds, tail)
            bounds[1, chunk] = 0.0 - _lower_quantile(-means[chunk], sds, tail)  # never −0
        return bounds[0], bounds[1]


def _lower_quantile(means: np.ndarray, sds: np.ndarray, tail: float) -> np.ndarray:
    is_spread, bounds = sds.any(1), np.empty(len(means))
    # An order statistic, so that the interval leaves out 0 exactly when lfsr ≤ tail.
    bounds[~is_spread] = np.sort(means[~is_spread], axis=1)[:, int(tail * means.shape[1] + 1e-9)]
    if is_spread.any():
        bounds[is_spread] = _root_of_cdf(means[is_spread], sds[is_spread], tail)
    return bounds


def _root_of_cdf(means: np.ndarray, sds: np.ndarray, tail: float) -> np.ndarray:
    has_zero = ((means == 0) & (sds == 0)).any(1)  # a point mass, as a triple has over a background
    # Scale mixtures span orders of magnitude. On these two axes the CDF is nearly a line.
    center, scale = means.mean(1), np.median(sds, axis=1) + 1e-9 * sds.max(1) + TINY
    means, sds = (means - center[:, None]) / scale[:, None], sds / scale[:, None] + 1e-12

    def excess(stretched: np.ndarray, row: np.ndarray) -> np.ndarray:
        row = row.astype(int)
        below = ndtr((np.sinh(stretched)[:, None] - means[row]) / sds[row]).mean(1)
        return ndtri(below.clip(TINY, 1 - 1e-16)) - ndtri(tail)

    own = np.arcsinh(means + ndtri(tail) * sds)
    bracket, rows = (own.min(1) - 1e-6, own.max(1) + 1e-6), np.arange(len(means))
    root = find_root(excess, bracket, args=(rows,), tolerances={"fatol": 1e-7, "xatol": 1e-9})
    quantile = center + scale * np.sinh(root.x)
    return np.where(has_zero & (np.abs(quantile) < 1e-9 * scale), 0.0, quantile)
