"""The approximation behind `method="active"`: weak terms correlate only as random columns do.

Each is reduced to two numbers, its information and its score, after the strong terms have been
projected out. They then still tell τ₁ and their own scales how small they are, at no cost in N.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.covariance import prior_variances
from kit._model.problem import Problem
from kit._model.scales import Globals
from kit._model.terms import Terms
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
        """Random terms are projected out too, or differences between clusters would pass for
        effects."""
        rows, whitening = problem.rows, Whitening.estimated(problem, strong, unit_noise=False)
        basis = np.linalg.qr(whitening.apply(rows.columns(strong)).T)[0]
        response = whitening.apply(problem.observed.response)
        against = np.column_stack([response - basis @ (response @ basis), basis])
        information, score = np.empty((2, terms.size))
        for chunk in chunks(terms.size, 4 * len(response)):  # small ones reuse their memory
            white = whitening.apply(rows.columns(terms.take(chunk)))
            products, whole = white @ against, np.einsum("tn,tn->t", white, white)
            information[chunk] = (whole - (products[:, 1:] ** 2).sum(1)).clip(min=1e-12 * whole)
            score[chunk] = products[:, 0]
        return cls(strong, terms, information, score)

    def of(self, problem: Problem, wanted: Terms) -> "WeakTerms":
        """Any that are not among these are worked out."""
        known = self.terms.picker(wanted)
        information, score, is_new = known @ self.information, known @ self.score, known.sum(1) == 0
        new = WeakTerms.build(problem, self.strong, wanted.take(is_new))
        information[is_new], score[is_new] = new.information, new.score
        return WeakTerms(self.strong, wanted, information, score)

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
