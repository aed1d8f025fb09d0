"""The binomial likelihood, for moves that the Gaussian data only propose."""

import math

import numpy as np

from kit._util.native import inner

HUGE = 1e100  # a running product is moved into its log before it can overflow
TRUSTED_FROM = 3.0  # in log odds; nearer to even, the Gaussian's verdict may well be overturned

ROW = np.dtype([("successes", "f8"), ("trials", "f8"), ("level", "f8"), ("sd", "f8")])


@inner
def log_weight(rows: np.ndarray, residual: np.ndarray) -> float:
    """The likelihood over the Gaussian one. A row's log odds are level − sd × residual."""
    total, product = 0.0, 1.0
    for at in range(len(rows)):
        row = rows[at]
        eta = row.level - row.sd * residual[at]
        total += residual[at] ** 2 / 2 + row.successes * eta - row.trials * max(eta, 0.0)
        odds = math.exp(-abs(eta))
        if row.trials != 1:
            total -= row.trials * math.log1p(odds)
        elif product < HUGE:
            product *= 1 + odds
        else:
            total, product = total - math.log(product), 1 + odds
    return total - math.log(product)


@inner
def screened(log_ratio: float) -> float:
    """The part of it that decides before the weights are computed (Christen and Fox, 2005)."""
    return math.copysign(max(abs(log_ratio) - TRUSTED_FROM, 0.0), log_ratio)
