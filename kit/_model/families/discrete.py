"""What the families of whole numbers share. They have no σ, and a link."""

from abc import abstractmethod

import numpy as np

from kit._model.families.base import Family, Given, Outcome, Scaled
from kit._model.priors import RegularizedHorseshoe
from kit._util.arrays import Array


class Discrete(Family):
    has_sigma = False
    default_prior = RegularizedHorseshoe()  # Cauchy tails would leave a separating effect unbounded

    @classmethod
    def scaled(cls, given: Given, standardize: bool) -> Scaled:
        """Standardising centres the intercept's prior on about its value without any effects."""
        level = cls.null_intercept(given)
        center, parameter = level if standardize else 0.0, cls.first_parameter(given, level)
        outcome = Outcome(
            family=cls,
            values=given.values,
            trials=given.trials,
            shift=center + given.offset,
            parameter=parameter,
        )
        observed = outcome.working_data(
            outcome.distribution(), np.full(len(given.values), level - center)
        )
        return Scaled(observed, center, outcome=outcome)

    @classmethod
    @abstractmethod
    def null_intercept(cls, given: Given) -> float: ...

    @classmethod
    def first_parameter(cls, given: Given, intercept: float) -> float:
        return 1.0

    @staticmethod
    @abstractmethod
    def link_of(mean: Array) -> Array:
        """The inverse of `mean`."""

    @abstractmethod
    def variance(self, eta: Array) -> Array: ...

    @abstractmethod
    def cdf(self, y: Array, eta: Array) -> Array: ...


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))  # several times quicker than logaddexp
