"""Which terms each draw includes, where an engine says so, and what that says of stand-ins."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array, vstack

from kit._model.terms import Terms
from kit._model.trace import IncludedTerms
from kit._model.variables import Variables

RARE, USUAL = 0.002, 0.5  # shares of the draws


class Inclusion:
    """Over `every` so many draws. `terms` are those that any of them includes."""

    def __init__(self, chains: list[IncludedTerms], every: int) -> None:
        terms = Terms.join(*(each.terms for each in chains)).unique()
        entries = (
            (np.ones(each.terms.size, bool), terms.locate(each.terms), each.starts)
            for each in chains
        )
        by_draw = [csr_array(own, (len(chains[0].counts), terms.size))[::every] for own in entries]
        matrix = vstack(by_draw).T.tocsr()
        is_seen = np.diff(matrix.indptr) > 0
        self.terms, self.matrix = terms.take(is_seen), matrix[is_seen]
        self.shape = len(chains), by_draw[0].shape[0]
        self.rates = np.diff(self.matrix.indptr) / matrix.shape[1]

    def probability(self, terms: Terms) -> Float[np.ndarray, " t"]:
        return np.append(self.rates, 0.0)[self.terms.locate(terms)]

    def any_of(self, terms: Terms) -> Bool[np.ndarray, "chain draw"]:
        at, result = self.terms.locate(terms), np.full(self.matrix.shape[1], False)
        result[self.matrix[at[at >= 0]].indices] = True
        return result.reshape(self.shape)


class InclusionEvidence:
    """An `Evidence`. So that there is always something to show, a `spare` term is a unit too."""

    doubt, leading_doubt = 0.0025, 0.2

    def __init__(self, inclusion: Inclusion, variables: Variables, spare: Terms) -> None:
        by_variable = inclusion.terms.of_variables(variables.start)
        self.units = Terms.join(by_variable, spare.of_variables(variables.start)).unique()
        counts = self.units.picker(by_variable).T @ inclusion.matrix.astype(np.float32)
        self._draws, self.chains = (counts > 0).tocsr(), inclusion.shape[0]
        self.rates = np.diff(self._draws.indptr) / self._draws.shape[1]
        self.seeds, self.is_faint = np.lexsort((-self.rates, self.units.order)), self.rates < RARE

    def contest(self, seed: int, near: Int[np.ndarray, " n"]) -> "_InclusionContest":
        return _InclusionContest(self._draws[near].astype(np.float32), self.rates[near])


class _InclusionContest(NamedTuple):
    draws: csr_array  # for each unit, those that include it
    rates: Float[np.ndarray, " u"]

    def missing(self, is_member: Bool[np.ndarray, " u"]) -> Float[np.ndarray, " draws"]:
        return 1.0 * (is_member.astype(np.float32) @ self.draws == 0)

    def gains(self, missing: Float[np.ndarray, " draws"]) -> Float[np.ndarray, " u"]:
        """The best unit is often in when the members are not, and only then."""
        return (self.draws @ missing) ** 2 / self.rates.clip(min=1e-9)

    def may_offset(self, is_member: Bool[np.ndarray, " u"]) -> Bool[np.ndarray, " u"]:
        beside = self.draws @ (1 - self.missing(is_member)) / self.draws.shape[1]
        return (beside >= RARE) & (beside < USUAL)
