"""Features and pairs as findings, whatever columns carry them, each with its `p_false`."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import block_diag, csr_array

from kit._model.terms import Terms
from kit._posterior.blocks import BLOCK_DRAWS, BlockTest, block_tests, column_covariance
from kit._posterior.candidates import Finding
from kit._posterior.effects import Effects
from kit._posterior.false_discovery import FDR, in_two_lists
from kit._posterior.included_blocks import included_block_tests
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import Groups, GroupTerm
from kit._posterior.stream import TABLE_DRAWS

LATENT_DRAWS = 32
# Two factors with many levels have more cells than any test could use. If the whole has no effect,
# nor has a part, so testing a part is valid.
MAX_BLOCK_TERMS = 400


class Findings:
    """`mixture_of` gives the posteriors of single numbers."""

    def __init__(
        self,
        effects: Effects,
        listed: list[Finding],
        mixture_of: Callable[[list[GroupTerm]], Mixture],
    ) -> None:
        self.stream, self.listed, self._effects = effects.stream, listed, effects
        problem, variables = self.stream.problem, self.stream.variables
        self.is_pair = np.array([bool(each.second) for each in listed], bool)
        self.is_number = np.array([each.is_number(problem, variables) for each in listed], bool)
        self._unshrunk = effects.unshrunk_count(by_variable=True)
        self._mixture_of = mixture_of
        self._tests: dict[int, BlockTest] = {}

        numbers, blocks = np.flatnonzero(self.is_number), np.flatnonzero(~self.is_number)
        self._numbers = mixture_of([listed[at] for at in numbers])
        self.p_false, self.p_zero = np.zeros((2, len(listed)))
        self.chain_p_false = np.empty((len(listed), len(self.stream.traces)))
        rates = self._numbers.false_rates()
        self.p_false[numbers], self.chain_p_false[numbers] = rates.p_false, rates.chain_p_false
        self.p_zero[numbers] = rates.p_zero
        if self.stream.has_point_mass:
            self.p_zero[blocks] = 1 - self.is_included[blocks].mean((1, 2))
        for at, test in zip(blocks, self.tests(blocks), strict=True):
            self.p_false[at], self.chain_p_false[at] = test.chain_p_false.mean(), test.chain_p_false

    def is_selected(self, fdr: float = FDR) -> Bool[np.ndarray, " f"]:
        return in_two_lists(self.p_false, self.p_zero, self.is_pair, fdr, self._unshrunk)

    def mixture(self, pooled: list[GroupTerm]) -> Mixture:
        """With no pass over the draws for the findings themselves."""
        numbers: list[GroupTerm] = [self.listed[at] for at in np.flatnonzero(self.is_number)]
        return Groups(numbers, self._numbers).reused(self._mixture_of, pooled)

    def tests(self, index: np.ndarray) -> list[BlockTest]:
        inclusion = self._effects.inclusion
        for at in index.tolist():
            if at not in self._tests and (test := self._of_single_term(at)) is not None:
                self._tests[at] = test
        new = [at for at in index.tolist() if at not in self._tests]
        blocks = [self._terms(at) for at in new]
        if inclusion is not None and self.stream.has_point_mass:
            tests = included_block_tests(self.stream, inclusion, blocks, ~self.is_number[new])
        else:
            tests = block_tests(
                self.stream,
                [self._effects.freest(each, MAX_BLOCK_TERMS) for each in blocks],
                ~self.is_number[new],
            )
        self._tests.update(zip(new, tests, strict=True))
        return [self._tests[at] for at in index.tolist()]

    def _of_single_term(self, at: int) -> BlockTest | None:
        """What `block_tests` would give, if the term's mixture has the draws that it would use."""
        stream, terms = self.stream, self._terms(at)
        step, rest = divmod(stream.every(BLOCK_DRAWS), stream.every(TABLE_DRAWS))
        if rest or not self.is_number[at] or terms.size != 1 or not stream.is_gaussian:
            return None
        own = self._numbers.take(self.is_number[:at].sum())
        means, variances = (each[:, ::step] for each in own)
        spread, mean = column_covariance(stream.problem.rows, terms)[0], means.mean()
        return BlockTest(
            terms=terms,
            chain_p_false=np.ones(len(means)),
            is_curved=False,
            mean=np.array([mean]),
            direction=spread * mean,
            variance=spread[0] * np.mean(variances + means**2),
        )

    @cached_property
    def is_included(self) -> Bool[np.ndarray, "f chain draw"]:
        """Under spike and slab: whether any of its terms is."""
        inclusion = self._effects.inclusion
        assert inclusion is not None
        found = [inclusion.any_of(self._terms(at)) for at in range(len(self.listed))]
        return np.array(found, bool).reshape(-1, *inclusion.shape)

    def _terms(self, at: int) -> Terms:
        return self.listed[at].terms(self.stream.problem, self.stream.variables)

    def sizes(self, index: np.ndarray) -> Mixture:
        """One number for each, by which to judge its draws: a block's is along its mean shape."""
        is_number = self.is_number[index]
        means, variances = np.empty((2, len(index), *self._numbers.means.shape[1:]))
        places = (np.cumsum(self.is_number) - 1)[index[is_number]]
        means[is_number], variances[is_number] = self._numbers.take(places)
        if tests := self.tests(index[~is_number]):
            terms = Terms.join(*(each.terms for each in tests))
            weights = csr_array(block_diag([csr_array(each.direction[None]) for each in tests]))
            found = self.stream.mixture(lambda each: each.terms(terms, weights))
            means[~is_number], variances[~is_number] = found
        return Mixture(means, variances)

    def shares(self, index: np.ndarray) -> Float[np.ndarray, " f"]:
        """Of the response's variance, or of the linear predictor's with the family's noise."""
        stream, outcome = self.stream, self.stream.model.outcome
        total, distribution = stream.problem.observed.response.var(), stream.distribution()
        if outcome is not None and distribution is not None:
            total = stream.fitted(stream.problem.rows, LATENT_DRAWS).var(1).mean()
            total += np.mean(distribution.link_variance(outcome.values))
        return np.array([each.variance for each in self.tests(index)]) / total
