"""A greedy least-squares look at the data, made once and shared by all chains.

It supplies starting points and pairs to propose, and the terms that `method="active"` keeps.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.problem import Problem
from kit._model.scale_prior import NOISE_FLOOR
from kit._model.terms import Terms
from kit._search.pair_scan import QUIET, Scan, Search, is_costly, is_long, quick_scan, scan_pairs
from kit._search.scores import Scorer, best_terms, largest
from kit._solvers.whitening import Whitening
from kit._util.arrays import TINY

MAX_SELECTED = 64
MAX_SCANS = 3  # a pair that is found can uncover a weaker one
# If scans are costly, another follows only if what was found explains this share of the residuals.
RESCAN_SHARE = 0.1
SHORTLIST = 64  # roughly scored terms that get an exact score
# A costly scan lists the best pair of one feature in so many, to score again as terms are found.
FEATURES_A_LISTED_PAIR, MOST_LISTED = 32, 2**14
CANDIDATE_ELEMENTS = 2**22  # pairs × rows that each chain scores again during warm-up


class Selection(NamedTuple):
    terms: Terms  # those that stood out, in the order found
    effects: Float[np.ndarray, " t"]
    noise: float
    residual: Float[np.ndarray, " n"]  # weighted by precision
    candidates: Terms  # pairs that might matter without main effects
    searched: float  # the share of all pairs that the scan reached
    random_sds: tuple[float, ...] = ()  # estimates, for the random terms
    reach: float | None = None  # as in `Scan`


class _Stepwise:
    """Generalised least squares, one term at a time."""

    def __init__(self, problem: Problem, unit_noise: bool, whitening: Whitening) -> None:
        self.problem, self.unit_noise, self.whitening = problem, unit_noise, whitening
        self.basis = np.linalg.qr(whitening.apply(problem.rows.unpenalised).T)[0].T
        self.white = self._outside(whitening.apply(problem.observed.response))
        self.exact_fit = 1e-16 * (self.white @ self.white)
        self.terms = Terms.mains(np.arange(0))

    @property
    def residual(self) -> np.ndarray:
        return self.whitening.solved(self.white)

    def _outside(self, columns: np.ndarray) -> np.ndarray:
        return columns - (columns @ self.basis.T) @ self.basis

    def add_from(self, terms: Terms, n_tests: np.ndarray) -> bool:
        """Add terms while one beats the best that its `n_tests` would do by chance."""
        n, before = self.problem.rows.size, self.terms.size
        columns = self.whitening.apply(self.problem.rows.columns(terms))
        negligible = 1e-10 * (columns**2).sum(1) + TINY
        columns = self._outside(columns)
        while terms.size and self.terms.size < min(MAX_SELECTED, (n - len(self.basis)) // 3):
            norms, rss = np.einsum("tn,tn->t", columns, columns), self.white @ self.white
            if rss <= self.exact_fit:
                break
            explained = (norms > negligible) * (columns @ self.white) ** 2 / (norms + negligible)
            deviance = -(n - len(self.basis)) * np.log((1 - explained / rss).clip(min=1e-16))
            if self.unit_noise:  # a residual far below it is no evidence of a perfect fit
                deviance = np.minimum(deviance, explained)
            margin = deviance - 2 * np.log(n_tests + 10)
            best = margin.argmax()
            if margin[best] <= 0:
                break
            direction = columns[best] / np.sqrt(norms[best])
            self.white = self.white - direction * (direction @ self.white)
            columns -= np.outer(columns @ direction, direction)
            self.basis = np.vstack([self.basis, direction])
            self.terms = Terms.join(self.terms, terms.take([best]))
        return self.terms.size > before


def forward_selection(
    scorer: Scorer, unit_noise: bool = False, scan: bool = True, search: Search = QUIET
) -> Selection:
    """Without the `scan` of all pairs, it finds only those of features that it has found.

    Random effects are first estimated with no feature, or clusters would pass for effects. That
    counts the real effects as noise, so they are estimated again with those that stand out.
    """
    problem = scorer.problem
    whitening = Whitening.estimated(problem, problem.unpenalised_terms, unit_noise)
    if problem.rows.random:
        found = _select(scorer, whitening, unit_noise, False, search).terms
        terms = Terms.join(problem.unpenalised_terms, found)
        whitening = Whitening.estimated(problem, terms, unit_noise)
    return _select(scorer, whitening, unit_noise, scan, search)


def _select(
    scorer: Scorer, whitening: Whitening, unit_noise: bool, scan: bool, search: Search
) -> Selection:
    problem = scorer.problem
    d, n = problem.rows.features.shape
    fit = _Stepwise(problem, unit_noise, whitening)
    scans: list[Scan] = []
    count = int(np.clip(CANDIDATE_ELEMENTS // n, SHORTLIST, 4096))

    def add_mains_and_their_pairs() -> bool:
        partners = fit.terms.features[:16]
        best = best_terms(scorer.features(fit.residual, partners), partners, SHORTLIST)
        curved = largest(scorer.squares(fit.residual), SHORTLIST, above=0)
        n_tests = d * np.append(np.where(best.is_main, 1, len(partners)), np.ones(len(curved)))
        return fit.add_from(Terms.join(best, Terms.products(curved, curved)), n_tests)

    def add_pairs(pairs: Terms) -> bool:
        best = pairs.take(slice(SHORTLIST))
        is_added = fit.add_from(best, np.full(best.size, float(problem.structure.pair_count)))
        while is_added and add_mains_and_their_pairs():
            pass
        return is_added

    def ranked(pairs: Terms) -> Terms:
        return pairs.take(largest(scorer.terms(fit.residual, pairs), count))

    while add_mains_and_their_pairs():
        pass
    listed = count
    if scan and is_costly(scorer):
        listed = max(count, min(d // FEATURES_A_LISTED_PAIR, MOST_LISTED))
        add_pairs(quick_scan(scorer, fit.residual, SHORTLIST, search))
    while len(scans) < MAX_SCANS * scan:
        before = fit.white @ fit.white
        scans.append(last := scan_pairs(scorer, fit.residual, listed, search))
        if not add_pairs(last.pairs):
            break
        is_slight = is_costly(scorer) and fit.white @ fit.white > (1 - RESCAN_SHARE) * before
        if is_slight or is_long(scorer):
            while add_pairs(best := ranked(last.pairs)):
                pass
            scans.append(last._replace(pairs=best))
            break

    columns = problem.rows.columns(Terms.join(fit.terms, problem.unpenalised_terms))
    effects = whitening.least_squares(columns, problem.observed.response)[0]
    noise = float(np.sqrt(fit.white @ fit.white / max(n - len(fit.basis), 1)))
    found_pairs = fit.terms.take(fit.terms.second > fit.terms.first)
    sigma = 1.0 if unit_noise else max(noise, NOISE_FLOOR)
    earlier = (each.pairs.take(slice(SHORTLIST)) for each in scans[:-1])
    latest = (each.pairs.take(slice(count)) for each in scans[-1:])
    return Selection(
        fit.terms,
        effects[: fit.terms.size],
        noise,
        fit.residual,
        Terms.join(found_pairs, *earlier, *latest).unique(),
        scans[-1].share if scans else 0.0,
        tuple(float(each) * sigma for each in whitening.ratios),
        scans[-1].reach if scans else None,
    )
