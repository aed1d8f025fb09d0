"""How well a prediction puts rows in order, when some of their values are only limits."""

import numpy as np
from jaxtyping import Float, Int

from kit._data.censoring import LEFT, RIGHT
from kit._results.observed import Observed


def concordance(
    predicted: Float[np.ndarray, " n"],
    observed: Observed,
    weights: Float[np.ndarray, " n"] | None = None,
) -> float:
    """Harrell's C: of the pairs of rows whose order is known, the share that `predicted` has in
    that order, with a tie as half. It is NaN if no pair's order is known. A row is compared only
    with those of its stratum whose times come after its entry."""
    weights = observed.powers * (np.ones(len(predicted)) if weights is None else weights)
    # Each row's true value lies between two ranks. A limit is just short of what lies beyond it.
    distinct, rank = np.unique(observed.values, return_inverse=True)
    rank, entered = 2 + 2 * rank, 1 + 2 * np.searchsorted(distinct, observed.entry, side="right")
    end = rank.max() + 2
    least = np.where(observed.censored == LEFT, 0, rank + (observed.censored == RIGHT))
    most = np.where(observed.censored == RIGHT, end, rank - (observed.censored == LEFT))

    def below(group: Int[np.ndarray, " n"], lower: np.ndarray, upper: np.ndarray) -> float:
        """The weight of the pairs in one group whose row of `lower` is below that of `upper`."""
        start = (group * (np.max(observed.stratum) + 1) + observed.stratum) * (end + 1)
        order = np.argsort(keys := (start + most)[lower])
        total = np.append(0, weights[lower][order].cumsum())
        ends = (start + np.minimum(entered, least))[upper], (start + least)[upper]
        first, last = np.searchsorted(keys[order], ends)
        return float(weights[upper] @ (total[last] - total[first]))

    place, every = np.unique(predicted, return_inverse=True)[1], np.full(len(predicted), True)
    agreed = below(place, every, every) / 2
    # Two unequal places first differ in exactly one bit, so each pair is counted once.
    for bit in range(int(place.max()).bit_length()):
        is_set = (place >> bit) % 2 == 1
        agreed += below(place >> (bit + 1), ~is_set, is_set)
    known = below(0 * place, every, every)
    return agreed / known if known else np.nan
