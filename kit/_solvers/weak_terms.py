"""The approximation behind `method="active"`: weak terms correlate only as random columns do.

Each is reduced to two numbers, its information and its score, after the strong terms have been
projected out. They then still tell τ₁ and their own scales how small they are, at no cost in N.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.covariance import prior_variances
from kit._model.parameters import Globals
from kit._model.problem import Problem
from kit._model.terms import NO_FACTOR, Terms
from kit._model.trace import Draw
from kit._solvers.base import Moments
from kit._solvers.whitening import Whitening
from kit._util.arrays import Array, chunks, namespace

# Correlated weak terms count one effect many times. Without a cap they could seem to explain more
# than there is, and the density would have no bound as σ falls.
MAX_EXPLAINED = 0.9


class WeakTerms(NamedTuple):
    strong: Terms  # the terms that are projected out
    terms: Terms
    information: Float[Array, " t"]
    score: Float[Array, " t"]

    @classmethod
    def build(cls, problem: Problem, strong: Terms, terms: Terms) -> "WeakTerms":
        rows, (response, precision) = problem.rows, problem.observed
        if rows.random:
            return cls._beside_random_terms(problem, strong, terms)
        root = np.sqrt(precision)
        basis = np.linalg.qr((rows.columns(strong) * root).T)[0]
        residual = response * root - basis @ ((response * root) @ basis)
        against = np.column_stack([residual, basis]) * root[:, None]
        information, score = np.empty((2, terms.size))
        # Terms that share a feature need no columns of their own: it moves to the other side.
        counts = np.bincount(terms.factors[terms.factors != NO_FACTOR], minlength=1)
        flip = (terms.second != NO_FACTOR) & (counts[terms.first] > counts[terms.second])
        own, shared = np.where(flip, terms.factors.T[::-1], terms.factors.T)
        for feature in np.unique(shared):
            factor = np.ones(rows.size) if feature == NO_FACTOR else rows.features[feature]
            group, moved = np.flatnonzero(shared == feature), against * factor[:, None]
            for chunk in chunks(len(group), rows.size):
                at = group[chunk]
                columns = rows.features[own[at]]
                products = columns @ moved
                whole = np.square(columns, out=columns) @ (precision * factor**2)
                information[at] = (whole - (products[:, 1:] ** 2).sum(1)).clip(min=1e-12 * whole)
                score[at] = products[:, 0]
        return cls(strong, terms, information, score)

    @classmethod
    def _beside_random_terms(cls, problem: Problem, strong: Terms, terms: Terms) -> "WeakTerms":
        """Or differences between clusters would pass for effects."""
        rows, (information, score) = problem.rows, np.empty((2, terms.size))
        whitening = Whitening.estimated(problem, strong, unit_noise=False)
        basis = np.linalg.qr(whitening.apply(rows.columns(strong)).T)[0]
        response = whitening.apply(problem.observed.response)
        for chunk in chunks(terms.size, len(response)):
            white = whitening.apply(rows.columns(terms.take(chunk)))
            white -= white @ basis @ basis.T
            information[chunk], score[chunk] = (white**2).sum(1), white @ response
        return cls(strong, terms, information, score)

    def take(self, index: np.ndarray) -> "WeakTerms":
        return WeakTerms(
            self.strong, self.terms.take(index), self.information[index], self.score[index]
        )

    def log_density(self, local: Array, scales: Globals, rss: Array, rows: Array) -> Array:
        """What these terms add to the log likelihood, where the others leave `rss`.

        While they use few degrees of freedom, that is the sum for orthogonal columns. Very many
        tiny terms instead act as extra noise, of variance σ²·`crowding`.
        """
        ratio = prior_variances(self.terms, local, scales) / scales.sigma**2
        growth = 1 + ratio * self.information
        crowding = (1 - 1 / growth).sum() / rows
        explained = (self.score**2 * ratio / growth).sum() / (1 + crowding)
        xp = namespace(ratio)
        volume = xp.log(growth).sum() + rows * (xp.log1p(crowding) - crowding)
        return (xp.minimum(explained, MAX_EXPLAINED * rss) / scales.sigma**2 - volume) / 2

    def moments(self, draw: Draw) -> Moments:
        prior, noise = prior_variances(self.terms, draw.local, draw.scales), draw.scales.sigma**2
        variance = prior / (1 + prior * self.information / noise)
        return Moments(variance * self.score / noise, variance)
