"""The posteriors of single terms, on the standardised scale."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.terms import Terms
from kit._posterior.mixture import Mixture
from kit._posterior.shortlist import shortlist
from kit._posterior.stream import TABLE_DRAWS, Stream
from kit._solvers.base import Conditioner, LinearFunctional

ELEMENTS_PER_PASS = 2**22  # terms × draws


class Summary(NamedTuple):
    mean: Float[np.ndarray, " t"]
    sd: Float[np.ndarray, " t"]
    lower: Float[np.ndarray, " t"]
    upper: Float[np.ndarray, " t"]
    lfsr: Float[np.ndarray, " t"]

    @classmethod
    def of(cls, mixture: Mixture, level: float) -> "Summary":
        lfsr = mixture.false_sign_rates()[0]
        return cls(mixture.mean, mixture.sd, *mixture.interval(level), lfsr)


def by_evidence(mean: np.ndarray, sd: np.ndarray, lfsr: np.ndarray) -> np.ndarray:
    """The order of a table. The false sign rates of strong effects all round to 0."""
    return np.lexsort((-np.abs(mean) / sd.clip(min=1e-300), lfsr))


class Effects:
    """Keeps the mixtures of the shortlisted terms, and makes a new pass for any other."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.terms = stream, shortlist(stream)
        self.mixture = stream.mixture(partial(_ask, self.terms))
        self.sigma = stream.scales(TABLE_DRAWS).sigma
        self.lfsr, self.chain_lfsr = self.mixture.false_sign_rates()

    def best_products(self, max_lfsr: float, min_rows: int) -> Terms:
        order = by_evidence(self.mixture.mean, self.mixture.sd, self.lfsr)
        order = order[~self.terms.is_main[order]]
        return self.terms.take(order[: max(min_rows, (self.lfsr[order] <= max_lfsr).sum())])

    def summary(self, terms: Terms, level: float) -> Summary:
        """A term's numbers are the same whichever others are asked for with it."""
        result, at = np.empty((len(Summary._fields), terms.size)), self.terms.locate(terms)
        result[:, at >= 0] = Summary.of(self.mixture.take(at[at >= 0]), level)
        # Main effects that never stood out are too many to follow through every draw.
        d = len(self.stream.problem.rows.features)
        main_draws = min(ELEMENTS_PER_PASS // d, TABLE_DRAWS)
        for kind, limit in ((terms.is_main, main_draws), (~terms.is_main, TABLE_DRAWS)):
            rest = np.flatnonzero(kind & (at < 0))
            draws = self.stream.scales(limit).sigma.size
            step = max(min(ELEMENTS_PER_PASS // draws, 2**25 // self.stream.problem.rows.size), 1)
            for start in range(0, len(rest), step):
                block = rest[start : start + step]
                mixture = self.stream.mixture(partial(_ask, terms.take(block)), limit)
                result[:, block] = Summary.of(mixture, level)
        return Summary(*result)


def _ask(terms: Terms, conditioner: Conditioner) -> LinearFunctional:
    return conditioner.terms(terms)
