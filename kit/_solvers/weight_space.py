"""The marginal likelihood in weight space: P³ an evaluation for P terms, whatever N is."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float
from scipy.linalg import qr

from kit._model.covariance import prior_variances
from kit._model.parameters import Globals
from kit._model.problem import Problem
from kit._model.terms import Terms
from kit._solvers.base import CachesTheScales, Gradient
from kit._solvers.basis import Basis
from kit._solvers.factors import GramStatistics, QRStatistics, Statistics, WeightFactor
from kit._solvers.mixed import Absorption, MixedFactor, weight_factor
from kit._solvers.weak_terms import WeakTerms
from kit._solvers.weight_conditional import WeightConditioner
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


class Regression(NamedTuple):
    """A linear model at some scales."""

    statistics: Statistics
    variances: Float[Array, " p"]
    sigma: Array
    rest: Array = 0.0  # what any other terms add to the log likelihood
    memo: Any = None

    def absorbed(self, scales: Globals) -> "Regression":
        """With the same likelihood, and no random terms."""
        if self.statistics.random is None:
            return self
        found = Absorption.of(self.statistics, self.variances, scales.random_sds, self.sigma)
        rest = self.rest - found.log_volume
        return self._replace(statistics=found.reduced, variances=found.variances, rest=rest)

    def factor(self) -> WeightFactor:
        return WeightFactor(self.statistics, self.variances, self.sigma)


class ExplicitDensity(CachesTheScales):
    """The `Density` of whatever `regression` a subclass makes of the scales."""

    regression: Callable[[Float[Array, " d"], Globals, Any], Regression]

    def blank_memo(self) -> Any:
        return None

    def roughly(self) -> Any:
        return self

    def log_density(self, cache: Array, scales: Globals, memo: Any) -> tuple[Array, Any]:
        regression = self.regression(cache, scales, memo).absorbed(scales)
        return regression.factor().log_density + regression.rest, regression.memo

    def head_gradient(
        self, tail: Array, local: Array, head: Array, new: Array, scales: Globals, memo: Any
    ) -> Gradient:
        import jax

        def inputs(scales: Globals, new: Array) -> tuple[tuple, Regression]:
            whole = self.regression(put(tail, head, new), scales, memo)
            found = whole.absorbed(scales)
            moving: tuple[Array, ...] = ()
            if found is not whole:  # the statistics then depend on the scales
                reduced = cast(GramStatistics, found.statistics)
                moving = reduced.gram, reduced.cross, reduced.total
            logs = jax.numpy.log(found.variances.clip(min=LEAST_VARIANCE))
            return (logs, found.sigma, jax.numpy.asarray(found.rest), moving), found

        (_, _, rest, moving), pull_back, regression = jax.vjp(inputs, scales, new, has_aux=True)
        factor = regression.factor()
        by_moving = factor.gradient_in_statistics() if moving else ()
        by_scales, by_head = pull_back((*factor.gradient(), jax.numpy.ones_like(rest), by_moving))
        return Gradient(
            value=factor.log_density + rest,
            by_scales=by_scales,
            by_head=by_head * (head != PADDING),
            memo=regression.memo,
        )


@pytree
class WeightSpace(ExplicitDensity):
    """A `Likelihood`. It is exact when `statistics` has every term; otherwise `weak_terms` stands
    in for the others."""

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

    def regression(self, local: Array, scales: Globals, memo: Any = None) -> Regression:
        statistics, rest = self.statistics, 0.0
        if self.weak_terms is not None:
            assert isinstance(statistics, QRStatistics)
            rest = self.weak_terms.log_density(local, scales, statistics.rss, statistics.rows)
        variances = prior_variances(statistics.terms, local, scales)
        return Regression(statistics, variances, scales.sigma, rest)

    def factor(self, cache: Array, scales: Globals) -> WeightFactor | MixedFactor:
        variances = prior_variances(self.statistics.terms, cache, scales)
        return weight_factor(self.statistics, variances, scales)

    def residual(self, problem: Problem, factor: WeightFactor | MixedFactor) -> np.ndarray:
        rows, terms = problem.rows, self.statistics.terms
        ends = np.cumsum([terms.size, *(each.size for each in rows.random)])
        own, *random, _ = np.split(factor.mean, ends)
        fitted = rows.combine(terms, own)
        for each, coefficients in zip(rows.random, random, strict=True):
            fitted += coefficients @ each.loadings()
        return problem.observed.precision * (problem.observed.response - fitted)

    def conditioner(self, problem: Problem, small: float) -> WeightConditioner:
        return WeightConditioner(problem, self.statistics, self.weak_terms)
