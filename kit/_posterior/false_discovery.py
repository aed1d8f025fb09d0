"""Selection by false discovery rate."""

import numpy as np
from jaxtyping import Float

FDR = 0.05


def cutoff(p_false: Float[np.ndarray, " t"], fdr: float, unshrunk: int) -> float:
    """The largest `p_false` that is selected from one list, or −1 if none is.

    The list's mean `p_false` may be at most `fdr`. But a null term that the prior hardly shrinks
    has a `p_false` like a p-value, as each pair of two strong features has. So each is also capped,
    by Benjamini and Hochberg's (1995) rule for the number that are `unshrunk`. The cap is at most
    `fdr`, which settles the mean too.
    """
    ordered = np.sort(p_false[p_false < 0.5])
    caps = fdr * np.minimum(np.arange(1, len(ordered) + 1) / max(unshrunk, 1), 1)
    return float(ordered[ordered <= caps].max(initial=-1.0))
