"""The posteriors of single terms and of their sums, on the standardised scale."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.terms import Terms
from kit._posterior.differences import differences
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import Contrast, GroupTerm, singletons, stacked
from kit._posterior.stream import TABLE_DRAWS, Stream
from kit._search.scores import largest
from kit._util.arrays import chunks

SURVEY_DRAWS, SHRINKAGE_DRAWS = 800, 64
ELEMENTS_PER_PASS = 2**22  # terms × draws


class Summary(NamedTuple):
    mean: Float[np.ndarray, " t"]
    sd: Float[np.ndarray, " t"]
    lower: Float[np.ndarray, " t"]
    upper: Float[np.ndarray, " t"]
    lfsr: Float[np.ndarray, " t"]
    p_false: Float[np.ndarray, " t"]

    @classmethod
    def of(cls, mixture: Mixture, level: float) -> "Summary":
        rates = mixture.false_rates()
        return cls(mixture.mean, mixture.sd, *mixture.interval(level), rates.lfsr, rates.p_false)


def by_evidence(mean: np.ndarray, sd: np.ndarray, lfsr: np.ndarray) -> np.ndarray:
    """The order of a table. The false sign rates of strong effects all round to 0."""
    return np.lexsort((-np.abs(mean) / sd.clip(min=1e-300), lfsr))


class Effects:
    """It surveys the shortlisted `terms` in some of the draws, to see which are worth a look. What
    is then asked for is computed from all the draws of a table, and kept."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.terms = stream, stream.listed
        limit = TABLE_DRAWS if stream.has_coefficients or stream.has_point_mass else SURVEY_DRAWS
        self.survey = stream.terms(self.terms, limit)
        self.survey_sigma = stream.scales(limit).sigma
        rates = self.survey.false_rates()
        self.lfsr, self.p_false = rates.lfsr, rates.p_false
        self.is_shrunk = self.terms.first < len(stream.problem.rows.features)
        self._known: dict[GroupTerm, Mixture] = {}
        if stream.every(limit) == stream.every(TABLE_DRAWS):
            self._keep(singletons(self.terms), self.survey)

    def pooled(self, wanted: Sequence[GroupTerm], beside: Sequence[Contrast] = ()) -> Mixture:
        """And then the contrasts `beside` them, which share their pass over the draws."""
        stream, found = self.stream, []
        if beside or any(each not in self._known for each in wanted):
            # A further sum costs little, and a further pass would factorise every draw again.
            always = singletons(stream.problem.unpenalised_terms)
            asked = dict.fromkeys(
                [*wanted, *always, *differences(stream.problem, stream.variables)]
            )
            new = [each for each in asked if each not in self._known]
            terms, weights = stacked([*(each.contrast(stream.problem) for each in new), *beside])
            mixture = stream.terms(terms, weights=weights)
            self._keep(new, mixture)
            found = [mixture.take(slice(len(new), None))]
        none = Mixture(*np.zeros((2, 0, *stream.scales(TABLE_DRAWS).sigma.shape)))
        return Mixture.join(none, *(self._known[each] for each in wanted), *found)

    def _keep(self, pooled: list[GroupTerm], mixture: Mixture) -> None:
        for at, each in enumerate(pooled):
            self._known.setdefault(each, mixture.take(slice(at, at + 1)))

    def cancelling(self, sums: list[GroupTerm]) -> list[GroupTerm]:
        """Of sums of two shortlisted terms, those whose sign is less sure than either term's."""
        means, doubts = self.survey.mean, {}
        for each in sums:
            terms, weights = each.contrast(self.stream.problem)
            at = self.terms.locate(terms)
            if np.prod(weights * means[at]) < 0:  # so that others need no pass over the draws
                doubts[each] = self.p_false[at].max()
        p_false = self.pooled(list(doubts)).false_rates().p_false
        return [each for each, own in zip(doubts, p_false, strict=True) if own > doubts[each]]

    def summary(self, terms: Terms, level: float) -> Summary:
        """A term's numbers are the same whichever others are asked for with it."""
        stream, is_left = self.stream, self.terms.locate(terms) < 0
        result = np.empty((len(Summary._fields), terms.size))
        result[:, ~is_left] = Summary.of(self.pooled(singletons(terms.take(~is_left))), level)
        # Main effects that never stood out are too many to follow through every draw.
        main_draws = min(ELEMENTS_PER_PASS // len(stream.problem.rows.features), TABLE_DRAWS)
        if stream.inclusion is not None and stream.has_point_mass:
            is_zero = is_left & (stream.inclusion.probability(terms) == 0)
            result[:, is_zero] = Summary.of(Mixture(*np.zeros((2, 1, 1, 1))), level)
            main_draws, is_left = TABLE_DRAWS, is_left & ~is_zero
        for kind, limit in ((terms.is_main, main_draws), (~terms.is_main, TABLE_DRAWS)):
            rest, draws = np.flatnonzero(kind & is_left), stream.scales(limit).sigma.size
            step = max(min(ELEMENTS_PER_PASS // draws, 2**25 // stream.problem.rows.size), 1)
            for block in (rest[start : start + step] for start in range(0, len(rest), step)):
                result[:, block] = Summary.of(stream.terms(terms.take(block), limit), level)
        return Summary(*result)

    def best_products(self, count: int) -> Terms:
        """Without the curves."""
        order = by_evidence(self.survey.mean, self.survey.sd, self.lfsr)
        is_listed = ~self.terms.is_main & self.stream.variables.is_straight(self.terms)
        return self.terms.take(order[is_listed[order]][:count])

    @cached_property
    def information(self) -> Float[np.ndarray, " t"]:
        """σ² over each term's squared standard error."""
        rows, precision = self.stream.problem.rows, self.stream.problem.observed.precision
        parts = (self.terms.take(at) for at in chunks(self.terms.size, rows.size))
        return np.concatenate([rows.columns(each) ** 2 @ precision for each in parts])

    def freest(self, terms: Terms, count: int) -> Terms:
        """At most this many, in order: main effects, and the products that are shrunk least."""
        if terms.size <= count:
            return terms
        freedom = np.where(terms.is_main, np.inf, terms.product_of(self._column_freedom))
        return terms.take(np.sort(largest(freedom, count)))

    @cached_property
    def _column_freedom(self) -> Float[np.ndarray, " d"]:
        """Up to a factor, and on average over the draws."""
        draws = self.stream.draws(SHRINKAGE_DRAWS)
        return (
            sum((at.scales.tau * at.local) ** 2 for at in draws)
            * self.stream.model.scorer.information
        )

    def unshrunk_counts(self) -> tuple[int, int]:
        """How many features, and how many pairs, the prior leaves free in most draws. Free means
        Σ (1 − κ) > ½, over its terms."""
        terms, information = self.terms.take(self.is_shrunk), self.information[self.is_shrunk]
        units = terms.of_variables(self.stream.variables.start)
        _, at, which = np.unique(units.keys, return_index=True, return_inverse=True)
        draws = self.stream.draws(SHRINKAGE_DRAWS)
        ratios = (information * draw.variances(terms) / draw.scales.sigma**2 for draw in draws)
        totals = [np.bincount(which, each / (1 + each)) for each in ratios]
        is_free, is_main = np.median(totals, axis=0) > 0.5, units.is_main[at]
        return int((is_free & is_main).sum()), int((is_free & ~is_main).sum())
