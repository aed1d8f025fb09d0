"""The curves that stand beside a column's line: natural cubic splines, from smooth to rough."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

MIN_VALUES = 8  # distinct ones, for a column to have curves
CURVES, KNOTS = 5, 12  # beside a far outlier half the knots are lost, and the rest give five
# Knots lie evenly on a blend of the ranks and the values. Ranks alone would leave a long tail
# straight, and values alone would leave the bulk of a skewed column without a knot.
RANK_SHARE = 0.5
SMOOTHNESS = 0.5  # the length scale of a Matérn 3/2 prior over the knots, as a share of them all
# That prior follows the bulk of the rows. Alone it misses an eighth of the variance of a normal
# column's square, in the tails, so a parabola has a share of its own. With a larger share, pairs
# of two parabolas predict badly near the corners of the data.
PARABOLA_SHARE = 0.1


class Curves(NamedTuple):
    """Of the variables that have any, as functions of their lines, which are standardised."""

    variables: Int[np.ndarray, " v"]  # places among the features, the intercept, the covariates
    knots: Float[np.ndarray, "v knots"]
    heights: Float[np.ndarray, "v knots curves"]

    @classmethod
    def of(cls, variables: np.ndarray, fitted: list[tuple[np.ndarray, np.ndarray]]) -> "Curves":
        knots = np.reshape([knots for knots, _ in fitted], (-1, KNOTS))
        heights = np.reshape([heights for _, heights in fitted], (-1, KNOTS, CURVES))
        return cls(variables, knots, heights)

    @property
    def width(self) -> int:
        """Of a variable with curves."""
        return 1 + self.heights.shape[2]

    def at(self, which: int, line: Float[np.ndarray, " n"]) -> Float[np.ndarray, "curves n"]:
        return _natural_spline(self.knots[which], self.heights[which], line).T


def distinct(line: Float[np.ndarray, " n"]) -> Float[np.ndarray, " m"]:
    """Sorted. Values that differ by rounding alone count once."""
    values = np.unique(line)
    return values[np.append(True, np.diff(values) > 1e-12 * np.abs(values).max())]


def fit_curves(line: Float[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
    """The knots, and each curve's heights there.

    The curves are the leading principal components, over the rows, of what a smooth random function
    has besides a constant and the line. So they are orthogonal to those and to each other, and
    their sizes fall with their roughness, as in Demmler and Reinsch (1975). Together they vary as
    much as the line does.
    """
    values, steps = distinct(line), np.linspace(0, 1, KNOTS)
    places = RANK_SHARE * np.linspace(0, 1, len(values))
    places += (1 - RANK_SHARE) * (values - values[0]) / np.ptp(values)
    knots = np.interp(steps, places, values)
    apart = 3**0.5 * np.abs(steps[:, None] - steps) / SMOOTHNESS
    mean, sd = line.mean(), line.std()
    smooth = np.linalg.cholesky((1 + apart) * np.exp(-apart))
    heights = np.column_stack([smooth, ((knots - mean) / sd) ** 2])

    at_rows = _natural_spline(knots, heights, line)
    level, slope = at_rows.mean(0), (line - mean) / sd @ at_rows / len(line)
    at_rows -= level + np.outer((line - mean) / sd, slope)
    heights -= level + np.outer((knots - mean) / sd, slope)
    sizes = np.mean(at_rows**2, axis=0)
    weights = np.append(
        [(1 - PARABOLA_SHARE) / sizes[:-1].sum()] * KNOTS, PARABOLA_SHARE / sizes[-1]
    )
    at_rows, heights = at_rows * np.sqrt(weights), heights * np.sqrt(weights)
    variances, directions = np.linalg.eigh(at_rows.T @ at_rows / len(line))
    heights = heights @ directions[:, ::-1][:, :CURVES] * sd / np.sqrt(variances[-CURVES:].sum())
    return knots, heights * np.where(heights[0] < 0, -1, 1)


def _natural_spline(knots: np.ndarray, heights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Beyond the knots it goes on as a straight line."""
    from scipy.interpolate import CubicSpline

    spline, inside = CubicSpline(knots, heights, bc_type="natural"), x.clip(knots[0], knots[-1])
    return spline(inside) + (x - inside)[:, None] * spline(inside, 1)
