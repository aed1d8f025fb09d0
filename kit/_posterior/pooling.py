"""Groups of correlated features as terms: the effect of a group is the sum of its members'."""

from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array

from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import NO_FACTOR, Terms
from kit._posterior.mixture import Mixture

OPPOSITES = 0.8  # the correlation from which two levels are each other's stand-ins


class GroupTerm(NamedTuple):
    """A main effect (`second` is empty) or a product, of groups that each start with their lead."""

    first: tuple[int, ...]
    second: tuple[int, ...] = ()
    third: tuple[int, ...] = ()

    @property
    def sides(self) -> list[tuple[int, ...]]:
        return [side for side in self if side]

    @property
    def features(self) -> tuple[int, ...]:
        return self.first + self.second + self.third

    @property
    def is_single(self) -> bool:
        return max(map(len, self)) == 1

    def holds(self, term: "GroupTerm") -> bool:
        """Whether a single term is one of those pooled here."""
        return len(term.sides) == len(self.sides) and any(
            all(set(own) <= set(side) for own, side in zip(term.sides, sides, strict=True))
            for sides in permutations(self.sides)
        )


class Groups(NamedTuple):
    pooled: list[GroupTerm]
    mixture: Mixture

    def reused(
        self, mixture_of: Callable[[list[GroupTerm]], Mixture], wanted: list[GroupTerm]
    ) -> Mixture:
        """`mixture_of(wanted)`, which is asked only for those that are not among these."""
        place = {each: at for at, each in enumerate(self.pooled)}
        new = [each for each in wanted if each not in place]
        place |= {each: at for at, each in enumerate(new, len(self.pooled))}
        both = Mixture(*map(np.concatenate, zip(self.mixture, mixture_of(new), strict=True)))
        return both.take(np.array([place[each] for each in wanted], int))


def singletons(terms: Terms) -> list[GroupTerm]:
    """Each term, pooled with nothing."""
    rows = terms.factors.tolist()
    return [GroupTerm(*((at,) for at in factors if at != NO_FACTOR)) for factors in rows]


def leads(pooled: list[GroupTerm]) -> Terms:
    """The term of the leads, whose units each pooled effect has."""
    factors = [[side[0] if side else NO_FACTOR for side in each] for each in pooled]
    width = 2 + any(each.third for each in pooled)
    return Terms(factors=np.array(factors, int).reshape(-1, len(GroupTerm._fields))[:, :width])


def unit_columns(
    rows: DesignMatrix, features: np.ndarray
) -> tuple[Float[np.ndarray, "k n"], np.ndarray]:
    """Centred columns of length one, whose products are correlations, and their lengths before."""
    centred = rows.features[features] - rows.features[features].mean(1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1)
    return centred / lengths[:, None], lengths


def other_levels(columns: Float[np.ndarray, "k n"], at: int) -> Bool[np.ndarray, " k"]:
    """Which of these unit columns are, with the one `at`, indicators that no row shares.

    They correlate negatively, but are no stand-ins: pooling would subtract their effects.
    """
    result = np.full(len(columns), False)
    if len(np.unique(columns[at])) == 2:
        among = np.flatnonzero((columns[:, columns[at] > 0] < 0).all(1))
        is_indicator = [len(np.unique(each)) == 2 for each in columns[among]]
        result[among] = (np.abs(columns[among] @ columns[at]) < OPPOSITES) & np.array(
            is_indicator, bool
        )
    return result


def contrast_matrix(problem: Problem, pooled: list[GroupTerm]) -> tuple[Terms, csr_array]:
    """The model's terms in these effects, and a row of weights on them for each effect."""
    parts = [_members(problem, each) for each in pooled]
    listed = Terms.join(Terms.mains(np.arange(0)), *(terms for terms, _ in parts))
    terms = listed.unique()
    row = np.repeat(np.arange(len(parts)), [len(weights) for _, weights in parts])
    weights = np.concatenate([np.zeros(0), *(weights for _, weights in parts)])
    return terms, csr_array((weights, (row, terms.locate(listed))), (len(parts), terms.size))


def _members(problem: Problem, pooled: GroupTerm) -> tuple[Terms, np.ndarray]:
    structure, first = problem.structure, np.array(pooled.first)
    if first[0] >= len(structure.role):  # the intercept or a covariate
        return Terms.mains(first), np.ones(1)
    of_sides = [_in_units_of_lead(problem.rows, np.array(side)) for side in pooled.sides]
    if not pooled.second:
        exists = np.array(structure.has_main)[structure.role[first]]
        return Terms.mains(first[exists]), of_sides[0][exists]
    terms, places = structure.products_of(pooled.sides)
    weights = np.prod([own[at] for own, at in zip(of_sides, places, strict=True)], axis=0)
    once = np.unique(terms.keys, return_index=True)[1]  # the groups may overlap
    return terms.take(once), weights[once]


def _in_units_of_lead(rows: DesignMatrix, members: np.ndarray) -> np.ndarray:
    """An exact copy c·x of the lead x gets the weight c."""
    if len(members) == 1:
        return np.ones(1)
    columns, lengths = unit_columns(rows, members)
    return np.where(columns @ columns[0] < 0, -1, 1) * lengths / lengths[0]
