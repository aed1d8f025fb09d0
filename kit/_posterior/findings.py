"""Features and pairs as findings, whatever columns carry them, each with its `p_false`."""

from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from kit._model.terms import Terms
from kit._posterior import false_discovery
from kit._posterior.aliases import pool_aliases
from kit._posterior.blocks import BlockTest, block_tests, is_curved
from kit._posterior.effects import Effects
from kit._posterior.false_discovery import FDR
from kit._posterior.inclusion import Inclusion, InclusionEvidence
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import Aliased, Contrast, GroupTerm, leads, singletons
from kit._posterior.sizes import SizeEvidence
from kit._posterior.stand_ins import Evidence, choose_findings

LATENT_DRAWS = 32
# Two factors with many levels have more cells than any test could use. If the whole has no effect,
# nor has a part, so testing a part is valid.
MAX_BLOCK_TERMS = 400


class Findings:
    """The likely ones, and the next best. Each is one number, or else a block of terms."""

    def __init__(self, effects: Effects, min_correlation: float) -> None:
        self.stream, self._effects = (stream := effects.stream), effects
        problem, variables = stream.problem, stream.variables
        # Then a term that is not included has no effect.
        self._point_mass = stream.inclusion if stream.has_point_mass else None
        chosen = []
        if problem.structure.shrunk_count:
            chosen = choose_findings(
                problem, variables, self._evidence(), min_correlation, effects.cancelling
            )
        self.listed = pool_aliases(chosen, effects)
        self.terms = [each.terms(problem, variables) for each in self.listed]
        self.is_pair = np.array([bool(each.second) for each in self.listed], bool)
        self.is_number = np.array([x.is_number(problem, variables) for x in self.listed], bool)
        numbers, blocks = np.flatnonzero(self.is_number), np.flatnonzero(~self.is_number)
        self._tests = dict(zip(blocks.tolist(), self._test(blocks), strict=True))
        # Of those whose effect is one number, such as a category of two levels.
        self.lines: dict[int, GroupTerm] = {
            at: line
            for at, each in enumerate(self.listed)
            if not self.is_curved(at) and (line := each.line(variables))
        }

        likely = {at: each for at, each in self._tests.items() if each.chain_p_false.min() < 0.5}
        shapes = [Contrast(each.terms, each.direction) for each in likely.values()]
        self._sizes = effects.pooled(list(self.lines.values()), shapes)
        self._place = {at: place for place, at in enumerate([*self.lines, *likely])}
        self.p_false, self.p_zero = np.zeros((2, len(self.listed)))
        self.chain_p_false = np.empty((len(self.listed), len(stream.traces)))
        rates = self.sizes(numbers).false_rates()
        self.p_false[numbers], self.chain_p_false[numbers] = rates.p_false, rates.chain_p_false
        self.p_zero[numbers] = rates.p_zero
        for at, test in self._tests.items():
            self.p_false[at], self.chain_p_false[at] = test.chain_p_false.mean(), test.chain_p_false
            self.p_zero[at] = 1 - test.rates.mean()

    def _evidence(self) -> Evidence:
        effects = self._effects
        if self._point_mass is None:
            return SizeEvidence(effects)
        shrunk = np.flatnonzero(effects.is_shrunk)
        best = effects.terms.take(shrunk[np.argsort(effects.p_false[shrunk], kind="stable")[:1]])
        return InclusionEvidence(self._point_mass, self.stream.variables, spare=best)

    def _test(self, index: np.ndarray) -> list[BlockTest]:
        blocks, inclusion = [self.terms[at] for at in index], self._point_mass
        if inclusion is None:
            freest = [self._effects.freest(each, MAX_BLOCK_TERMS) for each in blocks]
            return block_tests(self.stream, freest)
        # The first term stays, since the checks of assumptions go by it.
        seen = [at.take(np.append(True, inclusion.probability(at)[1:] > 0)) for at in blocks]
        return [self._with_inclusion(each, inclusion) for each in block_tests(self.stream, seen)]

    def _with_inclusion(self, test: BlockTest, inclusion: Inclusion) -> BlockTest:
        """That a block is in does not show an effect, since heredity alone can bring in the main
        effect of a feature with several pairs. So it must be in, and then pass its test."""
        rates = inclusion.any_of(test.terms).mean(1)
        curves = test.terms.take(is_curved(self.stream.variables, test.terms))
        is_mostly_curved = inclusion.any_of(curves).mean() > rates.mean() / 2
        return test._replace(rates=rates, is_curved=bool(is_mostly_curved))

    def is_selected(
        self, fdr: float = FDR, without: Bool[np.ndarray, " f"] | None = None
    ) -> Bool[np.ndarray, " f"]:
        """By the false discovery rule alone, before any check withholds one. Features and pairs
        are two lists, so sure features cannot pay for a doubtful pair."""
        result = np.full(len(self.listed), False)
        is_out = result.copy() if without is None else without
        for of_pairs in (False, True):
            part = (is_listed := self.is_pair == of_pairs) & ~is_out
            p_false, p_zero = self.p_false[part], self.p_zero[part]
            if self._point_mass is None:
                unshrunk = self._unshrunk[of_pairs] - int((is_listed & is_out).sum())
                result[part] = false_discovery.selected(p_false, fdr, unshrunk)
            else:
                result[part] = false_discovery.selected_under_point_mass(p_false, p_zero, fdr)
        return result

    @cached_property
    def _unshrunk(self) -> tuple[int, int]:
        return self._effects.unshrunk_counts()

    def is_curved(self, at: int) -> bool:
        return at in self._tests and self._tests[at].is_curved

    def tests(self, index: np.ndarray) -> list[BlockTest]:
        """Of blocks."""
        return [self._tests[at] for at in index.tolist()]

    def sizes(self, index: np.ndarray) -> Mixture:
        """One number for each that may be selected, by which to judge its draws. A block's is along
        its mean shape."""
        return self._sizes.take(np.array([self._place[at] for at in index.tolist()], int))

    @cached_property
    def is_included(self) -> Bool[np.ndarray, "f chain draw"] | None:
        """Whether any of its terms is, if the engine says so."""
        inclusion = self.stream.inclusion
        if inclusion is None or not self.terms:
            return None
        return np.array(list(map(inclusion.any_of, self.terms)))

    def coefficients(self, at: int) -> Terms:
        """The single terms that stand for it in the tables: those of its leads, without curves.
        A square is one of them if the finding is a curve."""
        terms, variables = self.terms[at], self.stream.variables
        units, is_square = terms.of_variables(variables.start).keys, is_curved(variables, terms)
        is_shown = variables.is_straight(terms) & (self.is_curved(at) | ~is_square)
        return terms.take((units == units[0]) & is_shown)

    def pooled_coefficients(self, at: int) -> list[GroupTerm]:
        """The same with any stand-ins and aliases, if they are one number or a curve."""
        variables, singles, finding = self.stream.variables, self.coefficients(at), self.listed[at]
        is_alone = all(len(variables.starts(side)) == 1 for side in finding.sides)
        if (is_alone and not finding.aliases) or (line := finding.line(variables)) is None:
            return singletons(singles)
        has_square = (singles.first == singles.second).any()
        return [line, *[GroupTerm(line.first, line.first)] * bool(has_square)]

    def with_aliases(self, term: GroupTerm) -> GroupTerm:
        """If it leads a finding that has some. Alone, its share of their effect is the prior's."""
        lines = (each.line(self.stream.variables) for each in self.listed if each.aliases)
        for line in filter(None, lines):
            if sorted(side[0] for side in line.sides) == sorted(side[0] for side in term.sides):
                return Aliased.of(term, line.aliases)
        return term

    def shares(self, index: np.ndarray) -> Float[np.ndarray, " f"]:
        """Of the response's variance, or of the linear predictor's with the family's noise."""
        stream, outcome = self.stream, self.stream.model.outcome
        total, distribution = stream.problem.observed.response.var(), stream.distribution()
        if outcome is not None and distribution is not None:
            total = stream.fitted(stream.problem.rows, LATENT_DRAWS).var(1).mean()
            total += np.mean(distribution.link_variance(outcome.values))
        is_number, variances = self.is_number[index], np.empty(len(index))
        sizes = self.sizes(numbers := index[is_number])
        columns = stream.problem.rows.columns(leads([self.listed[at] for at in numbers]))
        variances[is_number] = columns.var(1) * (sizes.mean**2 + sizes.sd**2)
        variances[~is_number] = [each.variance for each in self.tests(index[~is_number])]
        return variances / total
