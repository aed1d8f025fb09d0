"""One regression, as arrays on the standardised scale."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.features import Features
from kit._model.random_effects import RandomTerm, split_absorbed
from kit._model.structure import TermStructure
from kit._model.terms import NO_FACTOR, Terms
from kit._util.arrays import Array, chunks, padded
from kit._util.pytree import pytree


@pytree
class DesignMatrix:
    features: Features
    unpenalised: Float[Array, "f n"]  # a column of ones, then the covariates
    random: tuple[RandomTerm, ...] = ()  # any kinship comes first, and the largest grouping last

    @property
    def size(self) -> int:
        return self.unpenalised.shape[1]

    def take(self, rows: Any) -> "DesignMatrix":
        return DesignMatrix(
            features=self.features.of_rows(rows),
            unpenalised=self.unpenalised[:, rows],
            random=tuple(each.take(rows) for each in self.random),
        )

    def with_only(self, random: tuple[RandomTerm, ...]) -> "DesignMatrix":
        """Rows at which these random terms are all there is to the linear predictor."""
        n = len(random[0].level)
        features, unpenalised = Features.zeros(len(self.features), n), len(self.unpenalised)
        return DesignMatrix(
            features=features, unpenalised=np.zeros((unpenalised, n)), random=random
        )

    @property
    def dense_random_count(self) -> int:
        """How many columns the random terms add to the matrix that weight space factorises."""
        return sum(each.size for each in split_absorbed(self.random)[0])

    def columns(self, terms: Terms) -> Float[np.ndarray, "t n"]:
        """The explicit column of each term. Do not write to the result."""
        d = len(self.features)
        if terms.size == d and terms.is_main.all() and (terms.first == np.arange(d)).all():
            return self.features[:]  # no copy of what may be gigabytes
        if not terms.is_main.all():
            used, places = np.unique(terms.factors, return_inverse=True)
            if 2 * len(used) <= terms.size:  # then it pays to decode each column only once
                values = self._single(used.clip(min=0))
                values[used == NO_FACTOR] = 1
                first, *others = places.reshape(terms.factors.shape).T
                columns = values[first]
                for other in others:
                    columns *= values[other]
                return columns
        columns = self._single(terms.first)
        for factor in terms.factors.T[1:]:
            if not len(real := np.flatnonzero(factor != NO_FACTOR)):
                break
            at = slice(real[0], real[-1] + 1) if real[-1] - real[0] < len(real) else real  # no copy
            columns[at] *= self._single(factor[at])
        return columns

    def _single(self, index: np.ndarray) -> Float[np.ndarray, "t n"]:
        d = len(self.features)
        if index.max(initial=0) < d:
            return self.features[index]
        columns = self.features[np.where(index < d, index, 0)]
        columns[index >= d] = self.unpenalised[index[index >= d] - d]
        return columns

    def combine(self, terms: Terms, coefficients: np.ndarray) -> Float[np.ndarray, " n"]:
        """Σ coefficient · column."""
        total = np.zeros(self.size)
        for chunk in chunks(terms.size, self.size):
            total += coefficients[chunk] @ self.columns(terms.take(chunk))
        return total


class GaussianData(NamedTuple):
    """What the Gaussian likelihood sees: row r has noise variance σ² / precision[r]."""

    response: Float[Array, " n"]
    precision: Float[Array, " n"]

    def padded(self, n: int) -> "GaussianData":
        """With further rows that have no precision, and so say nothing."""
        return GaussianData(padded(self.response, n), padded(self.precision, n))


@pytree
class Problem:
    rows: DesignMatrix
    observed: GaussianData
    structure: TermStructure
    # Sampling weights, to which the rows' likelihoods are raised. The precisions include them.
    powers: Float[Array, " n"] | None = None

    @property
    def effective_size(self) -> int:
        """How many rows these count as, where it matters that they are few."""
        return min(round(self.counts.sum()), self.rows.size)

    @property
    def counts(self) -> Float[np.ndarray, " n"]:
        """How many rows each one counts as."""
        return np.ones(self.rows.size) if self.powers is None else self.powers

    @property
    def unpenalised_terms(self) -> Terms:
        return Terms.mains(len(self.rows.features) + np.arange(len(self.rows.unpenalised)))

    @property
    def term_count(self) -> int:
        return len(self.rows.unpenalised) + self.structure.shrunk_count

    def all_terms(self) -> Terms:
        """Unpenalised columns, main effects, then products. Only for problems with few terms.

        Saved coefficients are in this order, so it is part of the file format.
        """
        return Terms.join(
            self.unpenalised_terms,
            Terms.mains(self.structure.main_features),
            self.structure.products_among(np.arange(len(self.rows.features))),
        )

    def padded(self) -> "Problem":
        """In the shape that programs are compiled for. The likelihood stays the same, as long as
        the further columns' scales are zero."""
        features = self.rows.features.with_padding()
        d, n = features.shape
        return Problem(
            rows=DesignMatrix(
                features=features,
                unpenalised=padded(self.rows.unpenalised, n),
                random=tuple(each.padded(n) for each in self.rows.random),
            ),
            observed=self.observed.padded(n),
            structure=self.structure.padded(d),
        )
