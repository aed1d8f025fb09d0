"""Differences between the levels of a covariate, whose own effects lie around their mean."""

from itertools import combinations, islice

import numpy as np

from kit._model.problem import Problem
from kit._model.terms import Terms
from kit._model.variables import Variables
from kit._posterior.pooling import Contrast, GroupTerm

FEW_LEVELS = 6  # every two of so many are compared; of more, each with the first


class Difference(GroupTerm):
    """The effect of the column `first[0]`, less that of `first[1]`."""

    __slots__ = ()

    def contrast(self, problem: Problem) -> Contrast:
        return Contrast(Terms.mains(self.first), np.array([1.0, -1.0]))


def differences(problem: Problem, variables: Variables) -> list[Difference]:
    """For each category in turn, and first those from its first level."""
    columns, found = problem.unpenalised_terms.first, list[Difference]()
    for start in variables.starts(columns[variables.is_centred[columns]]):
        levels = variables.whole([start])
        count = None if len(levels) <= FEW_LEVELS else len(levels) - 1
        found += (Difference((b, a)) for a, b in islice(combinations(levels, 2), count))
    return found
