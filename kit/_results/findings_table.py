"""The table of findings, in the user's names and units."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from kit._checks.caveat import Caveat
from kit._checks.subjects import concerns
from kit._checks.wording import Wording, word
from kit._naming import TermNames
from kit._posterior.candidates import Finding
from kit._posterior.effects import Summary
from kit._posterior.findings import Findings
from kit._posterior.pooling import leads
from kit._posterior.posterior import Posterior

FURTHER_ROWS, LEVEL = 10, 0.99


class FindingRows(NamedTuple):
    """Those selected, and then the next best."""

    findings: list[Finding]
    shapes: list[str]
    numbers: Summary  # in the user's units, and NaN for a finding that is no single number
    shares: np.ndarray
    p_false: np.ndarray
    is_selected: np.ndarray

    @classmethod
    def of(
        cls, posterior: Posterior, found: Findings, namer: TermNames, fdr: float
    ) -> "FindingRows":
        variables, is_selected = posterior.stream.variables, found.is_selected(fdr)
        index = np.lexsort((found.p_false, ~is_selected))[: is_selected.sum() + FURTHER_ROWS]
        shares = found.shares(index)
        # Far below any threshold, the size of an effect says more than its p_false does.
        order = np.lexsort((-shares, found.p_false[index].clip(min=1e-6), ~is_selected[index]))
        index, shares = index[order], shares[order]
        findings, tests = [found.listed[at] for at in index], found.tests(index)
        lines = {
            at: line
            for at, (finding, test) in enumerate(zip(findings, tests, strict=True))
            if not test.is_curved and (line := finding.line(variables))
        }
        numbers, terms = np.full((len(Summary._fields), len(index)), np.nan), list(lines.values())
        numbers[:, list(lines)] = Summary.of(found.mixture(terms), LEVEL)
        numbers[:4, list(lines)] *= namer.encoding.units(leads(terms))
        has_levels = (variables.is_level[list(each.features)].any() for each in findings)
        shapes = [
            "curve" if test.is_curved else "levels" if is_factor else "line"
            for test, is_factor in zip(tests, has_levels, strict=True)
        ]
        p_false = found.p_false[index]
        return cls(findings, shapes, Summary(*numbers), shares, p_false, is_selected[index])

    def doubts(self, caveats: list[Caveat], namer: TermNames) -> list[list[Wording]]:
        """Those of each row."""
        worded = [(each, word(each, namer)) for each in caveats if each.findings]
        return [
            [words for each, words in worded if any(concerns(f, finding) for f in each.findings)]
            for finding in self.findings
        ]

    def table(self, caveats: list[Caveat], namer: TermNames) -> pd.DataFrame:
        members = [tuple(namer.members(side) for side in each if side) for each in self.findings]
        texts = [" ".join(words.text for words in each) for each in self.doubts(caveats, namer)]
        return pd.DataFrame(
            {
                "features": pd.Series(
                    [tuple(side[0] for side in m) for m in members], dtype=object
                ),
                "members": pd.Series(members, dtype=object),
                "shape": self.shapes,
                "mean": self.numbers.mean,
                "lower": self.numbers.lower,
                "upper": self.numbers.upper,
                "share": self.shares,
                "p_false": self.p_false,
                "selected": self.is_selected,
                "caveat": pd.Series([text or None for text in texts], dtype=object),
            }
        )
