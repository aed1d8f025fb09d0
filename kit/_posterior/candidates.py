"""Which features and pairs are worth judging as findings, and which stand in for each other."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from kit._model.problem import Problem
from kit._model.terms import Terms
from kit._model.variables import Variables
from kit._posterior.effects import Effects
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import GroupTerm, contrast_matrix, leads, singletons, unit_columns

# A number is a candidate if it could be selected at any rate, and a block if a term of it stands
# out, or the z² of its terms add up to as much. A group counts if pooling takes it that far.
NUMBER_LFSR, BLOCK_LFSR, BLOCK_SCORE = 0.25, 0.1, 1.64
MAX_BLOCKS, FURTHER = 300, 8  # and this many of the best other features, and of the other pairs
# A rough rate between these may be `BLOCK_LFSR` in truth. It errs mostly on the low side.
ROUGH_CUTS, MAX_GUESSES = (0.065, 0.11), 8
COPIES = 0.98  # from this correlation, the product of two columns correlates 0.99 with a square
ACTIVE_Z, ACTIVE_SHARE, MAX_SHARING = 3.0, 0.05, 50  # an effect of that z, in that share of draws


class Finding(GroupTerm):
    """A feature or a product, with its stand-ins. A side has all the columns of each variable."""

    __slots__ = ()

    def terms(self, problem: Problem, variables: Variables) -> Terms:
        """Squares belong to their feature. So does a product of two stand-ins that may curve."""
        structure, first = problem.structure, np.array(self.first)
        if self.second:
            return structure.products_of(self.sides)[0]
        mains = Terms.mains(first[np.array(structure.has_main)[structure.role[first]]])
        may_curve = (structure.squared[first] | variables.is_curve[first]).any()
        return Terms.join(mains, structure.products_among(first)) if may_curve else mains

    def line(self, variables: Variables) -> GroupTerm | None:
        """Its straight part, if that is one number. For two levels around their mean, that is the
        second less the first, which is what pooling them comes to."""
        sides = []
        for side in self:
            starts = variables.starts(side)
            if any(
                variables.width[at] > 1 + variables.is_centred[at]
                for at in starts
                if variables.is_level[at]
            ):
                return None
            own = ([at + 1, at] if variables.is_centred[at] else [at] for at in starts)
            sides.append(tuple(at for each in own for at in each))
        return GroupTerm(*sides)

    def is_number(self, problem: Problem, variables: Variables) -> bool:
        has_square = not self.second and problem.structure.squared[list(self.first)].any()
        return not has_square and bool((variables.width[list(self.features)] == 1).all())


def candidates(
    effects: Effects,
    pooled: list[GroupTerm],
    pooled_lfsr: np.ndarray,
    min_correlation: float,
    max_lfsr: float,
) -> list[Finding]:
    """`pooled` are groups of single columns. A term is sure at `max_lfsr`."""
    problem, variables = effects.stream.problem, effects.stream.variables
    kept = np.flatnonzero(effects.is_shrunk)
    terms, mixture, lfsr = effects.terms.take(kept), effects.mixture.take(kept), effects.lfsr[kept]
    sure = set(variables.starts(terms.first[terms.is_main & (lfsr <= max_lfsr)]))
    interact, likely = (
        set(map(frozenset, variables.start[terms.take(~terms.is_main & (lfsr <= cut)).factors]))
        for cut in (max_lfsr, BLOCK_LFSR)
    )
    squares = [each for each in likely if _is_a_curve(problem, variables, each)]
    order = np.argsort(pooled_lfsr, kind="stable")
    near = [pooled[at] for at in order if pooled_lfsr[at] <= BLOCK_LFSR]
    sides = [side for each in near for side in each] + _sharing_a_curve(effects, sure)
    sides = sorted(tuple(sorted(each)) for each in squares) + sides
    group_of = _stand_ins(problem, variables, sides, sure, interact - {*squares}, min_correlation)

    def finding_of(term: GroupTerm) -> Finding:
        starts = variables.starts(side[0] for side in term if side)
        return Finding(*sorted({variables.whole(group_of.get(at, [at])) for at in starts}))

    best: dict[Finding, float] = defaultdict(lambda: 1.0)
    score: dict[Finding, float] = defaultdict(float)
    lfsr = np.where(effects.chain_lfsr[kept].min(1) <= max_lfsr, 0.0, lfsr)
    z = mixture.mean / mixture.sd.clip(min=1e-300)
    for term, own, square in zip(singletons(terms), lfsr, z**2, strict=True):
        finding = finding_of(term)
        best[finding], score[finding] = min(best[finding], own), score[finding] + square
    for finding in map(finding_of, near):
        best[finding] = 0.0

    found, blocks, further = [], 0, [0, 0]
    for finding in sorted(best, key=lambda each: (best[each] > max_lfsr, -score[each])):
        is_number, is_pair = finding.is_number(problem, variables), bool(finding.second)
        is_likely = best[finding] <= (NUMBER_LFSR if is_number else BLOCK_LFSR)
        is_likely |= not is_number and score[finding] >= BLOCK_SCORE
        is_likely &= is_number or blocks < MAX_BLOCKS or best[finding] <= max_lfsr
        if (is_likely or further[is_pair] < FURTHER) and finding.terms(problem, variables).size:
            found.append(finding)
            blocks += not is_number
            further[is_pair] += not is_likely
    return found


def likely_numbers(
    effects: Effects, pooled: list[GroupTerm], min_correlation: float, max_lfsr: float
) -> list[GroupTerm]:
    """The lines of the `candidates` that these groups may have, before their rates are known."""
    variables, rough = effects.stream.variables, _rough_rates(effects, pooled)
    # What matters is which groups are within `BLOCK_LFSR`.
    least, most = ROUGH_CUTS
    cuts = np.append(least, np.sort(rough[(least < rough) & (rough < most)])[:MAX_GUESSES])
    guesses = (rough / cut * BLOCK_LFSR for cut in cuts)
    lists = (candidates(effects, pooled, each, min_correlation, max_lfsr) for each in guesses)
    lines = (finding.line(variables) for each in lists for finding in each)
    return [each for each in dict.fromkeys(lines) if each and not each.is_single]


def _rough_rates(effects: Effects, pooled: list[GroupTerm]) -> np.ndarray:
    """A sum's variance is about its terms' total, until the data fix it to a standard error."""
    problem = effects.stream.problem
    terms, weights = contrast_matrix(problem, pooled)
    weights = weights @ effects.terms.picker(terms)
    means, variances = (each.reshape(effects.terms.size, -1) for each in effects.mixture)
    information = problem.rows.columns(leads(pooled)) ** 2 @ problem.observed.precision
    error = effects.sigma.ravel() ** 2 / information.clip(min=1e-300)[:, None]
    moments = weights @ means, np.minimum(weights.power(2) @ variances, error)
    return Mixture(*(each[:, None] for each in moments)).false_sign_rates()[0]


def _is_a_curve(problem: Problem, variables: Variables, pair: frozenset[int]) -> bool:
    """No data can tell the pair of two near copies from a curve of either. Their ranks decide,
    since one shared outlier makes any two columns correlate."""
    ends = sorted(pair)
    if len(ends) < 2 or not variables.has_curves[ends].all():
        return False
    lines = problem.rows.columns(Terms.mains(ends))
    ranks = [np.searchsorted(np.sort(each), each) for each in lines]
    return bool(np.abs(np.corrcoef(ranks)).min() >= COPIES)


def _sharing_a_curve(effects: Effects, sure: set[int]) -> list[tuple[int, ...]]:
    """Pairs of doubtful variables with curves, each of which has an effect now and then.

    A curve can pass among correlated features and their product, with no column of one like a
    column of the other. So pooling single columns does not find these.
    """
    stream, variables = effects.stream, effects.stream.variables
    kept = np.flatnonzero(
        effects.is_shrunk & (effects.terms.product_of(1.0 * variables.has_curves) > 0)
    )
    terms, total = effects.terms.take(kept), stream.problem.observed.precision.sum()
    information = total * terms.product_of(stream.model.scorer.information / total)
    z = effects.mixture.means[kept] * np.sqrt(information)[:, None, None] / effects.sigma
    shares: dict[tuple[int, ...], float] = defaultdict(float)
    for term, share in zip(singletons(terms), (np.abs(z) > ACTIVE_Z).mean((1, 2)), strict=True):
        starts = tuple(variables.starts(term.features))
        if share >= ACTIVE_SHARE and sure.isdisjoint(starts):
            shares[starts] = max(shares[starts], share)
    alone = sorted((at for at, *other in shares if not other), key=lambda at: -shares[(at,)])
    together = [each for each in shares if len(each) == 2 and not set(each).isdisjoint(alone)]
    return [*combinations(alone[:MAX_SHARING], 2), *together]


def _stand_ins(
    problem: Problem,
    variables: Variables,
    sides: list[tuple[int, ...]],
    sure: set[int],
    interact: set[frozenset[int]],
    min_correlation: float,
) -> dict[int, list[int]]:
    """Disjoint groups of variables, by member, from those of their columns, best first.

    No variable that is `sure` alone joins another, and no two that surely `interact` are pooled.
    """

    def are_close(one: int, other: int) -> bool:
        if frozenset((one, other)) in interact:
            return False
        columns = (np.array(variables.whole([at])) for at in (one, other))
        a, b = (unit_columns(problem.rows, at[~variables.is_curve[at]])[0] for at in columns)
        return np.abs(a @ b.T).max() >= min_correlation - 1e-12

    group_of: dict[int, list[int]] = {}
    for side in (each for each in sides if len(each) > 1):
        members = variables.starts(side)
        lead = next((at for at in members if at in sure or at in group_of), members[0])
        group = group_of.get(lead, [lead])
        for at in (each for each in members if each != lead):
            if at not in group_of and at not in sure and all(are_close(at, own) for own in group):
                group.append(at)
                group_of[at] = group_of[lead] = group
    return group_of
