"""Selection by false discovery rate, from one list: the features, or the pairs.

Each rule sets one threshold on `p_false`, so none is selected while a surer one is not.
"""

import numpy as np
from jaxtyping import Bool, Float

FDR = 0.05


def selected(p_false: Float[np.ndarray, " f"], fdr: float, unshrunk: int) -> Bool[np.ndarray, " f"]:
    """The list's mean `p_false` may be at most `fdr`. But a null term that the prior hardly shrinks
    has a `p_false` like a p-value, as each pair of two strong features has. So each is also capped,
    by Benjamini and Hochberg's (1995) rule for the number that are `unshrunk`. The cap is at most
    `fdr`, which settles the mean too."""
    return p_false <= _cap(p_false, fdr, unshrunk)


def selected_under_point_mass(
    p_false: Float[np.ndarray, " f"], p_zero: Float[np.ndarray, " f"], fdr: float
) -> Bool[np.ndarray, " f"]:
    """The longest list whose mean `p_false` is at most `fdr`.

    But heredity can force a null term in, and what doubt is then left acts like a p-value. A term
    whose doubt fails the cap of `selected` counts as false in that mean, and cannot end the list.
    """
    is_in = p_zero < 0.5
    left = ((p_false - p_zero) / (1 - p_zero).clip(min=1e-9)).clip(min=0).round(12)
    passes = (p_false < 0.5) & (left <= _cap(left[is_in], fdr, int(is_in.sum())))
    order = np.argsort(p_false)
    totals = np.where(passes, p_false, 1.0)[order].cumsum()
    counts = np.searchsorted(p_false[order], p_false, "right")  # ties are selected together
    return p_false <= p_false[passes & (totals[counts - 1] <= fdr * counts)].max(initial=-1.0)


def _cap(p_false: Float[np.ndarray, " f"], fdr: float, count: int) -> float:
    ordered = np.sort(p_false[p_false < 0.5])
    caps = fdr * np.minimum(np.arange(1, len(ordered) + 1) / max(count, 1), 1)
    return float(ordered[ordered <= caps].max(initial=-1.0))
