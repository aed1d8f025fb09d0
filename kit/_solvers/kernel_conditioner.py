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

from kit._model.covariance import part_names
from kit._model.problem import DesignMatrix, GaussianData, Problem
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.base import Conditioner, Functional, Joint, Moments, variances_of
from kit._solvers.function_space import KernelFactor
from kit._solvers.joint_draws import Drawer, Drawn
from kit._solvers.linalg import coloured, invert_lower, solve_lower
from kit._solvers.running_covariance import PriorCovariance, RunningCovariance, Start
from kit._util.arrays import Array, namespace
from kit._util.place import Place

# A term with v·φᵀWφ/σ² below this keeps its prior variance v, to this relative error.
NEGLIGIBLE_INFORMATION = 1e-3
# Below this times σ, float32 gives its variance to six digits, in half the time.
FAINT_INFORMATION = 1.0
# With no more main effects, it is quicker to draw each one than to factorise their covariance.
MOST_DRAWN_MAINS_PER_ROW = 4

# L, flat and in LAPACK's order. XLA would transpose a matrix on its way in and out of a program.
Triangle = Float[Array, " n*n"]


class Solved(NamedTuple):
    """K = LLᵀ at one draw. The next draw overwrites it."""

    prior: PriorCovariance
    triangle: Triangle
    solution: Float[np.ndarray, " n"]  # a = K⁻¹y
    noise: Float[np.ndarray, " n"]  # each row's variance
    fitted: Float[np.ndarray, " n"]


class KernelConditioner(Conditioner):
    """`small` is a local scale below which every draw of the chain has s < 1."""

    def __init__(self, problem: Problem, small: float = np.inf, start: Start | None = None) -> None:
        self.problem, self._small, rows = problem, small, problem.rows
        self.training = RunningCovariance(problem.structure, rows, rows, False, small, start)
        self.place = self.training.place
        self._last: tuple[Draw, Solved] | None = None

    def running(
        self, left: DesignMatrix, right: DesignMatrix, is_diagonal: bool = False
    ) -> RunningCovariance:
        return RunningCovariance(self.problem.structure, left, right, is_diagonal, self._small)

    def solved(self, draw: Draw) -> Solved:
        if self._last is None or self._last[0] is not draw:
            data, prior = draw.observed or self.problem.observed, self.training.at(draw)
            room = self._last[1].triangle if self._last else None
            triangle, solution = self.place.run(_factorised, room, prior, data, reusing=True)
            solution, noise = np.asarray(solution), draw.scales.sigma**2 / data.precision
            if np.isnan(solution).any():  # as NumPy would have raised
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            fitted = data.response - noise * solution
            self._last = draw, Solved(prior, triangle, solution, noise, fitted)
        return self._last[1]

    def terms(self, terms: Terms, weights: csr_array | None = None) -> Functional:
        return _Effects(self, terms) if weights is None else _Sums(self, terms, csr_array(weights))

    def rows(self, rows: DesignMatrix) -> Functional:
        return (_TrainingRows if rows is self.problem.rows else _Rows)(self, rows)

    def drawer(self, wanted: Terms, slopes: list[int]) -> Drawer:
        rows, place = self.problem.rows, self.place
        parts = [rows.columns(wanted), *(rows.random[at].dense_loadings() for at in slopes)]
        columns, sizes = np.vstack(parts), list(map(len, parts))

        def drawn(draw: Draw, rng: np.random.Generator, count: int) -> Drawn:
            of_slopes = np.repeat(draw.scales.random_sds[slopes], sizes[1:])
            sds = np.append(np.sqrt(draw.variances(wanted)), of_slopes)
            root = place.padded(sds[:, None] * columns)
            white = rng.standard_normal((len(root) + 2 * rows.size, count))
            units, rest = map(np.asarray, place.run(_drawn_beside, self.solved(draw), root, white))
            effects, *own = np.split(sds * units[: len(sds)].T, np.cumsum(sizes[:-1]), axis=1)
            rest = rest.T + sum(one @ other for one, other in zip(own, parts[1:], strict=True))
            return Drawn(wanted, effects, own, rest)

        return drawn

    def part_variances(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        rows, narrow = self.problem.rows, self._narrow_parts
        count = len(part_names(rows, self.problem.structure.has_triples)) - len(narrow)
        priors = [(draw.variances(terms), columns) for terms, columns in narrow]
        drawn = np.array([rng.normal(0, np.sqrt(own)) @ columns for own, columns in priors])
        given = self.solved(draw), drawn.sum(0), rng.standard_normal((count + 1, rows.size))
        others, left_over = map(np.asarray, self.place.run(_drawn_parts, *given))
        drawn += [own * (columns @ left_over) @ columns for own, columns in priors]
        return variances_of(np.vstack([drawn, others]))

    @cached_property
    def _narrow_parts(self) -> list[tuple[Terms, Float[np.ndarray, "t n"]]]:
        """The terms and columns of the first of `part_names`, which are drawn term by term."""
        rows, mains = self.problem.rows, self.problem.structure.main_features
        parts = [self.problem.unpenalised_terms]
        if 0 < len(mains) <= MOST_DRAWN_MAINS_PER_ROW * rows.size:
            parts.append(Terms.mains(mains))
        return [(terms, rows.columns(terms)) for terms in parts]

    def norms(self, draw: Draw, columns: Float[np.ndarray, "t n"]) -> Float[np.ndarray, " t"]:
        """‖L⁻¹φ‖² of each."""
        found = self.place.run(_norms, self.solved(draw).triangle, self.place.padded(columns))
        return np.asarray(found)[: len(columns)]

    def joint(self, draw: Draw, cross: Float[np.ndarray, "t n"], prior: np.ndarray) -> Joint:
        """Of what has this covariance with the rows, and this `prior` one."""
        solved, t = self.solved(draw), len(cross)
        gram = np.asarray(self.place.run(_gram, solved.triangle, self.place.padded(cross)))
        return Joint(cross @ solved.solution, prior - gram[:t, :t])


class _Effects(Functional):
    """A term with prior variance v has the mean v φᵀa and the variance v − v² ‖L⁻¹φ‖²."""

    def __init__(self, kernel: KernelConditioner, terms: Terms) -> None:
        self.kernel, self.terms, self.columns = kernel, terms, kernel.problem.rows.columns(terms)

    @cached_property
    def _information(self) -> Float[np.ndarray, " t"]:
        precision = self.kernel.problem.observed.precision
        return np.einsum("tn,tn,n->t", self.columns, self.columns, precision)

    @cached_property
    def _squares(self) -> Float[np.ndarray, "t n"]:
        return self.columns**2

    @cached_property
    def _rough_columns(self) -> Float[Array, "t n"]:
        return self.kernel.place.put(self.columns.astype(np.float32))

    def moments(self, draw: Draw) -> Moments:
        solved, place, data = self.kernel.solved(draw), self.kernel.place, draw.observed
        prior, sigma = draw.variances(self.terms), draw.scales.sigma
        information = self._information if data is None else self._squares @ data.precision
        ratio, norms = prior * information / sigma**2, np.zeros(len(prior))
        is_strong = ratio > max(FAINT_INFORMATION * min(sigma, 1), NEGLIGIBLE_INFORMATION)
        if len(at := np.flatnonzero(is_strong)):
            norms[at] = self.kernel.norms(draw, self.columns[at])
        if len(at := np.flatnonzero(~is_strong & (ratio > NEGLIGIBLE_INFORMATION))):
            found = place.run(_rough_norms, solved.triangle, self._rough_columns, place.padded(at))
            norms[at] = np.asarray(found)[: len(at)]
        variance = (prior - prior**2 * norms).clip(min=0)
        return Moments(prior * (self.columns @ solved.solution), variance)

    def joint(self, draw: Draw) -> Joint:
        prior = draw.variances(self.terms)
        return self.kernel.joint(draw, prior[:, None] * self.columns, np.diag(prior))


class _Sums(Functional):
    """With c = Σ w v φ, a weighted sum of terms has mean cᵀa and variance Σ w²v − ‖L⁻¹c‖²."""

    def __init__(self, kernel: KernelConditioner, terms: Terms, weights: csr_array) -> None:
        used = np.unique(weights.indices)
        self.kernel, self.terms, self.weights = kernel, terms.take(used), weights[:, used]
        self.columns = kernel.problem.rows.columns(self.terms)
        self._squares, self._scaled = self.weights.power(2), self.weights.astype(float)

    def _times(self, prior: Float[np.ndarray, " t"]) -> csr_array:
        """The weights, in place: making a sparse array takes longer than using it."""
        self._scaled.data = self.weights.data * prior[self.weights.indices]
        return self._scaled

    def moments(self, draw: Draw) -> Moments:
        prior = draw.variances(self.terms)
        cross = self._times(prior) @ self.columns
        variance = self._squares @ prior - self.kernel.norms(draw, cross)
        return Moments(cross @ self.kernel.solved(draw).solution, variance.clip(min=0))

    def joint(self, draw: Draw) -> Joint:
        scaled = self._times(draw.variances(self.terms))
        return self.kernel.joint(draw, scaled @ self.columns, (scaled @ self.weights.T).toarray())


class _Rows(Functional):
    """The Gaussian-process prediction."""

    def __init__(self, kernel: KernelConditioner, rows: DesignMatrix) -> None:
        self.kernel, self.rows = kernel, rows

    @cached_property
    def _cross(self) -> RunningCovariance:
        return self.kernel.running(self.rows, self.kernel.problem.rows)

    @cached_property
    def _own(self) -> RunningCovariance:
        return self.kernel.running(self.rows, self.rows, is_diagonal=True)

    @cached_property
    def _among(self) -> RunningCovariance:
        return self.kernel.running(self.rows, self.rows)

    def mean(self, draw: Draw) -> Float[np.ndarray, " t"]:
        given = self._cross.at(draw), self.kernel.solved(draw).solution
        return np.asarray(self._cross.place.run(_times, *given))

    def moments(self, draw: Draw) -> Moments:
        mean, norms = map(np.asarray, self.kernel.place.run(_mean_and_norms, *self._given(draw)))
        return Moments(mean, (self._own.matrix(draw) - norms).clip(min=0))

    def joint(self, draw: Draw) -> Joint:
        return Joint(*map(np.asarray, self._joint(draw)))

    def sample(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        (mean, covariance), place = self._joint(draw), self._among.place
        covariance = np.asarray(covariance) if place is Place.HOST else covariance
        white = rng.standard_normal(self.rows.size)
        return np.asarray(mean) + np.asarray(place.run(coloured, covariance, white))

    def _given(self, draw: Draw) -> tuple[Triangle, np.ndarray, Float[Array, "t n"]]:
        solved = self.kernel.solved(draw)
        return solved.triangle, solved.solution, self._cross.matrix(draw)

    def _joint(self, draw: Draw) -> Joint:
        return self.kernel.place.run(_conditioned, *self._given(draw), self._among.matrix(draw))


class _TrainingRows(_Rows):
    """With the noise's covariance D, they have the mean y − Da and the covariance D − DK⁻¹D."""

    def mean(self, draw: Draw) -> Float[np.ndarray, " n"]:
        return self.kernel.solved(draw).fitted

    def moments(self, draw: Draw) -> Moments:
        solved = self.kernel.solved(draw)
        diagonal = np.asarray(self.kernel.place.run(_inverse_diagonal, solved.triangle))
        return Moments(solved.fitted, (solved.noise - solved.noise**2 * diagonal).clip(min=0))

    def sample(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        white = rng.standard_normal((2, self.rows.size))
        return np.asarray(self.kernel.place.run(_drawn_whole, self.kernel.solved(draw), white))


def _factorised(
    room: Triangle | None, prior: PriorCovariance, data: GaussianData
) -> tuple[Triangle, Array]:
    """`room` is the last factor, whose memory this one takes."""
    factor = KernelFactor(prior.matrix(), data, prior.scales.sigma)
    return factor.lower.T.ravel(), factor.solution


def _lower(triangle: Triangle) -> Float[Array, "n n"]:
    return triangle.reshape(math.isqrt(triangle.size), -1).T


def _times(prior: PriorCovariance, vector: Float[Array, " n"]) -> Float[Array, " t"]:
    return prior.matrix() @ vector


def _norms(triangle: Triangle, columns: Float[Array, "t n"]) -> Float[Array, " t"]:
    white = solve_lower(_lower(triangle), columns.T)
    return namespace(white).einsum("nt,nt->t", white, white)


def _rough_norms(triangle: Triangle, columns: Array, index: Int[Array, " k"]) -> Float[Array, " k"]:
    return _norms(triangle.astype(columns.dtype), columns[index])


def _gram(triangle: Triangle, columns: Float[Array, "t n"]) -> Float[Array, "t t"]:
    white = solve_lower(_lower(triangle), columns.T)
    return white.T @ white


def _mean_and_norms(triangle: Triangle, solution: Array, cross: Array) -> tuple[Array, Array]:
    return cross @ solution, _norms(triangle, cross)


def _conditioned(triangle: Triangle, solution: Array, cross: Array, prior: Array) -> Joint:
    return Joint(cross @ solution, prior - _gram(triangle, cross))


def _inverse_diagonal(triangle: Triangle) -> Float[Array, " n"]:
    return (invert_lower(_lower(triangle)) ** 2).sum(0)


def _drawn_whole(solved: Solved, white: Float[Array, "2 n"]) -> Float[Array, " n"]:
    return _drawn([solved.prior.matrix()], solved, 0.0, white)[0][0]


def _drawn_beside(
    solved: Solved, root: Float[Array, "t n"], white: Float[Array, "t+2*n count"]
) -> tuple[Float[Array, "t count"], Float[Array, "n count"]]:
    """As `_drawn`, for the coefficients of some columns, each scaled by its prior sd, and for the
    sum of all other terms."""
    xp, lower, (t, n) = namespace(solved.triangle), _lower(solved.triangle), root.shape
    covariance = solved.prior.matrix() - root.T @ root
    units, rest = white[:t], coloured(covariance, white[t : t + n])
    observed = root.T @ units + rest + white[t + n :] * xp.sqrt(solved.noise)[:, None]
    explained = solve_lower(lower, solve_lower(lower, observed), transposed=True)
    left_over = solved.solution[:, None] - explained
    return units + root @ left_over, rest + covariance @ left_over


def _drawn_parts(solved: Solved, known: Array, white: Array) -> tuple[Array, Array]:
    """The last of them: as many as `white` has rows for."""
    return _drawn(solved.prior.parts()[1 - len(white) :], solved, known, white)


def _drawn(
    covariances: list[Array], solved: Solved, known: Array, white: Float[Array, "parts+1 n"]
) -> tuple[Float[Array, "parts n"], Float[Array, " n"]]:
    """Draws each part from its prior, then shares out what the data leave over (Matheron).

    `known` is a draw of any other parts' sum. Their share is their covariance times the second
    result.
    """
    xp, lower = namespace(solved.triangle), _lower(solved.triangle)
    covariances = [xp.broadcast_to(each, lower.shape) for each in covariances]
    from_prior = xp.stack([coloured(*each) for each in zip(covariances, white, strict=False)])
    observed = known + from_prior.sum(0) + white[-1] * xp.sqrt(solved.noise)
    left_over = solved.solution - solve_lower(lower, solve_lower(lower, observed), transposed=True)
    return from_prior + xp.stack([each @ left_over for each in covariances]), left_over
