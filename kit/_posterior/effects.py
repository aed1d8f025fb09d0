"""The posteriors of single terms, on the standardised scale."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from kit._model.terms import Terms
from kit._posterior.false_discovery import Cutoff
from kit._posterior.inclusion import Inclusion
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
    p_false: Float[np.ndarray, " t"]
    p_zero: Float[np.ndarray, " t"]

    @classmethod
    def of(cls, mixture: Mixture, level: float) -> "Summary":
        rates = mixture.false_rates()
        return cls(
            mixture.mean,
            mixture.sd,
            *mixture.interval(level),
            rates.lfsr,
            rates.p_false,
            rates.p_zero,
        )


def by_evidence(mean: np.ndarray, sd: np.ndarray, lfsr: np.ndarray) -> np.ndarray:
    """The order of a table. The false sign rates of strong effects all round to 0."""
    return np.lexsort((-np.abs(mean) / sd.clip(min=1e-300), lfsr))


class Effects:
    """Keeps the mixtures of the shortlisted terms, and makes a new pass for any other."""

    def __init__(self, stream: Stream) -> None:
        self.inclusion = Inclusion(stream) if stream.model.setup.inclusion else None
        self.stream, self.terms = stream, shortlist(stream, self.inclusion)
        self.mixture = stream.mixture(partial(_ask, self.terms))
        self.sigma = stream.scales(TABLE_DRAWS).sigma
        self.lfsr, self.chain_lfsr, self.p_false, _, self.p_zero = self.mixture.false_rates()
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
            draw.variances(terms) / draw.scales.sigma**2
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

    def unshrunk_count(self, by_variable: bool) -> tuple[int | None, int | None]:
        """How many main effects, and how many products, the prior leaves free in most draws: of
        the tables' single terms, or of whole features and pairs. Free means Σ (1 − κ) > ½.
        Under a point mass, selection needs no such counts."""
        if self.stream.has_point_mass:
            return None, None
        kept = self.is_shrunk if by_variable else self.is_listed
        terms = self.terms.take(kept)
        if by_variable:
            terms = terms.of_variables(self.stream.variables.start)
        _, at, which = np.unique(terms.keys, return_index=True, return_inverse=True)
        totals = [np.bincount(which, each / (1 + each)) for each in self._information[kept].T]
        is_free, is_main = np.median(totals, axis=0) > 0.5, terms.is_main[at]
        return int((is_free & is_main).sum()), int((is_free & ~is_main).sum())

    def fdr_cutoff(self, fdr: float, of_products: bool) -> Cutoff:
        """For the tables' main effects, or for their products."""
        own = self.is_listed & (self.terms.is_main != of_products)
        unshrunk = self.unshrunk_count(by_variable=False)[of_products]
        return Cutoff.of(self.p_false[own], self.p_zero[own], fdr, unshrunk)

    def best_products(self, is_selected: Bool[np.ndarray, " t"], min_rows: int) -> Terms:
        order = by_evidence(self.mixture.mean, self.mixture.sd, self.lfsr)
        order = order[(self.is_listed & ~self.terms.is_main)[order]]
        return self.terms.take(order[is_selected[order] | (np.arange(len(order)) < min_rows)])

    def summary(self, terms: Terms, level: float) -> Summary:
        """A term's numbers are the same whichever others are asked for with it."""
        result, at = np.empty((len(Summary._fields), terms.size)), self.terms.locate(terms)
        result[:, at >= 0] = Summary.of(self.mixture.take(at[at >= 0]), level)
        # Main effects that never stood out are too many to follow through every draw.
        d = len(self.stream.problem.rows.features)
        main_draws = min(ELEMENTS_PER_PASS // d, TABLE_DRAWS)
        is_left = at < 0
        if self.inclusion is not None and self.stream.has_point_mass:
            is_zero = is_left & (self.inclusion.probability(terms) == 0)
            result[:, is_zero] = Summary.of(Mixture(*np.zeros((2, 1, 1, 1))), level)
            main_draws, is_left = TABLE_DRAWS, is_left & ~is_zero
        for kind, limit in ((terms.is_main, main_draws), (~terms.is_main, TABLE_DRAWS)):
            rest = np.flatnonzero(kind & is_left)
            draws = self.stream.scales(limit).sigma.size
            step = max(min(ELEMENTS_PER_PASS // draws, 2**25 // self.stream.problem.rows.size), 1)
            for start in range(0, len(rest), step):
                block = rest[start : start + step]
                mixture = self.stream.mixture(partial(_ask, terms.take(block)), limit)
                result[:, block] = Summary.of(mixture, level)
        return Summary(*result)


def _ask(terms: Terms, conditioner: Conditioner) -> LinearFunctional:
    return conditioner.terms(terms)
