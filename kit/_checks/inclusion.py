"""Under spike and slab: whether the chains agree on what is in, and whether too much is."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._checks.caveat import Caveat, Kind
from kit._checks.mixing import Mixing
from kit._posterior.findings import Findings
from kit._posterior.pooling import GroupTerm
from kit._posterior.stream import Stream

MAX_ERROR = 0.025  # of an inclusion probability: that of 400 effective draws at one half
LIKELY = 0.5  # a finding is judged if any one chain includes it this often
NEAR_CAP, AT_CAP_SHARE = 0.9, 0.05  # of the cap, in this share of the draws
# With fewer rows a term, the terms can fit the noise; then σ shrinks and more terms come in.
ROWS_PER_TERM, FEW_TERMS = 8, 16  # a few terms may have half as many rows each


class Agreement(NamedTuple):
    """Stand-ins are pooled, so chains need not agree on which of them is in."""

    findings: list[GroupTerm]
    errors: Float[np.ndarray, " f"]  # the Monte Carlo standard errors of their probabilities
    rates: Float[np.ndarray, "f chain"]

    @classmethod
    def of(cls, found: Findings) -> "Agreement":
        is_in = found.is_included
        judged = np.flatnonzero(is_in.mean(2).max(1) >= LIKELY)
        draws = is_in[judged].astype(float)
        ess = np.nan_to_num(Mixing.of(draws).ess, nan=1.0)
        errors = np.sqrt(draws.var((1, 2)) / ess)
        return cls([found.listed[at] for at in judged], errors, draws.mean(2))

    def caveats(self) -> list[Caveat]:
        if not len(bad := np.flatnonzero(self.errors > MAX_ERROR)):
            return []
        rates = self.rates[self.errors.argmax()]
        facts = {"error": self.errors.max(), "limit": MAX_ERROR}
        facts |= {"least": rates.min(), "most": rates.max()}
        findings = tuple(self.findings[at] for at in bad[np.argsort(-self.errors[bad])])
        return [Caveat(kind=Kind.UNSETTLED_INCLUSION, findings=findings, facts=facts)]


def runaway_caveats(stream: Stream, selected: list[GroupTerm]) -> list[Caveat]:
    prior, rows = stream.model.setup.inclusion, stream.problem.rows.size
    if prior is None:
        return []
    counts = stream.unit_counts()
    is_at_cap = np.mean(counts >= NEAR_CAP * prior.most) >= AT_CAP_SHARE
    count = counts.mean(1).max()  # one chain may run away alone
    if not is_at_cap and count < max(
        rows / ROWS_PER_TERM, min(FEW_TERMS, 2 * rows / ROWS_PER_TERM)
    ):
        return []
    facts = {"count": count, "rows": rows, "cap": prior.most if is_at_cap else None}
    facts["has_background"] = prior.has_background
    return [Caveat(kind=Kind.RUNAWAY, findings=tuple(selected), facts=facts)]
