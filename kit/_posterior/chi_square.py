"""The tail of a weighted sum of independent χ²₁ variables."""

import numpy as np
from jaxtyping import Float
from scipy.special import chdtrc, ndtr

# Below this, three moments can understate the tail severalfold. The saddlepoint is within a tenth
# there, but needs a root, and is singular at the mean.
FAR_TAIL = 0.02


def weighted_tail(weights: Float[np.ndarray, " t"], value: float) -> float:
    """P(Σ weight·χ²₁ > value), by the shifted χ² with the same three moments (Imhof, 1961), or far
    out by the saddlepoint approximation (Kuonen, 1999)."""
    from scipy.optimize import brentq

    weights, value = weights / weights.max(), value / weights.max()
    mean, second, third = ((weights**power).sum() for power in (1, 2, 3))
    df = second**3 / third**2
    near = float(chdtrc(df, max(df + (value - mean) * second / third, 0.0)))
    if not 0 < near < FAR_TAIL:
        return near
    # Twice the point at which the cumulant generating function has the slope `value`.
    point = brentq(lambda at: (weights / (1 - at * weights)).sum() - value, 0, 1 - 0.5 / value)
    root = np.sqrt(point * value + np.log1p(-point * weights).sum())
    score = point * np.sqrt(((weights / (1 - point * weights)) ** 2).sum() / 2)
    return float(ndtr(-root - np.log(score / root) / root))
