"""A greedy least-squares look at the data, made once and shared by all chains.

It supplies starting points and pairs to propose, and the terms that `method="active"` keeps.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.problem import Problem
from kit._model.terms import Terms
from kit._search.pair_scan import Scan, Watch, scan_pairs, unwatched
from kit._search.scores import Scorer, largest

MAX_SELECTED = 64
MAX_SCANS = 3  # a pair that is found can uncover a weaker one
SHORTLIST = 64  # roughly scored terms that get an exact score
CANDIDATE_ELEMENTS = 2**22  # pairs × rows that each chain scores again during warm-up


class Selection(NamedTuple):
    terms: Terms  # those that stood out, in the order found
    effects: Float[np.ndarray, " t"]
    noise: float
    residual: Float[np.ndarray, " n"]  # weighted by precision
    candidates: Terms  # pairs that might matter without main effects
    searched: float  # the share of all pairs that the scan reached


class _Stepwise:
    """Weighted least squares, one term at a time."""

    def __init__(self, problem: Problem, unit_noise: bool) -> None:
        self.problem, self.unit_noise = problem, unit_noise
        self.root = np.sqrt(problem.observed.precision)
        self.basis = np.linalg.qr((problem.rows.unpenalised * self.root).T)[0].T
        self.white = self._outside(problem.observed.response * self.root)
        self.exact_fit = 1e-16 * (self.white @ self.white)
        self.terms = Terms.mains(np.arange(0))

    def _outside(self, columns: np.ndarray) -> np.ndarray:
        return columns - (columns @ self.basis.T) @ self.basis

    def add_from(self, terms: Terms, n_tests: np.ndarray) -> bool:
        """Add terms while one beats the best that its `n_tests` would do by chance."""
        n, before = len(self.white), self.terms.size
        columns = self.problem.rows.columns(terms) * self.root
        negligible = 1e-10 * (columns**2).sum(1) + np.finfo(float).tiny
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
    scorer: Scorer, unit_noise: bool = False, scan: bool = True, watch: Watch = unwatched
) -> Selection:
    """Without the `scan` of all pairs, it finds only those of features that it has found."""
    problem = scorer.problem
    d, n = problem.rows.features.shape
    fit = _Stepwise(problem, unit_noise)
    scans: list[Scan] = []
    count = int(np.clip(CANDIDATE_ELEMENTS // n, SHORTLIST, 4096))

    def add_mains_and_their_pairs() -> bool:
        partners = fit.terms.features[:16]
        z = scorer.features(fit.white * fit.root, partners).ravel()
        top = largest(z, SHORTLIST)
        row, feature = np.divmod(top[z[top] > 0], d)
        mains = Terms.mains(feature[row == 0])
        pairs = Terms.products(partners[row[row > 0] - 1], feature[row > 0])
        z = scorer.squares(fit.white * fit.root)
        curved = largest(z, min(SHORTLIST, int((z > 0).sum())))
        n_tests = np.repeat([d, d * len(partners), d], [mains.size, pairs.size, len(curved)])
        return fit.add_from(Terms.join(mains, pairs, Terms.products(curved, curved)), n_tests)

    while True:
        while add_mains_and_their_pairs():
            pass
        if len(scans) == MAX_SCANS * scan:
            break
        scans.append(scan_pairs(scorer, fit.white * fit.root, count, watch))
        best = scans[-1].pairs.take(slice(SHORTLIST))
        if not fit.add_from(best, np.full(best.size, float(problem.structure.pair_count))):
            break

    columns = problem.rows.columns(Terms.join(fit.terms, problem.unpenalised_terms)) * fit.root
    effects = np.linalg.lstsq(columns.T, problem.observed.response * fit.root)[0]
    found_pairs = fit.terms.take(fit.terms.second > fit.terms.first)
    earlier = (each.pairs.take(slice(SHORTLIST)) for each in scans[:-1])
    return Selection(
        fit.terms,
        effects[: fit.terms.size],
        float(np.sqrt(fit.white @ fit.white / max(n - len(fit.basis), 1))),
        fit.white * fit.root,
        Terms.join(found_pairs, *earlier, *(each.pairs for each in scans[-1:])).unique(),
        scans[-1].share if scans else 0.0,
    )
