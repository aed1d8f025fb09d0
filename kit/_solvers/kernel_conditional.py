"""Effects and predictions given one draw of the scales, from one Cholesky factor of K."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.sparse import csr_array, eye_array

from kit._model.kernel import Kernel, Sums, all_products, own_products
from kit._model.scale_prior import prior_variances
from kit._model.terms import UNPENALISED_VARIANCE, Problem, Rows, TermList
from kit._solvers.base import Draw, Moments

# A term with v·φᵀWφ/σ² below this keeps its prior variance v, to this relative error.
NEGLIGIBLE_INFORMATION = 1e-3
FEATURES_PER_UPDATE = 512  # bounds the temporary copies of columns


class KernelConditional(NamedTuple):
    draw: Draw
    lower: Float[np.ndarray, "n n"]  # K = lower lowerᵀ
    solution: Float[np.ndarray, " n"]  # a = K⁻¹y

    def whiten(self, columns: Float[np.ndarray, "t n"]) -> Float[np.ndarray, "n t"]:
        return solve_triangular(self.lower, columns.T, lower=True, check_finite=False)


class RunningKernel:
    """The prior covariance of the linear predictor, updated from one draw to the next.

    Only scales below `small` enter the running sums, so no large one leaves rounding error there.
    """

    def __init__(
        self, problem: Problem, left: Rows, right: Rows, small: float, diagonal: bool = False
    ) -> None:
        products = own_products if diagonal else all_products
        self.kernel = Kernel(problem.structure, left.features, right.features, products)
        self.fixed = products(
            left.fixed, right.fixed, np.full(len(left.fixed), UNPENALISED_VARIANCE)
        )
        self.small = small
        self.tail = np.zeros(len(left.features))
        self.sums = self.kernel.empty()

    def at(self, draw: Draw) -> np.ndarray:
        return self.fixed + self.kernel.matrix(self.sums_at(draw), draw.scales)

    def sums_at(self, draw: Draw) -> Sums:
        large = np.flatnonzero(draw.local >= self.small)
        tail = draw.local.copy()
        tail[large] = 0.0
        changed = np.flatnonzero(tail != self.tail)
        for start in range(0, len(changed), FEATURES_PER_UPDATE):
            index = changed[start : start + FEATURES_PER_UPDATE]
            self.sums = self.kernel.change(self.sums, self.tail, index, tail[index])
            self.tail[index] = tail[index]
        sums = self.sums
        if len(large):
            lead = large[draw.local[large].argmax()]
            sums = self.kernel.change(sums._replace(lead=lead), tail, large, draw.local[large])
        return sums


class KernelConditioner:
    """A `Conditioner` in function space."""

    def __init__(self, problem: Problem, small: float) -> None:
        self.problem, self.small = problem, small
        self.kernel = RunningKernel(problem, problem.rows, problem.rows, small)

    def condition(self, draw: Draw) -> KernelConditional:
        response, precision = draw.observed or self.problem.observed
        covariance = self.kernel.at(draw)
        covariance[np.diag_indices(len(response))] += draw.scales.sigma**2 / precision
        lower = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        return KernelConditional(
            draw, lower, cho_solve((lower, True), response, check_finite=False)
        )

    def terms(self, terms: TermList, weights: csr_array | None = None) -> "TermReader":
        return TermReader(self.problem, terms, weights)

    def rows(self, rows: Rows) -> "RowReader":
        return RowReader(self.problem, rows, self.small)

    def parts(self) -> "KernelParts":
        return KernelParts(self.problem, self.kernel)


class TermReader:
    """With c = Σ w v φ, a weighted sum of terms has mean cᵀa and variance Σ w²v − ‖L⁻¹c‖²."""

    def __init__(self, problem: Problem, terms: TermList, weights: csr_array | None) -> None:
        self.terms, self.weights = terms, weights
        self.columns = problem.rows.columns(terms)
        self.information = np.einsum("tn,tn,n->t", *[self.columns] * 2, problem.observed.precision)

    @cached_property
    def _squares(self) -> Float[np.ndarray, "t n"]:
        return self.columns**2

    def moments(self, conditional: KernelConditional) -> Moments:
        scales, local, _, observed, _ = conditional.draw
        prior = prior_variances(self.terms, local, scales)
        mean = prior * (self.columns @ conditional.solution)
        if self.weights is not None:
            white = conditional.whiten(self.weights.multiply(prior) @ self.columns)
            variance = self.weights.power(2) @ prior - (white**2).sum(0)
            return Moments(self.weights @ mean, variance.clip(min=0))
        information = self.information if observed is None else self._squares @ observed.precision
        informed = prior * information > NEGLIGIBLE_INFORMATION * scales.sigma**2
        white = conditional.whiten(self.columns[informed])
        prior[informed] -= prior[informed] ** 2 * np.einsum("nt,nt->t", white, white)
        return Moments(mean, prior.clip(min=0))

    def sample(self, conditional: KernelConditional, rng: np.random.Generator) -> np.ndarray:
        scales, local, *_ = conditional.draw
        weights = eye_array(self.terms.size, format="csr") if self.weights is None else self.weights
        scaled = weights.multiply(prior_variances(self.terms, local, scales))
        return _sample(conditional, scaled @ self.columns, (scaled @ weights.T).toarray(), rng)


class RowReader:
    """The Gaussian-process prediction."""

    def __init__(self, problem: Problem, rows: Rows, small: float) -> None:
        self.problem, self.rows, self.small = problem, rows, small
        self.cross = RunningKernel(problem, rows, problem.rows, small)
        self.own = RunningKernel(problem, rows, rows, small, diagonal=True)
        self.joint: RunningKernel | None = None  # quadratic in the rows, so built on demand

    def moments(self, conditional: KernelConditional) -> Moments:
        cross = self.cross.at(conditional.draw)
        white = conditional.whiten(cross)
        variance = self.own.at(conditional.draw) - np.einsum("nt,nt->t", white, white)
        return Moments(cross @ conditional.solution, variance.clip(min=0))

    def sample(self, conditional: KernelConditional, rng: np.random.Generator) -> np.ndarray:
        self.joint = self.joint or RunningKernel(self.problem, self.rows, self.rows, self.small)
        draw = conditional.draw
        return _sample(conditional, self.cross.at(draw), self.joint.at(draw), rng)


class KernelParts(NamedTuple):
    """Matheron's rule: draw each part from its prior, then share out what the data leave over."""

    problem: Problem
    running: RunningKernel

    def sample(self, conditional: KernelConditional, rng: np.random.Generator) -> np.ndarray:
        response, precision = conditional.draw.observed or self.problem.observed
        scales = conditional.draw.scales
        kernel, sums = self.running.kernel, self.running.sums_at(conditional.draw)
        blank = np.zeros_like(conditional.lower)
        mains, products = kernel.mains_and_products(sums, scales)
        covariances = self.running.fixed, blank + mains, blank + products
        from_prior = np.array([_noise(each, rng) for each in covariances])
        noise = rng.normal(0, scales.sigma / np.sqrt(precision))
        left_over = cho_solve((conditional.lower, True), response - from_prior.sum(0) - noise)
        parts = from_prior + [each @ left_over for each in covariances]
        return np.append(parts.var(1), parts.sum(0).var())


def _sample(
    conditional: KernelConditional,
    cross: Float[np.ndarray, "t n"],
    prior: Float[np.ndarray, "t t"],
    rng: np.random.Generator,
) -> Float[np.ndarray, " t"]:
    white = conditional.whiten(cross)
    return cross @ conditional.solution + _noise(prior - white.T @ white, rng)


def _noise(covariance: Float[np.ndarray, "t t"], rng: np.random.Generator) -> np.ndarray:
    """A draw from N(0, covariance), which may be singular."""
    sd = np.sqrt(covariance.diagonal().clip(min=np.finfo(float).tiny))
    # Pivoting copes with repeated rows or terms; correlations keep tiny terms above its tolerance.
    factor, order, rank, _ = lapack.dpstrf(covariance / sd / sd[:, None], lower=1, tol=1e-10)
    noise = np.empty(len(sd))
    noise[order - 1] = np.tril(factor)[:, :rank] @ rng.standard_normal(len(sd))[:rank]
    return sd * noise
