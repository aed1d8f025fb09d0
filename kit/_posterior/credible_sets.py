"""Choosing groups under spike and slab: as few stand-ins as it takes for one of them to be in.

These are credible sets, as in Wang et al. (2020), but a feature has the same group in all of its
findings. Whatever groups are chosen, their posteriors are then computed exactly.
"""

from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array, vstack

from kit._model.problem import DesignMatrix
from kit._model.terms import NO_FACTOR, Terms
from kit._model.variables import Variables
from kit._posterior.candidates import Finding
from kit._posterior.effects import Effects
from kit._posterior.grouping import CLOSENESS_POWER, DOUBTFUL_FINDINGS
from kit._posterior.pooling import GroupTerm, other_levels, unit_columns

LIKELY = 0.5  # the findings that pooling can take this far choose their members first
MAX_SEEDS, LEAST_RATE = 400, 0.002  # of each order; a rarer term is tried only to fill the table
SLACK = 0.02  # of probability, that a doubtful finding gives up to have fewer members
NEAR_COPY = 0.9  # the correlation from which two terms' effects can be large and cancel
KEPT_APART = 0.9  # from this rate, the factors of a product are not pooled, which would hide it
COMPARED_TOGETHER = 32  # variables; one pass over the columns costs little more for so many
ROUNDING = 1e-3  # more than float32 can move a correlation by

Sides = list[list[int]]  # a group for each factor


def credible_groups(effects: Effects, min_correlation: float, max_lfsr: float) -> list[GroupTerm]:
    """Of single columns, without the curves."""
    problem, variables = effects.stream.problem, effects.stream.variables
    terms, draws = _terms_and_draws(effects)
    is_line, columns = variables.is_straight(terms), Variables.plain(len(variables.start))
    found = _credible_sets(
        problem.rows, columns, terms.take(is_line), draws[is_line], min_correlation, max_lfsr / 2
    )
    return [GroupTerm(*map(tuple, sides)) for sides in found]


def credible_findings(effects: Effects, min_correlation: float, max_lfsr: float) -> list[Finding]:
    problem, variables = effects.stream.problem, effects.stream.variables
    terms, draws = _terms_and_draws(effects)
    found = _credible_sets(
        problem.rows,
        variables,
        terms.of_variables(variables.start),
        draws,
        min_correlation,
        max_lfsr / 2,
    )
    return [Finding(*map(variables.whole, sides)) for sides in found]


def _terms_and_draws(effects: Effects) -> tuple[Terms, csr_array]:
    """A background can hold an effect that is never included. That counts here as included, in the
    share of the draws by which its sign is certain. So that there is always something to show, so
    does the best term of the shortlist, in one draw."""
    inclusion = effects.inclusion
    assert inclusion is not None
    count, shrunk = inclusion.matrix.shape[1], np.flatnonzero(effects.is_shrunk)
    p_false = effects.p_false[shrunk]
    is_held = (p_false <= LIKELY) & (not effects.stream.has_point_mass)
    at = np.union1d(np.flatnonzero(is_held), np.argsort(p_false, kind="stable")[:1])
    draws = csr_array(np.arange(count) <= (1 - p_false[at, None]) * count * is_held[at, None])
    return Terms.join(inclusion.terms, effects.terms.take(shrunk[at])), vstack(
        [inclusion.matrix, draws], format="csr"
    )


def _credible_sets(
    rows: DesignMatrix,
    variables: Variables,
    terms: Terms,
    draws: csr_array,
    min_correlation: float,
    doubt: float,
) -> list[Sides]:
    """The likely findings and the next best, among these products of `variables`.

    `draws` says which draws include each term; terms may repeat. A group grows until the chance
    that none of its terms is in falls to `doubt`.
    """
    if not terms.size:
        return []
    search = _Search(rows, variables, terms, draws, min_correlation)
    by_rate = np.argsort(-search.rates, kind="stable")
    by_order = by_rate[np.argsort(search.order[by_rate], kind="stable")]
    for seed in by_order[search.rates[by_order] >= 1 - doubt]:
        search.accept(seed, search.sides_of(seed))
    deferred: list[tuple[float, int]] = []
    for order in np.unique(search.order):
        is_tried, seeds = search.is_covered.copy(), by_rate[search.order[by_rate] == order]
        for _ in range(MAX_SEEDS):
            left = seeds[~(is_tried | search.is_covered)[seeds]]
            if not len(left) or (
                search.rates[left[0]] < LEAST_RATE and len(deferred) >= DOUBTFUL_FINDINGS
            ):
                break
            seed = int(left[0])
            is_tried[seed] = True
            if (near := search.near(seed)) is None:
                continue
            if near.reach >= LIKELY:
                search.accept(seed, search.grow(seed, near, doubt))
            else:
                is_tried[near.terms] |= near.reach < LIKELY / 2
                deferred.append((-near.reach, seed))
    for _, seed in sorted(deferred)[:DOUBTFUL_FINDINGS]:
        if not search.is_covered[seed] and (near := search.near(seed)) is not None:
            search.accept(seed, search.grow(seed, near, doubt))
    return search.findings()


class _Near(NamedTuple):
    """The terms that could be pooled with a seed."""

    terms: Int[np.ndarray, " t"]
    ends: Int[np.ndarray, "t sides"]  # their factors, in the order of the seed's
    reach: float  # the chance that one of them is in


class _Close(NamedTuple):
    """The variables that correlate enough with one to stand in for it."""

    variables: Int[np.ndarray, " v"]
    correlations: Float[np.ndarray, " v"]


class _Search:
    """Variables are numbered by their place in `starts`."""

    def __init__(
        self,
        rows: DesignMatrix,
        variables: Variables,
        terms: Terms,
        draws: csr_array,
        min_correlation: float,
    ) -> None:
        distinct = terms.unique()
        self.draws = (distinct.picker(terms).T @ draws.astype(np.float32) > 0).tocsr()
        self.rates = np.diff(self.draws.indptr) / draws.shape[1]
        self.starts = np.sort(distinct.features)
        self.factors, self.order = distinct.among(self.starts).factors, distinct.order
        self.firm = self.factors[(self.rates >= KEPT_APART) & (self.order > 1)]
        columns = np.array(variables.whole(self.starts))
        columns = columns[~variables.is_curve[columns]]
        self.columns = unit_columns(rows, columns)[0]
        self.edges = np.append(np.searchsorted(columns, self.starts), len(columns))  # by variable
        self.min_correlation = min_correlation - 1e-12
        self.rough = self.columns.astype(np.float32)
        self.screened: dict[int, Int[np.ndarray, " c"]] = {}  # columns that may be close
        self.close: dict[int, _Close] = {}
        self.group_of: dict[int, list[int]] = {}
        self.is_free = np.full(len(self.starts), True)
        self.is_covered = np.full(distinct.size, False)
        self.seeds: list[int] = []

    def sides_of(self, seed: int) -> Sides:
        """Copies of the groups that the seed's variables are in, or new groups of one."""
        ends = self.factors[seed, : self.order[seed]].tolist()
        return [list(self.group_of.get(end, [end])) for end in ends]

    def accept(self, seed: int, sides: Sides) -> None:
        self.seeds.append(seed)
        for side in sides:
            self.group_of.update(dict.fromkeys(side, side))
            self.is_free[side] = False
        self.is_covered[self._matching([self._mask(side) for side in sides])[0]] = True

    def findings(self) -> list[Sides]:
        found = (sorted(map(self._members, self.sides_of(seed))) for seed in self.seeds)
        return [list(map(list, each)) for each in dict.fromkeys(map(tuple, found))]

    def near(self, seed: int) -> _Near | None:
        """None for a product of two stand-ins for each other. A square is not pooled."""
        sides, own = self.sides_of(seed), self.factors[seed, : self.order[seed]]
        if len({side[0] for side in sides}) < len(set(own)):
            return None
        if len(set(own)) < len(own):
            return _Near(np.array([seed]), own[None], self.rates[seed])
        terms, ends = self._matching(self._may_join(sides))
        return _Near(terms, ends, len(np.unique(self.draws[terms].indices)) / self.draws.shape[1])

    def grow(self, seed: int, near: _Near, doubt: float) -> Sides:
        """Add the term that is most often in when the others are not, and only then, and repeat."""
        sides, draws = self.sides_of(seed), self.draws[near.terms].astype(np.float32)
        leads = zip(sides, near.ends.T, strict=True)
        closeness = np.prod([self._closeness(side[0])[ends] for side, ends in leads], axis=0)
        worth = closeness**CLOSENESS_POWER / self.rates[near.terms]
        masks, path = self._may_join(sides), []
        while True:
            is_member = _all_in([self._mask(side) for side in sides], near.ends)
            is_missing = is_member.astype(np.float32) @ draws == 0
            path.append((is_missing.mean(), [list(side) for side in sides]))
            gains = (draws @ is_missing.astype(np.float32)) ** 2 * worth * _all_in(masks, near.ends)
            if is_missing.mean() <= doubt or not gains.any():
                break
            self._join(near.ends[gains.argmax()], sides, masks)
        least = path[-1][0]
        enough = doubt if least <= doubt else least + min(least, SLACK)
        sides = next(each for missing, each in path if missing <= enough)
        return self._with_offsets(sides, near, closeness >= NEAR_COPY)

    def _with_offsets(self, sides: Sides, near: _Near, is_near_copy: np.ndarray) -> Sides:
        """A near copy may come in now and then beside a member, with the opposite effect. Left
        outside the group, it would inflate the group's effect."""
        draws, masks = self.draws[near.terms].astype(np.float32), self._may_join(sides)
        is_member = _all_in([self._mask(side) for side in sides], near.ends)
        is_present = is_member.astype(np.float32) @ draws > 0
        beside = draws @ is_present.astype(np.float32) / draws.shape[1]
        for ends in near.ends[is_near_copy & (beside >= LEAST_RATE) & (beside < LIKELY)]:
            if _all_in(masks, ends[None])[0]:
                self._join(ends, sides, masks)
        return sides

    def _join(self, ends: np.ndarray, sides: Sides, masks: list[np.ndarray]) -> None:
        """Add a term's factors to the sides, and narrow the masks of what else may join."""
        for at, end in enumerate(ends.tolist()):
            if end not in sides[at]:
                sides[at].append(end)
                for other, mask in enumerate(masks):
                    mask[end] &= other == at
                masks[at] &= self._closeness(end) >= self.min_correlation
                masks[at][sides[at]] = True

    def _members(self, side: list[int]) -> tuple[int, ...]:
        """Only chance favours one exact copy over another, so the earliest leads."""
        copies = sorted(each for each in side if self._closeness(side[0])[each] > 1 - 1e-12)
        return tuple(self.starts[list(dict.fromkeys(copies + side))].tolist())

    def _mask(self, side: list[int]) -> Bool[np.ndarray, " variables"]:
        mask = np.full(len(self.starts), False)
        mask[side] = True
        return mask

    def _may_join(self, sides: Sides) -> list[Bool[np.ndarray, " variables"]]:
        is_free = self.is_free & ~self._mask([each for side in sides for each in side])
        closest = (np.min([self._closeness(each) for each in side], axis=0) for side in sides)
        return [
            self._mask(side) | is_free & (close >= self.min_correlation)
            for side, close in zip(sides, closest, strict=True)
        ]

    def _matching(self, masks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The terms with a factor in each mask, and those factors in the masks' order."""
        terms = np.flatnonzero(self.order == len(masks))
        factors = self.factors[terms, : len(masks)]
        ends = np.full_like(factors, NO_FACTOR)
        for order in map(list, permutations(range(len(masks)))):
            fits = _all_in(masks, factors[:, order]) & (ends[:, 0] == NO_FACTOR)
            ends[fits] = factors[fits][:, order]
        fits = ends[:, 0] != NO_FACTOR
        return terms[fits], ends[fits]

    def _closeness(self, variable: int) -> Float[np.ndarray, " variables"]:
        """The largest correlation of one of its columns with one of each variable's, or zero if
        they may not be pooled."""
        if variable not in self.close:
            self.close[variable] = self._compare(variable)
        close, closeness = self.close[variable], np.zeros(len(self.starts))
        closeness[close.variables] = close.correlations
        partners = self.firm[(self.firm == variable).any(1)]
        closeness[partners[(partners != NO_FACTOR) & (partners != variable)]] = 0.0
        return closeness

    def _compare(self, variable: int) -> _Close:
        if variable not in self.screened:
            self._screen(variable - variable % COMPARED_TOGETHER)
        near, (first, end) = self.screened.pop(variable), self.edges[variable : variable + 2]
        correlations = np.abs((columns := self.columns[near]) @ self.columns[first:end].T).max(1)
        if not (is_close := correlations >= self.min_correlation).all():
            near, correlations, columns = near[is_close], correlations[is_close], columns[is_close]
        if end - first == 1:
            correlations[other_levels(columns, int(np.searchsorted(near, first)))] = 0.0
        variables, starts = np.unique(self.edges.searchsorted(near, "right") - 1, return_index=True)
        return _Close(variables, np.maximum.reduceat(correlations, starts))

    def _screen(self, start: int) -> None:
        """A run of variables with all. Markers that stand in for each other lie side by side."""
        edges = self.edges[start : start + COMPARED_TOGETHER + 1]
        products = np.abs(self.rough @ self.rough[edges[0] : edges[-1]].T)
        may_be_close = (products >= self.min_correlation - ROUNDING).T.copy()
        for variable, (first, end) in enumerate(pairwise(edges - edges[0]), start):
            self.screened[variable] = np.flatnonzero(may_be_close[first:end].any(0))


def _all_in(masks: list[np.ndarray], ends: Int[np.ndarray, "t sides"]) -> Bool[np.ndarray, " t"]:
    return np.all([mask[own] for mask, own in zip(masks, ends.T, strict=True)], axis=0)
