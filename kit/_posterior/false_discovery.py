"""Selection by false discovery rate."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

FDR = 0.05


class Cutoff(NamedTuple):
    """What is selected from one list."""

    p_false: float
    if_included: float = np.inf  # of `p_false`, given that the effect is not exactly zero

    @classmethod
    def of(
        cls, p_false: np.ndarray, p_zero: np.ndarray, fdr: float, unshrunk: int | None
    ) -> "Cutoff":
        """Under a point mass at zero, `unshrunk` is None, and the list is the longest whose mean
        `p_false` is at most `fdr`. But heredity can force a null term in, and what doubt is then
        left acts like a p-value. So that part must first pass the cap of `cutoff`."""
        if unshrunk is not None:
            return cls(cutoff(p_false, fdr, unshrunk))
        is_likely, left = p_false < 0.5, _if_included(p_false, p_zero)
        cap = cutoff(left[p_zero < 0.5], fdr, int((p_zero < 0.5).sum()))
        ordered = np.sort(p_false[is_likely & (left <= cap)])
        counts = np.searchsorted(ordered, ordered, "right")  # ties are selected together
        return cls(
            float(ordered[ordered.cumsum()[counts - 1] <= fdr * counts].max(initial=-1)), cap
        )

    def selects(self, p_false: np.ndarray, p_zero: np.ndarray) -> Bool[np.ndarray, " t"]:
        return (p_false <= self.p_false) & (_if_included(p_false, p_zero) <= self.if_included)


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


def in_two_lists(
    p_false: np.ndarray,
    p_zero: np.ndarray,
    is_product: Bool[np.ndarray, " t"],
    fdr: float,
    unshrunk: tuple[int | None, int | None],
) -> Bool[np.ndarray, " t"]:
    """Main effects and products are two lists, so sure features cannot pay for a doubtful pair."""
    is_selected = np.empty(len(p_false), bool)
    for part, count in zip((~is_product, is_product), unshrunk, strict=True):
        own = p_false[part], p_zero[part]
        is_selected[part] = Cutoff.of(*own, fdr, count).selects(*own)
    return is_selected


def _if_included(p_false: np.ndarray, p_zero: np.ndarray) -> np.ndarray:
    # Rounded, so that a term has the same value whichever others it is computed with.
    return ((p_false - p_zero) / (1 - p_zero).clip(min=1e-9)).clip(min=0).round(12)
