"""The prior odds of every unit of a pool at once, given the rates, as units come and go."""

import numpy as np
from jaxtyping import Float

from kit._model.inclusion import LOG_ANY_UNIT, MAINS, PAIRS, TRIPLES, InclusionPrior
from kit._model.terms import NO_FACTOR, Terms


class PriorOdds:
    """A finding that comes in moves those that it is a parent of up one class: those that are in,
    and those that are out. Here findings and variables are numbered among the pool's.

    All units are out at first, and there are no odds before `set_rates`.
    """

    def __init__(self, prior: InclusionPrior, units: Terms) -> None:
        keys, self.finding = np.unique(
            prior.keys(units.of_variables(prior.variable)), return_inverse=True
        )
        findings, structure = prior.of_keys(keys), prior.structure
        variables, local = np.unique(findings.factors, return_inverse=True)
        self.factors, self.order = local.reshape(findings.factors.shape), findings.order.tolist()
        self.mains, self.pairs, self.triples = (
            self.factors[findings.order == k, :k].T.copy() for k in (1, 2, 3)
        )
        self.own, self.is_in = prior.log_odds(units), np.zeros(units.size, int)
        self.counts = np.zeros(len(keys), int)  # of each finding's units that are in
        self.included: list[set[tuple[int, ...]]] = [set(), set(), set()]  # by order
        self.on = (prior.is_covariate[variables] & (variables != NO_FACTOR)).astype(int)
        # Each variable's pairs that are in, by whether the other main effect is off or on.
        self.children = np.zeros((2, len(variables)))
        self.partners: list[list[int]] = [[] for _ in variables]

        self.allowed, self.role = np.array(structure.pairs_with, float), structure.role[variables]
        by_role, self.main_roles = prior.variables_by_role, self.role[self.mains[0]]
        # Of a variable of each role: the pairs that it could form, and those with a partner on.
        self.possible = self.allowed @ by_role - self.allowed.diagonal()
        self.possible_on = self.allowed @ (by_role * ~np.array(structure.has_main))
        self.with_itself = self.allowed.diagonal()[self.main_roles]
        self.has_triples = structure.has_triples
        if self.has_triples:
            self.others = by_role.sum() - 2
            self.are_paired, self.in_common = np.zeros(
                (2, len(variables), len(variables)), np.int16
            )
            first = self.mains.shape[1]
            self.place = {tuple(pair): at for at, pair in enumerate(self.pairs.T.tolist(), first)}

    def set_rates(self, rates: Float[np.ndarray, " classes"]) -> None:
        out = np.log1p(-rates)
        odds = np.log(rates) - out
        self.entry, self.step_in, self.step_out = odds - LOG_ANY_UNIT, np.diff(odds), np.diff(out)

    def change(self, unit: int, by: int) -> None:
        """By 1 as it comes, and by −1 as it goes."""
        finding = self.finding[unit]
        self.is_in[unit] += by
        self.counts[finding] += by
        if self.counts[finding] != (by > 0):
            return
        factors = tuple(self.factors[finding, : self.order[finding]].tolist())
        self.included[len(factors) - 1] ^= {factors}
        if len(factors) == 1:
            self.on[factors[0]] += by
            self.possible_on += by * self.allowed[self.role[factors[0]]]
            for other in self.partners[factors[0]]:
                self.children[0, other] -= by
                self.children[1, other] += by
        elif len(factors) == 2:
            self._change_pair(factors[0], factors[1], by)

    def _change_pair(self, a: int, b: int, by: int) -> None:
        for one, other in ((a, b), (b, a)):
            self.children[self.on[other], one] += by
            (self.partners[one].append if by > 0 else self.partners[one].remove)(other)
        if self.has_triples:
            self.are_paired[a, b] = self.are_paired[b, a] = 0
            for one, other in ((a, b), (b, a)):
                self.in_common[one] += by * self.are_paired[other]
                self.in_common[:, one] = self.in_common[one]
            self.are_paired[a, b] = self.are_paired[b, a] = by > 0

    def log_odds(self) -> Float[np.ndarray, " p"]:
        """Of each unit being in, given all the others."""
        on, (first, second) = self.on, self.pairs
        of_mains, of_pairs = self._of_mains(), self.entry[PAIRS:][on[first] + on[second]]
        if self.has_triples:
            of_findings = self._with_triples(of_mains, of_pairs)
        else:
            of_findings = np.concatenate([of_mains, of_pairs])
        is_alone = self.counts[self.finding] == self.is_in
        return of_findings[self.finding] * is_alone + self.own

    def _of_mains(self) -> np.ndarray:
        mains, to_one, to_two = self.mains[0], self.step_out[PAIRS], self.step_out[PAIRS + 1]
        by_role = self.entry[MAINS] + to_one * self.possible + (to_two - to_one) * self.possible_on
        itself = (to_two - to_one) * self.with_itself * self.on[mains]
        raised = self.step_in[PAIRS : PAIRS + 2] @ self.children
        return by_role[self.main_roles] - itself + raised[mains]

    def _with_triples(self, of_mains: np.ndarray, of_pairs: np.ndarray) -> np.ndarray:
        (first, second), (a, b, c), paired = self.pairs, self.triples, self.are_paired
        two, degree = self.in_common[first, second], self.children.sum(0)
        one = degree[first] + degree[second] - 2 * (two + paired[first, second])
        of_pairs += self.step_out[TRIPLES:] @ [self.others - one - two, one, two]
        of_triples = self.entry[TRIPLES:][paired[a, b] + paired[a, c] + paired[b, c]]
        of_findings = np.concatenate([of_mains, of_pairs, of_triples])
        for triple in self.included[2]:
            pairs = {triple[:2], triple[::2], triple[1:]}
            inside = pairs & self.included[1]
            for pair in pairs & self.place.keys():
                others = len(inside) - (pair in inside)
                of_findings[self.place[pair]] += self.step_in[TRIPLES + others]
        return of_findings
