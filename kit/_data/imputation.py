"""Filling a gap with its conditional mean, given a few other columns of its row (Buck, 1960).

An effect that is linear in the column then keeps its size, and none of it passes to those others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._data.columns import WHOLE, Columns
from kit._model.compiled.layout import FINE_CODES, MISSING
from kit._util.arrays import PADDING

POINTS = 64  # over which a curve is averaged at a gap. They hold 99.7% of a normal variance
_SOLVED_AT_ONCE = 2**13  # patterns of gaps, at a kilobyte each


class Regressions(NamedTuple):
    """A normal distribution for each of some lines, which comes first, and its predictors."""

    lines: Int[np.ndarray, " m"]  # in order
    predictors: Int[np.ndarray, "m p"]  # padded
    means: Float[np.ndarray, "m 1+p"]
    spreads: Float[np.ndarray, "m 1+p"]
    correlations: Float[np.ndarray, "m 1+p 1+p"]  # with the ridge on the predictors' diagonal
    limits: Float[np.ndarray, "m 2"]  # of the line's values
    steps: Float[np.ndarray, " m"]  # between its values, if they are two or whole; or else 0

    def find(self, lines: Int[np.ndarray, " k"]) -> Int[np.ndarray, " k"]:
        """The regression of each, or `PADDING`."""
        if not len(self.lines):
            return np.full(len(lines), PADDING)
        which = self.lines.searchsorted(lines).clip(max=len(self.lines) - 1)
        return np.where(self.lines[which] == lines, which, PADDING)

    def given(
        self, which: Int[np.ndarray, " g"], values: Float[np.ndarray, "g p"]
    ) -> tuple[Float[np.ndarray, " g"], Float[np.ndarray, " g"]]:
        """The line's mean given the finite ones among these values of its predictors, and the share
        of its variance that they leave."""
        is_known = np.isfinite(values) & (self.predictors[which] != PADDING)
        patterns = (which << values.shape[1]) + is_known @ (1 << np.arange(values.shape[1]))
        _, first, pattern = np.unique(patterns, return_index=True, return_inverse=True)
        parts = np.array_split(first, 1 + len(first) // _SOLVED_AT_ONCE)
        weights = np.vstack([self.weights(which[each], is_known[each]) for each in parts])
        own = which[first]
        left = 1 - (weights * self.correlations[own, 0, 1:]).sum(1)
        weights *= self.spreads[own, :1] / self.spreads[own, 1:]
        centred = np.where(is_known, values - self.means[which, 1:], 0)
        means = self.means[which, 0] + np.einsum("gp,gp->g", weights[pattern], centred)
        return means, left.clip(min=0)[pattern]

    def weights(
        self, which: Int[np.ndarray, " g"], is_known: Bool[np.ndarray, "g p"]
    ) -> Float[np.ndarray, "g p"]:
        """Standardised, and zero for a predictor that is not known."""
        joint, both = self.correlations[which], is_known[:, :, None] & is_known[:, None]
        among = np.where(both, joint[:, 1:, 1:], np.eye(is_known.shape[1]))
        return np.linalg.solve(among, joint[:, 1:, :1] * is_known[:, :, None])[:, :, 0]

    def filled(
        self, lines: Columns, chosen: Int[np.ndarray, " k"], rows: np.ndarray | None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """As `Columns.blocks` of the chosen lines, which hold the whole of any category, with the
        gaps filled in those that have a regression."""
        columns = lines.take(chosen)
        for run, block in columns.blocks(rows, whole_categories=len(self.lines) > 0):
            which, is_level = self.find(chosen[run]), columns.levels[run] != WHOLE
            own = np.flatnonzero(which != PADDING)
            part = block[own]
            # An indicator is infinite for a level that training lacked, and that gets the mean.
            is_gap = ~np.isfinite(part)
            is_gap[is_level[own]] = np.isnan(part[is_level[own]])
            at, row = np.divmod(np.flatnonzero(is_gap), block.shape[1])
            if len(at := own[at]):
                means = self.conditional(lines, rows, which[at], row)[0]
                low, high = self.limits[which[at]].T
                values = means.clip(low, high)
                # Counts of an allele then still fit in a byte.
                is_small = np.maximum(-low, high) * FINE_CODES < -MISSING
                is_count = is_small & (self.steps[which[at]] >= 1) & ~is_level[at]
                values[is_count] = (values[is_count] * FINE_CODES).round() / FINE_CODES
                if (of := is_level[at]).any():
                    cells = columns.positions[run][at[of]] * block.shape[1] + row[of]
                    values[of] = _as_shares(means[of], np.unique(cells, return_inverse=True)[1])
                block[at, row] = values
            yield run, block

    def as_recorded(self, line: int, values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """With each filled value at the nearest that the line can have."""
        (which,) = self.find(np.array([line]))
        if which == PADDING or not (step := self.steps[which]):
            return values
        low = self.limits[which, 0]
        return low + step * ((values - low) / step).round()

    def conditional(
        self, lines: Columns, rows: np.ndarray | None, which: np.ndarray, row: np.ndarray
    ) -> tuple[Float[np.ndarray, " g"], Float[np.ndarray, " g"]]:
        used, place = np.unique(which, return_inverse=True)
        predictors = self.predictors[used]
        needed = np.unique(predictors[predictors != PADDING])
        values = np.vstack([block for _, block in lines.take(needed).blocks(rows)])
        at = needed.searchsorted(predictors)[place]
        return self.given(which, values[at, row[:, None]])


@dataclass(frozen=True, eq=False)
class Imputation:
    """Lines are numbered as in a `Plan`. One without a regression is left to its mean."""

    regressions: Regressions
    # For each variable with curves, equally likely distances from its mean, standardised.
    scatter: Float[np.ndarray, "v points"]

    def averaged(
        self,
        curves: Callable[[np.ndarray], np.ndarray],
        variable: int,
        lines: Columns,
        line: int,
        rows: np.ndarray | None,
        values: Float[np.ndarray, " n"],
    ) -> Float[np.ndarray, "curves n"]:
        """The curves of a filled line. At a gap, each is its mean over what the value might be: its
        height at the filled value would differ from that, and so mark the gaps."""
        result, (given,) = curves(values), lines.take([line]).each(rows)
        if len(gaps := np.flatnonzero(~np.isfinite(given))):
            which, left = self.regressions.find(np.full(len(gaps), line)), np.ones(len(gaps))
            if which[0] != PADDING:
                left = self.regressions.conditional(lines, rows, which, gaps)[1]
            distances = self.scatter[variable]
            total = sum(curves(values[gaps] + np.sqrt(left) * each) for each in distances)
            result[:, gaps] = total / len(distances)
        return result


def scatter_of(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " points"]:
    """The means of equal shares of the sorted values, less their mean."""
    totals = np.append(0, np.sort(values - values.mean()).cumsum())
    ends = np.interp(np.linspace(0, len(values), POINTS + 1), np.arange(len(totals)), totals)
    return np.diff(ends) * POINTS / len(values)


def _as_shares(means: Float[np.ndarray, " g"], cell: Int[np.ndarray, " g"]) -> np.ndarray:
    """The indicators of each cell of a category, made positive and, with any reference level's, to
    sum to 1."""
    shares, reference = means.clip(min=0), (1 - np.bincount(cell, means)).clip(min=0)
    return shares / (np.bincount(cell, shares) + reference)[cell]
