"""The posteriors of single terms, on the standardised scale."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.covariance import prior_variances
from kit._model.terms import NO_FACTOR, Terms
from kit._posterior.false_discovery import cutoff
from kit._posterior.mixture import Mixture
from kit._posterior.shortlist import shortlist
from kit._posterior.stream import TABLE_DRAWS, Stream
from kit._search.scores import largest
from kit._solvers.base import Conditioner, LinearFunctional
from kit._util.arrays import chunks

SHRINKAGE_DRAWS = 64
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
        self.is_shrunk = self.terms.first < len(stream.problem.rows.features)
        self.is_listed = self.is_shrunk & stream.variables.is_straight(self.terms)  # in the tables

    @cached_property
    def _information(self) -> Float[np.ndarray, "t draws"]:
        """Each term's prior variance over its squared standard error. Above 1, κ is under ½."""
        stream, terms = self.stream, self.terms
        rows, precision = stream.problem.rows, stream.problem.observed.precision
        own = [
            rows.columns(terms.take(at)) ** 2 @ precision for at in chunks(terms.size, rows.size)
        ]
        ratios = [
            prior_variances(terms, draw.local, draw.scales) / draw.scales.sigma**2
            for trace in stream.traces
            for draw in trace.draws(stream.every(SHRINKAGE_DRAWS))
        ]
        return np.concatenate(own)[:, None] * np.transpose(ratios)

    @cached_property
    def _column_information(self) -> Float[np.ndarray, " d"]:
        """Up to a factor, and on average over the draws."""
        every = self.stream.every(SHRINKAGE_DRAWS)
        draws = (draw for trace in self.stream.traces for draw in trace.draws(every))
        return (
            sum((draw.scales.tau * draw.local) ** 2 for draw in draws)
            * self.stream.model.scorer.information
        )

    def freest(self, terms: Terms, count: int) -> Terms:
        """At most this many, in order: main effects, and the products that are shrunk least."""
        if terms.size <= count:
            return terms
        freedom = np.where(terms.is_main, np.inf, terms.product_of(self._column_information))
        return terms.take(np.sort(largest(freedom, count)))

    def unshrunk_count(self, by_variable: bool) -> tuple[int, int]:
        """How many main effects, and how many products, the prior leaves free in most draws: of
        the tables' single terms, or of whole features and pairs. Free means Σ (1 − κ) > ½."""
        kept = self.is_shrunk if by_variable else self.is_listed
        terms = self.terms.take(kept)
        if by_variable:
            first, second = self.stream.variables.start[terms.factors.T[:2]]
            terms = Terms.of(first, np.where(terms.is_main | (first == second), NO_FACTOR, second))
        _, at, which = np.unique(terms.keys, return_index=True, return_inverse=True)
        totals = [np.bincount(which, each / (1 + each)) for each in self._information[kept].T]
        is_free, is_main = np.median(totals, axis=0) > 0.5, terms.is_main[at]
        return int((is_free & is_main).sum()), int((is_free & ~is_main).sum())

    def lfsr_cutoffs(self, fdr: float) -> tuple[float, float]:
        """For the tables' main effects, and for their products."""
        lfsr, is_main = self.lfsr[self.is_listed], self.terms.is_main[self.is_listed]
        mains, products = self.unshrunk_count(by_variable=False)
        return cutoff(2 * lfsr[is_main], fdr, mains) / 2, cutoff(
            2 * lfsr[~is_main], fdr, products
        ) / 2

    def best_products(self, max_lfsr: float, min_rows: int) -> Terms:
        order = by_evidence(self.mixture.mean, self.mixture.sd, self.lfsr)
        order = order[(self.is_listed & ~self.terms.is_main)[order]]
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
