"""Whether the order of the rows follows from y, as when a table is sorted by another trait.

Neighbouring rows are then alike, as they are in a drift over time. But to adjust for a consequence
of y hides its causes, and makes findings of the consequence's other causes (Berkson, 1946).
"""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from kit._checks.dependence import z_scores
from kit._util.arrays import TINY

CLEAR_Z = 4.0  # of a trend, and of a column's link with y or with the order
CURVE = 5  # the degree of a trend
LINGERING_Z = 3.0  # of the correlation of neighbours beside the trend, which no sorting leaves
# In deviance: the price of a column that has a link of its own both with y and with the order.
BOTH_IN_TIME, BOTH_AFTER_SORTING = 16.0, 25.0
LEAST_EVIDENCE, CONFOUNDED = 6.0, 9.0  # in deviance too: of all columns, and of any one


def is_sorted_by_a_consequence(
    y: Float[np.ndarray, " n"], columns: Float[np.ndarray, "k n"]
) -> bool:
    """Then y has a trend and no other drift, as it might in time too. The columns tell which."""
    n = len(y)
    y, order = _normal_scores(y), _normal_scores(np.arange(n))
    trend = np.linalg.qr(np.vander(order, CURVE + 1))[0]
    left = y - trend @ (y @ trend)
    if (
        abs(y @ order) * n**0.5 < CLEAR_Z
        or left[1:] @ left[:-1] * n**0.5 > LINGERING_Z * left @ left
    ):
        return False
    return _evidence(columns, y, order) > LEAST_EVIDENCE


def _evidence(columns: Float[np.ndarray, "k n"], y: np.ndarray, order: np.ndarray) -> float:
    """For sorting against time, by which correlations vanish (Spirtes, Glymour and Scheines, 2000).

    In time, a column is unrelated to the order, or related to y only through it. After sorting, it
    is unrelated to y, or related to the order only through y.
    """
    columns = z_scores(columns) / len(y) ** 0.5
    with_y, with_order, trend = columns @ y, columns @ order, y @ order

    def deviance(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Of a correlation, and of what is left of it beside the other."""
        left = (own - other * trend) ** 2 / ((1 - other**2) * (1 - trend**2)).clip(min=TINY)
        return len(y) * np.array([own**2, left])

    (order_alone, order_beside), (y_alone, y_beside) = (
        deviance(with_order, with_y),
        deviance(with_y, with_order),
    )
    in_time = np.minimum(order_alone, y_beside).clip(max=BOTH_IN_TIME)
    after_sorting = np.minimum(y_alone, order_beside).clip(max=BOTH_AFTER_SORTING)
    if (np.minimum(y_alone, order_beside) > y_beside + CONFOUNDED).any():
        return -np.inf  # without a drift, that column would be a false finding
    return float((in_time - after_sorting) @ (np.maximum(order_alone, y_alone) > CLEAR_Z**2))


def _normal_scores(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Centred, and of length one."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return z_scores(ndtri((counts.cumsum() - counts / 2) / len(values))[level]) / len(values) ** 0.5
