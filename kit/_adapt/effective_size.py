"""How many rows a weighted sample counts as, which decides how sure its selection of terms is.

Kish's size holds if the weights are unrelated to the noise. But a study of a rare event takes many
more cases than their share, and by that size most of them would be wasted. So the weights are
scaled until the scores of a first fit vary as much as the weighted likelihood says, which is a mean
design effect of 1 (Rao and Scott, 1981).
"""

from dataclasses import replace

import numpy as np

from kit._data.data import Data
from kit._data.prepare import Inputs
from kit._search.forward_selection import forward_selection
from kit._search.initial_fit import fit_initial
from kit._search.scores import Scorer

ROUNDS, NEAR = 3, 1.25  # a larger size can bring in more terms, which changes the scores


def with_effective_size(inputs: Inputs, data: Data) -> tuple[Inputs, Data]:
    for _ in range(ROUNDS):
        if (powers := data.y.powers) is None or not (squares := _scores(data) ** 2).any():
            break
        by = (squares / powers).sum() / squares.sum()
        size = min(by * powers.sum(), len(powers) if data.family.has_sigma else np.inf)
        if data.problem.rows.random:  # each cluster uses up a whole row, so σ would be inflated
            size = max(size, len(powers))
        inputs = inputs._replace(y=inputs.y._replace(effective_size=size))
        data = data.with_response(inputs.y.take(data.design.rows_used).scaled())
        if 1 / NEAR < by < NEAR:
            break
    return inputs, data


def _scores(data: Data) -> np.ndarray:
    problem = replace(data.problem, rows=replace(data.problem.rows, random=()))
    if data.outcome is None:
        return forward_selection(Scorer.build(problem), scan=False).residual
    return fit_initial(problem, data.outcome, scan=False)[0].residual
