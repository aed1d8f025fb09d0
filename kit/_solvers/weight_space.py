"""The marginal likelihood in weight space: P³ an evaluation for P terms, whatever N is."""

import numpy as np
from jaxtyping import Float
from scipy.linalg import qr

from kit._model.covariance import prior_variances
from kit._model.problem import Problem
from kit._model.scales import Globals
from kit._model.terms import Terms
from kit._solvers.base import Gradient
from kit._solvers.basis import Basis, QRStatistics, Statistics
from kit._solvers.weak_terms import WeakTerms
from kit._solvers.weight_factor import Absorption, WeightFactor
from kit._util.arrays import PADDING, Array, chunks, put
from kit._util.pytree import pytree, static

LEAST_VARIANCE = 1e-200  # keeps its log finite


def reduce_rows(problem: Problem, terms: Terms) -> QRStatistics:
    """One QR of the weighted columns and response, a chunk of rows at a time."""
    rows, data, size = problem.rows, problem.observed, terms.size + 1
    whole = np.zeros((size, size))
    for chunk in chunks(rows.size, max(size, len(rows.features))):
        block = np.vstack([rows.take(chunk).columns(terms), data.response[chunk]])
        stacked = np.hstack([whole.T, block * data.precision[chunk] ** 0.5]).T
        whole = qr(stacked, mode="raw", overwrite_a=True, check_finite=False)[1]
    triangle = np.ascontiguousarray(whole[:-1, :-1])
    return QRStatistics(
        terms=terms,
        triangle=triangle,
        gram=triangle.T @ triangle,
        projected=whole[:-1, -1].copy(),
        rss=whole[-1, -1] ** 2,
        rows=np.int64(rows.size),
    )


@pytree
class WeightSpace:
    """A `Likelihood`, whose cache is the local scales themselves. It is exact when `statistics`
    has every term; otherwise `weak_terms` stands in for the others."""

    statistics: Statistics
    weak_terms: WeakTerms | None = None
    feature_count: int = static()

    @classmethod
    def build(
        cls, problem: Problem, terms: Terms, weak_terms: WeakTerms | None = None
    ) -> "WeightSpace":
        rows, d = problem.rows, len(problem.rows.features)
        statistics: Statistics = (
            Basis.of(rows, terms).inner_products(problem.observed)
            if rows.random
            else reduce_rows(problem, terms)
        )
        return cls(statistics=statistics, weak_terms=weak_terms, feature_count=d)

    @property
    def width(self) -> int:
        return self.feature_count

    def empty(self) -> Float[np.ndarray, " d"]:
        return np.zeros(self.width)

    def moved(self, cache: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return new

    def roughly(self) -> "WeightSpace":
        return self

    def factor(self, cache: Array, scales: Globals) -> WeightFactor:
        variances = prior_variances(self.statistics.terms, cache, scales)
        return WeightFactor.of(self.statistics, variances, scales)

    def head_gradient(
        self, tail: Array, local: Array, head: Array, new: Array, scales: Globals
    ) -> Gradient:
        import jax

        def inputs(scales: Globals, new: Array) -> tuple[tuple, tuple]:
            own, statistics = put(tail, head, new), self.statistics
            variances, rest = prior_variances(statistics.terms, own, scales), 0.0
            moving: tuple[Array, ...] = ()
            if self.weak_terms is not None:
                assert isinstance(statistics, QRStatistics)
                rest = self.weak_terms.log_density(own, scales, statistics.rss, statistics.rows)
            if statistics.random is not None:  # the statistics then depend on the scales
                found = Absorption.of(statistics, variances, scales.random_sds, scales.sigma)
                statistics, variances, rest = found.reduced, found.variances, -found.log_volume
                moving = statistics.gram, statistics.cross, statistics.total
            logs = jax.numpy.log(variances.clip(min=LEAST_VARIANCE))
            return (logs, scales.sigma, jax.numpy.asarray(rest), moving), (statistics, variances)

        (_, _, rest, moving), pull_back, (statistics, variances) = jax.vjp(
            inputs, scales, new, has_aux=True
        )
        factor = WeightFactor(statistics, variances, scales.sigma)
        by_moving = factor.gradient_in_statistics() if moving else ()
        by_scales, by_head = pull_back((*factor.gradient(), jax.numpy.ones_like(rest), by_moving))
        return Gradient(
            value=factor.log_density + rest,
            by_scales=by_scales,
            by_head=by_head * (head != PADDING),
        )
