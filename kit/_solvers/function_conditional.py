"""Effects and predictions given one draw of the scales, from one Cholesky factor of K."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from kit._model.covariance import ORDER_NAMES, Covariance, part_names
from kit._model.covariance.base import products
from kit._model.covariance.interactions import PowerSums
from kit._model.covariance.slab import slab_variances
from kit._model.problem import DesignMatrix, Problem
from kit._model.structure import TermStructure
from kit._model.terms import Terms
from kit._solvers.base import Draw, Joint, Moments, updated
from kit._solvers.factors import KernelFactor
from kit._solvers.linalg import centred_draw

# A term with v·φᵀWφ/σ² below this keeps its prior variance v, to this relative error.
NEGLIGIBLE_INFORMATION = 1e-3


class Conditional(NamedTuple):
    draw: Draw
    factor: KernelFactor


class RunningCovariance:
    """The prior covariance of the linear predictor, updated from one draw to the next.

    Only scales below `small` enter the running sums, so no large one leaves rounding error there.
    """

    def __init__(
        self,
        structure: TermStructure,
        left: DesignMatrix,
        right: DesignMatrix,
        is_diagonal: bool,
        small: float,
    ) -> None:
        self.covariance = covariance = Covariance.between(structure, left, right, is_diagonal)
        self.left, self.right, self.is_diagonal, self.small = left, right, is_diagonal, small
        self.tail = np.zeros(len(covariance.interactions.left))
        self.sums = covariance.interactions.empty()

    def at(self, draw: Draw) -> np.ndarray:
        matrix = self.covariance.matrix(self.sums_at(draw), draw.scales)
        if draw.included is not None:
            matrix += self._of_slab(draw.included, draw)
        return matrix

    def parts_at(self, draw: Draw) -> list[np.ndarray]:
        """In the order of `part_names`."""
        parts = self.covariance.parts(self.sums_at(draw), draw.scales)
        if draw.included is not None:
            names = part_names(self.left, self.covariance.interactions.structure.has_triples)
            for order, name in enumerate(ORDER_NAMES, 1):
                if name in names:
                    own = self._of_slab(draw.included.take(draw.included.order == order), draw)
                    at = names.index(name)
                    parts[at : at + 1] = (
                        [parts[at] + own] if order < 3 else [own, *parts[at : at + 1]]
                    )
        return parts

    def _of_slab(self, terms: Terms, draw: Draw) -> np.ndarray:
        left, right = self.left.columns(terms), self.right.columns(terms)
        return products(left, right, slab_variances(terms, draw.scales), self.is_diagonal)

    def sums_at(self, draw: Draw) -> PowerSums:
        interactions, head = self.covariance.interactions, np.flatnonzero(draw.local >= self.small)
        tail = draw.local.copy()
        tail[head] = 0.0
        self.sums, self.tail = updated(interactions, self.sums, self.tail, tail), tail
        return interactions.add_head(self.sums, tail, head, draw.local[head])


class FunctionConditioner:
    """A `Conditioner` in function space."""

    def __init__(self, problem: Problem, small: float) -> None:
        self.problem, self.small = problem, small
        self.training = self.running(problem.rows, problem.rows)

    def running(
        self, left: DesignMatrix, right: DesignMatrix, is_diagonal: bool = False
    ) -> RunningCovariance:
        return RunningCovariance(self.problem.structure, left, right, is_diagonal, self.small)

    def condition(self, draw: Draw) -> Conditional:
        data = draw.observed or self.problem.observed
        return Conditional(draw, KernelFactor(self.training.at(draw), data, draw.scales.sigma))

    def terms(self, terms: Terms, weights: csr_array | None = None) -> "TermFunctional":
        return TermFunctional(self.problem, terms, weights)

    def rows(self, rows: DesignMatrix) -> "RowFunctional":
        return RowFunctional(self, rows)

    def variance_components(self) -> "PartVariances":
        return PartVariances(self.training)


class TermFunctional:
    """With c = Σ w v φ, a weighted sum of terms has mean cᵀa and variance Σ w²v − ‖L⁻¹c‖²."""

    def __init__(self, problem: Problem, terms: Terms, weights: csr_array | None) -> None:
        self.terms, self.weights = terms, weights
        self.columns = problem.rows.columns(terms)
        self.information = np.einsum("tn,tn,n->t", *[self.columns] * 2, problem.observed.precision)

    @cached_property
    def _squares(self) -> Float[np.ndarray, "t n"]:
        return self.columns**2

    def moments(self, conditional: Conditional) -> Moments:
        draw, factor = conditional.draw, conditional.factor
        prior = draw.variances(self.terms)
        mean = prior * (self.columns @ factor.solution)
        if self.weights is not None:
            white = factor.whiten(self.weights.multiply(prior) @ self.columns)
            variance = self.weights.power(2) @ prior - (white**2).sum(0)
            return Moments(self.weights @ mean, variance.clip(min=0))
        information = self.information
        if draw.observed is not None:
            information = self._squares @ draw.observed.precision
        informed = prior * information > NEGLIGIBLE_INFORMATION * draw.scales.sigma**2
        white = factor.whiten(self.columns[informed])
        prior[informed] -= prior[informed] ** 2 * np.einsum("nt,nt->t", white, white)
        return Moments(mean, prior.clip(min=0))

    def joint(self, conditional: Conditional) -> Joint:
        prior = conditional.draw.variances(self.terms)
        if self.weights is None:
            return _joint(conditional, prior[:, None] * self.columns, np.diag(prior))
        scaled = self.weights.multiply(prior)
        return _joint(conditional, scaled @ self.columns, (scaled @ self.weights.T).toarray())

    def sample(self, conditional: Conditional, rng: np.random.Generator) -> np.ndarray:
        return _sample(self.joint(conditional), rng)


class RowFunctional:
    """The Gaussian-process prediction."""

    def __init__(self, conditioner: FunctionConditioner, rows: DesignMatrix) -> None:
        self.conditioner, self.rows = conditioner, rows
        self.cross = conditioner.running(rows, conditioner.problem.rows)
        self.own = conditioner.running(rows, rows, is_diagonal=True)

    @cached_property
    def among(self) -> RunningCovariance:
        """It is quadratic in the rows."""
        return self.conditioner.running(self.rows, self.rows)

    def moments(self, conditional: Conditional) -> Moments:
        cross = self.cross.at(conditional.draw)
        white = conditional.factor.whiten(cross)
        variance = self.own.at(conditional.draw) - np.einsum("nt,nt->t", white, white)
        return Moments(cross @ conditional.factor.solution, variance.clip(min=0))

    def joint(self, conditional: Conditional) -> Joint:
        return _joint(conditional, self.cross.at(conditional.draw), self.among.at(conditional.draw))

    def sample(self, conditional: Conditional, rng: np.random.Generator) -> np.ndarray:
        return _sample(self.joint(conditional), rng)


class PartVariances(NamedTuple):
    """Draws each part from its prior, then shares out what the data leave over."""

    training: RunningCovariance

    def sample(self, conditional: Conditional, rng: np.random.Generator) -> np.ndarray:
        draw, factor = conditional.draw, conditional.factor
        covariances = self.training.parts_at(draw)
        covariances = [np.broadcast_to(each, factor.lower.shape) for each in covariances]
        from_prior = np.array([centred_draw(each, rng) for each in covariances])
        left_over = factor.solution + factor.correction(rng, from_prior.sum(0))
        parts = from_prior + [each @ left_over for each in covariances]
        return np.append(parts.var(1), parts.sum(0).var())


def _joint(
    conditional: Conditional, cross: Float[np.ndarray, "t n"], prior: Float[np.ndarray, "t t"]
) -> Joint:
    white = conditional.factor.whiten(cross)
    return Joint(cross @ conditional.factor.solution, prior - white.T @ white)


def _sample(joint: Joint, rng: np.random.Generator) -> Float[np.ndarray, " t"]:
    return joint.mean + centred_draw(joint.covariance, rng)
