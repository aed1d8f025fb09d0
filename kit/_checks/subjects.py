"""What the checks of assumptions are made for: single numbers, and blocks of terms."""

from typing import NamedTuple

import numpy as np

from kit._checks.pairs import FittedBlock, leading_members
from kit._model.terms import Terms
from kit._posterior.findings import Findings
from kit._posterior.pooling import GroupTerm, singletons
from kit._posterior.posterior import Posterior

CURVED_SHARE = 0.1  # of a block's variance


class Subjects(NamedTuple):
    selected: list[GroupTerm]
    blocks: dict[GroupTerm, FittedBlock]  # for those that are no single number
    terms: Terms  # of all of them

    @classmethod
    def of(cls, posterior: Posterior, findings: Findings, fdr: float) -> "Subjects":
        """Whatever `findings` selects, beside what the summary of a default fit does."""
        problem, variables = posterior.stream.problem, posterior.stream.variables
        listed, is_selected = [], findings.is_selected(fdr)
        if not posterior.leads_with_findings:
            listed = posterior.selected() + posterior.selected_only_alone()
        further = [
            at
            for at in np.argsort(findings.p_false, kind="stable")
            if is_selected[at] and not any(concerns(each, findings.listed[at]) for each in listed)
        ]
        index = np.array([at for at in further if not findings.is_number[at]], int)
        blocks: dict[GroupTerm, FittedBlock] = {}
        for at, test in zip(index, findings.tests(index), strict=True):
            finding, terms = findings.listed[at], test.terms
            is_own = variables.is_straight(terms) & (terms.is_main != bool(finding.second))
            lead = singletons(terms.take([np.where(is_own, np.abs(test.mean), -1).argmax()]))[0]
            mains = {column: variables.whole([column]) for column in lead.features}
            fitted = problem.rows.combine(terms, test.mean)
            curves = {
                at: np.isin(terms.factors, own[1:]).any(1)
                for at, own in mains.items()
                if variables.has_curves[at]
            }
            parts = {at: problem.rows.combine(terms, test.mean * own) for at, own in curves.items()}
            curved = [at for at, part in parts.items() if part.var() > CURVED_SHARE * fitted.var()]
            blocks[finding] = FittedBlock(lead, mains, fitted, curved)
        selected = listed + [findings.listed[at] for at in further]
        numbers = (leading_members(problem, each) for each in selected if each not in blocks)
        of_blocks = (each.terms for each in findings.tests(index))
        return cls(selected, blocks, Terms.join(Terms.mains([]), *numbers, *of_blocks))


def concerns(term: GroupTerm, finding: GroupTerm) -> bool:
    """Whether the term's leads are part of the finding. A square is part of its feature's."""
    leads = dict.fromkeys(side[:1] for side in term if side)
    return finding.holds(GroupTerm(*leads))
