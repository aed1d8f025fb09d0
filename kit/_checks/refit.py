"""Fits without shrinkage, by which the checks compare a finding with its rivals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.families.base import Family, Outcome
from kit._model.features import Features
from kit._model.problem import DesignMatrix, GaussianData
from kit._model.terms import Terms
from kit._solvers.glm import find_mode
from kit._solvers.regression import Regression
from kit._solvers.whitening import Whitening
from kit._util.arrays import TINY

RIDGE = 1e-9  # so that a column which others can replace gets a t near zero
WIDEST_EFFECT = 4.0  # a prior sd on the link scale, which keeps a separating column finite
TOLERANCE = 5e-4  # of the log density that a step of Newton's method gains
SURE_T = 6.0  # a Wald statistic above this needs no likelihood ratio to confirm it


class RefitTarget(NamedTuple):
    """What a refit explains. For a family, `observed` is working data to start from. Without a
    `distribution` the fit is least squares, and with a `whitening` generalised least squares."""

    observed: GaussianData
    outcome: Outcome | None = None
    distribution: Family | None = None
    whitening: Whitening | None = None
    powers: Float[np.ndarray, " n"] | None = None  # sampling weights, which the precisions include

    def given(self, known: Float[np.ndarray, " n"] | float) -> "RefitTarget":
        """With this part of the linear predictor taken as an offset."""
        observed = self.observed._replace(response=self.observed.response - known)
        outcome = self.outcome and replace(self.outcome, shift=self.outcome.shift + known)
        return self._replace(observed=observed, outcome=outcome)

    def white(self, columns: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... m"]:
        """Such that least squares on them allows for the weights and the random effects."""
        if self.whitening is None:
            return columns * np.sqrt(self.observed.precision)
        return self.whitening.apply(columns)

    def residuals(self, latent: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Scores, which have mean zero in every family. They are scaled like Pearson's residuals,
        but a surprise in a row that seemed certain does not outweigh all the others."""
        if self.outcome is None or self.distribution is None:
            values, information = self.observed
            score = information * (values - latent)
        else:
            score, information = self.outcome.score_and_weight(self.distribution, latent)
        if self.powers is not None:  # only a score times its weight has mean zero in the sample
            information = information / self.powers
        return score / np.sqrt(information + information.mean())


class Solution(NamedTuple):
    coefficients: Float[np.ndarray, " k"]
    inverse: Float[np.ndarray, "k k"]  # of the information matrix
    score: Float[np.ndarray, " n"]
    information: Float[np.ndarray, " n"]
    deviance: float  # for a Gaussian, the residual sum of squares
    dispersion: float


class Refit:
    """Fits of any subset of a few hundred columns, by least squares or by a family's maximum
    likelihood. A model is a list of the columns' numbers."""

    def __init__(self, columns: Float[np.ndarray, "m n"], target: RefitTarget) -> None:
        sizes = np.sqrt(np.mean(columns**2, axis=1, keepdims=True))
        self.columns = self.at_rows = columns / np.where(sizes > 0, sizes, 1)
        if (whitening := target.whitening) is not None:
            self.columns, white = map(whitening.apply, (self.at_rows, target.observed.response))
            target = target._replace(observed=GaussianData(white, np.ones(len(white))))
        self.target = target
        self._solved: dict[tuple[int, ...], Solution] = {}

    def fitted(self, model: list[int], part: list[int]) -> Float[np.ndarray, " n"]:
        """What the columns in `part` contribute."""
        coefficients = self.solve(model).coefficients
        return coefficients[[model.index(at) for at in part]] @ self.at_rows[part]

    def advantage(self, model: list[int], other: list[int]) -> float:
        """Twice the log likelihood ratio of two models."""
        one, two = self.solve(model), self.solve(other)
        return (two.deviance - one.deviance) / min(one.dispersion, two.dispersion)

    def t(self, model: list[int], column: int) -> float:
        """For a family, the root of the likelihood ratio: Wald's statistic fades where a fit
        nearly separates the classes (Hauck and Donner, 1977)."""
        fit, at = self.solve(model), model.index(column)
        wald = abs(fit.coefficients[at]) / np.sqrt(fit.dispersion * fit.inverse[at, at])
        if self.target.outcome is None or wald > SURE_T:
            return wald
        return max(self.advantage(model, [each for each in model if each != column]), 0) ** 0.5

    def robust_t(self, model: list[int], column: int) -> float:
        """With each row's variance from its own leave-one-out residual (HC3). A row that alone
        sets a coefficient has none, and counts as very noisy."""
        fit, columns, at = self.solve(model), self.columns[model], model.index(column)
        weights = fit.inverse @ columns
        free_share = (1 - fit.information * np.einsum("kn,kn->n", columns, weights)).clip(min=RIDGE)
        variances = (fit.score**2 + 1e-6 * fit.dispersion * fit.information) / free_share**2
        ratio = fit.dispersion * fit.inverse[at, at] / max(weights[at] ** 2 @ variances, TINY)
        return self.t(model, column) * ratio**0.5

    def best_to_add(self, model: list[int], candidates: list[int]) -> int:
        """By the score test."""
        fit, columns = self.solve(model), self.columns[candidates]
        weighted = columns * fit.information
        shared, own = weighted @ self.columns[model].T, np.einsum("cn,cn->c", weighted, columns)
        outside = own - ((shared @ fit.inverse) * shared).sum(1)
        gains = (columns @ fit.score) ** 2 / outside.clip(min=1e-6 * fit.information.sum())
        return candidates[gains.argmax()]

    def solve(self, model: list[int]) -> Solution:
        if (key := tuple(model)) not in self._solved:
            self._solved[key] = _solve(self.columns[model], self.target, self.at_rows.shape[1])
        return self._solved[key]


def _solve(columns: Float[np.ndarray, "k n"], target: RefitTarget, rows: int) -> Solution:
    (values, precision), outcome, distribution = (
        target.observed,
        target.outcome,
        target.distribution,
    )
    share = 1.0 if target.powers is None else target.powers.mean()
    spare, root = (rows - len(columns)) * share, np.sqrt(precision)
    ridge = np.full(len(columns), RIDGE * precision.sum())
    fit = Regression(columns * root, values * root, 1 / ridge)
    if outcome is None or distribution is None:
        rss = fit.residual @ fit.residual + 1e-6 * precision.sum() * values.var()  # above rounding
        is_fixed = outcome is not None and not outcome.family.has_free_variance
        inverse, dispersion = fit.root.T @ fit.root, 1.0 if is_fixed else rss / spare
        return Solution(fit.mean, inverse, root * fit.residual, precision, rss, dispersion)
    penalty = ridge / distribution.sigma**2 + (0.0 if distribution.has_sigma else WIDEST_EFFECT**-2)
    mode = find_mode(outcome, distribution, columns, penalty, fit.mean, TOLERANCE)
    # No single row can make the ratio large.
    pearson = np.minimum(mode.score**2 / mode.weight, 25).sum() / spare
    dispersion = 1.0 if outcome.has_fixed_variance else max(pearson, 1.0)
    inverse, deviance = mode.root.T @ mode.root, -2 * mode.log_density
    return Solution(mode.coefficients, inverse, mode.score, mode.weight, deviance, dispersion)


def centred_products(rows: DesignMatrix, terms: Terms) -> Float[np.ndarray, "t n"]:
    """The terms' columns, of centred features whatever `standardize` was."""
    used = np.sort(terms.features)
    values = rows.columns(Terms.mains(used))
    values = values - values.mean(1, keepdims=True)
    columns = np.array(replace(rows, features=Features.of(values)).columns(terms.among(used)))
    columns[terms.first == len(rows.features)] = 1  # the intercept
    return columns
