"""Selection by false discovery rate."""

import numpy as np
from jaxtyping import Float

FDR = 0.05


def cutoff(p_false: Float[np.ndarray, " t"], fdr: float, unshrunk: int | None) -> float:
    """The largest `p_false` that is selected from one list, or −1 if none is.

    The list's mean `p_false` may be at most `fdr`. But a null term that the prior hardly shrinks
    has a `p_false` like a p-value, as each pair of two strong features has. So each is also capped,
    by Benjamini and Hochberg's (1995) rule for the number that are `unshrunk`. The cap is at most
    `fdr`, which settles the mean too. Under a point mass at zero, `unshrunk` is None: `p_false` is
    then a posterior probability, and needs no cap.
    """
    ordered = np.sort(p_false[p_false < 0.5])
    if unshrunk is None:
        counts = np.searchsorted(ordered, ordered, "right")  # ties are selected together
        return float(ordered[ordered.cumsum()[counts - 1] <= fdr * counts].max(initial=-1.0))
    caps = fdr * np.minimum(np.arange(1, len(ordered) + 1) / max(unshrunk, 1), 1)
    return float(ordered[ordered <= caps].max(initial=-1.0))
