"""The approximation behind `method="active"`: weak terms are taken to be mutually orthogonal.

Each is reduced to two numbers, its information and its score, after the strong terms have been
projected out. They then still tell τ₁ and their own scales how small they are, at no cost in N.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from kit._model.hierarchy import Globals, prior_variances
from kit._model.likelihood import Draw, Moments
from kit._model.terms import MAIN, Array, Problem, TermList, slabs


class Remainder(NamedTuple):
    strong: TermList  # the terms that are projected out
    terms: TermList
    information: Float[Array, " t"]
    score: Float[Array, " t"]

    @classmethod
    def build(cls, problem: Problem, strong: TermList, terms: TermList) -> "Remainder":
        rows, (response, precision), _ = problem
        root = np.sqrt(precision)
        basis = np.linalg.qr((rows.columns(strong) * root).T)[0]
        residual = response * root - basis @ ((response * root) @ basis)
        against = np.column_stack([residual, basis]) * root[:, None]
        information, score = np.empty((2, terms.size))
        # Terms that share a feature need no columns of their own: it moves to the other side.
        counts = np.bincount(np.concatenate(terms)[np.concatenate(terms) != MAIN], minlength=1)
        flip = (terms.second != MAIN) & (counts[terms.first] > counts[terms.second])
        own, shared = np.where(flip, terms[::-1], terms)
        for feature in np.unique(shared):
            factor = np.ones(rows.size) if feature == MAIN else rows.features[feature]
            group, moved = np.flatnonzero(shared == feature), against * factor[:, None]
            for slab in slabs(len(group), rows.size):
                at = group[slab]
                columns = rows.features[own[at]]
                products = columns @ moved
                whole = np.square(columns, out=columns) @ (precision * factor**2)
                information[at] = (whole - (products[:, 1:] ** 2).sum(1)).clip(min=1e-12 * whole)
                score[at] = products[:, 0]
        return cls(strong, terms, information, score)

    def take(self, index: np.ndarray) -> "Remainder":
        return Remainder(
            self.strong, self.terms.take(index), self.information[index], self.score[index]
        )

    def log_density(self, local: Array, scales: Globals) -> Array:
        """What these terms add to the log likelihood."""
        ratio = prior_variances(self.terms, local, scales) / scales.sigma**2
        growth = 1 + ratio * self.information
        return ((self.score / scales.sigma) ** 2 * ratio / growth - jnp.log(growth)).sum() / 2

    def moments(self, draw: Draw) -> Moments:
        prior, noise = prior_variances(self.terms, draw.local, draw.scales), draw.scales.sigma**2
        variance = prior / (1 + prior * self.information / noise)
        return Moments(variance * self.score / noise, variance)
