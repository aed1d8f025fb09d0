"""The prior odds of every unit of a pool at once, given the rates, as units come and go."""

import numpy as np
from jaxtyping import Float

from kit._model.inclusion import LOG_ANY_UNIT, MAINS, PAIRS, TRIPLES, InclusionPrior
from kit._model.terms import NO_FACTOR, Terms


class PriorOdds:
    """A finding that comes in moves those that it is a parent of up one class: those that are in,
    and those that are out. Here findings and variables are numbered among the pool's."""

    def __init__(self, prior: InclusionPrior, units: Terms, rates: np.ndarray) -> None:
        keys, self.finding = np.unique(
            prior.keys(units.of_variables(prior.variable)), return_inverse=True
        )
        findings, structure = prior.of_keys(keys), prior.structure
        variables, local = np.unique(findings.factors, return_inverse=True)
        local, order = local.reshape(findings.factors.shape), findings.order
        self.mains, self.pairs, self.triples = (local[order == k, :k].T.copy() for k in (1, 2, 3))
        self.factors = [
            tuple(each[:k]) for each, k in zip(local.tolist(), order.tolist(), strict=True)
        ]
        self.own = prior.log_odds(units)
        self.counts = np.zeros(len(keys), int)  # of each finding's units that are in
        self.is_out = np.ones(len(keys))
        self.included: list[set[tuple[int, ...]]] = [set(), set(), set()]  # by order
        self.on = (prior.is_covariate[variables] & (variables != NO_FACTOR)).astype(int)

        out = np.log1p(-rates)
        odds = np.log(rates) - out
        self.entry, self.step_in, step_out = (
            odds - LOG_ANY_UNIT,
            np.diff(odds).tolist(),
            np.diff(out),
        )
        allowed, by_role = np.array(structure.pairs_with), prior.variables_by_role
        self.role, main_roles = structure.role[variables], structure.role[variables[self.mains[0]]]
        # Of a main effect of each role: with every other one out, and for each that is in.
        alone = (allowed @ by_role - allowed.diagonal()) * step_out[PAIRS]
        each = allowed * (step_out[PAIRS + 1] - step_out[PAIRS])
        alone += each @ (by_role * ~np.array(structure.has_main))
        self.of_mains, self.with_main = self.entry[MAINS] + alone[main_roles], each[:, main_roles]
        self.has_triples = structure.has_triples
        if self.has_triples:
            self.step_out, self.others = step_out[TRIPLES:], by_role.sum() - 2
            self.are_paired, self.in_common = np.zeros(
                (2, len(variables), len(variables)), np.int16
            )
            self.degree = np.zeros(len(variables))
            self.place = {each: at for at, each in enumerate(self.factors)}

    def change(self, unit: int, by: int) -> None:
        """By 1 as it comes, and by −1 as it goes."""
        finding = self.finding[unit]
        self.counts[finding] += by
        if self.counts[finding] != (by > 0):
            return
        factors, self.is_out[finding] = self.factors[finding], by < 0
        self.included[len(factors) - 1] ^= {factors}
        if len(factors) == 1:
            self.on[factors[0]] += by
            self.of_mains += by * self.with_main[self.role[factors[0]]]
        elif len(factors) == 2 and self.has_triples:
            a, b = factors
            self.are_paired[a, b] = self.are_paired[b, a] = 0
            for one, other in ((a, b), (b, a)):
                self.in_common[one] += by * self.are_paired[other]
                self.in_common[:, one] = self.in_common[one]
                self.degree[one] += by
            self.are_paired[a, b] = self.are_paired[b, a] = by > 0

    def log_odds(self) -> Float[np.ndarray, " p"]:
        """Of each unit that is out."""
        on, (first, second) = self.on, self.pairs
        of_mains, of_pairs = self.of_mains, self.entry[PAIRS:][on[first] + on[second]]
        if self.included[1]:
            raised = np.zeros(len(on))
            for a, b in self.included[1]:
                raised[a] += self.step_in[PAIRS + on[b]]
                raised[b] += self.step_in[PAIRS + on[a]]
            of_mains = of_mains + raised[self.mains[0]]
        if self.has_triples:
            of_findings = self._with_triples(of_mains, of_pairs)
        else:
            of_findings = np.concatenate([of_mains, of_pairs])
        return (of_findings * self.is_out)[self.finding] + self.own

    def _with_triples(self, of_mains: np.ndarray, of_pairs: np.ndarray) -> np.ndarray:
        (first, second), (a, b, c), paired = self.pairs, self.triples, self.are_paired
        two = self.in_common[first, second]
        one = self.degree[first] + self.degree[second] - 2 * two
        of_pairs += self.step_out @ [self.others - one - two, one, two]
        of_triples = self.entry[TRIPLES:][paired[a, b] + paired[a, c] + paired[b, c]]
        of_findings = np.concatenate([of_mains, of_pairs, of_triples])
        for triple in self.included[2]:
            lacking = {triple[:2], triple[::2], triple[1:]} - self.included[1]
            for pair in lacking & self.place.keys():
                of_findings[self.place[pair]] += self.step_in[TRIPLES + 3 - len(lacking)]
        return of_findings
