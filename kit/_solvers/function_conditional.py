"""Effects and predictions given one draw of the scales, from one Cholesky factor of K.

With many rows, every N × N array stays on JAX's device, and only the functions at the end of this
module read one.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from kit._model.problem import DesignMatrix, GaussianData, Problem
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.base import Joint, LinearFunctional, Moments
from kit._solvers.factors import KernelFactor
from kit._solvers.linalg import centred_draw, coloured, invert_lower, solve_lower
from kit._solvers.running_covariance import PriorCovariance, RunningCovariance
from kit._util.arrays import Array, namespace
from kit._util.place import Place

# A term with v·φᵀWφ/σ² below this keeps its prior variance v, to this relative error.
NEGLIGIBLE_INFORMATION = 1e-3
# Below this times σ, float32 gives its variance to six digits, in half the time.
FAINT_INFORMATION = 1.0


class Triangle(NamedTuple):
    """L, in LAPACK's order. XLA would transpose a matrix on its way in and out of a program."""

    by_columns: Float[Array, " n*n"]

    @property
    def lower(self) -> Float[Array, "n n"]:
        return self.by_columns.reshape(math.isqrt(self.by_columns.size), -1).T


class Solved(NamedTuple):
    """K = LLᵀ at one draw. The next draw overwrites it."""

    prior: PriorCovariance
    triangle: Triangle
    solution: Float[np.ndarray, " n"]  # a = K⁻¹y
    noise: Float[np.ndarray, " n"]  # each row's variance
    fitted: Float[np.ndarray, " n"]


class Conditional(NamedTuple):
    draw: Draw
    factor: Solved


class FunctionConditioner:
    """A `Conditioner` in function space."""

    def __init__(self, problem: Problem, small: float) -> None:
        self.problem, self.small = problem, small
        self.training = self.running(problem.rows, problem.rows)
        self.place = self.training.place
        self._triangle: Triangle | None = None

    def running(
        self, left: DesignMatrix, right: DesignMatrix, is_diagonal: bool = False
    ) -> RunningCovariance:
        return RunningCovariance(self.problem.structure, left, right, is_diagonal, self.small)

    def condition(self, draw: Draw) -> Conditional:
        data, prior = draw.observed or self.problem.observed, self.training.at(draw)
        self._triangle, solution = self.place.run(
            _factorised, self._triangle, prior, data, reusing=True
        )
        solution, noise = np.asarray(solution), draw.scales.sigma**2 / data.precision
        if np.isnan(solution).any():  # as NumPy would have raised
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        fitted = data.response - noise * solution
        return Conditional(draw, Solved(prior, self._triangle, solution, noise, fitted))

    def terms(self, terms: Terms, weights: csr_array | None = None) -> LinearFunctional:
        if weights is None:
            return TermFunctional(self.problem, self.place, terms)
        return SumFunctional(self.problem, self.place, terms, csr_array(weights))

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        return TrainingRows(self.place) if rows is self.problem.rows else NewRows(self, rows)

    def variance_components(self) -> "PartVariances":
        return PartVariances(self.place)


class TermFunctional:
    """A term with prior variance v has the mean v φᵀa and the variance v − v² ‖L⁻¹φ‖²."""

    def __init__(self, problem: Problem, place: Place, terms: Terms) -> None:
        self.place, self.terms, self.columns = place, terms, problem.rows.columns(terms)
        self.information = np.einsum("tn,tn,n->t", *[self.columns] * 2, problem.observed.precision)

    @cached_property
    def _squares(self) -> Float[np.ndarray, "t n"]:
        return self.columns**2

    @cached_property
    def _rough_columns(self) -> Float[Array, "t n"]:
        return self.place.put(self.columns.astype(np.float32))

    def moments(self, conditional: Conditional) -> Moments:
        draw, factor, place = conditional.draw, conditional.factor, self.place
        prior, sigma = draw.variances(self.terms), draw.scales.sigma
        information = self.information
        if draw.observed is not None:
            information = self._squares @ draw.observed.precision
        ratio, norms = prior * information / sigma**2, np.zeros(len(prior))
        is_strong = ratio > max(FAINT_INFORMATION * min(sigma, 1), NEGLIGIBLE_INFORMATION)
        if len(at := np.flatnonzero(is_strong)):
            norms[at] = _norms_of(self.columns[at], factor, place)
        if len(at := np.flatnonzero(~is_strong & (ratio > NEGLIGIBLE_INFORMATION))):
            found = place.run(_rough_norms, factor.triangle, self._rough_columns, place.padded(at))
            norms[at] = np.asarray(found)[: len(at)]
        variance = (prior - prior**2 * norms).clip(min=0)
        return Moments(prior * (self.columns @ factor.solution), variance)

    def joint(self, conditional: Conditional) -> Joint:
        prior = conditional.draw.variances(self.terms)
        return _joint(prior[:, None] * self.columns, np.diag(prior), conditional.factor, self.place)

    def sample(self, conditional: Conditional, rng: np.random.Generator) -> np.ndarray:
        return _sample(self.joint(conditional), rng)


class SumFunctional:
    """With c = Σ w v φ, a weighted sum of terms has mean cᵀa and variance Σ w²v − ‖L⁻¹c‖²."""

    def __init__(self, problem: Problem, place: Place, terms: Terms, weights: csr_array) -> None:
        used = np.unique(weights.indices)
        self.place, self.terms, self.weights = place, terms.take(used), weights[:, used]
        self.columns = problem.rows.columns(self.terms)
        self._squares, self._scaled = self.weights.power(2), self.weights.astype(float)

    def _times(self, prior: Float[np.ndarray, " t"]) -> csr_array:
        """The weights, in place: making a sparse array takes longer than using it."""
        self._scaled.data = self.weights.data * prior[self.weights.indices]
        return self._scaled

    def moments(self, conditional: Conditional) -> Moments:
        prior, factor = conditional.draw.variances(self.terms), conditional.factor
        cross = self._times(prior) @ self.columns
        variance = self._squares @ prior - _norms_of(cross, factor, self.place)
        return Moments(cross @ factor.solution, variance.clip(min=0))

    def joint(self, conditional: Conditional) -> Joint:
        scaled = self._times(conditional.draw.variances(self.terms))
        prior = (scaled @ self.weights.T).toarray()
        return _joint(scaled @ self.columns, prior, conditional.factor, self.place)

    def sample(self, conditional: Conditional, rng: np.random.Generator) -> np.ndarray:
        return _sample(self.joint(conditional), rng)


class NewRows:
    """The Gaussian-process prediction."""

    def __init__(self, conditioner: FunctionConditioner, rows: DesignMatrix) -> None:
        self.conditioner, self.rows, self.place = conditioner, rows, conditioner.place
        self.cross = conditioner.running(rows, conditioner.problem.rows)
        self.own = conditioner.running(rows, rows, is_diagonal=True)

    @cached_property
    def among(self) -> RunningCovariance:
        """It is quadratic in the rows."""
        return self.conditioner.running(self.rows, self.rows)

    def _cross(self, draw: Draw) -> Float[Array, "t n"]:
        return self.cross.place.run(PriorCovariance.matrix, self.cross.at(draw))

    def mean(self, conditional: Conditional) -> Float[np.ndarray, " t"]:
        given = self.cross.at(conditional.draw), conditional.factor.solution
        return np.asarray(self.cross.place.run(_times, *given))

    def moments(self, conditional: Conditional) -> Moments:
        draw, factor = conditional.draw, conditional.factor
        given = factor.triangle, factor.solution, self._cross(draw)
        mean, norms = map(np.asarray, self.place.run(_mean_and_norms, *given))
        return Moments(mean, (self.own.at(draw).matrix() - norms).clip(min=0))

    def _joint(self, conditional: Conditional) -> Joint:
        draw, factor = conditional.draw, conditional.factor
        among = self.among.place.run(PriorCovariance.matrix, self.among.at(draw))
        return self.place.run(
            _conditioned, factor.triangle, factor.solution, self._cross(draw), among
        )

    def joint(self, conditional: Conditional) -> Joint:
        return Joint(*map(np.asarray, self._joint(conditional)))

    def sample(self, conditional: Conditional, rng: np.random.Generator) -> np.ndarray:
        (mean, covariance), place = self._joint(conditional), self.among.place
        covariance = np.asarray(covariance) if place is Place.HOST else covariance
        white = rng.standard_normal(self.rows.size)
        return np.asarray(mean) + np.asarray(place.run(coloured, covariance, white))


class TrainingRows(NamedTuple):
    """With the noise's covariance D, they have the mean y − Da and the covariance D − DK⁻¹D."""

    place: Place

    def mean(self, conditional: Conditional) -> Float[np.ndarray, " n"]:
        return conditional.factor.fitted

    def moments(self, conditional: Conditional) -> Moments:
        _, triangle, _, noise, fitted = conditional.factor
        diagonal = np.asarray(self.place.run(_inverse_diagonal, triangle))
        return Moments(fitted, (noise - noise**2 * diagonal).clip(min=0))

    def sample(self, conditional: Conditional, rng: np.random.Generator) -> np.ndarray:
        factor = conditional.factor
        white = rng.standard_normal((2, len(factor.noise)))
        return np.asarray(self.place.run(_drawn_whole, factor, white))


class PartVariances(NamedTuple):
    place: Place

    def sample(self, conditional: Conditional, rng: np.random.Generator) -> np.ndarray:
        factor = conditional.factor
        white = rng.standard_normal((len(factor.prior.names) + 1, len(factor.noise)))
        parts = np.asarray(self.place.run(_drawn_parts, factor, white))
        return np.append(parts.var(1), parts.sum(0).var())


def _norms_of(columns: Float[np.ndarray, "t n"], factor: Solved, place: Place) -> np.ndarray:
    return np.asarray(place.run(_norms, factor.triangle, place.padded(columns)))[: len(columns)]


def _joint(
    cross: Float[np.ndarray, "t n"], prior: Float[np.ndarray, "t t"], factor: Solved, place: Place
) -> Joint:
    gram, t = np.asarray(place.run(_gram, factor.triangle, place.padded(cross))), len(cross)
    return Joint(cross @ factor.solution, prior - gram[:t, :t])


def _sample(joint: Joint, rng: np.random.Generator) -> Float[np.ndarray, " t"]:
    return joint.mean + centred_draw(joint.covariance, rng)


def _factorised(
    room: Triangle | None, prior: PriorCovariance, data: GaussianData
) -> tuple[Triangle, Array]:
    """`room` is the last factor, whose memory this one takes."""
    factor = KernelFactor(prior.matrix(), data, prior.scales.sigma)
    return Triangle(factor.lower.T.ravel()), factor.solution


def _times(prior: PriorCovariance, vector: Float[Array, " n"]) -> Float[Array, " t"]:
    return prior.matrix() @ vector


def _norms(triangle: Triangle, columns: Float[Array, "t n"]) -> Float[Array, " t"]:
    """‖L⁻¹φ‖² of each."""
    white = solve_lower(triangle.lower, columns.T)
    return namespace(white).einsum("nt,nt->t", white, white)


def _rough_norms(triangle: Triangle, columns: Array, index: Int[Array, " k"]) -> Float[Array, " k"]:
    return _norms(Triangle(triangle.by_columns.astype(columns.dtype)), columns[index])


def _gram(triangle: Triangle, columns: Float[Array, "t n"]) -> Float[Array, "t t"]:
    white = solve_lower(triangle.lower, columns.T)
    return white.T @ white


def _mean_and_norms(triangle: Triangle, solution: Array, cross: Array) -> tuple[Array, Array]:
    return cross @ solution, _norms(triangle, cross)


def _conditioned(triangle: Triangle, solution: Array, cross: Array, prior: Array) -> Joint:
    return Joint(cross @ solution, prior - _gram(triangle, cross))


def _inverse_diagonal(triangle: Triangle) -> Float[Array, " n"]:
    return (invert_lower(triangle.lower) ** 2).sum(0)


def _drawn_whole(factor: Solved, white: Float[Array, "2 n"]) -> Float[Array, " n"]:
    return _drawn([factor.prior.matrix()], factor, white)[0]


def _drawn_parts(factor: Solved, white: Float[Array, "parts+1 n"]) -> Float[Array, "parts n"]:
    return _drawn(factor.prior.parts(), factor, white)


def _drawn(covariances: list[Array], factor: Solved, white: Array) -> Float[Array, "parts n"]:
    """Draws each part from its prior, then shares out what the data leave over (Matheron)."""
    xp, lower = namespace(factor.triangle.by_columns), factor.triangle.lower
    covariances = [xp.broadcast_to(each, lower.shape) for each in covariances]
    from_prior = xp.stack([coloured(*each) for each in zip(covariances, white, strict=False)])
    observed = from_prior.sum(0) + white[-1] * xp.sqrt(factor.noise)
    left_over = factor.solution - solve_lower(lower, solve_lower(lower, observed), transposed=True)
    return from_prior + xp.stack([each @ left_over for each in covariances])
