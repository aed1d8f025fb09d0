"""How far a run is from convergence, for the progress bar. It decides nothing."""

import numpy as np

from kit._checks.convergence import Judged, judge_findings, judge_groups_cheaply, judge_scales
from kit._posterior.false_discovery import FDR
from kit._posterior.posterior import Posterior


def shortfall(posterior: Posterior) -> float:
    """How many times as many draws it is likely to need. It makes no pass over the draws that
    `has_mixed` has not made."""
    judged = [judge_scales(posterior)]
    if not judged[0].caveats():
        if posterior.leads_with_findings:
            judged += judge_findings(posterior.findings(), FDR)
        else:
            judged.append(judge_groups_cheaply(posterior))
    return max(map(_factor, judged))


def _factor(judged: Judged) -> float:
    """The ESS grows in proportion to the draws, and R-hat's excess over 1 falls likewise."""
    (ess, r_hat), limits = judged.mixing, judged.limits
    return float(np.nanmax([1.0, *(limits.ess / ess), *((r_hat - 1) / (limits.r_hat - 1))]))
